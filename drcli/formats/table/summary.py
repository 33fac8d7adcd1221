"""Tell the user how a table was understood."""

import unicodedata
from collections.abc import Sequence

import numpy as np

from drcli.binding.table import Kind
from drcli.formats.table.evidence import agree
from drcli.formats.table.grid import block, counted, listed, shown
from drcli.formats.table.layout import Layout
from drcli.formats.table.margins import Verdict
from drcli.formats.table.pairs import COMPARED_LABELS


def describe(layout: Layout) -> list[str]:
    frame, grid = layout.frame, layout.grid
    columns = layout.columns[layout.data_columns]
    first, last = frame.body[layout.data_rows[[0, -1]]]
    sheet = "" if grid.sheet is None else f" of sheet {grid.sheet}"
    span = grid.place(first).replace(" ", "s ") + f" to {grid.line_number(last)}"
    lines = span if last > first else grid.place(first)
    parts = [f"taken as data: {frame.titles(columns)} on {lines}{sheet}"]
    if layout.is_long:
        rows, cols = frame.titles(layout.labels[:-1]), frame.titles(layout.labels[-1:])
        parts.append(f"a long table, {rows} × {cols}")
    else:
        parts.append(f"labels: {frame.titles(layout.labels)}" if layout.labels else "no row labels")
    if not frame.header:
        parts.append("no header")
    if grid.cells.decimal == "," and frame.counts[columns, Kind.MARKED :].any():
        parts.append("decimal comma")
    notes = ["; ".join(parts)]
    if totals := [_totals(verdict) for verdict in (layout.down, layout.across) if verdict.totals]:
        notes.append(f"totals, not data: {'; '.join(totals)}{_drift(layout)}")
    if layout.is_long:
        notes += [note for key in layout.down.axis.keys for note in near_matches(key.labels)]
    if layout.has_blanks:
        kinds = block(layout.cells(grid.kinds), layout.down.totals.leaves, layout.data_columns)
        if blanks := int(np.count_nonzero(kinds < Kind.NONFINITE)):
            notes.append(f"{counted(blanks, 'cell')} without a number, left so and counted as 0")
    return notes


def near_matches(labels: Sequence[str]) -> list[str]:
    """Ids may differ by letter case alone, so a likely slip is only pointed out."""
    seen: dict[str, str] = {}
    for label in labels if len(labels) <= COMPARED_LABELS else ():
        other = seen.setdefault(unicodedata.normalize("NFKC", label).casefold().rstrip("."), label)
        if other != label:
            return [f"{shown(other)!r} and {shown(label)!r} count as different labels"]
    return []


def _totals(verdict: Verdict) -> str:
    axis, lines = verdict.axis, verdict.totals.lines
    titles = [axis.title(line) for line in (lines if len(lines) <= 6 else lines[[0, 1, -1]])]
    if len(lines) == 1:
        return f"{axis.noun} {titles[0]}"
    names = listed(titles) if len(lines) <= 6 else listed(titles, 2)
    return f"{counted(len(lines), axis.noun)} ({names})"


def _drift(layout: Layout) -> str:
    stated = layout.cells(layout.grid.values)
    sums = stated.copy()
    layout.add_totals(sums)
    differing = (stated != sums) & (layout.cells(layout.grid.kinds) >= Kind.NONFINITE)
    stated, sums = stated[differing], sums[differing]
    if agree(stated, sums).all():
        return ""
    return f"; in the input they miss their sums by up to {np.abs(stated - sums).max():.6g}"


def copied_numbers(layout: Layout) -> list[str]:
    """What a whole rewritten table still holds unrounded."""
    frame, grid = layout.frame, layout.grid
    places = [frame.titles(layout.others)] if layout.others else []
    outside = np.r_[: min([*frame.header, frame.body[0]]), frame.body[-1] + 1 : len(grid.kinds)]
    lines = outside[(grid.kinds[outside, 1:] >= Kind.NONFINITE).any(axis=1)]
    if len(lines):
        more = f" and {len(lines) - 1:,} more" if len(lines) > 1 else ""
        places.append(f"the numbers on {grid.place(lines[0])}{more}")
    return [f"copied unrounded: {'; '.join(places)} (--only leaves them out)"] if places else []
