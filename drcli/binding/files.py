"""Many runs of one file in one call, and runs that are read where they lie in the cache."""

import os
from contextlib import suppress

import numpy as np

from drcli._native import ffi, lib
from drcli.arrays import Array
from drcli.binding.job import pointer

_CUT_SHORT = "it was cut short meanwhile"
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")


class Mapper:
    """Lends runs of a file without a copy. What is made of them holds only after `confirm`."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._failed, self._end = descriptor, ffi.new("int *"), 0

    def borrow(self, offset: int, size: int) -> Array | None:
        """Bytes that cannot be written to. None unless they are cached: a disk is better read."""
        if not is_cached(self._descriptor, offset + size - 1):
            return None
        lead, failed = offset % _PAGE_BYTES, self._failed
        start = lib.dr_file_map(self._descriptor, offset - lead, lead + size, failed)
        if not start:
            return None
        self._end = max(self._end, offset + size)
        # The default argument keeps the flag alive for as long as the mapping.
        owner = ffi.gc(start, lambda own, _flag=failed: lib.dr_file_unmap(own))
        return np.frombuffer(memoryview(ffi.buffer(owner, lead + size)).toreadonly(), "u1")[lead:]

    def confirm(self) -> None:
        # Past a file's end, the rest of its last page reads as zeros without any failure.
        if self._end and os.fstat(self._descriptor).st_size < self._end:
            raise OSError(-1, _CUT_SHORT)
        if self._failed[0]:
            raise OSError(-1, "it was rewritten meanwhile, or its disk failed")


def transfer(descriptor: int, values: Array, offsets: Array, *, writes: bool) -> None:
    """`values` are contiguous, and hold an equal run for each offset."""
    runs = (values.nbytes // offsets.size, pointer(offsets, "int64_t"), offsets.size)
    failure = lib.dr_file_transfer(descriptor, writes, pointer(values, "char"), *runs)
    if failure:
        raise OSError(failure, os.strerror(failure) if failure > 0 else _CUT_SHORT)


def expect(descriptor: int, run_bytes: int, offsets: Array) -> None:
    """A hint that these runs will soon be read."""
    lib.dr_file_expect(descriptor, run_bytes, pointer(offsets, "int64_t"), offsets.size)


def is_cached(descriptor: int, offset: int) -> bool:
    """Whether that byte can be read without waiting. False where the system cannot tell."""
    if without_waiting := getattr(os, "RWF_NOWAIT", 0):
        with suppress(OSError, NotImplementedError):
            return os.preadv(descriptor, [bytearray(1)], offset, without_waiting) == 1
    return False


def reserve(descriptor: int, offset: int, size: int) -> None:
    """A hint that these bytes will soon be written."""
    lib.dr_file_reserve(descriptor, offset, size)
