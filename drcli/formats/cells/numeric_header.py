"""Tell a header that holds numbers, such as years or zones, from a first row of data.

Each sign of a header counts 1 or 2. With 2 the line is a header, with 1 a question, else data.
"""

import re
from itertools import pairwise

import numpy as np

from drcli import sets
from drcli.arrays import Array
from drcli.formats.cells.grid import Grid
from drcli.table import Kind
from drcli.tables import words

DATA, DOUBT, HEADER = 0, 1, 2
_FIRST_YEAR, _LAST_YEAR = 1750, 2150
_CLOSE_YEARS = 10


def are_years(values: Array) -> bool:
    within = (values >= _FIRST_YEAR) & (values <= _LAST_YEAR) & (values == np.floor(values))
    return bool(len(values) and within.all())


class NumberedLine:
    """A line with numbers in the `anchors`, the columns that mostly hold some, and rows `below`.

    Its `corner` is its cell in column `left`, and the `labels` are the cells under that.
    """

    def __init__(self, grid: Grid, line: int, below: Array, anchors: Array, left: int) -> None:
        self.grid, self.left = grid, left
        kinds, rows = grid.cells.kinds[line], grid.cells.kinds[below]
        self.corner, *self.labels = grid.texts([line, *below], left)
        self.label_values = grid.cells.values[below, left]
        self.labels_are_numbers = bool((rows[:, left] >= Kind.NONFINITE).mean() > 0.5)
        self.corner_is_word = bool(kinds[left] == Kind.TEXT)
        if kinds[left] >= Kind.NONFINITE:
            anchors = np.array(sorted({left, *anchors.tolist()}))
        self.columns = columns = anchors[kinds[anchors] >= Kind.NONFINITE]
        self.words = grid.texts(line, anchors[kinds[anchors] == Kind.TEXT])
        self.values = grid.cells.values[line, columns]
        self.rows = np.nan_to_num(grid.cells.values[np.ix_(below, columns)], posinf=0, neginf=0)
        self.is_complete = bool((kinds[anchors] > Kind.MARK).all())
        self.is_whole = bool(np.isin(kinds[columns], (Kind.INTEGER, Kind.CODE)).all())
        self.is_rising = bool((self.values[1:] > self.values[:-1]).all())
        self.is_padded = Kind.CODE in kinds[columns] and Kind.CODE not in rows[:, columns]
        self.rows_have_decimals = bool((rows[:, columns] == Kind.DECIMAL).any(axis=0).all())

    def judge(self, above: int | None) -> int:
        """DATA, DOUBT or HEADER. `above` is the header line over it, if there is one."""
        with np.errstate(all="ignore"):
            if above is not None:
                names = self.grid.texts(above, self.columns[self.columns != self.left])
                if len(names) == 1 or len(set(names) - {""}) == len(names):
                    return self._under_full_header(above)
                if signs := self._numbers_each_group(above):
                    return signs
            if self.is_padded or len(self.words) > len(self.values):
                return HEADER
            signs = self._years()
            if len({*self.values.tolist()}) == len(self.values) and self.is_complete:
                signs += self._corner() + self._order()
        return min(signs, HEADER)

    def _under_full_header(self, above: int) -> int:
        """Where every column has its name already, only years can be a second header line."""
        if not self.has_years() or (self.corner and not words.names_lines(self.corner)):
            return DATA
        has_moved_down = bool(self.corner) and not self.grid.cells.kinds[above, self.left]
        is_series = len(self.values) > 1 and np.abs(np.diff(self.values)).max() <= 1
        return HEADER if has_moved_down or (is_series and not self.corner) else DOUBT

    def has_years(self) -> bool:
        return self._years() == HEADER

    def _years(self) -> int:
        if not (self.is_whole and are_years(self.values)):
            return DATA
        steps = np.diff(self.values)
        is_even = len(steps) >= 2 and steps[0] != 0 and (steps == steps[0]).all()
        if is_even or np.abs(steps).tolist() == [1]:
            return HEADER
        if ((self.rows > _FIRST_YEAR - 500) & (self.rows < _LAST_YEAR + 500)).mean() > 0.5:
            return DATA
        is_close = len(steps) > 0 and np.median(np.abs(steps)) <= _CLOSE_YEARS
        if is_close or self.rows_have_decimals:
            return HEADER
        return DOUBT if self.is_rising else DATA

    def _numbers_each_group(self, above: int) -> int:
        """As `1,2,1,2` does under `men,men,women,women`, while the rows do not."""
        values, period = self.values, len(sets.distinct(self.values))
        names = self.grid.texts(above, self.columns)
        is_inside = np.array([name in ("", last) for last, name in pairwise(names)], bool)
        if period < 2 or not is_inside.any() or (np.diff(values)[is_inside] <= 0).any():
            return DATA
        if len(values) >= 2 * period and (values[period:] == values[:-period]).all():
            rows_repeat = (self.rows[:, period:] == self.rows[:, :-period]).all(axis=1)
            return DATA if rows_repeat.mean() > 0.5 else HEADER
        is_dwarfed = np.median(np.abs(self.rows)) > 3 * values.max()
        return DOUBT if self.is_whole and period < len(values) and is_dwarfed else DATA

    def _corner(self) -> int:
        """Whether the first cell is unlike the labels under it."""
        if not self.corner and all(self.labels):
            if not self.labels_are_numbers:
                return HEADER
            # The first column may be data with a blank, unless it looks like an index.
            labels = self.label_values
            is_index = (labels % 1 == 0).all() and len(sets.distinct(labels)) == len(labels)
            return HEADER if is_index and (self.is_whole or self.is_rising) else DATA
        if not self.corner_is_word or self.corner in self.labels:
            return DATA
        if words.hints_at_total(self.corner) or words.BAND.fullmatch(self.corner):
            return DATA
        if words.names_lines(self.corner) and not any(map(words.names_lines, self.labels[:5])):
            return HEADER if self.labels_are_numbers or self.rows_have_decimals else DOUBT
        is_ordered = self.is_rising and (self.is_whole or len(self.values) > 2)
        return HEADER if self.labels_are_numbers and is_ordered else DATA

    def _order(self) -> int:
        """Whether the numbers are in order as names are, and the rows are not."""
        values, rows = self.values, self.rows
        if not self.is_rising or self._is_first_edge():
            return DATA
        if self.words and self.is_whole:
            is_band = [words.BAND.fullmatch(own) or words.hints_at_total(own) for own in self.words]
            return HEADER if all(is_band) else DATA
        steps = np.diff(np.vstack([values, rows]))
        is_even = np.ptp(steps, axis=1) < 1e-9 * steps[:, 0] if len(values) > 1 else [False]
        is_unlike = self.is_whole and self.rows_have_decimals
        is_dwarfed = np.median(np.abs(rows)) > 10 * values.max()
        if is_even[0] and (is_unlike or is_dwarfed or len(values) == 2 or not is_even[1]):
            return self._scale(stands_out=bool(is_unlike or is_dwarfed))
        names = values[self.columns != self.left]
        if len(names) >= 3 and np.array_equal(names[: len(rows)], self.label_values[: len(names)]):
            return DOUBT  # as in a table of flows between numbered zones
        if self.is_whole and (np.diff(rows) > 0).all(axis=1).mean() < 0.5:
            return DOUBT if len(values) >= (3 if is_unlike else 5) else DATA
        return DATA

    def _scale(self, *, stands_out: bool) -> int:
        """Evenly spaced numbers: the more of them, the less likely by chance."""
        values = self.values
        counts_from_zero = values[:2].tolist() == [0, 1]
        if len(values) == 2 and not counts_from_zero:
            is_dwarfed = values.tolist() == [1, 2] and np.median(self.rows) > 20
            return DOUBT if is_dwarfed else DATA
        weight = len(values) + 2 * stands_out
        if counts_from_zero and (self.rows_have_decimals or self.rows.max() > len(values)):
            weight += 2 if stands_out or len(self.rows) >= 3 else 0
        if self.corner_is_word and _shape(self.corner) not in map(_shape, self.labels[:20]):
            weight += 1
        return HEADER if weight >= 6 else DOUBT if weight >= 4 else DATA

    def _is_first_edge(self) -> bool:
        """Whether this is like `0,1,2` at the top of a list of edges."""
        if self.columns[-1] - self.left != 2 or self.rows_have_decimals or self.corner_is_word:
            return False
        return len({self.corner, *self.labels}) <= 0.8 * (1 + len(self.labels))


def _shape(label: str) -> str:
    """`Zone 12` and `Area 7` have one shape, and `port` another."""
    return re.sub(r"\d+", "0", re.sub(r"[a-z]+", "a", re.sub(r"[A-Z]+", "A", label)))
