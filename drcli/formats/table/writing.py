"""Write a table that was read with new values, or any matrix as a fresh table."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import BinaryIO

import numpy as np

from drcli.arrays import Array, Coordinates, SparseArray, Values
from drcli.binding.table import MAX_DECIMALS, LabelColumn, format_lines
from drcli.formats.convert import as_two_axes, sole_matrix
from drcli.formats.table.grid import encode
from drcli.formats.table.layout import Layout, exact_multiples
from drcli.tensor import Tensor

LONG_HEADER = ("row", "column", "value")


@dataclass(frozen=True)
class TableMatrix(Tensor):
    """A matrix that knows its table, so that another table format keeps its shape and totals."""

    layout: Layout | None = None


def layout_of(matrix: Tensor) -> Layout | None:
    return matrix.layout if isinstance(matrix, TableMatrix) else None


@dataclass(frozen=True)
class Extract:
    """The lines and columns of a table that an output holds."""

    header: Sequence[int]
    rows: Array  # positions in the body
    columns: Array

    @staticmethod
    def of_data(layout: Layout) -> Extract:
        """For `--only`."""
        columns = np.union1d(np.array(layout.labels, int), layout.columns[layout.data_columns])
        return Extract(layout.frame.header, layout.down.totals.leaves, columns)

    @staticmethod
    def with_totals(layout: Layout) -> Extract:
        """For another table format. Totals that include numbers left out are left out too."""
        totals = [
            block.total
            for block in layout.across.totals.blocks()
            if np.isin(block.parts, layout.data_columns).all()
        ]
        columns = np.union1d(Extract.of_data(layout).columns, layout.columns[totals])
        return Extract(layout.frame.header, np.arange(len(layout.frame.body)), columns)


def decimals_of(step: Fraction) -> int:
    """The places that show every multiple exactly. A third has none, and is written in full."""
    return next((n for n in range(MAX_DECIMALS + 1) if 10**n % step.denominator == 0), 0)


def rewrite_whole(layout: Layout, values: Values, step: Fraction, stream: BinaryIO) -> None:
    cells, body = layout.grid.cells, layout.frame.body
    new = layout.published(values, step)
    lines = np.arange(body[0], body[-1] + 1)
    if len(lines) > len(body):
        spread = np.full((len(lines), new.shape[1]), np.nan)
        spread[body - body[0]] = new
        new = spread
    everything = np.arange(layout.grid.width)
    stream.write(layout.grid.byte_order_mark)
    stream.write(cells.text[: cells.line_starts[body[0]]])
    stream.writelines(
        cells.rewrite(lines, everything, layout.columns, new, cells.delimiter, decimals_of(step))
    )
    stream.write(cells.text[cells.line_starts[body[-1] + 1] :])


def rewrite_extract(
    layout: Layout, extract: Extract, values: Values, step: Fraction, delimiter: str
) -> Iterable[bytes | memoryview]:
    frame, cells = layout.frame, layout.grid.cells
    yield layout.grid.byte_order_mark
    names = extract.columns - frame.shift
    if names[0] < 0 and delimiter != cells.delimiter:
        yield delimiter.encode()
    names = names[(names >= 0) & (names < layout.grid.width)]
    header = np.array(extract.header, int)
    yield from cells.rewrite(header, names, header[:0], np.zeros((len(header), 0)), delimiter, 0)
    new = layout.published(values, step)
    new = new if len(extract.rows) == len(new) else new[extract.rows]
    yield from cells.rewrite(
        frame.body[extract.rows], extract.columns, layout.columns, new, delimiter, decimals_of(step)
    )


@dataclass(frozen=True)
class FreshTable:
    header: Sequence[str] | None
    labels: Sequence[tuple[Array, Sequence[str] | None]]  # each line's code, and the codes' texts
    values: Array

    @staticmethod
    def of(matrix: Tensor, step: Fraction) -> FreshTable:
        """Dense is wide. Sparse is long, with positions from 0 where it has no labels."""
        values, (rows, cols) = matrix.values, (*matrix.labels, None, None)[:2]
        if not isinstance(values, np.ndarray | Coordinates):
            listed: SparseArray = as_two_axes(values)
            listed = listed.tocoo()
            values = Coordinates(listed.coords, listed.data, listed.shape)
        if isinstance(values, Coordinates):
            data = exact_multiples(values.data, step)[:, None]
            return FreshTable(
                LONG_HEADER, [(values.coords[0], rows), (values.coords[1], cols)], data
            )
        data = exact_multiples(as_two_axes(values), step)
        if rows is None:
            return FreshTable(cols, [], data)
        names = map(str, range(data.shape[1])) if cols is None else cols
        return FreshTable(["", *names], [(np.arange(len(data)), rows)], data)


def conversion_notes(layout: Layout, extract: Extract) -> list[str]:
    grid = layout.grid
    kept = grid.kinds[
        np.ix_(np.r_[np.array(extract.header, int), layout.frame.body], extract.columns)
    ]
    if np.count_nonzero(kept) == np.count_nonzero(grid.kinds):
        return []
    return ["titles, notes and other columns are kept only in the input's own format"]


def write_text(
    matrices: Sequence[Tensor], step: Fraction, stream: BinaryIO, delimiter: str
) -> list[str]:
    matrix = sole_matrix(matrices, "a text table")
    if layout := layout_of(matrix):
        extract = Extract.with_totals(layout)
        stream.writelines(rewrite_extract(layout, extract, matrix.values, step, delimiter))
        return conversion_notes(layout, extract)
    table = FreshTable.of(matrix, step)
    if table.header is not None:
        stream.write(delimiter.encode().join(_quoted(table.header, delimiter)) + b"\n")
    labels = [
        LabelColumn(codes, None if texts is None else _quoted(texts, delimiter))
        for codes, texts in table.labels
    ]
    stream.writelines(format_lines(labels, table.values, delimiter, decimals_of(step)))
    return numbering_notes(table)


def numbering_notes(table: FreshTable) -> list[str]:
    unlabelled = any(texts is None for _, texts in table.labels)
    return ["the table numbers rows and columns from 0"] if unlabelled else []


def _quoted(texts: Iterable[str], delimiter: str) -> list[bytes]:
    special = {delimiter, '"', "\n", "\r"}
    return [
        encode(text if special.isdisjoint(text) else '"' + text.replace('"', '""') + '"')
        for text in map(str, texts)
    ]
