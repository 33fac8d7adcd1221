"""The way from a table's columns to a model's features.

The features are the numeric columns in their own units, then a flag for each of them that had
missing values in training, then an indicator for each level of each categorical column.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from drcli.arrays import Array
from drcli.binding.training import Samples
from drcli.labels import comparable
from drcli.resources import require_memory
from drcli.table import Kind, Table, shown

MISSING_MARKS = frozenset(
    ("", "?", ".", "-", "--", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "none", "\\n")
)
MISSING = ""  # the level that every such mark becomes
TRUTH_VALUES = {"false": 0.0, "true": 1.0}
LONGEST_NAME = 100  # of a feature; columns and levels are matched by their whole text
_LEVEL_BYTES = 300  # while a level is decoded and looked up
_MOST_THREADS = 4  # more would only wait for the interpreter
_BLOCK_ROWS = 1 << 14  # so that a block stays in the cache while its columns are filled


@dataclass(frozen=True)
class Numeric:
    """A column of numbers, or of True and False."""

    name: str
    fill: float | None = None  # for a missing value, which is otherwise an error
    flagged: bool = False
    marks: Sequence[str] = ()  # words that stand for a missing value in this column alone


@dataclass(frozen=True)
class Categorical:
    """A column of levels. One that is not listed has no feature, unless `pooled`."""

    name: str
    levels: Sequence[str]
    pooled: bool = False  # one more feature stands for all other levels

    @property
    def width(self) -> int:
        return len(self.levels) + self.pooled

    def features_of(self, levels: Sequence[str]) -> Array:
        """Each level's feature, or -1. Letter case, and `3` against `3.0`, count only if needed."""
        exact = {level: feature for feature, level in enumerate(self.levels)}
        names = [level_name(level) for level in levels]
        found = np.array([exact.get(name, -1) for name in names], np.int32)
        if len(unmatched := np.flatnonzero(found < 0)):
            loose = {_loosely(level): feature for level, feature in exact.items()}
            other = len(self.levels) if self.pooled else -1
            found[unmatched] = [loose.get(_loosely(names[at]), other) for at in unmatched.tolist()]
        return found


@dataclass(frozen=True)
class Encoding:
    """How each column of a table becomes features."""

    numeric: Sequence[Numeric]
    categorical: Sequence[Categorical] = ()

    @property
    def names(self) -> list[str]:
        """Of the columns, in the order that `apply` takes them."""
        return [column.name for columns in (self.numeric, self.categorical) for column in columns]

    @cached_property
    def _flagged(self) -> list[int]:
        return [at for at, column in enumerate(self.numeric) if column.flagged]

    @property
    def width(self) -> int:
        levels = sum(column.width for column in self.categorical)
        return len(self.numeric) + len(self._flagged) + levels

    @property
    def is_plain(self) -> bool:
        """Whether the features are just the columns."""
        return not self.categorical and not self._flagged

    def feature_names(self) -> list[str]:
        names = [column.name for column in self.numeric]
        names += [f"{names[at]}=(missing)" for at in self._flagged]
        for column in self.categorical:
            names += [f"{column.name}={level or '(missing)'}" for level in column.levels]
            if column.pooled:
                names.append(f"{column.name}=(other)")
        return [n if len(n) <= LONGEST_NAME else n[: LONGEST_NAME - 1] + "…" for n in names]

    def centred(self, weights: Array) -> Array:
        """Weights that score every training row alike, and a new level as the mean of the others.

        A penalty sees to that; without one, a column's levels can trade with the intercept.
        """
        weights, first = weights.copy(), len(self.numeric) + len(self._flagged)
        for column in self.categorical:
            levels = weights[first : first + column.width]
            weights[-1] += levels.mean(axis=0)
            levels -= levels.mean(axis=0)
            first += column.width
        return weights

    def apply(self, table: Table, columns: Sequence[int], threads: int) -> Array | Samples:
        """`columns` are the positions of `names` in the table."""
        count, levelled = len(self.numeric), len(self.categorical)
        width = count + len(self._flagged)
        require_memory(8 * table.height * (width + levelled), f"encoding {table.name}")
        numbers = np.zeros((table.height, width))
        codes = np.empty((table.height, levelled), np.int32)  # the feature that is 1, or -1
        # Neighbouring columns are read as one view.
        starts = np.flatnonzero(np.diff(columns[:count], prepend=-2) != 1).tolist()
        runs = [slice(*ends) for ends in pairwise([*starts, count])]
        views = [table.numbers(columns[run]) for run in runs]
        lookups = self._lookups(table, columns[count:])

        def copy(rows: slice) -> None:
            for run, view in zip(runs, views, strict=True):
                numbers[rows, run] = view[rows]
            for at, (own_codes, feature_of) in enumerate(lookups):
                codes[rows, at] = feature_of.take(own_codes[rows])

        _for_each_block(copy, table.height, threads)
        self._fill_gaps(table, columns[:count], numbers)
        return Samples(numbers, self.width, codes=codes) if levelled else numbers

    def _lookups(self, table: Table, columns: Sequence[int]) -> list[tuple[Array, Array]]:
        """Each categorical column's codes, and the feature of each code."""
        first, lookups = len(self.numeric) + len(self._flagged), []
        coded = table.coded_columns(columns)
        for column, position, (codes, _) in zip(self.categorical, columns, coded, strict=True):
            found = column.features_of(decoded_levels(table, position))
            lookups.append((codes, np.where(found < 0, found, first + found)))
            first += column.width
        return lookups

    def _fill_gaps(self, table: Table, columns: Sequence[int], numbers: Array) -> None:
        flag_of = {at: flag for flag, at in enumerate(self._flagged, len(columns))}
        for at in np.flatnonzero(table.counts[columns, : Kind.INTEGER].any(axis=1)).tolist():
            column = self.numeric[at]
            values = numbers_of(table, columns[at], column.marks)
            missing = np.isnan(values)
            if column.fill is None:
                table.refuse(missing[:, None], [columns[at]], "the model needs a number there")
            numbers[:, at] = np.where(missing, column.fill or 0.0, values)
            if column.flagged:
                numbers[:, flag_of[at]] = missing


def _for_each_block(work: Callable[[slice], None], height: int, threads: int) -> None:
    blocks = [slice(first, first + _BLOCK_ROWS) for first in range(0, height, _BLOCK_ROWS)]
    if threads > 1 and len(blocks) > 1:
        from concurrent.futures import ThreadPoolExecutor

        # A process that may start no more threads does the work itself.
        with suppress(RuntimeError), ThreadPoolExecutor(min(threads, _MOST_THREADS)) as pool:
            list(pool.map(work, blocks))
            return
    for block in blocks:
        work(block)


def decoded_levels(table: Table, column: int) -> list[str]:
    levels = table.coded(column).levels
    what = f"{table.name}: the {len(levels):,} levels of {shown(table.title(column))}"
    require_memory(_LEVEL_BYTES * len(levels), what)
    return list(levels)


def word_counts(table: Table, column: int) -> Array:
    """How often each level occurs as text, which is neither a finite number nor a mark."""
    codes, levels = table.coded(column)
    if table.counts[column, Kind.TEXT] < table.height:
        kinds = table.kinds([column])[:, 0]
        codes = codes[(kinds == Kind.TEXT) | (kinds == Kind.NONFINITE)]
    return np.bincount(codes, minlength=len(levels))


def numbers_of(table: Table, column: int, marks: Sequence[str] = ()) -> Array:
    """NaN where a value is missing. A cell that is no number is an error."""
    values = table.column(column)
    if table.counts[column, [Kind.TEXT, Kind.NONFINITE]].any():
        codes, levels = table.coded(column)
        meanings = dict.fromkeys([*MISSING_MARKS, *marks], np.nan)
        if not table.counts[column, Kind.INTEGER :].any():
            meanings |= TRUTH_VALUES
        worded = word_counts(table, column) > 0
        meaning = np.zeros(len(levels))
        for code in np.flatnonzero(worded).tolist():
            word = comparable(levels[code]).casefold()
            if word not in meanings:
                cure = "the column holds finite numbers, so correct the cell or leave it blank"
                table.refuse((codes == code)[:, None], [column], cure)
            meaning[code] = meanings[word]
        values = np.where(worded[codes], meaning[codes], values)
    return values


def level_name(text: str) -> str:
    name = comparable(text)
    return MISSING if name.casefold() in MISSING_MARKS else name


def _loosely(level: str) -> str:
    """A frame, or another program, may write the same level as 7 or 007, 3 or 3.0, True or TRUE."""
    whole = level.removesuffix(".0").removeprefix("+")
    if whole.isdigit():
        return whole.lstrip("0") or "0"
    return whole.casefold()
