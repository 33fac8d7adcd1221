"""Tell a sum from chance.

The finders work along one axis of a matrix: a *position* is a row when they look for total rows,
and a column when they look for total columns. Small numbers often add up by chance, so a match is
scored by the binary digits that agree.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from drcli import sets
from drcli.arrays import Array
from drcli.table import as_slice

MARGIN_BITS = 5  # beyond what the number of tries explains
MAX_SEARCHED = 400  # positions, for sums whose parts do not lie together
NOISE = 1e-12  # the relative error of a sum of doubles
FLOAT32_NOISE = 2e-7
_MISS_BITS = 2  # what each cell that disagrees costs
_MAX_CELL_BITS = 24
_MAX_DECIMALS = 6
_SAMPLED_VALUES = 2**19


class Equation(NamedTuple):
    """Position `total` is the sum of `parts`, each times its sign."""

    total: int
    parts: Array
    signs: Array

    @staticmethod
    def of_sum(total: int, parts: Array) -> "Equation":
        return Equation(total, parts, np.ones(len(parts), np.int8))

    @property
    def is_difference(self) -> bool:
        """One part less the others. In `a = b + c - d` no term is more derived than the rest."""
        return bool(self.signs.min() < 0 and np.count_nonzero(self.signs > 0) == 1)

    def solved_for(self, part: int) -> "Equation":
        own = self.parts == part
        sign = self.signs[own][0]
        parts, signs = np.where(own, self.total, self.parts), np.where(own, 1, -self.signs) * sign
        return Equation(part, parts, signs)


def sampled_cells(positions: int) -> int:
    """How many cells of each position are enough to judge by."""
    if positions <= MAX_SEARCHED:
        return 2 * positions + 48
    return min(max(_SAMPLED_VALUES // positions, 3), 16)


def spread(count: int, most: int) -> Array:
    """At most so many of `count` positions, from the first to the last."""
    if count <= most:
        return np.arange(count)
    # Even strides would keep hitting the same row of a table's repeating blocks.
    edges = np.linspace(0, count - 1, most)
    shifts = np.random.default_rng(0).random(most) * np.diff(edges, append=edges[-1])
    return sets.distinct(np.r_[0, (edges + shifts).astype(np.int64)[1:]])


def peaks(sizes: Array, count: int) -> Array:
    """Where each of about `count` stretches has its largest size, as a subtotal would."""
    length = max(len(sizes) // count, 1)
    starts = np.arange(0, len(sizes) - length + 1, length)
    found = starts + sizes[: len(starts) * length].reshape(-1, length).argmax(axis=1)
    return np.append(found, np.arange(len(starts) * length, len(sizes))[-count:])


def printed_unit(values: Array, axis: int | None = None) -> Array:
    """The last decimal place in use along `axis`: 1, 0.1 and so on, or tiny for raw floats."""
    unit = np.full(values.any(axis).shape, NOISE)
    with np.errstate(over="ignore", invalid="ignore"):
        for decimals in range(_MAX_DECIMALS, -1, -1):
            whole = (np.round(values, decimals) == values).all(axis)
            if not whole.any():
                break
            unit = np.where(whole, 10.0**-decimals, unit)
    return unit


def printing_error(terms: Array) -> Array:
    """How many last places a printed total may be from the sum of so many printed terms."""
    return np.asarray(np.floor(np.minimum((terms + 1) / 2, 1.5 * np.sqrt(terms) + 0.5)))


class Sample:
    """Some cells of every position: `matrix` is positions × cells, with NaN for no number."""

    def __init__(self, matrix: Array, cells: int) -> None:
        chosen = spread(matrix.shape[1], cells)
        if len(matrix) > _SAMPLED_VALUES // 4:
            chosen = np.arange(len(chosen))  # which needs no copy
        values = matrix[:, as_slice(chosen)]
        self.blank = np.isnan(values)
        self.values = np.where(self.blank, 0, values) if self.blank.any() else values

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def digest(self) -> Array:
        """A weighted sum of each position's cells, which adds up wherever they all do."""
        weights = np.random.default_rng(0).uniform(1, 2, self.values.shape[1])
        return np.asarray(np.einsum("ij,j->i", self.values, weights))

    @cached_property
    def _few(self) -> Array:
        return self.values[spread(len(self), 256)]

    @cached_property
    def unit(self) -> Array:
        return printed_unit(self._few, 0)

    @cached_property
    def _grain(self) -> Array:
        """What all positions' values in a cell are multiples of: 10 in a table of tens."""
        multiples = np.rint(np.minimum(np.abs(self._few) / self.unit, 2.0**62)).astype(np.int64)
        return np.asarray(np.maximum(np.gcd.reduce(multiples), 1) * self.unit)

    @cached_property
    def _most_bits(self) -> float:
        """Where a few values recur, such as thirds, each says no more than which of them it is."""
        nonzero = np.abs(self._few[self._few != 0])
        distinct = len(sets.distinct(nonzero))
        return float(np.log2(distinct + 1)) if 3 * distinct < len(nonzero) else _MAX_CELL_BITS

    @cached_property
    def has_whole_sums(self) -> bool:
        """As an assignment has, in which (0.2, 0.3, 0.5) is no sum."""
        sums = np.einsum("ij->j", self.values)
        return bool((self.unit < 1).any() and np.allclose(sums, np.rint(sums), rtol=0, atol=1e-5))

    def may_hold(self, totals: Array, sums: Array, terms: Array, gaps: Array) -> Array:
        """A quick first look, which nearly all wrong proposals fail."""
        stated = self.values[totals]
        allowed = self.unit * printing_error(terms)[:, None] + 1e3 * NOISE * np.abs(stated)
        is_fine = (np.abs(stated - sums) <= allowed) | gaps | self.blank[totals]
        return np.asarray(3 * is_fine.sum(axis=1) >= is_fine.shape[1])

    def bits(self, totals: Array, sums: Array, largest: Array, terms: Array, gaps: Array) -> Array:
        """The evidence that positions `totals` are `sums`, or -inf if most cells disagree.

        `sums` has so many `terms`, and a mere copy of the `largest` of them says nothing.
        `gaps` marks the cells in which a term is blank, and which need not add up.
        """
        if not len(totals):
            return np.zeros(0)
        stated = self.values[totals]
        unit = np.maximum(self.unit, printed_unit(stated, 1)[:, None])
        grain = np.maximum(self._grain, unit)
        miss, noise = np.abs(stated - sums), 1e3 * NOISE * (np.abs(stated) + largest)
        allowed = unit * printing_error(terms)[:, None] + noise
        live = ~self.blank[totals] & ((stated != 0) | (miss > noise))
        exact = live & (miss <= np.minimum(noise, unit / 2 + noise / 1e3))
        close = live & (miss <= allowed)
        rest = np.abs(np.abs(stated) - largest)
        bits = np.where(
            exact, np.log2(1 + rest / grain), np.log2(0.5 + rest / (4 * allowed + grain))
        )
        bits = np.where(close, np.minimum(bits, self._most_bits), 0)
        # Cells that repeat one pattern are one piece of evidence.
        patterns = np.where(close, stated + np.pi * largest, np.nan)
        order = np.argsort(patterns, axis=1)
        repeats = np.diff(np.take_along_axis(patterns, order, 1), axis=1, prepend=np.nan) == 0
        gains = np.where(repeats, 0, np.take_along_axis(bits, order, 1)).sum(axis=1)
        wrong, excused = (live & ~close & ~gaps).sum(axis=1), (live & ~close & gaps).sum(axis=1)
        gains = np.where(self._are_in_proportion(stated, largest, close), 0, gains)
        if self.has_whole_sums:
            gains = np.where((stated != np.rint(stated)).any(axis=1), 0, gains)
        holds = (close.sum(axis=1) >= wrong) & (close.any(axis=1) | ~live.any(axis=1))
        return np.where(holds, gains - _MISS_BITS * wrong - excused, -np.inf)

    @staticmethod
    def _are_in_proportion(stated: Array, largest: Array, cells: Array) -> Array:
        cells = cells & (stated != 0)
        shares = largest / np.where(cells, np.abs(stated), 1)
        low, high = np.where(cells, shares, np.inf).min(1), np.where(cells, shares, 0).max(1)
        return np.asarray((cells.sum(axis=1) > 1) & (high - low <= 1e-9) & (low > 0))
