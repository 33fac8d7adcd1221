"""Compressed sparse rows or columns that stay on disk, and are read some lines at a time."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np

from drcli.arrays import Array, SparseArray, Stored
from drcli.formats import convert
from drcli.formats.source import damage_reported
from drcli.formats.stored import RawArray, StoredArray

# For each entry of a batch that `turned` sorts: two copies of it, its lines and its place.
TURNING_BYTES = 64


class StoredSparse(Stored):
    """A line is a row in the format "csr" and a column in "csc"; a place is where it crosses."""

    is_dense, ndim = False, 2

    def __init__(
        self,
        format: str,
        shape: Sequence[int],
        parts: tuple[StoredArray, StoredArray, "StoredArray | Array"],
        name: str,
    ) -> None:
        self.format, self.shape, self.name = format, tuple(shape), name
        self.data, self.indices, self._pointers = parts
        self.dtype = convert.sparse_data(np.empty(0, self.data.dtype)).dtype
        self.line_count, self.place_count = self.shape[:: 1 if format == "csr" else -1]
        self.working_bytes = max(self.data.working_bytes, self.indices.working_bytes)

    @cached_property
    def indptr(self) -> Array:
        if not isinstance(self._pointers, StoredArray):
            return self._pointers
        convert.require_sparse_shape(self.shape, self.name)
        pointers = self._pointers[:]
        with damage_reported(self.name, "sparse matrix"):
            convert.require_pointers(pointers, self.line_count, self.data, self.indices)
        return pointers.astype(np.int64)

    @property
    def nnz(self) -> int:
        return int(self.indptr[-1])

    @property
    def T(self) -> "StoredSparse":
        other = "csc" if self.format == "csr" else "csr"
        return StoredSparse(other, self.shape[::-1], self._parts(), self.name)

    def load(self) -> SparseArray:
        data, indices = self.data.load(), self.indices.load()
        with damage_reported(self.name, "sparse matrix"):
            return convert.compressed(
                self.format, data, indices, self.indptr, self.shape, self.name
            )

    def lines(self, span: range) -> SparseArray:
        """Each line as a row of a CSR array."""
        pointers = self.indptr[span.start : span.stop + 1]
        stored = slice(int(pointers[0]), int(pointers[-1]))
        parts = (self.data[stored], self.indices[stored], pointers - pointers[0])
        with damage_reported(self.name, "sparse matrix"):
            return convert.checked_parts("csr", *parts, (len(span), self.place_count))

    def turned(self, batch: int) -> "StoredSparse":
        """The same matrix in the other format, in scratch space, sorting `batch` entries at once.

        Places are cut into buckets of a batch each. One pass deals the entries out to their
        buckets, and another sorts each bucket.
        """
        from scipy import sparse

        pointers, what = self._count_places(batch), f"turning {self.name}"
        buckets = list(spans_of(pointers, batch))
        index_type = convert.index_type(self.shape, self.nnz)
        data, lines, places = (
            RawArray.in_scratch((self.nnz,), dtype, what)
            for dtype in (self.dtype, index_type, index_type)
        )
        filled = [int(pointers[bucket.start]) for bucket in buckets]
        for span in spans_of(self.indptr, batch):
            piece = self.lines(span).tocsc()
            own = (
                piece.data,
                piece.indices.astype(index_type) + span.start,
                piece.tocoo(False).col,
            )
            for at, bucket in enumerate(buckets):
                first, end = map(int, piece.indptr[[bucket.start, bucket.stop]])
                for room, part in zip((data, lines, places), own, strict=True):
                    room[filled[at] : filled[at] + end - first] = part[first:end]
                filled[at] += end - first
        for bucket in buckets:
            stored = slice(int(pointers[bucket.start]), int(pointers[bucket.stop]))
            count = stored.stop - stored.start
            # One long row, turned into columns: SciPy's stable counting sort.
            row = (np.arange(count), places[stored] - bucket.start, [0, count])
            order = sparse.csr_array(row, shape=(1, len(bucket))).tocsc().data
            data[stored], lines[stored] = data[stored].take(order), lines[stored].take(order)
        return StoredSparse(self.T.format, self.shape, (data, lines, pointers), self.name)

    def _parts(self) -> tuple[StoredArray, StoredArray, Array]:
        return self.data, self.indices, self.indptr

    def _count_places(self, batch: int) -> Array:
        pointers = np.zeros(self.place_count + 1, np.int64)
        for span in spans_of(self.indptr, batch):
            pointers[1:] += np.bincount(self.lines(span).indices, minlength=self.place_count)
        return np.cumsum(pointers, out=pointers)


def spans_of(pointers: Array, most: int, lines: range | None = None) -> Iterator[range]:
    """Runs of lines with at most `most` entries each, unless one line alone has more."""
    lines = range(len(pointers) - 1) if lines is None else lines
    cuts = [lines.start]
    while cuts[-1] < lines.stop:
        reach = int(np.searchsorted(pointers, pointers[cuts[-1]] + most, "right")) - 1
        cuts.append(min(max(reach, cuts[-1] + 1), cuts[-1] + most, lines.stop))
    return (range(first, end) for first, end in pairwise(cuts))
