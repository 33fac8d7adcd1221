"""One run of `drcli sgd`: read, train, write the model and tell how it went."""

import itertools
import math
import os
import threading
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import typer

from drcli.api.fitting import Trainer, settings_for
from drcli.api.model import Model, schema_of, write_model
from drcli.cli import console, samples, signals
from drcli.cli.job import Job
from drcli.formats import dataset
from drcli.formats.output import Output
from drcli.formats.results import Results
from drcli.formats.samples import Dataset, Request
from drcli.formats.source import Location
from drcli.resources import show_size
from drcli.table import Numbers, Part, Texts, counted
from drcli.training.metrics import Metrics
from drcli.training.record import FitOutcome, HistoryEntry, Training
from drcli.training.request import Hooks, Settings

TARGET_MISSED = 1
_ENDINGS = {
    FitOutcome.CONVERGED: "converged",
    FitOutcome.STALLED: "stalled, and may not have converged; look for extreme values in the data",
    FitOutcome.SEPARATED: "separated the classes (--l2 would keep the weights small)",
    FitOutcome.NOISE_FLOOR: "stopped once gains were as small as overfitting (--epochs goes on)",
    FitOutcome.TARGET: "reached the target",
    FitOutcome.EPOCH_LIMIT: "ended by the epoch limit, and may not have converged",
    FitOutcome.STOPPED: "stopped by SIGTERM",
}
_LOSS_NAMES = {"logistic": "log loss", "softmax": "log loss"}


@dataclass(frozen=True)
class SgdRequest:
    """What the command line asks for."""

    data: Location
    request: Request
    test: Location | None
    test_request: Request
    init: Location | None
    loss: str | None
    folds: int | None
    settings: dict[str, Any]  # None for those that the user left out
    output: Output
    coefficients: Results | None
    measures_partition: bool


def run(job: Job, order: SgdRequest) -> None:
    with job.phase("read", f"Reading {order.data.name}"):
        init = Model.load(order.init.file) if order.init else None
        data, test = _read(order, init)
    settings = settings_for(order.settings, init)
    trainer = Trainer(data, test, order.loss, order.folds, init, settings, Hooks())
    with signals.catching_sigterm() as terminated:
        model = _train(job, trainer, terminated, job.world.broadcast(order.measures_partition))
        assert model.training
        stopped = model.training.outcome == FitOutcome.STOPPED
        if stopped:
            order = replace(order, output=_partial_output(order.output), coefficients=None)
        if job.world.rank > 0:
            job.finish("", [], {})
            return  # a launcher may kill rank 0 before it has spoken, if another rank fails first
        with job.phase("write", f"Writing {order.output.name}"):
            write_model(model, order.output)
            if order.coefficients:
                order.coefficients.write_table(_coefficients(model))
        job.finish(
            f"Trained a linear model ({model.loss} loss)",
            _summary(job, order, trainer, model, model.training),
            _report(job, trainer, model, model.training),
        )
    if stopped:
        name = console.printable(order.output.name)
        console.say(f"drcli: stopped by SIGTERM; go on with --init {name}")
        raise typer.Exit(signals.TERMINATED)
    if missed := _missed_target(model.training, settings):
        console.error(f"{missed}; the model is in {order.output.name}")
        raise typer.Exit(TARGET_MISSED)


def _read(order: SgdRequest, init: Model | None) -> tuple[Dataset, Dataset | None]:
    data = dataset.read(order.data, replace(order.request, like=schema_of(init) if init else None))
    request = replace(order.test_request, like=data.schema)
    test = dataset.read(order.test, request) if order.test else dataset.read_own_test(data, request)
    return data, test


def _train(job: Job, trainer: Trainer, stop: threading.Event, measure: bool) -> Model:
    epochs, count = trainer.settings.epochs, trainer.data.count
    with job.phase("compute", f"Training on {trainer.data.name}") as meter:

        def show(checkpoint: HistoryEntry) -> None:
            epoch = checkpoint.samples / count
            meter.share = epoch / epochs if epochs else None
            meter.detail = f"epoch {epoch:,.1f}, loss {checkpoint.loss:.6g}"

        hooks = Hooks(
            show,
            stop,
            job.world,
            watch_memory=True,
            measure_partition=measure,
            stopwatch=job.stopwatch,
        )
        trainer = replace(trainer, hooks=hooks)
        model = trainer.train()
    with job.phase("score", "Scoring"):
        return trainer.cross_validate(trainer.score_test(model))


def _partial_output(output: Output) -> Output:
    """A name that is still free: an earlier partial model may be this run's `--init`."""
    stem = "model" if output.is_stream else output.file.removesuffix(".npz")
    later = (f"{stem}.partial-{number}.npz" for number in itertools.count(2))
    names = itertools.chain([f"{stem}.partial.npz"], later)
    return Output(next(name for name in names if not os.path.lexists(name)))


def _coefficients(model: Model) -> list[Part]:
    """A row for each feature, and with several outputs a column for each class."""
    base = schema_of(model).index_base
    first = 1 if base is None else base
    features = model.feature_names or map(str, range(first, first + model.coef.shape[1]))
    names = ["(intercept)", *features]
    classes = model.classes if model.class_names is None else model.class_names
    titles = ["coefficient"] if len(model.coef) == 1 else [str(c) for c in np.asarray(classes)]
    values = np.vstack([model.intercept, model.coef.T]) + 0.0  # which makes -0 plain 0
    return [Texts("feature", np.arange(len(names)), names), Numbers(titles, values)]


def _missed_target(training: Training, settings: Settings) -> str | None:
    loss, accuracy = settings.target_loss, settings.target_accuracy
    if training.outcome == FitOutcome.TARGET or (loss is not None and training.train_loss <= loss):
        return None
    if loss is not None:
        return f"the loss ended at {training.train_loss:.6g}, above --target-loss {loss:g}"
    if accuracy is not None:
        reached = training.test_accuracy
        return f"the accuracy ended at {reached:g}, below --target-accuracy {accuracy}"
    return None


def _report(job: Job, trainer: Trainer, model: Model, training: Training) -> dict[str, Any]:
    settings, count = trainer.settings, trainer.data.count
    intra, inter = training.correlation
    report = {
        "loss": model.loss,
        "l2": model.l2,
        "l1": model.l1,
        "standardized": model.standardized,
        "update": settings.update,
        "momentum": settings.momentum,
        "plain": settings.plain,
        "shape": (count, model.coef.shape[1]),
        "outcome": str(training.outcome),
        "epochs": training.history[-1].samples / count,
        "hogwild_samples": training.hogwild_samples,
        "workers": training.workers,
        "rate": training.rate,
        "train_loss": training.train_loss,
        "validation": [trial._asdict() for trial in training.validation],
        "history": [checkpoint._asdict() for checkpoint in training.history],
        "partition": {"seconds": training.partition_seconds, "intra": intra, "inter": inter},
        "block_rows": training.block_rows,
    }
    if model.folds:
        report["folds"] = {"count": trainer.folds, **_measured(model.folds)}
    if held_out := model.test or model.folds:
        report |= {f"test_{name}": value for name, value in _measured(held_out).items()}
    if job.world.size > 1:
        report["traffic"] = asdict(training.traffic)
    return report


def _measured(metrics: Metrics) -> dict[str, float]:
    return {name: value for name, value in asdict(metrics).items() if value is not None}


def _summary(
    job: Job, order: SgdRequest, trainer: Trainer, model: Model, training: Training
) -> list[tuple[str, str]]:
    data, test, settings = trainer.data, trainer.test, trainer.settings
    kind = "amounts" if model.classes is None else f"{len(model.classes):,} classes"
    rows = [*samples.data_rows(data), *(("note", note) for note in (test.notes if test else ()))]
    rows.append(("labels", f"{data.sources.get('labels', data.name)}: {kind}"))
    rows += [(role, name) for role, name in data.sources.items() if role != "labels"]
    if training.block_rows:
        blocks = f"read from disk in shuffled blocks of {counted(training.block_rows, 'row')}"
        rows.append(("memory", blocks))
    rows += [("penalty", _show_penalty(model, training)), ("training", _show_work(data, training))]
    if settings.partition == "correlation":
        correlation = samples.show_correlation(*training.correlation)
        rows.append(("partition", f"{counted(training.groups, 'group')}; {correlation}"))
    if job.world.size > 1:
        rows.append(("sent", f"{show_size(job.world.bytes_sent)} by rank 0"))
    if settings.update != "gradient":
        momentum = f", momentum {settings.momentum:g}" if settings.momentum else ""
        rows.append(("updates", f"{settings.update}{momentum}"))
    rows.append(("outcome", f"{_ENDINGS[training.outcome]}; train loss {training.train_loss:.6g}"))
    if test and model.test:
        rows.append(("test", f"{_show_metrics(model.loss, model.test)} on {test.name}"))
    if model.folds:
        rows.append((f"{order.folds} folds", _show_metrics(model.loss, model.folds)))
    outputs = [order.output, order.coefficients.output] if order.coefficients else [order.output]
    return [*rows, ("output", ", ".join(output.name for output in outputs))]


def _show_penalty(model: Model, training: Training) -> str:
    penalties = {"l2": model.l2, "l1": model.l1}
    parts = [
        f"{name} {value:.3g} on standardized features"
        if name in model.standardized
        else f"{name} {value:g}"
        for name, value in penalties.items()
        if value
    ]
    text = ", ".join(parts) or "none"
    if training.validation:
        text += f", the best of {len(training.validation)} by validation"
    if model.l1:
        text += f"; {np.count_nonzero(model.coef):,} of {model.coef.size:,} coefficients are not 0"
    return text


def _show_work(data: Dataset, training: Training) -> str:
    epochs = round(training.hogwild_samples / data.count, 2)
    work = f"{epochs:,g} epoch" if epochs == 1 else f"{epochs:,g} epochs"
    work += f" on {counted(training.workers, 'worker')}"
    if passes := (training.history[-1].samples - training.hogwild_samples) // data.count:
        work += f", then {passes:,} finishing {'pass' if passes == 1 else 'passes'}"
    return work


def _show_metrics(loss: str, metrics: Metrics) -> str:
    parts = []
    if metrics.accuracy is not None:
        parts.append(f"accuracy {metrics.accuracy:.2%}")
    if metrics.r2 is not None:
        parts.append(f"{'deviance ' if loss == 'poisson' else ''}R² {metrics.r2:.4f}")
    if not math.isnan(metrics.loss):
        parts.append(f"{_LOSS_NAMES.get(loss, 'loss')} {metrics.loss:.4g}")
    if metrics.auc is not None:
        parts.append(f"AUC {metrics.auc:.4f}")
    return ", ".join(parts)
