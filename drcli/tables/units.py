"""A table with a row for each unit to sample: its weights, strata and other columns."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from drcli import sets
from drcli.arrays import Array
from drcli.errors import InputError, QuestionError, Reading
from drcli.labels import comparable
from drcli.selection import Selection
from drcli.sums import Grouping
from drcli.table import (
    NO_COLUMNS,
    ColumnChange,
    Edit,
    Kind,
    Numbers,
    Table,
    by_appearance,
    listed,
    shown,
)
from drcli.tables import words
from drcli.tables.axes import RowLabels, count_distinct
from drcli.tables.totals import TotalNames, total_rows
from drcli.tensor import Tensor

SELECTED, PROBABILITY, SAMPLING_WEIGHT = "selected", "probability", "sampling_weight"
MAX_CATEGORIES = 1000
_MOST_READINGS = 4
_HEADER_GUESSED = ("csv", "tsv", "xlsx", "xlsm")


@dataclass(frozen=True)
class Units:
    whole: Table
    rows: Array | None  # those that are units, unless all are
    weight: int | None  # its column
    label_columns: Sequence[int]

    @cached_property
    def table(self) -> Table:
        return self.whole if self.rows is None else self.whole.take(self.rows)

    @cached_property
    def identifiers(self) -> Sequence[int]:
        """The first column that tells the units apart, or else all the columns of labels."""
        alone = (at for at in self.label_columns if _is_distinct(self.table, [at]))
        return next(([column] for column in alone), self.label_columns)

    @cached_property
    def tensor(self) -> Tensor:
        """Units × 1."""
        table, weight = self.table, self.weight
        labels = RowLabels(table, self.identifiers, np.arange(table.height))
        values, name = np.ones((table.height, 1)), SELECTED
        if weight is not None:
            values, name = table.numbers([weight]), table.title(weight)
            if not (values.min(initial=0) >= 0 and values.max(initial=0) < np.inf):
                bad = ~((values >= 0) & (values < np.inf))
                table.refuse(bad, [weight], "give it a weight, or 0 if it is never to be drawn")
        named = (labels if labels.columns else None, [name])
        return Tensor(values, None, ("units", "weight"), named, self._sections(labels))

    def _sections(self, labels: Sequence[str]) -> tuple[Grouping, ...]:
        """The groups that subtotals or headings set apart."""
        if self.rows is None or (opens := np.diff(self.rows, prepend=-2) > 1).sum() < 2:
            return ()
        firsts = np.flatnonzero(opens).tolist()
        lasts = [first - 1 for first in firsts[1:]] + [len(opens) - 1]
        names = [f"{labels[a]} to {labels[b]}" for a, b in zip(firsts, lasts, strict=True)]
        return (Grouping(0, "section", len(names), np.cumsum(opens) - 1, names),)

    @property
    def notes(self) -> list[str]:
        notes = [] if self.weight is None else [f"the weights are {self.table.title(self.weight)}"]
        if self.rows is not None:
            others = sets.without(np.arange(self.whole.height), self.rows).tolist()
            places = listed([self.whole.row_place(row) for row in others])
            notes.append(f"totals or headings, not units: {places}")
        return notes

    def edit(self, drawn: Array, probabilities: Array | None) -> Edit:
        """With three more columns; or, without `probabilities`, just the labels and `drawn`."""
        if probabilities is not None:
            for name in (SELECTED, PROBABILITY, SAMPLING_WEIGHT):
                if name in self.table.names:
                    cure = "rename it, or add --only for the labels and 0 or 1 alone"
                    raise self.table.error(f"it has a column named {name} already; {cure}")
            chances = Numbers([PROBABILITY, SAMPLING_WEIGHT], stated(probabilities))
            return Edit(rows=self.rows, after=[Numbers([SELECTED], drawn), chances], only=True)
        if self.weight is None:
            selected = [Numbers([PROBABILITY if drawn.dtype.kind == "f" else SELECTED], drawn)]
            return Edit(columns=self.label_columns, rows=self.rows, after=selected, only=True)
        values = np.zeros((self.whole.height, 1), drawn.dtype)
        values[slice(None) if self.rows is None else self.rows] = drawn
        columns = sorted({*self.label_columns, self.weight})
        return Edit([ColumnChange([self.weight], values)], columns, self.rows, only=True)


def stated(probabilities: Array) -> Array:
    """The two columns that a sample states. A unit that is never drawn has a weight of 0."""
    inverses = (probabilities > 0) / np.maximum(probabilities, np.finfo(float).tiny)
    return np.hstack([probabilities, inverses])


def find_units(table: Table, selection: Selection) -> Units | None:
    """None for a matrix, whose cells are what is drawn."""
    reserved = {column for text in selection.reserved for column in columns_in(table, text) or ()}
    index = [] if selection.index in (None, NO_COLUMNS) else table.select(selection.index or "")
    numeric = [at for at in range(table.width) if at not in index and _holds_numbers(table, at)]
    measures = [at for at in numeric if not _is_code(table, at)]
    if selection.columns is not None:
        weights = table.select(selection.columns)
    else:
        weights = [at for at in measures if at not in reserved]
    labels = index or [at for at in range(table.width) if at not in measures and at not in weights]
    free_labels = [at for at in labels if at not in reserved]
    if selection.sample == "pairs":
        if len(weights) != 1 or len(free_labels) != 1:
            return None
    elif not (reserved or selection.equal) and _is_matrix(table, weights, labels, selection):
        return None
    if selection.columns is not None and len(weights) > 1:
        return None
    if selection.columns is None and selection.equal:
        weights = []
    elif selection.columns is None and not _is_clear(table, weights, selection):
        raise _which_weight(table, weights, [at for at in numeric if at not in weights], reserved)
    return units_of(table, weights[0] if weights else None, labels, selection)


def units_of(
    table: Table, weight: int | None, labels: Sequence[int], selection: Selection
) -> Units:
    """Every row is a unit, but for totals and the headings of sections."""
    _require_clear_header(table, selection)
    names, is_unit = TotalNames(table, selection.totals), np.ones(table.height, bool)
    if not names.are_off:
        others = [at for at in range(table.width) if at not in labels]
        is_unit = ~_non_units(table, others if weight is None else [weight], labels, names)
    return Units(table, None if is_unit.all() else np.flatnonzero(is_unit), weight, labels)


def _require_clear_header(table: Table, selection: Selection) -> None:
    """In a bare list of names, only its looks can tell a header from the first unit."""
    if table.width == 1 and table.height and table.headings and table.format in _HEADER_GUESSED:
        name = table.names[0]
        is_known = selection.header or words.names_label(name) or words.names_code(name)
        if not is_known and _looks(name) == _looks(table.text(0, 0)):
            readings = [Reading("it is a unit", {"header": "none"})]
            readings.append(Reading("it is the header", {"header": "1"}))
            raise QuestionError(f"{table.name}: is {shown(name)} a unit or the header?", readings)


def _looks(text: str) -> tuple[bool, bool, bool]:
    return text[:1].isupper(), any(map(str.isdigit, text)), "@" in text


def _non_units(
    table: Table, sizes: Sequence[int], labels: Sequence[int], names: TotalNames
) -> Array:
    """Which rows are headings, or totals of the columns `sizes`.

    A unit that is left out has no chance, so a row that might be one is asked about.
    """
    rows = np.arange(table.height)
    own = RowLabels(table, labels, rows)
    values = np.nan_to_num(table.column(sizes[0])) if sizes else np.zeros(table.height)
    namings, is_sure = names.of(own, values), names.placed("row", rows) > 0
    is_likely = np.zeros(table.height, bool)
    if namings.any():
        is_sure |= names.given(own) > 0
        is_sure[total_rows(table, sizes)] = True
        named = np.flatnonzero(namings >= words.Naming.LIKELY)
        is_likely[named], is_exact = _hold_their_neighbours(values, named)
        is_sure[named] |= is_likely[named] & is_exact
        is_sure[[0, -1]] |= is_likely[[0, -1]]
    names.require_used()
    if table.width > 2 and table.counts[1:, Kind.BLANK].all():
        is_bare = (table.kinds(range(1, table.width)) == Kind.BLANK).all(axis=1)
        # A list with totals or several sections has headings; in another, it may be a unit.
        opens = np.r_[True, is_sure[:-1]]
        has_sections = is_bare[0] and is_bare.sum() > 1 and not is_bare[-1]
        if has_sections or is_sure.any():
            is_sure |= is_bare & (opens | has_sections)
        is_likely |= is_bare
    if (is_likely & ~is_sure).any():
        raise _are_they_units(table, np.flatnonzero(is_likely | is_sure).tolist())
    return is_sure


def _are_they_units(table: Table, rows: Sequence[int]) -> QuestionError:
    places = listed([table.row_place(row) for row in rows])
    named = ",".join(f"row:{table.row_number(row)}" for row in rows)
    readings = [Reading("every row is a unit", {"totals": "none"})]
    readings.append(Reading("they are totals or headings", {"totals": named}))
    return QuestionError(f"{table.name}: are these units? {places}", readings)


def _hold_their_neighbours(values: Array, named: Array) -> tuple[bool, Array]:
    """Whether all named rows are at least the sum of the rows before or after, and which equal it.

    A total may include units that are not listed. One row that is smaller shows that the word is
    a category, as in "total" and "partial".
    """
    runs = np.split(np.delete(values, named), named - np.arange(len(named)))
    sums = np.array([run.sum() if len(run) else np.nan for run in runs])
    least = np.fmin(sums[:-1], sums[1:]) * (1 - 1e-9)
    all_hold = values.any() and max(map(len, runs)) > 1 and not (values[named] < least).any()
    is_exact = np.isclose(values[named], [sums[:-1], sums[1:]], rtol=1e-9, atol=0).any(axis=0)
    return bool(all_hold), np.asarray(is_exact)


def columns_in(table: Table, key: str) -> list[int] | None:
    """What `FILE::key` names in this table. None if it is for another sheet of a workbook."""
    if table.format not in ("xlsx", "xlsm"):
        return table.select(key)
    sheet, _, text = key.rpartition("::")
    with suppress(InputError):
        return table.select(text) if table.name.endswith(sheet) else None
    return None


def _holds_numbers(table: Table, column: int) -> bool:
    counts = table.counts[column]
    is_typed_otherwise = table.declared.get(column) in ("index", "category")
    return not is_typed_otherwise and bool(counts[Kind.NONFINITE :].sum() > counts[Kind.TEXT])


def _is_code(table: Table, column: int) -> bool:
    """By its name, its leading zeros, or its counting up from 0 or 1, in all or in each stratum."""
    name, counts = table.names[column], table.counts[column]
    if words.names_value(name) or counts[Kind.DECIMAL]:
        return False
    if counts[Kind.CODE] or counts[Kind.LONG]:
        return True
    if words.names_code(name) or words.names_label(name) or words.names_end(name):
        return True
    values = table.column(column)
    is_next = (np.diff(values) == 1) | (values[1:] == values[0])
    return bool(len(values) > 4 and values[0] in (0, 1) and values[1] > values[0] and is_next.all())


def _is_distinct(table: Table, columns: Sequence[int]) -> bool:
    return count_distinct([table.coded(column).codes for column in columns]) == table.height


def _is_matrix(
    table: Table, weights: Sequence[int], labels: Sequence[int], selection: Selection
) -> bool:
    """Bare numbers, columns that are named as the rows are, or a long table of pairs."""
    if not table.headings and selection.columns is None and (len(weights) > 1 or not labels):
        return all(_holds_numbers(table, at) for at in range(1, table.width))
    if len(weights) > 1:
        names = {table.names[column] for column in weights}
        rows = table.texts(labels[0], range(min(table.height, table.width))) if labels else ()
        return names.issubset(rows) or all(name.isdigit() for name in names)
    is_alone = (_is_distinct(table, [column]) for column in labels)
    return (
        len(weights) == 1 and len(labels) == 2 and not any(is_alone) and _is_distinct(table, labels)
    )


def _is_clear(table: Table, weights: Sequence[int], selection: Selection) -> bool:
    """The column that is left beside those to balance may be just one more fact about the units."""
    if len(weights) != 1 or not selection.auxiliary:
        return len(weights) == 1
    name = table.names[weights[0]]
    return words.names_value(name) or name.lower() in ("w", "wt", "pi", "pik", "mos")


def _which_weight(
    table: Table, weights: Sequence[int], others: Sequence[int], reserved: set[int]
) -> QuestionError:
    equal = [Reading("all units have the same chance", {"equal": True})]
    likeliest = weights or sorted(others, key=lambda column: column in reserved)
    columns = [
        Reading(f"{shown(table.title(column))} is the weight", {"columns": table.spell([column])})
        for column in likeliest[:_MOST_READINGS]
    ]
    if not weights:
        return QuestionError(f"{table.name}: no column looks like a weight", equal + columns)
    if len(weights) == 1:
        problem = f"{table.name}: is {shown(table.title(weights[0]))} the weight?"
        return QuestionError(problem, equal + columns)
    cells = Reading("each of those cells may be drawn", {"columns": table.spell(weights)})
    names = listed([table.title(column) for column in weights])
    problem = f"{table.name}: which of the columns {names} is the weight?"
    return QuestionError(problem, [*columns, *equal, cells])


def strata_in(table: Table, columns: Sequence[int]) -> list[Grouping]:
    if table.counts[columns, Kind.BLANK].any():
        table.refuse(table.kinds(columns) == Kind.BLANK, columns, "give every unit a stratum")
    groupings = []
    for column, (codes, levels) in zip(columns, table.coded_columns(columns), strict=True):
        spellings = [*map(comparable, levels)]
        if len(set(spellings)) < len(levels):
            merged, firsts = by_appearance(np.array(spellings, object))
            codes, levels = merged[codes], [levels[first] for first in firsts.tolist()]
        groupings.append(Grouping(0, table.title(column), len(levels), codes, levels))
    return groupings


def numbers_in(table: Table, columns: Sequence[int], *, categories: bool) -> Tensor:
    """Units × numbers. With `categories`, a column of text gives one of 0 and 1 for each."""
    worded = [
        at
        for at in columns
        if categories and (table.counts[at, Kind.CODE] or not _holds_numbers(table, at))
    ]
    plain = [at for at in columns if at not in worded]
    for column in columns:
        _require_complete(table, column, is_text=column in worded)
    blocks, names = [table.numbers(plain)], [table.title(at) for at in plain]
    for grouping in strata_in(table, worded):
        if len(names) + grouping.count > MAX_CATEGORIES:
            problem = f"{grouping.name} has {grouping.count:,} categories, too many to balance"
            raise table.error(f"{problem}; make it strata with --row-groups")
        blocks.append(grouping.all_codes[:, None] == np.arange(grouping.count))
        names += [f"{grouping.name} = {shown(level)}" for level in grouping.labels or ()]
    return Tensor(np.hstack(blocks) if worded else blocks[0], labels=(None, names))


def _require_complete(table: Table, column: int, *, is_text: bool) -> None:
    wrong = [Kind.BLANK, Kind.MARK, Kind.NONFINITE, *([] if is_text else [Kind.TEXT])]
    if not table.counts[column, wrong].any():
        return
    is_wrong = np.isin(table.kinds([column]), wrong)
    if is_text:  # X marks a missing number, but beside F and M it is a category
        codes, levels = table.coded(column)
        is_wrong[np.array([len(own) == 1 and own.isalpha() for own in levels])[codes]] = False
    cure = "give a number" if not is_text and table.counts[column, Kind.TEXT] else "fill it in"
    table.refuse(is_wrong, [column], f"{cure}, or leave that column out")


def quotas_in(table: Table, strata: Sequence[str], column: str | None) -> dict[object, float]:
    """A number for each combination of the columns named `strata`, or else of the first ones."""
    is_named = all(map(table.named, strata))
    keys = [table.named(name)[0] for name in strata] if is_named else range(len(strata))
    others = [at for at in range(table.width) if at not in keys and _holds_numbers(table, at)]
    chosen = table.select(column) if column else others
    if len(chosen) != 1:
        columns = listed(strata)
        raise table.error(f"give the columns {columns} and one of numbers, or name that as FILE::N")
    numbers, quotas = table.numbers(chosen), dict[object, float]()
    table.refuse(np.isnan(numbers), chosen, "give a number")
    labels = zip(*(table.texts(at, range(table.height)) for at in keys), strict=True)
    for label, number in zip(labels, numbers[:, 0].tolist(), strict=True):
        if quotas.setdefault(label, number) != number:
            raise table.error(f"it lists {listed(label)} twice, differently; keep one")
    return quotas
