"""CSV, TSV and their kin, as the registry calls them."""

import io
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import Any, BinaryIO, cast

from drcli.formats.document import Document, Replacement, Selection
from drcli.formats.source import Source
from drcli.formats.table.dialect import DELIMITERS, split_text
from drcli.formats.table.footprint import require_table_room
from drcli.formats.table.grid import Grid
from drcli.formats.table.layout import Layout, find_layout, with_key_as_column
from drcli.formats.table.summary import copied_numbers, describe
from drcli.formats.table.writing import (
    Extract,
    TableMatrix,
    rewrite_extract,
    rewrite_whole,
    write_text,
)
from drcli.tensor import Tensor


def read_grid(source: Source, like: Grid | None = None) -> Grid:
    text = source.as_utf8()
    _require_room(text)
    grid = split_text(source.name, memoryview(text.read_bytes()), like)
    return replace(grid, wide_encoding=source.wide_encoding)


def _require_room(text: Source) -> None:
    marks = [mark.encode() for mark in f"\n\r {DELIMITERS}"]
    feeds, returns, blanks, *delimiters = text.estimate_counts(*marks)
    lines = max(feeds, returns, 1)
    width = 1 + round((max(delimiters) if 2 * max(delimiters) > lines else blanks) / lines)
    require_table_room(text.name, lines, width, text.size)


def read(source: Source, selection: Selection) -> Document:
    grid = read_grid(source)
    layout, matrix = find_layout(grid, with_key_as_column(source.name, selection))
    # An output that is named like the input is written like it, whatever the delimiter.
    tabs = source.suffix == ".tsv" or (source.suffix != ".csv" and grid.cells.delimiter == "\t")
    return Document(
        source.name,
        "tsv" if tabs else "csv",
        [TableMatrix(**vars(matrix), layout=layout)],
        describe(layout),
        partial(_rewrite, layout),
    )


class _Widening(io.RawIOBase):
    """Takes UTF-8, and passes it on as UTF-16."""

    def __init__(self, stream: BinaryIO, encoding: str) -> None:
        self._stream, self._encoding = stream, encoding

    def write(self, lines: Any) -> int:
        self._stream.write(str(lines, "utf-8").encode(self._encoding))
        return len(lines)


def _rewrite(layout: Layout, replacement: Replacement, stream: BinaryIO) -> list[str]:
    if encoding := layout.grid.wide_encoding:
        stream = cast(BinaryIO, _Widening(stream, encoding))
    (values,), step = replacement.values, replacement.step
    if replacement.only:
        delimiter = layout.grid.cells.delimiter
        stream.writelines(rewrite_extract(layout, Extract.of_data(layout), values, step, delimiter))
        return []
    rewrite_whole(layout, values, step, stream)
    return copied_numbers(layout)


def write_csv(matrices: Sequence[Tensor], step: Fraction, stream: BinaryIO) -> list[str]:
    return write_text(matrices, step, stream, ",")


def write_tsv(matrices: Sequence[Tensor], step: Fraction, stream: BinaryIO) -> list[str]:
    return write_text(matrices, step, stream, "\t")
