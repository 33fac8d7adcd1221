"""Cut a sparse matrix into windows of whole columns."""

from dataclasses import dataclass
from importlib import import_module

import numpy as np

from drcli.arrays import Array
from drcli.binding.sparse import MAX_BLOCK_ROWS
from drcli.binding.streaming import OpenProblem, Panel, is_transposed
from drcli.errors import CannotStreamError
from drcli.formats.stored_sparse import REFORMATTING_BYTES, StoredSparse, spans_of
from drcli.rounding import footprint
from drcli.rounding.entries import is_mostly_empty_lines, real_values
from drcli.rounding.survey import tolerance_for
from drcli.streaming.decisions import DECIDING_BYTES
from drcli.streaming.memory import SPARSE_COLUMN_BYTES, fitting_workers, merge_bytes, usable_memory
from drcli.streaming.stream import Stream, StreamSettings, Window, share_of

WINDOW_ENTRIES = 2**18
_ROUNDING_BYTES, _CHECKING_BYTES = 80, 220  # for each entry of a window
_MOST_TRANSPOSED = 2**24
_MAX_LINES = 2**31 - 2


@dataclass
class Compressed(Panel):
    """A panel that also knows where each column's entries start."""

    pointers: Array | None = None


class SparseStream(Stream):
    """One that is only `checked` has no merge tree, and so seldom needs transposing."""

    flags: Array
    assured_bytes: int  # for rounding a block

    def __init__(
        self, values: StoredSparse, settings: StreamSettings, checked: bool = False
    ) -> None:
        transposed = is_transposed(values.shape, sparse=True)
        if checked and values.minor_length <= max(WINDOW_ENTRIES, values.major_length):
            transposed = values.format == "csr"
        dtype = real_values(np.empty(0, values.dtype)).dtype
        super().__init__(values.shape, dtype, transposed, settings.world)
        if is_mostly_empty_lines(values.shape, values.nnz, _MAX_LINES):
            raise CannotStreamError("nearly all of its lines are empty")
        if not checked and self.rows > MAX_BLOCK_ROWS:
            raise CannotStreamError(f"both its sides are over {MAX_BLOCK_ROWS:,}")
        self.input_format = values.format
        import_module("scipy.sparse")  # so that its memory is counted
        self._fixed_bytes = values.working_bytes + 120 * self.rows + DECIDING_BYTES
        fixed = self._fixed_bytes + SPARSE_COLUMN_BYTES * self.cols + settings.reserve
        entry_bytes = _CHECKING_BYTES if checked else _ROUNDING_BYTES
        room = (usable_memory() - fixed) // (2 * settings.threads * entry_bytes)
        self._window_entries = max(min(room, WINDOW_ENTRIES), WINDOW_ENTRIES // 8, self.rows)
        self._worker_bytes = self._window_entries * entry_bytes
        if not checked:
            self._require_room_to_round(values.nnz, fixed)
        self.fit_workers(settings.threads, fixed, self._worker_bytes)
        self.matrix = self.by_columns(values)
        tolerance = tolerance_for(dtype, settings.tolerance)
        self.problem = OpenProblem(
            (self.rows, self.cols), values.nnz, dtype, settings.step, tolerance, settings.plan
        )
        self.flags = np.zeros(self.cols, np.uint8)
        self.windows = self.cut(self.matrix.indptr)

    def by_columns(self, values: StoredSparse) -> StoredSparse:
        """For any matrix of the input's shape: one whose lines are the library's columns."""
        return self.reformatted(values, "csr" if self.transposed else "csc")

    def reformatted(self, values: StoredSparse, format: str) -> StoredSparse:
        if values.format == format:
            return values
        room = usable_memory() - self._fixed_bytes - SPARSE_COLUMN_BYTES * self.cols
        return values.reformatted(
            max(min(room // REFORMATTING_BYTES, _MOST_TRANSPOSED), WINDOW_ENTRIES)
        )

    def cut(self, pointers: Array, cols: range | None = None) -> list[Window]:
        """Windows over these columns, or else over this rank's share of the entries."""
        if cols is None:
            share = share_of(int(pointers[-1]) + 1, self.world)
            first, end = np.searchsorted(pointers[:-1], [share.start, share.stop]).tolist()
            cols = range(first, end)
        spans = spans_of(pointers, self._window_entries, cols)
        return [Window(range(self.rows), span) for span in spans]

    def read(self, window: Window) -> Compressed:
        lines = self.matrix.major_slice(window.cols)
        lines.sum_duplicates()
        cols = np.repeat(np.arange(len(window.cols), dtype=np.int32), np.diff(lines.indptr))
        values = real_values(lines.data).reshape(1, -1)
        places = (lines.indices.astype(np.int32, copy=False), cols)
        return Compressed(values, places, window.rows, window.cols, pointers=lines.indptr)

    def expect(self, window: Window) -> None:
        first = self.matrix.indptr[window.cols.start]
        end = min(self.matrix.indptr[window.cols.stop], first + 16 * self._window_entries)
        for part in (self.matrix.data, self.matrix.indices):
            part.expect((slice(int(first), int(end)),))

    def share_flags(self) -> None:
        self.world.add_up(self.flags)

    def block_bytes(self, edges: int, cols: int) -> int:
        """To hold a block, and to reduce it."""
        return self._held_bytes(edges) + max(30 * edges + 50 * (cols + self.rows), 800 * self.rows)

    def graph_bytes(self, edges: int) -> int:
        return self._held_bytes(edges) + footprint.graph_bytes(self.rows, self.cols, edges)

    def _held_bytes(self, edges: int) -> int:
        return edges * (self.dtype.itemsize + 21) + self._worker_bytes

    def _require_room_to_round(self, stored: int, fixed: int) -> None:
        """Which way it goes is known only once the floating entries are counted."""
        block = min(footprint.block_edges(self.rows), stored)
        fixed += merge_bytes(self.rows, stored // block + 1, 0)
        usual = self.block_bytes(block, min(block, 2 * self.cols * block // stored))
        graph = self.graph_bytes(min(footprint.most_graph_edges(self.rows), stored))
        worst = max(self.block_bytes(block, min(block, self.cols)), graph)
        self.assured_bytes = usual
        fitting_workers(1, fixed, usual, at_worst=fixed + worst)
