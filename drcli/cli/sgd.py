"""`drcli sgd`: the command line. The work is in `sgd_run`, which only this command imports."""

from dataclasses import replace
from typing import Any

from typer import Context

from drcli.cli import options, samples
from drcli.cli import sgd_options as own
from drcli.cli.job import Job
from drcli.errors import InputError
from drcli.formats import registry
from drcli.formats.output import Output, name_beside
from drcli.formats.source import Location

EXAMPLES = options.examples(
    "drcli sgd churn.csv --label-column churned --folds 5 --coefficients table.csv",
    "drcli sgd claims.csv --label-column claims --loss poisson --offset log_years",
    "drcli sgd mnist.npz --partition correlation --report run.json",
    "drcli sgd train.svm --test test.svm --loss hinge --l2 1e-4",
    "drcli sgd images-idx3-ubyte.gz --labels labels-idx1-ubyte.gz",
    "drcli sgd huge.npy --labels y.npy --memory 2G",
    "mpiexec -n 2 drcli sgd huge.h5 --mpi",
    "drcli sgd big.npz --init big.model.partial.npz",
)


def command(
    context: Context,
    data: samples.Data,
    labels: own.Labels = None,
    label_column: samples.LabelColumn = None,
    index: samples.Index = None,
    columns: samples.Columns = None,
    categorical: samples.Categorical = None,
    weights: own.Weights = None,
    offset: samples.Offset = None,
    test: own.Test = None,
    test_labels: own.TestLabels = None,
    test_offset: own.TestOffset = None,
    folds: own.Folds = None,
    header: options.Header = None,
    rows: options.Rows = None,
    delimiter: options.Delimiter = None,
    decimal: options.Decimal = None,
    loss: own.Loss = None,
    l2: own.L2 = None,
    l1: own.L1 = None,
    no_intercept: own.NoIntercept = False,
    init: own.Init = None,
    partition: own.Partition = "random",
    epochs: own.Epochs = None,
    rate: own.Rate = None,
    batch: own.Batch = None,
    target_loss: own.TargetLoss = None,
    target_accuracy: own.TargetAccuracy = None,
    update: own.Update = "gradient",
    momentum: own.Momentum = 0.0,
    plain: own.Plain = False,
    output: own.ModelOutput = None,
    coefficients: own.Coefficients = None,
    force: options.Force = False,
    seed: options.Seed = None,
    threads: options.Threads = None,
    memory: options.Memory = None,
    mpi: options.Mpi = False,
    report: options.Report = None,
    quiet: options.Quiet = False,
) -> None:
    """Train a linear model with lock-free threads.

    Raw data needs no encoding, scaling or tuning. Without -o, a.csv gives a.model.npz.
    """
    from drcli.api import fitting
    from drcli.cli import sgd_run
    from drcli.formats.results import TABLE_FORMATS, Results
    from drcli.formats.samples import Request

    settings = _settings(context.params)
    fitting.check_options(loss, folds)
    fitting.settings_for(settings, None)  # a bad option is refused before anything is read
    if test_labels is not None and test is None:
        raise InputError("--test-labels needs --test, for the samples that they belong to")
    selection = options.selection(context.params)
    roles = samples.columns_and_files(label_column, labels, {"weights": weights, "offset": offset})
    test_roles = samples.columns_and_files(label_column, test_labels, {"offset": test_offset})
    location = Location.parse(data)
    held_out = None if test is None else Location.parse(test)
    start = None if init is None else Location(init)
    places = (location, held_out, start, *roles.files.values(), *test_roles.files.values())
    inputs = [place for place in places if place]
    target, table = _model_output(output, inputs, force), None
    if coefficients is not None:
        table = Results.plan(Output(coefficients, force=force, inputs=inputs), None, TABLE_FORMATS)
        if table.output.clashes_with(target):
            raise InputError(f"--coefficients {coefficients} is also the model; give another name")
    job = Job.of("sgd", context.params, inputs, [target, table.output] if table else [target])
    # The lines that hold the training table say nothing of another file.
    test_selection = replace(selection, rows=None)
    order = sgd_run.SgdRequest(
        data=location,
        request=Request("train", selection, *roles, categorical=categorical, threads=job.threads),
        test=held_out,
        test_request=Request("test", test_selection, *test_roles, threads=job.threads),
        init=start,
        loss=loss,
        folds=folds,
        settings=settings | {"seed": job.seed, "threads": job.threads},
        output=target,
        coefficients=table,
        measures_partition=report is not None or (partition == "correlation" and not quiet),
    )
    sgd_run.run(job, order)


def _settings(params: options.Params) -> dict[str, Any]:
    """The keywords of `drcli.sgd` that say how to train."""
    schedule = ("partition", "epochs", "rate", "batch", "target_loss", "target_accuracy")
    return {
        "l2": _penalty(params["l2"]),
        "l1": _penalty(params["l1"]),
        "intercept": False if params["no_intercept"] else None,
        **{name: params[name] for name in (*schedule, "update", "momentum", "plain")},
    }


def _penalty(text: str | None) -> float | str | None:
    """Anything but a number is passed on as it is, to be checked with the other settings."""
    try:
        return None if text is None else float(text)
    except ValueError:
        return text


def _model_output(file: str | None, inputs: list[Location], force: bool) -> Output:
    name = name_beside(inputs[0], "model", ".npz") if file is None else file
    output = Output(name, force=force, inputs=inputs)
    if output.suffix != ".npz" and registry.for_extension(output.suffix):
        raise InputError(f"a model is an npz file; give {name} the extension .npz")
    if output.is_terminal:
        raise InputError("a model is not for a terminal; redirect it, or name a file with -o")
    return output
