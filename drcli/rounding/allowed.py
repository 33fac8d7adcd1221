"""The values that an entry or a sum may end at."""

import math
from fractions import Fraction

import numpy as np

from drcli.arrays import Array
from drcli.binding.rounding import NOT_ABOVE, NOT_BELOW, PINNED, WORST_KEPT

_NARROW_REACH = 1e-4  # see dr_scale_for


def barred(flags: Array, pins_hold: bool) -> Array:
    """The sides of the nearest whole number on which each sum may not end."""
    pinned = ((flags & PINNED) != 0) & pins_hold
    return np.where(pinned, np.uint8(NOT_ABOVE | NOT_BELOW), flags & (NOT_ABOVE | NOT_BELOW))


def worst_sums(errors: Array, barred: Array) -> tuple[int, list[int]]:
    """How many sums are outside what is allowed, and the worst few."""
    bad = _missed(errors, barred)
    return len(bad), bad[np.argsort(-np.abs(errors[bad]), kind="stable")[:WORST_KEPT]].tolist()


def _missed(errors: Array, barred: Array) -> Array:
    """A nearly whole sum has an error near a whole number, so halves tell its cases apart."""
    suspects = np.flatnonzero(np.abs(errors) > 0.5)
    errors, barred = errors[suspects], barred[suspects]
    bad_side = (barred & np.where(errors > 0, NOT_ABOVE, NOT_BELOW)) != 0
    return suspects.compress(bad_side | (np.abs(errors) >= np.where(barred != 0, 1.5, 1)))


def multiples(steps: set[int], step: Fraction) -> tuple[float, ...]:
    exact = sorted(count * step for count in steps)
    return tuple(int(value) if step.denominator == 1 else float(value) for value in exact)


def of_entry(entry: np.generic, step: Fraction) -> tuple[float, ...]:
    """Its floor and its ceiling, or the one multiple that it stands for."""
    steps = Fraction(entry.item()) / step
    is_near = entry.itemsize == 8 or abs(steps - round(steps)) <= _NARROW_REACH
    if entry.dtype.kind == "f" and is_near and entry == float(round(steps) * step):
        return multiples({round(steps)}, step)
    return multiples({math.floor(steps), math.ceil(steps)}, step)


def of_sum(original: float, barred: int, step: Fraction) -> tuple[float, ...]:
    """The least and the greatest multiple that it may end at."""
    if not math.isfinite(original):
        return ()
    steps = Fraction(original) / step
    if not barred:
        return multiples({math.floor(steps), math.ceil(steps)}, step)
    nearest = round(steps)
    lowest = nearest if barred & NOT_BELOW else nearest - 1
    highest = nearest if barred & NOT_ABOVE else nearest + 1
    return multiples({lowest, highest}, step)
