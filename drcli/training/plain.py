"""The poster's algorithm: a constant rate on the raw features, and the last iterate."""

import numpy as np

from drcli.binding import training as native
from drcli.training import hogwild
from drcli.training.hogwild import Result, Settings, Start
from drcli.training.model import Outcome
from drcli.training.monitor import Monitor
from drcli.training.objective import penalty
from drcli.training.samples import require_finite

EPOCHS = 10
# The default rate as a share of the highest at which no sample's step overshoots.
CAUTION = {"squared": 0.5, "logistic": 1.0, "hinge": 0.25, "softmax": 1.0}


def train(problem: native.Problem, start: Start, settings: Settings, monitor: Monitor) -> Result:
    rate = settings.rate or _default_rate(problem, settings.threads)
    while not (result := _attempt(problem, start, settings, monitor, rate)):
        require_finite(problem.samples)
        if settings.rate:
            raise hogwild.diverged(rate)
        rate /= 4
        if rate < np.finfo(float).tiny:
            return Result(start.weights, Outcome.EPOCH_LIMIT, settings.split.groups, rate)
        monitor.samples = 0
        monitor.history.clear()
    return result


def _default_rate(problem: native.Problem, threads: int) -> float:
    samples = problem.samples
    _, lengths = native.group_sums(samples, np.zeros(samples.count, np.int32), 1, threads)
    longest = float(lengths.max()) + bool(problem.intercept_scale) + problem.l2
    if not longest < 1e60:
        require_finite(samples)
    return CAUTION[problem.loss] / (longest or 1.0)


def _attempt(
    problem: native.Problem, start: Start, settings: Settings, monitor: Monitor, rate: float
) -> Result | None:
    weights, workers = start.weights.copy(), settings.split.groups
    touched = problem.samples.row_entries * problem.outputs
    row_work = 40 + touched + problem.weight_count * bool(problem.l1 or problem.l2)
    while True:
        size = hogwild.round_size(problem, row_work, workers, monitor.samples)
        size = min(size, problem.samples.count, monitor.samples_left)
        span = native.Round(monitor.samples, size, rate, rate)
        loss = native.train_plain(problem, settings.split, span, weights)
        monitor.samples += size
        if hogwild.has_diverged(problem, start, loss, size):
            return None
        outcome = monitor.observe(problem, weights, loss + penalty(problem, weights), exact=False)
        if outcome:
            return Result(weights, outcome, workers, rate)
