"""Samples from a matrix, in which the order of its rows and columns must leave no trace.

A matrix is rounded bit by bit, the one method in which the entries of a row or a column meet in a
random order of their own. To save most of that work, a large dense one is first shuffled and
rounded to sixteenths by the dense kernels, which leaves few entries above zero. In that stage all
rows share one order, and light neighbours exclude each other in every one of them. So it serves
only where two such entries would seldom have been drawn together in any row, or in any column.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TypeAlias

import numpy as np

from drcli.arrays import Array, Coordinates, Values
from drcli.binding.job import Progress
from drcli.binding.rounding import SPARSE_METHODS
from drcli.resources import require_memory
from drcli.rounding import DrawSettings, Problem, Rounder, footprint
from drcli.rounding.entries import Entries, as_coordinates
from drcli.rounding.groups import taken
from drcli.rounding.survey import MAX_TOLERANCE, share
from drcli.sums import Grouping
from drcli.table import by_appearance
from drcli.tensor import Tensor

Strata: TypeAlias = Sequence[Sequence[Grouping]]  # of the rows and of the columns, widest first

_RANDOM_PAIRS = {"sparse_method": SPARSE_METHODS["bits"], "fewest_bits": 8, "shuffles": True}
_LARGE_ENTRIES = 2**14  # of a dense matrix. Below this, the second call costs more than it saves.
_COARSE_UNITS = 16  # in a probability of 1
_MOST_LOST_MEETINGS = 0.25  # that any two rows or columns may expect to lose by it, in one draw
_UNEVENNESS = 4  # by which usual weights lose more of them than equal ones
_BLOCK_ENTRIES = 2**16  # which stay in the cache from one operation to the next
_FULL_SHARE = 0.8  # above zero, from which on dense blocks are rounded faster than a list
_LISTED_BYTES = 56  # for each entry of a graph, besides the C library's
_SHUFFLED_BYTES = 22  # for each dense entry: its copy, its coarse units and three results
_STRETCH_BYTES = 220  # for each sum of a stretch


class MatrixSampler:
    """`probabilities` add up to `size`, and their sums are within `tolerance` of the quotas."""

    def __init__(
        self,
        probabilities: Entries,
        size: int,
        tolerance: float,
        strata: Strata,
        settings: DrawSettings,
        threads: int,
        *,
        ordered: bool,
    ) -> None:
        self._entries, self._tolerance, self._strata = probabilities, tolerance, strata
        self._settings, self._threads, self._ordered = settings, threads, ordered
        self._size = size

    def draws(self, first: int, count: int, progress: Progress | None) -> Array:
        """Draws × the shape of the entries' values."""
        values = self._entries.values
        if self._starts_coarse:
            drawn = np.zeros((count, *values.shape), np.int32 if self._most < 2**31 else np.int64)
            for at, own in enumerate(drawn):
                self._draw_large(first + at, own, share(progress, at / count, (at + 1) / count))
            return drawn
        rounded = self._rounder.entry_draws(first, count, progress)
        if rounded.shape[1:] == values.shape:
            return rounded
        drawn = np.zeros((count, *values.shape), rounded.dtype)
        drawn[:, values != 0] = rounded[:, 0]
        return drawn

    @cached_property
    def _starts_coarse(self) -> bool:
        """If so, the memory for that is required too."""
        values = self._entries.values
        if self._entries.lines or self._ordered or values.size < _LARGE_ENTRIES:
            return False
        if self._tolerance * _COARSE_UNITS > MAX_TOLERANCE:
            return False
        if _most_lost_meetings(values) > _MOST_LOST_MEETINGS:
            return False
        left = graph_bytes(values.shape, min(_COARSE_UNITS * self._size, values.size))
        require_memory(_SHUFFLED_BYTES * values.size + left, "drawing this sample")
        return True

    @cached_property
    def _most(self) -> int:
        """How often an entry can be drawn."""
        return math.ceil(float(self._entries.values.max()))

    @cached_property
    def _rounder(self) -> Rounder:
        entries = self._entries
        stored = int(np.count_nonzero(entries.values))
        if not self._ordered:
            require_memory(graph_bytes(entries.shape, stored), "drawing this sample")
            problem = self._problem(as_coordinates(entries), self._strata, self._tolerance)
            return Rounder(problem, self._settings, plan=_RANDOM_PAIRS)
        require_memory(
            _ordered_bytes(entries.input_shape, stored), "spreading a matrix along its order"
        )
        is_full = not entries.lines and stored > _FULL_SHARE * entries.values.size
        values = entries.values if is_full else as_coordinates(entries)
        strata = [_with_stretches(self._strata[axis], axis, values.shape[axis]) for axis in (0, 1)]
        return Rounder(self._problem(values, strata, self._tolerance), self._settings)

    def _draw_large(self, number: int, drawn: Array, progress: Progress | None) -> None:
        key = np.array([self._settings.seed, self._settings.stream, number], "<u8").view("<u4")
        # Unlike NumPy's shuffles, its raw bits are the same in every version.
        random = np.random.PCG64(key).random_raw
        orders = [np.argsort(random(length), kind="stable") for length in drawn.shape]
        strata = [taken(side, order) for side, order in zip(self._strata, orders, strict=True)]
        coarse_seed, seed = random(2).tolist()
        left = self._coarse(orders, strata, coarse_seed, share(progress, 0, 0.5))
        rounder = Rounder(self._problem(left, strata, 0), DrawSettings(seed), plan=_RANDOM_PAIRS)
        counts = rounder.entry_draws(0, 1, share(progress, 0.5, 1)).ravel()
        drawn[orders[0][left.coords[0]], orders[1][left.coords[1]]] = counts

    def _coarse(
        self, orders: Sequence[Array], strata: Strata, seed: int, progress: Progress | None
    ) -> Coordinates:
        """What is above zero, once the rows and columns are in these orders and are rounded."""
        scaled = _shuffled(self._entries.values, orders, _COARSE_UNITS)
        problem = self._problem(scaled, strata, self._tolerance * _COARSE_UNITS)
        settings = DrawSettings(seed, dtype=np.dtype(np.uint8 if self._most <= 1 else np.int64))
        units, shape = Rounder(problem, settings).entry_draws(0, 1, progress).ravel(), scaled.shape
        del scaled, problem
        kept = np.flatnonzero(units != 0)
        return Coordinates(np.divmod(kept, shape[1]), units[kept] / _COARSE_UNITS, shape)

    def _problem(self, values: Values, strata: Strata, tolerance: float) -> Problem:
        tensor = Tensor(values, groupings=(*strata[0], *strata[1]))
        return Problem(tensor, tolerance=tolerance, threads=self._threads)


def graph_bytes(shape: Sequence[int], entries: int) -> int:
    return _LISTED_BYTES * entries + footprint.graph_bytes(shape[0], shape[1], entries)


def likely_bytes(shape: Sequence[int], size: int) -> int:
    """For the graph of a dense matrix, if its chances are not far from equal."""
    entries = math.prod(shape)
    is_thin = _UNEVENNESS * max(shape) * (size / entries) ** 2 <= _MOST_LOST_MEETINGS
    return graph_bytes(shape, _COARSE_UNITS * size if is_thin else entries)


def _ordered_bytes(shape: Sequence[int], entries: int) -> int:
    """A stretch has a sum in each line that crosses it, unless that part is empty."""
    levels = (level for length in shape for level in range(1, length.bit_length() + 1))
    return _STRETCH_BYTES * sum(min(math.prod(shape) >> level, entries) for level in levels)


def _row_blocks(values: Array) -> Iterator[slice]:
    height = max(_BLOCK_ENTRIES // values.shape[1], 1)
    return (slice(start, start + height) for start in range(0, len(values), height))


def _most_lost_meetings(values: Array) -> float:
    """A bound. Neighbours lose at most the product of what each has below a coarse unit."""
    in_cols, in_row = np.zeros(values.shape[1]), 0.0
    for block in _row_blocks(values):
        squares = np.minimum(values[block], 1 / _COARSE_UNITS)
        squares *= squares
        in_cols += squares.sum(axis=0)
        in_row = max(in_row, squares.sum(axis=1).max())
    return float(max(in_row, in_cols.max()))


def _shuffled(values: Array, orders: Sequence[Array], factor: int) -> Array:
    shuffled = np.empty(values.shape)
    for block in _row_blocks(values):
        rows = values[orders[0][block]]
        rows *= factor
        rows.take(orders[1], axis=1, out=shuffled[block], mode="wrap")
    return shuffled


def _with_stretches(strata: Sequence[Grouping], axis: int, length: int) -> list[Grouping]:
    """Cut each stratum into stretches of 2, 4, 8 and so on, whose sums are then kept too."""
    codes = strata[-1].all_codes.astype(np.int64) if strata else np.zeros(length, np.int64)
    order = np.argsort(codes, kind="stable")
    ranks = np.empty(length, np.int64)
    ranks[order] = np.arange(length) - np.searchsorted(codes[order], codes[order])
    stretches = []
    for bit in reversed(range(1, int(ranks.max(initial=0)).bit_length())):
        own, firsts = by_appearance(codes * length + (ranks >> bit))
        stretches.append(Grouping(axis, "stretch", len(firsts), own))
    return [*strata, *stretches]
