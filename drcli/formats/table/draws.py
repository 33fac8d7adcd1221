"""Tables that gain columns: `draw` in front, and for a list of units what a sample says of each."""

from __future__ import annotations

import codecs
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from drcli.arrays import Array, Coordinates, Values
from drcli.binding.table import Cells, Kind, SplitError
from drcli.errors import InputError
from drcli.formats.convert import is_dense, sole_matrix
from drcli.formats.document import Document
from drcli.formats.draws import Draws
from drcli.formats.output import Output
from drcli.formats.source import Source
from drcli.formats.table.grid import Grid, encode
from drcli.formats.table.layout import Layout
from drcli.formats.table.lists import read_list
from drcli.formats.table.opening import is_workbook
from drcli.formats.table.writing import (
    Extract,
    conversion_notes,
    layout_of,
    rewrite_extract,
    write_text,
)
from drcli.formats.wanted import Wanted
from drcli.resources import require_memory
from drcli.tensor import Tensor

DRAW, SELECTED, PROBABILITY = "draw", "selected", "probability"
_DRAWS_SHEET, _SAMPLE_SHEET = "draws", "sample"
_NAMES_SELECTED = re.compile(rb'[\t;|,]"?%s"?[\t;|,\r\n]' % SELECTED.encode())


def unit_axis(matrix: Tensor) -> int | None:
    """For a table with one weight on each line, which names a unit: the axis of those units."""
    layout, values = layout_of(matrix), matrix.values
    if not layout or len(layout.data_columns) != 1 or not (layout.labels or layout.frame.header):
        return None
    if not isinstance(values, Coordinates):
        return 0
    return next((axis for axis in (0, 1) if values.shape[axis] == len(values.data)), None)


def _header_length(matrix: Tensor) -> int:
    if layout := layout_of(matrix):
        return len(layout.frame.header)
    labelled = matrix.is_labelled
    return int(labelled or not is_dense(matrix.values))


def _by_line(values: Values) -> Array:
    return np.ravel(values.data if isinstance(values, Coordinates) else values)


class Tables:
    """Writes a document's draws in one of the table formats."""

    def __init__(self, document: Document, format: str, draws: Draws) -> None:
        self._matrix = sole_matrix(document.tensors, "a table")
        self._layout = layout = layout_of(self._matrix)
        self._format, self._draws = format, draws
        self._delimiter = "\t" if format == "tsv" else ","
        if layout and format == document.format and layout.grid.cells.delimiter != " ":
            self._delimiter = layout.grid.cells.delimiter
        self._mark = self._delimiter.encode()
        self._decimal = layout.grid.cells.decimal if layout else "."
        is_list = unit_axis(self._matrix) is not None
        self.lists_units = is_list and draws.probabilities is not None and not draws.only

    def write(self, outputs: Sequence[Output], stacked: bool) -> list[str]:
        """All draws to the one output if `stacked`, else one to each."""
        each = self._draws.each([self._matrix])
        if stacked:
            self._save(outputs[0], self._stack(each), _DRAWS_SHEET)
        else:
            for output, (_, (values,)) in zip(outputs, each, strict=True):
                self._save(output, [self._join(self._lines(values))], _SAMPLE_SHEET)
        layout = self._layout
        if layout is None:
            return []
        if not self.lists_units:
            if self._draws.only or not conversion_notes(layout, self._extract(layout)):
                return []
            return ["titles, notes and other columns are left out of a table of draws"]
        kept = len(layout.frame.header) + len(layout.data_rows)
        left_out = len(layout.grid.filled_lines) > kept
        return ["titles, notes and lines that are no units are left out"] * bool(left_out)

    def _save(self, output: Output, text: Iterable[bytes], title: str) -> None:
        with output.open(seekable=self._format == "xlsx") as stream:
            if self._format != "xlsx":
                stream.write(self._layout.grid.byte_order_mark if self._layout else b"")
                stream.writelines(text)
                return
            from drcli.formats.table.workbook import save_grid

            cells = Cells(memoryview(b"".join(text)), ",", self._decimal)
            save_grid(Grid(output.name, cells), title, stream)

    def _stack(self, each: Iterator[tuple[int, list[Values]]]) -> Iterator[bytes]:
        top = _header_length(self._matrix) or self.lists_units
        for number, (values,) in each:
            lines = self._lines(values)
            if number == self._draws.numbers.start:
                header = lines[:top] or [self._numbered_header()]
                yield self._join([DRAW.encode() + self._mark + header[0]])
                yield self._join(header[1:], self._mark)
            yield self._join(lines[top:], b"%d%s" % (number, self._mark))

    @staticmethod
    def _join(lines: Sequence[bytes], prefix: bytes = b"") -> bytes:
        return prefix + (b"\n" + prefix).join(lines) + b"\n" if lines else b""

    def _numbered_header(self) -> bytes:
        width = (*self._matrix.values.shape, 1, 1)[1]
        width = len(self._extract(self._layout).columns) if self._layout else width
        return self._mark.join(b"%d" % column for column in range(width))

    def _extract(self, layout: Layout) -> Extract:
        return Extract.of_data(layout) if self._draws.only else Extract.with_totals(layout)

    def _lines(self, values: Values) -> list[bytes]:
        """One draw's table, header and all, without line ends."""
        layout, step = self._layout, self._draws.step
        if self.lists_units:
            header, starts, ends = self._units
            counts = _by_line(values).tolist()
            return header + [b"%s%d%s" % line for line in zip(starts, counts, ends, strict=True)]
        if layout is None:
            stream = io.BytesIO()
            write_text([replace(self._matrix, values=values)], step, stream, self._delimiter)
            return self._split(stream.getvalue(), None)
        extract = self._extract(layout)
        _, *parts = rewrite_extract(layout, extract, values, step, self._delimiter)
        lines = self._split(b"".join(parts), layout)
        if layout.frame.shift == 1 and self._delimiter == layout.grid.cells.delimiter:
            lines[0] = self._mark + lines[0]
        return lines

    def _split(self, text: bytes, layout: Layout | None) -> list[bytes]:
        if b'"' not in text or (layout and not layout.grid.cells.span_lines):
            return text.splitlines()
        starts = Cells(memoryview(text), self._delimiter, ".").line_starts.tolist()
        return [text[start:end].rstrip(b"\r\n") for start, end in pairwise(starts)]

    @cached_property
    def _units(self) -> tuple[list[bytes], list[bytes], list[bytes]]:
        """The header, and what comes before and after `selected` on each unit's line."""
        layout, mark = self._layout, self._mark
        assert layout and self._draws.probabilities
        frame, cells = layout.frame, layout.grid.cells
        for name in {SELECTED, PROBABILITY} & set(frame.names):
            cure = "rename it, or add --only for the labels and 0 or 1 alone"
            raise layout.grid.error(f"the table has a column named {name} already; {cure}")
        top, lines = (
            len(frame.header),
            np.r_[np.array(frame.header, int), frame.body[layout.data_rows]],
        )
        everything, nothing = np.arange(layout.grid.width), np.zeros((len(lines), 0))
        parts = cells.rewrite(lines, everything, lines[:0], nothing, self._delimiter, 0)
        texts, counts = self._split(b"".join(parts), layout), cells.counts[lines]
        if frame.shift == 1:
            texts[0], counts[0] = mark + texts[0], counts[0] + 1
        width = int(counts.max())
        starts = [
            text + mark * (width + 1 - n) for text, n in zip(texts, counts.tolist(), strict=True)
        ]
        header = starts[:top] or [b"".join(encode(frame.title(c)) + mark for c in range(width))]
        header = [line + mark for line in header[:-1]] + [
            header[-1] + mark.join((SELECTED.encode(), PROBABILITY.encode()))
        ]
        form = '"{}"' if self._decimal == self._delimiter else "{}"
        ends = [
            mark + form.format(chance).replace(".", self._decimal).encode()
            for chance in _by_line(self._draws.probabilities()).tolist()
        ]
        return header, starts[top:], ends


def split_draws(source: Source, original: Tensor) -> list[tuple[int, Source]] | None:
    """Each draw as a table of its own, or None if there is no column of draws."""
    text, layout = _text_with_draws(source), layout_of(original)
    opening = re.match(rb'"?draw"?([\t;|,])("?draw\b)?', text)
    own = layout is not None and layout.frame.names[0] == DRAW
    if not opening or (own and not opening[2]):
        return None
    try:
        cells = Cells(memoryview(text), opening[1].decode(), ".", source.name)
    except SplitError as error:
        raise InputError(f"{source.name}: a line {error}") from None
    lines = np.flatnonzero(cells.kinds.any(axis=1))
    numbered = cells.kinds[lines, 0] == Kind.INTEGER
    top = int(numbered.argmax())
    if not top or not numbered[top:].all():
        line = lines[top + numbered[top:].argmin()]
        raise InputError(f"{source.name}: line {line + 1} lacks the number of its draw; add it")
    starts, numbers = cells.line_starts, cells.values[lines[top:], 0]
    del cells

    def without_draws(some: Array) -> bytes:
        spans = zip(starts[some].tolist(), starts[some + 1].tolist(), strict=True)
        return b"".join(
            text[a:b].partition(opening[1])[2].rstrip(b"\r\n") + b"\n" for a, b in spans
        )

    has_header = _header_length(original) or _NAMES_SELECTED.search(without_draws(lines[:1]))
    header = without_draws(lines[:top]) if has_header else b""
    order = np.argsort(numbers, kind="stable")
    draws = np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1)
    require_memory(len(text) + 200 * max(map(len, draws)), source.name)
    parts = []
    for own_lines in sorted(draws, key=lambda own_lines: own_lines[0]):
        number, table = int(numbers[own_lines[0]]), without_draws(lines[top + own_lines])
        parts.append((number, Source(f"{source.name} (draw {number})", header + table)))
    return parts


def _text_with_draws(source: Source) -> bytes:
    """Empty where a glance shows that there are none."""
    head = source.head().removeprefix(codecs.BOM_UTF8)
    if is_workbook(source):
        from drcli.formats.table import workbook

        if _DRAWS_SHEET in workbook.sheet_titles(source):
            return bytes(workbook.read_grid(source, _DRAWS_SHEET)[0].cells.text)
    elif head.lstrip(b'"').startswith(DRAW.encode()):
        return source.read_bytes().removeprefix(codecs.BOM_UTF8)
    return b""


def read_selected(source: Source, original: Tensor) -> Values | None:
    """The column `selected` of a list of units, or None if this is no such list."""
    axis, layout, values = unit_axis(original), layout_of(original), original.values
    if axis is None or layout is None or SELECTED in layout.frame.names:
        return None
    if is_workbook(source):
        from drcli.formats.table.workbook import sheet_titles

        if _SAMPLE_SHEET not in sheet_titles(source):
            return None
    elif not _NAMES_SELECTED.search(source.head()):
        return None
    labels = (*original.labels, None, None)[axis]
    wanted = Wanted("unit", values.shape[axis], labels, numbers=True)
    selected = read_list(source, SELECTED, wanted)[0]
    if isinstance(values, Coordinates):
        return replace(values, data=selected[values.coords[axis], 0])
    return selected
