"""One run of `drcli sgd`: read, train, write the model and tell how it went."""

import itertools
import os
import threading
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import typer

from drcli.arrays import Array
from drcli.cli import console, samples, signals
from drcli.cli.job import Job
from drcli.errors import EntryError, InputError
from drcli.formats import dataset
from drcli.formats import model as model_file
from drcli.formats.output import Output
from drcli.formats.samples import Dataset, Request
from drcli.formats.source import Location
from drcli.resources import show_size
from drcli.training import Model, sgd
from drcli.training.labels import LabelError
from drcli.training.model import Checkpoint, Outcome, Training
from drcli.training.monitor import HeldOutError

TARGET_MISSED = 1
_ENDINGS = {
    Outcome.CONVERGED: "converged",
    Outcome.SEPARATED: "separated the classes (--l2 would keep the weights small)",
    Outcome.NOISE_FLOOR: "stopped once the gains were as small as overfitting (--epochs goes on)",
    Outcome.TARGET: "reached the target",
    Outcome.EPOCH_LIMIT: "ended by the epoch limit, and may not have converged",
    Outcome.STOPPED: "stopped by SIGTERM",
}


@dataclass(frozen=True)
class Files:
    data: Location
    labels: Location | None
    test: Location | None
    test_labels: Location | None
    init: Location | None
    output: Output
    label_column: str | None
    index: str | None
    columns: str | None
    report: bool


@dataclass(frozen=True)
class Inputs:
    data: Dataset
    test: Dataset | None
    init: model_file.StoredModel | None


def train(job: Job, files: Files, given: dict[str, Any]) -> None:
    """`given` holds the keywords of `drcli.sgd`, with None for those that the user left out."""
    with job.phase("read", f"Reading {files.data.name}"):
        inputs = _read(files, job.threads)
    init = inputs.init
    inherited = (init.l2, init.l1, init.fit_intercept) if init else (0.0, 0.0, True)
    settings: dict[str, Any] = dict(zip(("l2", "l1", "intercept"), inherited, strict=True))
    settings |= {name: value for name, value in given.items() if value is not None}
    with signals.catching_sigterm() as terminated:
        measure = files.report or (settings["partition"] == "correlation" and not job.quiet)
        model = _fit(job, inputs, settings, terminated, job.world.broadcast(measure))
        assert model.training
        stopped = model.training.outcome == Outcome.STOPPED
        output = _partial_output(files.output) if stopped else files.output
        if job.world.rank == 0:
            with job.phase("write", f"Writing {output.name}"), output.open(seekable=True) as stream:
                model_file.write(_stored(model, inputs, settings), stream)
        _finish(job, replace(files, output=output), inputs, model, settings)
    if job.world.rank > 0:
        return  # a launcher may kill rank 0 before it has spoken, if another rank fails first
    if stopped:
        console.say(
            f"drcli: stopped by SIGTERM; go on with --init {console.printable(output.name)}"
        )
        raise typer.Exit(signals.TERMINATED)
    if missed := _missed_target(model.training, settings):
        console.error(f"{missed}; the model is in {output.name}")
        raise typer.Exit(TARGET_MISSED)


def _read(files: Files, threads: int) -> Inputs:
    init = model_file.read(files.init) if files.init else None
    request = Request(
        files.data,
        labels=files.labels,
        label_column=files.label_column,
        index=files.index,
        columns=files.columns,
        like=init.schema if init else None,
        threads=threads,
    )
    data = dataset.read(request)
    if files.test is None:
        return Inputs(data, dataset.read_own_test(data), init)
    request = replace(
        request, data=files.test, role="test", labels=files.test_labels, like=data.schema
    )
    return Inputs(data, dataset.read(request), init)


def _fit(
    job: Job, inputs: Inputs, settings: dict[str, Any], stop: threading.Event, measure: bool
) -> Model:
    data, test, init = inputs.data, inputs.test, inputs.init
    x = data.matrix.values
    with job.phase("compute", f"Training on {data.name}") as meter:

        def show(checkpoint: Checkpoint) -> None:
            epoch = checkpoint.samples / x.shape[0]
            meter.share = epoch / settings["epochs"] if "epochs" in settings else None
            meter.detail = f"epoch {epoch:,.1f}, loss {checkpoint.loss:.6g}"

        try:
            model = sgd(
                x,
                data.labels,
                test=test.matrix.values if test else None,
                test_labels=test.labels if test else None,
                init=Model(init.coef, init.intercept, init.loss, init.classes) if init else None,
                seed=job.seed,
                threads=job.threads,
                progress=show,
                stop=stop,
                world=job.world,
                watch_memory=True,
                measure_partition=measure,
                **settings,
            )
        except HeldOutError as error:
            assert test
            raise _located(test, error.cause) from None
        except InputError as error:
            raise _located(data, error) from None
    assert model.training
    job.seconds["score"] = model.training.score_seconds
    job.seconds["read"] += model.training.read_seconds
    job.seconds["compute"] -= model.training.score_seconds + model.training.read_seconds
    return model


def _located(data: Dataset, error: InputError) -> InputError:
    if isinstance(error, EntryError):
        return samples.located(data, error)
    return InputError(
        f"{data.labels_name if isinstance(error, LabelError) else data.name}: {error}"
    )


def _partial_output(output: Output) -> Output:
    """A name that is still free: an earlier partial model may be this run's `--init`."""
    stem = "model" if output.is_stream else output.file.removesuffix(".npz")
    names = (f"{stem}.partial{f'-{n}' * (n > 1)}.npz" for n in itertools.count(1))
    return Output(next(name for name in names if not os.path.lexists(name)))


def _stored(model: Model, inputs: Inputs, settings: dict[str, Any]) -> model_file.StoredModel:
    schema, names = inputs.data.schema, _class_names(model, inputs.data)
    if init := inputs.init:
        schema = schema if schema.feature_names or schema.index_base is not None else init.schema
        names = init.class_names
    penalties = settings["l2"], settings["l1"], settings["intercept"]
    parts = model.coef, model.intercept, model.loss, model.classes
    return model_file.StoredModel(*parts, schema, *penalties, names)


def _class_names(model: Model, data: Dataset) -> Array | None:
    """The first spelling of each class, such as `007` or `+1`, unless all are the plain ones."""
    if model.classes is None or data.label_texts is None:
        return None
    _, first = np.unique(np.asarray(data.labels), return_index=True)
    names: Array = np.array(data.label_texts[first].tolist())
    return None if names.tolist() == [str(label) for label in model.classes.tolist()] else names


def _missed_target(training: Training, settings: dict[str, Any]) -> str | None:
    loss, accuracy = settings.get("target_loss"), settings.get("target_accuracy")
    if training.outcome == Outcome.TARGET or (loss is not None and training.train_loss <= loss):
        return None
    if loss is not None:
        return f"the loss ended at {training.train_loss:.6g}, above --target-loss {loss:g}"
    if accuracy is not None:
        return (
            f"the accuracy ended at {training.test_accuracy:g}, below --target-accuracy {accuracy}"
        )
    return None


def _finish(job: Job, files: Files, inputs: Inputs, model: Model, settings: dict[str, Any]) -> None:
    training, x = model.training, inputs.data.matrix.values
    assert training
    intra, inter = training.correlation
    rows = _summary(inputs, model, training)
    if settings["partition"] == "correlation":
        parts = samples.count(training.groups, "group")
        rows.insert(-1, ("partition", f"{parts}; {samples.show_correlation(intra, inter)}"))
    if training.block_rows:
        blocks = f"read from disk in shuffled blocks of {samples.count(training.block_rows, 'row')}"
        rows.insert(1, ("memory", blocks))
    if job.world.size > 1:
        rows.insert(-1, ("sent", f"{show_size(job.world.bytes_sent)} by rank 0"))
    if settings["update"] != "gradient":
        momentum = f", momentum {settings['momentum']:g}" if settings["momentum"] else ""
        rows.insert(-1, ("updates", f"{settings['update']}{momentum}"))
    scores = {"test_accuracy": training.test_accuracy, "test_loss": training.test_loss}
    penalties = "".join(f", {name} {settings[name]:g}" for name in ("l2", "l1") if settings[name])
    job.finish(
        f"Trained a linear model ({model.loss} loss{penalties})",
        [*rows, ("output", files.output.name)],
        {
            "loss": model.loss,
            **{name: settings[name] for name in ("l2", "l1", "update", "momentum", "plain")},
            "shape": (x.shape[0], model.coef.shape[1]),
            "outcome": str(training.outcome),
            "epochs": training.history[-1].samples / x.shape[0],
            "hogwild_samples": training.hogwild_samples,
            "workers": training.workers,
            "rate": training.rate,
            "train_loss": training.train_loss,
            **{name: score for name, score in scores.items() if score is not None},
            "history": [checkpoint._asdict() for checkpoint in training.history],
            "partition": {"seconds": training.partition_seconds, "intra": intra, "inter": inter},
            "block_rows": training.block_rows,
            **({"traffic": asdict(training.traffic)} if job.world.size > 1 else {}),
        },
    )


def _summary(inputs: Inputs, model: Model, training: Training) -> list[tuple[str, str]]:
    data, test = inputs.data, inputs.test
    count = data.matrix.values.shape[0]
    kind = "amounts" if model.classes is None else samples.count(len(model.classes), "class")
    rows = [("data", samples.summary(data)), ("labels", f"{data.labels_name}: {kind}")]
    rows += [("note", note) for note in (*data.notes, *(test.notes if test else ()))]
    epochs = samples.count(round(training.hogwild_samples / count, 2), "epoch")
    work = f"{epochs} on {samples.count(training.workers, 'worker')}"
    if passes := (training.history[-1].samples - training.hogwild_samples) // count:
        work += f", then {samples.count(passes, 'finishing pass')}"
    rows += [("training", work), ("outcome", _ENDINGS[training.outcome])]
    result = f"train loss {training.train_loss:.6g}"
    if test and training.test_accuracy is not None:
        result += f", test accuracy {training.test_accuracy:.2%} on {test.name}"
    elif test:
        result += f", test loss {training.test_loss:.6g} on {test.name}"
    return [*rows, ("result", result)]
