"""Parquet, through pyarrow. Columns that do not change keep their types."""

import json
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from typing import Any, BinaryIO

import numpy as np

from drcli.edits import distinct_names, headings_of, names_of, parts_of, runs_of
from drcli.errors import InputError
from drcli.formats.source import Source, damage_reported
from drcli.frames import TypedTable, by_columns, loses_digits, text_column
from drcli.labels import readable
from drcli.resources import require_memory
from drcli.table import Declared, Edit, Numbers, Part, Table, Texts

try:
    import pyarrow as pa
    import pyarrow.parquet as pq
except ImportError:
    raise InputError("Parquet needs pyarrow; run: pip install 'drcli[parquet]'") from None

_BYTES_PER_CELL = 16  # Arrow's, and NumPy's where that cannot be a view
_UNNAMED_INDEX = "__index_level_"


def read_table(source: Source) -> Table:
    with damage_reported(source.name, "Parquet file", pa.ArrowException):
        content = source.content
        opened = pa.BufferReader(content) if isinstance(content, bytes) else pa.OSFile(str(content))
        with opened, pq.ParquetFile(opened) as file:
            rows, width = file.metadata.num_rows, file.metadata.num_columns
            what = f"{source.name}: a table of {rows:,} × {width:,} cells"
            require_memory(_BYTES_PER_CELL * rows * width, what)
            arrow = file.read(use_threads=source.threads > 1)
        if not arrow.num_rows:
            raise InputError(f"{source.name}: the table has no rows")
        index = (arrow.schema.pandas_metadata or {}).get("index_columns", [])
        parts = [
            _part(*pair, index) for pair in zip(arrow.column_names, arrow.columns, strict=True)
        ]
    table = TypedTable(source.name, parts, arrow)
    table.format = "parquet"
    return table


def _part(name: str, column: Any, index: list[object]) -> tuple[Part, Declared | None]:
    types, kind = pa.types, column.type
    declared: Declared | None = "index" if name in index else None
    name = "" if name.startswith(_UNNAMED_INDEX) else name
    if types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind):
        numbers = column.cast(pa.string()).cast(pa.float64()) if types.is_decimal(kind) else column
        values = numbers.to_numpy()
        if types.is_floating(kind) or not loses_digits(values):
            return Numbers([name], values[:, None]), declared
    is_text = "string" in str(kind) or types.is_integer(kind) or types.is_decimal(kind)
    is_text &= not types.is_dictionary(kind)
    if types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType):
        column = pa.chunked_array([[*map(str, column.to_pylist())]])
    coded = column.dictionary_encode().combine_chunks()
    codes = coded.indices.cast(pa.int32()).fill_null(-1).to_numpy()
    texts = text_column(name, codes, coded.dictionary.to_pylist())
    return texts, declared or ("text" if is_text else "category")


def write(pieces: Iterable[tuple[Table, Edit]], stream: BinaryIO, *, several: bool) -> None:
    """`several` pieces must share their types, so none is narrowed to fit its values."""
    with ExitStack() as stack:
        writer = None
        for table, edit in pieces:
            arrow = _edited(table, edit, narrows=not several)
            writer = writer or stack.enter_context(pq.ParquetWriter(stream, arrow.schema))
            writer.write_table(arrow.cast(writer.schema) if several else arrow)


def _edited(table: Table, edit: Edit, *, narrows: bool) -> Any:
    if table.format != "parquet" or not isinstance(table, TypedTable):
        columns = [array for part in parts_of(table, edit, typed=True) for array in _arrays(part)]
        names = distinct_names(headings_of(table, edit), len(columns))
        return pa.table(columns, names=[*map(readable, names)])
    old = table.source if edit.rows is None else table.source.take(np.asarray(edit.rows))
    pairs = [pair for part in edit.before for pair in _added(part)]
    same = set()
    for columns_run, part in runs_of(table, edit):
        arrays = _arrays(part) if part else map(old.column, columns_run)
        for field, array in zip(map(old.field, columns_run), arrays, strict=True):
            array = _narrowed(array, field.type) if part and narrows else array
            if array.type == field.type:
                same.add(field.name)
            is_nullable = field.nullable or array.null_count > 0
            pairs.append((field.with_type(array.type).with_nullable(is_nullable), array))
    pairs += [pair for part in edit.after for pair in _added(part)]
    schema = pa.schema([field for field, _ in pairs], _metadata(old.schema, same))
    return pa.table([array for _, array in pairs], schema=schema)


def _added(part: Part) -> Iterator[tuple[Any, Any]]:
    for name, array in zip(names_of(part), _arrays(part), strict=True):
        yield pa.field(name, array.type), array


def _arrays(part: Part) -> Iterable[Any]:
    if isinstance(part, Texts):
        levels = pa.array([readable(level) or None for level in part.levels], pa.string())
        return [levels.take(part.codes)]
    has_blanks = part.values.dtype.kind == "f" and bool(np.isnan(part.values.sum()))
    return (pa.array(column, from_pandas=has_blanks) for column in by_columns(part.values).T)


def _narrowed(array: Any, kind: Any) -> Any:
    """In the column's old type, if that holds the new values exactly."""
    if array.type != kind and pa.types.is_floating(array.type) and "string" not in str(kind):
        with suppress(pa.ArrowException):
            exact = array.cast(pa.string()) if pa.types.is_decimal(kind) else array
            converted = exact.cast(kind)
            if pa.types.is_decimal(kind) or converted.cast(array.type).equals(array):
                return converted
    return array


def _metadata(schema: Any, same: set[str]) -> dict[bytes, bytes]:
    """pandas's notes, for the columns whose types are the `same` as before."""
    metadata = dict(schema.metadata or {})
    if notes := schema.pandas_metadata:
        notes["columns"] = [c for c in notes["columns"] if c.get("field_name", c["name"]) in same]
        notes["index_columns"] = [i for i in notes["index_columns"] if type(i) is dict or i in same]
        metadata[b"pandas"] = json.dumps(notes).encode()
    return metadata
