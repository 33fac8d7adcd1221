"""Find a table's totals from its labels and numbers, down the rows or across the columns."""

from collections.abc import Sequence

import numpy as np

from drcli import sets
from drcli.arrays import Array
from drcli.labels import comparable
from drcli.table import Kind, Table, by_appearance, shown, split_list
from drcli.tables import words
from drcli.tables.axes import (
    Axis,
    Key,
    KeyLabels,
    Labels,
    RowLabels,
    as_axes,
    combined,
    count_distinct,
)
from drcli.tables.evidence import Equation, peaks, sampled_cells, spread
from drcli.tables.identities import find_equations
from drcli.tables.relations import equation_matrix
from drcli.tables.words import Naming

NONE = "none"
_ALL_READ = 20_000  # labels; of more, the likeliest are read first
_PIVOTED_COLUMNS = 8


class TotalNames:
    """Which labels name a total, by their words or by `--totals`."""

    def __init__(self, table: Table, option: str | None) -> None:
        self._table, self.are_off = table, (option or "").lower() == NONE
        items = [] if self.are_off else split_list(option)
        self._given = {comparable(item).casefold(): item for item in items}
        self._unused = set(self._given)

    def of(self, labels: Labels, sizes: Array) -> Array:
        """The Naming of each label. A total is first, last, or among the largest by `sizes`."""
        count = len(labels)
        if count > _ALL_READ and not self._given:
            few = labels.cells(np.r_[:50, count - 50 : count, peaks(np.fmax(sizes, -np.inf), 200)])
            if not any(words.namings(texts).any() for texts in few):
                return np.zeros(count, np.int8)
        namings = np.zeros(count, np.int8)
        for texts in labels.cells(np.arange(count)):
            own = words.namings(texts)
            if count > 2 and (own.all() or 2 * np.count_nonzero(own == Naming.LIKELY) > count):
                own[:] = Naming.NONE  # as under the heading "Total population"
            namings = np.maximum(namings, np.maximum(own, self.given(texts)))
        return np.maximum(namings, self.given(labels)) if self._given else namings

    def given(self, texts: Sequence[str]) -> Array:
        """The Naming of each text by `--totals` alone."""
        namings = np.zeros(len(texts), np.int8)
        for at, text in enumerate(texts if self._given else ()):
            if (label := comparable(text).casefold()) in self._given:
                namings[at] = Naming.CERTAIN
                self._unused.discard(label)
        return namings

    def placed(self, noun: str, numbers: Array) -> Array:
        """For `row:12` and `column:4`."""
        if not any(item.startswith(f"{noun}:") for item in self._given):
            return np.zeros(len(numbers), np.int8)
        number_of = self._table.row_number if noun == "row" else lambda column: column + 1
        return self.given([f"{noun}:{number_of(number)}" for number in numbers.tolist()])

    def require_used(self) -> None:
        if self._unused:
            label = shown(self._given[min(self._unused)])
            raise self._table.error(
                f"no row or column is called {label!r}; give --totals its "
                "label, row:LINE or column:POSITION"
            )


def total_rows(table: Table, columns: Sequence[int]) -> Array:
    """The rows that are named like a total and are the sum of other rows in these columns."""
    worded = np.flatnonzero(table.counts[:, Kind.TEXT]).tolist()
    if not worded or not len(columns) or table.height < 3:
        return np.zeros(0, np.int64)
    labels = RowLabels(table, worded, np.arange(table.height))
    namings = TotalNames(table, None).of(labels, table.column(columns[0]))
    if not namings.any():
        return np.zeros(0, np.int64)
    values = table.numbers(np.asarray(columns)[spread(len(columns), _PIVOTED_COLUMNS)])
    hints = np.minimum(namings, Naming.HINTED)
    totals = [equation.total for equation in find_equations(values, hints, labels)]
    return sets.in_both(totals, np.flatnonzero(namings)).astype(np.int64)


def along_axis(
    values: Array, labels: Labels, namings: Array, axes: Sequence[Axis], names: TotalNames
) -> list[Equation]:
    """The equations among the rows of `values`, which may also lie on crossing `axes`."""
    if names.are_off or len(values) < 2:
        return []
    known = []
    if len(axes) > 1:
        for at, equations in enumerate(among_labels(values, axes, names)):
            known += _for_each_row(equations, axes, at)
    return find_equations(values, namings, labels, known)


def among_labels(values: Array, axes: Sequence[Axis], names: TotalNames) -> list[list[Equation]]:
    """For each axis, the equations among its positions: `Total` is `male` plus `female`."""
    if names.are_off:
        return [[] for _ in axes]
    if values.shape[1] > 1:
        values = values[:, spread(values.shape[1], _PIVOTED_COLUMNS)]
    pivots = [_pivot(values, axes, at) for at in range(len(axes))]
    labels = [KeyLabels(axis.keys, axis.firsts) for axis in axes]
    namings = [names.of(own, pivot.sum(axis=1)) for own, pivot in zip(labels, pivots, strict=True)]
    if any(own.any() for own in namings):
        # In `Total,,7` the blank stands for a total too.
        in_total = np.any([own[a.codes] > 0 for own, a in zip(namings, axes, strict=True)], axis=0)
        for axis, own in zip(axes, namings, strict=True):
            only = np.flatnonzero(np.bincount(axis.codes[~in_total], minlength=axis.count) == 0)
            own[only[[not text for text in axis.labels_at(axis.firsts[only])]]] = Naming.CERTAIN
    found = []
    for axis, pivot, own in zip(axes, pivots, namings, strict=True):
        found.append(find_equations(pivot, own, axis.labels) if axis.count > 1 else [])
    return found


def _others(axes: Sequence[Axis], at: int) -> Array:
    """For each row, a code for its labels on all axes but this one."""
    rest = [axis.codes for number, axis in enumerate(axes) if number != at]
    return rest[0] if len(rest) == 1 else by_appearance(combined(rest))[0]


def _pivot(values: Array, axes: Sequence[Axis], at: int) -> Array:
    """Positions × cells: one for each of the first few other labels, and one for all the rest."""
    axis, others = axes[at], _others(axes, at)
    cells = min(max(sampled_cells(axis.count) // values.shape[1], 2), int(others.max()) + 1)
    places = axis.codes.astype(np.int64) * cells + np.minimum(others, cells - 1)
    if np.isnan(values).any():
        values = np.where(np.isnan(values) & (others >= cells)[:, None], 0, values)
    sums = [np.bincount(places, column, axis.count * cells) for column in values.T]
    return np.hstack([own.reshape(axis.count, cells) for own in sums])


def _for_each_row(equations: Sequence[Equation], axes: Sequence[Axis], at: int) -> list[Equation]:
    """An equation among labels holds among the rows that agree in all their other labels."""
    axis, others = axes[at], _others(axes, at)
    # A label that stands on one row only, as a grand total's may, is left to the search by blocks.
    rows_of = np.bincount(axis.codes)
    if not (equations := [own for own in equations if rows_of[own.total] > 1]):
        return []
    pairs = equation_matrix(equations, axis.count)[:, axis.codes].tocoo()
    places = others.astype(np.int64) * axis.count
    listed, firsts = np.unique(places + axis.codes, return_index=True)
    wanted = places[pairs.col] + np.array([own.total for own in equations])[pairs.row]
    found = np.minimum(np.searchsorted(listed, wanted), len(listed) - 1)
    order = np.lexsort((found, pairs.row))
    order = order[(listed[found] == wanted)[order]]
    ends = np.flatnonzero(np.diff(found[order]) | np.diff(pairs.row[order])) + 1
    return [
        Equation(int(firsts[found[own[0]]]), pairs.col[own], pairs.data[own].astype(np.int8))
        for own in np.split(order, ends)
        if len(own)
    ]


def across_columns(
    table: Table, columns: Array, values: Array, names: TotalNames
) -> list[Equation]:
    """The equations among the table's `columns`, whose values on some rows are given."""
    keys, labels = _heading_keys(table, columns), column_labels(table, columns)
    namings = names.placed("column", columns)
    if keys:
        namings = np.maximum(namings, names.of(labels, values[0]))
    return along_axis(values.T, labels, namings, crossing_axes(keys), names)


def column_labels(table: Table, columns: Array) -> Labels:
    places = np.arange(len(columns))
    keys = _heading_keys(table, columns)
    return KeyLabels(keys or [Key("", places, [str(own + 1) for own in columns.tolist()])], places)


def _heading_keys(table: Table, columns: Array) -> list[Key]:
    keys = []
    for line in table.headings:
        numbers: dict[str, int] = {}
        codes = [numbers.setdefault(line[column], len(numbers)) for column in columns.tolist()]
        keys.append(Key("heading", np.array(codes), list(numbers)))
    return keys


def crossing_axes(keys: Sequence[Key], sections: Key | None = None) -> list[Axis]:
    """The axes of a wide table's labels. Where blocks repeat them all, the block is one more."""
    axes = as_axes([key for key in keys if key.codes.any()])
    if not axes:
        return []
    whole = Axis.joining(axes)
    if 4 * whole.count > 3 * len(whole.codes):
        return axes
    if sections is None or count_distinct([whole.codes, sections.codes]) < len(whole.codes):
        order = np.argsort(whole.codes, kind="stable")
        ordered, repeats = whole.codes[order], np.empty_like(order)
        repeats[order] = np.arange(len(order)) - np.searchsorted(ordered, ordered)
        sections = Key("block", repeats, [""] * (int(repeats.max()) + 1))
    return [*axes, Axis.of([sections])]
