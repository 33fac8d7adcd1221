"""The passes over a matrix that proportional fitting repeats."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from drcli._native import ffi, lib
from drcli.arrays import Array
from drcli.binding.job import pointer, run

_BRIEF_ENTRIES = 2**26


@dataclass(frozen=True)
class Weights:
    """A dense matrix, or with `lines` (int32) one row of entries stored at those lines.

    `values` are contiguous doubles, none negative. One above `cap` counts as `cap`.
    """

    values: Array
    lines: tuple[Array, Array] | None
    shape: tuple[int, ...]
    cap: float = math.inf
    threads: int = 1

    def sums(self, axis: int, slopes: tuple[Array, Array] | None = None) -> Array:
        """Of each row (axis 0) or column. With `slopes`, how fast each grows (dr_weights_add)."""
        sums = np.empty(self.shape[axis])
        given = (pointer(array, "double") for array in (*(slopes or (None, None)), sums))
        self._run(lib.dr_weights_add, axis, *given)
        return sums

    def counts(self, axis: int) -> Array:
        """How many values of each row (axis 0) or column are above zero, as doubles."""
        positive = self.values > 0
        if self.lines:
            return np.bincount(self.lines[axis], positive.ravel(), self.shape[axis])
        return np.asarray(positive.sum(1 - axis), float)

    def multiply(self, axis: int, factors: Array) -> None:
        self._run(lib.dr_weights_multiply, axis, pointer(factors, "double"))

    def spread(self, axis: int, by_line: Array) -> Array:
        """Give each entry its line's number, in a shape that broadcasts with the values."""
        if self.lines:
            return by_line[self.lines[axis]][None]
        return by_line[None] if axis else by_line[:, None]

    def nonzero(self) -> tuple[Array, Array, Array]:
        """Flat indices, rows and columns."""
        entries = np.flatnonzero(self.values)
        if self.lines:
            return entries, self.lines[0][entries], self.lines[1][entries]
        return entries, *np.divmod(entries, self.shape[1])

    def _run(self, function: Any, *arguments: Any) -> None:
        rows, cols = (pointer(line, "int32_t") for line in self.lines or (None, None))
        fields = (pointer(self.values, "double"), rows, cols, *self.shape, self.values.size)
        described = ffi.new("dr_weights *", (*fields, self.cap))
        brief = self.values.size < _BRIEF_ENTRIES
        run(function, described, *arguments, threads=self.threads, brief=brief)


def solve_band(band: Array, values: Array) -> Array:
    """Overwrites both; see dr_band_solve."""
    arguments = (pointer(band, "double"), *band.shape, pointer(values, "double"))
    run(lib.dr_band_solve, *arguments, threads=1, brief=band.size < _BRIEF_ENTRIES // 64)
    return values


def capped_scale(weights: Array, size: int, threads: int) -> float:
    """For contiguous doubles; see dr_capped_scale."""
    scale = ffi.new("double *")
    arguments = pointer(weights, "double"), weights.size, size, scale
    run(lib.dr_capped_scale, *arguments, threads=threads, brief=weights.size < _BRIEF_ENTRIES)
    return float(scale[0])
