"""The part of `drcli round` that only a streamed matrix needs."""

from collections.abc import Mapping
from fractions import Fraction
from pathlib import Path
from typing import Any

from drcli import streaming
from drcli.binding.job import Progress
from drcli.cli import drawing
from drcli.cli.budget import Budget
from drcli.cli.job import Job
from drcli.formats import convert
from drcli.formats.document import Document
from drcli.resources import require_memory
from drcli.rounding import footprint

_WRITING_COPIES = 3  # of a result, that a writer which does not stream may hold


def prepare(
    job: Job,
    budget: Budget,
    document: Document,
    number: int,
    step: Fraction,
    settings: Mapping[str, Any],
    totals: Mapping[str, Any],
    progress: Progress,
) -> drawing.Drawer:
    assert budget.destinations
    matrix, destination = document.tensors[number], budget.destinations.all[0]
    values, output = matrix.values, destination.output
    if job.world.rank == 0 and not destination.streams(document, values):
        result = footprint.input_bytes(
            values.shape, convert.stored_count(values), budget.result_itemsize
        )
        require_memory(
            _WRITING_COPIES * result + budget.writing(document, matrix),
            f"writing {destination.format_for(document).name}",
            "write h5 or h5ad, or run the job with more memory",
        )
    request = streaming.Request(
        method=settings["method"],
        seed=job.seed,
        stream=drawing.stream_of(document, matrix.key),
        dtype=settings["dtype"],
        measure=settings["measure"],
        matrix=number,
        output_name=output.name,
        beside=Path("drcli" if output.is_stream else output.file).resolve(),
    )
    later = sum(streaming.resting_bytes(own.values) for own in document.tensors[number + 1 :])
    later += budget.copying(document)
    shared = streaming.Settings(step, settings["tolerance"], job.threads, job.world, reserve=later)
    return streaming.rounder_for(values, shared, request, progress, **totals)


def finish(job: Job, rounders: Mapping[int, Any]) -> None:
    """Rank 0 comes here once it has written the draws, and the others do their parts here."""
    if job.world.rank > 0:
        return streaming.serve(job.world, rounders)
    streaming.dismiss(job.world)
    late = sum(rounder.late_seconds for rounder in rounders.values())
    job.seconds["write"] -= late
    job.seconds["compute"] += late
