"""Read rows of a dense array that is not in memory, in a type that the C library takes."""

from __future__ import annotations

import math
from collections.abc import Generator, Iterable
from itertools import cycle, pairwise
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from drcli.arrays import Array, is_sparse
from drcli.binding.training import Samples
from drcli.training.samples import as_samples, trainable_type

if TYPE_CHECKING:  # it is slow to import, and only reading from disk needs it
    from concurrent.futures import Future, ThreadPoolExecutor

Selection: TypeAlias = "slice | Array"  # of rows; numbers must rise

PIECE_BYTES = 1 << 20
SKIPPED_BYTES = 1 << 15  # to read through a shorter gap is quicker than to start another read


def is_stored(x: Any) -> bool:
    """Does `x` give its numbers by slices, as an HDF5 dataset does?"""
    if isinstance(x, np.ndarray) or is_sparse(x) or hasattr(x, "iloc"):
        return False
    dtype, shape = getattr(x, "dtype", None), getattr(x, "shape", ())
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf" and bool(shape) and all(shape)


class Reader:
    """`source` needs `shape`, `dtype` and slicing. Its `read` and `load`, if any, save a copy."""

    def __init__(self, source: Any) -> None:
        self._source = source
        self.count, self.features = int(source.shape[0]), math.prod(source.shape[1:])
        self.dtype = trainable_type(source.dtype)
        self._stored_row_bytes = self.features * int(source.dtype.itemsize)
        self._piece_rows = max(PIECE_BYTES // self._stored_row_bytes, 1)

    @property
    def row_bytes(self) -> int:
        return self.features * self.dtype.itemsize

    @property
    def working_bytes(self) -> int:
        """What reading takes besides its result."""
        own = getattr(self._source, "working_bytes", 0)
        return own + 4 * self._piece_rows * self._stored_row_bytes

    @property
    def loading_bytes(self) -> int:
        """What `load` takes at most: the values as stored, and a copy if they need converting."""
        source = self._source
        as_it_is = source.dtype == self.dtype and not getattr(source, "fortran_order", False)
        return self.count * (self._stored_row_bytes + (0 if as_it_is else self.row_bytes))

    def load(self) -> Samples:
        source = self._source
        return as_samples(source.load() if hasattr(source, "load") else source[:])

    def read(self, rows: Selection, room: Array | None = None) -> Samples:
        numbers = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
        if room is None:
            room = np.empty((len(numbers), self.features), self.dtype)
        for first, end in pairwise(self._cuts(numbers)):
            self._read_piece(numbers[first:end], room[first:end])
        return Samples(room[: len(numbers)], self.features)

    def read_ahead(self, blocks: Iterable[Selection], most: int) -> Generator[Samples]:
        """Blocks of up to `most` rows, each valid until the next, which is read meanwhile."""
        from concurrent.futures import ThreadPoolExecutor

        rooms = cycle([np.empty((most, self.features), self.dtype) for _ in range(2)])
        waiting: Future[Samples] | None = None
        with ThreadPoolExecutor(1) as pool:
            for rows in blocks:
                ready = waiting and waiting.result()
                waiting = self._start(pool, rows, next(rooms))
                if ready:
                    yield ready
            if waiting:
                yield waiting.result()

    def _start(self, pool: ThreadPoolExecutor, rows: Selection, room: Array) -> Future[Samples]:
        from concurrent.futures import Future

        try:
            return pool.submit(self.read, rows, room)
        except RuntimeError:  # the process may start no more threads
            pool.shutdown(cancel_futures=True)
            done: Future[Samples] = Future()
            done.set_result(self.read(rows, room))
            return done

    def _cuts(self, numbers: Array) -> list[int]:
        """Where one read ends and the next begins."""
        apart = np.diff(numbers) > 1 + SKIPPED_BYTES // self._stored_row_bytes
        apart |= np.diff(numbers // self._piece_rows) > 0
        return [0, *(np.flatnonzero(apart) + 1).tolist(), len(numbers)] if len(numbers) else []

    def _read_piece(self, numbers: Array, out: Array) -> None:
        source, span = self._source, slice(int(numbers[0]), int(numbers[-1]) + 1)
        if span.stop - span.start > len(numbers):
            out[...] = np.reshape(source[span], (-1, self.features))[numbers - span.start]
        elif hasattr(source, "read"):
            source.read(span, out.reshape(len(out), *source.shape[1:]))
        else:
            out[...] = np.reshape(source[span], out.shape)
