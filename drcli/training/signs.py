"""Training by sign updates. No gradient steps finish the run, so the model is theirs alone."""

import math

import numpy as np

from drcli.binding import training as native
from drcli.edges import Array
from drcli.training import hogwild
from drcli.training.hogwild import Result, Settings, Start
from drcli.training.monitor import Monitor
from drcli.training.objective import penalty
from drcli.training.samples import require_finite
from drcli.training.scaling import Geometry

BATCH = 512
EPOCHS, LEAST_STEPS = 10, 1000
# How far a first step of unrelated signs moves a score, in units of the targets' spread.
FIRST_MOVE = 0.2
STEPS_PER_ROUND = 8  # for each worker, at least


def batch_size(batch: int | None, count: int) -> int:
    return min(batch or BATCH, count)


def default_epochs(batch: int | None, count: int) -> int:
    return max(EPOCHS, math.ceil(LEAST_STEPS * batch_size(batch, count) / count))


def train(
    problem: native.Problem,
    geometry: Geometry,
    start: Start,
    settings: Settings,
    monitor: Monitor,
    rule: native.SignRule,
) -> Result:
    """A sign does not shrink near the optimum, so the rate falls to zero at the last sample."""
    count = problem.samples.count
    batch = batch_size(settings.batch, count)
    workers = max(1, min(settings.threads, count // (batch * STEPS_PER_ROUND)))
    spread = math.sqrt(2 * start.featureless_loss) if problem.loss == "squared" else 1
    rate = settings.rate or FIRST_MOVE * spread / math.sqrt(geometry.trace)
    scaled = _to_scaled(problem, start.weights)
    velocities = np.zeros((workers, *scaled.shape))
    row_work = problem.row_work + 10 * problem.weight_count / batch
    while True:
        size = hogwild.round_size(problem, row_work, workers, monitor.samples)
        size = min(batch * max(size // batch, STEPS_PER_ROUND * workers), monitor.samples_left)
        left = (monitor.samples_left, monitor.samples_left - size)
        rates = (rate * (samples / monitor.sample_limit) ** 2 for samples in left)
        span = native.Round(monitor.samples, size, *rates)
        loss = native.train_signs(problem, settings.split, span, rule, batch, scaled, velocities)
        monitor.samples += size
        if not math.isfinite(loss):
            require_finite(problem.samples)
            raise hogwild.diverged(rate)
        weights = _from_scaled(problem, scaled)
        outcome = monitor.observe(problem, weights, loss + penalty(problem, weights), exact=False)
        if outcome:
            return Result(weights, outcome, workers, rate)


def _scales(problem: native.Problem) -> Array:
    ones = np.ones(problem.samples.features)
    scale = ones if problem.scale is None else problem.scale
    return np.append(scale, problem.intercept_scale or 1)[:, None]


def _shift(problem: native.Problem, weights: Array) -> Array | float:
    """The part of the intercept that undoes the centring."""
    return 0.0 if problem.centre is None else np.einsum("j,jk", problem.centre, weights[:-1])


def _to_scaled(problem: native.Problem, weights: Array) -> Array:
    centred = weights.copy()
    centred[-1] += _shift(problem, weights)
    return np.asarray(centred / _scales(problem))


def _from_scaled(problem: native.Problem, scaled: Array) -> Array:
    weights: Array = scaled * _scales(problem)
    weights[-1] -= _shift(problem, weights)
    return weights
