"""Write a general Matrix Market file: `array` for a dense matrix, `coordinate` for a sparse one."""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import BinaryIO

import numpy as np

from drcli.arrays import Array, Coordinates, Values
from drcli.binding.text import format_entries
from drcli.errors import InputError
from drcli.formats import convert
from drcli.tensor import Tensor

_BLOCK_ENTRIES = 2**17


def write(tensors: Sequence[Tensor], step: Fraction, stream: BinaryIO) -> list[str]:
    values = convert.sole_tensor(tensors, "mtx").values
    if isinstance(values, np.ndarray) and np.isnan(values).any():
        raise InputError("mtx cannot mark the cells that are missing; write h5, npy or csv")
    write_matrix(values, step, stream)
    return []


def write_matrix(
    values: Values, step: Fraction, stream: BinaryIO, comments: Sequence[bytes] = ()
) -> None:
    if isinstance(values, np.ndarray):
        dense = convert.as_two_axes(values)
        layout, sizes, blocks = "array", dense.shape, _dense_blocks(dense)
    elif isinstance(values, Coordinates):  # a repeated pair stays two lines
        layout, sizes = "coordinate", (*values.shape, len(values.data))
        rows, cols = values.coords[0].astype(int), values.coords[1].astype(int)
        blocks = _sparse_blocks(rows, cols, values.data)
    else:
        listed = convert.as_two_axes(convert.to_sparse(values)).tocoo()
        layout, sizes = "coordinate", (*listed.shape, listed.nnz)
        blocks = _sparse_blocks(listed.row, listed.col, listed.data)
    field = "real" if convert.dtype_of(values).kind == "f" else "integer"
    banner = f"%%MatrixMarket matrix {layout} {field} general"
    stream.write(b"\n".join([banner.encode(), *comments, " ".join(map(str, sizes)).encode(), b""]))
    for indices, data in blocks:
        stream.write(format_entries(indices, _widen(data, step)))


def _dense_blocks(matrix: Array) -> Iterator[tuple[list[Array], Array]]:
    """In the file's order, which is column by column."""
    if matrix.size == 0:
        return
    rows, cols = matrix.shape
    width = max(_BLOCK_ENTRIES // rows, 1)
    for col in range(0, cols, width):
        for row in range(0, rows, _BLOCK_ENTRIES):
            yield [], matrix[row : row + _BLOCK_ENTRIES, col : col + width].ravel(order="F")


def _sparse_blocks(rows: Array, cols: Array, data: Array) -> Iterator[tuple[list[Array], Array]]:
    for start in range(0, len(data), _BLOCK_ENTRIES):
        block = slice(start, start + _BLOCK_ENTRIES)
        yield [np.ascontiguousarray(index[block]) for index in (rows, cols)], data[block]


def _widen(data: Array, step: Fraction) -> Array:
    if data.dtype.kind != "f":
        return np.ascontiguousarray(data, np.uint64 if data.dtype.kind == "u" else np.int64)
    wide = np.ascontiguousarray(data, np.float64)
    if data.itemsize >= 8:
        return wide
    # Three tenths in float32 must still be written as 0.3.
    multiples: Array = np.rint(wide / float(step)) * float(step.numerator) / float(step.denominator)
    return multiples
