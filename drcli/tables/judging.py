"""Decide which columns are labels and which are data.

A code that is rounded is destroyed, and a count that is taken for a code is published.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from drcli import sets
from drcli.arrays import Array
from drcli.labels import comparable
from drcli.selection import Selection
from drcli.table import NO_COLUMNS, Kind, Table, join_list, listed, shown, split_list
from drcli.tables import words
from drcli.tables.axes import count_distinct, read_keys
from drcli.tables.roles import ALL_TEXT, SAMPLED_ROWS, Doubt, Role, Roles

_NOT_ROUNDED = (Role.OTHER, Role.KEPT)
_NARROW = 32  # columns; in a wider table, numbers right of the data are judged by name alone


def find_roles(table: Table, selection: Selection) -> Roles:
    index = None
    if selection.index is not None:
        index = [] if selection.index.lower() == NO_COLUMNS else table.select(selection.index)
    chosen = None if selection.columns is None else table.select(selection.columns)
    kept, kept_rows = _kept(table, selection.keep)
    named = {"--index": index or [], "--columns": chosen or [], "--keep": kept}
    for first, second in (("--index", "--columns"), ("--index", "--keep")):
        if both := sorted(set(named[first]) & set(named[second])):
            raise table.error(f"{first} and {second} both have {table.title(both[0])}; keep one")
    roles = Roles(table, selection, np.zeros(table.width, np.int8), index, kept_rows)
    is_used = table.counts[:, Kind.BLANK] < table.height
    roles.of[chosen or []] = np.where(is_used[chosen or []], Role.DATA, Role.EMPTY)
    roles.of[index or []], roles.of[kept] = Role.LABEL, Role.KEPT
    for text in selection.reserved:
        for column in table.select(text.rpartition("::")[2]):
            is_text = table.counts[column, Kind.TEXT]
            numbers_left = table.counts[roles.of == Role.EMPTY, Kind.NONFINITE :].any(axis=1)
            is_last = np.count_nonzero(numbers_left) < 2
            if not (roles.of[column] or is_text or (is_last and chosen is None)):
                roles.of[column] = Role.KEPT
    _Judge(roles, is_used).judge_all()
    if Role.DATA not in roles.of and not any(Role.DATA in d.roles for d in roles.doubts.values()):
        if roles.doubts:
            doubt = next(iter(roles.doubts.values()))
            raise table.error(f"{doubt.problem}; leave only a number or a mark such as - there")
        labels = listed([table.title(column) for column in roles.labels])
        seen = f" (labels: {labels})" if labels else ""
        raise table.error(f"no column holds data: name the columns to round with --columns{seen}")
    return roles


def _kept(table: Table, text: str | None) -> tuple[list[int], list[int]]:
    """The columns, and the rows that are given as `row:12`."""
    if text is None or text.lower() == NO_COLUMNS:
        return [], []
    items = [text] if table.named(text) else split_list(text)
    if ALL_TEXT in items:
        return _kept(table, join_list([item for item in items if item != ALL_TEXT]) or None)
    places = {comparable(item) for item in items if item.startswith("row:")}
    numbers = {f"row:{table.row_number(row)}": row for row in range(table.height if places else 0)}
    if unknown := places - set(numbers):
        raise table.error(f"--keep has {shown(min(unknown))}, which is no row of the table")
    columns = join_list([item for item in items if item not in places])
    rows = sorted(numbers[place] for place in places)
    return (table.select(columns) if columns or not places else []), rows


class _Judge:
    """Goes through the columns from the left. One is *leading* until data has been met."""

    def __init__(self, roles: Roles, is_used: Array) -> None:
        table = self._table = roles.table
        self._roles, self._used = roles, np.flatnonzero(is_used)
        self._rows = np.arange(min(table.height, SAMPLED_ROWS))
        self._numbers = table.counts[:, Kind.NONFINITE :].sum(axis=1)
        self._texts = table.counts[:, Kind.TEXT]
        self._is_numeric = self._numbers > self._texts
        self._last = int(np.flatnonzero(self._numbers).max(initial=-1))
        # The last heading speaks for a column: those above it name its group.
        self._names = [
            next(filter(None, cells[::-1]), "") for cells in zip(*table.headings, strict=True)
        ] or table.names
        self._is_code = words.which(words.names_code, self._names)
        self._is_label = self._is_code | words.which(words.names_label, self._names)
        self._has_columns = roles.selection.columns is not None
        self._labels: list[int] = []  # so far, left of the data
        self._is_leading = True
        # pandas and R number the rows under an empty corner.
        self._is_numbered = bool(any(table.names) and not table.names[0] and self._numbers[0])

    def judge_all(self) -> None:
        table, roles = self._table, self._roles
        is_plain = (self._texts == 0) & ~self._is_label & (table.counts[:, Kind.CODE] == 0)
        is_plain[list(table.declared)] = False
        if len(self._used) <= _NARROW and table.headings:
            is_plain[:] = False
        numbers = Role.OTHER if self._has_columns else Role.DATA
        for column in self._used.tolist():
            if roles.of[column]:
                pass  # an option has named it
            elif is_plain[column] and not self._is_leading:
                roles.of[column] = numbers
            elif isinstance(verdict := self._judge(column), Doubt):
                self._weigh(column, verdict)
            elif verdict == Role.LABEL:
                roles.of[column] = Role.LABEL if roles.index is None else Role.TEXT
            else:
                roles.of[column] = numbers
            if self._is_leading:
                self._is_leading = roles.of[column] not in (Role.DATA, Role.OTHER)
                if roles.of[column] == Role.LABEL:
                    self._labels.append(column)

    def _weigh(self, column: int, doubt: Doubt) -> None:
        """An option that lists the labels, or the data, settles most doubts about the rest."""
        roles = self._roles
        is_label = doubt.roles[0] == Role.LABEL and self._is_leading and roles.index is None
        if not self._has_columns:
            if roles.index is None or doubt.needs_columns:
                roles.doubt(column, doubt)
            else:
                roles.of[column] = Role.DATA
        elif is_label and roles.selection.only:
            roles.doubt(column, doubt._replace(roles=(Role.LABEL, Role.OTHER)))
        else:
            roles.of[column] = Role.LABEL if is_label else Role.OTHER

    def _judge(self, column: int) -> Role | Doubt:
        table, is_first = self._table, column == self._used[0]
        if table.declared.get(column) in ("index", "category"):
            return Role.LABEL
        if is_first and not table.names[column] and any(table.names):
            return Role.LABEL
        if self._texts[column]:
            return self._judge_text(column)
        if not self._numbers[column]:  # marks alone, such as NA for Namibia
            is_key = is_first or self._is_label[column] or words.names_end(self._names[column])
            return Role.LABEL if self._is_leading and is_key else Role.DATA
        if not self._is_leading or column == self._last or not self._is_label[column]:
            has_decimals = table.counts[column, Kind.DECIMAL] and (self._values(column) % 1).any()
            # Some column must hold the data.
            is_only = self._is_leading and column == self._last and not self._has_columns
            if has_decimals and words.names_coordinate(self._names[column]):
                problem = f"{shown(table.title(column))} may hold places, not amounts"
                return Doubt(problem, (Role.KEPT, Role.DATA))
            if has_decimals or is_only:
                return Role.DATA
        return self._judge_numbers(column)

    def _judge_text(self, column: int) -> Role | Doubt:
        table, numbers = self._table, self._numbers[column]
        rows = np.flatnonzero(table.kinds([column])[:, 0] == Kind.TEXT)[:200]
        texts = table.texts(column, rows)
        is_first = column == self._used[0]
        patterns = [words.COUNT_WITH_NUMBER]
        if not (is_first or self._is_label[column]):
            patterns.append(words.COUNT_WITH_NOTE)
            is_fraction = words.COUNT_OF_COUNT.fullmatch(texts[0])
            if is_fraction and not (self._is_leading and self._labels_repeat()):
                patterns.append(words.COUNT_OF_COUNT)
            if numbers or not self._is_leading:
                patterns.append(words.COUNT_WITH_UNIT)
        noted = [any(pattern.fullmatch(text) for pattern in patterns) for text in texts]
        if 2 * sum(noted) < len(texts) or (self._is_leading and self._is_label[column]):
            is_key = self._is_label[column] or (
                self._is_leading and (is_first or self._labels_repeat())
            )
            are_bands = all(words.BAND.fullmatch(text) or words.naming(text) for text in texts)
            are_names = self._is_leading and len(set(texts)) > min(numbers, 100)
            is_worded = self._texts[column] > numbers or self._is_label[column]
            are_classes = are_bands or (self._is_leading and is_worded)
            if not numbers or (is_key and are_classes) or are_names:
                return Role.LABEL
        at = noted.index(True) if any(noted) else 0
        found = f"{table.place(int(rows[at]), column)} has {shown(texts[at])!r}"
        if any(noted):
            return Doubt(f"{found}, a number with a note that cannot be rounded", _NOT_ROUNDED)
        return Doubt(f"{found} among numbers", _NOT_ROUNDED)

    def _judge_numbers(self, column: int) -> Role | Doubt:
        table, name, values = self._table, self._names[column], self._values(column)
        beside = int(next(iter(self._used[self._used > column]), column))
        if self._is_label[column] or self._is_paired(column, beside):
            return self._judge_named(column, values, beside)
        if table.counts[column, Kind.CODE]:
            are_all_padded = table.counts[self._is_numeric & ~self._is_label, Kind.CODE].all()
            is_likely = not (words.names_value(name) or are_all_padded)
            if is_likely and self._is_leading and (not self._labels or self._precedes_text(column)):
                return Role.LABEL
            return self._doubt(column, "has leading zeros", is_likely)
        if (values < 0).any() or words.naming(name) or name.isdigit():
            return Role.DATA
        verdict: Role | Doubt = Role.DATA
        is_series = any(words.are_alike(name, self._names[at]) for at in (beside, column - 1))
        is_series &= not (self._is_leading and self._are_keys)
        if self._is_leading and not (words.names_value(name) or is_series):
            verdict = self._judge_unnamed(column, values, beside)
        if verdict == Role.DATA and table.headings and self._holds_classes(column, values):
            return self._doubt(column, "has values like those of labels", is_likely=True)
        return verdict

    def _holds_classes(self, column: int, values: Array) -> bool:
        """Years, or a few small numbers beside larger ones, that the rows need to differ."""
        levels, counts = np.unique(values, return_counts=True)
        if len(levels) < 2 or not (_are_years(levels) or self._is_dwarfed(column, levels[-1])):
            return False
        steps = np.diff(levels)
        if _are_years(levels):
            is_scale = steps[0] in (1, 5, 10)
        else:
            is_scale = levels[0] <= 1 and (len(levels) > 3 or steps[0] == 1)
        is_scale &= not np.ptp(steps) and counts.max() <= 2 * counts.min()
        is_first = self._is_leading and len(self._labels) <= self._is_numbered
        if is_scale and (is_first or _is_counting(values, 4)):
            return True
        keys = sets.distinct(self._roles.having(Role.LABEL), np.flatnonzero(self._texts)).tolist()
        if not keys or counts.max() < 2:
            return False
        if 4 * (count := self._count(keys)) > 3 * self._table.height:
            return False
        return bool(is_scale or count < self._table.height == self._count([*keys, column]))

    def _is_dwarfed(self, column: int, largest: float) -> bool:
        """Whether one of the last columns of numbers is typically far above `largest`."""
        others = [c for c in np.flatnonzero(self._is_numeric)[-4:].tolist() if c != column]
        sizes = (np.median(np.nan_to_num(self._table.column(c)[:256])) for c in others)
        return any(size > 5 * largest for size in sizes)

    def _judge_named(self, column: int, values: Array, beside: int) -> Role | Doubt:
        """Whole numbers whose name says labels. It takes their values to confirm it."""
        name, is_leading = self._names[column], self._is_leading
        # Rows that have labels already need no more, so then it takes more to believe in them.
        is_needed = is_leading and (not self._labels or self._labels_repeat())
        is_coded = (
            self._table.counts[column, Kind.CODE] > 0
            or (words.names_year(name) and _are_years(values))
            or _is_counting(values, 2 if words.names_code_surely(name) else 3)
            or _is_rising(values, 2 if is_needed and not self._labels else 7)
            or _is_patterned(values, 4 if is_needed else 12)
            or (words.names_code_surely(name) and _are_serials(values))
            or ((is_needed or words.names_far_end(name)) and self._is_paired(column, beside))
            or (is_needed and _repeats(values) and self._tells_apart(column))
            or (is_leading and self._precedes_text(column))
        )
        if is_coded and is_leading:
            return Role.LABEL
        is_likely = is_coded or is_needed or _is_in_runs(values) or words.names_code_surely(name)
        return self._doubt(column, "is named like labels", is_likely, needs_columns=is_coded)

    def _judge_unnamed(self, column: int, values: Array, following: int) -> Role | Doubt:
        """Whole numbers left of the data, whose name says nothing."""
        beside = self._values(following)
        table, has_header, is_first = self._table, bool(self._table.headings), not self._labels
        is_counting = _is_counting(values, 3 if has_header else 4) and not _is_counting(beside, 3)
        is_serial = _are_serials(values) and not _are_serials(beside)
        is_rising = _is_rising(values, 3 if is_serial else 7) and not _is_rising(beside, 7)
        is_coded = (
            is_counting
            or (is_rising and (is_first or is_serial))
            or (_are_years(values) and not _are_years(beside) and len(values) > 2)
            or (_is_patterned(values, 6) and (has_header or len(self._used) == 3))
        )
        if self._precedes_text(column):
            return Role.LABEL if is_coded else self._doubt(column, "stands before labels", True)
        if is_counting and has_header and is_first and len(values) > 3:
            return Role.LABEL
        if self._are_keys and not has_header and table.counts[self._last, Kind.DECIMAL]:
            if any(_repeats(self._values(key)) for key in self._used[:2].tolist()):
                return Role.LABEL
            return self._doubt(column, "has a value twice", is_likely=True)
        if is_first and self._is_label[following] and following != self._last and _repeats(beside):
            return self._doubt(column, "stands before labels", is_likely=True)
        is_tallied = following == self._last and words.names_value(self._names[following])
        is_coded = is_coded or (is_first and is_tallied and _is_rising(values, 3))
        if is_coded or (self._are_keys and _repeats(values)):
            return self._doubt(column, "has values like those of labels", is_likely=True)
        others = table.counts[self._used[self._used > column], Kind.DECIMAL]
        if is_first and has_header and others.all() and len(set(values)) == len(values) > 4:
            return self._doubt(
                column, "is first, and alone in having whole numbers", is_likely=True
            )
        if self._labels_repeat() and self._tells_apart(column):
            has_sections = table.row_number(table.height - 1) - table.row_number(0) >= table.height
            has_sections |= bool(table.counts[self._is_numeric, Kind.BLANK].all())
            if _repeats(values) or not has_sections:
                return self._doubt(column, "tells apart rows whose labels repeat", _repeats(values))
        return Role.DATA

    def _doubt(self, column: int, why: str, is_likely: bool, needs_columns: bool = False) -> Doubt:
        problem = f"{shown(self._table.title(column))} may hold labels or data: it {why}"
        roles = (Role.LABEL, Role.DATA) if is_likely else (Role.DATA, Role.LABEL)
        return Doubt(problem, roles, needs_columns)

    def _values(self, column: int) -> Array:
        values = self._table.column(column)[: len(self._rows)]
        return np.asarray(values[np.isfinite(values)])

    def _count(self, columns: Sequence[int]) -> int:
        """How many different rows these columns have."""
        return count_distinct([key.codes for key in read_keys(self._table, columns)])

    def _labels_repeat(self) -> bool:
        """Whether the labels so far leave many rows alike."""
        return bool(self._labels) and 4 * self._count(self._labels) <= 3 * self._table.height

    def _tells_apart(self, column: int) -> bool:
        """Alone, or with the next column, as the first of two keys does."""
        following = [c for c in self._used[self._used > column][:1].tolist() if c != self._last]
        before = self._count(self._labels) if self._labels else 1
        count = self._count([*self._labels, column])
        if count < self._table.height and following and 2 * count <= self._table.height + before:
            count = self._count([*self._labels, column, *following])
        is_joint = bool(self._labels) or count > self._count([column])
        return is_joint and 10 * count >= 9 * self._table.height

    def _precedes_text(self, column: int) -> bool:
        """A code often stands before its name. A count may stand before its flag."""
        later = self._used[(self._used > column) & (self._used < self._last)][:2]
        worded = later[(self._texts > 4 * self._numbers)[later]]
        if not len(worded):
            return False
        texts = self._table.texts(int(worded[0]), self._rows[:200])
        names = [text for text in texts if text[:1].isalpha() or words.BAND.match(text)]
        is_needed = not self._labels or self._labels_repeat()
        are_varied = len(texts) > 3 and 4 * len(set(texts)) > 3 * len(texts)
        return 2 * len(names) > len(texts) and (is_needed or are_varied)

    def _is_paired(self, column: int, beside: int) -> bool:
        """Named like one end of an edge, and next to the other; or first, as `paper` may be."""
        if not self._is_leading or not words.names_end(self._names[column]):
            return False
        others = [self._names[other] for other in (*self._labels[-1:], beside) if other != column]
        return any(map(words.names_end, others)) or (
            not self._labels and len(self._names[column]) > 1
        )

    @cached_property
    def _are_keys(self) -> bool:
        """Whether the last column lists one value for each combination of those before it."""
        table, name = self._table, self._names[self._last]
        keys = self._used[self._used < self._last][int(self._is_numbered) :]
        # pandas calls a column of sizes 0.
        is_value = (words.names_value(name) and not words.naming(name)) or name == "0"
        most = 8 if table.headings else 2
        if not 2 <= len(keys) <= most or table.counts[keys, Kind.DECIMAL].any():
            return False
        if not (is_value or (len(keys) == 2 and table.counts[self._last, Kind.DECIMAL])):
            return False
        return self._count(keys[:1].tolist()) < table.height == self._count(keys.tolist())


def _repeats(values: Array) -> bool:
    return 4 * len(sets.distinct(values)) <= 3 * len(values)


def _is_rising(values: Array, least: int) -> bool:
    return len(values) >= least and bool((np.diff(values) > 0).all())


def _is_counting(values: Array, least: int) -> bool:
    return (
        len(values) >= least
        and bool((np.abs(np.diff(values)) == 1).all())
        and np.ptp(values) == len(values) - 1
    )


def _are_years(values: Array) -> bool:
    return bool(len(values) and values.min() >= 1800 and values.max() <= 2100)


def _are_serials(values: Array) -> bool:
    """Of four or more digits, and all of one length or with a leading zero lost."""
    if len(values) < 2 or values.min() < 1000:
        return False
    return len(str(int(values.min()))) == len(str(int(values.max())))


def _is_in_runs(values: Array) -> bool:
    """As the code of a wider area is, even if there is only one."""
    return bool(
        len(values) > 3 and values.min() > 0 and 2 * np.count_nonzero(np.diff(values)) < len(values)
    )


def _is_patterned(values: Array, least: int) -> bool:
    """In runs, or in a cycle, as the keys of a sorted table are."""
    repeats = np.unique(values, return_counts=True)[1]
    count, distinct = len(values), len(repeats)
    if count < least or distinct < 2 or 2 * distinct > count:
        return False
    steps, common = np.diff(values), repeats.max()
    in_runs = np.count_nonzero(steps) + 1 <= max(distinct, count // 6) and 3 * common <= 2 * count
    rises, falls = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    in_cycles = count >= 24 and rises > 4 * falls and 2 * rises > count
    return bool(in_runs or in_cycles or (values[distinct:] == values[:-distinct]).all())
