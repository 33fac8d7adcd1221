"""Write one result for each sample: lines of text, a table, or an array in a binary format."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain

import numpy as np

from drcli.arrays import Array
from drcli.errors import InputError
from drcli.formats import npy, registry
from drcli.formats.output import Output
from drcli.table import Edit, MemoryTable, Numbers, Part, Texts, inert
from drcli.tensor import Tensor

_DELIMITERS = {"csv": ",", "txt": ",", "tsv": "\t"}
_ARRAY_FORMATS = {"npy": "npy", "npz": "npz", "h5": "hdf5", "hdf5": "hdf5"}
TABLE_FORMATS = (*_DELIMITERS, "xlsx", "parquet")
FORMATS = (*TABLE_FORMATS, *_ARRAY_FORMATS)
_BLOCK_VALUES = 1 << 14
_TEXT_BYTES = 300 * _BLOCK_VALUES  # as Python's lists and as text


@dataclass(frozen=True)
class Results:
    output: Output
    format: str

    @staticmethod
    def plan(output: Output, to: str | None, formats: Sequence[str] = FORMATS) -> "Results":
        """Text, unless the extension or `--to` says otherwise."""
        asked, implied = (to or "").lower().lstrip("."), output.suffix.lstrip(".")
        if implied not in FORMATS and not registry.for_extension(output.suffix):
            implied = ""
        if asked and implied and asked != implied:
            raise InputError(f"--to {to} contradicts the name {output.file}; leave one of them out")
        format = asked or implied or "csv"
        if format not in formats:
            raise InputError(f"cannot write this result as {format}; use {', '.join(formats)}")
        if output.is_terminal and format not in _DELIMITERS:
            raise InputError(f"{format} is not for a terminal; redirect it, or name a file with -o")
        return Results(output, format)

    @property
    def is_text(self) -> bool:
        return self.format in _DELIMITERS

    def holding_bytes(self, count: int, row_bytes: int) -> int:
        """Text and npy are written as the blocks come; other formats need the whole array."""
        if self.is_text or self.format == "npy":
            return _TEXT_BYTES
        return (3 if self.format in _ARRAY_FORMATS else 8) * count * row_bytes

    def write(
        self,
        key: str,
        blocks: Iterable[Array],
        count: int,
        *,
        header: Sequence[object] | None = None,
        classes: Array | None = None,
    ) -> None:
        """The blocks have `count` rows together. With `classes`, they hold positions among them."""
        blocks = iter(blocks)
        first = next(blocks)  # before anything is written, since it may fail
        blocks = chain([first], blocks)
        if self.is_text:
            self._write_text(blocks, header, classes)
        elif self.format in TABLE_FORMATS:
            values = np.concatenate(list(blocks))
            if classes is not None and classes.dtype.kind in "Ub":
                self.write_table([Texts(key, values, [str(name) for name in classes])])
            else:
                values = values if classes is None else classes[values]
                names = [str(name) for name in header or [key]]
                self.write_table([Numbers(names, values.reshape(count, -1))])
        elif classes is None:
            self._write_array(key, blocks, first.dtype, (count, *first.shape[1:]))
        else:
            self._write_array(key, (classes[block] for block in blocks), classes.dtype, (count,))

    def write_table(self, parts: Sequence[Part]) -> None:
        from drcli.formats.table.output import write_table

        format = "csv" if self.format == "txt" else self.format
        with self.output.open(seekable=not self.is_text) as stream:
            write_table(MemoryTable(self.output.name, parts), Edit(), format, stream)

    def _write_array(
        self, key: str, blocks: Iterator[Array], dtype: np.dtype, shape: tuple[int, ...]
    ) -> None:
        if self.format == "npy":
            with self.output.open() as stream:
                npy.write_header(dtype, shape, stream)
                for block in blocks:
                    npy.write_values(block, stream)
            return
        format, values = registry.named(_ARRAY_FORMATS[self.format]), np.concatenate(list(blocks))
        if format.name == "hdf5" and values.dtype.kind == "U":
            values = np.strings.encode(values, "utf-8")
        assert format.writer
        with self.output.open(seekable=format.seeks) as stream:
            registry.load(format.writer)([Tensor(values, key)], Fraction(1), stream)

    def _write_text(
        self, blocks: Iterable[Array], header: Sequence[object] | None, classes: Array | None
    ) -> None:
        lines = [self._lines([[inert(str(name))]]) for name in (() if classes is None else classes)]
        with self.output.open() as stream:
            if header is not None:
                stream.write(self._lines([[inert(str(name)) for name in header]]))
            for block in blocks:
                rows = block.reshape(len(block), -1)
                step = max(_BLOCK_VALUES // rows.shape[1], 1)
                for first in range(0, len(rows), step):
                    part = slice(first, first + step)
                    if lines:
                        stream.writelines(map(lines.__getitem__, block[part].tolist()))
                    else:
                        stream.write(self._lines(rows[part].tolist()))

    def _lines(self, rows: Sequence[Sequence[object]]) -> bytes:
        text = io.StringIO()
        csv.writer(text, delimiter=_DELIMITERS[self.format], lineterminator="\n").writerows(rows)
        return text.getvalue().encode(errors="surrogateescape")
