"""Read the lists that `--index`, `--columns` and `--totals` take, and write them for messages."""

import csv
import re
from collections.abc import Sequence

import numpy as np

from drcli.arrays import Array
from drcli.formats.table.frame import Frame
from drcli.formats.table.grid import listed, shown
from drcli.labels import readable

NONE = "none"


def split_list(text: str | None) -> list[str]:
    """Items are separated by commas, and quoted as in CSV where they hold one."""
    if not text:
        return []
    items = next(csv.reader([" ".join(text.splitlines())], skipinitialspace=True))
    return [item.strip() for item in items if item.strip()]


def join_list(items: Sequence[str]) -> str:
    return ",".join('"' + i.replace('"', '""') + '"' if re.search('[,"]', i) else i for i in items)


def select_columns(frame: Frame, text: str) -> list[int]:
    """Names, positions from 1, `2-5` or `2-` for positions, and `first..last` for names too."""
    items = [text] if _named(frame, text) else split_list(text)
    columns = [column for item in items for column in _select(frame, item)]
    if not columns:
        raise frame.grid.error(f"the list of columns is empty; {_choices(frame)}")
    return list(dict.fromkeys(columns))


def _select(frame: Frame, item: str) -> list[int]:
    if columns := _named(frame, item):
        return columns
    width = frame.grid.width
    if positions := re.fullmatch(r"([0-9]{1,9})(-([0-9]{0,9}))?", item):
        first = int(positions[1])
        last = int(positions[3] or width) if positions[2] else first
        if 1 <= first <= last <= width:
            return list(range(first - 1, last))
    elif len(ends := item.split("..")) == 2:
        first = _select(frame, ends[0])[0] if ends[0] else 0
        last = _select(frame, ends[1])[-1] if ends[1] else width - 1
        if first <= last:
            return list(range(first, last + 1))
    raise frame.grid.error(f"there is no column {shown(item)}; {_choices(frame)}")


def _named(frame: Frame, name: str) -> list[int]:
    """Every column of that name, or under that heading. Letter case counts only if it must."""
    for fold in (str, str.casefold):
        wanted = fold(readable(name.strip()))
        for cells in (frame.names, *reversed(frame.headings)):
            columns = [
                column for column, cell in enumerate(cells) if fold(readable(cell)) == wanted
            ]
            if wanted and columns:
                return columns
    return []


def _choices(frame: Frame) -> str:
    positions = f"a position from 1 to {frame.grid.width}"
    names = [name for name in frame.names if name]
    return f"use a name ({listed(names, 12)}) or {positions}" if names else f"use {positions}"


def spell_columns(frame: Frame, columns: Sequence[int] | Array) -> str:
    """A short list that `select_columns` reads as these columns."""
    if not len(columns):
        return NONE
    items = []
    for run in np.split(np.asarray(columns), np.flatnonzero(np.diff(columns) != 1) + 1):
        shortened = len(run) > 3
        ends = run[[0, -1]] if shortened else run
        names = [frame.names[column] for column in ends]
        if all(
            re.fullmatch(r"[\w -]{1,30}", name) and _named(frame, name) == [column]
            for name, column in zip(names, ends, strict=True)
        ):
            items += ["..".join(names)] if shortened else names
        elif len(run) == 1 and not _named(frame, str(run[0] + 1)):
            items.append(str(run[0] + 1))
        else:
            items.append(f"{run[0] + 1}-{run[-1] + 1}")
    return join_list(items)
