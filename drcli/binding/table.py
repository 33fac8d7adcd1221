"""Split delimited text into cells, and write lines of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from drcli._native import ffi, lib
from drcli.arrays import Array
from drcli.binding.job import pointer
from drcli.resources import require_memory

CELLS_PER_CHUNK = 1 << 17
BYTES_PER_CELL = 13
MAX_DECIMALS = 22
# Lines of very unequal length make a rectangle of cells far larger than the text.
MAX_CELLS_PER_BYTE = 16
ALWAYS_ALLOWED_CELLS = 1 << 22


class Kind:
    """What a cell holds; native/table/api.h describes each. NONFINITE and above are numbers."""

    EMPTY: int = lib.DR_CELL_EMPTY
    MISSING: int = lib.DR_CELL_MISSING
    TEXT: int = lib.DR_CELL_TEXT
    FOREIGN: int = lib.DR_CELL_FOREIGN
    NONFINITE: int = lib.DR_CELL_NONFINITE
    INTEGER: int = lib.DR_CELL_INTEGER
    CODE: int = lib.DR_CELL_CODE
    PLAIN: int = lib.DR_CELL_PLAIN
    MARKED: int = lib.DR_CELL_MARKED
    TWOFOLD: int = lib.DR_CELL_TWOFOLD


class SplitError(ValueError):
    """The text cannot be split into cells; the trouble starts `offset` bytes in."""

    def __init__(self, offset: int, problem: str) -> None:
        super().__init__(problem)
        self.offset = offset


class Cells:
    """A text's cells as a rectangle, lines × width, in which short lines end in empty cells."""

    def __init__(self, text: memoryview, delimiter: str, decimal: str, name: str = "input") -> None:
        self.text, self.delimiter, self.decimal = text, delimiter, decimal
        self._buffer = ffi.from_buffer(text)
        self._table = table = ffi.new("dr_table *")
        table.text, table.size = self._buffer, len(text)
        table.delimiter, table.decimal = delimiter.encode(), decimal.encode()
        offset = lib.dr_table_measure(table)
        if offset >= 0:
            raise SplitError(offset, "opens a quote that is not closed; close it or remove it")
        shape = (table.lines, table.width)
        self.span_lines = bool(table.cells_span_lines)
        if table.lines * table.width > MAX_CELLS_PER_BYTE * len(text) + ALWAYS_ALLOWED_CELLS:
            raise SplitError(0, f"and most others are far shorter than one of {table.width} cells")
        what = f"{name}: a table of {table.lines:,} × {table.width:,} cells"
        require_memory(BYTES_PER_CELL * table.lines * table.width, what)
        self.line_starts = np.empty(table.lines + 1, np.int64)
        self.counts = np.empty(table.lines, np.int32)
        self._ends = np.empty(shape, np.uint32)
        self.kinds = np.empty(shape, np.uint8)
        self.values = np.empty(shape, np.float64)
        table.line_starts = pointer(self.line_starts, "int64_t")
        table.cell_counts = pointer(self.counts, "int32_t")
        table.cell_ends = pointer(self._ends, "uint32_t")
        self._scan()

    def read_numbers(self, decimal: str) -> None:
        """Take the cells to have this decimal mark."""
        if decimal != self.decimal:
            self.decimal, self._table.decimal = decimal, decimal.encode()
            self._scan()

    def _scan(self) -> None:
        kinds, values = pointer(self.kinds, "uint8_t"), pointer(self.values, "double")
        lib.dr_table_scan(self._table, kinds, values)

    def raw(self, lines: Array, columns: Array) -> list[bytes]:
        """Cells as written, one for each pair of a line and a column."""
        starts = self.line_starts[lines]
        begins = starts + np.where(columns > 0, self._ends[lines, columns - 1] + 1, 0)
        ends = starts + self._ends[lines, columns]
        return [bytes(self.text[a:b]) for a, b in zip(begins.tolist(), ends.tolist(), strict=True)]

    def count_kinds(self, lines: Array) -> Array:
        """How many cells of each kind the lines hold: columns × kinds."""
        lines = np.ascontiguousarray(lines, np.int64)
        counts = np.zeros((self.kinds.shape[1], lib.DR_CELL_KINDS), np.int64)
        kinds = pointer(self.kinds, "uint8_t")
        lib.dr_table_count_kinds(self._table, kinds, _int64s(lines), len(lines), _int64s(counts))
        return counts

    def find_kinds(self, columns: Array) -> Array:
        """For every line, a set of bits: bit k says that one of the columns is of kind k there."""
        columns = np.ascontiguousarray(columns, np.int64)
        found = np.empty(len(self.kinds), np.uint16)
        kinds, out = pointer(self.kinds, "uint8_t"), pointer(found, "uint16_t")
        lib.dr_table_find_kinds(self._table, kinds, _int64s(columns), len(columns), out)
        return found

    def encode(self, column: int, lines: Array) -> tuple[Array, Array]:
        """Number a column's distinct texts: each line's number, and each number's first line."""
        lines = np.ascontiguousarray(lines, np.int64)
        codes, firsts = np.empty_like(lines), np.empty_like(lines)
        count = lib.dr_table_encode(
            self._table, column, _int64s(lines), len(lines), _int64s(codes), _int64s(firsts)
        )
        if count < 0:
            raise MemoryError("out of memory")
        return codes, firsts[:count].copy()

    def rewrite(
        self,
        lines: Array,
        kept: Array,
        columns: Array,
        values: Array,
        delimiter: str,
        decimals: int,
    ) -> Iterator[memoryview]:
        """The `kept` columns of `lines`, with `values` in `columns` wherever they are not NaN.

        `values` has a row for each of `lines`.
        """
        width = self.kinds.shape[1]
        slots = np.full(width, -1, np.int64)
        slots[columns] = np.arange(len(columns))
        is_kept = np.zeros(width, np.uint8)
        is_kept[kept] = 1
        for chunk in _chunks(len(lines), width):
            some = np.ascontiguousarray(lines[chunk], np.int64)
            numbers = np.ascontiguousarray(values[chunk], np.float64)
            copied = int((self.line_starts[some + 1] - self.line_starts[some]).sum())
            out = np.empty(4 * copied + numbers.size * lib.DR_TABLE_NUMBER_BYTES, np.uint8)
            size = lib.dr_table_rewrite(
                self._table,
                _int64s(some),
                len(some),
                pointer(is_kept, "uint8_t"),
                _int64s(slots),
                pointer(numbers, "double"),
                len(columns),
                delimiter.encode(),
                min(decimals, MAX_DECIMALS),
                pointer(out, "char"),
            )
            yield out.data[:size]


@dataclass(frozen=True)
class LabelColumn:
    """Line i opens with `cells[codes[i]]`, or without `cells` with the number `codes[i]`."""

    codes: Array
    cells: Sequence[bytes] | None = None


def format_lines(
    labels: Sequence[LabelColumn], values: Array, delimiter: str, decimals: int
) -> Iterator[memoryview]:
    """Fresh lines of text, one for each row of `values`."""
    columns = ffi.new("dr_table_labels[]", len(labels))
    texts = [ffi.from_buffer(b"".join(label.cells or ())) for label in labels]
    sizes = [np.fromiter(map(len, label.cells or ()), np.int64) for label in labels]
    offsets = [np.concatenate([[0], np.cumsum(size)]) for size in sizes]
    for chunk in _chunks(len(values), values.shape[1] + len(labels)):
        numbers = np.ascontiguousarray(values[chunk], np.float64)
        codes = [np.ascontiguousarray(label.codes[chunk], np.int64) for label in labels]
        room = len(numbers) * (values.shape[1] + len(labels) + 1) * lib.DR_TABLE_NUMBER_BYTES
        for i, label in enumerate(labels):
            columns[i].codes = _int64s(codes[i])
            if label.cells is not None:
                columns[i].text, columns[i].offsets = texts[i], _int64s(offsets[i])
                room += int(sizes[i][codes[i]].sum())
        out = np.empty(room, np.uint8)
        size = lib.dr_table_format(
            columns,
            len(labels),
            pointer(numbers, "double"),
            *numbers.shape,
            delimiter.encode(),
            min(decimals, MAX_DECIMALS),
            pointer(out, "char"),
        )
        yield out.data[:size]


def _int64s(array: Array) -> Any:
    return pointer(array, "int64_t")


def _chunks(lines: int, width: int) -> Iterator[slice]:
    size = max(1, CELLS_PER_CHUNK // max(1, width))
    return (slice(first, first + size) for first in range(0, lines, size))
