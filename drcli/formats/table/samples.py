"""A table read column by column, as samples with features and a label.

Nothing is guessed to be a total here, and a year or an age is a feature like any other.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from drcli.arrays import Array
from drcli.binding.table import Kind
from drcli.formats.source import Source
from drcli.formats.table import words
from drcli.formats.table.frame import Frame, find_frame
from drcli.formats.table.grid import Grid, block
from drcli.formats.table.opening import open_grid
from drcli.formats.table.selection import NONE, select_columns, split_list
from drcli.formats.table.validation import require_even_lines, require_numbers
from drcli.labels import readable


@dataclass(frozen=True)
class Column:
    name: str
    values: Array  # int64 or float64 if every cell is a number, else the texts
    codes: Array  # for each line, an index into `distinct`
    distinct: Sequence[str]  # the cells as written

    @property
    def texts(self) -> Array:
        return np.asarray(np.array(self.distinct, str)[self.codes])


class SampleTable:
    """Columns are counted from 0. `key` is the column that `FILE::KEY` named, if it did."""

    def __init__(self, frame: Frame, key: str | None) -> None:
        self.frame, self.key = frame, key

    @staticmethod
    def open(source: Source, key: str | None = None, names: Sequence[str] = ()) -> SampleTable:
        """`names` are those that the user gave to options: they tell which line is the header."""
        grid, key = open_grid(source, key)
        return SampleTable(_frame(grid, [*names, *split_list(key)]), key)

    def __len__(self) -> int:
        return len(self.frame.body)

    @property
    def names(self) -> list[str] | None:
        return self._readable_names if self.frame.header else None

    @cached_property
    def _readable_names(self) -> list[str]:
        return [readable(name) for name in self.frame.names]

    @property
    def used(self) -> list[int]:
        """The columns that have a name or a value."""
        filled = self.frame.counts[:, Kind.EMPTY] < len(self)
        return [c for c, name in enumerate(self.frame.names) if name or filled[c]]

    def select(self, text: str | None) -> list[int]:
        """The columns that an option lists, by name or position."""
        return [] if text is None or text.lower() == NONE else select_columns(self.frame, text)

    def select_one(self, text: str) -> int:
        columns = select_columns(self.frame, text)
        if len(columns) != 1:
            raise self.frame.grid.error(f"{text} is {len(columns)} columns; name one")
        return columns[0]

    def identifiers(self) -> list[int]:
        """Columns that only name the rows: a nameless first one, or an id without repeats."""
        frame, used = self.frame, self.used
        if not frame.header:
            return []
        found = [c for c in used if words.names_code(frame.names[c])]
        found += [used[0]] * (not frame.names[used[0]] and any(frame.names))
        whole = [c for c in found if not frame.counts[c, Kind.PLAIN :].any()]
        return sorted(
            c for c in whole if len(frame.grid.cells.encode(c, frame.body)[1]) == len(self)
        )

    def features(self, columns: Sequence[int]) -> Array:
        """Samples × `columns`, as float64. An error names the place of a blank or of text."""
        if not len(columns):
            raise self.frame.grid.error(
                "no column is left for the features; name some with --columns"
            )
        rising, order = np.unique(columns, return_inverse=True)
        wordy = rising[self.frame.texts[rising] == len(self)].tolist()
        flags = {column: flag for column in wordy if (flag := self._flags(column)) is not None}
        if len(numeric := np.setdiff1d(rising, list(flags))):
            require_numbers(self.frame, numeric, blanks=False)
        values = block(self.frame.grid.values, self.frame.body, rising)
        values = values.copy() if flags else values
        for column, flag in flags.items():
            values[:, np.searchsorted(rising, column)] = flag
        return np.ascontiguousarray(values if np.array_equal(rising, columns) else values[:, order])

    def _flags(self, column: int) -> Array | None:
        """True and False, as pandas, R and spreadsheets write them."""
        codes, firsts = self.frame.grid.cells.encode(column, self.frame.body)
        texts = [text.casefold() for text in self.frame.grid.texts(firsts[:9], column)]
        if not set(texts) <= {"true", "false"} or len(firsts) > len(texts):
            return None
        return np.array([text == "true" for text in texts]).take(codes)

    def require_no_gaps(self) -> None:
        """Skipping a line of blank cells would shift every result after it."""
        grid, body = self.frame.grid, self.frame.body
        first = self.frame.header[-1] + 1 if self.frame.header else body[0]
        skipped = np.setdiff1d(np.arange(first, body[-1]), body, assume_unique=True)
        if len(blank := skipped[grid.cells.counts[skipped] > 1]):
            raise grid.error(f"{grid.place(blank[0])} is blank; fill it in or remove the line")

    def column(self, column: int) -> Column:
        """Labels or groups: numbers if all are, else text. `NA` is text among text only."""
        frame, grid, alone = self.frame, self.frame.grid, np.array([column])
        require_even_lines(frame, alone)
        if frame.counts[column, Kind.EMPTY]:
            line = frame.body[(grid.kinds[frame.body, column] == Kind.EMPTY).argmax()]
            place = f"{grid.place(line)}, {frame.column_place(column)}"
            raise grid.error(f"{place} is blank; fill it in or remove the line")
        # Measurements with a stray word must not turn into thousands of classes.
        mostly_numbers = 2 * frame.numbers[column] > len(self)
        measured = mostly_numbers and frame.counts[column, Kind.PLAIN :].any()
        # Among numbers, NA is a missing label and not one more class.
        numbered = frame.numbers[column] and not frame.texts[column]
        if measured or numbered:
            require_numbers(frame, alone, blanks=False)
        codes, firsts = grid.cells.encode(column, frame.body)
        distinct = grid.texts(firsts, column)
        name, values = readable(frame.names[column]), frame.column(column)
        whole = frame.counts[column, Kind.INTEGER] == len(self)
        too_long = whole and np.abs(values).max() >= 2**53
        if not numbered or frame.counts[column, Kind.CODE] or too_long:
            return Column(name, np.array(distinct, str)[codes], codes, distinct)
        return Column(name, values.astype(int) if whole else values, codes, distinct)


def read_column(source: Source, key: str | None, count: int | None = None) -> Column:
    """`FILE::COLUMN`, or a table's only column. `count` tells a list of words from its header."""
    grid, key = open_grid(source, key)
    lines = grid.filled_lines
    if key is None and grid.width == 1 and count in (len(lines), len(lines) - 1):
        header = lines[: len(lines) - (count or 0)].tolist()
        return SampleTable(Frame(grid, header, lines[len(header) :]), None).column(0)
    table = SampleTable(_frame(grid, split_list(key)), key)
    if key is not None:
        return table.column(table.select_one(key))
    columns = [c for c in table.used if c not in table.identifiers()] or table.used
    if len(columns) != 1:
        titles = table.frame.titles(columns)
        raise grid.error(f"name one column as {source.name}::COLUMN; there are {titles}")
    return table.column(columns[0])


def _frame(grid: Grid, names: Sequence[str]) -> Frame:
    lines = grid.filled_lines
    if not len(lines):
        raise grid.error("the table is empty")
    numbered = np.asarray((grid.kinds[lines[:1000]] >= Kind.NONFINITE).any(axis=1))
    if 2 * numbered.sum() >= len(numbered):
        return _with_labelled_blanks(find_frame(grid, names, columns_given=True), lines)
    # In a table of words, only a name that the user gave shows that there is a header.
    wanted = {name.casefold() for name in names if not name.isdigit()}
    for at, line in enumerate(lines[: min(20, len(lines) - 1)]):
        if wanted & {text.casefold() for text in grid.texts(line, np.arange(grid.width))}:
            return Frame(grid, [int(line)], lines[at + 1 :])
    headed = bool(wanted) and len(lines) > 1
    return Frame(grid, lines[:1].tolist() if headed else [], lines[headed:])


def _with_labelled_blanks(frame: Frame, filled: Array) -> Frame:
    """A line with only a label is a sample that lacks its features, not a heading or a note."""
    grid, header = frame.grid, list(frame.header)
    outside = np.setdiff1d(filled, [*frame.body.tolist(), *header[:1]], assume_unique=True)
    samples = []
    for line in outside[outside > (header[0] if header else -1)][:100].tolist():
        (columns,) = np.nonzero(grid.kinds[line])
        known = grid.texts(frame.body[:1000], columns[0]) if len(columns) == 1 else []
        if grid.text(line, columns[0]) in known and grid.cells.counts[line] > 1:
            samples.append(line)
    if not samples:
        return frame
    header = [line for line in header if line not in samples]
    return replace(frame, header=header, body=np.union1d(frame.body, samples))
