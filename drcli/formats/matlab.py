"""What MATLAB's two file formats share: its classes, and what it can hold."""

import re
from typing import Any

import numpy as np

from drcli.arrays import Array, SparseArray, Values
from drcli.errors import InputError
from drcli.formats import convert

# In the order of their numbers in a version 5 file, from 6 on.
CLASSES: dict[str, np.dtype[Any]] = {
    "double": np.dtype(np.float64),
    "single": np.dtype(np.float32),
    **{f"{u}int{bits}": np.dtype(f"{u}int{bits}") for bits in (8, 16, 32, 64) for u in ("", "u")},
}


def not_an_array(name: str, kind: str) -> InputError:
    return InputError(f"{name} is a MATLAB {kind}, not a matrix; save the matrix as a variable")


def variable_name(key: str) -> str:
    name = re.sub("[^A-Za-z0-9_]", "_", key)
    return (name if name[0].isalpha() else f"x{name}")[:63]


def texts_of(characters: Array) -> Array:
    """A char matrix holds one text in each row, padded with spaces."""
    rows = characters.astype("<u2") if characters.size else ()
    return convert.texts(row.tobytes().decode("utf-16-le", "replace").rstrip() for row in rows)


def dense_form(values: Values) -> tuple[Array, str]:
    """The array in a type that MATLAB has, and the name of its class."""
    array = convert.as_two_axes(convert.to_dense(values))
    array = convert.sparse_data(array.view(np.uint8) if array.dtype == bool else array)
    for kind, dtype in CLASSES.items():
        if dtype == array.dtype:
            return array, kind
    raise InputError(f"MATLAB cannot hold {array.dtype}; choose another --dtype")


def sparse_form(values: Values) -> SparseArray:
    """MATLAB's sparse matrices are CSC, sorted, and hold doubles."""
    matrix = convert.as_two_axes(convert.to_sparse(values)).tocsc()
    matrix.sum_duplicates()
    if matrix.dtype.kind in "iu" and ((matrix.data > 2**53) | (matrix.data < -(2**53))).any():
        raise InputError("a sparse MATLAB matrix cannot hold integers over 2^53; write h5 or npz")
    return matrix.astype(np.float64, copy=False)
