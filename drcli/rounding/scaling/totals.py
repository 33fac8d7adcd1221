"""Scale a matrix to target totals, so closely that rounding then meets the whole ones exactly."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np
from numpy.typing import ArrayLike

from drcli.arrays import Array
from drcli.binding.job import Progress
from drcli.errors import InputError
from drcli.rounding.entries import Entries
from drcli.rounding.groups import NOUNS
from drcli.rounding.scaling.bounds import bounds_of, line_sums, measure, refuse_empty, weights_of
from drcli.rounding.scaling.fit import fit
from drcli.rounding.survey import DEFAULT_TOLERANCE
from drcli.sums import Sums

MAX_TOTAL_STEPS = 2**44  # in all. Doubles then still hold the total to 1/256 of a step.
_SAME = 1e-12  # relative: sums that differ by less differ only as doubles do


@dataclass(frozen=True)
class Fitted:
    values: Array
    scaled_up: int  # rows and columns whose total is above their sum
    tolerance: float  # in steps: the least with which rounding takes whole totals for whole


def fit_totals(
    entries: Entries,
    step: Fraction,
    row_totals: ArrayLike | None,
    col_totals: ArrayLike | None,
    at_most: bool,
    threads: int,
    progress: Progress | None = None,
) -> Fitted:
    """Totals are None, a number, or one for each row or column. `at_most` only ever scales down."""
    families = [
        line_sums(entries, axis, "upper" if at_most else "targets", totals, f"{NOUNS[axis]} totals")
        for axis, totals in enumerate((row_totals, col_totals))
        if totals is not None
    ]
    if not families:
        raise InputError("at most what? Give row totals or column totals too")
    weights, size = weights_of(entries, threads), float(step)
    before = [measure(sums, weights) for sums in families]
    reached = [
        np.minimum(bounds_of(sums), found) if at_most else bounds_of(sums)
        for sums, found in zip(families, before, strict=True)
    ]
    _refuse_huge(min(float(totals.sum()) for totals in reached) / size)
    if len(families) == 2 and not at_most:
        families = _reconciled(families, size)
    for sums, found in zip(families, before, strict=True):
        refuse_empty(sums, found, "ask for 0 there, or only scale down, with --at-most")
    tolerance = fit(weights, families, size, "change those totals", progress)
    pairs = zip(reached, before, strict=True)
    scaled_up = sum(int((totals > found * (1 + _SAME)).sum()) for totals, found in pairs)
    return Fitted(weights.values, scaled_up, tolerance)


def _refuse_huge(steps: float) -> None:
    if steps > MAX_TOTAL_STEPS:
        raise InputError(
            f"the totals come to {steps:.3g} steps, and only {MAX_TOTAL_STEPS:.3g} can be met "
            "exactly; use a larger step"
        )


def _reconciled(families: list[Sums], step: float) -> list[Sums]:
    """Printed decimals disagree slightly. The totals that are not whole take up the difference."""
    rows, cols = (math.fsum(bounds_of(sums)) for sums in families)
    if abs(rows - cols) <= 2**-51 * rows:
        return families
    if abs(rows - cols) <= DEFAULT_TOLERANCE * step:
        steps = [bounds_of(sums) / step for sums in families]
        loose = [np.abs(count - np.rint(count)) * step for count in steps]
        share = (cols - rows) / max(math.fsum(np.concatenate(loose)), 1e-300)
        if abs(share) <= 1 + 1e-6:
            return [
                replace(sums, targets=np.maximum(bounds_of(sums) + sign * share * room, 0))
                for sums, room, sign in zip(families, loose, (1, -1), strict=True)
            ]
    raise InputError(
        f"the row totals add up to {rows:,.15g} but the column totals to {cols:,.15g}; "
        "make them agree"
    )
