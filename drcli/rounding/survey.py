"""What rounding and checking both begin with: one validated pass over the matrix."""

from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import numpy as np

from drcli.arrays import Array
from drcli.binding.job import Progress
from drcli.binding.rounding import SurveyedMatrix
from drcli.errors import EntryError, InputError
from drcli.rounding.entries import Entries
from drcli.rounding.families import Arranged

DEFAULT_TOLERANCE = 1e-5
MAX_TOLERANCE = 0.1
_NARROW_FLOAT_TOLERANCES = {"f": 1e-4, "e": 1e-3}
EXACT_IN_DOUBLES = 2**53
_SEARCH_ENTRIES = 2**20


def require_tolerance(given: float | None) -> None:
    if given is not None and not 0 <= given <= MAX_TOLERANCE:
        raise InputError(f"the tolerance must be from 0 to {MAX_TOLERANCE}, not {given}")


def tolerance_for(dtype: np.dtype[Any], given: float | None) -> float:
    require_tolerance(given)
    return _NARROW_FLOAT_TOLERANCES.get(dtype.char, DEFAULT_TOLERANCE) if given is None else given


def survey(
    arranged: Arranged,
    step: Fraction,
    tolerance: float,
    threads: int,
    progress: Progress | None = None,
    plan: Mapping[str, int] | None = None,
) -> tuple[SurveyedMatrix, Array | None]:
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
    problem = SurveyedMatrix(values, *settings)
    found = problem.survey
    if values.dtype.kind == "f" or max(-found.least, found.most) < EXACT_IN_DOUBLES:
        return problem, None
    remainders, set_aside = split_long_integers(values, step)
    return SurveyedMatrix(remainders, *settings), set_aside


def split_long_integers(values: Array, step: Fraction) -> tuple[Array, Array | None]:
    """Integers that doubles cannot hold are rounded as remainders, with their multiples aside."""
    if values.dtype.kind == "f" or values.itemsize < 8:
        return values, None
    if max(-int(values.min(initial=0)), int(values.max(initial=0))) < EXACT_IN_DOUBLES:
        return values, None
    if step.denominator != 1 or step >= 2**63:
        raise InputError("integers above 2^53 would lose digits; use a whole step below 2^63")
    remainders = np.fmod(values, step.numerator)
    return remainders, values - remainders


def subtract(results: Array, set_aside: Array) -> Array:
    """Exact wherever the difference is small. Integers wrap, so doubles tell where it is not."""
    rough = results.astype(np.float64) - set_aside
    with np.errstate(invalid="ignore"):
        exact = (results.astype(set_aside.dtype) - set_aside).astype(np.int64)
        return np.where((np.abs(rough - exact) < 2**32) & (results % 1 == 0), exact, rough)


def require_finite(problem: SurveyedMatrix, entries: Entries) -> None:
    if not problem.survey.finite:
        raise not_finite_in(entries)


def not_finite_in(entries: Entries) -> EntryError:
    place = first_not_finite(entries.values)
    return not_finite(entries.input_index(*place), entries.values[place])


def share(progress: Progress | None, start: float, end: float) -> Progress | None:
    """Report a part of the work as a part of the whole."""
    return progress and (lambda done: progress(start + (end - start) * done))


def first_not_finite(values: Array) -> tuple[int, int]:
    height = max(1, _SEARCH_ENTRIES // values.shape[1])
    for first in range(0, len(values), height):
        finite = np.isfinite(values[first : first + height])
        if not finite.all():
            break
    row, col = divmod(int(finite.argmin()), values.shape[1])
    return first + row, col


def not_finite(index: tuple[int, ...], value: float) -> EntryError:
    name = "NaN" if np.isnan(value) else "infinite"
    return EntryError(index, f"is {name}; replace it with a number, such as 0")
