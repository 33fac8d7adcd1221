"""`drcli.sgd`: check the request, put the samples in place, then run the stages."""

import math
import threading
import time
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from drcli.arrays import Array
from drcli.binding import training as native
from drcli.cluster import ALONE, World
from drcli.options import resolve_seed, resolve_threads
from drcli.training import budget, groups, hogwild, request, scaling, signs
from drcli.training import plain as plain_stage
from drcli.training.feed import Groups
from drcli.training.finish import Finisher, noise_allowance
from drcli.training.hogwild import Settings
from drcli.training.model import Model, Outcome, Training
from drcli.training.monitor import HeldOut, Monitor, Progress
from drcli.training.placement import Placement
from drcli.training.problem import Problem, objective
from drcli.training.ranks import Ranks
from drcli.training.rows import Rows
from drcli.training.start import Start, choose_start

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
    world: World = ALONE,
    watch_memory: bool = False,
    measure_partition: bool = False,
) -> Model:
    """Fit a linear model to the rows of `x`, dense or sparse, and their labels `y`.

    It minimises mean loss + l2/2 ‖w‖² + l1 ‖w‖₁ in the data's own units. The keywords are the
    options of `drcli sgd`. `progress` hears of each checkpoint, and setting `stop` ends the run
    with the model so far. The model's `training` tells how the run went and why it ended.

    `x` and `test` may stay on disk, like an HDF5 dataset. Then, or with `watch_memory`, the run
    keeps within the job's memory. All ranks of a `world` make the same call, and get one model.
    """
    started, ranks = time.perf_counter(), Ranks(world)
    seed = world.broadcast(resolve_seed(seed))
    threads = min(world.gather_all(resolve_threads(threads)))
    choices = {"loss": loss, "partition": partition, "update": update, "plain": plain}
    amounts = {"l2": l2, "l1": l1, "epochs": epochs, "rate": rate, "batch": batch}
    goals = {"target_loss": target_loss, "target_accuracy": target_accuracy}
    request.check_options(choices | amounts | goals | {"momentum": momentum})
    rule = native.SignRule(update, float(momentum)) if update in native.SIGN_UPDATES else None
    if watch_memory:
        budget.require_room_to_open((x, test), (y, test_labels))
    whole = Rows.of(x)
    request.check_ranks(whole, ranks.size, plain)
    targets = request.targets_for(whole, y, loss, init)
    targeted = target_loss is not None or target_accuracy is not None
    limit = epochs or (plain_stage.EPOCHS if plain and not targeted else EPOCH_LIMIT)
    if rule:
        limit = epochs or signs.default_epochs(batch, whole.count, ranks.size)
    monitor = Monitor(threads, math.ceil(limit * whole.count), started)
    monitor.target_loss, monitor.target_accuracy = target_loss, target_accuracy
    monitor.progress, monitor.stop = progress, stop
    with monitor.scoring():
        monitor.test = request.held_out(test, test_labels, whole.features, targets, target_accuracy)
    problem = Problem(
        samples=whole,
        targets=targets.values,
        loss=targets.loss,
        outputs=targets.outputs,
        l2=float(l2),
        l1=float(l1),
        intercept_scale=float(bool(intercept)),
    )
    asked = Settings(Groups(threads, seed), threads, rate, batch, epochs is not None, plain, rule)
    with np.errstate(all="ignore"):  # overflow shows in the loss, where it is dealt with
        run = _prepare(problem, asked, partition, monitor, ranks, watch_memory)
        start = choose_start(run.problem, targets, init, threads, at_zero=plain)
        weights, training = _train(run, start, monitor, measure_partition)
    return Model(weights[:-1].T.copy(), weights[-1].copy(), targets.loss, targets.classes, training)


class _Run(NamedTuple):
    problem: Problem
    geometry: scaling.Geometry
    settings: Settings
    partition_seconds: float


def _prepare(
    problem: Problem,
    settings: Settings,
    partition: str,
    monitor: Monitor,
    ranks: Ranks,
    watch: bool,
) -> _Run:
    """Plan the memory, put the training and test rows in their places, and measure the features."""
    whole, threads = problem.samples, settings.threads
    # Correlated ranks must merge every few samples, and the signs of their gradients are biased.
    across = not whole.sparse and not settings.rule
    demand = budget.Demand(
        threads,
        settings.batch,
        parts=threads * (ranks.size if across else 1) if partition == "correlation" else 1,
        finishes=not settings.plain and not settings.rule,
        targeted=monitor.target_loss is not None or monitor.target_accuracy is not None,
    )
    tables = [whole, monitor.test.samples] if monitor.test else [whole]
    plan = budget.plan_training(problem, tables, demand, ranks, watch)
    placement = Placement(ranks, plan, settings.groups.seed)
    whole = placement.open(whole)
    own, division = placement.divide(whole, partition, threads, across)
    monitor.test = monitor.test and _place_test(monitor.test, placement, monitor)
    monitor.read_seconds = placement.read_seconds
    problem = replace(
        problem,
        samples=own,
        targets=own.own(problem.targets),
        precise=settings.plain or problem.loss == "squared" or own.dtype == np.float64,
        matrix_bytes=plan.matrix_bytes,
    )
    problem, geometry = scaling.precondition(problem, whole)
    return _Run(problem, geometry, replace(settings, groups=division), placement.partition_seconds)


def _place_test(test: HeldOut, placement: Placement, monitor: Monitor) -> HeldOut:
    with request.blamed_on_test():
        rows = placement.share(placement.open(test.samples))
        with monitor.scoring():
            rows.require_finite()
    return HeldOut(rows, rows.own(test.targets))


def _group_numbers(rows: Rows, division: Groups) -> Array:
    """Workers that all draw from every sample of a rank form one group."""
    count = 1 if division.shared else division.count
    if division.group_of is None:
        return native.random_groups(rows.own_count, count, division.seed) + rows.ranks.rank * count
    return division.group_of.astype(np.int32) + rows.ranks.rank * count * division.across_ranks


def _train(run: _Run, start: Start, monitor: Monitor, measure: bool) -> tuple[Array, Training]:
    problem, geometry, settings, partition_seconds = run
    if settings.plain:
        result = plain_stage.train(problem, start, settings, monitor)
    elif settings.rule:
        result = signs.train(problem, geometry, start, settings, monitor, settings.rule)
    else:
        result = hogwild.train(problem, geometry, start, settings, monitor)
    weights, outcome, hogwild_samples = result.weights, result.outcome, monitor.samples
    if outcome is None:
        quick = not settings.epochs_given and monitor.target_loss is None
        allowance = noise_allowance(problem, start) if quick else 0.0
        weights, loss, outcome = Finisher(problem, start, monitor).run(weights, allowance)
    else:
        with monitor.scoring():
            weights, loss = _no_worse_than(start, problem, result, settings, monitor)
    monitor.close(loss)
    accuracy, test_loss = monitor.score_test(weights, classifier=problem.loss != "squared")
    rows, division = problem.samples, settings.groups
    correlation = groups.Correlation(None, None)
    if measure and not (rows.streamed and outcome == Outcome.STOPPED):
        with monitor.scoring():
            correlation = groups.correlation(rows, _group_numbers(rows, division), settings.threads)
    return weights, Training(
        outcome=outcome,
        train_loss=loss,
        test_accuracy=accuracy,
        test_loss=test_loss,
        history=monitor.history,
        hogwild_samples=hogwild_samples,
        seed=division.seed,
        workers=result.workers,
        rate=result.rate,
        compute_seconds=monitor.history[-1].seconds,
        score_seconds=monitor.score_seconds,
        partition_seconds=partition_seconds,
        read_seconds=monitor.read_seconds,
        block_rows=rows.block_rows if rows.streamed else None,
        groups=division.count * (rows.ranks.size if division.across_ranks else 1),
        correlation=correlation,
        traffic=rows.ranks.traffic,
    )


def _no_worse_than(
    start: Start,
    problem: Problem,
    result: hogwild.Result,
    settings: Settings,
    monitor: Monitor,
) -> tuple[Array, float]:
    """The weights and loss of a run that ended among its stochastic steps."""
    if problem.samples.streamed and result.outcome == Outcome.STOPPED and monitor.history:
        loss = monitor.history[-1].loss  # a scheduler would not wait for a pass over the disk
    else:
        loss = objective(problem, result.weights, settings.threads)
    if (
        settings.rate
        and result.outcome == Outcome.EPOCH_LIMIT
        and loss > 1.5 * max(start.loss, start.featureless_loss)
    ):
        raise hogwild.diverged(settings.rate)
    stands = result.outcome == Outcome.TARGET or (settings.plain and math.isfinite(loss))
    return (result.weights, loss) if loss <= start.loss or stands else (start.weights, start.loss)
