"""Draws of a stored dense matrix, which go straight into an npy file if they can."""

import time
from functools import cached_property
from typing import BinaryIO

import numpy as np

from drcli.binding.job import Progress
from drcli.binding.streaming import Key, Panel, Tree
from drcli.edges import Array
from drcli.formats.stored import Block, StoredArray
from drcli.streaming import targets
from drcli.streaming.decisions import Decisions
from drcli.streaming.dense import DenseStream
from drcli.streaming.rounder import Request, StreamedRounder
from drcli.streaming.stream import Settings, Window, as_slice
from drcli.streaming.targets import Target


class DenseRounder(StreamedRounder):
    stream: DenseStream

    def __init__(
        self, values: StoredArray, settings: Settings, request: Request, progress: Progress | None
    ) -> None:
        stream = DenseStream(values, settings)
        self.strips, self.tiers = stream.strips, stream.tiers
        self.decisions = Decisions(stream.first_bytes[-1], settings.world)
        stream.survey(progress)
        super().__init__(stream, settings, request)

    def draw(self, number: int, progress: Progress | None) -> StoredArray:
        return _Draw(self, number, progress)

    def grow(self, tree: Tree, progress: Progress | None) -> None:
        def read(at: int, window: Window) -> tuple[Panel, int, range]:
            panel, place = self.stream.read_flagged(window), self._decisions_of(at, window)
            panel.ups = np.zeros(len(place), np.uint8)
            return panel, 0, place

        self.grow_panels(tree, self.stream.windows, read, self.stream.workers, progress)

    def write(self, key: Key, target: Target, progress: Progress | None) -> StoredArray:
        result = target.array(self.stream.input_shape, self.type.dtype)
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

    def _decisions_of(self, at: int, _window: Window) -> range:
        return range(*self.stream.first_bytes[at : at + 2])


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
        target = targets.within(stream, self._rounder.request.output_name)
        stream.truncate(target.address.offset + self.nbytes)
        self._make(target)
        stream.seek(self.nbytes, 1)

    @cached_property
    def _spooled(self) -> StoredArray:
        with targets.spare(
            self.nbytes, self._rounder.world, self._rounder.request.beside
        ) as target:
            return self._make(target)

    def _make(self, target: Target) -> StoredArray:
        start = time.perf_counter()
        result: StoredArray = self._rounder.order(self._number, target, self._progress)
        self._rounder.late_seconds += time.perf_counter() - start
        return result
