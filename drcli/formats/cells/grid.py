"""All the cells of a text file or a worksheet, and the table that lies among them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import overload

import numpy as np
from numpy.typing import ArrayLike

from drcli import sets
from drcli.arrays import Array
from drcli.binding.cells import BYTES_PER_CELL, BYTES_PER_LINE, Cells
from drcli.formats.room import Load, require_room
from drcli.formats.source import Source
from drcli.table import Coded, Kind, Positions, Table, as_slice, counted, from_inert, listed

# The last three are €, £ and ¥ in Windows-1252, as binding.cells.decode keeps them.
UNIT = re.compile("[%$€£¥\udc80\udca3\udca5]")
_WIDEST_LONG_TABLE = 6
_MOST_DECODED_AT_ONCE = 20_000


@dataclass(frozen=True)
class Grid:
    """Its lines count from 0. A sheet's cells are spelled out as CSV, so one parser reads all."""

    source: Source
    cells: Cells
    sheet: str | None = None
    may_hold_macros: bool = False
    byte_order_mark: bytes = b""
    hidden_lines: frozenset[int] = frozenset()
    hidden_columns: frozenset[int] = frozenset()
    uncalculated: Sequence[tuple[int, int]] = ()  # formulas without a value: line, column

    @property
    def name(self) -> str:
        return self.source.name if self.sheet is None else f"{self.source.name}::{self.sheet}"

    @property
    def format(self) -> str:
        if self.sheet is not None:
            return "xlsm" if self.may_hold_macros else "xlsx"
        # A file that is named like one format is written like it, whatever its delimiter.
        if self.source.suffix in (".csv", ".tsv"):
            return self.source.suffix[1:]
        return "tsv" if self.cells.delimiter == "\t" else "csv"

    @cached_property
    def counts(self) -> Array:
        """The cells of all lines, by column and kind."""
        return self.cells.count_kinds(np.arange(self.cells.shape[0]))

    @cached_property
    def filled_lines(self) -> Array:
        return np.flatnonzero(self.lines_with(Kind.MARK, np.arange(self.cells.shape[1])))

    def lines_with(self, least: Kind, columns: Array) -> Array:
        """For each line, whether one of these columns has this kind there, or a later kind."""
        kinds = self.cells.kinds
        if not len(columns):
            return np.zeros(len(kinds), bool)
        fullest = columns[self.counts[columns, least:].sum(axis=1).argmax()]
        found: Array = kinds[:, fullest] >= np.uint8(least)
        rest = np.flatnonzero(~found)
        found[rest] = (kinds[np.ix_(rest, columns)] >= least).any(axis=1)
        return found

    def texts(self, lines: ArrayLike, columns: ArrayLike) -> list[str]:
        texts = self.cells.texts(lines, columns)
        return texts if self.sheet is not None else [*map(from_inert, texts)]

    def line_texts(self, line: int) -> list[str]:
        return self.texts(line, np.arange(self.cells.shape[1]))

    def line_number(self, line: int) -> int:
        """As an editor or a spreadsheet counts: a quoted cell may span several lines of a file."""
        if self.sheet is not None or not self.cells.native.cells_span_lines:
            return int(line) + 1
        return line_number(self.cells.text, self.cells.line_starts[line])

    @property
    def line_noun(self) -> str:
        return "line" if self.sheet is None else "row"

    def place(self, line: int) -> str:
        return f"{self.line_noun} {self.line_number(line)}"


def require_table_room(name: str, lines: int, width: int, text_bytes: int) -> None:
    """Refuse a table that is too large for memory, before its layout is known.

    A narrow table may be in long format, which costs more than a matrix.
    """
    kept = text_bytes + lines * (BYTES_PER_CELL * width + BYTES_PER_LINE + 16) + 200 * width
    is_long = 3 <= width <= _WIDEST_LONG_TABLE
    shape, stored = ((lines, lines // 4 + 1), lines) if is_long else ((lines, width), None)
    load = Load("csv", shape, stored, listed=is_long, labelled=True, kept=kept)
    # Labels are coded, and looking for totals copies the numbers.
    require_room(name, load, kept + lines * (8 * width + 40) + 250 * width, guessed=True)


def line_number(text: memoryview, offset: int) -> int:
    before = bytes(text[:offset])
    return before.count(b"\n") + before.count(b"\r") - before.count(b"\r\n") + 1


class GridTable(Table):
    """`header` and `body` are rising lines of the grid."""

    def __init__(self, grid: Grid, header: Sequence[int], body: Array) -> None:
        self.grid, self.header, self.body = grid, header, body
        self.name, self.height = grid.name, len(body)
        self._lines = as_slice(body)
        self._coded: dict[int, Coded] = {}
        self.format = grid.format
        self.decimal, self.may_have_units = grid.cells.decimal, grid.cells.evidence.decorated > 0
        self.shift = self._header_shift()
        headings = self._headings()
        filled = self._all_counts[:, Kind.MARK :].any(axis=1)
        if headings:
            filled |= np.array([bool(cell) for cell in headings[-1]])
        self.width = int(np.flatnonzero(filled).max(initial=-1)) + 1
        self.headings = [cells[: self.width] for cells in headings]

    def _header_shift(self) -> int:
        """How many cells the header must move right to stand over its columns.

        R's `write.table` gives row labels no name (1), and NumPy's opens with a `#` cell (-1).
        """
        if len(self.header) != 1 or not self.height:
            return 0
        cells, line, first = self.grid.cells, self.header[0], self.body[0]
        lacking = int(cells.counts[self.body[:100]].min() - cells.counts[line])
        if lacking == -1 and cells.texts(line, 0) == ["#"]:
            return -1
        filled = cells.kinds[first, cells.counts[first] - 1] != Kind.BLANK
        labelled = cells.kinds[first, 0] == Kind.TEXT or b'"' in cells.raw(first, 0)[0]
        return int(lacking == 1 and filled and labelled and cells.kinds[line, 0] != Kind.BLANK)

    def _headings(self) -> list[list[str]]:
        lines = [self.grid.line_texts(line) for line in self.header]
        if not lines:
            return []
        lines = [["" if cell == "-" else cell for cell in cells] for cells in lines]
        last, width = lines[-1], len(lines[-1])
        last[0] = last[0].removeprefix("# ")
        last[:] = ([""] * self.shift + last[max(0, -self.shift) :] + [""])[:width]
        # A group's name covers the blanks after it, as far as the groups above it reach.
        joined = [False] + [bool(last[at] and last[at - 1]) for at in range(1, width)]
        for cells in lines[:-1]:
            for at in range(1, width):
                if joined[at] and not cells[at]:
                    cells[at] = cells[at - 1]
                joined[at] &= cells[at] == cells[at - 1]
        return lines

    @cached_property
    def other_lines(self) -> Array:
        """The grid's lines outside the body."""
        is_other = np.ones(self.grid.cells.shape[0], bool)
        is_other[self._lines] = False
        return np.flatnonzero(is_other)

    @cached_property
    def _all_counts(self) -> Array:
        return np.asarray(self.grid.counts - self.grid.cells.count_kinds(self.other_lines))

    def _count_kinds(self) -> Array:
        return self._all_counts[: self.width]

    def _block(self, array: Array, columns: Positions) -> Array:
        return array[:, as_slice(columns)][self._lines]

    def kinds(self, columns: Positions) -> Array:
        return self._block(self.grid.cells.kinds, columns)

    def numbers(self, columns: Positions) -> Array:
        return self._block(self.grid.cells.values, columns)

    def decimals(self, columns: Positions) -> Array:
        return self.grid.cells.decimals(self.body, columns)

    def coded(self, column: int) -> Coded:
        return self.coded_columns([column])[0]

    def coded_columns(self, columns: Positions) -> list[Coded]:
        if new := [column for column in columns if column not in self._coded]:
            encoded = self.grid.cells.encode(self.body, new)
            for column, (codes, firsts) in zip(new, encoded, strict=True):
                self._coded[column] = Coded(codes, _Levels(self.grid, firsts, column))
        return [self._coded[column] for column in columns]

    def texts(self, column: int, rows: Positions) -> list[str]:
        return self.grid.texts(self.body[np.asarray(rows, np.int64)], column)

    def row_texts(self, row: int) -> list[str]:
        return self.grid.line_texts(self.body[row])[: self.width]

    def unit(self, column: int, row: int | None = None) -> str:
        if not self.may_have_units or not self.height:
            return ""
        if row is None:
            return self._first_units[column]
        return self._units(np.array([row]), np.array([column]))[0]

    @cached_property
    def _first_units(self) -> list[str]:
        rows = (self.kinds(range(self.width)) >= Kind.NONFINITE).argmax(axis=0)
        # A cell is found by splitting its line, so those of one line are asked for together.
        columns = np.argsort(rows, kind="stable")
        units = self._units(rows[columns], columns)
        return [units[at] for at in np.argsort(columns).tolist()]

    def _units(self, rows: Array, columns: Array) -> list[str]:
        lines = self.body[rows]
        is_number = self.grid.cells.kinds[lines, columns] >= Kind.NONFINITE
        signs = map(UNIT.search, self.grid.texts(lines, columns))
        return [sign[0] if sign and ok else "" for sign, ok in zip(signs, is_number, strict=True)]

    def take(self, rows: Positions) -> GridTable:
        taken = GridTable(self.grid, self.header, self.body[np.asarray(rows, np.int64)])
        taken.width, taken.headings = self.width, self.headings
        return taken

    def row_number(self, row: int) -> int:
        return self.grid.line_number(self.body[row])

    def row_place(self, row: int) -> str:
        return self.grid.place(self.body[row])

    def lines_around(self) -> Array:
        """The filled lines that are neither header nor body: titles, notes and other tables."""
        lines = sets.without(self.other_lines, self.header)
        return np.asarray(lines[self.grid.cells.kinds[lines].any(axis=1)])

    def numbers_around(self) -> list[str]:
        """For the summary's list of what is copied unrounded."""
        lines = self.lines_around()
        lines = lines[(self.grid.cells.kinds[lines] >= Kind.NONFINITE).any(axis=1)]
        if not len(lines):
            return []
        noun = counted(len(lines), self.grid.line_noun).split()[1]
        ends = lines if len(lines) <= 6 else lines[[0, 1, -1]]
        numbers = [str(self.grid.line_number(line)) for line in ends]
        return [f"the numbers on {noun} {listed(numbers, 6 if ends is lines else 2)}"]


class _Levels(Sequence[str]):
    """A column's distinct texts, decoded only on demand: there may be millions."""

    def __init__(self, grid: Grid, lines: Array, column: int) -> None:
        self._grid, self._lines, self._column = grid, lines, column

    def __len__(self) -> int:
        return len(self._lines)

    @cached_property
    def _all(self) -> list[str]:
        return self._grid.texts(self._lines, self._column)

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        if len(self) <= _MOST_DECODED_AT_ONCE or "_all" in vars(self):
            return self._all[index]
        texts = self._grid.texts(self._lines[index], self._column)
        return texts if isinstance(index, slice) else texts[0]

    def __iter__(self) -> Iterator[str]:
        return iter(self._all)
