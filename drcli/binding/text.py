"""Read and write lines of numbers: up to two indices, then a value."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np

from drcli._native import ffi, lib
from drcli.arrays import Array
from drcli.binding.job import pointer, run

_VALUE_TYPES = {
    np.dtype(np.int64): lib.DR_VALUE_INT64,
    np.dtype(np.uint64): lib.DR_VALUE_UINT64,
    np.dtype(np.float64): lib.DR_VALUE_DOUBLE,
}


class Fault(Enum):
    SURPLUS = lib.DR_ENTRY_SURPLUS
    TOO_FEW_FIELDS = lib.DR_ENTRY_TOO_FEW_FIELDS
    TOO_MANY_FIELDS = lib.DR_ENTRY_TOO_MANY_FIELDS
    BAD_INDEX = lib.DR_ENTRY_BAD_INDEX
    BAD_VALUE = lib.DR_ENTRY_BAD_VALUE


@dataclass(frozen=True)
class Parsed:
    count: int  # of entry lines, parsed or not
    fault: Fault | None
    offset: int  # of the faulty field


def read_entries(
    text: bytes | memoryview,
    indices: Sequence[Array],
    limits: Sequence[int],
    values: Array | None,
    threads: int = 1,
) -> Parsed:
    """Fill the arrays from a few megabytes of whole lines. Values are int64 or float64."""
    assert values is None or values.dtype != np.uint64
    entries = _describe(indices, values)
    entries.index_limits = list(limits)
    result = ffi.new("dr_entries_read *")
    arguments = (ffi.from_buffer(text), len(text), entries, result)
    run(lib.dr_read_entries, *arguments, threads=threads, brief=True)
    return Parsed(result.count, Fault(result.fault) if result.fault else None, result.offset)


def format_entries(indices: Sequence[Array], values: Array) -> memoryview:
    """One line for each value, which is int64, uint64 or a finite float64."""
    text = np.empty(len(values) * lib.DR_ENTRY_BYTES, np.uint8)
    length = lib.dr_write_entries(_describe(indices, values), pointer(text, "char"))
    return text[:length].data


def _describe(indices: Sequence[Array], values: Array | None) -> Any:
    arrays = [*indices] if values is None else [*indices, values]
    assert all(array.flags.c_contiguous and array.shape == arrays[0].shape for array in arrays)
    assert all(array.dtype == indices[0].dtype in (np.int32, np.int64) for array in indices)
    fields = {
        "index_count": len(indices),
        "index_bytes": arrays[0].itemsize,
        "indices": [pointer(array) for array in indices],
        "value_type": lib.DR_VALUE_NONE if values is None else _VALUE_TYPES[values.dtype],
        "values": pointer(values),
        "count": len(arrays[0]),
    }
    return ffi.new("dr_entries *", fields)
