"""A tensor from another format as a table, and such a table as that tensor again."""

import re
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from drcli.arrays import Array, Coordinates, SparseArray
from drcli.labels import find_labels
from drcli.table import Kind, MemoryTable, Numbers, Part, Table, Texts
from drcli.tables.layout import decimals_of, exact_multiples
from drcli.tables.rounded import require_numbers
from drcli.tensor import Labels, Tensor

_LONG_HEADER = ("row", "column", "value")
_NAME = "the result"  # in messages


class LongTensor(Tensor):
    """Its table is long whatever its axes, under their names and its key."""


def as_table(tensor: Tensor, step: Fraction = Fraction(1)) -> MemoryTable:
    """A dense matrix is wide, and all else long."""
    values = tensor.values
    if isinstance(tensor, LongTensor):
        return long_table(tensor, step, (*tensor.axes, tensor.key or _LONG_HEADER[-1]))
    if not isinstance(values, np.ndarray) or values.ndim > 2:
        return long_table(tensor, step, _LONG_HEADER if len(tensor.shape) <= 2 else None)
    data = exact_multiples(values.reshape((*values.shape, 1, 1)[:2]), step)
    rows, columns = (*tensor.labels, None, None)[:2]
    names = [*map(str, range(data.shape[1]) if columns is None else columns)]
    parts: list[Part] = [] if rows is None else [Texts("", np.arange(len(data)), rows)]
    return MemoryTable(
        _NAME, [*parts, Numbers(names, data, decimals_of(step))], header=tensor.is_labelled
    )


def long_table(
    tensor: Tensor, step: Fraction = Fraction(1), header: Sequence[str] | None = None
) -> MemoryTable:
    """A column for each axis, with its labels or else positions from 0, and one of values."""
    values = tensor.values
    if isinstance(values, np.ndarray):
        coords = tuple(np.indices(values.shape, np.int32).reshape(values.ndim, -1))
        values = Coordinates(coords, values.ravel(), values.shape)
    elif not isinstance(values, Coordinates):
        listed: SparseArray = values
        listed = (listed.reshape(-1, 1) if listed.ndim == 1 else listed).tocoo()
        values = Coordinates(listed.coords, listed.data, listed.shape)
    *names, last = header or (*tensor.axes, _LONG_HEADER[-1])
    parts: list[Part] = [
        _label_column(name, codes, labels, isinstance(tensor, LongTensor))
        for name, codes, labels in zip(names, values.coords, (*tensor.labels, None), strict=False)
    ]
    data = exact_multiples(values.data, step)[:, None]
    return MemoryTable(_NAME, [*parts, Numbers([last], data, decimals_of(step))])


def _label_column(name: str, codes: Array, labels: Labels, keeps_numbers: bool) -> Part:
    if labels is None:
        return Numbers([name], codes[:, None])
    if keeps_numbers and all(re.fullmatch("0|-?[1-9][0-9]{0,14}", label) for label in labels):
        return Numbers([name], np.array([*map(int, labels)], np.int64)[codes, None])
    return Texts(name, codes, labels)


def as_tensor(table: Table, original: Tensor, skipped: int = 0) -> Tensor:
    """A table of `original`'s values, after its first `skipped` columns.

    Its size tells whether it is wide or long, and whether its first row is a header.
    """
    height, width = (*original.shape, 1, 1)[:2]
    columns, axes = np.arange(skipped, table.width), max(len(original.shape), 2)
    names = table.names[skipped:]
    is_worded = bool(table.kinds(columns[-1:])[0, 0] == Kind.TEXT)
    fits = len(columns) - width in (0, 1) and axes == 2  # as a matrix, with or without labels
    if not table.headings and (is_worded or (fits and table.height == height + 1)):
        names = table.row_texts(0)[skipped:]
        table = table.take(np.arange(1, table.height))
    if isinstance(original, LongTensor):
        if len(columns) != len(original.shape) + 1:
            raise table.error(f"it needs the columns {', '.join(original.axes)} and one of values")
        return _from_long(table, original, columns, names)
    is_wide = fits and table.height == height and tuple(names) != _LONG_HEADER
    if len(columns) == axes + 1 and (not is_wide or table.counts[columns[1], Kind.TEXT]):
        return _from_long(table, original, columns, names)
    has_labels = len(columns) == width + 1 or bool(table.counts[columns[0], Kind.TEXT])
    first = int(has_labels)
    require_numbers(table, columns[first:])
    rows = table.texts(int(columns[0]), np.arange(table.height)) if has_labels else None
    labels = rows, names[first:] if any(names) else None
    return Tensor(_numbers(table, columns[first:]), None, original.axes, labels)


def _numbers(table: Table, columns: Array) -> Array:
    values = table.numbers(columns)
    if table.counts[columns, : Kind.TEXT].any():
        return np.where(table.kinds(columns) < Kind.TEXT, 0, values)
    return values


def _from_long(table: Table, original: Tensor, columns: Array, names: Sequence[str]) -> Tensor:
    require_numbers(table, columns[-1:])
    shape = (*original.shape, 1)[: len(columns) - 1]
    if sorted(names[:-1]) == sorted(original.axes) and len(set(names)) == len(names):
        columns = columns[[*map(names.index, original.axes), -1]]
    coords = []
    for column, size, labels in zip(
        columns.tolist(), shape, (*original.labels, None), strict=False
    ):
        codes, levels = table.coded(column)
        theirs = range(size) if labels is None else labels
        source = f"the original of {table.name}"
        coords.append(find_labels(levels, theirs, noun=table.title(column), source=source)[codes])
    data = _numbers(table, columns[-1:])[:, 0]
    if len(shape) > 2 and isinstance(original.values, np.ndarray):
        dense = np.zeros(shape)
        np.add.at(dense, tuple(coords), data)
        return replace(original, values=dense)
    return replace(original, values=Coordinates(tuple(coords), data, shape))
