"""Draw units from a list: at random, in order, spread or balanced (see native/sample/api.h)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from drcli._native import ffi, lib
from drcli.arrays import Array
from drcli.binding.job import Progress, pointer, run

MAX_UNITS = 2**31 - 1
_BRIEF_NUMBERS = 2**24
_BRIEF_SEARCHES = 16  # a balanced draw searches for milliseconds, however few the units


@dataclass(frozen=True)
class UnitDesign:
    """A dr_sample_design. Its numbers are aligned float64, and its groups contiguous int32."""

    weights: Array  # contiguous
    scale: float
    size: int
    tolerance: float
    groups: Sequence[Array] = ()
    ordered: bool = False
    spread: Array | None = None  # units × coordinates, whose squares are finite
    balance: Array | None = None  # units × numbers
    largest: Array | None = None  # of `balance`, by `largest_in_columns`

    def draw(
        self, key: tuple[int, int, int], draws: int, threads: int, progress: Progress | None
    ) -> Array:
        """Draws × units. `key` is the seed, the stream and the first draw's number."""
        drawn = np.zeros((draws, len(self.weights)), np.int32)
        groups = ffi.new("int32_t *[]", [pointer(codes, "int32_t") for codes in self.groups])
        counts = ffi.new("int64_t[]", [int(codes.max(initial=0)) + 1 for codes in self.groups])
        design = {
            "units": len(self.weights),
            "weights": pointer(self.weights, "double"),
            "scale": self.scale,
            "size": self.size,
            "tolerance": self.tolerance,
            "levels": len(self.groups),
            "groups": groups,
            "group_counts": counts,
            "ordered": self.ordered,
            "spread": _columns(self.spread),
            "balance": _columns(self.balance),
            "largest": pointer(self.largest, "double"),
        }
        request = ffi.new("dr_sample_request *", (*key, draws, pointer(drawn, "int32_t")))
        work = draws * sum(16 * x.size for x in (self.spread, self.balance) if x is not None)
        brief = drawn.size + work < _BRIEF_NUMBERS and (not work or draws <= _BRIEF_SEARCHES)
        arguments = ffi.new("dr_sample_design *", design), request
        run(lib.dr_sample_units, *arguments, threads=threads, brief=brief, progress=progress)
        return drawn


def largest_in_columns(numbers: Array, threads: int) -> Array:
    """The largest magnitude in each column; not finite if any number in it is not."""
    largest, columns = np.empty(numbers.shape[1]), ffi.new("dr_unit_columns *", _columns(numbers))
    arguments = columns, len(numbers), pointer(largest, "double")
    run(lib.dr_largest_in_columns, *arguments, threads=threads, brief=numbers.size < _BRIEF_NUMBERS)
    return largest


def _columns(numbers: Array | None) -> tuple[Any, ...]:
    """The fields of a dr_unit_columns, which are all zero for None."""
    if numbers is None:
        return ()
    strides = (stride // numbers.itemsize for stride in numbers.strides)
    return pointer(numbers, "double"), numbers.shape[1], *strides
