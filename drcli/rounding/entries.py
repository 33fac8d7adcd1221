"""Bring every kind of matrix to the one form that the C library takes, and results back."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from drcli.arrays import Array, Coordinates, SparseArray, Values, is_sparse
from drcli.binding.rounding import MAX_STORED
from drcli.errors import InputError


class Entries(NamedTuple):
    """A dense matrix, or one row of stored entries with the lines that they are on."""

    values: Array
    shape: tuple[int, ...]  # rows and columns, as the C library sees them
    input_shape: tuple[int, ...]
    lines: tuple[Array, Array] | None = None
    # The input's number for each line, where empty ones were dropped.
    line_numbers: tuple[Array, Array] | None = None
    # Gives stored entries the input's kind again.
    restore: Callable[[Array], Values] | None = None
    distinct: bool = False  # known to store no pair twice

    def input_line(self, axis: int, line: int) -> int:
        return int(self.line_numbers[axis][line]) if self.line_numbers else int(line)

    def position(self, row: int, col: int) -> tuple[int, int]:
        """The input's row and column for a place in `values`."""
        if not self.lines:
            return row, col
        return self.input_line(0, self.lines[0][col]), self.input_line(1, self.lines[1][col])


def entries_of(x: Values) -> Entries:
    if type(x) is not np.ndarray:
        if isinstance(x, Coordinates):
            edges = x
            return stored_entries(edges, x.shape, lambda data: replace(edges, data=data))
        if is_sparse(x):
            return _scipy_entries(x)
        x = _as_array(x)
    values = real_values(x)
    if values.ndim != 2:
        values = values.reshape(_two_axes(x.shape))
    return Entries(values, values.shape, x.shape)


def as_edges(entries: Entries) -> Coordinates:
    """Every entry that is not zero, by the input's own rows and columns."""
    shape = _two_axes(entries.input_shape)
    if entries.lines is None:
        rows, cols = np.nonzero(entries.values)
        return Coordinates((rows, cols), entries.values[rows, cols], shape)
    rows, cols = entries.lines
    if entries.line_numbers:
        rows, cols = entries.line_numbers[0][rows], entries.line_numbers[1][cols]
    return Coordinates((rows, cols), entries.values[0], shape)


def stored_entries(
    edges: Coordinates,
    input_shape: tuple[int, ...],
    restore: Callable[[Array], Values] | None = None,
) -> Entries:
    data, shape, lines = real_values(np.asarray(edges.data)), edges.shape, edges.coords
    if data.size > MAX_STORED:
        raise InputError(f"{data.size:,} stored entries are over the limit of {MAX_STORED:,}")
    for line, length in zip(lines, shape, strict=True):
        if line.shape != data.shape or (data.size and not 0 <= line.min() <= line.max() < length):
            raise InputError(f"every stored entry needs a row and a column inside {shape}")
    numbers = None
    if is_mostly_empty_lines(shape, data.size):
        (row_numbers, rows), (col_numbers, cols) = (np.unique_inverse(line) for line in lines)
        numbers, lines = (row_numbers, col_numbers), (rows, cols)
        shape = (len(row_numbers), len(col_numbers))
    lines = (np.ascontiguousarray(lines[0], np.int32), np.ascontiguousarray(lines[1], np.int32))
    return Entries(data.reshape(1, -1), shape, input_shape, lines, numbers, restore)


def is_mostly_empty_lines(shape: tuple[int, ...], stored: int, most: int = MAX_STORED) -> bool:
    return max(shape) > min(4 * stored + 100_000, most)


def _two_axes(shape: tuple[int, ...]) -> tuple[int, int]:
    if len(shape) > 2:
        size = " × ".join(map(str, shape))
        raise InputError(f"it has {len(shape)} axes ({size}); reshape it to one or two")
    rows, cols = (1, 1, *shape)[-2:]
    return rows, cols


def _as_array(x: Any) -> Array:
    if getattr(x, "mask", None) is not None and np.ma.is_masked(x):
        raise InputError("it has masked entries; fill them in first, as with x.filled(0)")
    try:
        array = np.asarray(x)
        return array.astype(float) if array.dtype == object else array
    except (TypeError, ValueError, OverflowError):
        raise InputError("it is not a matrix of numbers; give rows of equal length") from None


def real_values(values: Array) -> Array:
    kind = values.dtype.kind
    if kind in "fiu":
        return values if values.itemsize <= 8 else values.astype(np.float64)
    if kind == "b":
        return values.view(np.uint8)
    if kind == "c":
        raise InputError("it holds complex numbers; round the real and imaginary parts separately")
    raise InputError(f"it holds {values.dtype}, not real numbers; convert it first")


def _scipy_entries(x: SparseArray) -> Entries:
    """Repeated pairs are summed, as SciPy does. The result stores no zeros."""
    shape = _two_axes(x.shape)
    matrix = x if x.ndim == 2 else x.reshape(shape)
    if not (matrix.format == "coo" and _is_in_order(matrix)):
        matrix = _without_repeats(matrix)
    if matrix.format == "coo":
        rows, cols = matrix.coords
    else:
        counts = np.diff(matrix.indptr)
        major = np.repeat(np.arange(len(counts), dtype=matrix.indices.dtype), counts)
        minor = matrix.indices[: len(major)]
        rows, cols = (major, minor) if matrix.format == "csr" else (minor, major)

    def restore(data: Array) -> SparseArray:
        require_sparse_type(data.dtype)
        kept = np.flatnonzero(data != 0)
        if matrix.format == "coo":
            result = type(matrix)((data.take(kept), (rows.take(kept), cols.take(kept))), shape)
        else:
            starts = np.searchsorted(kept, matrix.indptr).astype(matrix.indptr.dtype)
            result = type(matrix)((data.take(kept), minor.take(kept), starts), shape)
        return result.reshape(x.shape).asformat(x.format)

    edges = Coordinates((rows, cols), matrix.data[: len(rows)], shape)
    return stored_entries(edges, x.shape, restore)._replace(distinct=True)


def require_sparse_type(dtype: np.dtype[Any]) -> None:
    if dtype == np.float16:
        raise InputError("SciPy's sparse arrays cannot hold float16; use float32")


def _is_in_order(listed: SparseArray) -> bool:
    """Row by row, with no pair twice."""
    rows, cols = listed.coords
    later = (rows[1:] > rows[:-1]) | ((rows[1:] == rows[:-1]) & (cols[1:] > cols[:-1]))
    return bool(later.all())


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
