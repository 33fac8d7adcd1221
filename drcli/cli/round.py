"""`drcli round`: read, round each chosen tensor, write."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Context, Option

from drcli.cli import console, describe, flow, options, sum_options
from drcli.cli.job import Job
from drcli.cli.plan import Work
from drcli.cli.sum_options import SumOptions
from drcli.formats.draws import Destinations
from drcli.formats.source import Location
from drcli.rounding import METHODS, DrawSettings, Problem, Rounder, Summary, parse_step
from drcli.rounding.output_type import parse_dtype, require_holds_step
from drcli.rounding.settings import PREFERENCES
from drcli.rounding.survey import require_tolerance
from drcli.selection import Selection
from drcli.tensor import Tensor

if TYPE_CHECKING:
    from drcli.streaming import StreamedRounder

EXAMPLES = options.examples(
    "drcli round trips.npy",
    "drcli round census.csv --step 5 --seed 7 -o published.csv",
    "drcli round census.csv --step 5 --row-groups regions.csv --method closest",
    "drcli round trips.csv --row-totals homes.csv --col-totals jobs.csv",
    "drcli round people.csv --count-by area,age,sex --with-totals --step 5",
    "drcli round trips.npy --margins 0,1 --margins 2",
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
Prefer = Annotated[
    str,
    Option(
        "--prefer",
        metavar="WHAT",
        help="Where sums cross and the unbiased draw misses some: sums mends them, and unbiased "
        "leaves them.",
        autocompletion=lambda: list(PREFERENCES),
        rich_help_panel=sum_options.SUMS_PANEL,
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
    context: Context,
    input: options.Input,
    step: options.Step = "1",
    method: Method = "dependent",
    tolerance: options.Tolerance = None,
    row_groups: sum_options.RowGroups = None,
    col_groups: sum_options.ColGroups = None,
    row_totals: sum_options.RowTotals = None,
    col_totals: sum_options.ColTotals = None,
    at_most: sum_options.AtMost = False,
    margins: sum_options.Margins = None,
    targets: sum_options.Targets = None,
    balance: sum_options.Balance = None,
    symmetric: sum_options.Symmetric = False,
    prefer: Prefer = "sums",
    draws: sum_options.DrawCount = None,
    first_draw: sum_options.FirstDraw = 0,
    output: options.OutputFile = None,
    to: options.To = None,
    dtype: Dtype = None,
    only: options.Only = False,
    force: options.Force = False,
    index: options.Index = None,
    columns: options.Columns = None,
    totals: options.Totals = None,
    keep: options.Keep = None,
    count_by: options.CountBy = None,
    with_totals: options.WithTotals = False,
    header: options.Header = None,
    rows: options.Rows = None,
    delimiter: options.Delimiter = None,
    decimal: options.Decimal = None,
    seed: options.Seed = None,
    threads: options.Threads = None,
    memory: options.Memory = None,
    mpi: options.Mpi = False,
    report: options.Report = None,
    quiet: options.Quiet = False,
) -> None:
    """Round an array, a table or a weighted graph, and keep its sums.

    Each entry goes up or down at random, without bias. Each row sum, each column sum, any other
    margin and the total goes to its own floor or ceiling. Without -o, a.npy gives a.rounded.npy.
    """
    location, exact_step = Location.parse(input), parse_step(step)
    wanted = parse_dtype(dtype, "--dtype")
    require_holds_step(wanted, exact_step)
    require_tolerance(tolerance)
    measure = not quiet or report is not None
    settings = DrawSettings(0, method, dtype=wanted, prefer=prefer, measure=measure)
    numbers, many = sum_options.draw_numbers(draws, first_draw), draws is not None
    if many or first_draw:
        settings.require_chance()
    location.require()
    sums = SumOptions.parse(location, context.params)
    destinations = Destinations.plan(
        sums.inputs, "rounded", output, to, force=force, numbers=numbers, many=many
    )
    job = Job.of(
        "round", context.params, sums.inputs, destinations.outputs, random=settings.is_random
    )
    usual_itemsize = 4 if exact_step.denominator == 1 else 8  # int32, or float64
    work = Work(
        sums,
        job.threads,
        destinations,
        method=method,
        draws=len(numbers),
        result_itemsize=wanted.itemsize if wanted else usual_itemsize,
        only=only,
    )
    selection = replace(
        options.selection(context.params),
        step=exact_step,
        keeps_sums=settings.keeps_sums,
        as_matrix=destinations.take_only_matrices,
        bare=destinations.take_no_table,
    )
    _run(job, work, sums.selection(selection), settings, tolerance, numbers, step)


def _run(
    job: Job,
    work: Work,
    selection: Selection,
    settings: DrawSettings,
    tolerance: float | None,
    numbers: range,
    step_text: str,
) -> None:
    assert work.destinations
    read = flow.read(job, work, selection)
    if read is None:
        return job.finish("", [], {})
    prepared = flow.prepare(job, work, read, selection.step, tolerance)
    document, sums, method = prepared.document, work.options, settings.method
    rounders = _rounders(job, prepared, work.destinations, replace(settings, seed=job.seed))
    if job.world.rank > 0:
        return job.finish("", [], {})
    with prepared.limit():
        notes = [*flow.write_draws(job, work, document, rounders, numbers, selection.step)]
    if prepared.streamed:
        from drcli.streaming import dismiss

        dismiss(job.world)

    results = [rounder.summary() for rounder in rounders]
    if not settings.keeps_sums and sums.rows(read):
        notes.append(f"{method} keeps no sums, so subtotals and totals may be off")
    if not (job.quiet or sums.symmetric) and any(map(_could_be_symmetric, prepared.held.values())):
        notes.append("the input is symmetric; --symmetric keeps it so, as an undirected graph")
    fields = {
        "method": method,
        "step": step_text,
        "draws": len(numbers),
        "first_draw": numbers.start,
        "streamed": bool(prepared.streamed),
        **_report(document.tensors, results),
    }
    if prepared.streamed and not settings.keeps_sums:
        fields["missed_sums"] = None  # streaming does not count them
    summary = [
        *describe.data_rows(document),
        *sums.rows(read),
        *_summary(results, [*notes, *prepared.notes], sums),
        *_crossing_rows(prepared, results),
        *describe.output_rows(work.destinations.name, numbers),
    ]
    job.finish(f"Rounded {document.name} to multiples of {step_text} ({method})", summary, fields)
    for tensor, result in zip(document.tensors, results, strict=True):
        if settings.keeps_sums and result.warning:
            console.warning(f"{describe.full_name(document, tensor)}: {result.warning}")


def _could_be_symmetric(problem: Problem) -> bool:
    from drcli.rounding.symmetric import is_symmetric

    return is_symmetric(problem.tensor, problem.entries)


def _rounders(
    job: Job, prepared: flow.Prepared, destinations: Destinations, settings: DrawSettings
) -> "list[Rounder | StreamedRounder]":
    """One for each tensor. A rank other than the first does its part of the draws here."""
    document, output = prepared.document, destinations.outputs[0]
    own = [replace(settings, stream=flow.stream_of(document, t)) for t in document.tensors]
    streamed = {}
    if prepared.streamed:
        from drcli import streaming

        beside = Path("drcli" if output.is_stream else output.file).resolve()
        for number, stored in prepared.streamed.items():
            place = streaming.ResultPlace(number, output.name, beside)
            with flow.computing(job, document, document.tensors[number]):
                streamed[number] = streaming.rounder_for(stored, own[number], place, job.stopwatch)
        if job.world.rank > 0:
            streaming.serve(job.world, streamed)
    rounders: dict[int, Rounder | StreamedRounder] = {**streamed}
    for number, problem in prepared.held.items():
        with prepared.limit(), flow.computing(job, document, problem.tensor) as progress:
            rounders[number] = Rounder(problem, own[number], progress, stopwatch=job.stopwatch)
    return [rounders[number] for number in sorted(rounders)]


def _summary(
    results: Sequence[Summary], notes: Sequence[str], sums: SumOptions
) -> list[tuple[str, str]]:
    rows = []
    if sums.has_totals and not sums.at_most:
        count = sum(result.scaled_up for result in results)
        advice = " (--at-most leaves those alone)" if count else ""
        rows.append(("scaled up", f"{count:,} of the rows and columns{advice}"))
    rows += describe.note_rows(notes)
    if missable := sum(result.missable_pins for result in results):
        problem = f"not every nearly whole sum can be met: up to {missable:,} may be one step off"
        rows.append(("note", f"{problem}; give exact sums with --row-totals or --col-totals"))
    return [*rows, ("worst error", describe.errors(describe.worst_errors(results)))]


def _crossing_rows(prepared: flow.Prepared, results: Sequence[Summary]) -> list[tuple[str, str]]:
    rows = []
    for number, problem in prepared.held.items():
        result = results[number]
        if not problem.is_matrix:
            text = describe.sums(result.kept_sums, result.missed_sums, result.worst_sum_error)
            rows.append(("sums", f"{text}; {result.mended:,} of the entries mended"))
        if result.balance_errors:
            pairs = zip(problem.constraints.balance, result.balance_errors, strict=True)
            errors = ", ".join(f"{name} {error:.4g}" for name, error in pairs)
            rows.append(("balance", f"worst error: {errors}"))
    return rows


def _accuracy(results: Sequence[Summary]) -> dict[str, float]:
    counts = ("kept_sums", "missed_sums", "mended", "missable_pins", "scaled_up")
    return {
        **describe.worst_errors(results),
        "bias_bound": max(result.bias_bound for result in results),
        **{name: sum(getattr(result, name) for result in results) for name in counts},
    }


def _report(tensors: Sequence[Tensor], results: Sequence[Summary]) -> dict[str, Any]:
    """The top level has the first tensor's shape and stages, and the worst errors of all."""
    each = [
        {
            "key": tensor.key,
            "shape": tensor.shape,
            "stages": [asdict(stage) for stage in result.stages],
            **_accuracy([result]),
        }
        for tensor, result in zip(tensors, results, strict=True)
    ]
    return {**each[0], **_accuracy(results), **({"matrices": each} if len(each) > 1 else {})}
