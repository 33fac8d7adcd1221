"""Write a fresh workbook of one sheet, straight into its zip: no part of it waits in TMPDIR."""

import math
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from typing import BinaryIO
from xml.sax.saxutils import escape, quoteattr

import numpy as np
from openpyxl.utils.cell import get_column_letter

from drcli.edits import headings_of, kept_columns, kept_rows, names_of, parts_of
from drcli.errors import InputError
from drcli.formats.cells.grid import UNIT, GridTable
from drcli.formats.cells.workbook import CONTENT_TYPES, MAX_COLUMNS, MAX_ROWS, TYPES_PART
from drcli.labels import readable
from drcli.table import (
    LARGEST_EXACT,
    Edit,
    Kind,
    Numbers,
    Part,
    Table,
    Texts,
    as_printed,
    rows_of,
    shown,
)

_MOST_CHARACTERS = 32_767
_CELLS_AT_ONCE = 1 << 16
_UNWRITABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_SCHEMAS = "http://schemas.openxmlformats.org"
_MAIN = f'xmlns="{_SCHEMAS}/spreadsheetml/2006/main"'
_LINKS = f"{_SCHEMAS}/officeDocument/2006/relationships"
_SHEET_TYPES = "application/vnd.openxmlformats-officedocument.spreadsheetml"


def text_cell(text: str) -> str:
    """The rest of a cell's element after its attributes. Text stays text, even after = or #."""
    if _UNWRITABLE.search(text) or len(text) > _MOST_CHARACTERS:
        raise InputError(
            f"xlsx cannot hold the label {shown(text)!r}, which has a control character, is too "
            "long or is not UTF-8; save the input as CSV UTF-8, or write CSV"
        )
    escaped = escape(re.sub("_(?=x[0-9A-Fa-f]{4}_)", "_x005F_", text), {"\r": "&#13;"})
    return f' t="inlineStr"><is><t xml:space="preserve">{escaped}</t></is></c>'


def number_cell(value: float, *, is_percent: bool = False) -> str:
    """As `text_cell`, for a number. NaN is a blank."""
    if not math.isfinite(value):
        return "/>" if math.isnan(value) else text_cell(str(value))
    value += 0  # turns -0.0 into 0.0
    text = f"{Decimal(repr(value)).scaleb(-2):f}" if is_percent else repr(value)
    return f"><v>{text.removesuffix('.0')}</v></c>"


def _label_cell(text: str) -> str:
    """A label is text, unless a spreadsheet would show its number the same way."""
    if re.fullmatch("0|[1-9][0-9]{0,10}", text):
        return number_cell(int(text))
    return text_cell(text) if text else "/>"


class _Sheet:
    def __init__(self) -> None:
        self.height = 0
        self.formats: dict[str, int] = {}  # each number format's style

    def lines(self, table: Table, edit: Edit, *, has_header: bool) -> Iterator[str]:
        parts = parts_of(table, edit, typed=True)
        width = len(names_of(*parts))
        headings = headings_of(table, edit) if has_header else []
        height = table.height if edit.rows is None else len(edit.rows)
        if self.height + len(headings) + height > MAX_ROWS or width > MAX_COLUMNS:
            raise InputError(
                f"a sheet holds {MAX_ROWS:,} rows and {MAX_COLUMNS:,} columns, and this table has "
                f"{self.height + len(headings) + height:,} and {width:,}; write CSV"
            )
        is_hidden = np.zeros(height, bool)
        if isinstance(table, GridTable):
            is_hidden = np.isin(table.body[kept_rows(edit)], list(table.grid.hidden_lines))
        if has_header:
            yield f"<worksheet {_MAIN}>{_hidden_columns(table, edit)}<sheetData>"
        letters = [get_column_letter(column + 1) for column in range(width)]
        for names in headings:
            yield self._row(letters, map(_label_cell, names), is_hidden=False)
        levels = [self._levels(part) if isinstance(part, Texts) else [] for part in parts]
        size = _CELLS_AT_ONCE // max(1, width) + 1
        for top in range(0, height, size):
            rows = slice(top, top + size)
            pairs = zip(parts, levels, strict=True)
            columns = [c for part, cells in pairs for c in _columns(rows_of(part, rows), cells)]
            cells = zip(zip(*columns, strict=True), is_hidden[rows].tolist(), strict=True)
            yield "".join([self._row(letters, row, is_hidden=hidden) for row, hidden in cells])

    def _row(self, letters: Sequence[str], cells: Iterable[str], *, is_hidden: bool) -> str:
        number = self.height = self.height + 1
        pairs = zip(letters, cells, strict=True)
        inside = "".join(
            [f'<c r="{letter}{number}"{cell}' for letter, cell in pairs if cell != "/>"]
        )
        hidden = ' hidden="1"' if is_hidden else ""
        return f'<row r="{number}"{hidden}>{inside}</row>'

    def _levels(self, texts: Texts) -> list[str]:
        if texts.parsed is None:
            return [*map(_label_cell, texts.levels)]
        cells = []
        for text, kind, value in zip(texts.levels, *texts.parsed, strict=True):
            if kind not in (Kind.INTEGER, Kind.DECIMAL):
                cells.append(_label_cell(text))
            elif unit := UNIT.search(text):
                fraction = re.search(r"[.,](\d+)\D*$", text) if kind == Kind.DECIMAL else None
                digits = "0." + "0" * len(fraction[1]) if fraction else "0"
                code = f"{digits}%" if unit[0] == "%" else f'"{readable(unit[0])}"{digits}'
                style = self.formats.setdefault(code, len(self.formats) + 1)
                cells.append(f' s="{style}"' + number_cell(float(value), is_percent=unit[0] == "%"))
            else:
                cells.append(number_cell(float(value)))
        return cells


def _columns(part: Part, levels: Sequence[str]) -> list[list[str]]:
    if not isinstance(part, Numbers):
        return [[levels[code] for code in part.codes.tolist()]]
    if part.values.dtype.kind not in "iu":
        return [[*map(number_cell, column)] for column in as_printed(part.values).T.tolist()]
    # A spreadsheet's numbers are float64, so a longer integer is exact only as text.
    return [
        [number_cell(n) if abs(n) <= LARGEST_EXACT else text_cell(str(n)) for n in column]
        for column in part.values.T.tolist()
    ]


def _hidden_columns(table: Table, edit: Edit) -> str:
    hidden = table.grid.hidden_columns if isinstance(table, GridTable) else frozenset()
    first = 1 + len(names_of(*edit.before))
    kept = enumerate(kept_columns(table, edit).tolist(), first)
    cols = [f'<col min="{at}" max="{at}" width="9" hidden="1"/>' for at, c in kept if c in hidden]
    return f"<cols>{''.join(cols)}</cols>" if cols else ""


def write(
    pieces: Iterable[tuple[Table, Edit]], format: str, stream: BinaryIO, title: str | None
) -> None:
    sheet = _Sheet()
    with zipfile.ZipFile(stream, "w") as archive:
        # Readers tell a workbook from other zips by its first part.
        archive.writestr(new_part(TYPES_PART), _content_types(CONTENT_TYPES[format]))
        with archive.open(new_part("xl/worksheets/sheet1.xml"), "w") as part:
            size = 0
            for at, (table, edit) in enumerate(pieces):
                title = title or (table.grid.sheet if isinstance(table, GridTable) else None)
                for text in sheet.lines(table, edit, has_header=not at):
                    size += part.write(text.encode())
                    if size > 0.9 * zipfile.ZIP64_LIMIT:
                        raise InputError("this table is too large for a sheet; write CSV")
            part.write(b"</sheetData></worksheet>")
        for name, text in _other_parts(title or "Sheet1", list(sheet.formats)).items():
            archive.writestr(new_part(name), text)


def new_part(name: str) -> zipfile.ZipInfo:
    """Without the time of day, so that one seed gives the same bytes."""
    part = zipfile.ZipInfo(name)
    part.compress_type = zipfile.ZIP_DEFLATED
    return part


def _content_types(workbook_type: str) -> str:
    return (
        f'<Types xmlns="{_SCHEMAS}/package/2006/content-types"><Default Extension="rels" '
        'ContentType="application/vnd.openxmlformats-package.relationships+xml"/>'
        '<Default Extension="xml" ContentType="application/xml"/>'
        f'<Override PartName="/xl/workbook.xml" ContentType="{workbook_type}"/>'
        f'<Override PartName="/xl/styles.xml" ContentType="{_SHEET_TYPES}.styles+xml"/>'
        '<Override PartName="/xl/worksheets/sheet1.xml" '
        f'ContentType="{_SHEET_TYPES}.worksheet+xml"/></Types>'
    )


def _links(**targets: str) -> str:
    links = "".join(
        f'<Relationship Id="rId{at}" Type="{_LINKS}/{kind}" Target="{target}"/>'
        for at, (kind, target) in enumerate(targets.items(), 1)
    )
    return f'<Relationships xmlns="{_SCHEMAS}/package/2006/relationships">{links}</Relationships>'


def _other_parts(title: str, formats: Sequence[str]) -> dict[str, str]:
    own = list(enumerate(formats, 164))  # the lower numbers are built in
    codes = "".join(f'<numFmt numFmtId="{at}" formatCode={quoteattr(code)}/>' for at, code in own)
    styles = "".join(f'<xf numFmtId="{at}" xfId="0" applyNumberFormat="1"/>' for at, _ in own)
    return {
        "_rels/.rels": _links(officeDocument="xl/workbook.xml"),
        "xl/_rels/workbook.xml.rels": _links(
            worksheet="worksheets/sheet1.xml", styles="styles.xml"
        ),
        "xl/workbook.xml": f'<workbook {_MAIN} xmlns:r="{_LINKS}"><sheets>'
        f'<sheet name={quoteattr(title)} sheetId="1" r:id="rId1"/></sheets></workbook>',
        "xl/styles.xml": f"<styleSheet {_MAIN}>{codes and f'<numFmts>{codes}</numFmts>'}"
        '<fonts><font><sz val="11"/><name val="Calibri"/></font></fonts>'
        '<fills><fill><patternFill patternType="none"/></fill>'
        '<fill><patternFill patternType="gray125"/></fill></fills><borders><border/></borders>'
        f'<cellStyleXfs><xf/></cellStyleXfs><cellXfs><xf xfId="0"/>{styles}</cellXfs>'
        '<cellStyles><cellStyle name="Normal" xfId="0" builtinId="0"/></cellStyles></styleSheet>',
    }
