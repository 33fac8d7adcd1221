"""What `round` and `check` share: each matrix is loaded if it fits, and else streamed."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

from drcli.binding.job import Progress
from drcli.cli import describe, drawing
from drcli.cli.constraints import Constraints
from drcli.cli.job import Job
from drcli.edges import Stored
from drcli.errors import CannotStreamError
from drcli.formats import convert, reading
from drcli.formats.document import Document, Matrix, Selection
from drcli.formats.source import Location
from drcli.resources import enforced_limit, require_memory, spare_memory
from drcli.rounding import footprint

_SURELY_FITS = 2**23


def read(job: Job, location: Location, selection: Selection) -> Document | None:
    """With its values on disk where they can stay there. None at a rank that has no part to do."""
    if job.world.rank > 0 and not job.world.broadcast(False):
        return None
    with enforced_limit():
        document = reading.read(location, replace(selection, stored=True), job.threads)
    if job.world.rank == 0:
        job.world.broadcast(any(isinstance(m.values, Stored) for m in document.matrices))
    return document


def sizes(matrix: Matrix) -> tuple[Sequence[int], int | None, int]:
    """As `footprint` takes them."""
    values = matrix.values
    return values.shape, convert.stored_count(values), convert.dtype_of(values).itemsize


def obstacle(sums: Constraints) -> str | None:
    if sums.given:
        return f"{'totals' if sums.has_totals else 'groups'} are not streamed"
    return None


def extras(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """What a rounder's keywords add to its footprint."""
    groups = [keywords.get(name) for name in ("row_groups", "col_groups")]
    counts = tuple(
        0 if own is None else max(len(set(level)) for level in own.T.tolist()) for own in groups
    )
    scaled = bool(keywords.keys() - {"row_groups", "col_groups"})
    return {"grouped": any(counts) and counts, "scaled": scaled}


@dataclass
class Holder:
    """Its functions take a matrix's number, and give a rounder or a checker."""

    job: Job
    document: Document
    need: Callable[[int], int]  # the bytes that the work takes in memory
    obstacle: str | None  # why no matrix can be streamed
    in_memory: Callable[[int, Matrix, Progress], Any]
    on_disk: Callable[[int, Matrix, Progress], Any]

    def prepare(self) -> list[Any]:
        """`document` then has the values that were loaded. Only rank 0 loads any."""
        self.notes: list[str] = []
        self.streamed: dict[int, Any] = {}
        numbers = range(len(self.document.matrices))
        need = sum(map(self.need, numbers))
        streams = self.job.world.size > 1 or (need > _SURELY_FITS and need > spare_memory())
        return [self._prepare(number, streams) for number in numbers]

    def limit(self) -> AbstractContextManager[None]:
        """For the rest of the work. Streaming keeps to the limit by itself."""
        return nullcontext() if self.streamed else enforced_limit()

    def _prepare(self, number: int, streams: bool) -> Any:
        matrix, job = self.document.matrices[number], self.job
        obstacle = self.obstacle
        if not isinstance(matrix.values, Stored):
            obstacle = "only npy and HDF5 files are streamed"
        if streams and not obstacle:
            with drawing.preparing(job, self.document, matrix) as progress:
                try:
                    self.streamed[number] = self.on_disk(number, matrix, progress)
                    return self.streamed[number]
                except CannotStreamError as error:
                    obstacle = str(error)
        if job.world.rank > 0:
            return None
        if job.world.size > 1:
            self.notes.append(f"rank 0 did all the work, since {obstacle}")
        with self.limit():
            matrix = self._loaded(number, obstacle)
            with drawing.preparing(job, self.document, matrix) as progress:
                return self.in_memory(number, matrix, progress)

    def _loaded(self, number: int, obstacle: str | None) -> Matrix:
        matrices = list(self.document.matrices)
        matrix, need = matrices[number], self.need(number)
        if not isinstance(matrix.values, Stored):
            need -= footprint.input_bytes(*sizes(matrix))
        name = describe.full_name(self.document, matrix)
        reason = f"it must be held whole, since {obstacle}: " if obstacle else ""
        require_memory(need, name, f"{reason}run the job with more memory")
        with self.job.phase("read", f"Reading {name}"):
            matrices[number] = replace(matrix, values=convert.loaded(matrix.values))
        self.document = replace(self.document, matrices=matrices)
        return matrices[number]
