"""Named columns of numbers or coded text, from a text file, a sheet, Parquet or a data frame.

Rows and columns count from 0, and rows are those of the body: no title, header or note is one.
Where a cell lies in its file is known only to that file's own subclass and writer.
"""

from __future__ import annotations

import csv
import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from itertools import product
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from drcli.arrays import Array
from drcli.errors import InputError
from drcli.labels import comparable, readable

Positions: TypeAlias = Sequence[int] | Array
Declared: TypeAlias = Literal["index", "category", "text"]

LARGEST_EXACT = 2**53
MAX_DECIMALS = 22
NO_COLUMNS = "none"
_MOST_COMPARED = 20_000
_BLOCK = 1 << 15
# Dashes alone and signed numbers are no formulas.
_FORMULA = re.compile(r"'*\s*(?!-+$|[-+][$€£¥]?[\d.,' ]+([eE][-+]?\d+)?[%$€£¥]?$)[=+\-@]")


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
        """Some rising rows, to read. They keep their places in messages."""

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


@dataclass(frozen=True)
class Numbers:
    """Columns of numbers, held in memory. NaN is a blank."""

    names: Sequence[str]
    values: Array  # rows × names, of any type of number
    decimals: int = 0  # to write; a number that needs more gets them


@dataclass(frozen=True)
class Texts:
    """A column of text, held in memory: row i holds `levels[codes[i]]`."""

    name: str
    codes: Array
    levels: Sequence[str]
    # Each level's Kind and number, where the text may hold numbers and marks.
    parsed: tuple[Array, Array] | None = None


Part: TypeAlias = Numbers | Texts


class MemoryTable(Table):
    """`MemoryTable("result", [Texts("zone", codes, levels), Numbers(["a", "b"], values)])`."""

    def __init__(self, name: str, parts: Sequence[Part], *, header: bool = True) -> None:
        self.name, self.parts = name, parts
        self._coded: dict[int, Coded] = {}
        self._rows: Array | None = None  # of the table that these were taken from
        names = [[part.name] if isinstance(part, Texts) else part.names for part in parts]
        self.starts = np.cumsum([0, *map(len, names)])
        self.width = int(self.starts[-1])
        self.height = min(
            (len(p.codes if isinstance(p, Texts) else p.values) for p in parts), default=0
        )
        self.headings = [[name for group in names for name in group]] if header else []
        self._last_numbers: tuple[Array, Array] = np.zeros(0), np.zeros((self.height, 0))

    def pieces(self, columns: Positions) -> Iterator[Texts | Array]:
        """The columns in order: each of text alone, and neighbouring numbers in their own type."""
        chosen = np.asarray(columns, np.int64)
        owners = np.searchsorted(self.starts, chosen, "right") - 1
        starts = np.flatnonzero(np.diff(owners, prepend=-1))
        for start, end in zip(starts, [*starts[1:], len(chosen)], strict=False):
            part = self.parts[owners[start]]
            if isinstance(part, Texts):
                yield from [part] * (end - start)
            else:
                yield part.values[:, as_slice(chosen[start:end] - self.starts[owners[start]])]

    def kinds(self, columns: Positions) -> Array:
        blocks = [
            _parsed(piece)[0][piece.codes, None] if isinstance(piece, Texts) else _kinds_of(piece)
            for piece in self.pieces(columns)
        ]
        return self._joined(blocks, np.uint8)

    def numbers(self, columns: Positions) -> Array:
        if np.array_equal(columns, self._last_numbers[0]):
            return self._last_numbers[1]
        blocks = [
            _parsed(piece)[1][piece.codes, None] if isinstance(piece, Texts) else piece
            for piece in self.pieces(columns)
        ]
        numbers = self._joined(blocks, np.float64)
        if len(columns) > 1:  # the data is asked for again, and joining it is a copy
            self._last_numbers = np.array(columns), numbers
        return numbers

    def _count_kinds(self) -> Array:
        return np.concatenate([np.zeros((0, len(Kind)), int), *map(_count_kinds, self.parts)])

    def take(self, rows: Positions) -> Table:
        chosen = np.asarray(rows, np.int64)
        taken = MemoryTable(self.name, [rows_of(part, chosen) for part in self.parts])
        taken.headings, taken.declared = self.headings, self.declared
        taken.first_position = self.first_position
        taken._rows = chosen if self._rows is None else self._rows[chosen]
        return taken

    def row_number(self, row: int) -> int:
        return 1 + (row if self._rows is None else int(self._rows[row]))

    def _joined(self, blocks: list[Array], dtype: type) -> Array:
        if len(blocks) == 1:
            return blocks[0].astype(dtype, copy=False)
        joined = np.empty((self.height, sum(block.shape[1] for block in blocks)), dtype, "F")
        return np.concatenate(blocks, axis=1, out=joined) if blocks else joined

    def coded(self, column: int) -> Coded:
        if column not in self._coded:
            self._coded[column] = self._code(column)
        return self._coded[column]

    def _code(self, column: int) -> Coded:
        (piece,) = self.pieces([column])
        keys = piece.codes if isinstance(piece, Texts) else piece[:, 0]
        codes, firsts = by_appearance(keys)
        levels = self.texts(column, firsts)
        if len(set(levels)) < len(levels):
            merged = {level: code for code, level in enumerate(dict.fromkeys(levels))}
            return Coded(np.array([merged[level] for level in levels])[codes], list(merged))
        return Coded(codes, levels)

    def texts(self, column: int, rows: Positions) -> list[str]:
        (piece,) = self.pieces([column])
        chosen = np.asarray(rows, np.int64)
        if isinstance(piece, Texts):
            return [piece.levels[code] for code in piece.codes[chosen].tolist()]
        return [
            str(value).removesuffix(".0") if value == value else "" for value in piece[chosen, 0]
        ]


@dataclass(frozen=True)
class ColumnChange:
    """New numbers for some columns. NaN makes a cell blank."""

    columns: Positions
    values: Array  # all the table's rows × columns
    decimals: int = 0  # to write; a number that needs more gets them
    # The cells to change, shaped like `values`. By default those that hold numbers.
    where: Array | None = None


@dataclass(frozen=True)
class Edit:
    """How an output differs from its table: see formats/table/output.py and frames.py."""

    changes: Sequence[ColumnChange] = ()  # no two of the same column
    columns: Positions | None = None  # those to write, rising; by default all
    rows: Positions | None = None  # likewise
    before: Sequence[Part] = ()  # new first columns, of the rows that are written
    after: Sequence[Part] = ()  # new last columns
    only: bool = False  # leave out all that is around the table: titles, notes, other sheets


def rows_of(part: Part, rows: Array | slice) -> Part:
    if isinstance(part, Texts):
        return replace(part, codes=part.codes[rows])
    return replace(part, values=part.values[rows])


def _count_kinds(part: Part) -> Array:
    if isinstance(part, Texts):
        uses = np.bincount(part.codes, minlength=len(part.levels))
        return np.bincount(_parsed(part)[0], uses, len(Kind)).astype(int)[None]
    values = part.values
    counts = np.zeros((values.shape[1], len(Kind)), int)
    # In blocks that stay in the cache, along whichever axis lies together in memory.
    height = _BLOCK // max(1, values.shape[1]) + 1 if values.flags.c_contiguous else _BLOCK
    width = _BLOCK // max(1, min(height, len(values))) + 1
    for top, left in product(range(0, len(values), height), range(0, len(counts), width)):
        block = values[top : top + height, left : left + width]
        if block.dtype.kind == "f" and (np.floor(block) < block).all():
            counts[left : left + width, Kind.DECIMAL] += len(block)
            continue
        kinds = _kinds_of(block)
        for kind in range(kinds.min(), kinds.max() + 1):
            found = kinds == kind
            if found.any():
                counts[left : left + width, kind] += len(found) if found.all() else found.sum(0)
    return counts


def _parsed(texts: Texts) -> tuple[Array, Array]:
    if texts.parsed:
        return texts.parsed
    kinds = np.array([Kind.TEXT if level else Kind.BLANK for level in texts.levels], np.uint8)
    return kinds, np.full(len(kinds), np.nan)


def _kinds_of(values: Array) -> Array:
    kinds = np.full_like(values, Kind.INTEGER, np.uint8)
    if values.dtype.kind == "f":
        kinds += (values != np.rint(values)) * np.uint8(Kind.DECIMAL - Kind.INTEGER)
        if not np.isfinite(values).all():
            kinds[np.isinf(values)] = Kind.NONFINITE
            kinds[np.isnan(values)] = Kind.BLANK
    elif values.itemsize == 8:
        kinds[(values > LARGEST_EXACT) | (values < -LARGEST_EXACT)] = Kind.LONG
    return kinds


def by_appearance(keys: Array) -> tuple[Array, Array]:
    """Number the distinct keys as they appear: each one's number, and each number's first place."""
    count = len(keys)
    if not (count and keys.dtype.kind == "i" and keys.min() >= 0 and keys.max() <= 4 * count):
        keys = np.unique(keys, return_inverse=True)[1]
    firsts = np.full(int(keys.max(initial=0)) + 1, count)
    np.minimum.at(firsts, keys, np.arange(count))
    firsts = np.sort(firsts[firsts < count])
    codes = np.empty(int(keys.max(initial=0)) + 1, np.int32)
    codes[keys[firsts]] = np.arange(len(firsts))
    return codes[keys], firsts


def as_printed(values: Array) -> Array:
    """As float64, in which float32's 0.1 is 0.1 too."""
    is_short = values.dtype.kind == "f" and values.itemsize < 8 and (values % 1 > 0).any()
    return (values.astype(str) if is_short else values).astype(np.float64, copy=False)


def decimals_needed(values: Array) -> Array:
    """The fewest decimals that show each number, or 15 where none do."""
    decimals = np.zeros(values.shape, np.uint8)
    open_ = np.isfinite(values)
    for places in range(15):
        with np.errstate(over="ignore"):
            open_ &= np.round(values, places) != values
        if not open_.any():
            break
        decimals += open_
    return decimals


def as_slice(positions: Positions) -> slice | Array:
    """An index that gives a view, if the positions rise without gaps."""
    index = np.asarray(positions, np.int64)
    if len(index) and index[-1] - index[0] + 1 == len(index) and (np.diff(index) == 1).all():
        return slice(index[0], index[-1] + 1)
    return index


def split_list(text: str | None) -> list[str]:
    """Items are separated by commas, and quoted as in CSV where they hold one."""
    if not text:
        return []
    items = next(csv.reader([" ".join(text.splitlines())], skipinitialspace=True))
    return [item.strip() for item in items if item.strip()]


def join_list(items: Sequence[str]) -> str:
    return ",".join('"' + i.replace('"', '""') + '"' if re.search('[,"]', i) else i for i in items)


def unit_around(text: str) -> tuple[str, str]:
    """What stands before and after the digits of a number, such as `$` and ` %`."""
    found = re.fullmatch(r"[-+−–]?([^\d.,+−–-]*).*\d[.,]?(\D*)", text)
    return (found[1], found[2]) if found else ("", "")


def spelled(value: float, unit: tuple[str, str], decimals: int, mark: str) -> str:
    digits = np.format_float_positional(abs(value), min_digits=decimals).rstrip(".")
    return f"{'-' if value < 0 else ''}{unit[0]}{digits.replace('.', mark)}{unit[1]}"


def inert(text: str) -> str:
    """A label for CSV that no spreadsheet will run as a formula. Reading removes the apostrophe."""
    return "'" + text if _FORMULA.match(text) else text


def from_inert(text: str) -> str:
    return text[1:] if text[:1] == "'" and _FORMULA.match(text) else text


def shown(text: str, limit: int = 40) -> str:
    """A cell's text, fit for a one-line message."""
    text = " ".join(readable(text).split())
    text = "".join(c if c.isprintable() else "\ufffd" for c in text[: limit + 1])
    return text if len(text) <= limit else text[: limit - 1] + "…"


def listed(names: Sequence[str], limit: int = 6) -> str:
    if len(names) <= limit:
        return ", ".join(map(shown, names))
    return f"{shown(names[0])}, {shown(names[1])} … {shown(names[-1])}"


def near_matches(labels: Sequence[str]) -> list[str]:
    """Ids may differ by letter case alone, so a likely slip is only pointed out."""
    seen: dict[str, str] = {}
    for label in labels if len(labels) <= _MOST_COMPARED else ():
        other = seen.setdefault(unicodedata.normalize("NFKC", label).casefold().rstrip("."), label)
        if other != label:
            return [f"{shown(other)!r} and {shown(label)!r} count as different labels"]
    return []


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
