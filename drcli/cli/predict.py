"""`drcli predict`: apply a model to samples."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

from drcli.arrays import Array
from drcli.cli import options, samples
from drcli.cli.job import Job
from drcli.formats.output import Output
from drcli.formats.source import STANDARD_STREAM, Location
from drcli.resources import require_memory

if TYPE_CHECKING:
    from drcli.api.model import Model
    from drcli.formats.results import Results
    from drcli.formats.samples import Dataset

EXAMPLES = options.examples(
    "drcli predict reviews.model.npz new.svm",
    "drcli predict churn.model.npz customers.csv --proba -o risk.csv",
    "drcli predict mnist.model.npz mnist.npz::X_test -o digits.npy",
)

ModelFile = Annotated[str, Argument(metavar="MODEL", help="A file that drcli sgd wrote.")]
Proba = Annotated[
    bool,
    Option("--proba", help="Write each class's probability; as text, under a line of the classes."),
]


def command(
    context: Context,
    model: ModelFile,
    data: samples.Data,
    proba: Proba = False,
    label_column: samples.LabelColumn = None,
    index: samples.Index = None,
    columns: samples.Columns = None,
    offset: samples.Offset = None,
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
    """Predict a label or a value for each sample.

    A table's columns are matched by name. Without -o, each result is a line on standard output.
    """
    from drcli.api.model import Model, require_probabilities, schema_of
    from drcli.formats import dataset
    from drcli.formats.results import Results
    from drcli.formats.samples import Request

    selection = options.selection(context.params)
    roles = samples.columns_and_files(label_column, None, {"offset": offset})
    model_file, data_file = Location(model), Location.parse(data)
    inputs = [model_file, data_file, *roles.files.values()]
    file = STANDARD_STREAM if output is None else output
    results = Results.plan(Output(file, force=force, inputs=inputs), to)
    job = Job.of("predict", context.params, inputs, [results.output], random=False)
    with job.phase("read", f"Reading {data_file.name}"):
        fitted = Model.load(model)
        if proba:
            require_probabilities(fitted)
        request = Request("predict", selection, *roles, like=schema_of(fitted), threads=job.threads)
        found = dataset.read(data_file, request)
    with job.phase("write", f"Predicting {found.name}"):
        _write(job, fitted, found, results, proba)
    job.finish(
        f"Predicted with {model_file.name} ({fitted.loss})",
        [*samples.data_rows(found), ("output", results.output.name)],
        {"loss": fitted.loss, "samples": found.count},
    )


def _write(job: Job, model: "Model", data: "Dataset", results: "Results", proba: bool) -> None:
    """Rows on disk stay there, and results are made as they are written."""
    from drcli.api.model import predictions, score_blocks
    from drcli.formats.results import TABLE_FORMATS
    from drcli.training import budget
    from drcli.training.metrics import probabilities

    spelled = results.is_text and model.class_names is not None
    classes = model.class_names if spelled else model.classes
    width = 1  # of one sample's result, in float64 numbers
    if classes is not None and (proba or results.format not in TABLE_FORMATS):
        width = len(classes) if proba else -(-classes.itemsize // 8)
    with data.errors_located():
        rows = budget.open_rows(data.x, "predicting")
        need = budget.scoring_bytes(rows, model.coef.size, job.threads)
        require_memory(need + results.holding_bytes(rows.count, 8 * width), "predicting")

    def blocks() -> Iterator[Array]:
        scored = score_blocks(
            model, replace(data, x=rows), job.threads, max(width, len(model.coef))
        )
        while True:
            with job.stopwatch.phase("compute"):
                if (block := next(scored, None)) is None:
                    return
                _, scores = block
                made = probabilities(model.loss, scores) if proba else predictions(model, scores)
            yield made

    if proba and classes is not None:
        results.write("probabilities", blocks(), data.count, header=classes.tolist())
    else:
        results.write("predictions", blocks(), data.count, classes=classes)
