"""Parse svmlight text."""

from enum import Enum
from typing import NamedTuple

import numpy as np

from drcli._native import ffi, lib
from drcli.arrays import Array
from drcli.binding.job import pointer, run


class LineFault(Enum):
    BAD_LABEL = lib.DR_SVMLIGHT_BAD_LABEL
    BAD_PAIR = lib.DR_SVMLIGHT_BAD_PAIR
    BAD_VALUE = lib.DR_SVMLIGHT_BAD_VALUE


class ParsedSamples(NamedTuple):
    labels: Array  # NaN where a line has none
    lengths: Array
    indices: Array  # as written
    values: Array
    fault: LineFault | None
    offset: int  # of the faulty field


def parse(text: memoryview) -> ParsedSamples:
    """Read a few megabytes of whole lines."""
    codes = np.frombuffer(text, np.uint8)
    lines = np.count_nonzero(codes <= ord("\r")) + 1
    colons = np.count_nonzero(codes == ord(":"))
    labels, ends = np.empty(lines), np.empty(lines, np.int64)
    indices, values = np.empty(colons, np.int32), np.empty(colons)
    found = ffi.new("dr_svmlight *", [pointer(part) for part in (labels, ends, indices, values)])
    run(lib.dr_read_svmlight, ffi.from_buffer(text), len(text), found, threads=1, brief=True)
    return ParsedSamples(
        labels[: found.rows].copy(),
        np.diff(ends[: found.rows], prepend=0),
        indices[: found.entries],
        values[: found.entries],
        LineFault(found.fault) if found.fault else None,
        found.offset,
    )
