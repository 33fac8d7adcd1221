"""Verify a rounding, from any tool."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

import numpy as np

from drcli.binding.job import Progress
from drcli.binding.rounding import NOT_ABOVE, NOT_BELOW, PINNED, WORST_KEPT
from drcli.edges import Array, Values
from drcli.options import resolve_threads
from drcli.rounding.aligning import align
from drcli.rounding.entries import Entries
from drcli.rounding.step import StepLike, parse_step
from drcli.rounding.survey import share, survey

_KINDS: tuple[Literal["row", "column", "total"], ...] = ("row", "column", "total")


@dataclass(frozen=True)
class Violation:
    """An entry or a sum outside what is allowed. Numbers are in the matrix's own units."""

    kind: Literal["entry", "row", "column", "total"]
    index: tuple[int, ...]  # (row, column) of an entry, (line,) of a line, () of the total
    original: float
    rounded: float
    allowed: tuple[float, ...]  # the one or two values that would be right


@dataclass(frozen=True)
class CheckResult:
    violation_count: int
    violations: tuple[Violation, ...]  # the worst few, worst first
    max_row_error: float
    max_col_error: float
    total_error: float

    @property
    def ok(self) -> bool:
        return self.violation_count == 0


def check(
    x: Values,
    rounded: Values,
    step: StepLike = 1,
    *,
    tolerance: float | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
) -> CheckResult:
    """Verify that `rounded` is a rounding of `x` to multiples of `step` that keeps its sums.

    Each entry, row sum, column sum and the total must be at its floor or its ceiling, and a sum
    within `tolerance` steps of a whole number at that number. See `.ok` and `.violations`.
    """
    exact = parse_step(step)
    entries, results = align(x, rounded)
    threads = resolve_threads(threads)
    problem, set_aside = survey(entries, exact, tolerance, threads, share(progress, 0, 0.4))
    errors = (np.empty(entries.shape[0]), np.empty(entries.shape[1]))
    compared = results if set_aside is None else _subtract(results, set_aside)
    found = problem.compare(compared, errors, share(progress, 0.4, 1))

    count, ranked = found.bad_entries, []
    for row, col, error in found.worst_entries:
        before, after = entries.values[row, col].item(), results[row, col].item()
        index, allowed = entries.position(row, col), _entry_range(entries.values[row, col], exact)
        ranked.append((error, Violation("entry", index, before, after, allowed)))
    sums = [(errors[axis], problem.flags(axis)) for axis in (0, 1)]
    sums.append((np.array([found.total_error]), np.array([problem.survey.total_flags])))
    for axis, (line_errors, flags) in enumerate(sums):
        barred = _barred(flags, problem.survey.pins_hold)
        bad = _bad_lines(line_errors, barred)
        count += len(bad)
        for line in bad[np.argsort(-np.abs(line_errors[bad]), kind="stable")[:WORST_KEPT]].tolist():
            violation = _sum_violation(entries, results, axis, line, int(barred[line]), exact)
            ranked.append((abs(line_errors[line]), violation))
    ranked.sort(key=lambda pair: -pair[0])
    worst = tuple(violation for _, violation in ranked[:WORST_KEPT])
    largest = (found.max_row_error, found.max_col_error, abs(found.total_error))
    return CheckResult(count, worst, *(error * float(exact) for error in largest))


def _subtract(results: Array, set_aside: Array) -> Array:
    """Exact wherever the difference is small. Integers wrap, so doubles tell where it is not."""
    rough = results.astype(np.float64) - set_aside
    with np.errstate(invalid="ignore"):
        exact = (results.astype(set_aside.dtype) - set_aside).astype(np.int64)
        return np.where((np.abs(rough - exact) < 2**32) & (results % 1 == 0), exact, rough)


def _barred(flags: Array, pins_hold: bool) -> Array:
    """The sides of the nearest whole number on which each sum may not end."""
    pinned = (flags & PINNED != 0) & pins_hold
    return np.where(pinned, np.uint8(NOT_ABOVE | NOT_BELOW), flags & (NOT_ABOVE | NOT_BELOW))


def _bad_lines(errors: Array, barred: Array) -> Array:
    """A nearly whole sum has an error near a whole number, so halves tell its cases apart."""
    suspects = np.flatnonzero(np.abs(errors) > 0.5)
    errors, barred = errors[suspects], barred[suspects]
    bad_side = barred & np.where(errors > 0, NOT_ABOVE, NOT_BELOW) != 0
    return suspects.compress(bad_side | (np.abs(errors) >= np.where(barred != 0, 1.5, 1)))


def _multiples(steps: set[int], step: Fraction) -> tuple[float, ...]:
    exact = sorted(count * step for count in steps)
    return tuple(int(value) if step.denominator == 1 else float(value) for value in exact)


def _entry_range(entry: np.generic, step: Fraction) -> tuple[float, ...]:
    steps = Fraction(entry.item()) / step
    if entry.dtype.kind == "f" and entry == float(round(steps) * step):
        return _multiples({round(steps)}, step)
    return _multiples({math.floor(steps), math.ceil(steps)}, step)


def _sum_violation(
    entries: Entries, results: Array, axis: int, line: int, barred: int, step: Fraction
) -> Violation:
    """Axis 2 is the total."""

    def add_up(values: Array) -> float:
        if axis < 2:
            values = (
                values[0, entries.lines[axis] == line] if entries.lines else values.take(line, axis)
            )
        with np.errstate(all="ignore"):
            return float(values.sum(dtype=np.float64))

    original = add_up(entries.values)
    allowed: tuple[float, ...] = ()
    if math.isfinite(original):
        steps = Fraction(original) / step
        ends = {math.floor(steps), math.ceil(steps)}
        if barred:
            ends = {
                round(steps) - (not barred & NOT_BELOW),
                round(steps) + (not barred & NOT_ABOVE),
            }
        allowed = _multiples(ends, step)
    index = (entries.input_line(axis, line),) if axis < 2 else ()
    return Violation(_KINDS[axis], index, original, add_up(results), allowed)
