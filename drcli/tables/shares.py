"""Find how a share, rate, average or running sum follows from counts, to work it out again.

All of this speaks of columns. Rows of shares go through it transposed.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from drcli.arrays import Array
from drcli.tables.axes import Axis, combined
from drcli.tables.evidence import MARGIN_BITS, spread
from drcli.tables.relations import Relations

# Rows × columns of counts in, the same shape out: each column's total, say, on every row.
RowMap = Callable[[Array], Array]

_FACTORS = (1, 100, 1_000, 10_000, 100_000, 1_000_000)
_SAMPLED_ROWS = 256
_NEAR_COLUMNS = 100
_LONGEST_RUN = 8


class Term(NamedTuple):
    """The sum of some columns, perhaps over other rows. Without columns, it is `constant`."""

    columns: tuple[int, ...]
    over: RowMap | None = None
    constant: float = 1

    def of(self, values: Array, rows: Array | slice = slice(None)) -> Array:
        if self.over:
            return self.over(self._replace(over=None).of(values))[rows]
        if len(self.columns) == 1:
            return values[rows, self.columns[0]]
        sums = np.nansum(values[rows][:, self.columns], axis=1)
        return np.asarray(sums if self.columns else sums + self.constant)


class Share(NamedTuple):
    """`column` is `factor` × (`top` / `base` - `shift`)."""

    column: int
    top: Term
    base: Term
    factor: int
    shift: int

    def of(self, values: Array) -> Array:
        base = self.base.of(values)
        return self.factor * (self.top.of(values) / np.where(base, base, np.nan) - self.shift)

    def recomputed(self, old: Array, new: Array) -> Array:
        """NaN where the base became 0, or where the share would give away a suppressed count."""
        stated = old[:, self.column]
        is_foreign = np.isnan(self.of(old)) & ~np.isnan(old[:, self.top.columns]).all(axis=1)
        return np.where(is_foreign | (np.isnan(self.of(old)) & (stated == 0)), stated, self.of(new))


def _previous(values: Array) -> Array:
    return np.r_[np.nan, values[:-1]]


def _next(values: Array) -> Array:
    return np.r_[values[1:], np.nan]


def _pooled(groups: Array, counted: Array, values: Array) -> Array:
    return np.bincount(groups, np.where(counted, np.nan_to_num(values), 0))[groups]


def _running(counted: Array, values: Array) -> Array:
    return np.cumsum(np.where(counted, np.nan_to_num(values), 0))


def _taken(rows: Array, values: Array) -> Array:
    return np.asarray(values[rows])


class ShareFinder:
    """`counts` are the columns that a share may come from, and `solid` those that are no shares."""

    def __init__(
        self, values: Array, counts: Array, solid: Array, down: Relations, axes: Sequence[Axis]
    ) -> None:
        self._values, self._counts, self._solid = values, counts, solid
        self._rows = spread(len(values), _SAMPLED_ROWS)
        self._terms = lru_cache(2)(self._terms_near)
        self.found: list[Share] = []
        is_leaf, every = down.heights == 0, np.arange(len(values))
        self._tops: list[RowMap] = [partial(_running, is_leaf), lambda own: own - _previous(own)]
        self._bases: list[RowMap] = []
        if (parents := down.parents) is not None:
            roots = parents
            for _ in range(down.heights.max()):
                roots = parents[roots]
            largest = np.full_like(every, down.heights.argmax())
            for rows in (roots, parents, np.where(is_leaf, parents, every), largest):
                self._bases.append(partial(_taken, rows))
        groupings = [np.zeros_like(every), *(key.codes for axis in axes for key in axis.keys)]
        for left_out in axes if len(axes) > 2 else ():
            others = combined([axis.codes for axis in axes if axis is not left_out])
            groupings.append(np.unique(others, return_inverse=True)[1])
        for groups in groupings:
            self._bases += [partial(_pooled, groups, own) for own in (is_leaf, every >= 0)]
        self._bases += [_previous, _next]

    def _terms_near(self, middle: int) -> tuple[list[Term], Array, list[Term], Array]:
        """The tops and the bases to try, each with its values on the sampled rows."""
        counts, solid = self._counts, self._solid
        near = counts[max(middle - _NEAR_COLUMNS // 2, 0) :][:_NEAR_COLUMNS]
        near = np.unique(np.r_[counts[:3], near, counts[-3:]])
        plain = [Term((column,)) for column in near.tolist()]
        if len(solid) > 1:
            plain.append(Term(tuple(solid.tolist())))
        run = np.intersect1d(near, solid).tolist()
        runs = [
            Term(tuple(run[start : start + length]))
            for length in range(2, _LONGEST_RUN + 1)
            for start in range(len(run) - length + 1)
        ]
        tops = plain + [Term(term.columns, over) for over in self._tops for term in plain]
        bases = plain + [Term(term.columns, over) for over in self._bases for term in plain] + runs
        bases += [Term((), None, count) for count in {1, len(solid), len(solid) - 1} if count > 0]
        on_top, below = ([t.of(self._values, self._rows) for t in own] for own in (tops, bases))
        return tops, np.array(on_top), bases, np.array(below)

    def explain(self, column: int, decimals: Array, is_named: bool) -> bool:
        """Add the column to `found` if some formula gives it, to its `decimals`, on every row."""
        stated = self._values[:, column]
        slack = np.maximum(10.0 ** -decimals.astype(np.float64), 2e-7 * np.abs(stated))
        digits = np.nan_to_num(np.log2(1 + np.abs(stated) / (2 * slack)))[self._rows]
        distinct = np.unique(stated[self._rows], return_index=True)[1]
        if any(column in (*own.top.columns, *own.base.columns) for own in self.found):
            return False
        middle = int(np.searchsorted(self._counts, column)) // 25 * 25
        tops, on_top, bases, below = self._terms(middle if len(self._counts) > _NEAR_COLUMNS else 0)
        tries = 0 if is_named else np.log2(len(tops) * len(bases))
        if digits[distinct].sum() < MARGIN_BITS + tries:
            return False
        barred = {column, *(own.column for own in self.found)}
        for _, top, base, factor, shift in self._fits(stated, slack, digits, on_top, below):
            share = Share(column, tops[top], bases[base], factor, shift)
            is_copy = not (share.top.over or share.base.columns) and share.base.constant == 1
            is_copy |= not is_named and np.allclose(on_top[top], stated[self._rows], equal_nan=True)
            if not is_copy and barred.isdisjoint((*share.top.columns, *share.base.columns)):
                misses = np.abs(share.of(self._values) - stated)
                judged = np.count_nonzero(~np.isnan(misses))
                if not (misses > slack).any() and 2 * judged >= np.count_nonzero(stated > 0):
                    self.found.append(share)
                    return True
        return False

    def _fits(
        self, stated: Array, slack: Array, digits: Array, on_top: Array, below: Array
    ) -> list[tuple[float, int, int, int, int]]:
        """The formulas that hold on the sampled rows, each after its error, best first."""
        stated, slack, fits = stated[self._rows], slack[self._rows], []
        below = np.where(below, below, np.nan)
        # Two rows screen them, in case one lacks its count or the row before it.
        for row in np.argsort(-digits * (np.abs(stated) % 100 != 0), kind="stable")[:2]:
            ratios = on_top[:, row, None] / below[:, row]
            for shift in (0, 1):
                for factor in _FACTORS[: 2 if shift else None]:
                    low, high = (stated[row] + slack[row] * np.array([-1, 1])) / factor + shift
                    top, base = np.argwhere((ratios >= low) & (ratios <= high))[:2000].T
                    misses = np.abs(factor * (on_top[top] / below[base] - shift) - stated) / slack
                    errors = np.where(np.isnan(misses), ~np.isnan(stated), misses > 0.501).sum(1)
                    for at in np.flatnonzero(~(misses > 1).any(axis=1)).tolist():
                        fits.append((float(errors[at]), int(top[at]), int(base[at]), factor, shift))
        return sorted(set(fits))[:50]
