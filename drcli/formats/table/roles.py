"""Decide which columns are labels and which are data."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from drcli.arrays import Array
from drcli.binding.table import Kind
from drcli.formats.table import words
from drcli.formats.table.frame import Frame
from drcli.formats.table.numeric_header import are_years, is_counting, is_rising
from drcli.formats.table.selection import NONE, select_columns, spell_columns

SAMPLE_LINES = 20_000


@dataclass(frozen=True)
class Roles:
    labels: list[int]
    data: Array
    # Columns of numbers that are neither: `--columns` left them out, or they have units.
    others: list[int]
    # Whether the user gave the labels, all of which then count.
    labels_given: bool


def find_roles(frame: Frame, index: str | None, columns: str | None) -> Roles:
    labels = None
    if index is not None:
        labels = [] if index.lower() == NONE else select_columns(frame, index)
    chosen = None if columns is None else sorted(select_columns(frame, columns))
    if labels and chosen and (both := sorted(set(labels) & set(chosen))):
        raise frame.grid.error(f"--index and --columns both have {frame.titles(both)}; keep one")
    judge = _Judge(frame, labels, chosen)
    guessed, numeric, with_units = judge.sort_columns()
    data = numeric if chosen is None else [c for c in chosen if judge.holds_anything(c)]
    if not data:
        raise frame.grid.error(
            "no column holds data: name the columns to round with --columns"
            + (f" (labels: {frame.titles(guessed)})" if guessed else "")
        )
    others = set(numeric + with_units) - set(data)
    given = labels is not None
    return Roles(guessed if labels is None else labels, np.array(data), sorted(others), given)


class _Judge:
    def __init__(self, frame: Frame, labels: list[int] | None, chosen: list[int] | None) -> None:
        self.frame, self.given, self.chosen = frame, labels, set(chosen or ())
        self.settled = labels is not None or chosen is not None
        self.sample = Frame(frame.grid, frame.header, frame.body[:SAMPLE_LINES])
        self.used = np.flatnonzero(frame.counts[:, Kind.EMPTY] < len(frame.body))
        self.has_decimals = np.asarray(frame.counts[:, Kind.PLAIN :].any(axis=1))
        self.last_numeric = int(np.flatnonzero(frame.numbers)[-1])
        wordy = np.flatnonzero(
            frame.texts[: self.last_numeric] > frame.numbers[: self.last_numeric]
        )
        self.first_text = int(wordy[0]) if len(wordy) else -1

    def holds_anything(self, column: int) -> bool:
        return bool(self.frame.counts[column, Kind.EMPTY] < len(self.frame.body))

    def sort_columns(self) -> tuple[list[int], list[int], list[int]]:
        """Labels, numbers, and numbers with units."""
        labels: list[int] = []
        numeric: list[int] = []
        with_units: list[int] = []
        edge_ends = [] if self.given is not None else self._edge_ends()
        for column in self.used.tolist():
            if column in self.chosen:
                numeric.append(column)
            elif column in (self.given or edge_ends):
                labels.append(column)
            elif column != self.used[0] and self._has_units(column):
                with_units.append(column)
            elif self._is_label(column, labels, leading=not numeric):
                labels.append(column)
            else:
                numeric.append(column)
        return labels, numeric, with_units

    def _is_named(self, column: int, test: Callable[[str], bool]) -> bool:
        """The last heading speaks for a column: those above it name its group."""
        names = self.frame.own_names(column)
        return any(test(name) for name in names[-1:] + names[:1] * self._heads_alone(column))

    def _heads_alone(self, column: int) -> bool:
        return len(self.frame.headings) > 1 and (
            self.frame.headings[0].count(self.frame.headings[0][column]) == 1
        )

    def _texts(self, column: int) -> list[str]:
        kinds = self.frame.grid.kinds[self.sample.body, column]
        return self.frame.grid.texts(self.sample.body[kinds == Kind.TEXT][:20], column)

    def _has_units(self, column: int) -> bool:
        if self.frame.numbers[column] or not self.frame.texts[column]:
            return False
        texts = self._texts(column)
        return bool(texts) and all(map(words.MEASURE.fullmatch, texts))

    def _is_label(self, column: int, labels: Sequence[int], leading: bool) -> bool:
        frame = self.frame
        numbers, texts = frame.numbers[column], frame.texts[column]
        if not numbers:
            if texts > frame.counts[column, Kind.FOREIGN]:
                return True
            # Nothing but marks such as NA, or numbers with the other decimal mark.
            named = self._is_named(column, words.names_lines) and not texts
            return leading and (not labels or named or (not frame.header and len(self.used) == 3))
        if texts > numbers and (column == self.used[0] or not self.has_decimals[column]):
            spoiled = [words.SPOILED_NUMBER.fullmatch(text) for text in self._texts(column)]
            if column == self.used[0] or not (spoiled and all(spoiled)):
                return True
        if self.given is not None and not self.given and not texts:
            return False
        if not texts and column == self.last_numeric and leading and not self.chosen:
            return False
        if frame.header and self._is_named(column, words.names_code):
            return True
        if self.has_decimals[column] and not self._is_named_label(column, labels, leading):
            return False
        if frame.counts[column, Kind.CODE] or self._is_named_label(column, labels, leading):
            return True
        if not leading or self._is_named(column, words.names_value):
            return False
        return self._looks_like_codes(column, labels)

    def _is_named_label(self, column: int, labels: Sequence[int], leading: bool) -> bool:
        frame = self.frame
        if not frame.header:
            return False
        if column == self.used[0] and not frame.names[column]:
            return any(frame.names)
        named = self._is_named(column, words.names_label)
        if not (named or (leading and self._is_named(column, words.names_end))):
            return False
        values = self.sample.column(column)
        if (values != np.floor(values)).any():
            return named and column == self.used[0]
        first = all(not frame.names[label] for label in labels)
        if named:
            dated = self._is_named(column, words.names_year) and are_years(values)
            return first or dated or self._supports_name(values, labels if leading else ())
        beside = [other for other in (column - 1, column + 1) if 0 <= other < self.frame.grid.width]
        if any(self._pairs_with(column, other) for other in beside):
            return True
        if not first or len(frame.names[column]) == 1:
            return False
        return bool(is_rising(values) or self.has_decimals[column + 1 :].any())

    def _supports_name(self, values: Array, before: Sequence[int]) -> bool:
        """Beside other labels, `school` or `year` may as well head counts or their sum."""
        if len(values) >= 3 and is_counting(values):
            return True
        if before and (self._repeats(before[-1]) or self.frame.numbers[before[-1]]):
            return True
        coded = len(values) >= 3 and _same_digits(values) >= 3 and is_rising(values)
        return coded or (len(values) >= 4 and 2 * len(np.unique(values)) <= len(values))

    def _repeats(self, column: int) -> bool:
        _, firsts = self.frame.grid.cells.encode(column, self.sample.body)
        return len(firsts) < len(self.sample.body)

    def _pairs_with(self, column: int, other: int) -> bool:
        """Whether two neighbours are named like the ends of an edge."""
        if self.frame.numbers[other] > self.frame.texts[other] or other > column:
            return self._is_named(other, words.names_end) or self._is_named(other, words.names_code)
        listed = self._repeats(other) or self._is_named(self.last_numeric, words.names_value)
        return self._is_named(other, words.names_lines) and listed

    def _looks_like_codes(self, column: int, labels: Sequence[int]) -> bool:
        """Judge a column of whole numbers by its values, where no data lies to its left."""
        frame = self.frame
        values = self.sample.column(column)
        if frame.texts[column]:
            texts = self._texts(column)
            if all(words.BAND.fullmatch(text) or words.hints_at_total(text) for text in texts):
                return True
        if column < self.first_text and not frame.texts[column]:
            return True
        following = frame.names[column + 1] if column + 1 < frame.grid.width else ""
        short = len(values) < (2 if frame.header and _same_digits(values) >= 5 else 3)
        if short or (values < 0).any() or words.are_alike(frame.names[column], following):
            return False
        first = self.given is None and all(not frame.names[label] for label in labels)
        first &= bool(frame.header) or not labels
        verdict = self._judge_first(column, values) if first else self._judge_later(values)
        if verdict is None and not self.settled:
            rest = self.used[self.used > column]
            rest = rest[frame.numbers[rest] > frame.texts[rest]]
            raise frame.grid.error(
                f"{frame.column_place(column)} may hold labels or data; if labels run "
                f"{frame.grid.command(index=spell_columns(frame, [*labels, column]))}, and if data "
                f"{frame.grid.command(columns=spell_columns(frame, [column, *rest]))}"
            )
        return bool(verdict or (verdict is None and self.chosen))

    def _judge_first(self, column: int, values: Array) -> bool | None:
        count = len(values)
        beside = (
            self.sample.column(int(self.used[self.used > column][0]))
            if (column < self.used[-1])
            else values[:0]
        )
        decimals = bool(self.has_decimals[column + 1 :].any())
        if is_counting(values) and not (len(beside) > 1 and is_counting(beside)):
            if decimals or self.frame.header or values[0] > 99 or count >= 8:
                return True
            return None if count >= 4 else False
        in_order = is_rising(values) or is_rising(-values)
        if are_years(values) and not are_years(beside) and (in_order or count >= 8):
            return True
        if len(np.unique(values)) < count:
            return self._judge_later(values)
        digits = _same_digits(values)
        unlike = digits >= 3 and _same_digits(beside) != digits
        close = np.ptp(values) <= max(3 * count, values.min() / 20)
        if unlike and sum((is_rising(values), bool(close), count >= 5)) >= 2:
            return True
        ordered = is_rising(values) and not is_rising(beside) and count >= 6
        wider = digits >= 4 and bool(len(beside)) and values.min() > 10 * np.abs(beside).max()
        alone = bool(self.has_decimals[self.used[self.used > column]].all())
        return None if ordered or wider or (alone and (count >= 5 or is_rising(values))) else False

    def _judge_later(self, values: Array) -> bool | None:
        count, distinct = len(values), len(np.unique(values))
        if (is_counting(values) and count >= 6) or (are_years(values) and count >= 2 * distinct):
            return True
        if count >= 8 and _same_digits(values) >= 4 and is_rising(values):
            return None
        # The number of a parent region stays the same for many lines.
        runs = np.count_nonzero(np.diff(values)) + 1
        common = np.unique(values, return_counts=True)[1].max()
        if count >= 24 and 5 * runs <= count and 2 * common <= count and values.min() > 0:
            return True if runs > distinct else None
        return False

    def _edge_ends(self) -> list[int]:
        """The first two of three columns, if their names say little but they list pairs."""
        frame, used = self.frame, self.used
        if (
            len(used) == 4
            and frame.header
            and not frame.names[used[0]]
            and not frame.texts[used[0]]
        ):
            used = used[1:]
        if len(used) != 3 or len(frame.body) < 3 or self.chosen & set(used[:2].tolist()):
            return []
        first, second, value = used.tolist()
        wordy = frame.texts[used] > frame.numbers[used]
        if wordy[1:].any() or self.has_decimals[[first, second]].any():
            return []
        if self._is_named(second, words.names_value) or self._is_named(second, words.names_lines):
            return []
        if self._is_named(value, words.is_total) and not words.names_end(frame.names[second]):
            return []
        series = words.are_alike(frame.names[second], frame.names[value])
        if series and not words.names_end(frame.names[second]):
            return []
        verdict = self._judge_pairs(first, second, bool(wordy[0]), bool(self.has_decimals[value]))
        if verdict is None and not self.settled:
            ends, numeric = spell_columns(frame, used[:2]), spell_columns(frame, used[~wordy])
            raise frame.grid.error(
                f"this may be a list of pairs or a matrix; if pairs run "
                f"{frame.grid.command(index=ends)}, and if a matrix "
                f"{frame.grid.command(columns=numeric)}"
            )
        return [] if verdict is False else [first, second]

    def _judge_pairs(self, first: int, second: int, worded: bool, decimals: bool) -> bool | None:
        frame, body = self.frame, self.sample.body
        if (frame.grid.values[body][:, [first, second]] < 0).any():
            return False
        rows, row_firsts = frame.grid.cells.encode(first, body)
        cols, col_firsts = frame.grid.cells.encode(second, body)
        count, height, width = len(body), len(row_firsts), len(col_firsts)
        pairs = len(np.unique(rows * width + cols))
        named = words.names_end(frame.names[first]) and words.names_end(frame.names[second])
        if named or (pairs == count == height * width and min(height, width) > 1):
            return True
        if height == count and (worded or frame.header or width == count):
            return None if decimals and not frame.header and not worded and width < count else False
        if not frame.header and (decimals or worded):
            return True
        if pairs < 0.9 * count:
            return False
        ids = frame.grid.values[body][:, [first, second]]
        if height < count and 3 * min(height, width) <= 2 * count and count >= 6:
            in_order = is_rising(rows * (ids[:, 1].max() + 1) + ids[:, 1])
            if in_order and (worded or bool((np.diff(ids[:, 0]) >= 0).all())):
                return True
            if (
                not worded
                and pairs == count
                and ids[:, 0].max() < ids[:, 1].min()
                and (np.ptp(ids[:, 1]) < 2 * width)
            ):
                return None
        if width == count:
            return False
        if frame.header and words.names_value(frame.names[second + 1]):
            return True if words.names_lines(frame.names[first]) or decimals else None
        grouped = bool((np.diff(rows) >= 0).all()) and count >= 5
        unlikely = pairs == count and count * count >= 10 * height * width
        crossed = 3 * width <= 2 * count and 3 * height <= 2 * count
        return None if crossed and (grouped or unlikely or decimals) else False


def _same_digits(values: Array) -> int:
    """How many digits every value has, or 0 if they differ."""
    if not len(values) or not np.isfinite(values).all():
        return 0
    low, high = (len(str(int(abs(end)))) for end in (values.min(), values.max()))
    return low if low == high else 0
