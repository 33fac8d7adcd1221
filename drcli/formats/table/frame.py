"""Tell a table's body from the titles, header and notes around it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from drcli.arrays import Array
from drcli.binding.table import Kind
from drcli.formats.table import words
from drcli.formats.table.grid import MARKS, NUMBERS, TEXTS, Grid, listed, shown
from drcli.formats.table.numeric_header import is_header

EDGE_LINES = 200  # how far titles and notes that hold numbers may reach into a file


@dataclass(frozen=True)
class Frame:
    grid: Grid
    header: Sequence[int]
    body: Array

    @cached_property
    def counts(self) -> Array:
        """The body's cells, by column and kind."""
        return self.grid.cells.count_kinds(self.body)

    @cached_property
    def numbers(self) -> Array:
        return np.asarray(self.counts[:, Kind.NONFINITE :].sum(axis=1))

    @cached_property
    def texts(self) -> Array:
        return np.asarray(self.counts[:, Kind.TEXT] + self.counts[:, Kind.FOREIGN])

    @cached_property
    def shift(self) -> int:
        """R's `write.table` gives row labels no name, and NumPy's header opens with a `#` cell."""
        if not self.header:
            return 0
        grid, line, first = self.grid, self.header[-1], self.body[0]
        lacking = int(grid.cells.counts[self.body[:100]].min() - grid.cells.counts[line])
        if lacking == -1 and grid.text(line, 0) == "#":
            return -1
        filled = grid.kinds[first, grid.cells.counts[first] - 1] != Kind.EMPTY
        labelled = grid.kinds[first, 0] == Kind.TEXT or b'"' in grid.cells.raw(*_at(first, 0))[0]
        named = grid.kinds[line, 0] != Kind.EMPTY and len(self.header) == 1
        return int(lacking == 1 and filled and labelled and named)

    @cached_property
    def headings(self) -> list[list[str]]:
        """Each header line's cell for every column. A group's name covers the blanks after it."""
        width = self.grid.width
        lines = [self.grid.texts(line, np.arange(width)) for line in self.header]
        lines = [["" if cell == "-" else cell for cell in cells] for cells in lines]
        if lines:
            cells = lines[-1]
            cells[0] = cells[0].removeprefix("# ")
            lines[-1] = ([""] * self.shift + cells[max(0, -self.shift) :] + [""])[:width]
        for depth, cells in enumerate(lines[:-1]):
            for column in range(1, width):
                same_group = all(above[column] == above[column - 1] for above in lines[:depth])
                if not cells[column] and same_group and lines[-1][column] and lines[-1][column - 1]:
                    cells[column] = cells[column - 1]
        return lines

    @cached_property
    def names(self) -> list[str]:
        """Empty where a column has none."""
        if not self.headings:
            return [""] * self.grid.width
        return [" ".join(filter(None, cells)) for cells in zip(*self.headings, strict=True)]

    def own_names(self, column: int) -> list[str]:
        return [cells[column] for cells in self.headings if cells[column]]

    def title(self, column: int) -> str:
        return self.names[column] or f"column {column + 1}"

    def titles(self, columns: Sequence[int] | Array) -> str:
        if not self.header:
            noun = "column" if len(columns) == 1 else "columns"
            return f"{noun} {listed([str(column + 1) for column in columns])}"
        return listed([self.title(column) for column in columns])

    def column_place(self, column: int) -> str:
        return f"column {shown(self.names[column]) or column + 1}"

    def column(self, column: int) -> Array:
        """The numbers in a column of the body."""
        values = self.grid.values[self.body, column]
        if self.numbers[column] == len(self.body):
            return np.asarray(values)
        return np.asarray(values[self.grid.kinds[self.body, column] >= Kind.NONFINITE])


def _at(line: int, column: int) -> tuple[Array, Array]:
    return np.array([line]), np.array([column])


def find_frame(grid: Grid, names: Sequence[str] = (), columns_given: bool = False) -> Frame:
    """`names` are what the user calls columns: they can show that a line is the header."""
    lines = _Lines(grid)
    first = lines.first_of_body(names, columns_given)
    body = lines.body(first, lines.last_of_body(first))
    return Frame(grid, lines.header(first), body)


class _Lines:
    """Judges lines by their cells in the `anchors`: the columns that mostly hold numbers."""

    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        anywhere = grid.cells.find_kinds(np.arange(grid.width))
        self.blank = (anywhere & (NUMBERS | TEXTS | MARKS)) == 0
        counts = grid.cells.count_kinds(np.flatnonzero(anywhere & NUMBERS != 0))
        numbers = counts[:, Kind.NONFINITE :].sum(axis=1)
        if not numbers.any():
            raise self._no_numbers()
        numeric = numbers >= np.maximum(1, counts[:, Kind.TEXT])
        self.left = int(counts[:, Kind.MISSING :].any(axis=1).argmax())
        if numeric[self.left + 1 :].any():
            numeric[self.left] = False  # footnotes are numbered there, and labels may be
        self.anchors = np.flatnonzero(numeric if numeric.any() else numbers)
        self.found = grid.cells.find_kinds(self.anchors)
        self.numbered = np.flatnonzero(self.found & NUMBERS != 0)
        sample = self.numbered[:: len(self.numbered) // 1000 + 1]
        tally = np.bincount(grid.cells.counts[sample])
        self.cell_count = len(tally) - 1 - int(tally[::-1].argmax())
        self.span = int(self.anchors[-1]) + 1 - self.left

    def _no_numbers(self) -> Exception:
        for line in np.flatnonzero(~self.blank)[:EDGE_LINES]:
            for text in self.grid.texts(line, np.arange(self.grid.width)):
                if words.SPOILED_NUMBER.fullmatch(text):
                    place = self.grid.place(line)
                    return self.grid.error(f"{place} has {shown(text)!r}; save it as a bare number")
        return self.grid.error("the table holds no numbers")

    def label(self, line: int) -> str:
        return "" if self.left in self.anchors[:1] else self.grid.text(line, self.left)

    def is_note(self, line: int) -> bool:
        return bool(words.NOTE.match(self.grid.text(line, self.left)))

    def filled(self, line: int) -> int:
        return int(np.count_nonzero(self.grid.kinds[line]))

    def is_narrow(self, line: int) -> bool:
        """Like `Year,2020`, in a wider table."""
        return self.span > 2 and not self.grid.kinds[line, self.left + 2 :].any()

    def is_whole(self, line: int) -> bool:
        return bool(self.grid.cells.counts[line] > self.anchors[-1])

    def is_wordy(self, line: int) -> bool:
        texts = self.grid.texts(line, np.arange(min(self.grid.width, self.left + 4)))
        return any(len(text.split()) > 3 or text.endswith((":", ".")) for text in texts)

    def is_heading(self, line: int) -> bool:
        return bool(self.found[line] & TEXTS and not self.found[line] & NUMBERS)

    def first_of_body(self, names: Sequence[str], columns_given: bool) -> int:
        start = self._after_preamble()
        numbered = self.numbered[np.searchsorted(self.numbered, start) :]
        first = int(numbered[0])
        for taken in range(min(3, len(numbered) - 1)):
            above = self.header(first)
            below = numbered[taken + 1 : taken + EDGE_LINES]
            if not is_header(self.grid, first, above, below, self.anchors, names, columns_given):
                break
            first = int(below[0])
        while first > 0 and self._is_numberless_row(first - 1):
            first -= 1
        return first

    def _after_preamble(self) -> int:
        """Skip titles and export details that happen to hold a number."""
        start = 0
        for line in self.numbered[: min(EDGE_LINES, len(self.numbered) - 1)].tolist():
            following = int(self.numbered[np.searchsorted(self.numbered, line) + 1])
            between = range(line + 1, following)
            parted = any(self.is_heading(other) for other in between)
            headed = any(self.filled(other) >= self.span for other in self.header(line))
            slight = np.count_nonzero(self.grid.kinds[line] >= Kind.NONFINITE) == 1
            slight &= self.span > 2 or line < 10
            if not slight or (headed and self.span > 2):
                break
            narrow = self.is_narrow(line) or not self.is_whole(line)
            remark = self.is_note(line) or self.is_wordy(line)
            titled = not headed and (bool(between) or remark if narrow else parted and remark)
            set_off = parted and not headed and self.blank[between].any()
            if (
                titled
                or set_off
                or (parted and (narrow or self.is_note(line) or self.found[line] & TEXTS))
            ):
                start = line + 1
        return start

    def _is_numberless_row(self, line: int) -> bool:
        """Whether a line between the header and the first number is a row with no usable value."""
        if line == 0 or self.blank[line] or not self.is_whole(line) or self.found[line] & NUMBERS:
            return False
        above = self.header(line)
        if not above or not self.found[above[-1]] & (TEXTS | NUMBERS):
            return False
        label = self.label(line)
        if not self.found[line] & TEXTS:
            numbered = self.grid.kinds[line, self.left] >= Kind.NONFINITE
            if self.found[line] & MARKS:
                return bool(label) or self.left in self.anchors[:1]
            return bool(numbered or (len(self.anchors) == 1 and not words.names_lines(label)))
        if self.filled(above[-1]) < self.span or words.names_lines(label):
            return False
        if self.grid.kinds[line, self.left] >= Kind.NONFINITE and len(self.anchors) == 1:
            return True
        texts = self.grid.texts(line, self.anchors[:3])
        if all(words.SPOILED_NUMBER.fullmatch(text) for text in texts):
            return True
        corner = self.label(above[-1])
        headed = words.names_lines(corner) and not self.is_note(above[-1])
        return len(texts) == 1 and headed and len(label) > 0 and not self.is_wordy(line)

    def header(self, first: int) -> list[int]:
        """The lines that name the columns, above the line `first`."""
        header: list[int] = []
        for line in range(first - 1, max(-1, first - EDGE_LINES), -1):
            names_columns = self.found[line] & (TEXTS | NUMBERS | MARKS)
            wide = self.grid.cells.counts[line] >= self.anchors[-1]
            if not header and wide and not names_columns and not self.blank[line]:
                # One column's name may be absent, or be a line further left than its values.
                short = self.grid.cells.counts[line] == self.anchors[-1] == 1 and line == 0
                quoted = self.grid.cells.raw(*_at(line, 0))[0].startswith(b'"')
                names_columns = self.filled(line) > 1 or (short and quoted and first == 1)
            if header and self.span > 1 and self._is_title(line):
                break
            if names_columns and wide:
                header.insert(0, line)
                if self.span == 1:
                    break
            elif header:
                break
        return header

    def _is_title(self, line: int) -> bool:
        """Like `Population, by age`, right above the header."""
        if not self.is_whole(line) or (self.is_note(line) and self.filled(line) < self.span):
            return True
        narrow = not self.grid.kinds[line, self.left + 2 :].any()
        return narrow and self.is_wordy(line) and bool(self.label(line))

    def last_of_body(self, first: int) -> int:
        candidates = self.numbered[self.numbered >= first][-EDGE_LINES:].tolist()
        last = next((line for line in reversed(candidates) if self._is_row(line)), candidates[0])
        while last + 1 < len(self.blank) and self._continues_body(last + 1):
            last += 1
        return int(last)

    def _is_row(self, line: int) -> bool:
        """Whether a line with a number is surely not a note."""
        kinds = self.grid.kinds[line, self.anchors]
        if np.count_nonzero((kinds >= Kind.NONFINITE) | (kinds == Kind.MISSING)) >= 2:
            return True
        if self.is_note(line) and self._opens_notes(line):
            return False
        if words.hints_at_total(self.label(line)):
            return self.is_whole(line)
        return len(self.anchors) == 1 and self.is_whole(line)

    def _opens_notes(self, line: int) -> bool:
        """`Source: ONS` is a note; `Source` alone may be a label, if a row is right above it."""
        text = self.grid.text(line, self.left)
        return bool(":" in text or not text[0].isalpha() or not self.found[line - 1] & NUMBERS)

    def _continues_body(self, line: int) -> bool:
        if self.blank[line] or (self.is_note(line) and self._opens_notes(line)):
            return False
        if self.found[line] & NUMBERS:
            return self.is_whole(line) or not self.is_wordy(line)
        if self.span == 1 and self.found[line] & TEXTS:
            return bool(words.SPOILED_NUMBER.fullmatch(self.grid.text(line, self.left)))
        if not self.is_whole(line) or self.is_note(line):
            return False
        if self.found[line] & MARKS:
            return True
        return (self.filled(line) > 1 or len(self.label(line).split()) == 1) and (
            not self.is_wordy(line) and self.label(line)[:1].isalnum()
        )

    def body(self, first: int, last: int) -> Array:
        """The rows from `first` to `last`, without empty lines, comments and section headings."""
        rows = ~self.blank[first : last + 1]
        numberless = np.flatnonzero(rows & ((self.found[first : last + 1] & NUMBERS) == 0)) + first
        if self.span > 1:
            kinds = self.grid.kinds[numberless]
            alone = np.count_nonzero(kinds, axis=1) == 1
            short = self.grid.cells.counts[numberless] <= self.anchors[-1]
            unlabelled = (kinds[:, self.left] == Kind.EMPTY) & (len(self.anchors) > 1)
            after_gap = self.blank[numberless - 1] & (len(self.anchors) > 1)
            worded = (kinds == Kind.TEXT).any(axis=1)
            rows[numberless[alone & worded & (short | unlabelled | after_gap)] - first] = False
        for line in numberless[self.grid.kinds[numberless, 0] == Kind.TEXT][:EDGE_LINES]:
            rows[line - first] &= not self.grid.text(line, 0).startswith("# ")
        return np.arange(first, last + 1) if rows.all() else np.flatnonzero(rows) + first
