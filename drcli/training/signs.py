"""Training by sign updates. No gradient steps finish the run, so the model is theirs alone."""

import math
from contextlib import closing
from functools import partial

import numpy as np

from drcli.arrays import Array
from drcli.binding import training as native
from drcli.training import hogwild
from drcli.training.feed import Feed, Trainer, WorkerGroups, stretches
from drcli.training.hogwild import Result
from drcli.training.monitor import Monitor
from drcli.training.problem import FitProblem, Start, penalty
from drcli.training.ranks import Ranks
from drcli.training.scaling import Geometry

BATCH = 512
EPOCHS, LEAST_STEPS = 10, 1000
# How far a first step of unrelated signs moves a score, in units of the targets' spread.
FIRST_MOVE = 0.2
STEPS_PER_ROUND = 8  # for each worker, at least


def batch_size(batch: int | None, count: int, ranks: int) -> int:
    return min(batch or BATCH, count // ranks)


def default_epochs(batch: int | None, count: int, ranks: int) -> int:
    least = LEAST_STEPS * math.sqrt(ranks) * batch_size(batch, count, ranks)
    return max(EPOCHS, math.ceil(least / count))


def train(
    problem: FitProblem, geometry: Geometry, start: Start, groups: WorkerGroups, monitor: Monitor
) -> Result:
    """A sign does not shrink near the optimum, so the rate falls to zero at the last sample."""
    count, ranks, settings = problem.samples.count, problem.ranks, monitor.settings
    rule = native.SignRule(settings.update, float(settings.momentum))
    batch = batch_size(settings.batch, count, ranks.size)
    workers = max(1, min(monitor.threads, count // (ranks.size * batch * STEPS_PER_ROUND)))
    spread = math.sqrt(2 * start.featureless_loss) if problem.loss == "squared" else 1
    rate = settings.rate or FIRST_MOVE * spread / math.sqrt(geometry.trace * ranks.size)
    scaled = _to_scaled(problem, start.weights)
    velocities = np.zeros((workers, *scaled.shape))
    steps = partial(native.train_signs, rule, batch, scaled, velocities)
    row_work = problem.row_work + 10 * problem.weight_count / batch
    together = batch * workers * ranks.size
    unit = batch if ranks.size == 1 else together
    with closing(Feed(problem, groups)) as feed:
        while True:
            size = hogwild.round_size(problem, row_work, workers * ranks.size, monitor.samples)
            size = min(max(size // unit * unit, STEPS_PER_ROUND * together), monitor.samples_left)
            left = (monitor.samples_left, monitor.samples_left - size)
            first, last = (rate * (samples / monitor.sample_limit) ** 2 for samples in left)
            span = native.Round(monitor.samples, size, first, last)
            if ranks.size == 1:
                loss = feed.run(span, steps) / size
            else:
                parts = stretches(span, together)
                met = sum(_step_together(ranks, feed, p, steps, scaled, workers) for p in parts)
                loss = ranks.total(met) / size
            monitor.samples += size
            if not math.isfinite(loss):
                problem.samples.require_finite()
                raise hogwild.diverged(rate)
            weights = _from_scaled(problem, scaled)
            loss += penalty(problem, weights)
            if outcome := monitor.observe(problem, weights, loss, exact=False):
                return Result(weights, outcome, workers, rate)


def _step_together(
    ranks: Ranks, feed: Feed, span: native.Round, steps: Trainer, scaled: Array, workers: int
) -> float:
    """Each worker of each rank takes one batch, and all ranks move by the sum of the signs."""
    origin, rate = scaled.copy(), span.rate_first
    loss = feed.run(span._replace(rate_last=rate), steps)
    taken = np.clip(np.rint((origin - scaled) / rate), -workers, workers)
    scaled[...] = origin - rate * ranks.add_signs(taken, workers)
    return loss


def _scales(problem: FitProblem) -> Array:
    ones = np.ones(problem.samples.features)
    scale = ones if problem.scale is None else problem.scale
    return np.append(scale, problem.intercept_scale or 1)[:, None]


def _shift(problem: FitProblem, weights: Array) -> Array | float:
    """The part of the intercept that undoes the centring."""
    return 0.0 if problem.centre is None else np.einsum("j,jk", problem.centre, weights[:-1])


def _to_scaled(problem: FitProblem, weights: Array) -> Array:
    centred = weights.copy()
    centred[-1] += _shift(problem, weights)
    return np.asarray(centred / _scales(problem))


def _from_scaled(problem: FitProblem, scaled: Array) -> Array:
    weights: Array = scaled * _scales(problem)
    weights[-1] -= _shift(problem, weights)
    return weights
