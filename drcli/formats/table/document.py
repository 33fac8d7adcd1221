"""A table file as a Document, and results as table files. drcli.tables says what a table means."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from fractions import Fraction
from functools import partial
from itertools import chain
from typing import BinaryIO

import numpy as np

from drcli.arrays import Array, Coordinates, Values
from drcli.errors import InputError
from drcli.formats.cells.lists import own_columns
from drcli.formats.convert import sole_tensor
from drcli.formats.document import Document, Replacement
from drcli.formats.source import Source
from drcli.formats.table import output
from drcli.formats.table.opening import open_table
from drcli.formats.table.quoted import require_none_quoted
from drcli.formats.wanted import Listed, Wanted
from drcli.selection import Selection
from drcli.table import Edit, Kind, Table, by_appearance, counted, near_matches
from drcli.tables import Layout, find_layout
from drcli.tables.conversion import as_table, as_tensor
from drcli.tables.rounded import Rounded, read_table
from drcli.tables.sampled import UnitsTensor, read_sample
from drcli.tables.units import find_units
from drcli.tensor import Tensor


@dataclass(frozen=True)
class TableTensor(Tensor):
    """A tensor with its table's layout, so that another table format keeps its shape and totals."""

    layout: Layout | None = None
    rounded: Values | None = None  # if these are published values: those of the layout's tensor


def layout_of(tensor: Tensor) -> Layout | None:
    return tensor.layout if isinstance(tensor, TableTensor) else None


def _with_layout(tensor: Tensor, layout: Layout, rounded: Values | None = None) -> TableTensor:
    own = {field.name: getattr(tensor, field.name) for field in fields(Tensor)}
    return TableTensor(**own, layout=layout, rounded=rounded)


def open_chosen(source: Source, selection: Selection) -> tuple[Table, Selection]:
    """`FILE::COLUMN` is `--columns COLUMN`."""
    table, column = open_table(source, selection)
    if column is not None and selection.columns is not None:
        raise InputError(f"{table.name}::{column} and --columns both choose columns; keep one")
    return table, replace(selection, key=None, columns=column or selection.columns)


def read(source: Source, selection: Selection) -> Document:
    if selection.count_by is not None:
        return _tabulated(source, selection)
    table, selection = open_chosen(source, selection)
    assert table.format
    if selection.sample and (units := find_units(table, selection)):
        return Document(source.name, table.format, [UnitsTensor.of(units)], units.notes)
    layout = find_layout(table, selection)
    return Document(
        source.name,
        table.format,
        [_with_layout(layout.tensor, layout)],
        layout.notes,
        partial(_rewrite, layout),
        published=partial(_published, layout) if layout.arithmetic else None,
    )


def _tabulated(source: Source, selection: Selection) -> Document:
    from drcli.tables.linked import tabulate

    table, column = open_table(source, replace(selection, index=selection.count_by), records=True)
    tensor = tabulate(table, replace(selection, columns=column or selection.columns))
    assert table.format
    notes = [f"tabulated from {counted(table.height, 'row')}"]
    notes += [slip for labels in tensor.labels for slip in near_matches(labels or ())]
    return Document(source.name, table.format, [tensor], notes, main_key=tensor.key)


def _published(layout: Layout, values: Sequence[Values]) -> list[Tensor]:
    return [_with_layout(layout.published(values[0]), layout, values[0])]


def read_own_columns(tensor: Tensor, key: str, wanted: Wanted) -> Listed | None:
    """Columns of the very table that `tensor` came from, beside its data."""
    if (layout := layout_of(tensor)) is None or (found := own_rows(layout, wanted)) is None:
        return None
    sheet, _, rest = key.partition("::")
    if rest and not layout.table.name.endswith(sheet):
        return None
    return own_columns(layout.table.take(found[0]), found[1], key, wanted)


def own_rows(layout: Layout, wanted: Wanted) -> tuple[Array, Array | None] | None:
    """The rows of data and, in a long table, each one's position on the wanted axis."""
    data = layout.without_remainders
    values = data.tensor.values
    if wanted.axis is not None and isinstance(values, Coordinates):
        return layout.rows[data.rows], values.coords[wanted.axis]
    return (layout.rows[data.rows], None) if wanted.axis == 0 else None


def _rewrite(layout: Layout, replacement: Replacement, stream: BinaryIO) -> list[str]:
    assert layout.table.format
    require_none_quoted(layout, has_notes=not replacement.only)
    edit = layout.edit(replacement.values[0], replacement.only)
    notes = output.write_table(layout.table, edit, layout.table.format, stream)
    return notes if replacement.only else [*layout.copied, *notes]


def _edited(tensor: Tensor, step: Fraction) -> tuple[Table, Edit]:
    if isinstance(tensor, UnitsTensor):
        return tensor.edited()
    if not isinstance(tensor, TableTensor) or tensor.layout is None:
        return as_table(tensor, step), Edit()
    layout, values = tensor.layout, tensor.values if tensor.rounded is None else tensor.rounded
    return layout.table, layout.edit(values, layout.selection.only, converts=True)


def _notes(tensor: Tensor, table: Table, edit: Edit) -> list[str]:
    if layout_of(tensor) is None:
        is_long = not isinstance(tensor.values, np.ndarray) or len(tensor.shape) > 2
        is_numbered = is_long and any(labels is None for labels in tensor.labels)
        return ["the table numbers positions from 0"] if is_numbered else []
    used = np.flatnonzero(table.counts[:, Kind.MARK :].any(axis=1))
    if edit.only or edit.columns is None or np.isin(used, edit.columns).all():
        return []
    return ["other columns are kept only in the input's own format"]


def _write(format: str, tensors: Sequence[Tensor], step: Fraction, stream: BinaryIO) -> list[str]:
    tensor = sole_tensor(tensors, "a table")
    if layout := layout_of(tensor):
        require_none_quoted(layout, has_notes=False)
    table, edit = _edited(tensor, step)
    return [*output.write_table(table, edit, format, stream), *_notes(tensor, table, edit)]


write_csv, write_tsv = partial(_write, "csv"), partial(_write, "tsv")
write_xlsx, write_parquet = partial(_write, "xlsx"), partial(_write, "parquet")


def write_draws(
    draws: Iterable[Tensor], first: int, step: Fraction, format: str, stream: BinaryIO
) -> list[str]:
    """One under another, with their numbers from `first` in a column of their own."""
    rest = iter(draws)
    tensor = next(rest)
    head = _edited(tensor, step)
    pieces = chain([head], (_edited(own, step) for own in rest))
    return [*output.write_draws(pieces, format, stream, first), *_notes(tensor, *head)]


def read_rounded(
    source: Source, selection: Selection, original: Tensor
) -> Iterator[tuple[int | None, Rounded | Tensor]]:
    """Each draw in a table. One that is not in its original's layout is a Tensor, yet to align."""
    if isinstance(original, UnitsTensor):
        like = original.units.whole
        draws = split_draws(open_table(source, Selection(selection.key), like=like)[0], like)
        yield from ((number, original.read(table)) for number, table in draws)
        return
    layout = layout_of(original)
    if layout is None:
        whole, _ = open_table(source, Selection(selection.key, header="none", rows="1-"))
    else:
        whole, _ = open_table(source, Selection(selection.key), like=layout.table)
    for number, table in split_draws(whole, layout.table if layout else None):
        skipped = int(number is not None)
        rounded = layout and (read_sample(layout, table) or read_table(layout, table, skipped))
        yield (
            number,
            rounded or as_tensor(table, layout.shown.tensor if layout else original, skipped),
        )


def split_draws(table: Table, original: Table | None) -> Iterator[tuple[int | None, Table]]:
    """Each draw's number and rows, still with their first column; or None and the whole table."""
    top = 0 if table.headings else 1  # without headings, the first row is the header
    names = [table.text(0, column) for column in range(min(2, table.width))] if top else table.names
    is_own = original is not None and original.names[0] == output.DRAW and names[1:2] != names[:1]
    if names[0] != output.DRAW or is_own:
        yield None, table
        return
    is_odd = table.kinds([0]) != Kind.INTEGER
    is_odd[:top] = False
    table.refuse(is_odd, [0], "give it the number of its draw")
    numbers = table.column(0)[top:].astype(np.int64)
    codes, firsts = by_appearance(numbers)
    order = np.argsort(codes, kind="stable") + top
    draws = np.split(order, np.cumsum(np.bincount(codes))[:-1])
    for first, rows in zip(firsts, draws, strict=True):
        # A header that was read as a row goes with each draw, if it names anything.
        yield int(numbers[first]), table.take(np.r_[:top, rows] if original is None else rows)
