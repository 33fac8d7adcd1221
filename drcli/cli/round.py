"""`drcli round`: read, round each chosen matrix, write."""

from collections.abc import Sequence
from dataclasses import asdict
from fractions import Fraction
from typing import Annotated, Any

import numpy as np
from typer import Option

from drcli.binding.job import Progress
from drcli.cli import constraints, describe, drawing, options
from drcli.cli.budget import Budget
from drcli.cli.constraints import Constraints
from drcli.cli.drawing import Drawer
from drcli.cli.holding import Holder
from drcli.cli.job import Job
from drcli.formats.draws import Destinations
from drcli.formats.source import Location
from drcli.rounding import (
    METHODS,
    METHODS_WITHOUT_CHANCE,
    METHODS_WITHOUT_SUMS,
    Rounder,
    Summary,
    parse_step,
    require_chance,
    round_matrix,
)
from drcli.rounding.output_type import parse_dtype
from drcli.tensor import Tensor

EXAMPLES = options.examples(
    "drcli round trips.npy",
    "drcli round census.csv --step 5 --seed 7 -o published.csv",
    "drcli round census.csv --step 5 --row-groups regions.csv --method closest",
    "drcli round trips.csv --row-totals homes.csv --col-totals jobs.csv",
    "drcli round shares.npy --draws 1000 -o draws.h5",
    "drcli round cells.h5ad::layers/denoised -o counts.mtx.gz",
    "drcli round 'demand.omx::data/*' --step 0.1 --report run.json",
    "drcli round - < a.npy | drcli check a.npy -",
)

Method = Annotated[
    str,
    Option(
        "--method",
        metavar="M",
        help="dependent keeps every sum, at random and without bias; closest keeps them with the "
        "least change, and no chance; gandhi is dependent by the slow original algorithm; "
        "stochastic and nearest round each entry alone, and keep no sums.",
        autocompletion=lambda: list(METHODS),
    ),
]
Dtype = Annotated[
    str | None,
    Option(
        "--dtype",
        metavar="T",
        help="A NumPy type. Default: int32 for whole steps (int64 where needed), else float64.",
        rich_help_panel=options.OUTPUT_PANEL,
    ),
]


def command(
    input: options.Input,
    step: options.Step = "1",
    method: Method = "dependent",
    tolerance: options.Tolerance = None,
    row_groups: constraints.RowGroups = None,
    col_groups: constraints.ColGroups = None,
    row_totals: constraints.RowTotals = None,
    col_totals: constraints.ColTotals = None,
    at_most: constraints.AtMost = False,
    draws: constraints.DrawCount = None,
    first_draw: constraints.FirstDraw = 0,
    output: options.OutputFile = None,
    to: options.To = None,
    dtype: Dtype = None,
    only: options.Only = False,
    force: options.Force = False,
    index: options.Index = None,
    columns: options.Columns = None,
    totals: options.Totals = None,
    seed: options.Seed = None,
    threads: options.Threads = None,
    memory: options.Memory = None,
    mpi: options.Mpi = False,
    report: options.Report = None,
    quiet: options.Quiet = False,
) -> None:
    """Round a matrix, table or weighted bipartite graph and keep its sums.

    Each entry goes up or down at random, without bias. Each row sum, each column sum and the
    total goes to its own floor or ceiling. Without -o, a.npy gives a.rounded.npy.
    """
    location, exact_step = Location.parse(input), parse_step(step)
    settings: dict[str, Any] = {"method": method, "tolerance": tolerance, "dtype": dtype}
    wanted = parse_dtype(dtype, "--dtype")
    _try_settings(exact_step, settings)
    settings["measure"] = not quiet or report is not None
    numbers, many = constraints.draw_numbers(draws, first_draw), draws is not None
    if many or first_draw:
        require_chance(method)
    location.require()
    sums = Constraints.parse(
        location,
        at_most,
        row_groups=row_groups,
        col_groups=col_groups,
        row_totals=row_totals,
        col_totals=col_totals,
    )
    destinations = Destinations.plan(
        sums.inputs, "rounded", output, to, force=force, numbers=numbers, many=many
    )
    job = Job(
        "round",
        inputs=sums.inputs,
        outputs=destinations.outputs,
        seed=seed,
        random=method not in METHODS_WITHOUT_CHANCE,
        threads=threads,
        memory=memory,
        mpi=mpi,
        report=report,
        quiet=quiet,
    )
    itemsize = wanted.itemsize if wanted else 4 if exact_step.denominator == 1 else 8
    budget = Budget(sums, job.threads, destinations, None, method, len(numbers), itemsize, only)
    holder = Holder(job, budget)
    if not holder.read(sums.selection(index, columns, totals)):
        return job.finish("", [], {})
    destinations.require_writable(holder.document)
    rounders = _prepare(job, holder, budget, exact_step, settings)
    document = holder.document
    if job.world.rank == 0:
        with holder.limit():
            notes = drawing.write_draws(
                job, document, rounders, destinations, numbers, exact_step, only
            )
    if holder.streamed:
        from drcli.cli import round_streamed

        round_streamed.finish(job, holder.streamed)
    if job.world.rank > 0:
        return job.finish("", [], {})
    notes = [*notes, *holder.notes]
    results = [rounder.summary() for rounder in rounders]
    job.seconds["score"] = sum(result.score_seconds for result in results)
    job.seconds["compute"] -= job.seconds["score"]
    if method in METHODS_WITHOUT_SUMS and sums.rows():
        notes = [*notes, f"{method} keeps no sums, so subtotals and totals may be off"]
    rows = [*describe.data_rows(document), *sums.rows(), *_summary(results, notes, sums)]
    job.finish(
        f"Rounded {document.name} to multiples of {step} ({method})",
        [*rows, *drawing.output_rows(destinations, numbers)],
        {"method": method, "step": step, "draws": len(numbers), "first_draw": first_draw}
        | {"streamed": bool(holder.streamed)}
        | _report(document.tensors, results),
    )


def _try_settings(step: Fraction, settings: dict[str, Any]) -> None:
    """Round nothing, so that a mistyped option is refused before a long read."""
    round_matrix(np.zeros((1, 1)), step, seed=0, threads=1, **settings)


def _prepare(
    job: Job, holder: Holder, budget: Budget, step: Fraction, settings: dict[str, Any]
) -> list[Any]:
    def in_memory(number: int, keywords: dict[str, Any], progress: Progress) -> Drawer:
        matrix = holder.document.tensors[number]
        stream = drawing.stream_of(holder.document, matrix.key)
        own: dict[str, Any] = settings | keywords | {"seed": job.seed, "threads": job.threads}
        return Rounder(matrix.values, step, stream=stream, progress=progress, **own)

    def on_disk(number: int, keywords: dict[str, Any], progress: Progress) -> Drawer:
        from drcli.cli.round_streamed import prepare

        return prepare(job, budget, holder.document, number, step, settings, keywords, progress)

    return holder.prepare(in_memory, on_disk)


def _summary(
    results: Sequence[Summary], notes: Sequence[str], sums: Constraints
) -> list[tuple[str, str]]:
    rows = []
    if sums.has_totals and not sums.at_most:
        count = sum(result.scaled_up for result in results)
        advice = " (--at-most leaves those alone)" * bool(count)
        rows.append(("scaled up", f"{count:,} line{'s' * (count != 1)}{advice}"))
    rows += [("note", note) for note in notes]
    if missable := sum(result.missable_pins for result in results):
        problem = f"not every nearly whole sum can be met: up to {missable:,} may be one step off"
        rows.append(("note", f"{problem}; give exact sums with --row-totals or --col-totals"))
    return [*rows, ("worst error", describe.errors(describe.worst_errors(results)))]


def _accuracy(results: Sequence[Summary]) -> dict[str, float]:
    return {
        **describe.worst_errors(results),
        "bias_bound": max(result.bias_bound for result in results),
        "missable_pins": sum(result.missable_pins for result in results),
        "scaled_up": sum(result.scaled_up for result in results),
    }


def _report(matrices: Sequence[Tensor], results: Sequence[Summary]) -> dict[str, Any]:
    """The top level has the first matrix's shape and stages, and the worst errors of all."""
    each = [
        {
            "key": matrix.key,
            "shape": matrix.values.shape,
            "stages": [asdict(stage) for stage in result.stages],
            **_accuracy([result]),
        }
        for matrix, result in zip(matrices, results, strict=True)
    ]
    return {**each[0], **_accuracy(results), **({"matrices": each} if len(each) > 1 else {})}
