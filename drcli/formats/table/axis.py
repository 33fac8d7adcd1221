"""The lines along one axis of a table, as their labels present them."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import overload

import numpy as np

from drcli.arrays import Array
from drcli.formats.table import words
from drcli.formats.table.blocks import HEAD_LINES, Name
from drcli.formats.table.frame import Frame
from drcli.formats.table.grid import Labels, shown

ALIKE_BITS = 8
UNLABELLED_BITS = 3


@dataclass(frozen=True)
class Key(Sequence[str]):
    """Each line's label in one column of labels, or in one line of a header."""

    codes: Array  # for each line, numbered in order of appearance
    labels: Sequence[str]

    def __len__(self) -> int:
        return len(self.codes)

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        if isinstance(index, slice):
            return [self.labels[code] for code in self.codes[index].tolist()]
        return self.labels[int(self.codes[index])]

    @staticmethod
    def of_texts(texts: Sequence[str]) -> Key:
        numbers: dict[str, int] = {}
        codes = [numbers.setdefault(text, len(numbers)) for text in texts]
        return Key(np.array(codes, np.int64), list(numbers))

    @staticmethod
    def of_column(frame: Frame, column: int) -> Key:
        codes, firsts = frame.grid.cells.encode(column, frame.body)
        return Key(codes, Labels(frame.grid, firsts, [column]))


def name_lines(labels: Sequence[str], given: Sequence[str]) -> Array:
    """What each label says of its line. In a long list, totals show near one end or not at all."""
    names = np.zeros(len(labels), np.int8)
    wanted = frozenset(label.casefold() for label in given)

    def read(part: slice) -> None:
        texts = labels[part]
        if wanted or words.may_be_totals(texts):
            names[part] = [_name(text, wanted) for text in texts]

    if len(labels) > 2 * HEAD_LINES and not given:
        read(slice(HEAD_LINES))
        read(slice(-HEAD_LINES, None))
        if not names[1:-1].any():
            return names
    read(slice(None))
    if np.count_nonzero(names == Name.HINT) > max(8, 2 * len(names) / 3):
        names[names == Name.HINT] = Name.PLAIN  # a word that most labels have says nothing
    return names


@lru_cache(maxsize=1024)
def _name(label: str, wanted: frozenset[str]) -> int:
    if wanted and label.casefold() in wanted:
        return Name.GIVEN
    if not words.may_be_totals([label]):
        return Name.PLAIN
    return Name.TOTAL if words.is_total(label) else words.hints_at_total(label)


@dataclass(frozen=True)
class Axis:
    noun: str  # "row" or "column"
    labels: Sequence[Sequence[str]]  # for each column of labels or line of the header
    make_keys: Callable[[], list[Key]]
    indices: Array  # of its lines in the grid
    number: Callable[[int], int]  # of an index, as messages count
    given: Sequence[str]  # --totals

    @staticmethod
    def of_rows(frame: Frame, columns: Sequence[int], given: Sequence[str]) -> Axis:
        labels = [Labels(frame.grid, frame.body, [column]) for column in columns]

        def keys() -> list[Key]:
            return [Key.of_column(frame, column) for column in columns]

        return Axis("row", labels, keys, frame.body, frame.grid.line_number, given)

    @staticmethod
    def of_keys(frame: Frame, keys: list[Key], given: Sequence[str]) -> Axis:
        return Axis("row", keys, lambda: keys, frame.body, frame.grid.line_number, given)

    @staticmethod
    def of_columns(frame: Frame, columns: Array, given: Sequence[str]) -> Axis:
        labels = [[cells[column] for column in columns.tolist()] for cells in frame.headings]

        def keys() -> list[Key]:
            return list(map(Key.of_texts, labels))

        return Axis("column", labels, keys, columns, lambda column: column + 1, given)

    def __len__(self) -> int:
        return len(self.indices)

    @cached_property
    def keys(self) -> list[Key]:
        return self.make_keys()

    @cached_property
    def names(self) -> Array:
        names = np.zeros(len(self), np.int8)
        for labels in self.labels:
            if not isinstance(labels, Key):
                names = np.maximum(names, name_lines(labels, self.given))
            elif (distinct := name_lines(labels.labels, self.given)).any():
                names = np.maximum(names, distinct[labels.codes])
        for item in self.given:
            if (line := self.line_at(item)) is not None:
                names[line] = Name.GIVEN
        return names

    def line_at(self, item: str) -> int | None:
        """The line that `row:12` or `column:4` stands for."""
        noun, _, number = item.partition(":")
        if noun != self.noun or not (number.isascii() and number.isdigit() and len(number) < 12):
            return None
        line = bisect_left(self.indices, int(number), key=self.number)
        return line if line < len(self) and self.number(self.indices[line]) == int(number) else None

    def has(self, item: str) -> bool:
        wanted = item.casefold()
        lists = [labels.labels if isinstance(labels, Key) else labels for labels in self.labels]
        labelled = any(wanted == label.casefold() for labels in lists for label in labels)
        return labelled or self.line_at(item) is not None

    def label(self, line: int) -> str:
        return " ".join(filter(None, (labels[line] for labels in self.labels)))

    def title(self, line: int) -> str:
        return shown(self.label(line)) or str(self.number(self.indices[line]))

    def handle(self, line: int) -> str:
        """What to give --totals for this line."""
        texts = [labels[line] for labels in self.labels]
        for text in texts:
            if words.is_total(text) and shown(text) == text:
                return text
        for text, labels in zip(texts, self.labels, strict=True):
            if text and shown(text) == text and len(self) <= HEAD_LINES and labels.count(text) == 1:
                return text
        return f"{self.noun}:{self.number(self.indices[line])}"

    def handicap(self, line: int, neighbour: int) -> float:
        if not self.labels:
            return UNLABELLED_BITS
        return ALIKE_BITS * words.are_alike(self.label(line), self.label(neighbour))
