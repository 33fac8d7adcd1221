"""A rectangle of cells, from a text file or a worksheet, and how messages name its places."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import overload

import numpy as np
from numpy.typing import ArrayLike

from drcli.arrays import Array
from drcli.binding.table import Cells, Kind
from drcli.errors import InputError
from drcli.labels import readable

# Sets of kinds, as `Cells.find_kinds` gives them.
NUMBERS = (2 << Kind.TWOFOLD) - (1 << Kind.NONFINITE)
TEXTS = 1 << Kind.TEXT | 1 << Kind.FOREIGN
MARKS = 1 << Kind.MISSING
KEPT_LABELS = 20_000


def decode(text: bytes) -> str:
    """Bytes that are not UTF-8 survive, so `encode` gives any code page's text back."""
    return text.decode("utf-8", "surrogateescape")


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def line_number(text: memoryview, offset: int) -> int:
    before = bytes(text[:offset])
    return before.count(b"\n") + before.count(b"\r") - before.count(b"\r\n") + 1


def shown(text: str, limit: int = 40) -> str:
    """A cell's text, fit for a one-line message."""
    text = " ".join(readable(text).split())
    text = "".join(c if c.isprintable() else "\ufffd" for c in text[: limit + 1])
    return text if len(text) <= limit else text[: limit - 1] + "…"


def listed(names: Sequence[str], limit: int = 6) -> str:
    if len(names) <= limit:
        return ", ".join(map(shown, names))
    return f"{shown(names[0])}, {shown(names[1])} … {shown(names[-1])}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@dataclass(frozen=True)
class Grid:
    name: str  # of the file, as the user gave it
    cells: Cells
    sheet: str | None = None
    byte_order_mark: bytes = b""
    wide_encoding: str | None = None  # of a UTF-16 file, whose cells are held as UTF-8

    @property
    def kinds(self) -> Array:
        return self.cells.kinds

    @property
    def values(self) -> Array:
        return self.cells.values

    @property
    def width(self) -> int:
        return int(self.kinds.shape[1])

    @property
    def filled_lines(self) -> Array:
        return np.flatnonzero(self.kinds.any(axis=1))

    def texts(self, lines: ArrayLike, columns: ArrayLike) -> list[str]:
        pairs = np.broadcast_arrays(np.array(lines, np.int64, ndmin=1), np.array(columns, np.int64))
        return [_unquoted(cell) for cell in self.cells.raw(*pairs)]

    def text(self, line: int, column: int) -> str:
        return self.texts(line, column)[0]

    def line_number(self, line: int) -> int:
        """As an editor or a spreadsheet counts: a quoted cell may span several lines of a file."""
        if self.sheet is not None or not self.cells.span_lines:
            return int(line) + 1
        return line_number(self.cells.text, self.cells.line_starts[line])

    def place(self, line: int) -> str:
        return f"{'line' if self.sheet is None else 'row'} {self.line_number(line)}"

    def error(self, problem: str) -> InputError:
        sheet = "" if self.sheet is None else f"::{self.sheet}"
        return InputError(f"{self.name}{sheet}: {problem}")

    def command(self, **options: str) -> str:
        """The command that settles a doubt."""
        words = ["drcli", "round", self.name + ("" if self.sheet is None else f"::{self.sheet}")]
        for option, value in options.items():
            words += [f"--{option}", value]
        return f"`{shlex.join(words)}`"


def _unquoted(cell: bytes) -> str:
    cell = cell.strip(b" \t")
    if len(cell) >= 2 and cell[0] == cell[-1] == ord('"'):
        cell = cell[1:-1].replace(b'""', b'"').strip(b" \t")
    return decode(cell)


def block(array: Array, lines: Array, columns: Array) -> Array:
    """`array` at rising `lines` and `columns`: a view where they have no gaps."""
    return array[as_slice(lines)][:, as_slice(columns)]


def as_slice(rising: Array) -> slice | Array:
    if len(rising) and rising[-1] - rising[0] + 1 == len(rising):
        return slice(rising[0], rising[-1] + 1)
    return rising


class Labels(Sequence[str]):
    """The labels of some lines, decoded only on demand: a table may have millions."""

    def __init__(self, grid: Grid, lines: Array, columns: Sequence[int]) -> None:
        self._grid, self._lines, self._columns = grid, lines, columns

    def __len__(self) -> int:
        return len(self._lines)

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        if isinstance(index, slice):
            return self._all[index] if len(self) <= KEPT_LABELS else self._read(self._lines[index])
        return self._read(self._lines[[index]])[0]

    @cached_property
    def _all(self) -> list[str]:
        return self._read(self._lines)

    def _read(self, lines: Array) -> list[str]:
        parts = [self._grid.texts(lines, column) for column in self._columns]
        if len(parts) == 1:
            return parts[0]
        return [" ".join(filter(None, cells)) for cells in zip(*parts, strict=True)]

    def __iter__(self) -> Iterator[str]:
        return iter(self[:])
