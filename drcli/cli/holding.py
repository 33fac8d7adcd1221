"""What `round` and `check` share: each matrix is loaded if it fits, and else streamed."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

from drcli.arrays import Stored
from drcli.binding.job import Progress
from drcli.cli import describe, drawing
from drcli.cli.budget import Budget
from drcli.cli.job import Job
from drcli.errors import CannotStreamError
from drcli.formats import convert, reading
from drcli.formats.document import Document, Selection
from drcli.resources import enforced_limit, require_memory, spare_memory
from drcli.tensor import Tensor

_SURELY_FITS = 2**23
_METHODS_IN_MEMORY = ("closest", "gandhi")

# Gives a rounder or a checker for a matrix, from its number and its keywords.
Maker = Callable[[int, dict[str, Any], Progress], Any]


class Holder:
    """Every rank makes one. Only rank 0 loads a matrix."""

    document: Document

    def __init__(self, job: Job, budget: Budget) -> None:
        self._job, self._budget = job, budget
        self._keywords: list[dict[str, Any]] = []
        self.streamed: dict[int, Any] = {}  # by the matrix's number
        self.notes: list[str] = []

    def read(self, selection: Selection) -> bool:
        """Leaves on disk the values that can stay there. False at a rank with nothing to do."""
        job, budget, sums = self._job, self._budget, self._budget.sums
        if job.world.rank > 0 and not job.world.broadcast(False):
            return False
        with job.phase("read", f"Reading {sums.input.name}"), enforced_limit():
            with budget.expected():
                document = reading.read(sums.input, replace(selection, stored=True), job.threads)
            if self._obstacle():
                budget.require(document)
            self._keywords = [sums.keywords(document, matrix) for matrix in document.tensors]
        self.document = document
        if job.world.rank == 0:
            job.world.broadcast(any(not self._obstacle(matrix) for matrix in document.tensors))
        return True

    def prepare(self, in_memory: Maker, on_disk: Maker) -> list[Any]:
        """`document` then has the values that were loaded."""
        need = sum(self._budget.need(self.document, matrix) for matrix in self.document.tensors)
        streams = self._job.world.size > 1 or (need > _SURELY_FITS and need > spare_memory())
        prepared = []
        for number, matrix in enumerate(self.document.tensors):
            obstacle = self._obstacle(matrix)
            if streams and not obstacle:
                obstacle = self._stream(number, on_disk)
            if number in self.streamed or self._job.world.rank > 0:
                prepared.append(self.streamed.get(number))
            else:
                prepared.append(self._hold(number, in_memory, obstacle))
        return prepared

    def limit(self) -> AbstractContextManager[None]:
        """For the rest of the work. Streaming keeps to the limit by itself."""
        return nullcontext() if self.streamed else enforced_limit()

    def _obstacle(self, matrix: Tensor | None = None) -> str | None:
        """Why the options, or this matrix, rule streaming out."""
        budget = self._budget
        if matrix and not isinstance(matrix.values, Stored):
            return "only npy and HDF5 files are streamed"
        if budget.method in _METHODS_IN_MEMORY:
            return f"{budget.method} is not streamed"
        if budget.sample:
            return "samples are not streamed"
        if budget.sums.given.keys() & {"row_groups", "col_groups"}:
            return "groups are not streamed"
        if len(budget.sums.given) > 1:
            return "totals for both rows and columns are not streamed"
        return None

    def _stream(self, number: int, on_disk: Maker) -> str | None:
        """Returns an obstacle that only showed on the way."""
        matrix = self.document.tensors[number]
        with drawing.preparing(self._job, self.document, matrix) as progress:
            try:
                self.streamed[number] = on_disk(number, self._keywords[number], progress)
            except CannotStreamError as error:
                return str(error)
        return None

    def _hold(self, number: int, in_memory: Maker, obstacle: str | None) -> Any:
        job, matrices = self._job, list(self.document.tensors)
        matrix, name = matrices[number], describe.full_name(self.document, matrices[number])
        if job.world.size > 1:
            self.notes.append(f"rank 0 did all the work, since {obstacle}")
        cure = f"it is held whole, since {obstacle}: " * bool(obstacle)
        with self.limit():
            more = self._budget.more(self.document, matrix)
            require_memory(more, name, f"{cure}run the job with more memory")
            with job.phase("read", f"Reading {name}"):
                matrices[number] = matrix = replace(matrix, values=convert.loaded(matrix.values))
            self.document = replace(self.document, tensors=matrices)
            with drawing.preparing(job, self.document, matrix) as progress:
                return in_memory(number, self._keywords[number], progress)
