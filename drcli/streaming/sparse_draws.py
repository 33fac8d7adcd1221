"""Draws of a stored sparse matrix."""

import numpy as np

from drcli.arrays import Array
from drcli.binding.job import Progress
from drcli.binding.sparse import without_zeros
from drcli.binding.streaming import Key, Panel, Tree
from drcli.formats.extents import Extent
from drcli.formats.stored import Joined, RawArray
from drcli.formats.stored_sparse import StoredSparse
from drcli.rounding import DrawSettings
from drcli.rounding.entries import require_sparse_type
from drcli.stopwatch import Stopwatch
from drcli.streaming.decisions import Decisions
from drcli.streaming.problem import StreamedProblem
from drcli.streaming.rounder import ResultPlace, StreamedRounder
from drcli.streaming.sparse import Compressed, SparseStream
from drcli.streaming.stream import Window, as_slice

_INDEX = np.dtype(np.int32)


class SparseRounder(StreamedRounder):
    stream: SparseStream

    def __init__(
        self,
        problem: StreamedProblem,
        settings: DrawSettings,
        place: ResultPlace,
        stopwatch: Stopwatch,
    ) -> None:
        super().__init__(problem, settings, place, stopwatch)
        require_sparse_type(self.type.dtype)
        assert problem.blocks
        self._blocks = blocks = problem.blocks
        self.strips, self.tiers = blocks.count, 1
        self.decisions = Decisions(len(blocks.decisions_of(blocks.cols)), self.world)

    def draw(self, number: int, progress: Progress | None) -> StoredSparse:
        size = self.stream.matrix.nnz * (self.type.dtype.itemsize + _INDEX.itemsize)
        result = self.order(number, self.spare_target(size), progress)
        return self.stream.reformatted(result, self.stream.input_format)

    def grow(self, tree: Tree, progress: Progress | None) -> None:
        blocks = self._blocks

        def read(at: int, block: Window) -> tuple[Panel, int, range]:
            return blocks.read(block), blocks.own[at], blocks.decisions_of(block.cols)

        self.grow_panels(tree, blocks.windows, read, blocks.workers, progress)

    def write(self, key: Key, target: Extent, progress: Progress | None) -> StoredSparse:
        """A window's results go where its input is, less the zeros, which leaves gaps."""
        matrix, blocks = self.stream.matrix, self._blocks
        data = RawArray(target, (matrix.nnz,), self.type.dtype)
        indices = RawArray(target, (matrix.nnz,), _INDEX, data.nbytes)
        windows = self.stream.cut(matrix.indptr, blocks.cols)
        stretches, counts = [range(0)] * len(windows), np.zeros(self.stream.cols, np.int32)

        def put(at: int, panel: Panel, results: Array) -> None:
            assert isinstance(panel, Compressed) and panel.lines and panel.pointers is not None
            parts, starts = without_zeros(results[0], panel.lines[:1], panel.pointers)
            first = int(matrix.indptr[panel.cols.start])
            stretches[at] = range(first, first + int(starts[-1]))
            data[as_slice(stretches[at])], indices[as_slice(stretches[at])] = parts
            counts[as_slice(panel.cols)] = np.diff(starts)

        def decisions_of(window: Window) -> Array:
            return self.decisions.bytes[as_slice(blocks.decisions_of(window.cols))]

        self.write_panels(key, windows, decisions_of, put, progress)
        self.world.add_up(counts)
        messages = self.world.exchange({0: stretches})
        joined = [stretch for message in messages.values() for stretch in message]
        pointers = np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])
        parts = (Joined(data, joined), Joined(indices, joined), pointers)
        return StoredSparse(matrix.format, matrix.shape, parts, "the result")
