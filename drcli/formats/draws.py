"""Write many draws as they are made: into one file, or each into its own."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from typing import Any, BinaryIO

import numpy as np

from drcli.arrays import Array, Values
from drcli.errors import InputError
from drcli.formats import convert, npy, registry
from drcli.formats.compression import split_name
from drcli.formats.document import Document, Replacement
from drcli.formats.output import Output, name_beside
from drcli.formats.source import Location
from drcli.formats.writing import Destination
from drcli.tensor import Tensor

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

    def batches(self, matrices: Sequence[Tensor]) -> Iterator[tuple[range, Sequence[Any]]]:
        entries = sum(_stored(matrix.values) + 64 for matrix in matrices)
        size = max(_BATCH_ENTRIES // entries, 1)
        for start in range(0, len(self.numbers), size):
            numbers = self.numbers[start : start + size]
            yield numbers, self.make(numbers.start, len(numbers))

    def each(self, matrices: Sequence[Tensor]) -> Iterator[tuple[int, list[Values]]]:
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
        format, matrices = self.all[0].format_for(document), document.tensors
        if format.is_table:
            draws = replace(draws, make=partial(_loaded_draws, draws.make))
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


def _loaded_draws(make: Maker, first: int, count: int) -> Sequence[Any]:
    batch = make(first, count)
    return [list(map(convert.loaded, own)) if isinstance(own, list) else own for own in batch]


def _stacks(format: registry.Format) -> bool:
    return format.is_table or format.name in ("npy", "hdf5")


def _require_stacking(format: registry.Format, output: Output) -> None:
    if not _stacks(format):
        raise InputError(
            f"{format.name} holds one draw; put {PLACEHOLDER} in the output's name, as in "
            f"-o 'out.{PLACEHOLDER}{output.suffix or '.' + format.name}', or write npy, h5 or CSV"
        )


def _stored(values: Values) -> int:
    count = convert.stored_count(values)
    return math.prod(values.shape) if count is None else count + values.shape[0]


def _dense_parts(drawn: Any) -> Iterator[tuple[int | None, Array]]:
    """A batch as one array with a leading axis, and its length; or else draw by draw."""
    if isinstance(drawn, np.ndarray):
        yield len(drawn), drawn
        return
    for values in drawn:
        yield None, values if convert.is_dense(values) else convert.to_dense(convert.loaded(values))


def _write_npy(matrices: Sequence[Tensor], draws: Draws, stream: BinaryIO) -> list[str]:
    (matrix,) = matrices
    dtype = None
    for _, (drawn,) in draws.batches(matrices):
        for count, part in _dense_parts(drawn):
            if dtype is None:
                dtype = part.dtype
                npy.write_header(dtype, (len(draws.numbers), *part.shape[bool(count) :]), stream)
            same = part if part.dtype == dtype else part.astype(dtype, casting="safe")
            npy.write_values(same, stream)
    labelled = matrix.is_labelled
    return ["npy holds no labels; the lines are in the input's order"] * labelled


def _write_hdf5(matrices: Sequence[Tensor], draws: Draws, stream: BinaryIO) -> list[str]:
    from drcli.formats.hdf5 import arrays, plain
    from drcli.formats.hdf5.files import open_to_write

    with open_to_write(stream) as file:
        for numbers, batch in draws.batches(matrices):
            for matrix, drawn in zip(matrices, batch, strict=True):
                key, at = plain.key_of(matrix), numbers.start - draws.numbers.start
                for count, part in _dense_parts(drawn):
                    if at == 0:
                        shape = (len(draws.numbers), *part.shape[bool(count) :])
                        packed = math.prod(shape) and not convert.is_dense(matrix.values)
                        storage = (
                            {"compression": "gzip", "chunks": _chunks(shape)} if packed else {}
                        )
                        file.create_dataset(key, shape, part.dtype, **storage)
                        file[key].attrs["first_draw"] = numbers.start
                        plain.write_labels(file, matrix)
                    if count:
                        file[key][at : at + count] = part
                    else:
                        arrays.fill(file[key], part, (at,))
                    at += count or 1
    return []


def _chunks(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (1, *(min(length, 512) for length in shape[1:]))
