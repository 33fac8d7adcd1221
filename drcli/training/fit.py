"""`drcli.sgd`: check the request, then run the stages."""

import math
import threading
import time
from dataclasses import replace
from typing import Any

import numpy as np

from drcli.binding import training as native
from drcli.edges import Array
from drcli.options import resolve_seed, resolve_threads
from drcli.training import groups, hogwild, labels, request, scaling, signs
from drcli.training import plain as plain_stage
from drcli.training.finish import Finisher, noise_allowance
from drcli.training.model import Model, Outcome, Training
from drcli.training.monitor import Monitor, Progress
from drcli.training.objective import featureless, objective
from drcli.training.samples import as_samples

EPOCH_LIMIT = 5000


def sgd(
    x: Any,
    y: Any,
    *,
    loss: str | None = None,
    partition: str = "random",
    l2: float = 0.0,
    l1: float = 0.0,
    intercept: bool = True,
    epochs: float | None = None,
    rate: float | None = None,
    batch: int | None = None,
    init: Model | None = None,
    test: Any = None,
    test_labels: Any = None,
    target_loss: float | None = None,
    target_accuracy: float | None = None,
    update: str = "gradient",
    momentum: float = 0.0,
    plain: bool = False,
    seed: int | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
    stop: threading.Event | None = None,
) -> Model:
    """Fit a linear model to the rows of `x`, dense or sparse, and their labels `y`.

    It minimises mean loss + l2/2 ‖w‖² + l1 ‖w‖₁ in the data's own units. The keywords are the
    options of `drcli sgd`. `progress` hears of each checkpoint, and setting `stop` ends the run
    with the model so far. The model's `training` tells how the run went and why it ended.
    """
    started = time.perf_counter()
    seed, threads = resolve_seed(seed), resolve_threads(threads)
    choices = {"loss": loss, "partition": partition, "update": update, "plain": plain}
    amounts = {"l2": l2, "l1": l1, "epochs": epochs, "rate": rate, "batch": batch}
    goals = {"target_loss": target_loss, "target_accuracy": target_accuracy}
    request.check_options(choices | amounts | goals | {"momentum": momentum})
    samples = as_samples(x)
    targets = request.targets_for(samples, y, loss, init)
    problem = native.Problem(
        samples,
        targets.values,
        targets.loss,
        targets.outputs,
        float(l2),
        float(l1),
        intercept_scale=float(bool(intercept)),
        precise=plain or targets.loss == "squared" or samples.values.dtype == np.float64,
    )
    targeted = target_loss is not None or target_accuracy is not None
    limit = epochs or (plain_stage.EPOCHS if plain and not targeted else EPOCH_LIMIT)
    rule = None
    if update in native.SIGN_UPDATES:
        rule = native.SignRule(update, float(momentum))
        limit = epochs or signs.default_epochs(batch, samples.count)
    monitor = Monitor(threads, math.ceil(limit * samples.count), started)
    monitor.target_loss, monitor.target_accuracy = target_loss, target_accuracy
    monitor.progress, monitor.stop = progress, stop
    with monitor.scoring():
        monitor.test = request.held_out(
            test, test_labels, samples.features, targets, target_accuracy
        )
    before = time.perf_counter()
    split = groups.split_for_workers(samples, partition, seed, threads)
    partition_seconds = time.perf_counter() - before
    settings = hogwild.Settings(split, threads, rate, batch, epochs is not None)
    with np.errstate(all="ignore"):  # overflow shows in the loss, where it is dealt with
        weights, training = _train(problem, targets, init, plain, rule, settings, monitor)
    training = replace(training, partition_seconds=partition_seconds)
    return Model(weights[:-1].T.copy(), weights[-1].copy(), targets.loss, targets.classes, training)


def _start(
    problem: native.Problem, targets: labels.Targets, init: Model | None, plain: bool, threads: int
) -> hogwild.Start:
    weights = np.zeros((problem.samples.features + 1, problem.outputs))
    weights[-1], loss = featureless(targets, bool(problem.intercept_scale) and not plain)
    if init is None:
        return hogwild.Start(weights, loss, loss)
    weights = init.weights
    weights[-1] *= bool(problem.intercept_scale)
    return hogwild.Start(weights, objective(problem, weights, threads), loss)


def _train(
    problem: native.Problem,
    targets: labels.Targets,
    init: Model | None,
    plain: bool,
    rule: native.SignRule | None,
    settings: hogwild.Settings,
    monitor: Monitor,
) -> tuple[Array, Training]:
    problem, geometry = scaling.precondition(problem)
    start = _start(problem, targets, init, plain, settings.threads)
    if plain:
        result = plain_stage.train(problem, start, settings, monitor)
    elif rule:
        result = signs.train(problem, geometry, start, settings, monitor, rule)
    else:
        result = hogwild.train(problem, geometry, start, settings, monitor)
    weights, outcome, hogwild_samples = result.weights, result.outcome, monitor.samples
    if outcome is None:
        quick = not settings.epochs_given and monitor.target_loss is None
        allowance = noise_allowance(problem, start) if quick else 0.0
        weights, loss, outcome = Finisher(problem, start, monitor).run(weights, allowance)
    else:
        with monitor.scoring():
            weights, loss = _no_worse_than(start, problem, result, plain, settings)
    monitor.close(loss)
    accuracy, test_loss = monitor.score_test(weights, classifier=targets.classes is not None)
    return weights, Training(
        outcome=outcome,
        train_loss=loss,
        test_accuracy=accuracy,
        test_loss=test_loss,
        history=monitor.history,
        hogwild_samples=hogwild_samples,
        seed=settings.split.seed,
        workers=result.workers,
        rate=result.rate,
        compute_seconds=monitor.history[-1].seconds,
        score_seconds=monitor.score_seconds,
        partition_seconds=0.0,
        split=settings.split,
    )


def _no_worse_than(
    start: hogwild.Start,
    problem: native.Problem,
    result: hogwild.Result,
    plain: bool,
    settings: hogwild.Settings,
) -> tuple[Array, float]:
    """The weights and loss of a run that ended among its stochastic steps."""
    loss = objective(problem, result.weights, settings.threads)
    if (
        settings.rate
        and result.outcome == Outcome.EPOCH_LIMIT
        and loss > 1.5 * max(start.loss, start.featureless_loss)
    ):
        raise hogwild.diverged(settings.rate)
    if loss <= start.loss or result.outcome == Outcome.TARGET or (plain and math.isfinite(loss)):
        return result.weights, loss
    return start.weights, start.loss
