"""What every source of cells offers, and how users name its columns."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from enum import IntEnum
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from drcli.arrays import Array
from drcli.errors import InputError
from drcli.labels import comparable
from drcli.table.wording import join_list, listed, shown, split_list

Positions: TypeAlias = Sequence[int] | Array
Declared: TypeAlias = Literal["index", "category", "text"]

LARGEST_EXACT = 2**53
MAX_DECIMALS = 22
NO_COLUMNS = "none"


class Kind(IntEnum):
    """What a cell holds. NONFINITE and the kinds after it are numbers."""

    BLANK = 0
    MARK = 1  # stands for a value that is not given: -, NA, [c], <5, [REDACTED]
    TEXT = 2
    NONFINITE = 3  # nan or inf, spelled out
    INTEGER = 4  # written without decimals; where the source has types, any whole number
    CODE = 5  # digits with a leading zero
    LONG = 6  # a whole number that float64 cannot hold
    DECIMAL = 7


class Coded(NamedTuple):
    """A column as text: row i holds `levels[codes[i]]`. A blank cell holds the level ""."""

    codes: Array
    levels: Sequence[str]  # distinct, in order of first appearance


class Table(ABC):
    """The arrays that its methods return may be views, and must not be written to."""

    name: str  # as messages show it: FILE, FILE::SHEET or "the frame"
    height: int
    width: int
    # For each header line, its text above every column. A group's name covers all its columns.
    headings: Sequence[Sequence[str]] = ()
    # Columns whose type in the source says that they are no numbers. "text" may still hold some.
    declared: Mapping[int, Declared] = {}
    first_position = 0  # the column that users count as 1: a pandas index comes before it
    decimal = "."  # the mark in its texts
    may_have_units = False
    format: str | None = None  # of its file: csv, tsv, xlsx, xlsm or parquet

    @abstractmethod
    def kinds(self, columns: Positions) -> Array:
        """The Kind of each cell, rows × columns."""

    @abstractmethod
    def numbers(self, columns: Positions) -> Array:
        """Rows × columns of float64 in any memory order, NaN where a cell is no number.

        `33.4%` is 33.4, also where a workbook stores it as 0.334.
        """

    @abstractmethod
    def coded(self, column: int) -> Coded: ...

    def coded_columns(self, columns: Positions) -> list[Coded]:
        """As `coded`, on several threads where the source allows."""
        return [self.coded(column) for column in columns]

    @abstractmethod
    def take(self, rows: Positions) -> Table:
        """A table of these rows, given in rising order. Messages still name their old places."""

    @abstractmethod
    def texts(self, column: int, rows: Positions) -> list[str]:
        """Some cells, without the quotes and blanks around them. `coded` is quicker for many."""

    def decimals(self, columns: Positions) -> Array:
        """The decimals that each number is printed with, rows × columns."""
        return decimals_needed(self.numbers(columns))

    def unit(self, column: int, row: int | None = None) -> str:
        """The `%` or currency sign of a cell or of a column's first number, if it has one."""
        return ""

    def row_number(self, row: int) -> int:
        """As the user counts: the line of a file, or the row of a sheet."""
        return row + 1

    def row_place(self, row: int) -> str:
        return f"row {self.row_number(row)}"

    @cached_property
    def counts(self) -> Array:
        """How many cells of each Kind there are: columns × kinds."""
        return self._count_kinds()

    @abstractmethod
    def _count_kinds(self) -> Array: ...

    @cached_property
    def names(self) -> list[str]:
        """Each column's headings, joined. Empty where it has none."""
        if not self.headings:
            return [""] * self.width
        return [" ".join(filter(None, cells)) for cells in zip(*self.headings, strict=True)]

    def column(self, column: int) -> Array:
        """One column of `numbers`."""
        return self.numbers([column])[:, 0]

    def text(self, row: int, column: int) -> str:
        return self.texts(column, [row])[0]

    def row_texts(self, row: int) -> list[str]:
        return [self.text(row, column) for column in range(self.width)]

    def title(self, column: int) -> str:
        return self.names[column] or f"column {column + 1}"

    def place(self, row: int, column: int) -> str:
        """Such as `line 7, column age`."""
        return f"{self.row_place(row)}, column {shown(self.names[column]) or column + 1}"

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.name}: {problem}")

    def refuse(self, bad: Array, columns: Positions, cure: str) -> None:
        """Raise an error that names the first of the `bad` cells, rows × columns, if any is."""
        if bad.any():
            row, at = divmod(int(bad.argmax()), bad.shape[1])
            text = shown(self.text(row, columns[at]))
            found = f"has {text!r}" if text else "is blank"
            raise self.error(f"{self.place(row, columns[at])} {found}; {cure}")

    def require_exact(self, columns: Positions) -> None:
        """For columns that are about to be rounded or checked."""
        if self.counts[columns, Kind.LONG].any():
            cure = "whole numbers above 2^53 are not exact in a table, so use larger units, or npy"
            self.refuse(self.kinds(columns) == Kind.LONG, columns, cure)

    def named(self, name: str) -> list[int]:
        """Every column of that name, or under that heading. Letter case counts only if it must."""
        exact, folded = self._columns_by_name
        return exact.get(comparable(name)) or folded.get(comparable(name).casefold(), [])

    @cached_property
    def _columns_by_name(self) -> tuple[dict[str, list[int]], dict[str, list[int]]]:
        exact: dict[str, list[int]] = {}
        folded: dict[str, list[int]] = {}
        for cells in (*self.headings, self.names):  # later lines replace earlier ones
            for known, fold in ((exact, str), (folded, str.casefold)):
                found: dict[str, list[int]] = {}
                for column, cell in enumerate(cells):
                    found.setdefault(fold(comparable(cell)), []).append(column)
                found.pop("", None)
                known.update(found)
        return exact, folded

    def select(self, text: str) -> list[int]:
        """Read COLS: names, positions from 1, `2-5`, `2-` and `first..last`, between commas."""
        items = [text] if self.named(text) else split_list(text)
        columns = [column for item in items for column in self._select_item(item)]
        if not columns:
            raise self.error(f"the list of columns is empty; {self._choices()}")
        return list(dict.fromkeys(columns))

    def _select_item(self, item: str) -> Sequence[int]:
        if columns := self.named(item):
            return columns
        if positions := re.fullmatch(r"([0-9]{1,9})(-([0-9]{0,9}))?", item):
            first = last = int(positions[1]) + self.first_position
            if positions[2]:
                last = int(positions[3]) + self.first_position if positions[3] else self.width
            if 1 <= first <= last <= self.width:
                return range(first - 1, last)
        elif len(ends := item.split("..")) == 2:
            first = self._select_item(ends[0])[0] if ends[0] else 0
            last = self._select_item(ends[1])[-1] if ends[1] else self.width - 1
            if first <= last:
                return range(first, last + 1)
        raise self.error(f"there is no column {shown(item)}; {self._choices()}")

    def _choices(self) -> str:
        positions = f"a position from 1 to {self.width - self.first_position}"
        names = [name for name in self.names if name]
        return f"use a name ({listed(names, 12)}) or {positions}" if names else f"use {positions}"

    def spell(self, columns: Positions) -> str:
        """A short text that `select` reads as these columns, or `none`."""
        if not len(columns):
            return NO_COLUMNS
        items = []
        for run in np.split(np.asarray(columns), np.flatnonzero(np.diff(columns) != 1) + 1):
            shortened = len(run) > 3
            ends = run[[0, -1]] if shortened else run
            names = [self.names[column] for column in ends]
            first, last = run[[0, -1]] + 1 - self.first_position
            if all(
                re.fullmatch(r"[\w -]{1,30}", name) and self.named(name) == [column]
                for name, column in zip(names, ends, strict=True)
            ):
                items += ["..".join(names)] if shortened else names
            elif len(run) == 1 and not self.named(str(first)):
                items.append(str(first))
            else:
                items.append(f"{first}-{last}")
        return join_list(items)


def decimals_needed(values: Array) -> Array:
    """The fewest decimals that show each number, or 15 where none do."""
    decimals = np.zeros(values.shape, np.uint8)
    needs_more = np.isfinite(values)
    for places in range(15):
        with np.errstate(over="ignore"):
            needs_more &= np.round(values, places) != values
        if not needs_more.any():
            break
        decimals += needs_more
    return decimals


def as_slice(positions: Positions) -> slice | Array:
    """An index that gives a view, if the positions rise without gaps."""
    index = np.asarray(positions, np.int64)
    if len(index) and index[-1] - index[0] + 1 == len(index) and (np.diff(index) == 1).all():
        return slice(index[0], index[-1] + 1)
    return index
