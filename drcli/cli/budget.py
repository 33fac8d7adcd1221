"""The memory that `round`, `check` and `sample` need where they hold a whole matrix.

Within `resources.enforced_limit`, `Budget.read` does it all. A command that may stream instead
reads within `Budget.expected`, and chooses by `need`.
"""

import math
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any

from drcli.arrays import Coordinates, Stored
from drcli.cli.constraints import Constraints
from drcli.formats import convert, reading, registry, room
from drcli.formats.compression import split_name
from drcli.formats.document import Document, Selection
from drcli.formats.draws import Destinations
from drcli.formats.room import Load
from drcli.formats.source import Location
from drcli.resources import require_memory
from drcli.rounding import footprint
from drcli.rounding.footprint import Grouped
from drcli.tensor import Tensor

_DENSE_FORMATS = ("npy", "omx", "safetensors")
_LABEL_BYTES = 220  # as Python's strings, and the copies that writing or comparing them makes
_LINE_BYTES = 300  # of a table that is put together line by line
_WORKBOOK_CELL_BYTES = 520


@dataclass(frozen=True)
class Budget:
    """Without `destinations` the work is a check, of `copy`."""

    sums: Constraints
    threads: int
    destinations: Destinations | None = None
    copy: Location | None = None
    method: str = "dependent"
    draws: int = 1
    result_itemsize: int = 4
    only: bool = False
    sample: bool = False

    def read(self, selection: Selection) -> tuple[Document, list[dict[str, Any]]]:
        """The input, and the keywords of each of its matrices, if the whole job fits."""
        with self.expected():
            document = reading.read(self.sums.input, replace(selection, stored=True), self.threads)
        self.require(document)
        document = replace(document, tensors=[*map(_loaded, document.tensors)])
        keywords = [self.sums.keywords(document, matrix) for matrix in document.tensors]
        self.require(document)
        return document, keywords

    def expected(self) -> AbstractContextManager[None]:
        """Readers within this block count the work in, when they refuse a matrix."""
        several = not set(self.sums.input.key or "").isdisjoint(",*?[")

        def estimate(load: Load) -> tuple[int, int]:
            least, most = self._estimate(load)
            return least, int(most / load.share) if several and load.share else most

        return room.followed_by(estimate)

    def need(self, document: Document, matrix: Tensor) -> int:
        """The peak for one matrix, with itself and the writing, once its groups have been read."""
        counts = self.sums.group_counts[matrix.key]
        work = self._bytes(_load_of(document, matrix), counts if any(counts) else False)
        return work + self.copying(document)

    def copying(self, document: Document) -> int:
        """For the rest of a container that is written again."""
        rewrites = self.destinations and self.destinations.all[0].rewrites(document)
        return document.rewriting_bytes if rewrites and not self.only else 0

    def more(self, document: Document, matrix: Tensor) -> int:
        """The same, less what is held already."""
        return self.need(document, matrix) - _held_bytes(document, matrix)

    def writing(self, document: Document, matrix: Tensor) -> int:
        """What the output's format adds."""
        assert self.destinations
        return self._writing_bytes(_load_of(document, matrix), self.destinations)

    def require(self, document: Document) -> None:
        """Call it before the groups are read, and again after."""
        least = most = 0
        for matrix in document.tensors:
            load = _load_of(document, matrix)
            if matrix.key in self.sums.group_counts:
                low = high = self.need(document, matrix)
            else:
                low, high = self._estimate(load)
            held = _held_bytes(document, matrix)
            least, most = least + low - held, most + high - held
        shape = convert.show_shape(document.tensors[0].values.shape)
        require_memory(least, f"{document.name}: a matrix of {shape}", at_worst=most)

    def _estimate(self, load: Load) -> tuple[int, int]:
        lists = sum(map(_reading_bytes, self.sums.inputs[1:]))
        copy = _reading_bytes(self.copy) if self.copy else 0
        grouped = bool({"row_groups", "col_groups"} & self.sums.given.keys())
        unknown = lists + copy + self._hard_fit_bytes(load)
        return self._bytes(load, False), self._bytes(load, grouped) + unknown

    def _hard_fit_bytes(self, load: Load) -> int:
        """Zeros and caps make a fit hard. Plain totals for a dense matrix seldom are."""
        targets = [name for name in self.sums.given if not name.endswith("_groups")]
        capped = self.sums.at_most or any(name.startswith("max_") for name in targets)
        if not (capped and self.sample) and (len(targets) < 2 or not (capped or load.stored)):
            return 0
        entries = math.prod(load.shape) if load.stored is None else load.stored
        return footprint.hard_fit_bytes(entries, entries, sum(load.shape))

    def _bytes(self, load: Load, grouped: Grouped) -> int:
        matrix = (load.shape, load.stored, load.itemsize)
        settings: dict[str, Any] = {
            "threads": self.threads,
            "grouped": grouped,
            "scaled": self.sums.has_totals,
        }
        if self.destinations is None:
            work = footprint.checking_bytes(*matrix, **settings)
            work += 2 * _LABEL_BYTES * sum(load.shape) * load.labelled
        else:
            settings |= {"method": self.method, "draws": self.draws}
            work = footprint.rounding_bytes(
                *matrix, **settings, result_itemsize=self.result_itemsize
            )
            work += self._writing_bytes(load, self.destinations)
        if self.sample:
            per_line = any("per_" in name for name in self.sums.given)
            work += footprint.chances_bytes(load.shape, load.stored, per_line, bool(grouped))
        # A list of entries is copied into order.
        return work + 24 * (load.stored or 0) * load.listed

    def _writing_bytes(self, load: Load, destinations: Destinations) -> int:
        own = registry.named(load.format) if load.format in registry.WRITABLE else None
        format = destinations.all[0].requested or own
        if format is None:
            return 0
        rows, cols = (*load.shape, 1, 1)[:2]
        entries = rows * cols if load.stored is None else load.stored
        from_table = own is not None and own.is_table
        needed = 0
        if load.labelled and format.keeps_labels and not (from_table and format.is_table):
            needed += _LABEL_BYTES * (rows + cols) * (format != own or destinations.stacked)
        if not format.is_table:
            is_dense = format.name in _DENSE_FORMATS or destinations.stacked
            if load.stored is not None:
                needed += self.result_itemsize * rows * cols if is_dense else 12 * entries
            return needed
        needed += 16 * entries * (from_table or self.result_itemsize > 4)
        if destinations.stacked or (self.sample and from_table and cols == 1):
            lines = rows if load.stored is None else entries
            needed += (_LINE_BYTES + 100 * self.sample) * lines + 16 * entries
        if format.name == "xlsx":
            per_cell = _WORKBOOK_CELL_BYTES if format == own and not self.only else 0
            needed += entries * (40 * self.draws if destinations.stacked else per_cell)
        return needed


def _load_of(document: Document, matrix: Tensor) -> Load:
    values = matrix.values
    is_listed = isinstance(values, Coordinates) or getattr(values, "format", "") == "coo"
    return Load(
        document.format,
        values.shape,
        convert.stored_count(values),
        convert.dtype_of(values).itemsize,
        is_listed,
        matrix.is_labelled,
    )


def _held_bytes(document: Document, matrix: Tensor) -> int:
    if isinstance(matrix.values, Stored):
        return 0
    load = _load_of(document, matrix)
    listed = 4 * (load.stored or 0) * load.listed
    return footprint.input_bytes(load.shape, load.stored, load.itemsize) + listed


def _loaded(matrix: Tensor) -> Tensor:
    return replace(matrix, values=convert.loaded(matrix.values))


def _reading_bytes(location: Location) -> int:
    """A generous guess from a file's name and size, for one that is read later."""
    status, (_, suffix, packing) = location.status(), split_name(location.file)
    format = registry.for_extension(suffix.lower())
    factor = 25 if format is None or format.is_table else 4 if format.name != "npy" else 1
    return status.st_size * factor * (4 if packing else 1) if status else 0
