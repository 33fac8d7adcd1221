"""Cut a dense matrix into windows of whole tiles, shaped to follow its file."""

from collections.abc import Iterator
from itertools import accumulate

import numpy as np

from drcli.binding.streaming import OpenProblem, Panel, is_turned
from drcli.edges import Array
from drcli.formats.stored import RawArray, StoredArray
from drcli.rounding.entries import real_values
from drcli.rounding.survey import tolerance_for
from drcli.streaming.decisions import DECIDING_BYTES
from drcli.streaming.stream import (
    Settings,
    Stream,
    Window,
    fitting_workers,
    merge_bytes,
    owner_of,
    share_of,
    usable_memory,
)

PANEL_BYTES = 2**24  # larger ones leave the cache between reading and computing
_WORKSPACE_BYTES = 2**22
_RESULT_BYTES = 20  # of an entry: as computed and as converted, or a rounded copy
_COLUMN_BYTES = 100  # its tallies, in several panels at once
_TIER_FORESTS_BYTES = 2**20  # that wait in a strip, besides one edge for each row
_PANELS_PER_WORKER = 8  # at least, so that the threads end together


class DenseStream(Stream):
    """The leaves are numbered strip by strip, and a rank's share is a stretch of them."""

    def __init__(self, values: StoredArray, settings: Settings) -> None:
        turned = is_turned(values.shape, sparse=False)
        dtype = real_values(np.empty(0, values.dtype)).dtype
        super().__init__(values.shape, dtype, turned, settings.world)
        self.matrix = self.oriented(values)
        tolerance = tolerance_for(dtype, settings.tolerance)
        self.problem = OpenProblem(
            (self.rows, self.cols), None, dtype, settings.step, tolerance, settings.plan
        )
        plan = self.problem.plan()
        self.height, self.width = plan.tile_rows, plan.tile_cols
        self.tiers, self.strips = -(-self.rows // self.height), -(-self.cols // self.width)
        self.leaves = share_of(self.strips * self.tiers, self.world)
        self.windows = list(self._cut(self._fit(settings.threads)))
        sizes = (self.problem.up_bytes(len(w.rows), len(w.cols)) for w in self.windows)
        self.first_bytes = [0, *accumulate(sizes)]  # of each window's decisions
        first = min(self.leaves.start // self.tiers * self.width, self.cols)
        end = self.windows[-1].cols.stop if self.windows else first
        self.flags = RawArray.in_scratch((end - first,), np.dtype("u1"), "streaming").after(first)

    def oriented(self, array: StoredArray) -> StoredArray:
        """For any array of the input's shape."""
        matrix = array if array.ndim == 2 else array.with_axis(0)
        return matrix.T if self.turned else matrix

    def read(self, window: Window) -> Panel:
        return Panel(self.read_block("values", self.matrix, window), None, window.rows, window.cols)

    def read_block(self, buffer: str, matrix: StoredArray, window: Window) -> Array:
        shape, order = (len(window.rows), len(window.cols)), "F" if matrix.fortran_order else "C"
        return real_values(
            matrix.read(window.block, self.buffer(buffer, shape, matrix.dtype, order))
        )

    def expect(self, window: Window) -> None:
        self.matrix.expect(window.block)

    def _fit(self, threads: int) -> int:
        """Choose the workers, and return how many tiles a panel has."""
        entries = min(self.height, self.rows) * self.width
        tile = entries * (self.dtype.itemsize + _RESULT_BYTES) + self.width * _COLUMN_BYTES
        strip = (24 * self.rows + _TIER_FORESTS_BYTES) * (self.tiers > 1)
        fixed = self.matrix.working_bytes + 120 * self.rows + DECIDING_BYTES
        fixed += merge_bytes(self.rows, self.strips, 1)
        worker = _WORKSPACE_BYTES + merge_bytes(self.rows, self.strips, threads) // threads
        self.workers = fitting_workers(threads, fixed, worker + tile + strip)
        room = (usable_memory() - fixed) // self.workers - worker
        wanted = PANEL_BYTES // (entries * self.dtype.itemsize + self.width * _COLUMN_BYTES)
        even = len(self.leaves) // (_PANELS_PER_WORKER * self.workers)
        return max(min(room // (tile + strip), wanted, even), 1)

    def _cut(self, tiles: int) -> Iterator[Window]:
        widest = max(tiles // self.tiers, 1) if self.matrix.fortran_order else tiles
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
            band = range(self.rows)[tiers.start * self.height : tiers.stop * self.height]
            height = tiles // strips * self.height
            yield from (
                Window(band[at : at + height], cols, sharers) for at in range(0, len(band), height)
            )
            leaf += strips * len(tiers)
