"""Draws of a stored dense matrix, which go straight into an npy file if they can."""

from bisect import bisect_left
from functools import cached_property
from itertools import accumulate
from typing import BinaryIO

import numpy as np

from drcli.arrays import Array
from drcli.binding.job import Progress
from drcli.binding.streaming import Key, Panel, Tree
from drcli.formats.extents import Extent
from drcli.formats.stored import Block, RawArray, StoredArray
from drcli.rounding import DrawSettings
from drcli.stopwatch import Stopwatch
from drcli.streaming.decisions import Decisions
from drcli.streaming.dense import SLAB, DenseStream
from drcli.streaming.problem import StreamedProblem
from drcli.streaming.rounder import ResultPlace, StreamedRounder
from drcli.streaming.stream import Window, as_slice


class DenseRounder(StreamedRounder):
    stream: DenseStream

    def __init__(
        self,
        problem: StreamedProblem,
        settings: DrawSettings,
        place: ResultPlace,
        stopwatch: Stopwatch,
    ) -> None:
        super().__init__(problem, settings, place, stopwatch)
        self.strips, self.tiers = self.stream.strips, self.stream.tiers
        self.decisions = Decisions(self.stream.first_bytes[-1], self.world)

    def draw(self, number: int, progress: Progress | None) -> StoredArray:
        return _Draw(self, number, progress)

    def grow(self, tree: Tree, progress: Progress | None) -> None:
        stream = self.stream
        windows = [window for band in stream.bands for window in stream.tile_windows(band)]
        sizes = (stream.problem.up_bytes(len(own.rows), len(own.cols)) for own in windows)
        firsts = [0, *accumulate(sizes)]

        def read(at: int, window: Window) -> tuple[Panel, int, range]:
            panel, place = stream.read_flagged(window), range(*firsts[at : at + 2])
            panel.ups = np.zeros(len(place), np.uint8)
            return panel, 0, place

        self.grow_panels(tree, windows, read, stream.workers, progress)

    def write(self, key: Key, target: Extent, progress: Progress | None) -> StoredArray:
        result = RawArray(target, self.stream.input_shape, self.type.dtype)
        oriented = self.stream.oriented(result)

        def put(at: int, _panel: Panel, results: Array) -> None:
            oriented[self.stream.windows[at].block] = results

        self.write_panels(key, self.stream.windows, self._decisions_of, put, progress)
        return result

    def strip_for(self, leaf: int) -> Panel:
        stream, panel = self.stream, super().strip_for(leaf)
        panel.cols = range(stream.cols)[leaf // self.tiers * stream.width :][: stream.width]
        panel.col_flags = stream.flags[as_slice(panel.cols)]
        return panel

    def _decisions_of(self, window: Window) -> Array:
        """A band's decisions are a row of bytes for each slab of its rows."""
        stream = self.stream
        at = bisect_left(stream.bands, window.band.start, key=lambda band: band.cols.start)
        band, up_bytes = stream.bands[at], stream.problem.up_bytes
        shape = (-(-len(band.rows) // SLAB), up_bytes(1, len(band.cols)))
        slabs = RawArray(self.decisions.extent, shape, np.dtype(np.uint8), stream.first_bytes[at])
        row, col = window.rows.start - band.rows.start, window.cols.start - band.cols.start
        return slabs[
            row // SLAB : -(-(row + len(window.rows)) // SLAB),
            up_bytes(1, col) : up_bytes(1, col + len(window.cols)),
        ]


class _Draw(StoredArray):
    """It is made when a writer first wants it, since only then is its place known."""

    def __init__(self, rounder: DenseRounder, number: int, progress: Progress | None) -> None:
        super().__init__(rounder.stream.input_shape, rounder.type.dtype, "the result")
        self._rounder, self._number, self._progress = rounder, number, progress

    def fill(self, block: Block, out: Array) -> None:
        self._spooled.fill(block, out)

    def write_to(self, stream: BinaryIO) -> None:
        if not stream.seekable():
            return super().write_to(stream)
        target = Extent(stream, self._rounder.place.output_name, stream.tell())
        stream.truncate(target.offset + self.nbytes)
        self._make(target)
        stream.seek(self.nbytes, 1)

    @cached_property
    def _spooled(self) -> StoredArray:
        return self._make(self._rounder.spare_target(self.nbytes))

    def _make(self, target: Extent) -> StoredArray:
        result: StoredArray = self._rounder.order(self._number, target, self._progress)
        return result
