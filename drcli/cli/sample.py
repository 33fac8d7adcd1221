"""`drcli sample`: draw units with probability proportional to their weights, in exact numbers."""

import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Annotated

import numpy as np
from typer import Context, Option

from drcli.cli import describe, flow, options, sample_options, sum_options
from drcli.cli.job import Job
from drcli.cli.plan import Work
from drcli.cli.sample_options import SampleInput, SampleOptions
from drcli.cli.sum_options import Input
from drcli.errors import InputError
from drcli.formats.document import Document, Replacement
from drcli.formats.draws import Destinations
from drcli.formats.source import Location
from drcli.formats.writing import Destination
from drcli.labels import readable
from drcli.resources import enforced_limit
from drcli.rounding import DrawSettings
from drcli.sampling import Sampler
from drcli.sampling.auxiliary import BalanceError
from drcli.tables.sampled import UnitsTensor

EXAMPLES = options.examples(
    "drcli sample weights.npy --count 1000 --probabilities chances.npy",
    "drcli sample schools.csv::pupils --per-group 5 --row-groups region,level",
    "drcli sample patients.csv --equal --count 100 --balance age,sex,weight",
    "drcli sample plots.csv --equal --count 40 --spread east,north",
    "drcli sample scores.csv --per-row 3 --min-per-col 2 --max-per-col 6",
    "drcli sample scores.csv --per-row 3 --col-groups labs.csv --max-per-group 1",
)
# So fine a step that writing multiples of it changes no probability that matters.
_UNROUNDED = Fraction(1, 2**900)
_MOST_BALANCE_ROWS = 12

Probabilities = Annotated[
    str | None,
    Option(
        "--probabilities",
        metavar="FILE",
        help="Also write each entry's chance of being drawn, which estimators need.",
        rich_help_panel=options.OUTPUT_PANEL,
    ),
]


def command(
    context: Context,
    input: options.Input,
    count: sample_options.Count = None,
    per_group: sample_options.PerGroup = None,
    per_row: sample_options.PerRow = None,
    per_col: sample_options.PerCol = None,
    min_per_group: sample_options.MinPerGroup = None,
    min_per_row: sample_options.MinPerRow = None,
    min_per_col: sample_options.MinPerCol = None,
    max_per_group: sample_options.MaxPerGroup = None,
    max_per_row: sample_options.MaxPerRow = None,
    max_per_col: sample_options.MaxPerCol = None,
    equal: sample_options.Equal = False,
    row_groups: sample_options.Strata = None,
    col_groups: sample_options.ColGroups = None,
    balance: sample_options.Balance = None,
    spread: sample_options.Spread = None,
    ordered: sample_options.Ordered = False,
    take_all: sample_options.TakeAll = False,
    repeats: sample_options.Repeats = False,
    draws: sum_options.DrawCount = None,
    first_draw: sum_options.FirstDraw = 0,
    output: options.OutputFile = None,
    to: options.To = None,
    probabilities: Probabilities = None,
    only: options.Only = False,
    force: options.Force = False,
    index: options.Index = None,
    columns: options.Columns = None,
    totals: options.Totals = None,
    header: options.Header = None,
    rows: options.Rows = None,
    delimiter: options.Delimiter = None,
    decimal: options.Decimal = None,
    seed: options.Seed = None,
    threads: options.Threads = None,
    memory: options.Memory = None,
    report: options.Report = None,
    quiet: options.Quiet = False,
) -> None:
    """Draw an exact number of units, with probabilities proportional to their weights.

    A list of units gains the columns selected, probability and sampling_weight. Any other input
    gives 1 for each entry drawn. Without -o, a.npy gives a.sampled.npy.
    """
    location, numbers = Location.parse(input), sum_options.draw_numbers(draws, first_draw)
    names = (*sample_options.QUOTAS, "row_groups", "col_groups", "balance", "spread")
    sums = SampleOptions.of(location, context.params, names)
    location.require()
    destinations = Destinations.plan(
        sums.inputs, "sampled", output, to, force=force, numbers=numbers, many=draws is not None
    )
    chances = _plan_probabilities(sums.inputs, probabilities, destinations, force)
    outputs = [*destinations.outputs, *([chances.output] if chances else [])]
    job = Job.of("sample", context.params, sums.inputs, outputs)
    work = Work(sums, job.threads, destinations, draws=len(numbers), only=only, is_sample=True)
    read = flow.read(job, work, sums.selection(options.selection(context.params)))
    assert read
    _run(job, work, read, numbers, chances, balanced=bool(balance))


def _run(
    job: Job,
    work: Work,
    read: Input,
    numbers: range,
    chances: Destination | None,
    *,
    balanced: bool,
) -> None:
    assert work.destinations
    sums, destinations = work.options, work.destinations
    with enforced_limit():
        document = flow.load(job, work, read, dict(enumerate(work.plans(read, ranks=1))))
        if chances:
            chances.format_for(document)
        if not work.only:
            _require_no_sheet_lost(document, destinations)
        samplers = prepare(job, document, read)
        written = document if work.only else stating_probabilities(document, samplers)
        notes = flow.write_draws(job, work, written, samplers, numbers, Fraction(1))
        if chances:
            with job.phase("write", f"Writing {chances.output.name}"):
                values = [sampler.probabilities() for sampler in samplers]
                chances.write(document, Replacement(values, _UNROUNDED, only=True))
        with job.phase("score", "Measuring the balance"):
            first = samplers[0]
            errors = first.balance_errors(first.draws(numbers.start, 1)[0]) if balanced else []
        counts = {
            name: sum(getattr(sampler, name) for sampler in samplers)
            for name in ("size", "certain", "taken_whole")
        }

    summary = [*describe.data_rows(document), *sums.rows(read), *describe.note_rows(notes)]
    if counts["taken_whole"]:
        summary.append(("taken whole", f"{counts['taken_whole']:,}, with fewer units than asked"))
    if counts["certain"]:
        summary.append(("certain", f"{counts['certain']:,} are in every sample"))
    summary += [*balance_rows(errors), *describe.output_rows(destinations.name, numbers)]
    if chances:
        summary.append(("probabilities", chances.output.name))
    size = counts.pop("size")
    results = {"shape": document.tensors[0].shape, "count": size, **counts}
    results |= {"balance": [error._asdict() for error in errors]}
    results |= {"draws": len(numbers), "first_draw": numbers.start}
    job.finish(f"Sampled {size:,} from {document.name}", summary, results)


def _plan_probabilities(
    inputs: Sequence[Location], file: str | None, destinations: Destinations, force: bool
) -> Destination | None:
    if file is None:
        return None
    chances = Destination.plan(inputs[0], "", file, None, force=force, others=inputs[1:])
    if any(map(chances.output.clashes_with, destinations.outputs)):
        raise InputError(f"--probabilities {file} is also the output; give it another name")
    return chances


def _require_no_sheet_lost(document: Document, destinations: Destinations) -> None:
    """A list's sample is a new table, which must not pass for a copy of a larger workbook."""
    tensor, workbooks = document.tensors[0], ("xlsx", "xlsm")
    if not isinstance(tensor, UnitsTensor) or document.format not in workbooks:
        return
    from drcli.formats.cells.grid import GridTable
    from drcli.formats.cells.workbook import open_workbook

    table = tensor.units.whole
    if isinstance(table, GridTable) and destinations.all[0].format_for(document).name in workbooks:
        with open_workbook(table.grid.source) as book:
            if len(book.sheets) > 1:
                raise InputError(
                    f"a sample of {table.name} would be a workbook without the other sheets; write "
                    "a .csv or .parquet with -o, or add --only for the labels and 0 or 1 alone"
                )


def prepare(job: Job, document: Document, input: Input) -> list[Sampler]:
    assert isinstance(input, SampleInput)
    samplers = []
    for tensor, design in zip(document.tensors, input.designs, strict=True):
        with flow.computing(job, document, tensor) as progress:
            settings = DrawSettings(job.seed, stream=flow.stream_of(document, tensor))
            samplers.append(Sampler(tensor, design, settings, job.threads, progress))
    return samplers


def stating_probabilities(document: Document, samplers: Sequence[Sampler]) -> Document:
    """The tables of a list of units then have each one's probability and sampling weight."""
    tensor = document.tensors[0]
    if not isinstance(tensor, UnitsTensor):
        return document
    probabilities = np.asarray(samplers[0].probabilities())
    return replace(document, tensors=[replace(tensor, probabilities=probabilities)])


def balance_rows(errors: Sequence[BalanceError]) -> list[tuple[str, str]]:
    """A summary row for each balanced column, or of many, for those that gain least."""
    shown, more = errors, len(errors) - _MOST_BALANCE_ROWS
    if more > 0:
        shown = sorted(errors, key=lambda own: -abs(own.error) / (own.unbalanced or math.inf))
    texts = [
        f"{readable(own.name)}: off by {_brief(own.error)} in {_brief(own.total, 5)} "
        f"(±{_brief(own.unbalanced)} without balance)"
        for own in shown[:_MOST_BALANCE_ROWS]
    ]
    texts += [f"and {more:,} that gain more"] if more > 0 else []
    return [("" if at else "balance", text) for at, text in enumerate(texts)]


def _brief(number: float, digits: int = 3) -> str:
    return f"{number:,.0f}" if 10 ** (digits - 1) <= abs(number) < 1e12 else f"{number:,.{digits}g}"
