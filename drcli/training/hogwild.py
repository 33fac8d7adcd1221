"""The Hogwild stage: choose its steps, run it in rounds, and start again if it diverges."""

import math
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from drcli.arrays import Array
from drcli.binding import training as native
from drcli.resources import available_cpus
from drcli.training.feed import Feed, WorkerGroups, stretches
from drcli.training.hessian import Detail, work_to_build
from drcli.training.monitor import Monitor
from drcli.training.problem import EXACT_FIT_RATIO, DivergenceError, FitProblem, Start, dot, penalty
from drcli.training.record import FitOutcome
from drcli.training.scaling import Geometry

RECENCY = 4.0  # the average weighs the t-th iterate by about t^(RECENCY - 1)
DECAY_SAMPLES_PER_WEIGHT = 20  # after which the rate has fallen by a factor of √2
CONFIDENT_LOSS, LEAST_CONFIDENCE, FIRST_CONFIDENCE = 0.4, 0.15, 0.35  # see `_confidence`

# Left to itself, the stage ends after this many epochs or samples, whichever comes first.
EPOCHS = 3
SAMPLES_PER_WEIGHT, SAMPLES_PER_WEIGHT_BEFORE_NEWTON = 1000, 100
NEWTON_PASSES = 8  # that a Hessian may cost, for Newton's method to take over early
LEAST_SAMPLES = 200_000
MOST_EPOCHS = 20

# In the units of `Samples.row_work`. A round is the steps between two checkpoints, and a turn those
# that a worker takes before it shares its change.
ROUND_WORK_ALONE, ROUND_WORK_PER_WORKER, LONGEST_ROUND_WORK = 150e3, 1.2e6, 50e6
DENSE_ROUND_WORK_PER_WEIGHT, SPARSE_ROUND_WORK_PER_WEIGHT = 100, 20
EPOCH_WORK_PER_WORKER = 2e6
TURN_WORK = 60e3
MERGE_WORK, MERGE_WORK_PER_WEIGHT = 300e3, 100

CACHED_WEIGHTS = 1 << 17  # fewer stay in one core's cache
LEAST_MERGES_PER_EPOCH, CORRELATED_TURNS_PER_MERGE = 8, 4
STABLE_GAIN = 1.5  # on a change that removes all of the error in some direction

RESTARTS = 6
DIVERGED_RATIO = 4.0


class Result(NamedTuple):
    weights: Array
    outcome: FitOutcome | None  # None hands over to the finishing stage
    workers: int
    rate: float


class _Merging(NamedTuple):
    samples: int  # that all ranks together take between two merges
    gain: float  # on their mean change


def train(
    problem: FitProblem, geometry: Geometry, start: Start, groups: WorkerGroups, monitor: Monitor
) -> Result:
    settings, workers = monitor.settings, _count_workers(problem, groups, monitor.threads)
    if workers == 1 and not groups.correlated:
        # One worker's random groups are just a shuffle of all samples, which is quicker as one.
        groups = replace(groups, count=1)
    batch = min(settings.batch or _default_batch(problem, groups), problem.samples.count)
    overlap = batch * (workers if problem.samples.sparse else 1) - 1
    alone, together = _boldness(problem)
    rate = 1 / (geometry.trace / alone + overlap * geometry.steepest / together)
    if settings.rate:
        rate = settings.rate / batch
    for _ in range(RESTARTS):
        pace = _choose_pace(problem, geometry, groups, workers, batch, rate)
        if settings.rate:
            pace = pace._replace(reach=math.inf)
        if ended := _attempt(problem, geometry, start, groups, monitor, pace, rate):
            return Result(*ended, workers, rate * batch)
        problem.samples.require_finite()
        if settings.rate:
            raise diverged(settings.rate)
        rate /= 4
        if monitor.samples_left <= 0:
            return Result(start.weights, FitOutcome.EPOCH_LIMIT, workers, rate * batch)
    return Result(start.weights, None, workers, rate * batch)


def diverged(rate: float) -> DivergenceError:
    return DivergenceError(f"training diverged at --rate {rate:g}; lower it, or leave it out")


def has_diverged(problem: FitProblem, start: Start, loss: float, samples: int) -> bool:
    """Is the mean `loss` of these samples worse than chance can explain?"""
    if not problem.is_classifier:  # one outlier may hold all of the loss
        usual = max(start.loss, start.featureless_loss) * max(1, problem.samples.count / samples)
    else:
        usual = max(start.loss, problem.outputs)
    return not loss <= DIVERGED_RATIO * usual


def _boldness(problem: FitProblem) -> tuple[float, float]:
    """The steps that the loss bears, as multiples of those that the squared loss does.

    The first limits one sample's step, the second the sum of the steps that see the same weights.
    """
    if problem.loss == "softmax":
        return min(problem.outputs - 1, 6), min(3 * problem.outputs, 32)
    if problem.loss == "poisson":  # whose curvature is the count's mean
        counts = problem.targets + 1e-300
        squares, total = problem.ranks.totals(dot(counts, counts), float(counts.sum()))
        limit = total / (2 * squares or 1)
        return limit, limit
    return {"squared": (1, 1), "logistic": (2, 6), "hinge": (0.5, 2)}[problem.loss]


def _count_workers(problem: FitProblem, groups: WorkerGroups, threads: int) -> int:
    """Fewer than the threads where they would spend their time on each other's cache lines."""
    samples = problem.samples
    if samples.sparse and problem.weight_count < CACHED_WEIGHTS and not groups.correlated:
        return 1
    repaid = int(samples.count / problem.ranks.size * problem.row_work / EPOCH_WORK_PER_WORKER)
    return max(1, min(threads, repaid))


def _default_batch(problem: FitProblem, groups: WorkerGroups) -> int:
    if problem.samples.sparse:
        return 1
    if problem.outputs == 1:
        return 8
    return 16 if groups.correlated else 32


def _choose_pace(
    problem: FitProblem,
    geometry: Geometry,
    groups: WorkerGroups,
    workers: int,
    batch: int,
    rate: float,
) -> native.Pace:
    samples = problem.samples
    turn = max(TURN_WORK / problem.row_work, 32 if samples.sparse else 256)
    if groups.correlated:
        turn = 16  # a longer run of alike samples would pull the model their way
    turn = batch * max(1, int(min(turn, samples.count / 16)) // batch)
    if samples.sparse:
        sweep = min(8 * samples.features / max(samples.row_entries, 1), samples.count / 8)
    else:
        sweep = min(512, samples.count / 16)
    alone, together = _boldness(problem)
    reach = {"squared": alone, "poisson": 1.0}.get(problem.loss, 3 * alone)
    return native.Pace(
        workers,
        reach=reach,
        stiffness=-math.expm1(-rate * turn * geometry.steepest / together),
        recency=RECENCY,
        batch=batch,
        turn=turn,
        sweep=max(turn, int(sweep)),
    )


def _attempt(
    problem: FitProblem,
    geometry: Geometry,
    start: Start,
    groups: WorkerGroups,
    monitor: Monitor,
    pace: native.Pace,
    rate: float,
) -> tuple[Array, FitOutcome | None] | None:
    """Train from the start, and return None on divergence."""
    weights, average, settings = start.weights.copy(), start.weights.copy(), monitor.settings
    count, ranks = problem.samples.count, problem.ranks.size
    enough, most = _enough_samples(problem, pace.workers), MOST_EPOCHS * count
    keep_on = settings.epochs is not None or settings.target_accuracy is not None
    merging = _choose_merging(problem, geometry, groups, pace, rate)
    done, losses = 0, [(0, start.loss)]
    with closing(Feed(problem, groups)) as feed:
        while True:
            size = round_size(problem, problem.row_work, pace.workers * ranks, done)
            size = min(max(size, merging.samples), count, monitor.samples_left)
            undecayed = rate * (1 if settings.rate else _confidence(problem, losses))
            first = _decayed(problem, geometry, undecayed, done * merging.gain / ranks)
            last = _decayed(problem, geometry, undecayed, (done + size) * merging.gain / ranks)
            span = native.Round(done, size, first, last)
            loss = _run_round(problem, feed, span, pace, merging, weights, average)
            done += size
            monitor.samples += size
            if has_diverged(problem, start, loss, size):
                return None
            losses.append((done, loss))
            # While the loss falls geometrically there is no noise to average out.
            earlier = next(value for clock, value in reversed(losses) if clock <= done * 0.6)
            exact_fit = loss <= EXACT_FIT_RATIO * start.featureless_loss
            falling = problem.loss == "squared" and loss < earlier / 4
            best = weights if falling or exact_fit else average
            outcome = monitor.observe(problem, best, loss + penalty(problem, best), exact=False)
            settled = exact_fit or (done >= enough and not falling)
            if outcome or done >= most or (settled and not keep_on):
                return _keep_zeros(problem, best, weights, outcome), outcome


def _run_round(
    problem: FitProblem,
    feed: Feed,
    span: native.Round,
    pace: native.Pace,
    merging: _Merging,
    weights: Array,
    average: Array,
) -> float:
    """Move `weights` and `average` in place, alike on all ranks, and return the mean loss met."""
    ranks, steps = problem.ranks, partial(native.train, pace, weights, average)
    if ranks.size == 1:
        return feed.run(span, steps) / span.size
    loss = 0.0
    for stretch in stretches(span, merging.samples):
        origin = weights.copy()
        loss += feed.run(stretch, steps)
        ranks.merge(weights, origin, merging.gain)
    ranks.average(average)
    return ranks.total(loss) / span.size


def _choose_merging(
    problem: FitProblem, geometry: Geometry, groups: WorkerGroups, pace: native.Pace, rate: float
) -> _Merging:
    """Like the workers within a rank, ranks add their changes in full only if those are small."""
    ranks = problem.ranks.size
    if ranks == 1:
        return _Merging(1, 1.0)
    each = pace.turn * pace.workers  # samples of one rank
    if groups.across_ranks:
        each *= CORRELATED_TURNS_PER_MERGE
    else:
        work = max(MERGE_WORK, MERGE_WORK_PER_WEIGHT * problem.weight_count) * pace.workers
        often = problem.samples.count // (ranks * LEAST_MERGES_PER_EPOCH)
        each = max(each, min(int(work / problem.row_work), often))
    scale = 1.0 if problem.scale is None else problem.scale
    shrinking = float((problem.l2_column[:-1, 0] * scale**2).max())
    curvature = geometry.steepest / _boldness(problem)[1] + shrinking
    stiffness = -math.expm1(-rate * each * curvature)
    return _Merging(each * ranks, min(ranks, STABLE_GAIN / max(stiffness, 1 / ranks)))


def _enough_samples(problem: FitProblem, workers: int) -> int:
    """The more workers overlap, the less each one's steps count."""
    newton = work_to_build(problem, Detail.EXACT) < NEWTON_PASSES * problem.pass_work
    per_weight = SAMPLES_PER_WEIGHT_BEFORE_NEWTON if newton else SAMPLES_PER_WEIGHT
    enough = max(per_weight * problem.weight_count, LEAST_SAMPLES)
    enough = min(EPOCHS * problem.samples.count, enough)
    ranks = problem.ranks
    together = ranks.total(min(workers, available_cpus()) if workers * ranks.size > 2 else 1)
    return int(enough * max(together / 2, 1) ** 0.5)


def round_size(problem: FitProblem, row_work: float, workers: int, done: int) -> int:
    """Long enough to repay the call, and short enough to stop soon after a target or a signal."""
    least = ROUND_WORK_ALONE if workers == 1 else ROUND_WORK_PER_WORKER * workers
    sparse = problem.samples.sparse
    per_weight = SPARSE_ROUND_WORK_PER_WEIGHT if sparse else DENSE_ROUND_WORK_PER_WEIGHT
    least = max(least, per_weight * problem.weight_count)
    return math.ceil(max(least, min(done * row_work / 8, LONGEST_ROUND_WORK * workers)) / row_work)


def _confidence(problem: FitProblem, losses: list[tuple[int, float]]) -> float:
    """Softmax bears its full rate only once most samples are sure, and so have little curvature."""
    if problem.loss != "softmax":
        return 1.0
    if len(losses) == 1:
        return FIRST_CONFIDENCE
    return max(CONFIDENT_LOSS / max(losses[-1][1], CONFIDENT_LOSS), LEAST_CONFIDENCE)


def _decayed(problem: FitProblem, geometry: Geometry, rate: float, clock: float) -> float:
    """The rate after `clock` samples."""
    if problem.loss != "squared":
        rate /= math.sqrt(1 + clock / (DECAY_SAMPLES_PER_WEIGHT * problem.weight_count))
    scale = geometry.typical_scale if problem.l2_factors is None else 1
    return rate / (1 + rate * problem.l2 * scale**2 * clock / 2)


def _keep_zeros(problem: FitProblem, best: Array, last: Array, outcome: FitOutcome | None) -> Array:
    """An average has none of the zeros that L1 is for. One that met a target stays as it is."""
    if problem.l1 and outcome != FitOutcome.TARGET:
        best[:-1][last[:-1] == 0] = 0
    return best
