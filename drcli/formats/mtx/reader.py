"""From a Matrix Market file to a general matrix, dense or sparse as it was stored.

Ours, since SciPy's reader silently takes 1.5 for 1 under an `integer` banner, doubles a symmetric
file that lists both triangles, and crashes on a last line that ends in a space.
"""

from typing import BinaryIO

import numpy as np

from drcli.arrays import Array, SparseArray
from drcli.errors import InputError
from drcli.formats.convert import require_sparse_shape
from drcli.formats.document import Document, Replacement
from drcli.formats.mtx.body import read_body
from drcli.formats.mtx.header import MtxHeader, read_header
from drcli.formats.mtx.writer import write_matrix
from drcli.formats.source import Source
from drcli.selection import Selection
from drcli.tensor import Tensor


def read(source: Source, selection: Selection) -> Document:
    source = source.as_utf8()
    header = read_header(source)
    if header.is_sparse:
        require_sparse_shape(header.shape, source.name)
    indices, data = read_body(source, header)
    if header.symmetry == "skew-symmetric" and data.dtype == np.int64 and (data == -(2**63)).any():
        raise InputError(f"{source.name} holds -2^63, whose mirror image does not fit; use 'real'")
    values = _sparse(header, indices, data, source.name) if indices else _dense(header, data)

    def rewrite(replacement: Replacement, stream: BinaryIO) -> list[str]:
        comments = () if replacement.only else header.comments
        write_matrix(replacement.values[0], replacement.step, stream, comments)
        return []

    return Document(source.name, "mtx", [Tensor(values)], _notes(header, data), rewrite)


def _notes(header: MtxHeader, data: Array) -> list[str]:
    notes = []
    if header.field == "integer" and data.dtype.kind == "f":
        notes.append("the banner says integer, but there are fractions; they were read as they are")
    if header.symmetry != "general":
        notes.append(f"the {header.symmetry} input was expanded, and the result is general")
    if header.is_vector:
        notes.append("the vector was read as a matrix of one column")
    return notes


def _mirror_sign(header: MtxHeader) -> int:
    return -1 if header.symmetry == "skew-symmetric" else 1


def _dense(header: MtxHeader, data: Array) -> Array:
    if header.symmetry == "general":
        return data.reshape(header.shape, order="F")
    matrix, sign, start = np.zeros(header.shape, data.dtype), _mirror_sign(header), 0
    for col in range(len(matrix)):
        first_row = col + 1 if sign < 0 else col  # a skew-symmetric file lists no diagonal
        column = data[start : start + len(matrix) - first_row]
        matrix[first_row:, col] = column
        matrix[col, first_row:] = sign * column
        start += len(column)
    return matrix


def _sparse(header: MtxHeader, indices: list[Array], data: Array, name: str) -> SparseArray:
    from scipy.sparse import coo_array

    rows, cols = (indices[0], np.zeros_like(indices[0])) if header.is_vector else indices
    if header.symmetry != "general":
        if _mirror_sign(header) < 0 and data[rows == cols].any():
            raise InputError(
                f"{name} is called skew-symmetric but its diagonal is not zero; correct the banner"
            )
        if not _lists_both_triangles(header, rows, cols, data, name):
            off = rows != cols
            data = np.concatenate([data, _mirror_sign(header) * data[off]])
            rows, cols = np.concatenate([rows, cols[off]]), np.concatenate([cols, rows[off]])
    return coo_array((data, (rows, cols)), shape=header.shape)


def _lists_both_triangles(
    header: MtxHeader, rows: Array, cols: Array, data: Array, name: str
) -> bool:
    """A file should list each pair once. Mirroring one that lists them twice would double it."""
    from scipy.sparse import coo_array

    below, above = rows > cols, rows < cols
    if not (below.any() and above.any()):
        return False

    def triangles(values: Array, sign: int) -> tuple[SparseArray, SparseArray]:
        lower = coo_array((values[below], (rows[below], cols[below])), shape=header.shape)
        upper = coo_array((sign * values[above], (cols[above], rows[above])), shape=header.shape)
        return lower.tocsr(), upper.tocsr()

    in_lower, in_upper = triangles(np.ones(len(data), np.int64), 1)
    if in_lower.multiply(in_upper).nnz == 0:
        return False
    lower, upper = triangles(data, _mirror_sign(header))
    differing = (lower != upper).tocoo()
    if differing.nnz:
        row, col = differing.row[0] + 1, differing.col[0] + 1
        raise InputError(
            f"{name} is called {header.symmetry} and lists both triangles, but ({row}, {col}) and "
            f"({col}, {row}) do not agree; write 'general' in the banner, or list one triangle"
        )
    return True
