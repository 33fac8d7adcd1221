"""What rounding and checking both begin with: one validated pass over the matrix."""

from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import numpy as np

from drcli.binding.job import Progress
from drcli.binding.rounding import Problem
from drcli.edges import Array
from drcli.errors import EntryError, InputError
from drcli.rounding.entries import Entries
from drcli.rounding.families import Arranged

DEFAULT_TOLERANCE = 1e-5
MAX_TOLERANCE = 0.1
_NARROW_FLOAT_TOLERANCES = {"f": 1e-4, "e": 1e-3}
_EXACT_IN_DOUBLES = 2**53
_SEARCH_ENTRIES = 2**20


def fit_if_asked(
    entries: Entries,
    step: Fraction,
    tolerance: float | None,
    totals: tuple[Any, Any, bool],
    threads: int,
    progress: Progress | None,
) -> tuple[Entries, float, int]:
    """`totals` are the rows', the columns' and `at_most`. Returns the entries to round, their
    tolerance, and how many lines were scaled up.
    """
    if tolerance is not None and not 0 <= tolerance <= MAX_TOLERANCE:
        raise InputError(f"the tolerance must be from 0 to {MAX_TOLERANCE}, not {tolerance}")
    least, scaled_up = 0.0, 0
    if totals[0] is not None or totals[1] is not None or totals[2]:
        from drcli.rounding.scaling import fit_totals

        fitted = fit_totals(entries, step, *totals, threads, progress)
        entries, scaled_up = entries._replace(values=fitted.values), fitted.scaled_up
        least = min(fitted.tolerance, MAX_TOLERANCE)
    if tolerance is None:
        tolerance = _NARROW_FLOAT_TOLERANCES.get(entries.values.dtype.char, DEFAULT_TOLERANCE)
    return entries, max(tolerance, least), scaled_up


def survey(
    arranged: Arranged,
    step: Fraction,
    tolerance: float,
    threads: int,
    progress: Progress | None = None,
    plan: Mapping[str, int] | None = None,
) -> tuple[Problem, Array | None]:
    """Also returns the whole multiples that it set aside, if integers are too long for doubles."""
    entries, values = arranged.entries, arranged.entries.values
    settings = (
        entries.lines,
        entries.shape,
        arranged.groups,
        step,
        tolerance,
        threads,
        progress,
        plan,
    )
    problem = Problem(values, *settings)
    found = problem.survey
    if values.dtype.kind == "f" or max(-found.least, found.most) < _EXACT_IN_DOUBLES:
        return problem, None
    if step.denominator != 1 or step >= 2**63:
        raise InputError("integers above 2^53 would lose digits; use a whole step below 2^63")
    remainders = np.fmod(values, step.numerator)
    return Problem(remainders, *settings), values - remainders


def require_finite(problem: Problem, entries: Entries) -> None:
    if not problem.survey.finite:
        raise _not_finite(entries)


def share(progress: Progress | None, start: float, end: float) -> Progress | None:
    """Report a part of the work as a part of the whole."""
    return progress and (lambda done: progress(start + (end - start) * done))


def _not_finite(entries: Entries) -> EntryError:
    values = entries.values
    height = max(1, _SEARCH_ENTRIES // values.shape[1])
    for first in range(0, len(values), height):
        finite = np.isfinite(values[first : first + height])
        if not finite.all():
            break
    row, col = divmod(int(finite.argmin()), values.shape[1])
    name = "NaN" if np.isnan(values[first + row, col]) else "infinite"
    index = entries.position(first + row, col)[2 - len(entries.input_shape) :]
    return EntryError(index, f"is {name}; replace it with a number, such as 0")
