"""Many runs of one file in one call."""

import os
from contextlib import suppress

from drcli._native import lib
from drcli.arrays import Array
from drcli.binding.job import pointer


def transfer(descriptor: int, values: Array, offsets: Array, *, writes: bool) -> None:
    """`values` are contiguous, and hold an equal run for each offset."""
    runs = (values.nbytes // offsets.size, pointer(offsets, "int64_t"), offsets.size)
    failure = lib.dr_file_transfer(descriptor, writes, pointer(values, "char"), *runs)
    if failure:
        reason = os.strerror(failure) if failure > 0 else "it was cut short meanwhile"
        raise OSError(failure, reason)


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
