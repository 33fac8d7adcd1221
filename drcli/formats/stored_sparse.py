"""Compressed sparse rows or columns that stay on disk, and are read a few at a time."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np

from drcli.arrays import Array, SparseArray, Stored
from drcli.formats import convert
from drcli.formats.source import damage_reported
from drcli.formats.stored import RawArray, StoredArray

# For each entry of a batch that `reformatted` sorts: two copies of it, and of its indices.
REFORMATTING_BYTES = 64


class StoredSparse(Stored):
    """As in SciPy, the major axis is the rows in the format "csr" and the columns in "csc"."""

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
        self.major_length, self.minor_length = self.shape if format == "csr" else self.shape[::-1]
        self.working_bytes = max(self.data.working_bytes, self.indices.working_bytes)

    @cached_property
    def indptr(self) -> Array:
        if not isinstance(self._pointers, StoredArray):
            return self._pointers
        convert.require_sparse_shape(self.shape, self.name)
        pointers = self._pointers[:]
        with damage_reported(self.name, "sparse matrix"):
            convert.require_pointers(pointers, self.major_length, self.data, self.indices)
        return pointers.astype(np.int64)

    @property
    def nnz(self) -> int:
        return int(self.indptr[-1])

    @property
    def T(self) -> "StoredSparse":
        other = "csc" if self.format == "csr" else "csr"
        return StoredSparse(
            other, self.shape[::-1], (self.data, self.indices, self.indptr), self.name
        )

    def load(self) -> SparseArray:
        data, indices = self.data.load(), self.indices.load()
        with damage_reported(self.name, "sparse matrix"):
            return convert.compressed(self.format, data, indices, self.indptr, self.shape)

    def major_slice(self, span: range) -> SparseArray:
        """These positions of the major axis, as the rows of a CSR array."""
        pointers = self.indptr[span.start : span.stop + 1]
        stored = slice(int(pointers[0]), int(pointers[-1]))
        parts = (self.data[stored], self.indices[stored], pointers - pointers[0])
        with damage_reported(self.name, "sparse matrix"):
            return convert.compressed("csr", *parts, (len(span), self.minor_length))

    def reformatted(self, batch: int) -> "StoredSparse":
        """The same matrix in the other format, in scratch space, sorting `batch` entries at once.

        The minor axis is cut into buckets of a batch each. One pass deals the entries out to their
        buckets, and another sorts each bucket.
        """
        from scipy import sparse

        pointers, what = self._minor_pointers(batch), f"transposing {self.name}"
        buckets = list(spans_of(pointers, batch))
        index_type = convert.index_type(self.shape, self.nnz)
        data, majors, minors = (
            RawArray.in_scratch((self.nnz,), dtype, what)
            for dtype in (self.dtype, index_type, index_type)
        )
        filled = [int(pointers[bucket.start]) for bucket in buckets]
        for span in spans_of(self.indptr, batch):
            piece = self.major_slice(span).tocsc()
            piece_majors = piece.indices.astype(index_type) + span.start
            own = (piece.data, piece_majors, piece.tocoo(copy=False).col)
            for at, bucket in enumerate(buckets):
                first, end = map(int, piece.indptr[[bucket.start, bucket.stop]])
                for room, part in zip((data, majors, minors), own, strict=True):
                    room[filled[at] : filled[at] + end - first] = part[first:end]
                filled[at] += end - first
        for bucket in buckets:
            stored = slice(int(pointers[bucket.start]), int(pointers[bucket.stop]))
            count = stored.stop - stored.start
            # One long row, turned into columns: SciPy's stable counting sort.
            row = (np.arange(count), minors[stored] - bucket.start, [0, count])
            order = sparse.csr_array(row, shape=(1, len(bucket))).tocsc().data
            data[stored], majors[stored] = data[stored].take(order), majors[stored].take(order)
        return StoredSparse(self.T.format, self.shape, (data, majors, pointers), self.name)

    def _minor_pointers(self, batch: int) -> Array:
        pointers = np.zeros(self.minor_length + 1, np.int64)
        for span in spans_of(self.indptr, batch):
            pointers[1:] += np.bincount(self.major_slice(span).indices, minlength=self.minor_length)
        return np.cumsum(pointers, out=pointers)


def spans_of(pointers: Array, most: int, within: range | None = None) -> Iterator[range]:
    """Runs of major positions with at most `most` entries each, unless one alone has more."""
    within = range(len(pointers) - 1) if within is None else within
    cuts = [within.start]
    while cuts[-1] < within.stop:
        reach = int(np.searchsorted(pointers, pointers[cuts[-1]] + most, "right")) - 1
        cuts.append(min(max(reach, cuts[-1] + 1), cuts[-1] + most, within.stop))
    return (range(first, end) for first, end in pairwise(cuts))
