"""The C library's data-free quantising of filters. native/networks/api.h explains it."""

from typing import NamedTuple

import numpy as np

from drcli._native import ffi, lib
from drcli.arrays import Array
from drcli.binding.job import pointer, run

_ENTRIES_PER_THREAD = 2**15
_BRIEF_ENTRIES = 2**22


class Quantized(NamedTuple):
    codes: Array
    values: Array  # (codes - zero_points) × scales
    scales: Array  # for each group of each output
    zero_points: Array


def quantize_filters(
    filters: Array,
    levels: str,
    top: int,
    *,
    group_size: int,
    by_position: bool,
    balance: bool,
    correlation: Array | None,
    threads: int,
) -> Quantized:
    """`filters` are outputs × inputs × positions, and `levels` names one of dr_levels."""
    outputs, inputs, positions = filters.shape
    matrix = filters.reshape(outputs, -1)
    matrix = np.require(matrix, np.float32, ["A", "F" if matrix.flags.f_contiguous else "C"])
    codes, values = np.empty_like(matrix, np.int16), np.empty_like(matrix)
    scales = np.empty(
        (outputs, -(-inputs // group_size), positions if by_position else 1), np.float32
    )
    zero_points = np.empty(scales.shape, np.int16)
    if correlation is not None:
        correlation = np.ascontiguousarray(correlation, np.float32)
    output_stride, entry_stride = (
        (matrix.shape[1], 1) if matrix.flags.c_contiguous else (1, outputs)
    )
    layer = {
        "outputs": outputs,
        "inputs": inputs,
        "positions": positions,
        "output_stride": output_stride,
        "entry_stride": entry_stride,
        "weights": pointer(matrix, "float"),
        "group_size": group_size,
        "by_position": by_position,
        "levels": getattr(lib, f"DR_LEVELS_{levels.upper()}"),
        "top": top,
        "balance": balance,
        "correlation": pointer(correlation, "float"),
    }
    result = map(pointer, (codes, values, scales, zero_points))
    run(
        lib.dr_quantize_filters,
        ffi.new("dr_filters *", layer),
        ffi.new("dr_quantized *", list(result)),
        threads=min(threads, 1 + filters.size // _ENTRIES_PER_THREAD),
        brief=filters.size < _BRIEF_ENTRIES,
    )
    shape = filters.shape
    return Quantized(codes.reshape(shape), values.reshape(shape), scales, zero_points)
