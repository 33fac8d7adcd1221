"""The C library's data-free rounding of filters. native/networks/api.h explains it."""

import numpy as np

from drcli._native import ffi, lib
from drcli.arrays import Array
from drcli.binding.job import pointer, run

_ENTRIES_PER_THREAD = 2**15
_BRIEF_ENTRIES = 2**21


def balancing_moves(errors: Array, correlation: Array | None, threads: int) -> Array:
    """What to add to the nearest levels, given their `errors` as outputs × inputs × positions."""
    errors = np.ascontiguousarray(errors, np.float32)
    alike = None if correlation is None else np.ascontiguousarray(correlation, np.float64)
    moves = np.empty(errors.shape, np.int8)
    fields = (*errors.shape, pointer(errors, "float"), pointer(alike, "double"))
    run(
        lib.dr_balance_filters,
        ffi.new("dr_filters *", fields),
        pointer(moves, "int8_t"),
        threads=min(threads, len(errors), 1 + errors.size // _ENTRIES_PER_THREAD),
        brief=errors.size < _BRIEF_ENTRIES,
    )
    return moves
