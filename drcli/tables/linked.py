"""Linked tables: microdata counted by some columns, and one long table with all its margins."""

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction

import numpy as np

from drcli import sets
from drcli.arrays import Array, Coordinates, SparseArray, Values, is_sparse
from drcli.errors import InputError
from drcli.labels import comparable
from drcli.resources import require_memory
from drcli.rounding.aligning import align
from drcli.rounding.entries import along_axes, entries_of
from drcli.rounding.groups import along, nests_in
from drcli.selection import Selection
from drcli.sums import Grouping, Sums
from drcli.table import Kind, Table
from drcli.tables.axes import combined
from drcli.tables.conversion import LongTensor
from drcli.tables.layout import Layout
from drcli.tables.roles import Role
from drcli.tensor import Tensor

TOTAL = "Total"
_CELL_BYTES, _LABEL_BYTES = 60, 24  # for each row of the long table, and each label in it


def tabulate(table: Table, selection: Selection) -> Tensor:
    """Count every combination of the levels, even empty ones.

    If only those that occur were listed, a published 0 would show that someone is there.
    """
    assert selection.count_by is not None
    for name in ("index", "totals", "keep"):
        if getattr(selection, name) is not None:
            raise table.error(f"counting by columns leaves no use for {name}; leave that out")
    columns, weights, name = table.select(selection.count_by), None, "count"
    if selection.columns is not None:
        chosen = table.select(selection.columns)
        if len(chosen) > 1 or chosen[0] in columns:
            raise table.error("only one column can be added up, and not one to count by")
        table.require_exact(chosen)
        weights, name = table.column(chosen[0]), table.title(chosen[0])
        table.refuse(~np.isfinite(weights)[:, None], chosen, "give every row a number to add up")
    codes, labels = zip(*(_sorted_levels(table, column) for column in columns), strict=True)
    shape, axes = tuple(map(len, labels)), tuple(map(table.title, columns))
    cells = math.prod(shape)
    what = f"{table.name}: the {cells:,} combinations of {', '.join(axes)}"
    require_memory(cells * (_CELL_BYTES + _LABEL_BYTES * len(axes)), what, "count by fewer columns")
    counts = np.bincount(np.ravel_multi_index(codes, shape), weights, cells)
    return Tensor(counts.reshape(shape), name, axes, labels)


def _sorted_levels(table: Table, column: int) -> tuple[Array, list[str]]:
    """Numbers come first, by their size, and 1.0 is 1. Codes such as 01 are text."""
    codes, levels = table.coded(column)
    firsts = np.unique(codes, return_index=True)[1]
    is_number = np.isin(table.kinds([column])[firsts, 0], (Kind.INTEGER, Kind.DECIMAL))
    if table.counts[column, Kind.CODE] or table.declared.get(column) == "text":
        is_number[:] = False
    numbers = table.column(column)[firsts].tolist()
    keys = [
        (0, numbers[code], "") if is_number[code] else (1, 0, comparable(level))
        for code, level in enumerate(levels)
    ]
    spellings = dict(reversed(list(zip(keys, levels, strict=True))))
    ranks = {key: rank for rank, key in enumerate(sorted(spellings))}
    new_codes = np.array([ranks[key] for key in keys], np.int64)
    return new_codes[codes], [spellings[key] for key in ranks]


class LinkedTables:
    """A tensor as a long table: its cells, and then a row for each sum of `families`.

    `layout` is that of the table that the tensor came from, if any.
    """

    def __init__(
        self, tensor: Tensor, families: Sequence[Sums], step: Fraction, layout: Layout | None
    ) -> None:
        if tensor.sums or (layout and layout.arithmetic):
            raise InputError("it has totals already; leave out the option that adds them")
        if layout:
            table, cure = layout.table, "its totals are unknown, so fill it in or add no totals"
            table.refuse(table.kinds(layout.columns) == Kind.MARK, layout.columns, cure)
        self._step, self._entries, self._name = float(step), entries_of(tensor.values), tensor.key
        if layout and len(layout.columns) == 1:
            self._name = layout.table.names[layout.columns[0]]
        coords = _coords_of(along_axes(self._entries))
        self._columns: list[Grouping] = []
        for axis in range(len(tensor.shape)):
            self._columns += [*(along(tensor, axis) if families else ()), tensor.positions(axis)]
            self._columns += _other_names(layout, axis) if layout else ()
        self._labels = tuple(_labels_of(own, bool(families)) for own in self._columns)
        cells = [own.of(coords[own.axis]) for own in self._columns]
        blocks, self._members = [cells], []
        for sums in sorted(families, key=lambda own: -len(own.by)):
            _, firsts, members, _ = np.unique_all(sums.members(coords)[0])
            blocks.append(
                [
                    codes[firsts] if _divides(sums, own) else np.full(len(firsts), own.count)
                    for own, codes in zip(self._columns, cells, strict=True)
                ]
            )
            self._members.append(members)
        self._coords = tuple(np.concatenate(codes) for codes in zip(*blocks, strict=True))

    def published(self, values: Values) -> Tensor:
        """With an axis for each column of labels."""
        cells = align(self._entries, values)[1].ravel()
        totals = [np.bincount(members, cells) for members in self._members]
        data = np.concatenate([cells, *totals]).astype(np.result_type(cells, np.int64))
        listed = Coordinates(self._coords, data, tuple(map(len, self._labels)))
        return LongTensor(listed, self._name, tuple(c.name for c in self._columns), self._labels)

    def restored(self, copy: Values) -> tuple[Values, list[str]]:
        """From a copy of what is published: its cells, and a message for each wrong total."""
        data, entries = self._in_order(copy), self._entries
        cells = np.nan_to_num(data[: entries.values.size])
        expected = np.concatenate([cells, *(np.bincount(own, cells) for own in self._members)])
        is_wrong = ~(np.abs(data - expected) < self._step / 1000)
        is_wrong[: len(cells)] = False
        faults = []
        for at in np.flatnonzero(is_wrong).tolist():
            labels = [own[axis[at]] for own, axis in zip(self._labels, self._coords, strict=True)]
            stated = "missing" if np.isnan(data[at]) else f"{data[at]:.15g}"
            faults.append(
                f"{', '.join(labels)} is {stated}, but its cells make {expected[at]:.15g}"
            )
        values = entries.restore(cells) if entries.restore else cells.reshape(entries.input_shape)
        return values, faults

    def _in_order(self, copy: Values) -> Array:
        """The copy's number for each row, or NaN."""
        if not isinstance(copy, Coordinates):
            matrix: SparseArray = copy
            dense = matrix.toarray() if is_sparse(matrix) else matrix
            return np.asarray(dense[self._coords], float)
        if all(map(np.array_equal, copy.coords, self._coords)):
            return copy.data.astype(float)
        both = [np.concatenate(pair) for pair in zip(self._coords, copy.coords, strict=False)]
        own, theirs = np.split(np.unique_inverse(combined(both))[1], [len(self._coords[0])])
        if len(sets.without(theirs, own)) or len(sets.distinct(theirs)) < len(theirs):
            raise InputError("the rounding has rows that the input lacks; give a matching pair")
        data = np.full(len(own), np.nan)
        data[theirs] = copy.data
        return data[own]


def _other_names(layout: Layout, axis: int) -> Iterator[Grouping]:
    """Columns of a long table that name each position again, as a name does beside its code."""
    data, table = layout.without_remainders, layout.table
    if not isinstance(data.tensor.values, Coordinates):
        return
    positions, count = data.tensor.values.coords[axis], data.tensor.shape[axis]
    for column in np.flatnonzero(layout.roles.of == Role.LABEL).tolist():
        codes, levels = table.coded(column)
        codes, own = codes[layout.rows[data.rows]], np.zeros(count, np.int64)
        own[positions] = codes
        is_alike = len(sets.distinct(own)) == count and np.array_equal(own[positions], codes)
        if is_alike and table.title(column) not in data.tensor.axes:
            names = [levels[code] for code in own.tolist()]
            yield Grouping(axis, table.title(column), count, labels=names)


def _coords_of(values: Array | Coordinates) -> Sequence[Array]:
    if isinstance(values, Coordinates):
        return values.coords
    return list(np.indices(values.shape).reshape(values.ndim, -1))


def _divides(sums: Sums, column: Grouping) -> bool:
    return any(nests_in(own, column) for own in sums.by)


def _labels_of(column: Grouping, with_total: bool) -> list[str]:
    labels = [str(column.label(group)) for group in range(column.count)]
    if with_total and TOTAL in labels:
        raise InputError(
            f"{column.name} has a label {TOTAL!r} already; rename it, or add no totals"
        )
    return [*labels, TOTAL] if with_total else labels
