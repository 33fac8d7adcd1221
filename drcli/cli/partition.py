"""`drcli partition`: write a group number for each sample."""

from typing import TYPE_CHECKING, Annotated

from typer import Context, Option

from drcli.cli import options, samples
from drcli.cli.job import Job
from drcli.formats.output import Output, name_beside
from drcli.formats.source import Location
from drcli.table import counted

if TYPE_CHECKING:
    from drcli.formats.results import Results
    from drcli.formats.samples import Dataset
    from drcli.training.rows import SampleRows

EXAMPLES = options.examples(
    "drcli partition mnist.npz --parts 8",
    "drcli partition reviews.svm --parts 4 -o groups.csv --report groups.json",
    "drcli partition small.npy --method greedy -o -",
)

Parts = Annotated[int, Option("--parts", metavar="K", help="The number of groups.")]
Method = Annotated[
    str,
    Option(
        "--method",
        metavar="M",
        help="lloyd is the best, in linear time; greedy is the poster's, in quadratic time; "
        "random ignores the features.",
        autocompletion=lambda: ["lloyd", "greedy", "random"],
    ),
]


def command(
    context: Context,
    data: samples.Data,
    parts: Parts = 4,
    method: Method = "lloyd",
    label_column: samples.LabelColumn = None,
    index: samples.Index = None,
    columns: samples.Columns = None,
    categorical: samples.Categorical = None,
    header: options.Header = None,
    rows: options.Rows = None,
    delimiter: options.Delimiter = None,
    decimal: options.Decimal = None,
    output: options.OutputFile = None,
    to: samples.To = None,
    force: options.Force = False,
    seed: options.Seed = None,
    threads: options.Threads = None,
    memory: options.Memory = None,
    report: options.Report = None,
    quiet: options.Quiet = False,
) -> None:
    """Split samples into balanced, correlated groups.

    Groups count from 0, and differ in size by at most one. Without -o, a.npz gives a.partition.npy.
    """
    from drcli.formats import dataset
    from drcli.formats.results import Results
    from drcli.formats.samples import Request
    from drcli.training import groups

    groups.check_options(parts, method)
    location = Location.parse(data)
    if output is None:
        output = name_beside(location, "partition", f".{(to or 'npy').lower().lstrip('.')}")
    results = Results.plan(Output(output, force=force, inputs=[location]), to)
    job = Job.of(
        "partition", context.params, [location], [results.output], random=method != "greedy"
    )
    selection = options.selection(context.params)
    roles = samples.columns_and_files(label_column, None, {})
    request = Request("partition", selection, *roles, categorical=categorical, threads=job.threads)
    with job.phase("read", f"Reading {location.name}"):
        found = dataset.read(location, request)
        with found.errors_located():
            x = _rows_that_fit(found, parts, method, results)
    with job.phase("compute", f"Splitting {found.name}") as meter, found.errors_located():
        group_of = groups.partition(
            x, parts, method=method, seed=job.seed, threads=job.threads, progress=meter
        )
    with job.phase("score", "Measuring the groups"):
        intra, inter = groups.correlation(x, group_of, job.threads)
    with job.phase("write", f"Writing {results.output.name}"):
        results.write("groups", [group_of], len(group_of))
    job.finish(
        f"Split {found.name} into {counted(parts, 'group')} ({method})",
        [
            *samples.data_rows(found),
            ("groups", samples.show_correlation(intra, inter)),
            ("output", results.output.name),
        ],
        {
            "method": method,
            "parts": parts,
            "partition": {"seconds": job.seconds["compute"], "intra": intra, "inter": inter},
        },
    )


def _rows_that_fit(data: "Dataset", parts: int, method: str, results: "Results") -> "SampleRows":
    """Only the greedy method must have them all in memory."""
    from drcli.training import budget, groups

    x = budget.open_rows(data.x, "the partition")
    need = groups.working_bytes(x, parts) + results.holding_bytes(x.count, 4)
    if method == "greedy":
        return budget.hold(x, need, "the partition")
    return budget.plan([x], need, "the partition").apply(x)
