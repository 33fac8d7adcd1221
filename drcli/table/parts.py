"""Columns held in memory, and the edits that put such columns into a table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from drcli.arrays import Array
from drcli.table.base import Positions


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
    """How an output differs from its table: see drcli.edits for what it then holds."""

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
