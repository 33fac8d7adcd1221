"""`drcli sgd`: the command line. The work is in `sgd_run`, which only this command imports."""

from drcli.cli import options, samples
from drcli.cli import sgd_options as own
from drcli.cli.job import Job
from drcli.errors import InputError
from drcli.formats import registry
from drcli.formats.output import Output, name_beside
from drcli.formats.source import Location

EXAMPLES = options.examples(
    "drcli sgd mnist.npz --partition correlation --report run.json",
    "drcli sgd churn.csv --label-column churned --index customer",
    "drcli sgd train.svm --test test.svm --loss hinge --l2 1e-4",
    "drcli sgd images-idx3-ubyte.gz --labels labels-idx1-ubyte.gz",
    "drcli sgd huge.npy --labels y.npy --memory 2G",
    "mpiexec -n 4 drcli sgd huge.h5 --mpi",
    "drcli sgd big.npz --init big.model.partial.npz",
)


def command(
    data: samples.Data,
    labels: own.Labels = None,
    label_column: samples.LabelColumn = None,
    index: samples.Index = None,
    columns: samples.Columns = None,
    test: own.Test = None,
    test_labels: own.TestLabels = None,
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
    force: options.Force = False,
    seed: options.Seed = None,
    threads: options.Threads = None,
    memory: options.Memory = None,
    mpi: options.Mpi = False,
    report: options.Report = None,
    quiet: options.Quiet = False,
) -> None:
    """Train a linear model with lock-free threads.

    Raw data needs no scaling, shuffling or tuning. Without -o, a.npz gives a.model.npz.
    """
    from drcli.cli.sgd_run import Files, train
    from drcli.training.request import check_options

    settings = {
        "loss": loss,
        "partition": partition,
        "l2": l2,
        "l1": l1,
        "epochs": epochs,
        "rate": rate,
        "batch": batch,
        "target_loss": target_loss,
        "target_accuracy": target_accuracy,
        "update": update,
        "momentum": momentum,
        "plain": plain,
    }
    check_options(settings)
    if test_labels is not None and test is None:
        raise InputError("--test-labels needs --test, for the samples that they belong to")
    given = [None if name is None else Location.parse(name) for name in (labels, test, test_labels)]
    location, start = Location.parse(data), None if init is None else Location(init)
    inputs = [place for place in (location, *given, start) if place]
    target = _model_output(output, inputs, force)
    job = Job(
        "sgd",
        inputs=inputs,
        outputs=[target],
        seed=seed,
        threads=threads,
        memory=memory,
        mpi=mpi,
        report=report,
        quiet=quiet,
    )
    table = label_column, index, columns
    files = Files(location, given[0], given[1], given[2], start, target, *table, report is not None)
    train(job, files, {**settings, "intercept": False if no_intercept else None})


def _model_output(file: str | None, inputs: list[Location], force: bool) -> Output:
    name = name_beside(inputs[0], "model", ".npz") if file is None else file
    output = Output(name, force=force, inputs=inputs)
    if output.suffix != ".npz" and registry.for_extension(output.suffix):
        raise InputError(f"a model is an npz file; give {name} the extension .npz")
    if output.is_terminal:
        raise InputError("a model is not for a terminal; redirect it, or name a file with -o")
    return output
