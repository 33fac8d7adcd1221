"""`drcli predict`: apply a model to samples."""

from typing import Annotated

from typer import Argument, Option

from drcli.cli import options, samples
from drcli.cli.job import Job
from drcli.formats.output import Output
from drcli.formats.samples import Request
from drcli.formats.source import STANDARD_STREAM, Location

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
    with job.phase("compute", f"Predicting {found.name}"), samples.errors_located(found):
        predict = fitted.predict_proba if proba else fitted.predict
        values = predict(found.matrix.values, threads=job.threads)
    with job.phase("write", f"Writing {results.output.name}"):
        header = np.asarray(classes).tolist() if proba else None
        results.write("probabilities" if proba else "predictions", values, header)
    job.finish(
        f"Predicted with {inputs[0].name} ({stored.loss})",
        [
            ("data", samples.summary(found)),
            *(("note", note) for note in found.notes),
            ("output", results.output.name),
        ],
        {"loss": stored.loss, "samples": len(values)},
    )
