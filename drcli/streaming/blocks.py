"""The leaves of a stored sparse matrix's merge tree."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from drcli.arrays import Array
from drcli.binding.job import Progress
from drcli.binding.rounding import SPARSE_METHODS
from drcli.binding.streaming import Panel
from drcli.streaming.decisions import DECIDING_BYTES
from drcli.streaming.memory import fitting_workers, merge_bytes, usable_memory
from drcli.streaming.sparse import Compressed, SparseStream
from drcli.streaming.stream import StreamSettings, Window, as_slice, share_of


class Blocks:
    """Each has the columns that start within one stretch of the floating entries."""

    def __init__(
        self, stream: SparseStream, settings: StreamSettings, progress: Progress | None
    ) -> None:
        self._stream = stream
        self.pointers = pointers = self._count_floating(progress)
        plan, floating = stream.problem.plan(), int(pointers[-1])
        is_graph = plan.sparse_method == SPARSE_METHODS["bits"]
        firsts = np.arange(0, 1 if is_graph else max(floating, 1), plan.block_entries)
        cuts = [*np.searchsorted(pointers, firsts).tolist(), stream.cols]
        self.count = len(firsts)
        self.own = share_of(self.count, stream.world)
        self.windows = [
            Window(range(stream.rows), range(first, end))
            for first, end in pairwise(cuts[self.own.start : self.own.stop + 1])
        ]
        self.cols = range(cuts[self.own.start], cuts[self.own.stop])
        needs = []
        for window in self.windows:
            edges = len(self.decisions_of(window.cols))
            cols = min(edges, len(window.cols))
            needs.append(stream.graph_bytes(edges) if is_graph else stream.block_bytes(edges, cols))
        fixed = DECIDING_BYTES + merge_bytes(stream.rows, self.count, 0) + settings.reserve
        each = max(needs, default=1)
        if each > stream.assured_bytes:
            fitting_workers(1, fixed, each)  # refuses the job if not even one fits
        self.workers = max(min(settings.threads, (usable_memory() - fixed) // each), 1)

    def decisions_of(self, cols: range) -> range:
        """Among this rank's, which are a byte for each floating entry."""
        first = int(self.pointers[self.cols.start])
        return range(int(self.pointers[cols.start]) - first, int(self.pointers[cols.stop]) - first)

    def read(self, block: Window) -> Panel:
        """The block's floating entries."""
        stream, size = self._stream, len(self.decisions_of(block.cols))
        types = {"values": stream.dtype, "rows": np.dtype("i4"), "cols": np.dtype("i4")}
        parts = [stream.buffer(name, (size,), dtype, "C") for name, dtype in types.items()]
        done = 0
        for window in stream.cut(stream.matrix.indptr, block.cols):
            panel, count = stream.read_flagged(window), len(self.decisions_of(window.cols))
            assert panel.lines
            found: Sequence[Array] = (panel.values[0], *panel.lines)
            if count < panel.values.size:
                floats = stream.problem.floating(panel)
                found = [part[floats] for part in found]
            for part, own in zip(parts, found, strict=True):
                part[done : done + count] = own
            parts[2][done : done + count] += window.cols.start - block.cols.start
            done += count
        flags = stream.flags[as_slice(block.cols)]
        ups = np.zeros(size, np.uint8)
        return Panel(parts[0][None], (parts[1], parts[2]), block.rows, block.cols, flags, ups)

    def _count_floating(self, progress: Progress | None) -> Array:
        """How many floating entries come before each column, and in all."""
        stream, counts = self._stream, np.zeros(self._stream.cols, np.int32)

        def count(_: int, window: Window) -> None:
            panel = stream.read_flagged(window)
            assert isinstance(panel, Compressed) and panel.pointers is not None
            whole = np.flatnonzero(~stream.problem.floating(panel))
            counts[as_slice(window.cols)] = np.diff(
                panel.pointers - np.searchsorted(whole, panel.pointers)
            )

        for _ in stream.each(count, stream.windows, progress):
            pass
        stream.world.add_up(counts)
        return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])
