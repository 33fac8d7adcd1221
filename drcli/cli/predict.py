"""`drcli predict`: apply a model to samples."""

import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from drcli.arrays import Array
from drcli.cli import options, samples
from drcli.cli.job import Job
from drcli.formats.output import Output
from drcli.formats.samples import Dataset, Request
from drcli.formats.source import STANDARD_STREAM, Location

if TYPE_CHECKING:
    from drcli.formats.results import Results
    from drcli.training import Model
    from drcli.training.rows import Rows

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
    model: ModelFile,
    data: samples.Data,
    proba: Proba = False,
    label_column: samples.LabelColumn = None,
    index: samples.Index = None,
    columns: samples.Columns = None,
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
    import numpy as np

    from drcli.formats import dataset
    from drcli.formats import model as model_file
    from drcli.formats.results import Results
    from drcli.training import Model

    inputs = [Location(model), Location.parse(data)]
    file = STANDARD_STREAM if output is None else output
    results = Results.plan(Output(file, force=force, inputs=inputs), to)
    job = Job(
        "predict",
        inputs=inputs,
        outputs=[results.output],
        seed=seed,
        random=False,
        threads=threads,
        memory=memory,
        report=report,
        quiet=quiet,
    )
    with job.phase("read", f"Reading {inputs[1].name}"):
        stored = model_file.read(inputs[0])
        spelled = results.is_text and stored.class_names is not None
        classes = stored.class_names if spelled else stored.classes
        fitted = Model(stored.coef, stored.intercept, stored.loss, classes)
        if proba:
            fitted.require_probabilities()
        request = Request(
            inputs[1], "test", False, None, label_column, index, columns, stored.schema, job.threads
        )
        found = dataset.read(request)
        with samples.errors_located(found):
            rows = _rows_within_memory(found.matrix.values, fitted, results, proba, job.threads)
    header = np.asarray(classes).tolist() if proba else None
    blocks = _predictions(job, found, rows, fitted, proba)
    with job.phase("write", f"Predicting {found.name}"):
        results.write("probabilities" if proba else "predictions", blocks, rows.count, header)
    job.seconds["write"] -= job.seconds["compute"]
    job.finish(
        f"Predicted with {inputs[0].name} ({stored.loss})",
        [
            ("data", samples.summary(found)),
            *(("note", note) for note in found.notes),
            ("output", results.output.name),
        ],
        {"loss": stored.loss, "samples": rows.count},
    )


def _rows_within_memory(
    x: Any, model: "Model", results: "Results", proba: bool, threads: int
) -> "Rows":
    """Each row is used once, so rows on disk stay there."""
    from drcli.resources import require_memory
    from drcli.training import budget

    rows = budget.open_rows(x, "predicting")
    model.require_width(rows.features)
    need = budget.scoring_bytes(rows, model.coef.size, threads)
    row_bytes = 8 * _width(model, proba)
    require_memory(need + results.holding_bytes(rows.count, row_bytes), "predicting")
    return rows


def _width(model: "Model", proba: bool) -> int:
    """The size of one sample's result, in float64 numbers."""
    if model.classes is None:
        return 1
    return len(model.classes) if proba else -(-model.classes.itemsize // 8)


def _predictions(
    job: Job, found: Dataset, rows: "Rows", model: "Model", proba: bool
) -> Iterator[Array]:
    """Made while they are written, with their own time counted as `compute`."""
    width, start = max(_width(model, proba), len(model.coef)), time.perf_counter()
    with samples.errors_located(found):
        for scores in model.score_blocks(rows, threads=job.threads, width=width):
            block = model.probabilities_for(scores) if proba else model.labels_for(scores)
            job.seconds["compute"] += time.perf_counter() - start
            yield block
            start = time.perf_counter()
