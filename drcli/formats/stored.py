"""Dense arrays that stay on disk, and are read and written a block at a time."""

import math
import threading
from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, product
from typing import Any, BinaryIO, TypeAlias

import numpy as np

from drcli.arrays import Array, Stored
from drcli.binding import files
from drcli.errors import InputError
from drcli.formats import extents
from drcli.formats.extents import Extent
from drcli.formats.output import WriteError
from drcli.resources import require_memory

Block: TypeAlias = tuple[slice, ...]  # a start and a stop on each axis
BLOCK_BYTES = 2**23
_MOST_CHUNKS = 512  # in one call to HDF5, which takes several kilobytes for each


class StoredArray(Stored):
    """Any thread may read it. `name` is for messages."""

    is_dense = True
    fortran_order = False  # of the blocks that it reads fastest
    working_bytes = 0  # that a read takes besides its result

    def __init__(self, shape: Sequence[int], dtype: np.dtype[Any], name: str) -> None:
        self.shape, self.dtype, self.name = tuple(shape), dtype, name
        self.ndim, self.size = len(shape), math.prod(shape)
        self.nbytes = self.size * dtype.itemsize

    @abstractmethod
    def fill(self, block: Block, out: Array) -> None:
        """`out` has the block's shape, and this array's type and order."""

    def put(self, block: Block, values: Array) -> None:
        raise NotImplementedError

    def expect(self, block: Block) -> None:
        """A hint that the block will soon be read."""

    def borrow(self, block: Block) -> Array | None:
        """The block without a copy, where that is possible. Call `confirm` once it is used."""
        return None

    def confirm(self) -> None:
        """Raise an error if what was borrowed could not be read after all."""

    def write_to(self, stream: BinaryIO) -> None:
        """The bare values, in C order."""
        lengths = block_shape(self.shape, None, self.dtype.itemsize)
        for block in blocks_of(self.shape, lengths):
            stream.write(np.ascontiguousarray(self[block]).reshape(-1).view(np.uint8).data)

    def read(self, key: slice | Block, out: Array | None = None) -> Array:
        block = self._complete(key)
        if out is None:
            out = np.empty(shape_of(block), self.dtype, "F" if self.fortran_order else "C")
        if out.dtype != self.dtype or not out.flags["F" if self.fortran_order else "C"]:
            out[...] = self.read(block)
        elif out.size:
            self.fill(block, out)
        return out

    def load(self) -> Array:
        require_memory(self.nbytes, f"{self.name}: an array of shape {self.shape}")
        return self.read(())

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: slice | Block) -> Array:
        return self.read(key)

    def __setitem__(self, key: slice | Block, values: Array) -> None:
        if values.size:
            self.put(self._complete(key), values)

    @property
    def T(self) -> "StoredArray":
        return _Transposed(self)

    def layer(self, index: int) -> "StoredArray":
        """Like `array[index]`."""
        return _Layer(self, index)

    def with_axis(self, axis: int) -> "StoredArray":
        """A vector as one row (axis 0) or one column."""
        return _Vector(self, axis)

    def _complete(self, key: slice | Block) -> Block:
        given = key if isinstance(key, tuple) else (key,)
        parts = zip((*given, *[slice(None)] * (self.ndim - len(given))), self.shape, strict=True)
        spans = [range(length)[part] for part, length in parts]
        return tuple(slice(span.start, span.start + len(span)) for span in spans)


def shape_of(block: Block) -> tuple[int, ...]:
    return tuple(part.stop - part.start for part in block)


def within(whole: Block, part: Block) -> Block:
    """`part` counts from the corner of `whole`."""
    pairs = zip(whole, part, strict=True)
    return tuple(slice(own.start + piece.start, own.start + piece.stop) for own, piece in pairs)


def block_shape(
    shape: Sequence[int], chunk: Sequence[int] | None, itemsize: int
) -> tuple[int, ...]:
    """Whole chunks that make about BLOCK_BYTES, taken along the last axis first."""
    lengths = list(map(min, chunk or [1] * len(shape), shape))
    most = min(BLOCK_BYTES, _MOST_CHUNKS * math.prod(lengths) * itemsize) if chunk else BLOCK_BYTES
    for axis in reversed(range(len(shape))):
        count = max(most // (math.prod(lengths) * itemsize), 1)
        lengths[axis] = min(lengths[axis] * count, shape[axis])
    return tuple(lengths)


def blocks_of(shape: Sequence[int], lengths: Sequence[int]) -> Iterator[Block]:
    cuts = [
        [slice(start, min(start + length, end)) for start in range(0, end, length)]
        for end, length in zip(shape, lengths, strict=True)
    ]
    return product(*cuts)


class RawArray(StoredArray):
    """Bare values in C order, from byte `at` of an extent."""

    def __init__(
        self, extent: Extent, shape: Sequence[int], dtype: np.dtype[Any], at: int = 0
    ) -> None:
        super().__init__(shape, dtype, extent.name)
        self._extent, self.file, self.offset = extent, extent.file, extent.offset + at
        self._mapper = files.Mapper(self.file.fileno())

    @staticmethod
    def in_scratch(shape: Sequence[int], dtype: np.dtype[Any], what: str) -> "RawArray":
        return RawArray(extents.temporary(math.prod(shape) * dtype.itemsize, what), shape, dtype)

    def fill(self, block: Block, out: Array) -> None:
        with self._reading():
            files.transfer(self.file.fileno(), out, self._run_starts(block), writes=False)

    def borrow(self, block: Block) -> Array | None:
        """Only an unbroken one, since the gaps would count towards the job's memory."""
        starts, shape = self._run_starts(block), shape_of(block)
        size = math.prod(shape) * self.dtype.itemsize
        raw = self._mapper.borrow(starts.item(), size) if size and starts.size == 1 else None
        return None if raw is None else raw.view(self.dtype).reshape(shape)

    def confirm(self) -> None:
        with self._reading():
            self._mapper.confirm()

    def put(self, block: Block, values: Array) -> None:
        own = np.ascontiguousarray(values, self.dtype)
        try:
            files.transfer(self.file.fileno(), own, self._run_starts(block), writes=True)
        except OSError as error:
            raise WriteError(f"cannot write {self.name}: {error.strerror}") from error

    def expect(self, block: Block) -> None:
        if size := math.prod(shape_of(block)) * self.dtype.itemsize:
            starts = self._run_starts(block)
            descriptor, run_bytes = self.file.fileno(), size // starts.size
            if not files.is_cached(descriptor, int(starts.max()) + run_bytes - 1):
                files.expect(descriptor, run_bytes, starts)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(f"cannot read {self.name}: {error.strerror}") from error

    def _run_starts(self, block: Block) -> Array:
        """Where each stretch of the block that is unbroken in the file begins."""
        lengths = shape_of(block)
        last_cut = max((a for a, n in enumerate(lengths) if n < self.shape[a]), default=0)
        starts = np.array(self.offset, np.int64)
        for axis in range(last_cut + 1):
            places = np.arange(lengths[axis] if axis < last_cut else 1) + block[axis].start
            stride = math.prod(self.shape[axis + 1 :]) * self.dtype.itemsize
            starts = np.add.outer(starts, places * stride)
        return starts


class Cached(StoredArray):
    """An array that can only be read in whole chunks, and slowly.

    Each chunk is read once, when first needed, and kept in scratch space.
    """

    def __init__(self, base: StoredArray, chunk: Sequence[int]) -> None:
        super().__init__(base.shape, base.dtype, base.name)
        self._base, self._lock = base, threading.Lock()
        self._lengths = block_shape(self.shape, chunk, self.dtype.itemsize)
        self._cached: set[tuple[int, ...]] = set()
        self._cache: StoredArray | None = None
        height, width = self._lengths[0], self._lengths[-1]
        self.fortran_order = height > width and width < self.shape[-1]  # blocks are tall strips
        block_bytes = math.prod(self._lengths) * self.dtype.itemsize
        copies = 2 if self.fortran_order else 1
        self.working_bytes = copies * block_bytes + base.working_bytes

    def load(self) -> Array:
        return self._base.load()

    def fill(self, block: Block, out: Array) -> None:
        spans = zip(block, self._lengths, strict=True)
        with self._lock:
            if self._cache is None:
                shape = self.shape[::-1] if self.fortran_order else self.shape
                cache = RawArray.in_scratch(shape, self.dtype, f"decompressing {self.name}")
                self._cache = cache.T if self.fortran_order else cache
            for corner in product(*(range(s.start // n * n, s.stop, n) for s, n in spans)):
                if corner not in self._cached:
                    own = tuple(slice(a, a + n) for a, n in zip(corner, self._lengths, strict=True))
                    self._cache[own] = self._base[own]
                    self._cached.add(corner)
        self._cache.fill(block, out)


def elementwise(function: Callable[..., Array], dtype: np.dtype[Any], *arrays: Any) -> Any:
    """`function` of arrays of one shape: at once, or block by block if one of them is on disk."""
    if any(isinstance(array, StoredArray) for array in arrays):
        return _Computed(function, dtype, arrays)
    return function(*arrays)


def any_entry(test: Callable[..., Array], *arrays: Any) -> bool:
    """Whether `test` holds anywhere. The arrays have one shape, and may be on disk."""
    shape = arrays[0].shape
    blocks = blocks_of(shape, block_shape(shape, None, 32)) if math.prod(shape) else ()
    return any(test(*(np.asarray(array[block]) for array in arrays)).any() for block in blocks)


class _Computed(StoredArray):
    def __init__(
        self, function: Callable[..., Array], dtype: np.dtype[Any], arrays: Sequence[Any]
    ) -> None:
        stored = [array for array in arrays if isinstance(array, StoredArray)]
        super().__init__(stored[0].shape, dtype, stored[0].name)
        self._function, self._arrays = function, arrays
        self.fortran_order = stored[0].fortran_order
        self.working_bytes = BLOCK_BYTES // 4 + sum(array.working_bytes for array in stored)

    def fill(self, block: Block, out: Array) -> None:
        # In small pieces, since the function makes several copies of each.
        for own in blocks_of(out.shape, block_shape(out.shape, None, 128)):
            out[own] = self._function(*(array[within(block, own)] for array in self._arrays))


class Joined(StoredArray):
    """Stretches of a vector, end to end."""

    def __init__(self, whole: StoredArray, stretches: Sequence[range]) -> None:
        super().__init__((sum(map(len, stretches)),), whole.dtype, whole.name)
        self._whole, self._stretches = whole, stretches
        self._starts = [0, *accumulate(map(len, stretches))]

    def fill(self, block: Block, out: Array) -> None:
        at, done = bisect_right(self._starts, block[0].start) - 1, 0
        while done < len(out):
            skipped = block[0].start + done - self._starts[at]
            wanted = self._stretches[at][skipped : skipped + len(out) - done]
            self._whole.read(slice(wanted.start, wanted.stop), out[done : done + len(wanted)])
            at, done = at + 1, done + len(wanted)


class _View(StoredArray):
    """Another array's values under another shape."""

    def __init__(self, base: StoredArray, shape: Sequence[int]) -> None:
        super().__init__(shape, base.dtype, base.name)
        self.base, self.working_bytes = base, base.working_bytes
        self.fortran_order = base.fortran_order

    @abstractmethod
    def in_base(self, block: Block, values: Array) -> tuple[Block, Array]: ...

    def fill(self, block: Block, out: Array) -> None:
        self.base.fill(*self.in_base(block, out))

    def put(self, block: Block, values: Array) -> None:
        self.base.put(*self.in_base(block, values))

    def expect(self, block: Block) -> None:
        self.base.expect(self.in_base(block, np.empty(0))[0])

    def borrow(self, block: Block) -> Array | None:
        values = self.base.borrow(self.in_base(block, np.empty(0))[0])
        return None if values is None else values.reshape(shape_of(block))

    def confirm(self) -> None:
        self.base.confirm()


class _Transposed(_View):
    def __init__(self, base: StoredArray) -> None:
        super().__init__(base, base.shape[::-1])
        self.fortran_order = not base.fortran_order

    def in_base(self, block: Block, values: Array) -> tuple[Block, Array]:
        return block[::-1], values.T

    def load(self) -> Array:
        return self.base.load().T

    def borrow(self, block: Block) -> Array | None:
        values = self.base.borrow(block[::-1])
        return None if values is None else values.T


class _Layer(_View):
    def __init__(self, base: StoredArray, index: int) -> None:
        super().__init__(base, base.shape[1:])
        self._index = index

    def in_base(self, block: Block, values: Array) -> tuple[Block, Array]:
        return (slice(self._index, self._index + 1), *block), values[None]


class _Vector(_View):
    def __init__(self, base: StoredArray, axis: int) -> None:
        super().__init__(base, (base.size, 1) if axis else (1, base.size))
        self._axis = axis

    def in_base(self, block: Block, values: Array) -> tuple[Block, Array]:
        return (block[1 - self._axis],), values.reshape(-1)
