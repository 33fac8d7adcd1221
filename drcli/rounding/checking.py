"""Verify a rounding, from any tool."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from drcli.arrays import Array, Values
from drcli.binding.job import Progress
from drcli.binding.rounding import WORST_KEPT
from drcli.options import resolve_threads
from drcli.rounding import allowed
from drcli.rounding.aligning import align
from drcli.rounding.entries import Entries, entries_of
from drcli.rounding.families import arrange, group_levels
from drcli.rounding.groups import GroupLabels
from drcli.rounding.kept_sums import KeptSums, Kind, kept_sums
from drcli.rounding.step import StepLike, error_in_units, parse_step
from drcli.rounding.survey import fit_if_asked, require_finite, share, survey


@dataclass(frozen=True)
class Violation:
    """An entry or a sum outside what is allowed. Numbers are in the matrix's own units.

    A "row part" is a row's subtotal over the columns of `group`, and a "row group" is the total of
    the rows of `group`; likewise for columns.
    """

    kind: Kind
    index: tuple[int, ...]  # (row, column) of an entry, (line,) of a line or its part, else ()
    original: float
    rounded: float
    allowed: tuple[float, ...]  # the one or two values that would be right
    group: Any = None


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
    row_groups: GroupLabels = None,
    col_groups: GroupLabels = None,
    row_totals: Any = None,
    col_totals: Any = None,
    at_most: bool = False,
    progress: Progress | None = None,
) -> CheckResult:
    """Verify that `rounded` is a rounding of `x` to multiples of `step` that keeps its sums.

    Each entry, row sum, column sum, subtotal and the total must be at its floor or its ceiling, and
    a sum within `tolerance` steps of a whole number at that number. The options are those of
    `drcli.round`. `rounded` may hold several draws, as it gives them; every one is checked. See the
    result's `.ok` and `.violations`.
    """
    checker = Checker(
        x,
        step,
        tolerance=tolerance,
        threads=threads,
        row_groups=row_groups,
        col_groups=col_groups,
        row_totals=row_totals,
        col_totals=col_totals,
        at_most=at_most,
        progress=share(progress, 0, 0.4),
    )
    if not checker.are_draws(rounded):
        return checker.check(rounded, share(progress, 0.4, 1))
    draws: Any = rounded
    return combine([checker.check(draw) for draw in draws])


def combine(results: list[CheckResult]) -> CheckResult:
    """The verdict on several draws."""
    violations = [violation for result in results for violation in result.violations]
    violations.sort(key=lambda violation: -abs(violation.rounded - violation.original))
    return CheckResult(
        sum(result.violation_count for result in results),
        tuple(violations[:WORST_KEPT]),
        max(result.max_row_error for result in results),
        max(result.max_col_error for result in results),
        max(result.total_error for result in results),
    )


class Checker:
    """Takes the options of `drcli.check`, and prepares once for any number of roundings."""

    def __init__(
        self,
        x: Values,
        step: StepLike = 1,
        *,
        tolerance: float | None = None,
        threads: int | None = None,
        row_groups: GroupLabels = None,
        col_groups: GroupLabels = None,
        row_totals: Any = None,
        col_totals: Any = None,
        at_most: bool = False,
        progress: Progress | None = None,
    ) -> None:
        self._step, self._threads = parse_step(step), resolve_threads(threads)
        totals = (row_totals, col_totals, at_most)
        self._input, self._tolerance, _ = fit_if_asked(
            entries_of(x), self._step, tolerance, totals, self._threads, progress
        )
        self._levels = group_levels(self._input, row_groups, col_groups)
        self._survey(self._input, progress)

    def are_draws(self, rounded: Any) -> bool:
        if isinstance(rounded, list):
            return len(rounded) > 0 and len(getattr(rounded[0], "shape", ())) == 2
        shape = getattr(rounded, "shape", ())
        return (
            type(rounded) is np.ndarray
            and shape[1:] == self._input.input_shape
            and shape[:1] > (0,)
        )

    def check(self, rounded: Values, progress: Progress | None = None) -> CheckResult:
        entries, results = align(self._input, rounded)
        if entries is not self._entries:
            self._survey(entries, None)
        problem, shape = self._problem, self._arranged.entries.shape
        compared = results.reshape(problem.values.shape)
        if self._set_aside is not None:
            compared = _subtract(compared, self._set_aside)
        errors = (np.empty(shape[0]), np.empty(shape[1]))
        found = problem.compare(compared, errors, progress)

        count, largest = found.bad_entries, {}
        suspects: list[tuple[float, Callable[[], Violation]]] = [
            (error, partial(self._bad_entry, results, row * problem.values.shape[1] + col))
            for row, col, error in found.worst_entries
        ]
        for sums in kept_sums(entries, self._arranged, problem, errors, found.total_error):
            sizes, barred = (
                np.abs(sums.errors),
                allowed.barred(sums.flags, problem.survey.pins_hold),
            )
            largest[sums.kind] = error_in_units(float(sizes.max(initial=0)), self._step)
            bad_count, worst_lines = allowed.worst_lines(sums.errors, barred)
            count += bad_count
            for at in worst_lines:
                suspects.append((sizes[at], partial(self._bad_sum, results, sums, at, barred[at])))
        suspects.sort(key=lambda suspect: -suspect[0])
        worst = tuple(describe() for _, describe in suspects[:WORST_KEPT])
        return CheckResult(count, worst, largest["row"], largest["column"], largest["total"])

    def _survey(self, entries: Entries, progress: Progress | None) -> None:
        self._entries = entries
        self._arranged = arrange(entries, self._levels, stored=any(self._levels))
        self._problem, self._set_aside = survey(
            self._arranged, self._step, self._tolerance, self._threads, progress
        )
        require_finite(self._problem, entries)

    def _bad_entry(self, results: Array, flat_index: int) -> Violation:
        place = divmod(flat_index, results.shape[1])
        entry, index = self._entries.values[place], self._entries.position(*place)
        right = allowed.of_entry(entry, self._step)
        return Violation("entry", index, entry.item(), results[place].item(), right)

    def _bad_sum(self, results: Array, sums: KeptSums, at: int, barred: int) -> Violation:
        with np.errstate(all="ignore"):
            original, rounded = (
                float(sums.members(values, at).sum(dtype=np.float64))
                for values in (self._entries.values, results)
            )
        index, group = sums.name(at)
        right = allowed.of_sum(original, int(barred), self._step)
        return Violation(sums.kind, index, original, rounded, right, group)


def _subtract(results: Array, set_aside: Array) -> Array:
    """Exact wherever the difference is small. Integers wrap, so doubles tell where it is not."""
    rough = results.astype(np.float64) - set_aside
    with np.errstate(invalid="ignore"):
        exact = (results.astype(set_aside.dtype) - set_aside).astype(np.int64)
        return np.where((np.abs(rough - exact) < 2**32) & (results % 1 == 0), exact, rough)
