"""The poster's algorithm: a constant rate on the raw features, and the last iterate."""

from contextlib import closing
from functools import partial

import numpy as np

from drcli.binding import training as native
from drcli.training import hogwild
from drcli.training.feed import Feed, WorkerGroups
from drcli.training.hogwild import Result
from drcli.training.monitor import Monitor
from drcli.training.problem import FitProblem, Start, penalty
from drcli.training.record import FitOutcome
from drcli.training.scaling import Geometry

EPOCHS = 10
# The default rate as a share of the highest at which no sample's step overshoots.
CAUTION = {"squared": 0.5, "logistic": 1.0, "hinge": 0.25, "softmax": 1.0, "poisson": 0.5}


def train(
    problem: FitProblem, geometry: Geometry, start: Start, groups: WorkerGroups, monitor: Monitor
) -> Result:
    settings = monitor.settings
    rate = settings.rate or _default_rate(problem, monitor.threads)
    while not (result := _attempt(problem, start, groups, monitor, rate)):
        problem.samples.require_finite()
        if settings.rate:
            raise hogwild.diverged(rate)
        rate /= 4
        if rate < np.finfo(float).tiny:
            return Result(start.weights, FitOutcome.EPOCH_LIMIT, groups.count, rate)
        monitor.samples = 0
        monitor.history.clear()
    return result


def _default_rate(problem: FitProblem, threads: int) -> float:
    longest = 0.0
    for _, block in problem.samples.blocks(1):
        _, lengths = native.group_sums(block, np.zeros(block.count, np.int32), 1, threads)
        longest = float(lengths.max(initial=longest))
    longest += bool(problem.intercept_scale)
    if problem.sample_weights is not None:
        longest *= float(problem.sample_weights.max())
    if problem.loss == "poisson":
        longest *= max(float(problem.targets.max()), 1)
    longest += float(problem.l2_column.max())
    if not longest < 1e60:
        problem.samples.require_finite()
    return CAUTION[problem.loss] / (longest or 1.0)


def _attempt(
    problem: FitProblem, start: Start, groups: WorkerGroups, monitor: Monitor, rate: float
) -> Result | None:
    weights, workers = start.weights.copy(), groups.count
    touched = problem.samples.row_entries * problem.outputs
    row_work = 40 + touched + problem.weight_count * bool(problem.l1 or problem.l2)
    with closing(Feed(problem, groups)) as feed:
        while True:
            size = hogwild.round_size(problem, row_work, workers, monitor.samples)
            size = min(size, problem.samples.count, monitor.samples_left)
            span = native.Round(monitor.samples, size, rate, rate)
            loss = feed.run(span, partial(native.train_plain, weights)) / size
            monitor.samples += size
            if hogwild.has_diverged(problem, start, loss, size):
                return None
            loss += penalty(problem, weights)
            if outcome := monitor.observe(problem, weights, loss, exact=False):
                return Result(weights, outcome, workers, rate)
