"""Bring every kind of matrix to the one form that the C library takes, and results back."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from drcli.arrays import Array, Coordinates, SparseArray, Values, is_sparse
from drcli.binding.rounding import MAX_STORED
from drcli.binding.sparse import are_in_order, without_zeros
from drcli.errors import InputError
from drcli.sums import Grouping, Sums


class Entries(NamedTuple):
    """A dense matrix, or one row of listed entries with their rows and columns.

    Of more than two axes, the last gives the columns, and the others together the rows.
    """

    values: Array
    shape: tuple[int, ...]  # rows and columns, as the C library sees them
    input_shape: tuple[int, ...]
    lines: tuple[Array, Array] | None = None
    # The input's number for each row and column, where empty ones were dropped.
    line_numbers: tuple[Array, Array] | None = None
    # Gives listed entries the input's kind again.
    restore: Callable[[Array], Values] | None = None
    distinct: bool = False  # known to list no pair twice
    coords: tuple[Array, ...] = ()  # of listed entries with more than two axes

    def input_line(self, axis: int, line: int) -> int:
        return int(self.line_numbers[axis][line]) if self.line_numbers else int(line)

    def position(self, row: int, col: int) -> tuple[int, ...]:
        """The input's index for a place in `values`. A vector counts as one row."""
        if self.coords:
            return tuple(int(axis[col]) for axis in self.coords)
        if self.lines:
            return self.input_line(0, self.lines[0][col]), self.input_line(1, self.lines[1][col])
        return (*map(int, np.unravel_index(row, self.input_shape[:-1] or (1,))), col)

    def input_index(self, row: int, col: int) -> tuple[int, ...]:
        """The same, as NumPy would index the input."""
        return self.position(row, col)[max(2 - len(self.input_shape), 0) :]


def as_values(x: Any) -> Values:
    """Anything that NumPy takes for an array becomes one."""
    if isinstance(x, Coordinates) or is_sparse(x):
        return x
    if getattr(x, "mask", None) is not None and np.ma.is_masked(x):
        raise InputError("it has masked entries; fill them in first, as with x.filled(0)")
    try:
        array = np.asarray(x)
        return array.astype(float) if array.dtype == object else array
    except (TypeError, ValueError, OverflowError):
        raise InputError("it is not a matrix of numbers; give rows of equal length") from None


def entries_of(x: Values, threads: int = 1) -> Entries:
    x = as_values(x)
    if isinstance(x, Coordinates):
        return listed_entries(x, x.shape, lambda data: replace(x, data=data))
    if is_sparse(x):
        return _scipy_entries(x, threads)
    values = real_values(x)
    if values.ndim != 2:
        values = values.reshape(matrix_shape(x.shape))
    return Entries(values, values.shape, x.shape)


def as_coordinates(entries: Entries) -> Coordinates:
    """Every listed entry, or every dense one that is not zero. A vector counts as one row."""
    shape = (1, 1, *entries.input_shape)[-max(len(entries.input_shape), 2) :]
    if entries.lines is None:
        values = entries.values.reshape(shape)
        is_listed = values != 0
        return Coordinates(np.nonzero(is_listed), values[is_listed], shape)
    rows, cols = entries.lines
    if entries.line_numbers:
        rows, cols = entries.line_numbers[0][rows], entries.line_numbers[1][cols]
    return Coordinates(entries.coords or (rows, cols), entries.values[0], shape)


def along_axes(entries: Entries) -> Array | Coordinates:
    """The entries in their own order, with the input's axes."""
    if not entries.lines:
        return entries.values.reshape(entries.input_shape)
    listed = as_coordinates(entries)
    return Coordinates(listed.coords[-len(entries.input_shape) :], listed.data, entries.input_shape)


def listed_entries(
    listed: Coordinates,
    input_shape: tuple[int, ...],
    restore: Callable[[Array], Values] | None = None,
) -> Entries:
    data, shape, coords = real_values(np.asarray(listed.data)), listed.shape, listed.coords
    if data.size > MAX_STORED:
        raise InputError(f"{data.size:,} stored entries are over the limit of {MAX_STORED:,}")
    for axis, length in zip(coords, shape, strict=True):
        if axis.shape != data.shape or (data.size and not 0 <= axis.min() <= axis.max() < length):
            raise InputError(f"every stored entry needs a place inside {shape}")
    rows, cols, numbers = coords[0], coords[-1], None
    if len(shape) != 2:
        leading = [Grouping(axis, "", length) for axis, length in enumerate(shape[:-1])]
        rows, groups = Sums(tuple(leading)).members(coords)
        shape = (len(groups[0]) if groups else 1, shape[-1])
    if is_mostly_empty_lines(shape, data.size):
        (row_numbers, rows), (col_numbers, cols) = np.unique_inverse(rows), np.unique_inverse(cols)
        numbers, shape = (row_numbers, col_numbers), (len(row_numbers), len(col_numbers))
    lines = (np.ascontiguousarray(rows, np.int32), np.ascontiguousarray(cols, np.int32))
    entries = Entries(data.reshape(1, -1), shape, input_shape, lines, numbers, restore)
    return entries._replace(coords=coords) if len(coords) > 2 else entries


def is_mostly_empty_lines(shape: tuple[int, ...], stored: int, most: int = MAX_STORED) -> bool:
    return max(shape) > min(4 * stored + 100_000, most)


def matrix_shape(shape: tuple[int, ...]) -> tuple[int, int]:
    return math.prod(shape[:-1]), (1, *shape)[-1]


def real_values(values: Array) -> Array:
    kind = values.dtype.kind
    if kind in "fiu":
        return values if values.itemsize <= 8 else values.astype(np.float64)
    if kind == "b":
        return values.view(np.uint8)
    if kind == "c":
        raise InputError("it holds complex numbers; round the real and imaginary parts separately")
    raise InputError(f"it holds {values.dtype}, not real numbers; convert it first")


def _scipy_entries(x: SparseArray, threads: int) -> Entries:
    """Repeated pairs are summed, as SciPy does. The result stores no zeros."""
    if x.ndim > 2:
        return _scipy_tensor_entries(x.copy())
    shape = matrix_shape(x.shape)
    matrix = x if x.ndim == 2 else x.reshape(shape)
    if matrix.format == "coo":
        entries = _stored_entries(x, matrix, threads)
        if entries.lines and are_in_order(*entries.lines):
            return entries
    return _stored_entries(x, _without_repeats(matrix), threads)


def _stored_entries(x: SparseArray, matrix: SparseArray, threads: int) -> Entries:
    """`matrix` is `x` with two axes, as COO, CSR or CSC."""
    shape = matrix.shape
    if matrix.format == "coo":
        rows, cols = matrix.coords
    else:
        counts = np.diff(matrix.indptr)
        major = np.repeat(np.arange(len(counts), dtype=matrix.indices.dtype), counts)
        minor = matrix.indices[: len(major)]
        rows, cols = (major, minor) if matrix.format == "csr" else (minor, major)

    def restore(data: Array) -> SparseArray:
        require_sparse_type(data.dtype)
        if matrix.format == "coo":
            (data, *coords), _ = without_zeros(data, (rows, cols), threads=threads)
            result = type(matrix)(shape, dtype=data.dtype)  # its checks would read them all again
            result.data, result.coords, result.has_canonical_format = data, tuple(coords), False
        else:
            parts, starts = without_zeros(data, (minor,), matrix.indptr, threads)
            result = type(matrix)((*parts, starts.astype(matrix.indptr.dtype)), shape)
        return result.reshape(x.shape).asformat(x.format)

    edges = Coordinates((rows, cols), matrix.data[: len(rows)], shape)
    return listed_entries(edges, x.shape, restore)._replace(distinct=True)


def _scipy_tensor_entries(x: SparseArray) -> Entries:
    x.sum_duplicates()

    def restore(data: Array) -> SparseArray:
        require_sparse_type(data.dtype)
        (data, *coords), _ = without_zeros(data, x.coords)
        return type(x)((data, tuple(coords)), x.shape)

    return listed_entries(Coordinates(x.coords, x.data, x.shape), x.shape, restore)


def require_sparse_type(dtype: np.dtype[Any]) -> None:
    if dtype == np.float16:
        raise InputError("SciPy's sparse arrays cannot hold float16; use float32")


def _without_repeats(matrix: SparseArray) -> SparseArray:
    if matrix.format not in ("csr", "csc"):
        # Compressed rows sum repeats much faster, but take memory for every row.
        matrix = matrix.asformat(
            "coo" if is_mostly_empty_lines(matrix.shape, matrix.nnz) else "csr"
        )
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix
