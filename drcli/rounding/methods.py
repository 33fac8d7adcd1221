"""Rounding in one call, from any kind of matrix to the same kind."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from drcli.arrays import Array, Values
from drcli.binding.job import Progress
from drcli.binding.rounding import round_small
from drcli.errors import InputError
from drcli.options import resolve_seed, resolve_threads
from drcli.rounding.groups import GroupLabels
from drcli.rounding.rounder import METHODS_WITHOUT_CHANCE, Rounder
from drcli.rounding.step import StepLike, parse_step
from drcli.rounding.summary import Summary
from drcli.rounding.survey import share, tolerance_for

_SMALL_ENTRIES = 2**16  # below this the C library takes one thread anyway
_SURVEY_SHARE = 0.15  # of the progress bar


@dataclass(frozen=True)
class Rounding(Summary):
    values: Values


def round(
    x: Values,
    step: StepLike = 1,
    seed: int | None = None,
    threads: int | None = None,
    draws: int | None = None,
    *,
    first_draw: int = 0,
    method: str = "dependent",
    tolerance: float | None = None,
    dtype: Any = None,
    row_groups: GroupLabels = None,
    col_groups: GroupLabels = None,
    row_totals: Any = None,
    col_totals: Any = None,
    at_most: bool = False,
) -> Any:
    """Round each entry of `x` up or down to a multiple of `step`, without bias, and keep its sums.

    Each row sum, each column sum and the total goes to its own floor or ceiling. `x` is an array
    of at most two axes or a SciPy sparse array, and the result is a new one of the same kind.

    step: a number, or text such as "1/16".
    seed: the same seed gives the same result on any number of `threads`.
    draws: this many independent roundings, numbered from `first_draw`: along a new leading axis,
        or for sparse input in a list.
    method: "dependent"; "closest", with the least total change and no chance; "gandhi", the slow
        original; "stochastic" or "nearest", which keep no sums.
    tolerance: a sum this many steps from a whole number counts as that number.
    dtype: by default int32 for whole steps (int64 where needed), else float64.
    row_groups, col_groups: keep subtotals too. One label for each line, or several nested ones.
    row_totals, col_totals: scale to these sums first, or with `at_most` only down to them. One
        number, or one for each line.

    Raises InputError, a ValueError, for anything that cannot be rounded.
    """
    if draws is not None or first_draw:
        require_chance(method)
    elif (
        method == "dependent"
        and tolerance is dtype is row_groups is col_groups is row_totals is col_totals is None
        and not at_most
        and (rounded := _round_small(x, step, seed, threads)) is not None
    ):
        return rounded
    rounder = Rounder(
        x,
        step,
        method=method,
        seed=seed,
        threads=threads,
        tolerance=tolerance,
        dtype=dtype,
        row_groups=row_groups,
        col_groups=col_groups,
        row_totals=row_totals,
        col_totals=col_totals,
        at_most=at_most,
        measure=False,
    )
    return (
        _only(rounder.draws(first_draw, 1)) if draws is None else rounder.draws(first_draw, draws)
    )


def round_matrix(
    x: Values, step: StepLike = 1, *, progress: Progress | None = None, **options: Any
) -> Rounding:
    """One draw with its summary. The options are those of Rounder."""
    rounder = Rounder(x, step, progress=share(progress, 0, _SURVEY_SHARE), **options)
    values = _only(rounder.draws(0, 1, share(progress, _SURVEY_SHARE, 1)))
    return Rounding(**vars(rounder.summary()), values=values)


def require_chance(method: str) -> None:
    if method in METHODS_WITHOUT_CHANCE:
        raise InputError(
            f"every draw by {method} is the same; leave out the draws, or use dependent"
        )


def _round_small(x: Any, step: StepLike, seed: int | None, threads: int | None) -> Array | None:
    """A small plain matrix, without the layers that would take longer than rounding it."""
    if type(x) is not np.ndarray or x.ndim != 2 or x.size >= _SMALL_ENTRIES:
        return None
    if threads is not None:
        resolve_threads(threads)
    return round_small(x, parse_step(step), tolerance_for(x.dtype, None), resolve_seed(seed))


def _only(draws: Any) -> Values:
    return draws[0] if isinstance(draws, list) else draws[0, ...]
