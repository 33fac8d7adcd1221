"""`drcli sample`: draw entries with probability proportional to their weights, in exact numbers."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Annotated, Any

from typer import Option

from drcli.cli import describe, flow, options, sum_options
from drcli.cli.job import Job
from drcli.cli.plan import Work
from drcli.cli.sum_options import SumOptions
from drcli.errors import InputError
from drcli.formats.document import Document, Replacement
from drcli.formats.draws import Destinations
from drcli.formats.source import Location
from drcli.formats.writing import Destination
from drcli.resources import enforced_limit
from drcli.sampling import Design, Sampler
from drcli.selection import Selection

EXAMPLES = options.examples(
    "drcli sample weights.npy --count 1000 --probabilities chances.npy",
    "drcli sample farms.csv::area --per-group 5 --row-groups farms.csv::county",
    "drcli sample scores.csv --per-row 3 --max-per-col 6",
    "drcli sample scores.csv --per-row 3 --col-groups labs.csv --max-per-group 1",
)
# So fine a step that writing multiples of it changes no probability that matters.
_UNROUNDED = Fraction(1, 2**900)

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
    input: options.Input,
    count: sum_options.Count = None,
    per_row: sum_options.PerRow = None,
    per_col: sum_options.PerCol = None,
    per_group: sum_options.PerGroup = None,
    max_per_row: sum_options.MaxPerRow = None,
    max_per_col: sum_options.MaxPerCol = None,
    max_per_group: sum_options.MaxPerGroup = None,
    repeats: sum_options.Repeats = False,
    row_groups: sum_options.RowGroups = None,
    col_groups: sum_options.ColGroups = None,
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
    seed: options.Seed = None,
    threads: options.Threads = None,
    memory: options.Memory = None,
    report: options.Report = None,
    quiet: options.Quiet = False,
) -> None:
    """Draw entries with probability proportional to their weights, in exact numbers.

    The output has 1 for each entry drawn, and a list of units gains the columns selected and
    probability. Without -o, a.npy gives a.sampled.npy.
    """
    location, numbers = Location.parse(input), sum_options.draw_numbers(draws, first_draw)
    if (count, per_row, per_col, per_group) == (None,) * 4:
        raise InputError("say how many to draw, with --count, --per-row, --per-col or --per-group")
    location.require()
    sums = SumOptions.parse(
        location,
        {
            "row_groups": row_groups,
            "col_groups": col_groups,
            "per_row": per_row,
            "per_col": per_col,
            "per_group": per_group,
            "max_per_row": max_per_row,
            "max_per_col": max_per_col,
            "max_per_group": max_per_group,
        },
    )
    destinations = Destinations.plan(
        sums.inputs, "sampled", output, to, force=force, numbers=numbers, many=draws is not None
    )
    chances = _plan_probabilities(sums.inputs, probabilities, destinations, force)
    outputs = [*destinations.outputs, *([chances.output] if chances else [])]
    job = Job(
        "sample",
        inputs=sums.inputs,
        outputs=outputs,
        seed=seed,
        threads=threads,
        memory=memory,
        report=report,
        quiet=quiet,
    )
    work = Work(sums, job.threads, destinations, draws=len(numbers), only=only, is_sample=True)
    selection = Selection(index=index, columns=columns, totals=totals)
    read = flow.read(job, work, sums.selection(selection, is_sample=True))
    assert read
    with enforced_limit():
        document = flow.load(job, work, read, dict(enumerate(work.plans(read, ranks=1))))
        counted = {} if count is None else {"count": count}
        designs = [Design({**quotas, **counted}, repeats=repeats) for quotas in read.quotas]
        if chances:
            chances.format_for(document)
        samplers = _prepare(job, document, designs)
        first_chances = samplers[0].probabilities
        notes = flow.write_draws(job, work, document, samplers, numbers, Fraction(1), first_chances)
        if chances:
            with job.phase("write", f"Writing {chances.output.name}"):
                values = [sampler.probabilities() for sampler in samplers]
                chances.write(document, Replacement(values, _UNROUNDED, only=True))
        size, certain = sum(s.size for s in samplers), sum(s.certain for s in samplers)
    rows = [*describe.data_rows(document), *sums.rows(read), *(("note", note) for note in notes)]
    if certain:
        rows.append(("certain", f"{certain:,}, too heavy to be left out"))
    rows += describe.output_rows(destinations.name, numbers)
    if chances:
        rows.append(("probabilities", chances.output.name))
    results: dict[str, Any] = {
        "shape": document.tensors[0].values.shape,
        "count": size,
        "certain": certain,
    }
    results |= {"draws": len(numbers), "first_draw": first_draw}
    job.finish(f"Sampled {size:,} from {document.name}", rows, results)


def _plan_probabilities(
    inputs: Sequence[Location], file: str | None, destinations: Destinations, force: bool
) -> Destination | None:
    if file is None:
        return None
    chances = Destination.plan(inputs[0], "", file, None, force=force, others=inputs[1:])
    if any(map(chances.output.clashes_with, destinations.outputs)):
        raise InputError(f"--probabilities {file} is also the output; give it another name")
    return chances


def _prepare(job: Job, document: Document, designs: Sequence[Design]) -> list[Sampler]:
    samplers = []
    for matrix, design in zip(document.tensors, designs, strict=True):
        with flow.computing(job, document, matrix) as progress:
            stream = flow.stream_of(document, matrix)
            samplers.append(
                Sampler(
                    matrix,
                    design,
                    seed=job.seed,
                    threads=job.threads,
                    stream=stream,
                    progress=progress,
                )
            )
    return samplers
