"""Refuse lines and cells that cannot be data, naming the place and the cure."""

from collections.abc import Sequence

import numpy as np

from drcli.arrays import Array
from drcli.binding.table import Kind
from drcli.formats.table.frame import Frame
from drcli.formats.table.grid import NUMBERS, TEXTS, Labels, block, shown
from drcli.formats.table.selection import spell_columns


def require_numbers(
    frame: Frame, columns: Array, labels: Sequence[int] = (), blanks: bool = True
) -> None:
    """Refuse ragged lines, and cells in `columns` that are neither numbers nor allowed `blanks`."""
    require_even_lines(frame, columns)
    kinds = [Kind.TEXT, Kind.FOREIGN, Kind.NONFINITE] + [Kind.EMPTY, Kind.MISSING] * (not blanks)
    if not frame.counts[columns][:, kinds].any():
        return
    grid = frame.grid
    bad = np.isin(block(grid.kinds, frame.body, columns), kinds)
    row, position = np.unravel_index(bad.argmax(), bad.shape)
    line, column = int(frame.body[row]), int(columns[position])
    text, kind = shown(grid.text(line, column)), grid.kinds[line, column]
    label = shown(Labels(grid, frame.body, labels[:2])[int(row)]) if labels else ""
    place = f"{grid.place(line)}{f' ({label})' if label else ''}, {frame.column_place(column)}"
    found = grid.cells.find_kinds(columns)[line]
    if not blanks and kind <= Kind.MISSING:
        what = f"is missing ({text})" if text else "is blank"
        raise grid.error(f"{place} {what}; fill it in or remove the line")
    if kind == Kind.FOREIGN:
        raise grid.error(
            f"{place} has {text}, but the other numbers have the decimal mark "
            f"{grid.cells.decimal!r}; use one mark throughout"
        )
    if found & TEXTS and not found & NUMBERS and bad[row].sum() > 1:
        raise grid.error(f"{place} has {text!r}, like a second header; keep one table in a file")
    cure = "write a number there" + (" or leave it blank" if blanks else "")
    if blanks and kind == Kind.TEXT and not position:
        ends = spell_columns(frame, sorted({*labels, column}))
        cure += f", or if the column holds labels run {grid.command(index=ends)}"
    what = "a finite number" if kind == Kind.NONFINITE else "a number"
    raise grid.error(f"{place} has {text!r}, which is not {what}; {cure}")


def require_even_lines(frame: Frame, columns: Array) -> None:
    """A missing delimiter, or one inside a label or a number, moves values to other columns."""
    grid = frame.grid
    counts = grid.cells.counts[frame.body]
    if not len(counts):
        return
    usual = int(np.median(counts[:1001]))
    if frame.header:
        named = max(int(grid.cells.counts[line]) for line in frame.header) + frame.shift
        # Some exports leave the one column of values unnamed.
        unnamed = usual == named + 1 and len(columns) == 1 and counts.min() == usual
        usual = usual if unnamed else named
    uneven = counts <= min(columns[-1], usual - 1)
    if grid.width > usual:
        uneven |= (grid.kinds[frame.body, usual:] >= Kind.NONFINITE).any(axis=1)
    if uneven.any():
        line = int(frame.body[uneven.argmax()])
        count = int(grid.cells.counts[line])
        cure = "add the missing ones" if count < usual else "quote cells that hold the delimiter"
        model = "the header has" if frame.header else "others have"
        raise grid.error(f"{grid.place(line)} has {count} cells where {model} {usual}; {cure}")
