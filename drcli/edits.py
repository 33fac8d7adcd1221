"""What an edited table holds, column by column, for any writer that starts afresh."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from drcli.arrays import Array
from drcli.table import (
    ColumnChange,
    Edit,
    Kind,
    MemoryTable,
    Numbers,
    Part,
    Table,
    Texts,
    as_printed,
    as_slice,
    rows_of,
    spelled,
    unit_around,
)


class Run(NamedTuple):
    """Neighbouring columns that are written alike."""

    columns: range
    part: Part | None  # what they are changed to, in the rows that are written


def kept_columns(table: Table, edit: Edit) -> Array:
    return np.asarray(range(table.width) if edit.columns is None else edit.columns, np.int64)


def kept_rows(edit: Edit) -> Array | slice:
    return slice(None) if edit.rows is None else as_slice(edit.rows)


def changed_cells(table: Table, change: ColumnChange) -> Array | bool:
    """A mask shaped like the change's values, or True for all."""
    if change.where is not None:
        return change.where
    if not table.counts[change.columns, : Kind.NONFINITE].any():
        return True
    return table.kinds(change.columns) >= Kind.NONFINITE


def headings_of(table: Table, edit: Edit) -> list[list[str]]:
    """Added columns need a header, so a table without one gets its columns' positions."""
    kept = kept_columns(table, edit).tolist()
    lines = [[cells[column] for column in kept] for cells in table.headings]
    before, after = names_of(*edit.before), names_of(*edit.after)
    if not before and not after:
        return lines
    lines = lines or [[*map(str, kept)]]
    lines = [[""] * len(before) + cells + [""] * len(after) for cells in lines]
    lines[0][: len(before)] = before
    lines[-1][len(before) + len(kept) :] = after
    return lines


def names_of(*parts: Part) -> list[str]:
    names: list[str] = []
    for part in parts:
        names.extend([part.name] if isinstance(part, Texts) else part.names)
    return names


def runs_of(table: Table, edit: Edit) -> Iterator[Run]:
    """The columns that are kept. A run lies within one part of a MemoryTable."""
    # For each column: the change that it belongs to or -1, and its place among that one's columns.
    owners, slots = np.full(table.width, -1), np.arange(table.width)
    for at, change in enumerate(edit.changes):
        owners[change.columns], slots[change.columns] = at, np.arange(len(change.columns))
    # A changed column that may hold marks, words or units is a run of its own.
    is_alone = table.counts[:, Kind.MARK : Kind.NONFINITE].any(axis=1) if edit.changes else False
    is_alone = (owners >= 0) & (is_alone | table.may_have_units)
    opens = np.r_[True, (np.diff(owners) != 0) | (np.diff(slots) != 1) | is_alone[:-1]] | is_alone
    if isinstance(table, MemoryTable):
        opens[table.starts[table.starts < table.width]] = True
    kept = kept_columns(table, edit)
    masks = [changed_cells(table, change) for change in edit.changes]
    for run in np.split(kept, np.flatnonzero((np.diff(kept) > 1) | opens[kept[1:]]) + 1):
        if not len(run):
            continue
        columns, owner = range(run[0], run[-1] + 1), owners[run[0]]
        if owner < 0:
            yield Run(columns, None)
            continue
        change, mask, own = edit.changes[owner], masks[owner], as_slice(slots[run])
        values = change.values[:, own]
        where = np.broadcast_to(mask, change.values.shape)[:, own]
        if mask is not True and not where.all():
            values = np.where(where, as_printed(values), table.numbers(columns))
        part: Part = Numbers(table.names[run[0] : run[-1] + 1], values, change.decimals)
        if is_alone[run[0]] or table.declared.get(columns[0]) == "text":
            part = _with_texts(table, columns[0], values[:, 0], where[:, 0], change) or part
        yield Run(columns, rows_of(part, kept_rows(edit)))


def _with_texts(
    table: Table, column: int, values: Array, where: Array, change: ColumnChange
) -> Texts | None:
    """A changed column as text, if it has marks or units, which a column of numbers would lose."""
    codes, levels = table.coded(column)
    is_number = table.kinds([column])[:, 0] >= Kind.NONFINITE
    units = {("", ""): 0}
    by_level = [units.setdefault(unit_around(level), len(units)) for level in levels]
    unit_codes = np.where(is_number, np.array(by_level)[codes], 0)
    if not unit_codes.any() and not table.counts[column, Kind.MARK : Kind.NONFINITE].any():
        return None
    distinct, places = np.unique(as_printed(values[where]), return_inverse=True)
    pairs, new_codes = np.unique(places * len(units) + unit_codes[where], return_inverse=True)
    signs = list(units)
    texts = [
        spelled(value, signs[unit], change.decimals, table.decimal) if value == value else ""
        for value, unit in zip(distinct[pairs // len(units)], pairs % len(units), strict=True)
    ]
    # The levels that no cell keeps go, since they are the old numbers.
    left, left_codes = np.unique(codes[~where], return_inverse=True)
    merged = np.empty(len(codes), np.int32)
    merged[where], merged[~where] = new_codes, len(texts) + left_codes
    texts += [levels[code] for code in left.tolist()]
    kinds = np.zeros(len(texts), np.uint8)
    kinds[merged] = np.where(where, Kind.DECIMAL, table.kinds([column])[:, 0])
    numbers = np.full(len(texts), np.nan)
    numbers[merged] = values
    return Texts(table.names[column], merged, texts, (kinds, numbers))


def parts_of(table: Table, edit: Edit, *, typed: bool) -> list[Part]:
    """All that is written. Unless `typed`, a file's unchanged numbers stay as they were spelled."""
    parts = list(edit.before)
    for columns, part in runs_of(table, edit):
        if part:
            parts.append(part)
        else:
            parts += [rows_of(old, kept_rows(edit)) for old in _unchanged(table, columns, typed)]
    return [*parts, *edit.after]


def _unchanged(table: Table, columns: range, typed: bool) -> Iterator[Part]:
    if isinstance(table, MemoryTable):
        at = int(np.searchsorted(table.starts, columns[0], "right")) - 1
        part, first = table.parts[at], table.starts[at]
        own = slice(columns.start - first, columns.stop - first)
        if isinstance(part, Texts):
            yield replace(part, parsed=None)
        else:
            yield replace(part, names=part.names[own], values=part.values[:, own])
        return
    for column in columns:
        counts, name = table.counts[column], table.names[column]
        plain = counts[Kind.INTEGER] + counts[Kind.DECIMAL]
        is_numeric = plain and plain + counts[Kind.BLANK] == table.height
        if typed and is_numeric and not table.unit(column):
            values = table.numbers([column])
            is_whole = counts[Kind.INTEGER] == table.height
            yield Numbers([name], values.astype(np.int64) if is_whole else values)
            continue
        codes, levels = table.coded(column)
        parsed = None
        if typed and plain and not counts[[Kind.TEXT, Kind.CODE, Kind.LONG]].any():
            parsed = np.zeros(len(levels), np.uint8), np.zeros(len(levels))
            parsed[0][codes], parsed[1][codes] = table.kinds([column])[:, 0], table.column(column)
        yield Texts(name, codes, levels, parsed)


def in_type(values: Array, dtype: np.dtype[np.generic]) -> Array:
    """New values in their column's old type, if that holds them exactly."""
    if values.dtype == dtype or dtype.kind not in "iuf" or values.dtype.kind != "f":
        return values
    with np.errstate(all="ignore"):
        converted = values.astype(dtype)
    return converted if np.array_equal(converted, values, equal_nan=dtype.kind == "f") else values


def distinct_names(headings: list[list[str]], width: int) -> list[str]:
    """For Parquet and Polars, which have one header line, and no name twice."""
    names = [" ".join(filter(None, cells)) for cells in zip(*headings, strict=True)]
    seen: dict[str, int] = {}
    distinct = []
    for name in names or map(str, range(width)):
        while name in seen:
            seen[name] += 1
            name = f"{name}.{seen[name]}"
        seen[name] = 0
        distinct.append(name)
    return distinct
