"""Whether each tensor is held in memory or streamed, and the bytes that the job then needs."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from drcli.arrays import Coordinates, Stored
from drcli.cli import describe
from drcli.cli.sum_options import Input, SumOptions
from drcli.formats import convert, missing, registry
from drcli.formats.compression import split_name
from drcli.formats.document import Document
from drcli.formats.draws import Destinations
from drcli.formats.room import LABEL_BYTES, Load
from drcli.formats.scratch import has_scratch
from drcli.formats.source import Location
from drcli.formats.stored import StoredArray
from drcli.resources import require_memory, spare_memory
from drcli.rounding import Constraints, footprint, groups
from drcli.rounding.footprint import Grouped
from drcli.rounding.problem import is_matrix_problem
from drcli.tensor import Tensor

_SURELY_FITS = 2**23  # bytes, which are held however little memory is spare
_LARGE_BYTES = 2**27  # from here on, an array may be streamed even if it fits
_WRITING_COPIES = 3  # of a result, that a writer which does not stream may hold
_METHODS_IN_MEMORY = ("closest", "gandhi")


class Plan(NamedTuple):
    streamed: bool
    obstacle: str | None  # why it cannot be streamed
    more_bytes: int  # to hold it and work on it, beyond what is held already


@dataclass(frozen=True)
class Work:
    """What the job does with each tensor: it writes to `destinations`, or else checks `copy`."""

    options: SumOptions
    threads: int
    destinations: Destinations | None = None
    copy: Location | None = None
    method: str = "dependent"
    draws: int = 1
    result_itemsize: int = 4
    only: bool = False
    is_sample: bool = False

    def plans(self, input: Input, ranks: int) -> list[Plan]:
        document, pairs = input.document, list(zip(input.tensors, input.constraints, strict=True))
        needs = [self._need(document, tensor, constraints) for tensor, constraints in pairs]
        streams = ranks > 1 or sum(needs) > max(_SURELY_FITS, spare_memory())
        obstacles = [self.obstacle(tensor, constraints) for tensor, constraints in pairs]
        held = [_held_bytes(_load_of(document, tensor), tensor) for tensor in input.tensors]
        streams = streams or self._gains_by_streaming(input)
        return [
            Plan(streams and not obstacle, obstacle, need - own)
            for obstacle, need, own in zip(obstacles, needs, held, strict=True)
        ]

    def obstacle(self, tensor: Tensor, constraints: Constraints) -> str | None:
        """Why it cannot be streamed, or None if it can."""
        if not isinstance(tensor.values, Stored):
            return "only npy and HDF5 files are streamed"
        if self.method in _METHODS_IN_MEMORY:
            return f"{self.method} is not streamed"
        if self.is_sample:
            return "samples are not streamed"
        if tensor.groupings:
            return "groups are not streamed"
        if not is_matrix_problem(tensor, constraints):
            return "only the rows and columns of a matrix are streamed"
        if constraints.row_totals is not None and constraints.col_totals is not None:
            return "totals for both rows and columns are not streamed"
        return None

    def likely_bytes(self, load: Load) -> int:
        """For the whole job, from a header alone and before any other file has been read."""
        later = [*self.options.inputs[1:], *filter(None, [self.copy])]
        own = self._bytes(load, self.options.has_groups) + self._hard_fit_bytes(load)
        if self.is_sample and self.destinations:
            from drcli.sampling import sampler

            own += sampler.further_bytes(load.shape, load.stored, self.options.given)
        several = not set(self.options.input.key or "").isdisjoint(",*?[")
        if several and load.share:
            own = int(own / load.share)
        return load.kept + own + sum(map(_reading_bytes, later))

    def likely_more_bytes(self, document: Document) -> int:
        loads = [(_load_of(document, tensor), tensor) for tensor in document.tensors]
        return sum(self.likely_bytes(load) - _held_bytes(load, tensor) for load, tensor in loads)

    def copying_bytes(self, document: Document) -> int:
        """For the rest of an archive that is written again."""
        rewrites = self.destinations and self.destinations.all[0].rewrites(document)
        return document.rewriting_bytes if rewrites and not self.only else 0

    def require_room_for_result(self, document: Document, tensor: Tensor) -> None:
        """For a streamed tensor, whose result some writers can only take whole."""
        if not self.destinations or self.destinations.all[0].streams(document, tensor.values):
            return
        load = _load_of(document, tensor)
        result = footprint.input_bytes(load.shape, load.stored, self.result_itemsize)
        require_memory(
            _WRITING_COPIES * result + self._writing_bytes(load),
            f"writing {self.destinations.all[0].format_for(document).name}",
            "write h5 or h5ad, or run the job with more memory",
        )

    def _gains_by_streaming(self, input: Input) -> bool:
        """Bare values are read again sooner than the system hands out fresh pages to hold them."""
        arrays = [own.values for own in input.tensors if isinstance(own.values, StoredArray)]
        if len(arrays) < len(input.tensors) or self.options.scales or self.draws > 1:
            return False
        if any(array.nbytes < _LARGE_BYTES or array.working_bytes for array in arrays):
            return False
        if self.destinations and not self.destinations.all[0].streams(input.document, arrays[0]):
            return False
        # Enough for a result that cannot go straight to its file, or a copy that is unpacked.
        return has_scratch(sum(9 * array.size for array in arrays))

    def _need(self, document: Document, tensor: Tensor, constraints: Constraints) -> int:
        load = _load_of(document, tensor)
        grouped = _narrowest_counts(tensor) if is_matrix_problem(tensor, constraints) else False
        with describe.errors_located(document, tensor):
            workers = min(self.threads, self.draws) if self.destinations else 0
            more = footprint.margins_bytes(tensor, constraints, load.stored, workers)
        more += missing.BYTES_PER_ENTRY * load.entries if document.restored else 0
        return self._bytes(load, grouped) + more + self.copying_bytes(document)

    def _bytes(self, load: Load, grouped: Grouped) -> int:
        shape = load.shape
        if load.stored is not None and len(shape) > 2:  # its rows are the combinations that occur
            shape = (min(math.prod(shape[:-1]), load.stored), shape[-1])
        size, scaled = (shape, load.stored, load.itemsize), self.options.scales
        if self.destinations is None:
            needed = footprint.checking_bytes(
                *size, threads=self.threads, grouped=grouped, scaled=scaled
            )
            needed += 2 * LABEL_BYTES * sum(load.shape) if load.labelled else 0
        else:
            needed = self._writing_bytes(load) + footprint.rounding_bytes(
                *size,
                threads=self.threads,
                method=self.method,
                grouped=grouped,
                scaled=scaled,
                draws=self.draws,
                result_itemsize=self.result_itemsize,
            )
        if self.is_sample:
            from drcli.sampling import sampler

            needed += sampler.bytes_needed(load.shape, load.stored, self.destinations is not None)
        # A list of entries is copied into order.
        return needed + (24 * load.entries if load.listed else 0)

    def _writing_bytes(self, load: Load) -> int:
        assert self.destinations
        return self.destinations.bytes_needed(load, self.result_itemsize, self.only, self.is_sample)

    def _hard_fit_bytes(self, load: Load) -> int:
        """Zeros and caps make a fit hard. Plain totals for a dense matrix seldom are."""
        totals = [name for name in self.options.given if name.endswith("_totals") or "per_" in name]
        capped = self.options.at_most or any(name.startswith(("max_", "min_")) for name in totals)
        if (capped and self.is_sample) or (len(totals) > 1 and (capped or load.stored)):
            return footprint.hard_fit_bytes(load.entries, load.entries, sum(load.shape))
        return 0


def _narrowest_counts(tensor: Tensor) -> Grouped:
    rows, cols = (max((g.count for g in groups.along(tensor, axis)), default=0) for axis in (0, 1))
    return (rows, cols) if tensor.groupings else False


def _load_of(document: Document, tensor: Tensor) -> Load:
    values = tensor.values
    return Load(
        document.format,
        tensor.shape,
        convert.stored_count(values),
        convert.dtype_of(values).itemsize,
        listed=isinstance(values, Coordinates) or getattr(values, "format", "") == "coo",
        labelled=tensor.is_labelled,
    )


def _held_bytes(load: Load, tensor: Tensor) -> int:
    if isinstance(tensor.values, Stored):
        return 0
    held = footprint.input_bytes(load.shape, load.stored, load.itemsize)
    return held + (4 * load.entries if load.listed else 0)


def _reading_bytes(location: Location) -> int:
    """A generous guess from a file's name and size, for one that is read later."""
    status, (_, suffix, compression) = location.status(), split_name(location.file)
    format = registry.for_extension(suffix.lower())
    if not status:
        return 0
    size = status.st_size * (4 if compression else 1)
    if format is None or format.is_table:
        return 25 * size
    return size if format.name == "npy" else 4 * size
