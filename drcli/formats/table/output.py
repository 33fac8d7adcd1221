"""Write any Table, edited, in any table format."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from typing import BinaryIO

import numpy as np

from drcli.edits import kept_columns
from drcli.formats.cells import text_writing
from drcli.formats.cells.grid import GridTable
from drcli.table import Edit, Numbers, Table, listed

DRAW = "draw"
_WORKBOOKS = ("xlsx", "xlsm")


def write_table(table: Table, edit: Edit, format: str, stream: BinaryIO) -> list[str]:
    """In its own format, all that the edit does not name stays. Returns notes for the summary."""
    if not isinstance(table, GridTable):
        _write([(table, edit)], format, stream, several=False)
        return []
    keeps_shape = edit.rows is None and len(kept_columns(table, edit)) == table.width
    keeps_shape = keeps_shape and not (edit.before or edit.after or edit.only)
    copied, notes = table.numbers_around(), list[str]()
    if table.format in _WORKBOOKS and format in _WORKBOOKS and keeps_shape:
        from drcli.formats.cells.workbook_patching import patch

        more, notes = patch(table, edit, format, stream)
        copied += more
    else:
        _write([(table, edit)], format, stream, several=False)
        if edit.only or format != table.format or format in _WORKBOOKS:
            return _left_out(table, edit, format)
    if copied:
        notes.insert(0, f"copied unrounded: {'; '.join(copied)} (--only leaves them out)")
    return notes


def write_draws(
    draws: Iterable[tuple[Table, Edit]], format: str, stream: BinaryIO, first: int = 1
) -> list[str]:
    """One table after another, under one header, with their numbers from `first` in front."""

    def numbered(number: int, table: Table, edit: Edit) -> tuple[Table, Edit]:
        height = table.height if edit.rows is None else len(edit.rows)
        column = Numbers([DRAW], np.broadcast_to(number, (height, 1)))
        return table, replace(edit, before=[column, *edit.before], only=True)

    rest = iter(draws)
    table, edit = next(rest)
    each = enumerate(chain([(table, edit)], rest), first)
    _write((numbered(number, *draw) for number, draw in each), format, stream, several=True)
    return _left_out(table, edit, format) if isinstance(table, GridTable) else []


def _write(
    pieces: Iterable[tuple[Table, Edit]], format: str, stream: BinaryIO, *, several: bool
) -> None:
    if format == "parquet":
        from drcli.formats.cells import parquet

        parquet.write(pieces, stream, several=several)
    elif format in _WORKBOOKS:
        from drcli.formats.cells import workbook_writing

        workbook_writing.write(pieces, format, stream, DRAW + "s" if several else None)
    else:
        text_writing.write(pieces, format, stream)


def _left_out(table: GridTable, edit: Edit, format: str) -> list[str]:
    """Notes on what a table that is written afresh loses."""
    notes = []
    if not edit.only and table.format in _WORKBOOKS and format in _WORKBOOKS:
        notes.append("this is a new workbook, without the input's styles, notes and other sheets")
    elif not edit.only and len(table.lines_around()):
        notes.append("titles and notes are kept only in the input's own format")
    lines, columns = table.grid.hidden_lines, table.grid.hidden_columns
    rows = table.body if edit.rows is None else table.body[edit.rows]
    names = [table.title(c) for c in kept_columns(table, edit).tolist() if c in columns]
    names += [
        table.grid.place(line)
        for line in sorted(lines.intersection(rows.tolist()) if lines else ())
    ]
    if names and format not in _WORKBOOKS:
        notes.append(f"hidden in the workbook, but not in this format: {listed(names)}")
    return notes
