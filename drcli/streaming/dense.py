"""Cut a dense matrix into windows that follow its file as closely as the tiles allow."""

from collections.abc import Iterator
from itertools import accumulate

import numpy as np

from drcli.arrays import Array
from drcli.binding.streaming import OpenProblem, Panel, dense_plan, is_transposed
from drcli.formats import extents
from drcli.formats.stored import RawArray, StoredArray
from drcli.rounding.entries import real_values
from drcli.rounding.survey import tolerance_for
from drcli.streaming.decisions import DECIDING_BYTES
from drcli.streaming.memory import merge_bytes, usable_memory
from drcli.streaming.stream import Stream, StreamSettings, Window, owner_of, share_of

SLAB = 64  # windows start at multiples of this, as words of decisions do
# Where memory allows. With less, calls to Python and to the system take a large share of the time.
WINDOW_ENTRIES, _RUN_BYTES = 2**21, 2**17
_PANEL_BYTES = 7 * 2**23  # not a power of two, or a panel's columns would share a few cache sets
_WORKSPACE_BYTES = 2**22
_RESULT_BYTES = 20  # of an entry: as computed and as converted, or a rounded copy
_COLUMN_BYTES = 100  # its tallies, in several windows at once
_TIER_FORESTS_BYTES = 2**21  # that wait in a strip, besides one edge for each row
_PANELS_PER_WORKER = 8  # at least, so that the threads end together


class DenseStream(Stream):
    """The leaves are numbered strip by strip, and a rank's share is a stretch of them.

    That is cut into `bands` of whole tiles. The merge tree takes a band a few tiers at a time, and
    the other passes take it in any shape.
    """

    def __init__(self, values: StoredArray, settings: StreamSettings) -> None:
        transposed = is_transposed(values.shape, sparse=False)
        dtype = real_values(np.empty(0, values.dtype)).dtype
        super().__init__(values.shape, dtype, transposed, settings.world)
        self.matrix = self.oriented(values)
        plan = dense_plan(self.rows, self.cols, settings.plan)
        self.height, self.width = plan.tile_rows, plan.tile_cols
        self.tiers, self.strips = -(-self.rows // self.height), -(-self.cols // self.width)
        self.leaves = share_of(self.strips * self.tiers, self.world)
        self._tiles, self._window_entries = self._fit(settings.threads, settings.reserve)
        tolerance = tolerance_for(dtype, settings.tolerance)
        self.problem = OpenProblem(
            (self.rows, self.cols), None, dtype, settings.step, tolerance, settings.plan
        )
        self.problem.plan()
        self.bands = list(self._bands())
        self.windows = [window for band in self.bands for window in self._windows(band)]
        sizes = (self.problem.up_bytes(len(band.rows), len(band.cols)) for band in self.bands)
        self.first_bytes = [0, *accumulate(sizes)]  # of each band's decisions
        first, end = (self.bands[0].cols.start, self.bands[-1].cols.stop) if self.bands else (0, 0)
        flags = extents.temporary(end - first, "streaming")
        self.flags = RawArray(flags, (end,), np.dtype(np.uint8), -first)

    def oriented(self, array: StoredArray) -> StoredArray:
        """For any array of the input's shape."""
        matrix = array if array.ndim == 2 else array.with_axis(0)
        return matrix.T if self.transposed else matrix

    def tile_windows(self, band: Window) -> Iterator[Window]:
        strips = -(-len(band.cols) // self.width)
        return _cut(band, max(self._tiles // strips, 1) * self.height, len(band.cols))

    def read(self, window: Window) -> Panel:
        return Panel(self.read_block("values", self.matrix, window), None, window.rows, window.cols)

    def read_block(self, buffer: str, matrix: StoredArray, window: Window) -> Array:
        if (values := matrix.borrow(window.block)) is not None:
            self.confirm_later(matrix)
            self.free_buffer(buffer)  # there is memory for only one of the two
            return real_values(values)
        shape, order = (len(window.rows), len(window.cols)), "F" if matrix.fortran_order else "C"
        room = self.buffer(buffer, shape, matrix.dtype, order)
        return real_values(matrix.read(window.block, room))

    def expect(self, window: Window) -> None:
        self.matrix.expect(window.block)

    def _fit(self, threads: int, reserve: int) -> tuple[int, int]:
        """Choose the workers. Returns the tiles, or in other passes the entries, for each."""
        rows, size = min(self.height, self.rows), self.dtype.itemsize
        by_columns, entry = self.matrix.fortran_order, size + _RESULT_BYTES
        is_thin = self.rows <= SLAB  # then a band is one window in every pass
        tile = (rows * (entry if is_thin else size + 1) + _COLUMN_BYTES) * self.width
        if self.tiers > 1 and not by_columns:
            tile += 24 * self.rows + _TIER_FORESTS_BYTES
        fixed = self.matrix.working_bytes + 120 * self.rows + DECIDING_BYTES + reserve
        fixed += merge_bytes(self.rows, self.strips, 1)
        worker = _WORKSPACE_BYTES + merge_bytes(self.rows, self.strips, threads) // threads
        least = WINDOW_ENTRIES // 8
        self.fit_workers(threads, fixed, worker + max(tile, least * entry))
        room = (usable_memory() - fixed) // self.workers - worker
        wanted = WINDOW_ENTRIES // ((rows + 8) * self.width)
        if not is_thin and not (by_columns and self.tiers == 1):
            run = size * (rows if by_columns else self.width)
            wanted = max(wanted, min(_RUN_BYTES // run, _PANEL_BYTES // (size * rows * self.width)))
        even = len(self.leaves) // (_PANELS_PER_WORKER * self.workers)
        tiles = max(min(room // tile, wanted, even), 1)
        entries = max(min(room // entry, WINDOW_ENTRIES, max(even, 1) * rows * self.width), least)
        self.worker_bytes = worker + max(tiles * tile, entries * entry)
        return tiles, max(entries // SLAB**2, 1) * SLAB**2

    def _bands(self) -> Iterator[Window]:
        widest = max(self._tiles // self.tiers, 1) if self.matrix.fortran_order else self._tiles
        leaf, count = self.leaves.start, self.strips * self.tiers
        while leaf < self.leaves.stop:
            strip, tier = divmod(leaf, self.tiers)
            left = self.leaves.stop - leaf
            tiers = range(tier, min(tier + left, self.tiers))
            strips, sharers = min(left // self.tiers, widest), range(0)
            if len(tiers) < self.tiers:
                ends = (strip * self.tiers, (strip + 1) * self.tiers - 1)
                first, last = (owner_of(end, count, self.world) for end in ends)
                strips, sharers = 1, range(first, last + 1)
            cols = range(self.cols)[strip * self.width : (strip + strips) * self.width]
            rows = range(self.rows)[tiers.start * self.height : tiers.stop * self.height]
            yield Window(rows, cols, cols, sharers)
            leaf += strips * len(tiers)

    def _windows(self, band: Window) -> Iterator[Window]:
        if self.rows <= SLAB:
            return iter([band])
        along = len(band.rows if self.matrix.fortran_order else band.cols)
        length = min(along, self._window_entries // SLAB)
        across = self._window_entries // length // SLAB * SLAB
        if self.matrix.fortran_order:
            return _cut(band, length, across)
        return _cut(band, across, length)


def _cut(band: Window, height: int, width: int) -> Iterator[Window]:
    for row in range(0, len(band.rows), height):
        for col in range(0, len(band.cols), width):
            yield band._replace(rows=band.rows[row:][:height], cols=band.cols[col:][:width])
