"""Tell a header that holds numbers, such as years or zones, from a first row of data."""

from collections.abc import Sequence

import numpy as np

from drcli.arrays import Array
from drcli.binding.table import Kind
from drcli.formats.table import words
from drcli.formats.table.grid import Grid

FIRST_YEAR, LAST_YEAR = 1750, 2150


def are_years(values: Array) -> bool:
    within = (values >= FIRST_YEAR) & (values <= LAST_YEAR) & (values == np.floor(values))
    return bool(len(values) and within.all())


def is_rising(values: Array) -> bool:
    return bool((values[1:] > values[:-1]).all())


def is_counting(values: Array) -> bool:
    return bool((values[1:] == values[:-1] + 1).all())


def is_header(
    grid: Grid,
    line: int,
    above: Sequence[int],
    below: Array,
    anchors: Array,
    names: Sequence[str],
    columns_given: bool,
) -> bool:
    """Judge the first line with a number, given the header lines above it and some rows below."""
    candidate = _Candidate(grid, line, below, anchors)
    if above and not candidate.is_under_groups(above[-1]):
        return candidate.is_second_header(above[-1])
    if above and candidate.repeats_for_each_group():
        return True
    if candidate.is_named_by(names) or candidate.is_surely_header():
        return True
    if not candidate.is_perhaps_header():
        return False
    first, last = grid.texts(line, candidate.columns[[0, -1]])
    if columns_given:
        return any(f"{first}.." in name for name in names)
    positions = f"{candidate.columns[0] + 1}-{candidate.columns[-1] + 1}"
    raise grid.error(
        f"{grid.place(line)} may be a header or data; if it is a header run "
        f"{grid.command(columns=f'{first}..{last}')}, and if not {grid.command(columns=positions)}"
    )


class _Candidate:
    def __init__(self, grid: Grid, line: int, below: Array, anchors: Array) -> None:
        self.grid, self.line, self.below = grid, line, below
        kinds = grid.kinds[line]
        rows = grid.kinds[below]
        self.left = int((rows != Kind.EMPTY).any(axis=0).argmax())
        self.corner = grid.text(line, self.left)
        self.corner_is_number = bool(kinds[self.left] >= Kind.NONFINITE)
        if self.corner_is_number:
            anchors = np.union1d(anchors, [self.left])
        self.columns = anchors[kinds[anchors] >= Kind.NONFINITE]
        self.worded = anchors[kinds[anchors] == Kind.TEXT]
        self.complete = bool((kinds[anchors] != Kind.EMPTY).all())
        self.values = grid.values[line, self.columns]
        self.whole = bool(np.isin(kinds[self.columns], (Kind.INTEGER, Kind.CODE)).all())
        self.distinct = len(np.unique(self.values)) == len(self.values)
        self.padded = bool((kinds[self.columns] == Kind.CODE).any())
        self.padded &= not (rows[:, self.columns] == Kind.CODE).any()
        self.rows = grid.values[below][:, self.columns]
        self.rows_have_decimals = bool((rows[:, self.columns] >= Kind.MARKED).any(axis=0).all())
        self.labels_are_numbers = bool((rows[:, self.left] >= Kind.NONFINITE).mean() > 0.5)

    def is_under_groups(self, above: int) -> bool:
        """Whether the line above leaves columns unnamed, as a title or a group's name does."""
        names = self.grid.texts(above, self.columns[self.columns != self.left])
        return len(names) > 1 and len(set(names) - {""}) < len(names)

    def repeats_for_each_group(self) -> bool:
        """As `1,2,1,2` does under `men,men,women,women`, while the rows do not."""
        values = self.values
        period = len(np.unique(values))
        if period < 2 or len(values) % period or len(values) == period:
            return False
        repeats = np.array_equal(values[period:], values[:-period]) and is_rising(values[:period])
        rows_repeat = (self.rows[:, period:] == self.rows[:, :-period]).all(axis=1).mean() > 0.5
        return repeats and not rows_repeat and self.complete

    def is_second_header(self, above: int) -> bool:
        named_above = self.grid.kinds[above, self.left] != Kind.EMPTY
        moved = words.names_lines(self.corner) and not named_above
        return (moved or not self.corner) and self._has_years()

    def is_named_by(self, names: Sequence[str]) -> bool:
        """Whether the user's names for columns are on this line, and cannot be positions."""
        cells = set(self.grid.texts(self.line, np.arange(self.grid.width))) if names else set()
        ends = [end for name in names for end in name.split("..")]
        return any(
            end in cells and not (end.isdigit() and 1 <= int(end) <= self.grid.width)
            for end in ends
        )

    def _has_years(self) -> bool:
        if not (self.whole and are_years(self.values)):
            return False
        alike = ((self.rows > FIRST_YEAR - 500) & (self.rows < LAST_YEAR + 500)).mean() > 0.5
        steps = np.diff(self.values)
        regular = len(steps) >= 2 and steps[0] != 0 and bool((steps == steps[0]).all())
        if alike:
            return regular or (len(steps) == 1 and abs(steps[0]) == 1)
        return len(steps) > 0 or self.rows_have_decimals or self._corner_stands_out()

    def _corner_stands_out(self) -> bool:
        if self.corner_is_number or words.hints_at_total(self.corner):
            return False
        if not self.corner:
            return bool((self.grid.kinds[self.below, self.left] != Kind.EMPTY).all())
        if self.corner in (labels := self.grid.texts(self.below, self.left)):
            return False
        if self.labels_are_numbers:
            if words.SPOILED_NUMBER.fullmatch(self.corner) or words.BAND.fullmatch(self.corner):
                return False
            ordered = is_rising(self.values) and (self.whole or len(self.values) > 2)
            return ordered or words.names_lines(self.corner)
        return words.names_lines(self.corner) and not any(map(words.names_lines, labels[:5]))

    def _repeats_row_labels(self) -> bool:
        """As in a table of flows between numbered zones."""
        labels = self.grid.values[self.below, self.left]
        names = self.values[self.columns != self.left][: len(labels)]
        rising = self.labels_are_numbers and len(names) >= 3 and is_rising(names)
        return rising and np.array_equal(names, labels[: len(names)]) and self._stands_alone()

    def _is_a_scale(self) -> bool:
        """Evenly spaced after a word, like doses or classes, where few of the rows are."""
        worded = bool(self.corner) and not self.corner_is_number and self.complete
        if not worded or len(self.values) < 3 or not len(self.rows):
            return False
        with np.errstate(all="ignore"):
            steps = np.diff(np.vstack([self.values, self.rows]))
            even = np.asarray(np.ptp(steps, axis=1) < 1e-9 * steps[:, 0])
        return bool(even[0] and even[1:].mean() < 0.2)

    def _is_dwarfed(self) -> bool:
        return bool(np.median(np.abs(self.rows)) > 10 * self.values.max())

    def _stands_alone(self) -> bool:
        """A matrix made by `arange` or `outer` has more rows like its first."""
        steps = np.diff(self.rows[0])
        regular = (steps == steps[0]).all() and steps[0] > 0 and (len(steps) > 1 or steps[0] == 1)
        return not self.whole or self.rows_have_decimals or not regular

    def is_surely_header(self) -> bool:
        if self._has_years() or self.padded:
            return True
        if not self.distinct:
            return False
        if len(self.worded):
            texts = self.grid.texts(self.line, self.worded)
            if any(words.SPOILED_NUMBER.fullmatch(text) for text in texts[1:] or texts):
                return False
            named = all(words.BAND.fullmatch(t) or words.hints_at_total(t) for t in texts)
            ordered = self.whole and is_rising(self.values)
            if (named and ordered and not self._is_edge()) or len(texts) > len(self.values):
                return True
        if self._corner_stands_out():
            labels = self.grid.values[self.below, self.left]
            return self.complete and (bool(self.corner) or self._are_labels(labels))
        if self._is_a_scale() and (len(self.values) >= 5 or self._is_dwarfed()):
            return True
        if not self.whole or len(self.values) < 2 or self._is_edge():
            return False
        if self._repeats_row_labels() and not self.corner_is_number:
            return True
        if not is_counting(self.values) or not self._stands_alone():
            return False
        enough = 2 if self.values[0] == 0 else 4
        dwarfed = len(self.rows) >= 3 and self._is_dwarfed()
        return len(self.values) >= (enough if self.rows_have_decimals or dwarfed else enough + 2)

    def _are_labels(self, labels: Array) -> bool:
        """Under an empty corner: labels, or a column of data whose first cell is blank?"""
        if not self.labels_are_numbers:
            return True
        whole = bool((self.grid.kinds[self.below, self.left] <= Kind.CODE).all())
        distinct = len(np.unique(labels)) == len(labels)
        return whole and (
            self.rows_have_decimals or (distinct and (self.whole or is_rising(self.values)))
        )

    def _is_edge(self) -> bool:
        """Whether this is like `0,1,2` or `a,Total,7` at the top of a list of edges."""
        if self.columns[-1] - self.left != 2:
            return False
        lines = [self.line, *self.below]
        firsts, seconds = (self.grid.texts(lines, self.left + end) for end in (0, 1))
        pairs = set(zip(firsts, seconds, strict=True))
        listed = len(pairs) >= 0.9 * len(lines) and len(set(firsts)) <= 0.8 * len(lines)
        return listed and not self.rows_have_decimals

    def is_perhaps_header(self) -> bool:
        if self._is_a_scale() and len(self.rows) >= 2:
            return True
        if self.values.tolist() == [1, 2] and self._is_dwarfed() and not self._is_edge():
            return len(self.rows) >= 2
        if not (self.whole and self.complete and is_rising(self.values)) or self._is_edge():
            return False
        if self._repeats_row_labels():
            return True
        rising_rows = (self.rows[:, 1:] > self.rows[:, :-1]).all(axis=1).mean()
        if self.rows_have_decimals:
            return len(self.values) >= (3 if self.corner_is_number else 2)
        if len(self.rows) >= 4 and self.values.tolist() in ([0, 1], [0, 1, 2]):
            return bool(self._stands_alone() and self.rows.max() > 2)
        enough = 3 if is_counting(self.values) and self.values[0] > 1 else 5
        return len(self.values) >= enough and rising_rows < 0.5
