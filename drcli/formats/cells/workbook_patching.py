"""Write a workbook again with some cells changed. Its parts are copied, so nothing is lost.

What would give the old numbers back goes: the stored results of formulas, the caches of charts and
pivot tables, texts that no cell shows any more, and the thumbnail.
"""

import re
import zipfile
from collections.abc import Iterator
from functools import lru_cache
from html import unescape
from itertools import count
from typing import BinaryIO
from xml.sax.saxutils import escape

import numpy as np
from openpyxl.formula.translate import Translator
from openpyxl.utils.cell import get_column_letter, range_boundaries

from drcli.binding.cells import UNCHANGED
from drcli.edits import changed_cells
from drcli.errors import QuestionError, Reading
from drcli.formats.cells.grid import UNIT, GridTable
from drcli.formats.cells.workbook import (
    CONTENT_TYPES,
    GLANCE_ROWS,
    TYPES_PART,
    Workbook,
    column_of,
    is_percent_format,
    open_workbook,
)
from drcli.formats.cells.workbook_writing import new_part, number_cell, text_cell
from drcli.table import Edit, Kind, as_printed, listed, spelled, unit_around


def _element(name: str) -> re.Pattern[str]:
    """Its groups are the prefix of the namespace, the attributes, and the content if it has any."""
    return re.compile(rf"<(\w+:|){name}(\s[^>]*?|)(?:/>|>(.*?)</\1{name}>)", re.DOTALL)


_ROW, _CELL, _FORMULA = map(_element, ("row", "c", "f"))
_PLACE = re.compile(r"""\sr\s*=\s*["']([^"']*)["']""")
_NUMBER_ITEM = re.compile(r'(<(?:\w+:)?[ns]\s+v=)"\W{0,3}\d[\d.,eE+-]*\W{0,2}"')
_DROPPED = r"[^\"']*(?:calcChain\.xml|docProps/thumbnail\.\w+)"
# Folders of the zip that can hold old values, and what users call them.
_UNSEEN = {
    "externalLinks/": "links to other workbooks",
    "embeddings/": "embedded objects",
    "model/": "the data model",
    "revisions/": "tracked changes",
}
_STYLES = 4096  # but for their places, the cells of a sheet have few different attributes
_ONLY = [Reading("the table alone will do", {"only": True})]


@lru_cache(maxsize=_STYLES)
def _attribute(attributes: str, name: str) -> str:
    found = re.search(rf"""\s{name}\s*=\s*["']([^"']*)""", attributes)
    return found[1] if found else ""


def _is_number(attributes: str) -> bool:
    return _attribute(attributes, "t") in ("", "n")


def _without(attributes: str, names: str) -> str:
    return re.sub(rf"""\s(?:{names})\s*=\s*["'][^"']*["']""", "", attributes)


@lru_cache(maxsize=_STYLES)
def _untyped(attributes: str) -> str:
    return _without(attributes, "t|cm|vm")


def patch(
    table: GridTable, edit: Edit, format: str, stream: BinaryIO
) -> tuple[list[str], list[str]]:
    """Returns what was copied unrounded, and other notes for the summary."""
    with open_workbook(table.grid.source) as book:
        if format == "xlsx" and book.related(book.part, "vbaProject"):
            problem = f"{book.source.name} has macros, which xlsx cannot hold; write .xlsm instead"
            raise QuestionError(problem, _ONLY)
        patcher = _Patcher(book, table, edit)
        new = {sheet.part: patcher.sheet(title) for title, sheet in book.sheets.items()}
        copied = _other_sheets(book, table)
        names = book.archive.namelist()
        _require_nothing_unseen(book)
        for part in book.related(book.part, "sharedStrings").values():
            new[part] = _without_unused(_text(book, part), " ".join(new.values()))
        for name in names:
            if name not in new and (text := _without_caches(book, name)):
                new[name] = text
        new[TYPES_PART] = new[TYPES_PART].replace(
            CONTENT_TYPES[table.grid.format], CONTENT_TYPES[format]
        )
        contents = {name: book.archive.read(name) for name in names if name not in new}
    with zipfile.ZipFile(stream, "w") as archive:
        for name in dict.fromkeys(names):
            if not re.fullmatch(_DROPPED, name):
                archive.writestr(new_part(name), new[name] if name in new else contents[name])
    stale = "other formulas are kept, and have no values until a spreadsheet opens them"
    return copied, [stale] if patcher.keeps_formulas else []


def _text(book: Workbook, part: str) -> str:
    book.require_room(part)
    content = book.archive.read(part)
    if b"\0" in content[:4]:
        raise QuestionError(f"{book.source.name} has parts in UTF-16, which cannot be kept", _ONLY)
    return content.decode()


def _require_nothing_unseen(book: Workbook) -> None:
    """These parts can hold copies of the old values, which no sheet shows."""
    names = " ".join(book.archive.namelist())
    if unseen := [what for folder, what in _UNSEEN.items() if f"/{folder}" in names]:
        raise QuestionError(
            f"{book.source.name} has {listed(unseen)}, whose numbers would be published unrounded "
            "and unseen; remove them, or leave them out",
            _ONLY,
        )


def _other_sheets(book: Workbook, table: GridTable) -> list[str]:
    """Name the other sheets that hold numbers, for the summary. Hidden ones are a question."""
    titles = [
        title
        for title in book.sheets
        if title != table.grid.sheet
        and any(
            book.grid(title, ".", most_rows).counts[:, Kind.NONFINITE :].any()
            for most_rows in (GLANCE_ROWS, None)
        )
    ]
    if hidden := [title for title in titles if not book.sheets[title].is_visible]:
        raise QuestionError(
            f"{book.source.name} has numbers on the hidden sheet {listed(hidden)}, which would be "
            "published unrounded and unseen; delete it or show it, or leave it out",
            _ONLY,
        )
    return [f"sheet {listed(titles)}"] if titles else []


class _Patcher:
    def __init__(self, book: Workbook, table: GridTable, edit: Edit) -> None:
        self._book, self._table = book, table
        self._rows = {line: row for row, line in enumerate(table.body.tolist())}
        self._values = np.full((table.height, table.width), UNCHANGED)
        self._decimals = np.zeros(table.width, int)
        for change in edit.changes:
            where = changed_cells(table, change)
            self._values[:, change.columns] = np.where(where, as_printed(change.values), UNCHANGED)
            self._decimals[change.columns] = change.decimals
        self._percent_styles = {
            s for s, code in book.number_formats.items() if is_percent_format(code)
        }
        self._frozen: dict[str, Translator] = {}  # shared formulas whose first cell is a value now
        self.keeps_formulas = False

    def sheet(self, title: str) -> str:
        """A sheet's new XML."""
        part, is_own = self._book.sheets[title].part, title == self._table.grid.sheet
        text, pivots = _text(self._book, part), list(self._pivot_ranges(part))
        if not is_own and not pivots and not _FORMULA.search(text):
            return text
        line = -1
        self._frozen = {}

        def patched(row: re.Match[str]) -> str:
            nonlocal line
            line = int(_attribute(row[2], "r") or line + 2) - 1
            cleared = [
                range(left - 1, right)
                for left, top, right, bottom in pivots
                if top - 1 <= line < bottom
            ]
            cells = self._cells(row, line, cleared, is_own=is_own)
            return f"<{row[1]}row{_without(row[2], 'spans')}>{cells}</{row[1]}row>"

        return _ROW.sub(patched, text)

    def _pivot_ranges(self, part: str) -> Iterator[tuple[int, int, int, int]]:
        for pivot in self._book.related(part, "pivotTable").values():
            for location in _element("location").finditer(_text(self._book, pivot)):
                yield range_boundaries(_attribute(location[2], "ref"))

    def _cells(self, row: re.Match[str], line: int, cleared: list[range], *, is_own: bool) -> str:
        prefix, column = row[1], -1
        at = self._rows.get(line) if is_own else None
        is_inside = is_own and (at is not None or line in self._table.header)
        cells: dict[int, tuple[str, str]] = {}  # the attributes but the place, and the content
        for cell in _CELL.finditer(row[3] or ""):
            reference = _PLACE.search(cell[2])
            column = column_of(reference[1]) if reference and reference[1] else column + 1
            attributes, content = _PLACE.sub("", cell[2]), cell[3] or ""
            if formula := _FORMULA.search(content):
                place = f"{get_column_letter(column + 1)}{line + 1}"
                if is_inside and column < self._table.width:
                    self._freeze(formula, place)
                    attributes, content = _without(attributes, "cm"), _FORMULA.sub("", content)
                else:
                    attributes, content = _without(attributes, "t|vm"), self._kept(formula, place)
            elif cleared and any(column in span for span in cleared) and _is_number(attributes):
                content = ""
            cells[column] = attributes, f">{content}</{prefix}c>" if content else "/>"
        if at is not None:
            for column in np.flatnonzero(self._values[at] != UNCHANGED).tolist():
                old = cells.get(column, ("", ""))[0]
                new = self._new_cell(at, column, old)
                new = re.sub("(</?)", rf"\1{prefix}", new) if prefix else new
                cells[column] = _untyped(old), new
        return "".join(
            f'<{prefix}c r="{get_column_letter(column + 1)}{line + 1}"{attributes}{rest}'
            for column, (attributes, rest) in sorted(cells.items())
        )

    def _new_cell(self, row: int, column: int, attributes: str) -> str:
        value, table = float(self._values[row, column]), self._table
        if not _is_number(attributes) and value == value:
            text = table.text(row, column)
            if UNIT.search(text):
                return text_cell(
                    spelled(value, unit_around(text), self._decimals[column], table.decimal)
                )
        return number_cell(value, is_percent=_attribute(attributes, "s") in self._percent_styles)

    def _freeze(self, formula: re.Match[str], place: str) -> None:
        if _attribute(formula[2], "t") == "shared" and formula[3]:
            self._frozen[_attribute(formula[2], "si")] = Translator(
                f"={unescape(formula[3])}", place
            )

    def _kept(self, formula: re.Match[str], place: str) -> str:
        self.keeps_formulas = True
        if first := self._frozen.get(_attribute(formula[2], "si")):
            return f"<{formula[1]}f>{escape(first.translate_formula(place)[1:])}</{formula[1]}f>"
        return formula[0]


def _without_unused(strings: str, sheets: str) -> str:
    """Blank the shared strings that no cell uses: they may be old numbers stored as text."""
    cells = re.finditer(r"""\st\s*=\s*["']s["'][^>]*>\s*<(?:\w+:)?v[^>]*>\s*(\d+)""", sheets)
    used, places = {int(cell[1]) for cell in cells}, count()
    return _element("si").sub(
        lambda item: (
            item[0] if next(places) in used else f"<{item[1]}si><{item[1]}t/></{item[1]}si>"
        ),
        strings,
    )


def _without_caches(book: Workbook, name: str) -> str | None:
    """A part's new text. None if it is to be copied."""
    if name.endswith(".rels") or name == TYPES_PART:
        return re.sub(rf"""<[^<>]*["']{_DROPPED}["'][^<>]*/>""", "", _text(book, name))
    if name == book.part:
        return _element("calcPr").sub(
            lambda old: f'<{old[1]}calcPr{_without(old[2], "fullCalcOnLoad")} fullCalcOnLoad="1"/>',
            _text(book, name),
        )
    if re.search(r"/charts/chart[^/]*\.xml$", name):
        text = _element("(?:num|dlblRange)Cache").sub("", _text(book, name))
        return _element("numDim").sub(lambda numbers: _element("lvl").sub("", numbers[0]), text)
    if re.search(r"/pivotCacheRecords[^/]*\.xml$", name):
        root = _element("pivotCacheRecords")
        return root.sub(
            lambda old: f"<{old[1]}pivotCacheRecords{_without(old[2], 'count')}/>",
            _text(book, name),
        )
    if re.search(r"/pivotCacheDefinition[^/]*\.xml$", name):
        # Pivot tables refer to the items by position, so each is replaced and none removed.
        text = _without(_text(book, name), "minValue|maxValue|recordCount|refreshOnLoad")
        numbers = count()
        text = _NUMBER_ITEM.sub(lambda item: f'{item[1]}"{next(numbers)}"', text)
        return re.sub(r"<(\w+:)?pivotCacheDefinition\b", r'\g<0> refreshOnLoad="1"', text, count=1)
    return None
