"""xlsx, through openpyxl. A sheet is spelled out as CSV, so that one parser reads all tables."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from fractions import Fraction
from functools import partial
from itertools import chain
from typing import Any, BinaryIO

import numpy as np
import openpyxl
from openpyxl.cell import WriteOnlyCell

from drcli.arrays import Values
from drcli.binding.table import Cells, Kind, SplitError
from drcli.errors import InputError
from drcli.formats.convert import sole_matrix
from drcli.formats.document import Document, Replacement, Selection
from drcli.formats.room import Load, require_room
from drcli.formats.source import Source, damage_reported
from drcli.formats.table.dialect import likelier_mark
from drcli.formats.table.frame import find_frame
from drcli.formats.table.grid import Grid, encode, listed, shown
from drcli.formats.table.layout import Layout, find_layout, with_key_as_column
from drcli.formats.table.summary import copied_numbers, describe
from drcli.formats.table.writing import (
    Extract,
    FreshTable,
    TableMatrix,
    conversion_notes,
    layout_of,
    numbering_notes,
)
from drcli.resources import require_memory
from drcli.tensor import Tensor

MAX_ROWS, MAX_COLUMNS = 1_048_576, 16_384
GLANCE_ROWS = 200
LABEL_COLUMNS = 4  # where a number may be a code, shown with leading zeros
XML_BYTES_PER_CELL = 30
# Memory for each byte of XML: to read a sheet, and to hold the whole workbook for writing.
READING_FACTOR, HOLDING_FACTOR = 4, 14
UNWRITABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


@contextmanager
def _opened(source: Source, **options: bool) -> Iterator[Any]:
    # On a damaged part, openpyxl raises whatever its parsers and descriptors do.
    damage = (zipfile.BadZipFile, SyntaxError, AttributeError)
    with damage_reported(source.name, "workbook", *damage), source.open() as stream:
        with zipfile.ZipFile(stream) as archive:
            size = sum(part.file_size for part in archive.infolist())
            if not any("workbook" in name and name.endswith(".xml") for name in archive.namelist()):
                raise InputError(
                    f"{source.name} is a zip but no xlsx workbook; save it as xlsx or CSV"
                )
        if options.get("read_only"):
            shape = (size // XML_BYTES_PER_CELL // 8 + 1, 8)
            load = Load("xlsx", shape, None, labelled=True, kept=READING_FACTOR * size)
            require_room(source.name, load, READING_FACTOR * size, guessed=True)
        else:
            cure = "add --only, write CSV, or run the job with more memory"
            require_memory(HOLDING_FACTOR * size, f"{source.name}: the whole workbook", cure)
        with warnings.catch_warnings(action="ignore"):
            yield openpyxl.load_workbook(stream, **options)


def read_grid(source: Source, key: str | None, usual: str | None = None) -> tuple[Grid, str | None]:
    """The sheet that `key` starts with, else `usual` or the only table; and the rest of `key`."""
    with _opened(source, read_only=True, data_only=True) as book:
        sheets = {sheet.title: sheet for sheet in book.worksheets}
        title, _, rest = (key or "").partition("::")
        if title in sheets:
            return _spell_out(source.name, sheets[title]), rest or None
        if usual in sheets:
            return _spell_out(source.name, sheets[usual]), key
        tables = [name for name, sheet in sheets.items() if sheet.sheet_state == "visible"]
        if len(tables) > 1:
            tables = [name for name in tables if _holds_table(source.name, sheets[name])] or tables
        if len(tables) != 1:
            raise InputError(
                f"{source.name} has {len(tables)} sheets to choose from ({listed(tables, 12)}); "
                f"name one as {source.name}::SHEET"
            )
        return _spell_out(source.name, sheets[tables[0]]), key


def sheet_titles(source: Source) -> list[str]:
    with _opened(source, read_only=True) as book:
        return list(book.sheetnames)


def _holds_table(name: str, sheet: Any) -> bool:
    """A sheet of notes may hold a date or a version, but no columns of numbers."""
    try:
        frame = find_frame(_spell_out(name, sheet, GLANCE_ROWS), columns_given=True)
    except InputError:
        return False
    return bool(frame.numbers[1:].sum() >= 2 or frame.numbers.sum() > frame.texts.sum())


def _spell_out(name: str, sheet: Any, max_row: int | None = None) -> Grid:
    sheet.reset_dimensions()  # some programs state wrong ones
    text = io.StringIO()
    writer = csv.writer(text)
    rows: list[list[object]] = []
    for row in sheet.iter_rows(max_row=max_row):
        if len(rows) == MAX_ROWS:
            raise InputError(f"{name} has more rows than a sheet may; save it again")
        values = [
            *map(_padded, row[:LABEL_COLUMNS]),
            *(_plain(c.value) for c in row[LABEL_COLUMNS:]),
        ]
        while values and values[-1] is None:
            values.pop()
        rows.append(values)
    while rows and not rows[-1]:
        rows.pop()
    width = max(map(len, rows), default=0)
    require_memory(16 * width * len(rows), f"{name}::{sheet.title}", "clear its far-off cells")
    writer.writerows(row + [None] * (width - len(row)) for row in rows)
    try:
        cells = Cells(memoryview(encode(text.getvalue())), ",", ".")
    except SplitError as error:
        raise InputError(f"{name}::{sheet.title}: a row {error}") from None
    # Numbers that are stored as text may have a decimal comma.
    if likelier_mark(cells) == "," and not any(float in map(type, row) for row in rows):
        cells.read_numbers(",")
    return Grid(name, cells, sheet.title)


def _padded(cell: Any) -> object:
    value = _plain(cell.value)
    if type(value) is int and re.fullmatch("00+", cell.number_format):
        return str(value).zfill(len(cell.number_format))
    return value


def _plain(value: object) -> object:
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return int(value)
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    return value


def read(source: Source, selection: Selection) -> Document:
    grid, column = read_grid(source, selection.key)
    layout, matrix = find_layout(
        grid, with_key_as_column(source.name, replace(selection, key=column))
    )
    matrices = [TableMatrix(**vars(matrix), layout=layout)]
    return Document(
        source.name, "xlsx", matrices, describe(layout), partial(_rewrite, source, layout)
    )


def _rewrite(
    source: Source, layout: Layout, replacement: Replacement, stream: BinaryIO
) -> list[str]:
    (values,), step = replacement.values, replacement.step
    if replacement.only:
        _write_extract(layout, Extract.of_data(layout), values, step, stream)
        return []
    with _opened(source, rich_text=True) as book:
        sheet = book[layout.grid.sheet]
    columns = (layout.columns + 1).tolist()
    for line, row in zip(layout.frame.body.tolist(), layout.published(values, step), strict=True):
        for column, value in zip(columns, row.tolist(), strict=True):
            if value == value:
                sheet.cell(line + 1, column).value = value + 0
    _freeze_labels(layout, sheet)
    notes = [*copied_numbers(layout), *_notes_on_the_rest(source, book, sheet)]
    book.save(stream)
    return notes


def _freeze_labels(layout: Layout, sheet: Any) -> None:
    """openpyxl keeps a formula but not its result, and a table must be readable without Excel."""
    frame, grid = layout.frame, layout.grid
    places = chain(
        ((line, column) for line in frame.header for column in range(grid.width)),
        ((line, column) for line in frame.body.tolist() for column in layout.labels),
    )
    for line, column in places:
        cell = sheet.cell(line + 1, column + 1)
        if cell.data_type == "f" and grid.kinds[line, column] != Kind.EMPTY:
            _fill(cell, _as_stored(grid, line, column, grid.text(line, column)))


def _notes_on_the_rest(source: Source, book: Any, own: Any) -> list[str]:
    kinds = {
        sheet.title: {cell.data_type for cell in sheet._cells.values() if cell.value is not None}
        for sheet in book.worksheets
    }
    copied = [f"sheet {title}" for title in kinds if title != own.title and "n" in kinds[title]]
    with source.open() as stream, zipfile.ZipFile(stream) as archive:
        parts = " ".join(archive.namelist())
    caches = {"/charts/": "charts", "/pivotCache/": "pivot tables", "/externalLinks/": "links"}
    copied += [f"numbers stored in {what}" for folder, what in caches.items() if folder in parts]
    notes = [f"copied unrounded: {listed(copied)} (--only leaves them out)"] if copied else []
    if any("f" in found for found in kinds.values()):
        notes.append("other formulas are kept, and have no values until a spreadsheet opens them")
    return notes


def write(matrices: Sequence[Tensor], step: Fraction, stream: BinaryIO) -> list[str]:
    matrix = sole_matrix(matrices, "xlsx")
    if layout := layout_of(matrix):
        extract = Extract.with_totals(layout)
        _write_extract(layout, extract, matrix.values, step, stream)
        return conversion_notes(layout, extract)
    table = FreshTable.of(matrix, step)
    height, width = table.values.shape
    _require_room(height + (table.header is not None), width + len(table.labels))
    labels = [
        codes.tolist() if texts is None else np.array([*map(str, texts)], object)[codes].tolist()
        for codes, texts in table.labels
    ]
    rows = (
        [*(column[at] for column in labels), *row.astype(float).tolist()]
        for at, row in enumerate(table.values)
    )
    _save(chain([[*map(str, table.header)]] if table.header else [], rows), "Sheet1", stream)
    return numbering_notes(table)


def _write_extract(
    layout: Layout, extract: Extract, values: Values, step: Fraction, stream: BinaryIO
) -> None:
    frame, grid = layout.frame, layout.grid
    _require_room(len(extract.header) + len(extract.rows), len(extract.columns))
    new = layout.published(values, step)
    slots = {column: slot for slot, column in enumerate(layout.columns.tolist())}

    def row(line: int, numbers: list[float] | None, shift: int = 0) -> Iterator[object]:
        for column in (extract.columns - shift).tolist():
            if numbers and column in slots and (value := numbers[slots[column]]) == value:
                yield value + 0
            elif 0 <= column < grid.width:
                yield _as_stored(grid, line, column, grid.text(line, column))
            else:
                yield None

    header = (row(line, None, frame.shift) for line in extract.header)
    body = (row(frame.body[at], new[at].tolist()) for at in extract.rows)
    _save(chain(header, body), grid.sheet or "Sheet1", stream)


def save_grid(grid: Grid, title: str, stream: BinaryIO) -> None:
    _require_room(*grid.kinds.shape)
    columns = np.arange(grid.width)

    def row(line: int) -> Iterator[object]:
        for column, text in enumerate(grid.texts(line, columns)):
            kind = grid.kinds[line, column]
            is_number = kind >= Kind.PLAIN or (kind == Kind.INTEGER and text.startswith("-"))
            yield grid.values[line, column] if is_number else _as_stored(grid, line, column, text)

    _save(map(row, range(len(grid.kinds))), title, stream)


def _as_stored(grid: Grid, line: int, column: int, text: str) -> object:
    """A label is text, unless a spreadsheet would show its number the same way."""
    plain = grid.kinds[line, column] == Kind.INTEGER and text.isdigit() and len(text) < 12
    return int(text) if plain else text or None


def _require_room(rows: int, columns: int) -> None:
    if rows > MAX_ROWS or columns > MAX_COLUMNS:
        raise InputError(
            f"a sheet holds {MAX_ROWS:,} rows and {MAX_COLUMNS:,} columns, and this table has "
            f"{rows:,} and {columns:,}; write CSV"
        )


def _fill(cell: Any, value: object) -> Any:
    if isinstance(value, str) and UNWRITABLE.search(value):
        raise InputError(
            f"xlsx cannot hold the label {shown(value)!r}, which has a control character or is "
            "not UTF-8; save the input as CSV UTF-8, or write CSV"
        )
    cell.value = value
    if isinstance(value, str):
        cell.data_type = "s"  # even if it starts with = or #
    return cell


def _save(rows: Iterable[Iterable[object]], title: str, stream: BinaryIO) -> None:
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet(title)
    try:
        for row in rows:
            sheet.append([_fill(WriteOnlyCell(sheet), v) if type(v) is str else v for v in row])
    except BaseException:
        sheet.close()  # or its half-written XML complains when it is collected
        raise
    book.save(stream)
