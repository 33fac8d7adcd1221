"""Move values between the three kinds of array: dense, SciPy sparse and coordinates."""

import math
from collections.abc import Iterable, Sequence, Sized
from typing import Any, cast

import numpy as np

from drcli.arrays import Array, Coordinates, SparseArray, Stored, Values, is_sparse
from drcli.errors import InputError
from drcli.resources import require_memory
from drcli.tensor import Tensor

REAL_KINDS = "biuf"
_KIND_NAMES = {"c": "complex numbers", "V": "records", "M": "dates", **dict.fromkeys("SUT", "text")}


def dtype_of(values: Values) -> np.dtype[Any]:
    return np.dtype(values.data.dtype if isinstance(values, Coordinates) else values.dtype)


def is_dense(values: Values) -> bool:
    return values.is_dense if isinstance(values, Stored) else isinstance(values, np.ndarray)


def stored_count(values: Any) -> int | None:
    """How many entries a sparse array stores. None for a dense one."""
    if is_dense(values):
        return None
    return len(values.data) if isinstance(values, Coordinates) else int(values.nnz)


def loaded(values: Values) -> Values:
    return values.load() if isinstance(values, Stored) else values


def show_shape(shape: Sequence[int]) -> str:
    return " × ".join(f"{length:,}" for length in shape) or "one number"


def require_real(values: Values, name: str) -> None:
    kind = dtype_of(values).kind
    if kind not in REAL_KINDS:
        held = _KIND_NAMES.get(kind, "objects")
        cure = "save the real part or the magnitude" if kind == "c" else "give an array of numbers"
        raise InputError(f"{name} holds {held}, not real numbers; {cure}")


def require_sparse_shape(shape: Sequence[int], name: str) -> None:
    """However few its entries, a sparse matrix costs a few numbers for each row and column."""
    what = f"{name}: a matrix of {show_shape(shape)}"
    require_memory(16 * sum(shape), what, "check its header, or run the job with more memory")


def sparse_data(data: Array) -> Array:
    """In a type that SciPy takes: it refuses float16 and foreign byte orders."""
    native = data.dtype.newbyteorder("=")
    return data.astype(np.float32 if native == np.float16 else native, copy=False)


def compressed(
    layout: str, data: Array, indices: Array, pointers: Array, shape: tuple[int, ...]
) -> SparseArray:
    """A CSR or CSC array from a file's parts. SciPy would follow a bad index out of bounds."""
    from scipy import sparse

    require_pointers(pointers, len(pointers) - 1, data, indices)
    if indices.dtype == np.int32 == index_type(shape, len(indices)):
        pointers = pointers.astype(np.int32)  # or SciPy would widen the indices to match
    parts = (sparse_data(data), sparse_data(indices), sparse_data(pointers))
    matrix = getattr(sparse, f"{layout}_array")(parts, shape=shape)
    matrix.check_format(full_check=True)
    return matrix


def require_pointers(pointers: Array, length: int, data: Sized, indices: Any) -> None:
    if indices.dtype.kind not in "iu" or pointers.dtype.kind not in "iu":
        raise ValueError("its indices are not whole numbers")
    if len(pointers) != length + 1:
        raise ValueError(f"it has {len(pointers):,} index pointers for {length:,} rows or columns")
    if np.any(pointers[:1]) or np.any(pointers[1:] < pointers[:-1]):
        raise ValueError("its index pointers do not rise from 0")
    if len(data) != len(indices) or np.any(pointers[-1:] > len(data)):
        raise ValueError("its values, indices and index pointers disagree in number")


def index_type(shape: Sequence[int], stored: int) -> np.dtype[Any]:
    return np.dtype(np.int32 if max(*shape, stored) < 2**31 else np.int64)


def as_two_axes(values: Any) -> Any:
    """A vector becomes one column, for formats that know only matrices."""
    if values.ndim >= 2:
        return values
    if isinstance(values, Stored):
        return cast(Any, values).with_axis(1)
    return values.reshape(math.prod(values.shape), 1)


def require_matrices(tensors: Sequence[Tensor], format_name: str) -> None:
    for tensor in tensors:
        if len(tensor.shape) > 2:
            raise InputError(
                f"{format_name} holds only matrices, and the result has {len(tensor.shape)} axes "
                f"({show_shape(tensor.shape)}); write h5, nc, npy or csv"
            )


def to_sparse(values: Values) -> SparseArray:
    """Stored values pass only if they are sparse already."""
    if is_sparse(values) or (isinstance(values, Stored) and not values.is_dense):
        return values
    from scipy import sparse

    if not isinstance(values, Coordinates):
        return sparse.csr_array(sparse_data(as_two_axes(values)))
    data = sparse_data(values.data)
    # The sum of a repeated place may not fit the type of its parts.
    wide = data.astype(np.int64) if data.dtype.kind in "iu" and data.itemsize < 8 else data
    matrix = sparse.coo_array((wide, values.coords), shape=values.shape)
    if matrix.ndim <= 2:
        matrix = matrix.tocsr()
    matrix.sum_duplicates()
    narrow = matrix.astype(data.dtype)
    return narrow if np.array_equal(narrow.data, matrix.data) else matrix


def repeats_a_pair(values: Values) -> bool:
    return isinstance(values, Coordinates) and bool(to_sparse(values).nnz < len(values.data))


def to_dense(values: Values) -> Array:
    """Stored values pass only if they are dense already."""
    if is_dense(values):
        return cast(Array, values)
    is_matrix = len(values.shape) <= 2
    require_memory(
        math.prod(values.shape) * dtype_of(values).itemsize,
        f"a dense copy of this sparse {show_shape(values.shape)} array",
        "write a sparse format, such as npz, mtx or h5" if is_matrix else "write csv",
    )
    return np.asarray(to_sparse(values).toarray())


def storable(values: Values) -> "Array | SparseArray":
    """As a dense array or a SciPy matrix, since formats hold sparse arrays only of two axes."""
    if len(values.shape) > 2:
        return to_dense(values)
    return to_sparse(values) if isinstance(values, Coordinates) else values


def text_of(value: object) -> str:
    """Names, labels and words in messages are UTF-8 in every binary format."""
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def texts(values: Iterable[object]) -> Array:
    """An array of text in which each item takes only its own length, not that of the longest."""
    return np.array([text_of(value) for value in values], np.dtypes.StringDType())


def decoded(array: Array) -> Array:
    """Byte strings as text; anything else as it is."""
    return texts(array.flat).reshape(array.shape) if array.dtype.kind in "SO" else array


def without_stored_zeros(values: Values) -> Values:
    """A stored zero would tell that the entry was not zero before it was rounded."""
    if isinstance(values, np.generic):
        return np.asarray(values)
    if isinstance(values, np.ndarray | Coordinates | Stored) or values.data.all():
        return values
    pruned = values.copy()  # its indices may be the input's own
    pruned.eliminate_zeros()
    return pruned


def sole_tensor(tensors: Sequence[Tensor], format_name: str) -> Tensor:
    if len(tensors) != 1:
        raise InputError(
            f"{format_name} holds one array and {len(tensors)} were chosen; "
            "choose one, or write h5 or npz"
        )
    return tensors[0]
