"""Take a user's feature matrix as the C library reads it, copying only where it cannot."""

from typing import Any

import numpy as np

from drcli.binding.training import NUMBER_TYPES, Samples
from drcli.edges import Array, is_sparse
from drcli.errors import EntryError, InputError

MAX_FEATURES = 2**31 - 2
# Sums of squares must stay finite in the arithmetic that each type is trained in.
LARGEST = {4: 1e30, 8: 1e100}
_BLOCK_ENTRIES = 1 << 22


def as_samples(x: Any) -> Samples:
    """Axes after the first are flattened, and a vector is one feature."""
    samples = _from_sparse(x) if is_sparse(x) else _from_dense(x)
    if not samples.count or not samples.features:
        shape = f"{samples.count} samples and {samples.features} features"
        raise InputError(f"the data has {shape}; it needs at least one of each")
    return samples


def _from_dense(x: Any) -> Samples:
    if np.ma.is_masked(x):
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
    dtype = values.dtype.newbyteorder("=")
    if dtype.kind not in "biuf":
        raise InputError(f"the features must be real numbers, not {values.dtype}")
    if dtype.kind == "b":
        values, dtype = values.view(np.uint8), np.dtype(np.uint8)
    elif dtype.kind in "iu" and dtype != np.uint8 and values.size:
        dtype = narrowest_type(values.min(), values.max())
    elif dtype not in NUMBER_TYPES:
        dtype = np.dtype(np.float32 if dtype.itemsize < 4 else np.float64)
    return np.require(values, dtype, ["C", "A"])


def narrowest_type(low: int, high: int) -> np.dtype[Any]:
    """The smallest type of the C library that holds these whole numbers."""
    if low >= 0 and high < 256:
        return np.dtype(np.uint8)
    return np.dtype(np.float32 if low >= -(2**24) and high <= 2**24 else np.float64)


def require_finite(samples: Samples) -> None:
    """Name the first entry that is not a usable number.

    This reads all the data, so callers leave it until a result has come out as NaN or infinite.
    """
    if samples.values.dtype.kind != "f":
        return
    flat, largest = samples.values.reshape(-1), LARGEST[samples.values.itemsize]
    for start in range(0, flat.size, _BLOCK_ENTRIES):
        usable = np.abs(flat[start : start + _BLOCK_ENTRIES]) <= largest
        if usable.all():
            continue
        at = start + int(usable.argmin())
        if samples.starts is None or samples.columns is None:
            index = divmod(at, samples.features)
        else:
            index = int(np.searchsorted(samples.starts, at, "right")) - 1, int(samples.columns[at])
        if np.isnan(flat[at]):
            raise EntryError(index, "is blank or NaN; fill it in, or drop its row or column")
        raise EntryError(index, f"is {flat[at]:g}; features must lie within ±{largest:g}")


def dense_rows(samples: Samples, rows: Array) -> Array:
    """A dense copy of some rows."""
    if samples.starts is None or samples.columns is None:
        return samples.values.take(rows, axis=0)
    first = samples.starts[rows]
    lengths = samples.starts[rows + 1] - first
    entries = np.arange(lengths.sum()) + np.repeat(first - np.cumsum(lengths) + lengths, lengths)
    places = np.repeat(np.arange(len(rows)) * samples.features, lengths) + samples.columns[entries]
    flat = np.bincount(places, samples.values[entries], len(rows) * samples.features)
    return flat.reshape(len(rows), samples.features)


def irregular_places(count: int) -> Array:
    """One number between each whole number and the next, so that no period in data can hide."""
    places = np.arange(count, dtype=np.float64)
    places += (places * places * 0.6180339887498949 + 0.5) % 1
    return places


def spread_rows(count: int, wanted: int) -> Array:
    if count <= wanted:
        return np.arange(count)
    return (irregular_places(wanted) * (count / wanted)).astype(np.int64)
