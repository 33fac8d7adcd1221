"""Write many draws as they are made: into one file, or each into its own."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from typing import Any, BinaryIO

import numpy as np

from drcli.arrays import Array, Values, is_sparse
from drcli.errors import InputError
from drcli.formats import convert, npy, registry
from drcli.formats.compression import split_name
from drcli.formats.document import Document, Replacement
from drcli.formats.output import Output, name_beside
from drcli.formats.room import LABEL_BYTES, Load
from drcli.formats.source import Location
from drcli.formats.writing import Destination
from drcli.resources import show_size
from drcli.tensor import Tensor

PLACEHOLDER = "{draw}"
MAX_FILES = 100_000
_BATCH_ENTRIES = 2**22
_DENSE_FORMATS = ("npy", "omx", "safetensors")
_TABLE_ROW_BYTES = 300  # of a table that is put together row by row
_WORKBOOK_CELL_BYTES = 520  # of a workbook that is loaded to be rewritten
_BEST_COMPRESSION = 1000  # about the most that deflate shrinks anything

# Given the first draw and how many: for each of a document's matrices, those draws.
Maker = Callable[[int, int], Sequence[Any]]


@dataclass(frozen=True)
class Draws:
    """The draws to write, made on demand."""

    numbers: range
    make: Maker
    step: Fraction
    only: bool = False

    def batches(self, tensors: Sequence[Tensor]) -> Iterator[tuple[range, Sequence[Any]]]:
        entries = sum(_stored(tensor.values) + 64 for tensor in tensors)
        size = max(_BATCH_ENTRIES // entries, 1)
        for start in range(0, len(self.numbers), size):
            numbers = self.numbers[start : start + size]
            yield numbers, self.make(numbers.start, len(numbers))

    def each(self, tensors: Sequence[Tensor]) -> Iterator[tuple[int, list[Values]]]:
        for numbers, batch in self.batches(tensors):
            for at, number in enumerate(numbers):
                yield number, [drawn[at] for drawn in batch]


@dataclass(frozen=True)
class Destinations:
    """One for each draw, or one for all."""

    all: Sequence[Destination]
    stacked: bool  # the one file has a leading axis or a column for the draws
    count: int  # of draws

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
            holds_one_draw = usual is not None and not _stacks(usual)
            # A single draw has its number in its name, unless it is the first.
            is_numbered = holds_one_draw if many else numbers.start != 0
            if is_numbered:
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
        return Destinations(planned, many, len(numbers))

    @property
    def outputs(self) -> list[Output]:
        return [destination.output for destination in self.all]

    @property
    def take_only_matrices(self) -> bool:
        format = self.all[0].requested
        return format is not None and format.matrices_only

    @property
    def take_no_table(self) -> bool:
        format = self.all[0].requested
        return format is not None and not format.is_table

    @property
    def name(self) -> str:
        first, last = self.all[0].output.name, self.all[-1].output.name
        return first if len(self.all) == 1 else f"{first} to {last}"

    def require_writable(self, document: Document, itemsize: int) -> None:
        """Refuse a format or a disk that cannot hold the draws, of `itemsize` bytes an entry."""
        format, output = self.all[0].format_for(document), self.all[0].output
        if self.stacked:
            _require_stacking(format, output)
        if output.is_stream or self.count == 1:
            return
        is_compressed = bool(split_name(output.file)[2])
        each = sum(_least_bytes(own.values, format, itemsize) for own in document.tensors)
        least = self.count * each // (_BEST_COMPRESSION if is_compressed else 1)
        disk = os.statvfs(os.path.dirname(os.path.realpath(output.file)))
        if disk.f_blocks and least > (free := disk.f_bavail * disk.f_frsize):
            raise InputError(
                f"{self.count:,} draws take at least {show_size(int(least))}, and the disk of "
                f"{output.name} has {show_size(free)} free; ask for fewer, or write elsewhere"
            )

    def bytes_needed(self, load: Load, itemsize: int, only: bool, is_sample: bool) -> int:
        """The memory that writing a result of this `itemsize` adds."""
        own = registry.named(load.format) if load.format in registry.WRITABLE else None
        format = self.all[0].requested or own
        if format is None:
            return 0
        from_table, needed = own is not None and own.is_table, 0
        copies_labels = (format != own or self.stacked) and not (from_table and format.is_table)
        if load.labelled and format.keeps_labels and copies_labels:
            needed += LABEL_BYTES * sum(load.shape)
        if not format.is_table:
            if load.stored is None:
                return needed
            is_dense = format.name in _DENSE_FORMATS or self.stacked
            return needed + (itemsize * math.prod(load.shape) if is_dense else 12 * load.entries)
        if from_table or itemsize > 4:
            needed += 16 * load.entries
        rows, cols = (*load.shape, 1, 1)[:2]
        if self.stacked or (is_sample and from_table and cols == 1):
            row_bytes = (_TABLE_ROW_BYTES if self.stacked else 0) + (100 if is_sample else 0)
            table_rows = rows if load.stored is None else load.entries
            needed += row_bytes * table_rows + 16 * load.entries
        if format.name == "xlsx" and self.stacked:
            needed += 40 * self.count * load.entries
        elif format.name == "xlsx" and format == own and not only:
            needed += _WORKBOOK_CELL_BYTES * load.entries
        return needed

    def write(self, document: Document, draws: Draws) -> Sequence[str]:
        """Returns notes for the summary."""
        format = self.all[0].format_for(document)
        if self.stacked:
            with self.all[0].output.open(seekable=format.seeks) as stream:
                return _write_stack(document, draws, format, stream)
        for destination, (_, values) in zip(self.all, draws.each(document.tensors), strict=True):
            notes = destination.write(document, Replacement(values, draws.step, draws.only))
        return notes


def _write_stack(
    document: Document, draws: Draws, format: registry.Format, stream: BinaryIO
) -> Sequence[str]:
    if format.is_table:
        each = (
            convert.sole_tensor(document.with_values([*map(convert.loaded, values)]), "a table")
            for _, values in draws.each(document.tensors)
        )
        write_draws = registry.load("table.document:write_draws")
        return list(write_draws(each, draws.numbers.start, draws.step, format.name, stream))
    if document.published:
        draws = replace(draws, make=partial(_published_draws, document, draws.make))
    write = _write_npy if format.name == "npy" else _write_hdf5
    return write(document.shown, draws, stream)


def _published_draws(document: Document, make: Maker, first: int, count: int) -> Sequence[Any]:
    each = [document.with_values(values) for values in zip(*make(first, count), strict=True)]
    return [[tensor.values for tensor in own] for own in zip(*each, strict=True)]


def _stacks(format: registry.Format) -> bool:
    """Whether one file of this format can hold many draws."""
    return format.is_table or format.name in ("npy", "hdf5")


def _require_stacking(format: registry.Format, output: Output) -> None:
    if not _stacks(format):
        raise InputError(
            f"{format.name} holds one draw; put {PLACEHOLDER} in the output's name, as in "
            f"-o 'out.{PLACEHOLDER}{output.suffix or '.' + format.name}', or write npy, h5 or CSV"
        )


def _least_bytes(values: Values, format: registry.Format, itemsize: int) -> float:
    """Of one draw on disk. Zeros and compression can make a sparse one very small."""
    size = math.prod(values.shape)
    if format.name == "npy" or (format.name == "hdf5" and convert.is_dense(values)):
        return size * itemsize
    if format.is_text and not is_sparse(values):
        return 2 * (convert.stored_count(values) or size)
    return 1 + _stored(values) / _BEST_COMPRESSION


def _stored(values: Values) -> int:
    """How many numbers it takes to hold: a sparse array has a pointer for each row too."""
    count = convert.stored_count(values)
    return math.prod(values.shape) if count is None else count + values.shape[0]


def _dense_parts(drawn: Any) -> Iterator[tuple[int | None, Array]]:
    """A dense batch whole, with its count of draws; any other draw by draw, with None."""
    if isinstance(drawn, np.ndarray):
        yield len(drawn), drawn
        return
    for values in drawn:
        yield None, values if convert.is_dense(values) else convert.to_dense(convert.loaded(values))


def _stack_shape(draws: Draws, count: int | None, part: Array) -> tuple[int, ...]:
    """Of all the draws together, from an item of `_dense_parts`."""
    one_draw = part.shape[1:] if count else part.shape
    return (len(draws.numbers), *one_draw)


def _write_npy(tensors: Sequence[Tensor], draws: Draws, stream: BinaryIO) -> list[str]:
    (tensor,) = tensors
    dtype = None
    for _, (drawn,) in draws.batches(tensors):
        for count, part in _dense_parts(drawn):
            if dtype is None:
                dtype = part.dtype
                npy.write_header(dtype, _stack_shape(draws, count, part), stream)
            same = part if part.dtype == dtype else part.astype(dtype, casting="safe")
            npy.write_values(same, stream)
    labelled = tensor.is_labelled
    return ["npy holds no labels; the values are in the input's order"] if labelled else []


def _write_hdf5(tensors: Sequence[Tensor], draws: Draws, stream: BinaryIO) -> list[str]:
    from drcli.formats.hdf5 import arrays, plain
    from drcli.formats.hdf5.files import open_to_write

    with open_to_write(stream) as file:
        for numbers, batch in draws.batches(tensors):
            for tensor, drawn in zip(tensors, batch, strict=True):
                key, at = plain.key_of(tensor), numbers.start - draws.numbers.start
                for count, part in _dense_parts(drawn):
                    if at == 0:
                        shape = _stack_shape(draws, count, part)
                        file.create_dataset(key, shape, part.dtype, **_storage(tensor, shape))
                        file[key].attrs["first_draw"] = numbers.start
                        plain.write_labels(file, tensor)
                        plain.mark_missing(file[key], part)
                    if count:
                        file[key][at : at + count] = part
                    else:
                        arrays.fill(file[key], part, (at,))
                    at += count or 1
    return []


def _storage(tensor: Tensor, shape: tuple[int, ...]) -> dict[str, Any]:
    """The draws of a sparse array are stored densely, so they are compressed."""
    if convert.is_dense(tensor.values) or 0 in shape:
        return {}
    return {"compression": "gzip", "chunks": (1, *(min(length, 512) for length in shape[1:]))}
