"""From columns of labels to axes, with their labels and groupings."""

import unicodedata
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import overload

import numpy as np

from drcli.arrays import Array
from drcli.sums import Grouping
from drcli.table import Kind, Table, as_slice, by_appearance

_KEPT_LABELS = 20_000  # up to so many are decoded at once, and cached


@dataclass(frozen=True, eq=False)
class Key:
    """A column of labels: row i has the label `levels[codes[i]]`."""

    name: str
    codes: Array
    levels: Sequence[str]
    column: int = -1
    filled: Array | None = None  # the rows that have a label, if only some do


@dataclass(frozen=True, eq=False)
class Axis:
    """Keys that nest or determine one another. Row i lies at position `codes[i]`."""

    keys: Sequence[Key]  # the first names the axis
    codes: Array
    firsts: Array  # each position's first row
    # Whether it takes all the keys to tell its positions apart, not just the first.
    is_joint: bool = False

    @staticmethod
    def of(keys: Sequence[Key]) -> "Axis":
        """One position for each combination of the keys' labels that occurs."""
        return Axis(keys, *by_appearance(combined([key.codes for key in keys])), len(keys) > 1)

    @staticmethod
    def joining(axes: Sequence["Axis"]) -> "Axis":
        return Axis.of([key for axis in axes for key in axis._naming])

    @property
    def count(self) -> int:
        return len(self.firsts)

    @property
    def name(self) -> str:
        return " ".join(key.name for key in self._naming)

    @property
    def labels(self) -> "Labels":
        return self.labels_at(self.firsts)

    def labels_at(self, rows: Array) -> "Labels":
        return KeyLabels(self._naming, rows)

    @property
    def _naming(self) -> Sequence[Key]:
        return self.keys if self.is_joint else self.keys[:1]

    def groupings(self, axis: int, positions: Array | None = None) -> list[Grouping]:
        """What the wider keys make of all the positions, or of some."""
        rows = self.firsts if positions is None else self.firsts[positions]
        found = []
        for key in self.keys[len(self._naming) :]:
            codes, firsts = by_appearance(key.codes[rows])
            if 1 < len(firsts) < len(rows):
                labels = KeyLabels([key], rows[firsts])
                found.append(Grouping(axis, key.name, len(firsts), codes, labels))
        return found


class Labels(Sequence[str]):
    """The labels of some rows, decoded only on demand: a table may have millions."""

    def __init__(self, rows: Array) -> None:
        self._rows = rows

    def cells(self, positions: Array) -> list[list[str]]:
        """Some of the labels, column by column."""
        return self._parts(self._rows[positions])

    def at(self, positions: Array) -> "Labels":
        some = copy(self)
        some._rows = self._rows[positions]
        some.__dict__.pop("_all", None)
        return some

    def take(self, positions: Array) -> list[str]:
        return self._read(self._rows[positions])

    @abstractmethod
    def _parts(self, rows: Array) -> list[list[str]]:
        """The texts of these rows, in a list for each column of labels."""

    def __len__(self) -> int:
        return len(self._rows)

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        if len(self) <= _KEPT_LABELS:
            return self._all[index]
        if isinstance(index, slice):
            return self._read(self._rows[index])
        return self._read(self._rows[[index]])[0]

    def __iter__(self) -> Iterator[str]:
        return iter(self[:])

    @cached_property
    def _all(self) -> list[str]:
        return self._read(self._rows)

    def _read(self, rows: Array) -> list[str]:
        parts = self._parts(rows)
        if len(parts) == 1:
            return parts[0]
        return [" ".join(filter(None, cells)) for cells in zip(*parts, strict=True)]


class KeyLabels(Labels):
    def __init__(self, keys: Sequence[Key], rows: Array) -> None:
        super().__init__(rows)
        self._keys = keys

    def _parts(self, rows: Array) -> list[list[str]]:
        parts = []
        for key in self._keys:
            levels = key.levels[:] if 16 * len(rows) > len(key.levels) else key.levels
            parts.append([levels[code] for code in key.codes[rows].tolist()])
        return parts


class RowLabels(Labels):
    """Without any `columns`, rows are named by their place in the file."""

    def __init__(self, table: Table, columns: Sequence[int], rows: Array) -> None:
        super().__init__(rows)
        self._table, self.columns = table, columns

    def _parts(self, rows: Array) -> list[list[str]]:
        if not self.columns:
            return [[self._table.row_place(row) for row in rows.tolist()]]
        return [self._table.texts(column, rows) for column in self.columns]


def block(array: Array, rows: Array, columns: Array) -> Array:
    """A view, where the positions have no gaps."""
    return array[as_slice(rows)][:, as_slice(columns)]


def combined(codes: Sequence[Array]) -> Array:
    """One number for each row, equal where all of its codes are."""
    numbers = codes[0]
    for own in codes[1:]:
        size = int(own.max(initial=0)) + 1
        if (int(numbers.max(initial=0)) + 1) * size >= 2**62:
            numbers = by_appearance(numbers)[0]
        numbers = numbers.astype(np.int64) * size + own
    return numbers


def count_distinct(codes: Sequence[Array]) -> int:
    return len(by_appearance(combined(codes))[1])


def read_keys(table: Table, columns: Sequence[int], rows: Array | None = None) -> list[Key]:
    """A wider label that is written once for its block holds for the rows below it."""
    keys = []
    inherits = np.ones(table.height, bool)  # the rows that are blank in every column so far
    for column in columns:
        codes, levels = _composed(*table.coded(column))
        blanks = table.counts[column, Kind.BLANK]
        is_blank = table.kinds([column])[:, 0] == Kind.BLANK if blanks else np.zeros_like(inherits)
        inherits &= is_blank & (column != columns[-1] and 4 * blanks >= table.height)
        if inherits.any():
            sources = np.maximum.accumulate(np.where(inherits, 0, np.arange(table.height)))
            codes, is_blank = codes[sources], is_blank[sources]
        key = Key(table.title(column), codes, levels, column)
        if rows is not None or inherits.any():
            own = np.arange(table.height) if rows is None else rows
            (codes, firsts), is_blank = by_appearance(codes[own]), is_blank[own]
            key = replace(key, codes=codes, levels=KeyLabels([key], own[firsts]))
        keys.append(replace(key, filled=~is_blank) if 0 < is_blank.sum() < len(is_blank) else key)
    return keys


def _composed(codes: Array, levels: Sequence[str]) -> tuple[Array, Sequence[str]]:
    """An accented letter may be stored as one character or two, and is one label either way."""
    if len(levels) > _KEPT_LABELS or unicodedata.is_normalized("NFC", "\n".join(levels)):
        return codes, levels
    numbers: dict[str, int] = {}
    merged = [numbers.setdefault(unicodedata.normalize("NFC", own), len(numbers)) for own in levels]
    return np.array(merged)[codes], list(numbers)


def as_axes(keys: Sequence[Key]) -> list[Axis]:
    """A key joins the axis of one that determines it, as a county does its state."""
    alone = [Axis.of([key]) for key in keys]
    axes: dict[int, Axis] = {}
    for number in sorted(range(len(keys)), key=lambda number: -alone[number].count):
        key = keys[number]
        for place, axis in axes.items():
            if _determines(axis, key, slice(4096)) and _determines(axis, key, slice(None)):
                axes[place] = replace(axis, keys=[*axis.keys, key])
                break
            # The rows of subtotals often leave the narrower label blank.
            if (filled := keys[place].filled) is not None and _determines(axis, key, filled):
                axes[place] = Axis.of(sorted([*axis.keys, key], key=lambda own: own.column))
                break
        else:
            axes[number] = alone[number]
    return [axes[place] for place in sorted(axes)]


def _determines(axis: Axis, key: Key, rows: slice | Array) -> bool:
    return np.array_equal(key.codes[axis.firsts][axis.codes[rows]], key.codes[rows])
