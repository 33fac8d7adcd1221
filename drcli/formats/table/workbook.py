"""xlsx, through openpyxl. A sheet is spelled out as CSV, so that one parser reads all tables."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any

import openpyxl

from drcli.binding.table import Cells, SplitError
from drcli.errors import InputError
from drcli.formats.room import Load, require_room
from drcli.formats.source import Source, damage_reported
from drcli.formats.table.dialect import likelier_mark
from drcli.formats.table.frame import find_frame
from drcli.formats.table.grid import Grid, encode, listed
from drcli.resources import require_memory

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
