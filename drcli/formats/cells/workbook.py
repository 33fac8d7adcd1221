"""Read a sheet of an xlsx or xlsm workbook.

openpyxl gives a formula or its value but never both, and does not open Strict OOXML. So the parts
are parsed here, and openpyxl tells what a number format means.
"""

import posixpath
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from decimal import Decimal
from functools import cached_property, partial
from typing import NamedTuple
from urllib.parse import unquote
from xml.etree.ElementTree import Element, iterparse, parse

from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format, is_timedelta_format
from openpyxl.utils.cell import column_index_from_string
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_excel

from drcli.binding.cells import Cells, encode, quoted
from drcli.errors import InputError
from drcli.formats.cells.body import find_table
from drcli.formats.cells.dialect import find_decimal, stated_decimal
from drcli.formats.cells.grid import Grid
from drcli.formats.source import Source, damage_reported
from drcli.resources import require_memory
from drcli.selection import Selection
from drcli.table import Kind, listed

MAX_ROWS, MAX_COLUMNS = 1_048_576, 16_384
GLANCE_ROWS = 200  # read to tell what a sheet holds
TYPES_PART = "[Content_Types].xml"
# A spreadsheet program refuses a workbook whose type is not that of its extension.
CONTENT_TYPES = {
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet.main+xml",
    "xlsm": "application/vnd.ms-excel.sheet.macroEnabled.main+xml",
}
_MEMORY_PER_XML_BYTE = 4
_TRUE = ("1", "true")
# A number with a point or a comma, stored as text.
_MARKED_TEXT = re.compile(r"\W{0,3}\d[\d ']*[.,][\d.,]*\d\W{0,2}")


class Sheet(NamedTuple):
    part: str
    is_visible: bool


class _Stored(str):
    """A number that the sheet stores as one, so that its decimal mark is not in doubt."""


@contextmanager
def open_workbook(source: Source) -> Iterator["Workbook"]:
    with (
        damage_reported(source.name, "workbook", zipfile.BadZipFile, SyntaxError),
        source.open() as stream,
        zipfile.ZipFile(stream) as archive,
    ):
        yield Workbook(source, archive)


class Workbook:
    def __init__(self, source: Source, archive: zipfile.ZipFile) -> None:
        self.source, self.archive = source, archive
        self.part = next(iter(self.related("", "officeDocument").values()), "")
        if not self.part.endswith(".xml") or not self._root(self.part).tag.endswith("workbook"):
            raise InputError(f"{source.name} is a zip but no xlsx workbook; save it as xlsx or CSV")
        self.root, parts = self._root(self.part), self.related(self.part, "worksheet")
        self.sheets = {
            sheet.attrib["name"]: Sheet(parts[value], sheet.get("state", "visible") == "visible")
            for sheet in self.root.iterfind("{*}sheets/{*}sheet")
            for key, value in sheet.items()
            if key.endswith("}id") and value in parts
        }

    def require_room(self, part: str) -> None:
        size = self.archive.getinfo(part).file_size
        require_memory(_MEMORY_PER_XML_BYTE * size, f"{self.source.name}: its part {part}")

    def _root(self, part: str) -> Element:
        self.require_room(part)
        with self.archive.open(part) as stream:
            return parse(stream).getroot()

    def related(self, part: str, kind: str) -> dict[str, str]:
        """The parts of one kind that `part` refers to, by the name of the reference."""
        folder, name = posixpath.split(part)
        listing = posixpath.join(folder, "_rels", f"{name}.rels")
        return {
            link.attrib["Id"]: posixpath.normpath(
                posixpath.join("/", folder, unquote(link.attrib["Target"]))
            ).lstrip("/")
            for link in (self._root(listing) if listing in self.archive.NameToInfo else ())
            if link.get("Type", "").endswith(f"/{kind}")
        }

    def _is_set(self, element: str, attribute: str) -> bool:
        return any(found.get(attribute) in _TRUE for found in self.root.iterfind("{*}" + element))

    @cached_property
    def _strings(self) -> list[str]:
        parts = self.related(self.part, "sharedStrings").values()
        return [_text_in(item) for part in parts for item in self._root(part).iterfind("{*}si")]

    @cached_property
    def number_formats(self) -> dict[str, str]:
        """By the number of a cell's style."""
        for part in self.related(self.part, "styles").values():
            root, codes = self._root(part), {str(n): code for n, code in BUILTIN_FORMATS.items()}
            for own in root.iterfind("{*}numFmts/{*}numFmt"):
                codes[own.attrib["numFmtId"]] = own.attrib["formatCode"]
            styles = enumerate(root.iterfind("{*}cellXfs/{*}xf"))
            return {str(at): codes.get(style.get("numFmtId", ""), "") for at, style in styles}
        return {}

    def _speller(self, code: str) -> Callable[[str], str]:
        """How a number of this format is spelled: in full, but with what the format says it is."""
        if is_date_format(code):
            epoch = MAC_EPOCH if self._is_set("workbookPr", "date1904") else WINDOWS_EPOCH
            convert = partial(from_excel, epoch=epoch, timedelta=is_timedelta_format(code))
            return partial(_date, convert)
        if is_percent_format(code):
            return lambda text: _Stored(f"{Decimal(_number(text)).scaleb(2):f}%")
        if re.fullmatch("00+", code):
            return lambda text: _Stored(_number(text).zfill(len(code)))
        if sign := re.search(r"[$€£¥%]", re.sub(r"\[\$(-\w+\])?|_.", "", code)):
            form = "{}%" if sign[0] == "%" else sign[0] + "{}"
            return lambda text: _Stored(form.format(_number(text)))
        return _number

    def grid(self, title: str, decimal: str | None = None, most_rows: int | None = None) -> Grid:
        part = self.sheets[title].part
        if most_rows is None:
            self.require_room(part)
        reader = _SheetReader(
            self._strings, {at: self._speller(code) for at, code in self.number_formats.items()}
        )
        rows_read = 0
        with self.archive.open(part) as stream:
            for _, element in iterparse(stream):
                rows_read += reader.take(element)
                if rows_read == most_rows:
                    break
        # Programs that cannot calculate store 0 for every formula, and ask for a calculation.
        if self._is_set("calcPr", "fullCalcOnLoad") and not reader.has_calculated:
            reader.uncalculated += reader.zero_formulas
        rows, name = reader.rows, f"{self.source.name}::{title}"
        if decimal is None and any(
            type(c) is str and _MARKED_TEXT.fullmatch(c) for row in rows for c in row
        ):
            whole = _cells(name, rows, lambda number: "" if "." in number else number, ".")
            decimal = find_decimal(whole, name, None, may_ask=most_rows is None)
        mark = decimal or "."
        cells = _cells(name, rows, lambda number: number.replace(".", mark), mark)
        return Grid(
            self.source,
            cells,
            title,
            may_hold_macros=CONTENT_TYPES["xlsm"].encode() in self.archive.read(TYPES_PART),
            hidden_lines=frozenset(reader.hidden_lines),
            hidden_columns=frozenset(reader.hidden_columns),
            uncalculated=reader.uncalculated,
        )


def is_percent_format(code: str) -> bool:
    """A sign in quotes is only shown, and does not multiply by 100."""
    return "%" in re.sub(r'"[^"]*"|[\\_].', "", code)


def _number(text: str) -> str:
    return _Stored(text if text.lstrip("-").isdigit() else repr(float(text)).removesuffix(".0"))


def _date(convert: Callable[[float], object], text: str) -> str:
    with suppress(OverflowError, ValueError):
        return str(convert(float(text))).removesuffix(" 00:00:00")
    return _number(text)


def _text_in(item: Element) -> str:
    """Of plain or rich text, without its phonetic guide."""
    text = "".join(run.text or "" for path in ("{*}t", "{*}r/{*}t") for run in item.iterfind(path))
    return re.sub("_x00([0-7][0-9A-Fa-f])_", lambda code: chr(int(code[1], 16)), text)


def column_of(reference: str) -> int:
    return int(column_index_from_string(reference.rstrip("0123456789"))) - 1


class _SheetReader:
    def __init__(self, strings: list[str], spellers: dict[str, Callable[[str], str]]) -> None:
        self._strings, self._spellers = strings, spellers
        self.rows: list[list[str]] = []
        self.hidden_lines: list[int] = []
        self.hidden_columns: set[int] = set()
        self.uncalculated: list[tuple[int, int]] = []
        self.zero_formulas: list[tuple[int, int]] = []
        self.has_calculated = False

    def take(self, element: Element) -> bool:
        """Says whether the element was a row."""
        if element.tag.endswith("}col") and element.get("hidden") in _TRUE:
            last = min(int(element.attrib["max"]), MAX_COLUMNS)
            self.hidden_columns.update(range(int(element.attrib["min"]) - 1, last))
        if not element.tag.endswith("main}row"):
            return False
        line = int(element.get("r", len(self.rows) + 1)) - 1
        if not len(self.rows) <= line < MAX_ROWS:
            raise ValueError(f"row {line + 1} is out of order, or past the last")
        self.rows += [[]] * (line - len(self.rows))
        self.rows.append(self._row(element, line))
        if element.get("hidden") in _TRUE:
            self.hidden_lines.append(line)
        element.clear()
        return True

    def _row(self, element: Element, line: int) -> list[str]:
        namespace, column = element.tag.removesuffix("row"), -1
        value_tag, formula_tag = namespace + "v", namespace + "f"
        texts: list[str] = []
        for cell in element:
            reference, kind = cell.get("r"), cell.get("t", "n")
            column = column_of(reference) if reference else column + 1
            text = cell.findtext(value_tag)
            if len(cell) and cell[0].tag == formula_tag:
                if text == "0":
                    self.zero_formulas.append((line, column))
                elif text or (text == "" and kind == "str"):
                    self.has_calculated = True
                else:
                    self.uncalculated.append((line, column))
            if kind == "inlineStr":
                text = "".join(map(_text_in, cell.iterfind(namespace + "is")))
            elif text and kind == "n":
                text = self._spellers.get(cell.get("s", "0"), _number)(text)
            elif text and kind == "s":
                text = self._strings[int(text)]
            elif text and kind == "b":
                text = str(text == "1")
            if text:
                if column < len(texts):
                    raise ValueError(f"cell {reference} is out of order")
                texts += [""] * (column - len(texts))
                texts.append(text)
        return texts


def _cells(name: str, rows: list[list[str]], spell: Callable[[str], str], decimal: str) -> Cells:
    height = max((at + 1 for at, row in enumerate(rows) if row), default=0)
    width = max(map(len, rows), default=0)
    require_memory(16 * width * height, name, "clear its far-off cells")
    lines = []
    for row in rows[:height]:
        texts = [spell(cell) if type(cell) is _Stored else cell and quoted(cell) for cell in row]
        lines.append("\t".join(texts + [""] * (width - len(row))) + "\n")
    return Cells(memoryview(encode("".join(lines))), "\t", decimal, name=name)


def read_grid(source: Source, selection: Selection, like: Grid | None) -> tuple[Grid, str | None]:
    """The sheet that the key starts with, else `like`'s or the only table; and the key's rest."""
    with open_workbook(source) as book:
        key, decimal = selection.key, stated_decimal(selection)
        title, _, rest = (key or "").partition("::")
        if title in book.sheets:
            key = rest or None
        elif like and like.sheet in book.sheets:
            title = like.sheet
        else:
            tables = [name for name, sheet in book.sheets.items() if sheet.is_visible]
            if len(tables) > 1:
                tables = [name for name in tables if _holds_table(book, name)] or tables
            if len(tables) != 1:
                raise InputError(
                    f"{source.name} has {len(tables)} sheets to choose from "
                    f"({listed(tables, 12)}); name one as {source.name}::SHEET"
                )
            title = tables[0]
        return book.grid(title, like.cells.decimal if like else decimal), key


def _holds_table(book: Workbook, title: str) -> bool:
    """A sheet of notes may hold a date or a version, but no columns of numbers."""
    grid = book.grid(title, most_rows=GLANCE_ROWS)
    try:
        counts = find_table(grid, Selection()).counts
    except InputError:
        counts = grid.counts
    numbers = counts[:, Kind.NONFINITE :].sum(axis=1)
    return bool(numbers[1:].sum() >= 2 or numbers.sum() > counts[:, Kind.TEXT].sum())
