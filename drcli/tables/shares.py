"""Find how a share, rate, average or running sum follows from counts, to work it out again.

All of this speaks of columns. Rows of shares go through it transposed.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from drcli import sets
from drcli.arrays import Array
from drcli.table import by_appearance
from drcli.tables.axes import Axis, combined
from drcli.tables.evidence import FLOAT32_NOISE, MARGIN_BITS, spread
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

    @property
    def sources(self) -> tuple[int, ...]:
        return (*self.top.columns, *self.base.columns)

    def of(self, values: Array) -> Array:
        base = self.base.of(values)
        with np.errstate(all="ignore"):
            return self.factor * (self.top.of(values) / np.where(base, base, np.nan) - self.shift)

    def recomputed(self, old: Array, new: Array) -> Array:
        """NaN where the base became 0, or where the share would give away a suppressed count."""
        stated = old[:, self.column]
        has_top = ~np.isnan(old[:, self.top.columns]).all(axis=1)
        # Where the formula gave nothing before either, the cell came from elsewhere and stays.
        stays = np.isnan(self.of(old)) & (has_top | (stated == 0))
        return np.where(stays, stated, self.of(new))


def _previous(values: Array) -> Array:
    return np.append(np.nan, values[:-1])


def _next(values: Array) -> Array:
    return np.append(values[1:], np.nan)


def _pooled(groups: Array, counted: Array, values: Array) -> Array:
    return np.bincount(groups, np.where(counted, np.nan_to_num(values), 0))[groups]


def _running(counted: Array, values: Array) -> Array:
    return np.cumsum(np.where(counted, np.nan_to_num(values), 0))


def _taken(rows: Array, values: Array) -> Array:
    return np.asarray(values[rows])


def row_maps(down: Relations, axes: Sequence[Axis]) -> tuple[list[RowMap], list[RowMap]]:
    """What a share's top, and what its base, may take from other rows."""
    is_leaf, every = down.heights == 0, np.arange(len(down.heights))
    chosen = []
    if (parents := down.parents) is not None:
        roots = parents
        for _ in range(down.heights.max()):
            roots = parents[roots]
        chosen = [roots, parents, np.where(is_leaf, parents, every)]
    groupings = [np.zeros_like(every), *(key.codes for axis in axes for key in axis.keys)]
    for left_out in axes if len(axes) > 2 else ():
        groupings.append(by_appearance(combined([a.codes for a in axes if a is not left_out]))[0])
    masks = [is_leaf] if is_leaf.all() else [is_leaf, np.ones_like(is_leaf)]
    bases: list[RowMap] = [partial(_taken, rows) for rows in chosen]
    bases += [partial(_pooled, groups, mask) for groups in groupings for mask in masks]
    for row in dict.fromkeys([down.heights.argmax(), 0, every[-1]]):
        bases.append(partial(_taken, np.full_like(every, row)))
    tops: list[RowMap] = [partial(_running, is_leaf), lambda own: own - _previous(own)]
    return tops, [*bases, _previous, _next]


class _Terms(NamedTuple):
    terms: list[Term]
    sampled: Array  # terms × sampled rows


class ShareFinder:
    """`counts` are the columns that a share may come from, and `solid` those that are no shares."""

    def __init__(
        self, values: Array, counts: Array, solid: Array, maps: Sequence[Sequence[RowMap]]
    ) -> None:
        self._values, self._counts, self._solid, self._maps = values, counts, solid, maps
        self.rows = spread(len(values), _SAMPLED_ROWS)
        self._terms = lru_cache(2)(self._terms_near)
        self._used: set[int] = set()
        self.found: list[Share] = []  # each refers only to counts and to earlier ones

    def _terms_near(self, middle: int) -> list[_Terms]:
        """The tops and the bases to try."""
        counts, solid = self._counts, self._solid
        near = counts[max(middle - _NEAR_COLUMNS // 2, 0) :][:_NEAR_COLUMNS]
        near = sets.distinct(counts[:3], near, counts[-3:])
        plain = [Term((column,)) for column in near.tolist()]
        if len(solid) > 1:
            plain.append(Term(tuple(solid.tolist())))
        tops, bases = (
            plain + [Term(term.columns, over) for over in maps for term in plain]
            for maps in self._maps
        )
        run = sets.in_both(near, solid).tolist()
        for length in range(2, _LONGEST_RUN + 1):
            bases += [Term(tuple(run[at : at + length])) for at in range(len(run) - length + 1)]
        bases += [Term((), None, count) for count in {1, len(solid), len(solid) - 1} if count > 0]
        return [
            _Terms(terms, np.array([term.of(self._values, self.rows) for term in terms]))
            for terms in (tops, bases)
        ]

    def explain(
        self, column: int, decimals: Array, *, is_named: bool, is_likely: bool = False
    ) -> bool:
        """Add the column to `found` if some formula gives it on every row.

        `decimals` are those that it has on the sampled `rows`. It takes less evidence where it
        `is_named` as a share, or `is_likely` one by its size.
        """
        if column in self._used:
            return False
        # Neighbouring columns get the same middle, and so the same cached terms.
        middle = int(np.searchsorted(self._counts, column)) // 25 * 25
        tops, bases = self._terms(middle if len(self._counts) > _NEAR_COLUMNS else 0)
        stated = self._values[self.rows, column]
        slack = np.maximum(10.0 ** -decimals.astype(np.float64), FLOAT32_NOISE * np.abs(stated))
        # Columns that hardly vary are in some ratio anyway, so without a name only variety counts.
        sizes = np.abs(stated - (0 if is_named else np.nanmedian(stated)))
        digits = np.nan_to_num(np.log2(1 + sizes / slack))
        margin = 1 if is_named else MARGIN_BITS if is_likely else 2 * MARGIN_BITS
        needed = np.log2(len(tops.terms) * len(bases.terms)) + margin
        if digits[np.unique(stated, return_index=True)[1]].sum() < needed:
            return False
        is_whole = not (is_named or decimals.any())
        fits = _fits(stated, slack, digits, tops.sampled, bases.sampled)
        for _, top, base, factor, shift in fits:
            share = Share(column, tops.terms[top], bases.terms[base], factor, shift)
            is_copy = not share.top.over and share.base == Term(())
            if not (is_named or share.top.over):
                is_copy |= np.allclose(tops.sampled[top], stated, equal_nan=True)
            # A quantity is an amount over a price, but is no share for that.
            is_factor = is_whole and factor == 1 and not share.top.over
            if is_copy or is_factor or column in share.sources:
                continue
            if self._holds(share, decimals):
                self.found.append(share)
                self._used.update(share.sources)
                return True
        return False

    def _holds(self, share: Share, decimals: Array) -> bool:
        stated = self._values[:, share.column]
        misses = np.abs(share.of(self._values) - stated)
        slack = np.maximum(10.0 ** -float(decimals.min()), FLOAT32_NOISE * np.abs(stated))
        judged = np.count_nonzero(~np.isnan(misses))
        return bool(not (misses > slack).any() and 2 * judged >= np.count_nonzero(stated > 0))


def _fits(
    stated: Array, slack: Array, digits: Array, tops: Array, bases: Array
) -> list[tuple[int, int, int, int, int]]:
    """The formulas that hold on the sampled rows, each after its number of flaws, best first."""
    bases, fits = np.where(bases, bases, np.nan), set()
    forms = [(factor, 0) for factor in _FACTORS] + [(1, 1), (100, 1)]
    # Two rows screen them, in case one lacks its count or the row before it.
    for row in np.argsort(-digits * (stated % 100 != 0), kind="stable")[:2]:
        ratios = tops[:, row, None] / bases[:, row]
        for factor, shift in forms:
            low, high = (stated[row] + slack[row] * np.array([-1, 1])) / factor + shift
            top, base = np.argwhere((ratios >= low) & (ratios <= high))[:2000].T
            misses = np.abs(factor * (tops[top] / bases[base] - shift) - stated) / slack
            flaws = np.where(np.isnan(misses), ~np.isnan(stated), misses > 0.501).sum(axis=1)
            for at in np.flatnonzero(~(misses >= 1).any(axis=1)).tolist():
                fits.add((int(flaws[at]), int(top[at]), int(base[at]), factor, shift))
    return sorted(fits)[:50]
