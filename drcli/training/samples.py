"""Take a user's feature matrix as the C library reads it, copying only where it cannot."""

import sys
from typing import Any

import numpy as np

from drcli.arrays import Array, is_sparse
from drcli.binding.training import NUMBER_TYPES, Samples
from drcli.errors import EntryError, InputError

MAX_FEATURES = 2**31 - 2
# Sums of squares must stay finite in the arithmetic that each type is trained in.
LARGEST = {4: 1e30, 8: 1e100}  # by the bytes in a number
_BLOCK_ENTRIES = 1 << 18


def as_samples(x: Any) -> Samples:
    """Axes after the first are flattened, and a vector is one feature."""
    if isinstance(x, Samples):
        return x
    samples = _from_sparse(x) if is_sparse(x) else _from_dense(x)
    if not samples.count or not samples.features:
        shape = f"{samples.count} samples and {samples.features} features"
        raise InputError(f"the data has {shape}; it needs at least one of each")
    return samples


def is_masked(x: Any) -> bool:
    """Without paying for the import of `numpy.ma`, which takes longer than a small fit."""
    return "numpy.ma" in sys.modules and np.ma.is_masked(x)


def _from_dense(x: Any) -> Samples:
    if is_masked(x):
        x = x.astype(np.float64).filled(np.nan)
    try:
        array = np.asarray(x)
    except ValueError:
        raise InputError("the samples differ in length; give a rectangular array") from None
    if array.ndim == 0:
        raise InputError("the features must be an array with one row for each sample")
    rows = array.reshape(len(array), int(np.prod(array.shape[1:])))
    if rows.dtype.kind in "OUS":
        rows = _parse(rows)
    return Samples(_trainable(rows), rows.shape[1])


def _parse(rows: Array) -> Array:
    try:
        return rows.astype(np.float64)
    except (TypeError, ValueError):
        for index, value in np.ndenumerate(rows):
            try:
                float(value)
            except (TypeError, ValueError):
                problem = f"is {str(value)!r}; encode it as a number, or drop its column"
                raise EntryError(index, problem) from None
        raise


def _from_sparse(x: Any) -> Samples:
    if x.ndim == 1:
        x = x.reshape((-1, 1))
    if x.shape[1] > MAX_FEATURES:
        raise InputError(f"the data has {x.shape[1]:,} features; the limit is {MAX_FEATURES:,}")
    rows = x.tocsr()
    starts = np.ascontiguousarray(rows.indptr, np.int64)
    columns = np.ascontiguousarray(rows.indices[: starts[-1]])
    in_range = not columns.size or columns.view(f"u{columns.itemsize}").max() < x.shape[1]
    if not in_range or starts[0] or starts[-1] > len(rows.data) or (np.diff(starts) < 0).any():
        raise InputError("the sparse matrix has indices outside its shape; build it again")
    values = _trainable(rows.data[: starts[-1]])
    return Samples(values, x.shape[1], starts, columns.astype(np.int32, copy=False))


def _trainable(values: Array) -> Array:
    if values.dtype.kind not in "biuf":
        raise InputError(f"the features must be real numbers, not {values.dtype}")
    dtype = trainable_type(values.dtype)
    if values.dtype.kind == "b":
        values = values.view(np.uint8)
    elif values.dtype.kind in "iu" and dtype != np.uint8 and values.size:
        dtype = narrowest_type(values.min(), values.max())
    return np.require(values, dtype, ["C", "A"])


def trainable_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The smallest type of the C library for any numbers of this type."""
    if dtype.kind in "bu" and dtype.itemsize == 1:
        return np.dtype(np.uint8)
    return np.dtype(np.float32 if dtype.itemsize <= (4 if dtype.kind == "f" else 2) else np.float64)


def converting_bytes(x: Any) -> int:
    """The most that `as_samples` allocates for an array."""
    if is_sparse(x):
        copy = trainable_type(x.dtype).itemsize * (x.dtype not in NUMBER_TYPES)
        if x.format != "csr":
            copy += x.dtype.itemsize + 12
        elif x.indices.itemsize > 4:
            copy += 4
        return int(x.nnz * copy + 24 * x.shape[0])
    if not isinstance(x, np.ndarray) or (x.dtype in NUMBER_TYPES and x.flags.c_contiguous):
        return 0
    return x.size * trainable_type(x.dtype).itemsize


def narrowest_type(low: int, high: int) -> np.dtype[Any]:
    """The smallest type of the C library that holds these whole numbers."""
    if low >= 0 and high < 256:
        return np.dtype(np.uint8)
    return np.dtype(np.float32 if low >= -(2**24) and high <= 2**24 else np.float64)


def first_unusable(samples: Samples) -> tuple[int, int, str] | None:
    """The row and column of the first entry that is not a usable number, and what is wrong."""
    if samples.values.dtype.kind != "f":
        return None
    flat, largest = samples.values.reshape(-1), LARGEST[samples.values.itemsize]
    for start in range(0, flat.size, _BLOCK_ENTRIES):
        usable = np.abs(flat[start : start + _BLOCK_ENTRIES]) <= largest
        if usable.all():
            continue
        at = start + int(usable.argmin())
        problem = f"is {flat[at]:g}; features must lie within ±{largest:g}"
        if np.isnan(flat[at]):
            problem = "is blank or NaN; fill it in, or drop its row or column"
        if samples.starts is None or samples.columns is None:
            return *divmod(at, int(samples.values.shape[1])), problem
        row = int(np.searchsorted(samples.starts, at, "right")) - 1
        return row, int(samples.columns[at]), problem
    return None


def copy_rows(samples: Samples, rows: Array) -> Samples:
    if samples.starts is None or samples.columns is None:
        codes = None if samples.codes is None else samples.codes.take(rows, axis=0)
        return Samples(samples.values.take(rows, axis=0), samples.features, codes=codes)
    first = samples.starts[rows]
    lengths = samples.starts[rows + 1] - first
    starts = np.append(0, np.cumsum(lengths))
    entries = np.repeat(first - starts[:-1], lengths)
    entries += np.arange(len(entries))
    return Samples(samples.values[entries], samples.features, starts, samples.columns[entries])


def dense_rows(samples: Samples, rows: Array, features: Array | None = None) -> Array:
    """A dense copy of some rows, with all features or with some of those that have values."""
    copy = copy_rows(samples, rows)
    if copy.starts is None or copy.columns is None:
        if features is not None or copy.codes is None:
            return copy.values if features is None else copy.values[:, features]
        dense = np.zeros((len(rows), samples.features + 1))  # code -1 marks the spare column
        dense[:, : copy.values.shape[1]] = copy.values
        np.put_along_axis(dense, copy.codes, 1, axis=1)
        return dense[:, :-1]
    features = np.arange(samples.features) if features is None else features
    width = len(features) + 1
    column_of = np.full(samples.features, width - 1)
    column_of[features] = np.arange(width - 1)
    places = np.repeat(np.arange(len(rows)) * width, np.diff(copy.starts)) + column_of[copy.columns]
    return np.bincount(places, copy.values, len(rows) * width).reshape(len(rows), width)[:, :-1]
