"""Write many draws as they are made: into one file, or each into its own."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain
from typing import Any, BinaryIO

import numpy as np

from drcli.edges import Array, Edges, Values
from drcli.errors import InputError
from drcli.formats import convert, npy, registry
from drcli.formats.compression import split_name
from drcli.formats.document import Document, Matrix, Replacement
from drcli.formats.output import Output, name_beside
from drcli.formats.source import Location
from drcli.formats.writing import Destination

PLACEHOLDER = "{draw}"
MAX_FILES = 100_000
_BATCH_ENTRIES = 2**22

# Given the first draw and how many: for each of a document's matrices, those draws.
Maker = Callable[[int, int], Sequence[Any]]


@dataclass(frozen=True)
class Draws:
    """The draws to write, made on demand."""

    numbers: range
    make: Maker
    step: Fraction
    only: bool = False
    # For a sample: the inclusion probabilities, which a list of units gains as a column.
    probabilities: Callable[[], Values] | None = None

    def batches(self, matrices: Sequence[Matrix]) -> Iterator[tuple[range, Sequence[Any]]]:
        entries = sum(_stored(matrix.values) + 64 for matrix in matrices)
        size = max(_BATCH_ENTRIES // entries, 1)
        for start in range(0, len(self.numbers), size):
            numbers = self.numbers[start : start + size]
            yield numbers, self.make(numbers.start, len(numbers))

    def each(self, matrices: Sequence[Matrix]) -> Iterator[tuple[int, list[Values]]]:
        for numbers, batch in self.batches(matrices):
            for at, number in enumerate(numbers):
                yield number, [drawn[at] for drawn in batch]


@dataclass(frozen=True)
class Destinations:
    """One for each draw, or one for all."""

    all: Sequence[Destination]
    stacked: bool  # the one file has a leading axis or a column for the draws

    @staticmethod
    def plan(
        inputs: Sequence[Location],
        tag: str,
        file: str | None,
        to: str | None,
        *,
        force: bool,
        numbers: range,
        many: bool,
    ) -> "Destinations":
        """As `Destination.plan`, for the first of `inputs`. `many` is set by `--draws`."""
        location = inputs[0]
        if file is None and not location.is_anonymous:
            format = registry.for_option(to) if to is not None else None
            usual = format or registry.for_extension(split_name(location.file)[1].lower())
            if usual and not _stacks(usual) if many else numbers.start:
                suffix = format.extensions[0] if format else None
                file = name_beside(location, f"{tag}.{PLACEHOLDER}", suffix)
        files = [file]
        if file is not None and PLACEHOLDER in file:
            if len(numbers) > MAX_FILES:
                raise InputError(f"that is over {MAX_FILES:,} files; write one npy, h5 or CSV file")
            files, many = [file.replace(PLACEHOLDER, str(number)) for number in numbers], False
        planned = [
            Destination.plan(location, tag, name, to, force=force, others=inputs[1:])
            for name in files
        ]
        if many and planned[0].requested:
            _require_stacking(planned[0].requested, planned[0].output)
        return Destinations(planned, many)

    @property
    def outputs(self) -> list[Output]:
        return [destination.output for destination in self.all]

    @property
    def name(self) -> str:
        first, last = self.all[0].output.name, self.all[-1].output.name
        return first if len(self.all) == 1 else f"{first} to {last}"

    def require_writable(self, document: Document) -> None:
        format = self.all[0].format_for(document)
        if self.stacked:
            _require_stacking(format, self.all[0].output)

    def write(self, document: Document, draws: Draws) -> Sequence[str]:
        """Returns notes for the summary."""
        format, matrices = self.all[0].format_for(document), document.matrices
        if format.is_table:
            tables = registry.load("table.draws:Tables")(document, format.name, draws)
            if self.stacked or tables.lists_units:
                notes: Sequence[str] = tables.write(self.outputs, self.stacked)
                return notes
        if self.stacked:
            with self.all[0].output.open(seekable=format.seeks) as stream:
                write = _write_npy if format.name == "npy" else _write_hdf5
                return write(matrices, draws, stream)
        for destination, (_, values) in zip(self.all, draws.each(matrices), strict=True):
            notes = destination.write(document, Replacement(values, draws.step, draws.only))
        return notes


def _stacks(format: registry.Format) -> bool:
    return format.is_table or format.name in ("npy", "hdf5")


def _require_stacking(format: registry.Format, output: Output) -> None:
    if not _stacks(format):
        raise InputError(
            f"{format.name} holds one draw; put {PLACEHOLDER} in the output's name, as in "
            f"-o 'out.{PLACEHOLDER}{output.suffix or '.' + format.name}', or write npy, h5 or CSV"
        )


def _stored(values: Values) -> int:
    if isinstance(values, np.ndarray):
        return values.size
    return len(values.data) if isinstance(values, Edges) else int(values.nnz) + values.shape[0]


def _dense_parts(drawn: Any) -> Iterator[Array]:
    """A batch in pieces that each have a leading axis."""
    if isinstance(drawn, np.ndarray):
        yield drawn
    else:
        yield from (convert.to_dense(values)[None] for values in drawn)


def _write_npy(matrices: Sequence[Matrix], draws: Draws, stream: BinaryIO) -> list[str]:
    (matrix,) = matrices
    parts = (part for _, (drawn,) in draws.batches(matrices) for part in _dense_parts(drawn))
    first = next(parts)
    dtype = convert.dtype_of(first)
    npy.write_header(dtype, (len(draws.numbers), *first.shape[1:]), stream)
    for part in chain([first], parts):
        npy.write_values(part.astype(dtype, casting="safe", copy=False), stream)
    labelled = matrix.row_labels is not None or matrix.col_labels is not None
    return ["npy holds no labels; the lines are in the input's order"] * labelled


def _write_hdf5(matrices: Sequence[Matrix], draws: Draws, stream: BinaryIO) -> list[str]:
    from drcli.formats.hdf5 import plain
    from drcli.formats.hdf5.files import open_to_write

    with open_to_write(stream) as file:
        for numbers, batch in draws.batches(matrices):
            for matrix, drawn in zip(matrices, batch, strict=True):
                key, at = plain.key_of(matrix), numbers.start - draws.numbers.start
                for part in _dense_parts(drawn):
                    if at == 0:
                        shape = (len(draws.numbers), *part.shape[1:])
                        packed = math.prod(shape) and not convert.is_dense(matrix.values)
                        storage = (
                            {"compression": "gzip", "chunks": _chunks(shape)} if packed else {}
                        )
                        file.create_dataset(key, shape, part.dtype, **storage)
                        file[key].attrs["first_draw"] = numbers.start
                        plain.write_labels(file, matrix)
                    file[key][at : at + len(part)] = part
                    at += len(part)
    return []


def _chunks(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (1, *(min(length, 512) for length in shape[1:]))
