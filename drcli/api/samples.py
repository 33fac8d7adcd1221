"""Arrays and data frames as the samples of training, and results of the same kind."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from drcli.arrays import Array
from drcli.errors import InputError
from drcli.formats.samples import Dataset, Request, Role, RowKeys, Schema
from drcli.frames import as_table, is_frame
from drcli.labels import find_labels
from drcli.selection import Selection
from drcli.table import NO_COLUMNS, join_list
from drcli.training.rows import SampleRows

if TYPE_CHECKING:
    import pandas
    import polars

Series: TypeAlias = "pandas.Series | polars.Series"
Frame: TypeAlias = "pandas.DataFrame | polars.DataFrame"
ColumnList: TypeAlias = str | int | Sequence[str | int] | None


def as_option(columns: ColumnList) -> str | None:
    """A list of columns as an option would have it."""
    if columns is None or isinstance(columns, str):
        return columns
    names = [columns] if isinstance(columns, int) else columns
    return join_list([str(name) for name in names]) or NO_COLUMNS


def selection(index: ColumnList, columns: ColumnList) -> Selection:
    return Selection(index=as_option(index), columns=as_option(columns))


def dataset(x: Any, request: Request, given: Mapping[Role, Any]) -> Dataset:
    """Each of the `given` is None, the name of a column of `x`, or a value for each sample."""
    columns = {role: str(v) for role, v in given.items() if isinstance(v, str | int)}
    values = {r: _as_series(v) for r, v in given.items() if v is not None and r not in columns}
    names = {role: getattr(v, "name", None) for role, v in values.items()}
    supplied = {role: name if isinstance(name, str) else "" for role, name in names.items()}
    request = replace(request, columns=columns, supplied=supplied)
    found = _from_frame(x, request) if is_frame(x) else _from_array(x, request)
    matched = {role: _matched(v, role, x, found.keys) for role, v in values.items()}
    return found.completed(request, matched)


def _as_series(values: Any) -> Any:
    """So that other kinds of labelled vector keep their name and labels too."""
    if is_frame(values) and values.shape[1:] == (1,):
        return values[values.columns[0]]
    is_xarray_vector = hasattr(values, "indexes") and len(values.indexes) == values.ndim == 1
    return values.to_series() if is_xarray_vector else values


def _from_frame(x: Any, request: Request) -> Dataset:
    from drcli.formats.dataset_tables import from_table

    found = from_table(as_table(x), request)
    label = found.schema.roles.get("labels")
    # A table knows True and False only as text, but predictions should compare with the column.
    if label and "labels" in found.values and label in list(getattr(x, "columns", ())):
        texts = found.values["labels"].texts
        if texts and str(x[label].dtype).lower().startswith("bool"):
            truths = np.array([text.lower() == "true" for text in texts])
            values = {**found.values, "labels": truths[found.values["labels"].values]}
            return replace(found, values=values)
    return found


def _from_array(x: Any, request: Request) -> Dataset:
    options = {
        "index": request.selection.index,
        "columns": request.selection.columns,
        "categorical": request.categorical,
    }
    options |= {r: c for r, c in request.columns.items() if (r, c) != ("offset", NO_COLUMNS)}
    for name, value in options.items():
        if value is not None:
            raise InputError(f"{name}={value!r} names a column, but the samples are not a frame")
    if request.like:
        request.like.require_plain("an array")
    rows = SampleRows.of(x)
    return Dataset("", rows, rows.count, Schema(rows.features))


def _matched(values: Any, role: Role, x: Any, keys: RowKeys | None) -> Any:
    """In the order of the samples: by label where both have labels, and else as they come."""
    if keys is None:
        return values
    places = _places(values.index, role, x, keys) if _is_pandas(values) else None
    if places is None and keys.rows is not None and len(values) == keys.table.height:
        places = keys.rows
    return values if places is None else np.asarray(values)[places]


def _places(index: Any, role: Role, x: Any, keys: RowKeys) -> Array | None:
    """A pandas index stands for the frame's own index, or for the columns that name its rows."""
    key_names = [keys.table.names[column] for column in keys.columns]
    names_keys = [str(name) for name in index.names] == key_names
    if _is_pandas(x):
        if index.equals(x.index) and (index.names == x.index.names or not names_keys):
            return None
        is_own = bool(x.index.isin(index).any())
    else:
        is_own = list(index) == list(range(len(index)))
    source = f"the Series of {role}"
    if keys.columns and (names_keys or not is_own):
        given = [" ".join(map(str, key)) if isinstance(key, tuple) else key for key in index]
        return find_labels(keys.labels(), given, noun="row", source=source)
    if not _is_pandas(x):
        return None
    wanted = x.index if keys.rows is None else x.index[keys.rows]
    return find_labels(wanted, index, noun="row", source=source)


def series_like(x: Any, values: Array, name: str) -> "Array | Series":
    if _is_pandas(x):
        return sys.modules["pandas"].Series(values, x.index, name=name)
    if is_frame(x):
        return sys.modules["polars"].Series(
            name, values.tolist() if values.dtype == object else values
        )
    return values


def frame_like(x: Any, values: Array, names: Sequence[object]) -> "Array | Frame":
    if _is_pandas(x):
        return sys.modules["pandas"].DataFrame(values, x.index, names)
    if is_frame(x):
        return sys.modules["polars"].DataFrame(values, [str(name) for name in names], orient="row")
    return values


def _is_pandas(x: Any) -> bool:
    return hasattr(x, "iloc")
