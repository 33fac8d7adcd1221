"""The steps that `round`, `check` and `sample` share: read, plan, prepare, and write the draws.

Every rank takes them. Only rank 0 holds a tensor whole.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import TYPE_CHECKING, Protocol, cast

from drcli.arrays import Array, Values
from drcli.binding.job import Progress
from drcli.cli import describe
from drcli.cli.job import Job
from drcli.cli.plan import Plan, Work
from drcli.cli.sum_options import Input
from drcli.errors import CannotStreamError, InputError
from drcli.formats import convert, reading
from drcli.formats.document import Document
from drcli.formats.draws import Draws
from drcli.formats.room import NoRoomError
from drcli.resources import enforced_limit, require_memory
from drcli.rounding import Problem
from drcli.rounding.problem import is_matrix_problem, kept_sums
from drcli.rounding.survey import share
from drcli.selection import Selection
from drcli.tensor import Tensor

if TYPE_CHECKING:
    from drcli.formats.stored import StoredArray
    from drcli.formats.stored_sparse import StoredSparse
    from drcli.streaming import StreamedProblem


class Drawer(Protocol):
    def draws(
        self, first: int, count: int, progress: Progress | None = None
    ) -> Array | Sequence[Values]: ...


@dataclass
class Prepared:
    """A problem for each tensor, by its number. The document has the values that were loaded."""

    document: Document
    held: dict[int, Problem] = field(default_factory=dict)
    streamed: dict[int, StreamedProblem] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def limit(self) -> AbstractContextManager[None]:
        """For the rest of the work. Streaming keeps to the limit by itself."""
        return nullcontext() if self.streamed else enforced_limit()


def read(job: Job, work: Work, selection: Selection) -> Input | None:
    """Leaves on disk the values that can stay there. None at a rank with nothing to do."""
    options = work.options
    # Rank 0 reads first, and tells the others below whether anything can be streamed.
    if job.world.rank > 0 and not job.world.broadcast(False):
        return None
    with job.phase("read", f"Reading {options.input.name}"), enforced_limit():
        try:
            document = reading.read(options.input, replace(selection, stored=True), job.threads)
        except NoRoomError as error:
            require_memory(error.reading, error.what, at_worst=work.likely_bytes(error.load))
            raise
        input = options.read(document)
        if selection.count_by or selection.with_totals:
            input = _as_long_table(input, selection)
    if job.world.rank == 0:
        obstacles = map(work.obstacle, input.tensors, input.constraints)
        job.world.broadcast(not all(obstacles))
    if work.destinations:
        work.destinations.require_writable(input.document, work.result_itemsize)
        if selection.with_totals and not work.destinations.all[0].format_for(document).is_table:
            raise InputError("--with-totals adds rows to a long table; write CSV, xlsx or Parquet")
    return input


def _as_long_table(input: Input, selection: Selection) -> Input:
    """For --count-by and --with-totals, whose output is a new table and no copy of the input."""
    from drcli.formats.table.document import layout_of
    from drcli.tables.linked import LinkedTables

    document, tensor = input.document, convert.sole_tensor(input.tensors, "a long table")
    tensor = replace(tensor, values=convert.loaded(tensor.values))
    layout = layout_of(tensor)
    with describe.errors_located(document, tensor):
        if document.published:
            raise InputError("it has totals or missing cells; leave out --with-totals")
        families = kept_sums(tensor, input.constraints[0]) if selection.with_totals else []
        linked = LinkedTables(tensor, families, selection.step, layout)

    def restored(copies: Sequence[Values]) -> tuple[Sequence[Values], Sequence[str]]:
        values, faults = linked.restored(copies[0])
        return [values], faults

    left_out = ["with totals, only the labels and the data are written"] if layout else []
    document = replace(
        document,
        tensors=[tensor],
        notes=[*document.notes, *left_out],
        rewrite=None,
        published=lambda values: [linked.published(values[0])],
        restored=restored,
    )
    return replace(input, document=document)


def prepare(
    job: Job, work: Work, input: Input, step: Fraction, tolerance: float | None
) -> Prepared:
    """Stream each tensor that does not fit and can be streamed, and load the others."""
    prepared, held = Prepared(input.document), {}
    for number, plan in enumerate(work.plans(input, job.world.size)):
        if plan.streamed:
            try:
                prepared.streamed[number] = _stream(job, work, input, number, step, tolerance)
                continue
            except CannotStreamError as error:
                plan = plan._replace(obstacle=str(error))
        held[number] = plan
    if job.world.rank > 0:
        return prepared
    if job.world.size > 1:
        prepared.notes += [f"rank 0 did all the work, since {p.obstacle}" for p in held.values()]
    with prepared.limit():
        prepared.document = document = load(job, work, input, held)
        for number in held:
            tensor, constraints = document.tensors[number], input.constraints[number]
            with computing(job, document, tensor) as progress:
                prepared.held[number] = Problem(
                    tensor,
                    step,
                    constraints,
                    tolerance=tolerance,
                    threads=job.threads,
                    progress=progress,
                )
    return prepared


def load(job: Job, work: Work, input: Input, plans: dict[int, Plan]) -> Document:
    """The document with the values of these tensors in memory, if all the work on them fits."""
    document, tensors = input.document, list(input.tensors)
    if not plans:
        return document
    largest = max(plans, key=lambda number: plans[number].more_bytes)
    tensor, cure = tensors[largest], "run the job with more memory"
    if not is_matrix_problem(tensor, input.constraints[largest]):
        cure = f"keep fewer sums with --margins, or {cure}"
    elif obstacle := plans[largest].obstacle:
        cure = f"it is held whole, since {obstacle}: {cure}"
    needed = sum(plan.more_bytes for plan in plans.values())
    name = describe.full_name(document, tensor)
    require_memory(needed, name, cure, at_worst=work.likely_more_bytes(document))
    for number in plans:
        with job.phase("read", f"Reading {describe.full_name(document, tensors[number])}"):
            tensors[number] = replace(
                tensors[number], values=convert.loaded(tensors[number].values)
            )
    return replace(document, tensors=tensors)


def _stream(
    job: Job, work: Work, input: Input, number: int, step: Fraction, tolerance: float | None
) -> StreamedProblem:
    from drcli import streaming

    document, (tensor, *later) = input.document, input.tensors[number:]
    reserve = sum(streaming.resting_bytes(own.values) for own in later)
    settings = streaming.StreamSettings(
        step, tolerance, job.threads, job.world, reserve=reserve + work.copying_bytes(document)
    )
    with computing(job, document, tensor) as progress:
        if job.world.rank == 0:
            work.require_room_for_result(document, tensor)
        method, constraints = work.method if work.destinations else None, input.constraints[number]
        values = cast("StoredArray | StoredSparse", tensor.values)
        return streaming.StreamedProblem(values, constraints, settings, method, progress)


@contextmanager
def computing(job: Job, document: Document, tensor: Tensor) -> Iterator[Progress]:
    """A timed phase of work on one tensor, whose errors name their place in the file."""
    with (
        job.phase("compute", f"Preparing {describe.full_name(document, tensor)}") as progress,
        describe.errors_located(document, tensor),
    ):
        yield progress


def stream_of(document: Document, tensor: Tensor) -> int:
    """The random stream, from the key alone: a tensor draws the same whatever is chosen with it.

    A file's main tensor draws as it would in an npy file, or through `drcli.round`.
    """
    if tensor.key is None or tensor.key == document.main_key:
        return 0
    from hashlib import blake2b

    return int.from_bytes(blake2b(tensor.key.encode(errors="replace"), digest_size=8).digest()) >> 1


def write_draws(
    job: Job,
    work: Work,
    document: Document,
    drawers: Sequence[Drawer],
    numbers: range,
    step: Fraction,
) -> Sequence[str]:
    """Draws are made in batches as the writer takes them. Returns notes for the summary."""
    assert work.destinations

    def make(first: int, count: int) -> list[Array | Sequence[Values]]:
        batch, done, part = [], first - numbers.start, count / len(drawers)
        for at, (tensor, drawer) in enumerate(zip(document.tensors, drawers, strict=True)):
            ends = [(done + part * end) / len(numbers) for end in (at, at + 1)]
            with job.stopwatch.phase("compute"), describe.errors_located(document, tensor):
                batch.append(drawer.draws(first, count, share(meter, *ends)))
        meter((done + count) / len(numbers), "writing" if count == len(numbers) else "")
        return batch

    with job.phase("write", f"Making {work.destinations.name}") as meter:
        draws = Draws(numbers, make, step, work.only)
        return work.destinations.write(document, draws)
