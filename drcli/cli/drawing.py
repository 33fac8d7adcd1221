"""What `round` and `sample` share: a random stream for each matrix, and draws made as written."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from typing import Any, Protocol

from drcli.arrays import Values
from drcli.binding.job import Progress
from drcli.cli import describe
from drcli.cli.job import Job
from drcli.formats.document import Document
from drcli.formats.draws import Destinations, Draws
from drcli.rounding.survey import share
from drcli.tensor import Tensor


class Drawer(Protocol):
    def draws(self, first: int, count: int, progress: Progress | None = None) -> Any: ...


def stream_of(document: Document, key: str | None) -> int:
    """From the key alone: a matrix draws the same whichever others are chosen with it.

    A file's main matrix draws as it would in an npy file, or through `drcli.round`.
    """
    if key is None or key == document.main_key:
        return 0
    from hashlib import blake2b

    return int.from_bytes(blake2b(key.encode(errors="replace"), digest_size=8).digest()) >> 1


@contextmanager
def preparing(job: Job, document: Document, matrix: Tensor) -> Iterator[Progress]:
    with (
        job.phase("compute", f"Preparing {describe.full_name(document, matrix)}") as progress,
        describe.errors_located(document, matrix),
    ):
        yield progress


def write_draws(
    job: Job,
    document: Document,
    drawers: Sequence[Drawer],
    destinations: Destinations,
    numbers: range,
    step: Fraction,
    only: bool,
    probabilities: Callable[[], Values] | None = None,
) -> Sequence[str]:
    """Returns notes for the summary. The time spent drawing counts as computing."""
    drawing = 0.0

    def make(first: int, count: int) -> list[Any]:
        nonlocal drawing
        start, batch, done = time.perf_counter(), [], first - numbers.start
        part = count / len(drawers)
        for at, (matrix, drawer) in enumerate(zip(document.tensors, drawers, strict=True)):
            ends = [(done + part * end) / len(numbers) for end in (at, at + 1)]
            with describe.errors_located(document, matrix):
                batch.append(drawer.draws(first, count, share(meter, *ends)))
        drawing += time.perf_counter() - start
        meter((done + count) / len(numbers), "writing" * (count == len(numbers)))
        return batch

    with job.phase("write", f"Making {destinations.name}") as meter:
        notes = destinations.write(document, Draws(numbers, make, step, only, probabilities))
    job.seconds["write"] -= drawing
    job.seconds["compute"] += drawing
    return notes


def output_rows(destinations: Destinations, numbers: range) -> list[tuple[str, str]]:
    if len(numbers) > 1:
        drawn = f"{len(numbers):,}, numbered {numbers.start} to {numbers[-1]}"
        return [("draws", drawn), ("output", destinations.name)]
    return [*[("draw", str(numbers.start))] * bool(numbers.start), ("output", destinations.name)]
