"""Write one result for each sample: lines of text, or an array in a binary format."""

import csv
import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain

import numpy as np

from drcli.arrays import Array
from drcli.errors import InputError
from drcli.formats import npy, registry
from drcli.formats.output import Output
from drcli.tensor import Tensor

_DELIMITERS = {"csv": ",", "txt": ",", "tsv": "\t"}
_ARRAY_FORMATS = {"npy": "npy", "npz": "npz", "h5": "hdf5", "hdf5": "hdf5"}
FORMATS = (*_DELIMITERS, *_ARRAY_FORMATS)
_BLOCK_VALUES = 1 << 14
_TEXT_BYTES = 300 * _BLOCK_VALUES  # as Python's lists and as text


@dataclass(frozen=True)
class Results:
    output: Output
    format: str

    @staticmethod
    def plan(output: Output, to: str | None) -> "Results":
        """Text, unless the extension or `--to` says otherwise."""
        asked, implied = (to or "").lower().lstrip("."), output.suffix.lstrip(".")
        if implied not in FORMATS and not registry.for_extension(output.suffix):
            implied = ""
        if asked and implied and asked != implied:
            raise InputError(f"--to {to} contradicts the name {output.file}; leave one of them out")
        format = asked or implied or "csv"
        if format not in FORMATS:
            raise InputError(f"cannot write this result as {format}; use {', '.join(FORMATS)}")
        if output.is_terminal and format not in _DELIMITERS:
            raise InputError(f"{format} is not for a terminal; redirect it, or name a file with -o")
        return Results(output, format)

    @property
    def is_text(self) -> bool:
        return self.format in _DELIMITERS

    def holding_bytes(self, count: int, row_bytes: int) -> int:
        """Text and npy are written as the blocks come; other formats need the whole array."""
        return _TEXT_BYTES if self.is_text else 3 * count * row_bytes * (self.format != "npy")

    def write(
        self, key: str, blocks: Iterable[Array], count: int, header: Sequence[object] | None = None
    ) -> None:
        """The blocks have `count` rows together."""
        blocks = iter(blocks)
        first = next(blocks)  # before anything is written, since it may fail
        blocks = chain([first], blocks)
        if self.is_text:
            self._write_text(blocks, header)
        elif self.format == "npy":
            with self.output.open() as stream:
                npy.write_header(first.dtype, (count, *first.shape[1:]), stream)
                for block in blocks:
                    npy.write_values(block, stream)
        else:
            self._write_container(key, np.concatenate(list(blocks)))

    def _write_container(self, key: str, values: Array) -> None:
        format = registry.named(_ARRAY_FORMATS[self.format])
        if format.name == "hdf5" and values.dtype.kind == "U":
            values = np.strings.encode(values, "utf-8")
        assert format.writer
        with self.output.open(seekable=format.seeks) as stream:
            registry.load(format.writer)([Tensor(values, key)], Fraction(1), stream)

    def _write_text(self, blocks: Iterable[Array], header: Sequence[object] | None) -> None:
        with self.output.open() as stream:
            if header is not None:
                stream.write(self._lines([header]))
            for block in blocks:
                rows = block.reshape(len(block), -1)
                step = max(_BLOCK_VALUES // rows.shape[1], 1)
                for first in range(0, len(rows), step):
                    stream.write(self._lines(rows[first : first + step].tolist()))

    def _lines(self, rows: Sequence[Sequence[object]]) -> bytes:
        text = io.StringIO()
        csv.writer(text, delimiter=_DELIMITERS[self.format], lineterminator="\n").writerows(rows)
        return text.getvalue().encode(errors="surrogateescape")
