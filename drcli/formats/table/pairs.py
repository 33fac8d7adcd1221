"""Tell a long table, whose lines are pairs of labels with a value, from a wide one."""

import unicodedata
from collections.abc import Sequence

import numpy as np

from drcli.arrays import Array
from drcli.binding.table import Kind
from drcli.formats.table import words
from drcli.formats.table.axis import Key
from drcli.formats.table.frame import Frame
from drcli.formats.table.grid import Labels
from drcli.formats.table.roles import Roles
from drcli.formats.table.selection import spell_columns

COMPARED_LABELS = 50_000


class Pairs:
    """The label columns of a table, each numbered on first use."""

    def __init__(self, frame: Frame, roles: Roles) -> None:
        self.frame, self.roles = frame, roles
        self._keys: dict[int, Key] = {}
        self._firsts: dict[int, Array] = {}

    def key(self, column: int) -> Key:
        if column not in self._keys:
            frame = self.frame
            codes, firsts = frame.grid.cells.encode(column, self._labelled_lines(column))
            key = Key(codes, Labels(frame.grid, firsts, [column]))
            if (merged := _merge_equal(key.labels)) is not None:
                firsts = firsts[np.unique(merged, return_index=True)[1]]
                key = Key(merged[codes], Labels(frame.grid, firsts, [column]))
            self._keys[column] = key
            self._firsts[column] = firsts
        return self._keys[column]

    def _labelled_lines(self, column: int) -> Array:
        """Where a first label is written once for its block, each line's is the one above."""
        body = self.frame.body
        blanks = self.frame.counts[column, Kind.EMPTY]
        if column != self.roles.labels[0] or 4 * blanks < len(body):
            return body
        filled = self.frame.grid.kinds[body, column] != Kind.EMPTY
        return np.maximum.accumulate(np.where(filled, body, body[0]))

    def size(self, column: int) -> int:
        return len(self.key(column).labels)

    def ends(self, columns_given: bool) -> list[int]:
        """The label columns of a long table, the last naming its columns. Empty for a wide one."""
        roles = self.roles
        if len(roles.labels) < 2:
            return []
        if roles.labels_given:
            return roles.labels if len(roles.data) == 1 else []
        if len(roles.data) > 1:
            if not columns_given:
                self._refuse_several_values()
            return []
        leading = [column for column in roles.labels if column < roles.data[0]]
        candidates = leading if len(leading) >= 2 else roles.labels
        named = [c for c in candidates if self._names_end(c)]
        if len(named) == 2 and self._covers(named, candidates):
            return named
        keys = self._informative(candidates)
        repeating = [column for column in keys if self.size(column) < len(self.frame.body)]
        if len(keys) > 2 and len(repeating) < len(keys):
            # A column that numbers the lines is no key, and a list of units has no second one.
            crossing = len(repeating) == 2 and self._are_distinct(repeating)
            return repeating if crossing else []
        if len(keys) > 2:
            raise self._choose(
                f"has {len(keys)} columns of labels", keys[-2:], roles.data[:1], keys
            )
        if len(keys) == 2 and (len(leading) >= 2 or self._are_distinct(keys)):
            return keys if keys[0] in repeating or not self.frame.header else []
        if len(candidates) == 2 and not self.frame.header:
            return candidates
        return []

    def are_units(self) -> bool:
        """One value on each line, and a first label that seldom repeats, as two schools' may."""
        roles = self.roles
        if roles.labels_given or len(roles.data) != 1 or len(roles.labels) < 2:
            return False
        is_graph = sum(map(self._names_end, roles.labels)) >= 2
        return not is_graph and 4 * self.size(roles.labels[0]) >= 3 * len(self.frame.body)

    def _names_end(self, column: int) -> bool:
        return any(map(words.names_end, self.frame.own_names(column)))

    def _covers(self, named: list[int], candidates: list[int]) -> bool:
        """Whether the pairs need no further label to tell them apart."""
        return (
            len(candidates) == 2
            or self._are_distinct(named)
            or (len(self._informative([*named, *(c for c in candidates if c not in named)])) <= 2)
        )

    def _informative(self, columns: Sequence[int]) -> list[int]:
        """Without the constant columns, the line numbers, and those that only rename another."""
        kept: list[int] = []
        for column in columns:
            counter = self.frame.header and not self.frame.names[column] and column == columns[0]
            if self.size(column) == 1 or (counter and self.size(column) == len(self.frame.body)):
                continue
            if not any(np.array_equal(self.key(column).codes, self.key(c).codes) for c in kept):
                kept.append(column)
        return kept

    def _count_pairs(self, columns: Sequence[int]) -> int:
        first, second = (self.key(column) for column in columns)
        return len(np.unique(first.codes * len(second.labels) + second.codes))

    def _are_distinct(self, columns: Sequence[int]) -> bool:
        return self._count_pairs(columns) == len(self.frame.body)

    def _refuse_several_values(self) -> None:
        """Edges with a weight and a cost are no matrix of two columns."""
        frame, roles = self.frame, self.roles
        leading = [column for column in roles.labels if column < roles.data[0]]
        ends = [column for column in leading if self._names_end(column)]
        if len(ends) != 2:
            ends = [c for c in leading if any(map(words.names_code, frame.own_names(c)))]
        if len(ends) != 2:
            return
        crossing = self._count_pairs(ends) > max(map(self.size, ends))
        if crossing or all(map(self._names_end, ends)):
            raise self._choose("lists pairs with several values", ends, roles.data[:1], [])

    def _choose(self, problem: str, ends: list[int], value: Array, keys: list[int]) -> Exception:
        frame, grid = self.frame, self.frame.grid
        pair = grid.command(index=spell_columns(frame, ends), columns=spell_columns(frame, value))
        if keys:
            other = grid.command(index=spell_columns(frame, keys))
            other = f"; to keep sums over the last one within each of the others, {other}"
        else:
            other = grid.command(columns=spell_columns(frame, self.roles.data))
            other = f"; to round all the numbers as one matrix, {other}"
        return grid.error(
            f"the table {problem}; to round {frame.titles(value)} between "
            f"{frame.title(ends[0])} and {frame.title(ends[1])} run {pair}{other}"
        )

    def number(self, columns: Sequence[int], lines: Array) -> tuple[Array, Array, Labels]:
        """Number the labels on some of the body's `lines`: codes, their old numbers, labels."""
        frame, key = self.frame, self.key(columns[0])
        if len(columns) == 1 and len(lines) == len(frame.body):
            firsts = self._firsts[columns[0]]
            return key.codes, np.arange(len(firsts)), Labels(frame.grid, firsts, columns)
        codes = key.codes[lines]
        for column in columns[1:]:
            codes = np.unique(codes, return_inverse=True)[1] * self.size(column)
            codes += self.key(column).codes[lines]
        if len(columns) > 1:
            codes = np.unique(codes, return_inverse=True)[1]
        firsts = np.full(codes.max(initial=-1) + 1, len(lines))
        firsts[codes[::-1]] = np.arange(len(lines))[::-1]
        present = np.argsort(firsts, kind="stable")[: np.count_nonzero(firsts < len(lines))]
        renumbered = np.zeros(len(firsts), np.int64)
        renumbered[present] = np.arange(len(present))
        at = (
            self._firsts[columns[0]][present]
            if len(columns) == 1
            else frame.body[lines[firsts[present]]]
        )
        return renumbered[codes], present, Labels(frame.grid, at, columns)


def _merge_equal(labels: Sequence[str]) -> Array | None:
    """An accented letter may be stored as one character or two, and is one label either way."""
    if len(labels) > COMPARED_LABELS or unicodedata.is_normalized("NFC", "\n".join(labels)):
        return None
    return Key.of_texts([unicodedata.normalize("NFC", label) for label in labels]).codes
