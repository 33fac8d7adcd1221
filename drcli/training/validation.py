"""Choose a penalty by cross-validation on the training data, from strong to weak.

A fold holds samples out by giving them no weight, so it copies no rows, wherever they are.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from drcli.arrays import Array
from drcli.binding import training as native
from drcli.training.monitor import Monitor
from drcli.training.newton import Minimiser
from drcli.training.problem import CutShortError, FitProblem, Start, class_sizes, run_pass
from drcli.training.record import FitOutcome, Trial
from drcli.training.request import Data
from drcli.training.spread import standard_scales

FOLDS, FOLDS_OF_FEW_SAMPLES, FEW_SAMPLES = 5, 10, 500
ENOUGH_HELD_OUT = 10_000
SAMPLES_PER_WEIGHT_IF_PLENTIFUL = 200
CHEAP_PASS_WORK, FOLDS_WORK = 3e6, 15e6  # in the units of `Samples.row_work`
MOST_PASSES = 100  # for one fit
FOLD_MATRIX_BYTES = 1 << 30
# Penalties on the summed loss, as 1 / C is in LIBLINEAR.
WEAK_PRIOR, LEAST_PRIOR = 0.1, 1e-4
RATIOS = {"l2": 10**-0.5, "l1": 10**-0.25}  # from one penalty to the next
LEAST_L1_SHARE = 1e-5  # of the penalty that leaves every weight zero
# When a search ends: trials past the best, and changes of the held-out loss as shares of it.
PATIENCE, CLEAR_RISE, STEEP_RISE, LEAST_GAIN = 2, 1e-3, 0.02, 1e-5
LEAST_CLASSIFIER_GAIN = 0.5  # in the summed loss: less than this is luck with a sample or two


class Choice(NamedTuple):
    problem: FitProblem
    weights: Array | None  # near its optimum
    trials: list[Trial]


def standardize(
    problem: FitProblem, names: Sequence[str], threads: int
) -> tuple[FitProblem, float]:
    """Apply these penalties to standardized features, whose variances' sum is returned too."""
    scales, trace = standard_scales(problem, threads)
    l2_factors = scales**2 if "l2" in names else problem.l2_factors
    l1_factors = scales if "l1" in names else problem.l1_factors
    return replace(problem, l2_factors=l2_factors, l1_factors=l1_factors), trace


def choose_penalties(
    problem: FitProblem, data: Data, names: Sequence[str], start: Start, monitor: Monitor
) -> Choice:
    problem, trace = standardize(problem, names, monitor.threads)
    count = problem.samples.count
    if data.sample_weights is not None:
        count = int(np.count_nonzero(data.sample_weights))
    choice = Choice(problem, None, [])
    for name in names:
        no_need = name == "l2" and _is_plentiful(problem, data, count)
        if no_need or not (folds := _make_folds(choice.problem, count, start, monitor)):
            weak = 0.0 if problem.loss == "squared" else float(f"{WEAK_PRIOR / count:.2g}")
            choice = choice._replace(problem=_with_penalty(choice.problem, name, weak))
            continue
        penalties = list(_penalties(folds[0].minimiser, name, trace, count))
        found = _follow_path(choice.problem, folds, name, penalties, count)
        choice = found._replace(trials=choice.trials + found.trials)
    return choice


def _with_penalty(problem: FitProblem, name: str, penalty: float) -> FitProblem:
    return replace(problem, l2=penalty) if name == "l2" else replace(problem, l1=penalty)


def _is_plentiful(problem: FitProblem, data: Data, count: int) -> bool:
    """Would a search be slow, and overfitting cost under half a percent of the loss anyway?"""
    informative = float(count)
    if problem.is_classifier:
        sizes = class_sizes(data)
        informative *= min(4 * (1 - sizes.max() / sizes.sum()), 1)
    elif problem.loss == "poisson":
        informative = min(informative, 4.0 * np.count_nonzero(data.targets.values))
    enough = SAMPLES_PER_WEIGHT_IF_PLENTIFUL * problem.weight_count
    return informative >= enough and problem.pass_work > CHEAP_PASS_WORK


class _Fold:
    def __init__(self, problem: FitProblem, held: Array, start: Start, monitor: Monitor) -> None:
        self._monitor = Monitor(monitor.settings, monitor.hooks, monitor.threads, sample_limit=1)
        self.held_out = _part(problem, held)
        self.minimiser = Minimiser(_part(problem, ~held), start.weights, self._monitor, rough=True)

    def held_out_loss(self, problem: FitProblem) -> float:
        """The sum, after fitting the other samples with the penalties of `problem`."""
        monitor, minimiser = self._monitor, self.minimiser
        monitor.sample_limit = monitor.samples + MOST_PASSES * problem.samples.count
        minimiser.set_penalties(problem.l2, problem.l1)
        try:
            while minimiser.step():
                if monitor.is_stopped(problem):
                    raise CutShortError(FitOutcome.STOPPED)
        except CutShortError as error:
            if error.outcome == FitOutcome.STOPPED:
                raise
        minimiser.forget()
        held_out = replace(self.held_out, centre=minimiser.problem.centre)
        mean = run_pass(held_out, minimiser.point.weights, monitor.threads).loss
        return mean * held_out.total_weight


def _part(problem: FitProblem, kept: Array) -> FitProblem:
    weights = problem.weights_within(kept)
    mean = problem.ranks.total(float(weights.sum())) / problem.samples.count
    return replace(problem, sample_weights=weights, mean_weight=mean)


def _make_folds(problem: FitProblem, count: int, start: Start, monitor: Monitor) -> list[_Fold]:
    """As many of the folds as it takes to tell penalties apart. Tiny data may have none."""
    folds = FOLDS_OF_FEW_SAMPLES if count < FEW_SAMPLES else FOLDS
    used = min(folds, math.ceil(folds * ENOUGH_HELD_OUT / count))
    used = min(used, math.ceil(FOLDS_WORK / problem.pass_work))
    problem = replace(problem, matrix_bytes=min(problem.matrix_bytes, FOLD_MATRIX_BYTES) / used)
    fold_of = _deal_folds(problem, folds)
    own_sizes = np.bincount(fold_of[fold_of >= 0], minlength=folds)
    sizes = problem.ranks.totals(*own_sizes[:used].tolist())
    return [
        _Fold(problem, fold_of == k, start, monitor) for k in range(used) if 0 < sizes[k] < count
    ]


def _deal_folds(problem: FitProblem, folds: int) -> Array:
    """Each fold gets its share of each class. The deal is fixed, so that no seed sways the choice.

    A sample with no weight, or alone in its class, is in no fold.
    """
    count = problem.samples.own_count
    order = native.random_groups(count, count, seed=0)
    if problem.sample_weights is not None:
        order = order[problem.sample_weights[order] > 0]
    fold_of = np.full(count, -1, np.int8)
    if problem.is_classifier:
        order = order[np.argsort(problem.targets[order], kind="stable")]
        differs = np.diff(problem.targets[order].astype(np.int32), prepend=-1, append=-1) != 0
        order = order[~(differs[:-1] & differs[1:])]
    for fold in range(folds):
        fold_of[order[(fold + problem.ranks.rank) % folds :: folds]] = fold
    return fold_of


def _penalties(minimiser: Minimiser, name: str, trace: float, count: int) -> Iterator[float]:
    """From one that leaves the features next to nothing, down to next to none."""
    problem, point = minimiser.problem, minimiser.point
    if name == "l1":
        assert problem.l1_factors is not None
        slopes = point.gradient[:-1]
        if problem.centre is not None:
            slopes = slopes - problem.centre[:, None] * point.gradient[-1]
        penalty = float(np.abs(slopes / problem.l1_factors[:, None]).max()) or 1.0
        least = LEAST_L1_SHARE * penalty
    else:
        curvature = problem.ranks.total(float(point.curvature.sum()))
        curvature = curvature / (problem.total_weight * problem.outputs) or 1.0
        degrees_of_freedom = max(count / 500, 1)  # too few to overfit
        penalty = 10 ** math.ceil(math.log10(curvature * max(trace, 1) / degrees_of_freedom))
        least = LEAST_PRIOR / count * (curvature if problem.loss == "poisson" else 1)
    while penalty >= least:
        yield float(f"{penalty:.2g}")
        penalty *= RATIOS[name]
    if name == "l2" and not problem.is_classifier:
        yield 0.0


def _follow_path(
    problem: FitProblem, folds: list[_Fold], name: str, penalties: list[float], count: int
) -> Choice:
    """Try the `penalties` in turn, until the held-out loss has clearly passed its minimum."""
    total = sum(fold.held_out.total_weight for fold in folds)
    best, least = Choice(problem, None, []), math.inf
    while penalties:
        penalty = penalties.pop(0)
        problem = _with_penalty(problem, name, penalty)
        loss = sum(fold.held_out_loss(problem) for fold in folds) / total
        if math.isfinite(loss):
            best.trials.append(Trial(name, penalty, loss))
        if loss < least:
            weights = np.mean([fold.minimiser.point.weights for fold in folds], axis=0)
            best, least = Choice(problem, weights, best.trials), loss
        if len(best.trials) <= 2 * PATIENCE or len(penalties) < 2:
            continue
        latest = [trial.loss for trial in best.trials[-PATIENCE:]]
        slight = LEAST_CLASSIFIER_GAIN / total if problem.is_classifier else LEAST_GAIN * least
        if name == "l2" and penalty * count < 1 and 0 <= latest[-2] - loss < slight:
            break
        # Each weaker penalty takes more passes, and with many samples a steep rise is no accident.
        steep = name == "l2" and count >= ENOUGH_HELD_OUT and loss > least * (1 + STEEP_RISE)
        if steep or (min(latest) > least and loss > least * (1 + CLEAR_RISE)):
            # A signal in the difference of two like features shows only at a very weak penalty.
            if name == "l1" or count < 2 * problem.weight_count:
                break
            del penalties[:-1]
            for fold in folds:
                fold.minimiser.whiten()
    return best
