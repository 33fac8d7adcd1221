"""What the C library offers for the arrays of a sparse matrix, and how it chooses a method."""

from collections.abc import Sequence

import numpy as np

from drcli._native import ffi, lib
from drcli.arrays import Array
from drcli.binding.job import pointer, run

FEW_ROWS: int = lib.DR_FEW_ROWS
MAX_BLOCK_ROWS: int = lib.DR_MAX_BLOCK_ROWS
MIN_EDGES_PER_ROW: int = lib.DR_MIN_EDGES_PER_ROW
MIN_BLOCK_EDGES: int = lib.DR_MIN_BLOCK_EDGES
BLOCK_EDGES_PER_ROW: int = lib.DR_BLOCK_EDGES_PER_ROW


def are_in_order(rows: Array, cols: Array) -> bool:
    """Row by row, with no pair twice. Both are contiguous int32."""
    lines = (pointer(own, "int32_t") for own in (rows, cols))
    return bool(lib.dr_are_in_order(*lines, len(rows), True))


def without_zeros(
    data: Array, indices: Sequence[Array], starts: Array | None = None, threads: int = 1
) -> tuple[list[Array], Array]:
    """The data that is not zero and its indices, and where the lines at `starts` then start."""
    kept = data != 0
    count = np.count_nonzero(kept)
    given = [np.ascontiguousarray(own) for own in (data, *indices)]
    results = [np.empty(count, own.dtype) for own in given]
    pairs = zip(given, results, strict=True)
    arrays = [(pointer(own, "char"), pointer(to, "char"), own.itemsize) for own, to in pairs]
    described = (pointer(kept, "bool"), len(kept), ffi.new("dr_compression[]", arrays), len(arrays))
    run(lib.dr_compress, *described, threads=threads, brief=True)
    places = np.array(() if starts is None else starts, np.int64).clip(0, len(data))
    lib.dr_count_kept(pointer(kept, "bool"), pointer(places, "int64_t"), len(places))
    return results, places
