"""Split delimited text into cells, and write lines of it.

No library serves: all but the changed numbers must come back byte for byte, and pandas and DuckDB
lose the label NA and leading zeros.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from drcli._native import ffi, lib
from drcli.arrays import Array
from drcli.binding.job import pointer, run
from drcli.resources import require_memory
from drcli.table import MAX_DECIMALS, Kind, Part, Positions, Texts, as_printed

BYTES_PER_CELL, BYTES_PER_LINE = 9, 12
UNCHANGED = np.inf  # as a cell's new value
CHUNK_BYTES = 1 << 20
_CELLS_WRITTEN_AT_ONCE = 1 << 17
_BRIEF_BYTES = 1 << 22  # less than this is `brief` work for job.run
# Lines of very unequal length make a rectangle of cells far larger than the text.
_MAX_CELLS_PER_BYTE = 16
_ALWAYS_ALLOWED_CELLS = 1 << 22
_MAX_LINES = 2**31 - 1


def decode(text: bytes | memoryview) -> str:
    """Bytes that are not UTF-8 survive, so `encode` gives any code page's text back."""
    return str(text, "utf-8", "surrogateescape")


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


class SplitError(ValueError):
    """The text cannot be split into cells; the trouble starts `offset` bytes in."""

    def __init__(self, offset: int, problem: str) -> None:
        super().__init__(problem)
        self.offset = offset


class Cells:
    """A text's cells as a rectangle, lines × width, in which short lines end in blank cells.

    `by_column` keeps each column together in memory, and not each line.
    """

    def __init__(
        self,
        text: memoryview,
        delimiter: str,
        decimal: str,
        *,
        name: str = "input",
        threads: int = 1,
        by_column: bool = False,
    ) -> None:
        self.text, self.delimiter, self.threads = text, delimiter, threads
        self._buffer = ffi.from_buffer(text)
        self._chunks = ffi.new("dr_cells_chunk[]", len(text) // CHUNK_BYTES + 1)
        self.native = cells = ffi.new("dr_cells *")
        cells.text, cells.size, cells.delimiter = self._buffer, len(text), delimiter.encode()
        cells.chunks, cells.chunk_count = self._chunks, len(self._chunks)
        self._run(lib.dr_cells_measure)
        if cells.fault >= 0:
            raise SplitError(cells.fault, "opens a quote that is not closed; close it or remove it")
        lines, width = self.shape = (cells.lines, cells.width)
        if lines * width > _MAX_CELLS_PER_BYTE * len(text) + _ALWAYS_ALLOWED_CELLS:
            raise SplitError(0, f"and most others are far shorter than one of {width} cells")
        if lines > _MAX_LINES:
            raise SplitError(0, f"is one of more than {_MAX_LINES:,}; split the file")
        what = f"{name}: a table of {lines:,} × {width:,} cells"
        require_memory(lines * (BYTES_PER_CELL * width + BYTES_PER_LINE), what)
        self._allocate(by_column)
        self.read_numbers(decimal)

    def _allocate(self, by_column: bool) -> None:
        cells, (lines, width) = self.native, self.shape
        # Columns a power of two apart would all compete for one set of the cache.
        padded = lines + (72 - lines) % 128 if by_column else lines
        order: Any = "F" if by_column else "C"
        self.kinds = np.empty((padded, width), np.uint8, order)[:lines]
        self.values = np.empty((padded, width), np.float64, order)[:lines]
        cells.line_stride, cells.column_stride = (1, padded) if by_column else (width, 1)
        self.line_starts = np.empty(lines + 1, np.int64)
        self.counts = np.empty(lines, np.int32)  # of the cells in each line
        cells.kinds, cells.values = pointer(self.kinds, "uint8_t"), pointer(self.values, "double")
        cells.line_starts = _int64s(self.line_starts)
        cells.cell_counts = pointer(self.counts, "int32_t")

    def _run(self, function: Any, *arguments: Any, brief: bool = False) -> None:
        brief = brief or len(self.text) < _BRIEF_BYTES
        run(function, self.native, *arguments, threads=self.threads, brief=brief)

    def read_numbers(self, decimal: str) -> None:
        """Take the cells to have this decimal mark."""
        if decimal.encode() != self.native.decimal:
            self.decimal, self.native.decimal = decimal, decimal.encode()
            self._run(lib.dr_cells_scan)
            self.evidence = self.native.evidence  # see dr_cells_evidence

    def raw(self, lines: ArrayLike, columns: ArrayLike, *, core: bool = False) -> list[bytes]:
        """One cell for each pair of a line and a column: as written, or its `core` alone.

        The core is the cell without the blanks and quotes around it.
        """
        pairs = np.broadcast_arrays(np.array(lines, np.int64, ndmin=1), np.array(columns, np.int64))
        lines, columns = (np.array(part, order="C") for part in pairs)
        ends = np.zeros(len(lines) + 1, np.int64)
        cells = (self.native, _int64s(lines), _int64s(columns), len(lines), core)
        lib.dr_cells_copy(*cells, ffi.NULL, _int64s(ends) + 1)
        copied = bytearray(int(ends[-1]))
        lib.dr_cells_copy(*cells, ffi.from_buffer(copied), _int64s(ends) + 1)
        text, cuts = bytes(copied), ends.tolist()
        return [text[begin:end] for begin, end in pairwise(cuts)]

    def texts(self, lines: ArrayLike, columns: ArrayLike) -> list[str]:
        return [decode(cell).replace('""', '"') for cell in self.raw(lines, columns, core=True)]

    def count_kinds(self, lines: Array) -> Array:
        """How many cells of each kind the rising lines hold: columns × kinds."""
        counts = np.zeros((self.shape[1], len(Kind)), np.int64)
        self._run(lib.dr_cells_count_kinds, _lines(lines), _int64s(counts), brief=True)
        return counts

    def encode(self, lines: Array, columns: Positions) -> list[tuple[Array, Array]]:
        """Number each column's distinct texts: each line's code, and each code's first line."""
        chosen = np.array(columns, np.int64)
        codes, firsts = (np.empty((len(chosen), len(lines)), np.int32) for _ in range(2))
        distinct = np.empty(len(chosen), np.int64)
        results = (pointer(codes, "int32_t"), pointer(firsts, "int32_t"), _int64s(distinct))
        arguments = (_lines(lines), _int64s(chosen), len(chosen), *results)
        self._run(lib.dr_cells_encode, *arguments, brief=codes.size < _BRIEF_BYTES)
        return [(codes[at], lines[firsts[at, :count]]) for at, count in enumerate(distinct)]

    def decimals(self, lines: Array, columns: Positions) -> Array:
        chosen = np.array(columns, np.int64)
        found = np.empty((len(lines), len(chosen)), np.uint8)
        out = pointer(found, "uint8_t")
        lib.dr_cells_decimals(self.native, _lines(lines), _int64s(chosen), len(chosen), out)
        return found


def read_texts(texts: Sequence[str], decimal: str = ".") -> Cells:
    """Texts from anywhere as one column of cells, to tell the numbers and marks among them."""
    escaped = [text.replace('"', '""') for text in texts] if '"' in "".join(texts) else texts
    lines = '"' + '"\n"'.join(escaped) + '"\n' if texts else "\n"
    return Cells(memoryview(lines.encode(errors="replace")), "\t", decimal)


class LineWriter:
    """Writes lines of `parts`, whose texts are quoted already. See dr_cells_output."""

    def __init__(self, parts: Sequence[Part], delimiter: str, decimal: str, leading: int = 0):
        self._parts, self._width = parts, 0
        self._fields = ffi.new("dr_cells_field[]", len(parts))
        self._output = output = ffi.new("dr_cells_output *")
        output.delimiter, output.decimal = delimiter.encode(), decimal.encode()
        output.fields, output.field_count, output.leading = self._fields, len(parts), leading
        self._sizes: dict[int, Array] = {}
        self._alive: list[object] = []  # what the C structures point to
        for at, (field, part) in enumerate(zip(self._fields, parts, strict=True)):
            if isinstance(part, Texts):
                cells = [*map(encode, part.levels)]
                self._sizes[at] = np.fromiter(map(len, cells), np.int64)
                text, offsets = ffi.from_buffer(b"".join(cells)), np.r_[0, self._sizes[at].cumsum()]
                self._alive += [text, offsets]
                field.width, field.text, field.offsets = 1, text, _int64s(offsets)
            else:
                field.width, field.decimals = len(part.names), min(part.decimals, MAX_DECIMALS)
            self._width += field.width

    def copy_from(self, cells: Cells, kept: Positions, changed: Array, decimals: Array) -> None:
        """Write the `kept` columns of old lines too, the `changed` with these decimals."""
        is_kept, slots = np.zeros(cells.shape[1], np.uint8), np.full(cells.shape[1], -1, np.int64)
        is_kept[kept], slots[changed] = 1, np.arange(len(changed))
        decimals = np.minimum(decimals, MAX_DECIMALS).astype(np.uint8)
        self._alive += [is_kept, slots, decimals]
        self._cells, self._width, output = cells, self._width + cells.shape[1], self._output
        output.cells, output.slots, output.value_width = cells.native, _int64s(slots), len(changed)
        output.kept, output.decimals = pointer(is_kept, "uint8_t"), pointer(decimals, "uint8_t")

    def chunks(self, height: int) -> Iterator[slice]:
        size = max(1, _CELLS_WRITTEN_AT_ONCE // max(1, self._width))
        return (slice(first, min(first + size, height)) for first in range(0, height, size))

    def old_lines(self, rows: slice, lines: Array, values: Array) -> memoryview:
        """Write `lines` again, with `values` in the changed columns.

        If `lines` has one entry more than `values` has rows, the lines between them are copied too.
        """
        lines, values = np.ascontiguousarray(lines, np.int64), np.ascontiguousarray(values, float)
        output, starts = self._output, self._cells.line_starts
        output.lines, output.values = _int64s(lines), pointer(values, "double")
        output.copies_gaps = len(lines) > len(values)
        ends = lines[1:] if output.copies_gaps else lines + 1
        return self.lines(rows, int((starts[ends] - starts[lines[: len(values)]]).sum()))

    def lines(self, rows: slice, copied_bytes: int = 0) -> memoryview:
        count = self._output.count = rows.stop - rows.start
        room = copied_bytes + count * (self._width + 1) * lib.DR_CELLS_NUMBER_BYTES
        alive = []
        for at, (field, part) in enumerate(zip(self._fields, self._parts, strict=True)):
            if isinstance(part, Texts):
                alive.append(np.ascontiguousarray(part.codes[rows], np.int32))
                field.codes = pointer(alive[-1], "int32_t")
                room += int(self._sizes[at][alive[-1]].sum())
            elif part.values.dtype.kind in "biu" and not part.decimals:
                alive.append(part.values[rows].astype(np.int64, order="C"))
                field.integers = _int64s(alive[-1])
                field.is_unsigned = part.values.dtype.kind == "u"
            else:
                alive.append(np.ascontiguousarray(as_printed(part.values[rows])))
                field.values = pointer(alive[-1], "double")
        out = np.empty(room, np.uint8)
        return out.data[: lib.dr_cells_write(self._output, pointer(out, "char"))]


def _int64s(array: Array) -> Any:
    return pointer(array, "int64_t")


def _lines(rising: Array) -> Any:
    """The caller keeps `rising` alive."""
    assert rising.dtype == np.int64 and rising.flags.c_contiguous
    lines = ffi.new("dr_cells_lines *", {"list": _int64s(rising), "count": len(rising)})
    if len(rising) and rising[-1] - rising[0] + 1 == len(rising):
        lines.list, lines.first = ffi.NULL, rising[0]
    return lines
