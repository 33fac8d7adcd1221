"""Write CSV and TSV: a file's own lines with some cells changed, or fresh ones."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import BinaryIO

import numpy as np

from drcli.arrays import Array
from drcli.binding.cells import UNCHANGED, LineWriter, encode, quoted
from drcli.edits import changed_cells, headings_of, kept_columns, kept_rows, names_of, parts_of
from drcli.formats.cells.grid import GridTable
from drcli.table import Edit, Part, Table, Texts, as_printed, inert

_Text = Iterator[bytes | memoryview]


def write(pieces: Iterable[tuple[Table, Edit]], format: str, stream: BinaryIO) -> None:
    """The first piece gives the header."""
    is_open = False  # whether the last line lacks its end
    for at, (table, edit) in enumerate(pieces):
        encoding = None
        if isinstance(table, GridTable) and table.format == format:
            encoding = table.grid.source.wide_encoding
            text = _own_lines(table, edit, has_header=not at)
        else:
            text = _fresh_lines(table, edit, "\t" if format == "tsv" else ",", has_header=not at)
        opening = b"\n" if is_open else b""
        if isinstance(table, GridTable) and not at:
            opening = table.grid.byte_order_mark
        for chunks in ([opening], text):
            for chunk in filter(len, chunks):
                stream.write(str(chunk, "utf-8").encode(encoding) if encoding else chunk)
                is_open = chunk[-1] not in b"\r\n"


def _cells(texts: Iterable[str], delimiter: str) -> list[str]:
    special = re.compile(f'["\r\n{re.escape(delimiter)}]' + ("|\t|^$" if delimiter == " " else ""))
    return [quoted(text) if special.search(text) else text for text in map(inert, texts)]


def _quoted_parts(parts: Sequence[Part], delimiter: str) -> list[Part]:
    return [
        replace(part, levels=_cells(part.levels, delimiter)) if isinstance(part, Texts) else part
        for part in parts
    ]


def _fresh_lines(table: Table, edit: Edit, delimiter: str, *, has_header: bool) -> _Text:
    for cells in headings_of(table, edit) if has_header else ():
        yield encode(delimiter.join(_cells(cells, delimiter)) + "\n")
    parts = _quoted_parts(parts_of(table, edit, typed=False), delimiter)
    writer = LineWriter(parts, delimiter, table.decimal)
    height = table.height if edit.rows is None else len(edit.rows)
    yield from map(writer.lines, writer.chunks(height))


def _own_lines(table: GridTable, edit: Edit, *, has_header: bool) -> _Text:
    cells, starts = table.grid.cells, table.grid.cells.line_starts
    position = 0  # the first line that is still to be copied
    if has_header:
        header = table.header or table.body[:1]
        for line, text in zip(header, _header_lines(table, edit), strict=False):
            if not edit.only:
                yield cells.text[starts[position] : starts[line]]
            yield text
            position = line + bool(table.header)
    if not edit.only:
        yield cells.text[starts[position] : starts[table.body[0]]]
    yield from _body_lines(table, edit)
    if not edit.only:
        yield cells.text[starts[table.body[-1] + 1] :]


def _header_lines(table: GridTable, edit: Edit) -> _Text:
    cells, starts = table.grid.cells, table.grid.cells.line_starts
    kept, delimiter = kept_columns(table, edit), cells.delimiter
    old_lines = [cells.text[starts[line] : starts[line + 1]] for line in table.header]
    if len(kept) == table.width and not edit.before and not edit.after:
        yield from old_lines
        return
    end = starts[table.body[0] + 1]  # the header's lines end as the first row does
    tail = bytes(cells.text[end - 2 : end])
    ending = tail if tail == b"\r\n" else tail[-1:]
    lead = len(names_of(*edit.before))
    for depth, names in enumerate(headings_of(table, edit)):
        texts = [*map(encode, _cells(names, delimiter))]
        if table.header:  # names stay as they were written
            places = np.clip(kept - table.shift, 0, cells.shape[1] - 1)
            line = table.header[depth]
            old = zip(cells.raw(line, places), table.grid.texts(line, places), strict=True)
            for at, (raw, text) in enumerate(old, lead):
                if text == names[at] and (raw or delimiter != " "):
                    texts[at] = raw
        yield delimiter.encode().join(texts) + (ending if ending in b"\r\n" else b"\n")


def _body_lines(table: GridTable, edit: Edit) -> _Text:
    cells = table.grid.cells
    added = _quoted_parts([*edit.before, *edit.after], cells.delimiter)
    writer = LineWriter(added, cells.delimiter, cells.decimal, len(edit.before))
    changed = np.array([column for change in edit.changes for column in change.columns], np.int64)
    decimals = [change.decimals for change in edit.changes for _ in change.columns]
    is_whole = edit.columns is None and not edit.after
    kept = np.arange(cells.shape[1]) if is_whole else kept_columns(table, edit)
    writer.copy_from(cells, kept, changed, np.array(decimals, int))
    rows = kept_rows(edit)
    lines, masks = table.body[rows], [changed_cells(table, change) for change in edit.changes]
    # What lies between the rows, such as the heading of a section, is copied with them.
    extra = 1 if edit.rows is None and not edit.only else 0
    lines = np.append(lines, lines[-1:] + 1) if extra else lines
    for chunk in writer.chunks(len(lines) - extra):
        some = chunk if edit.rows is None else np.asarray(edit.rows)[chunk]
        blocks: list[Array] = [np.empty((chunk.stop - chunk.start, 0))]
        for change, mask in zip(edit.changes, masks, strict=True):
            values = as_printed(change.values[some])
            blocks.append(
                values if isinstance(mask, bool) else np.where(mask[some], values, UNCHANGED)
            )
        values = blocks[1] if len(blocks) == 2 else np.hstack(blocks)
        yield writer.old_lines(chunk, lines[chunk.start : chunk.stop + extra], values)
