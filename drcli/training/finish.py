"""The finishing stage: whole passes that take the model to the optimum, or tell why not.

Stochastic steps find a good model quickly but cannot tell how far it is from the optimum, and on
correlated features they crawl.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from drcli.arrays import Array
from drcli.training.hessian import (
    FINAL_CHECK_WORK,
    Detail,
    Hessian,
    balanced,
    uncentre,
    work_to_build,
)
from drcli.training.monitor import Monitor
from drcli.training.newton import COSTLY_PASS_WORK, Minimiser
from drcli.training.problem import EXACT_FIT_RATIO, CutShortError, FitProblem, Start, objective
from drcli.training.record import FitOutcome

LEAST_OVERFIT = 0.04  # in mean loss; where overfitting gains less, the optimum is sought
UNTRAINED_SHARE = 0.85  # of the featureless loss: a model above it is too poor to stop at
MOST_WHITENED_FEATURES = 4095
COSTLY_HESSIAN_WORK = 400e6


class Ending(NamedTuple):
    weights: Array
    loss: float
    outcome: FitOutcome


def overfitting_gain(problem: FitProblem) -> float:
    """What a large unpenalised classifier could gain just by fitting its samples' noise.

    The optimum's training loss lies about weights / (2 samples) below that of the true model.
    Where the optimum is cheap to find, this is 0.
    """
    gain = problem.weight_count / (2 * problem.samples.count)
    costly = (
        problem.pass_work >= COSTLY_PASS_WORK
        and work_to_build(problem, Detail.PER_OUTPUT) > COSTLY_HESSIAN_WORK
    )
    worth_avoiding = costly and gain >= LEAST_OVERFIT
    return gain if worth_avoiding and _is_unpenalised_classifier(problem) else 0.0


def _is_unpenalised_classifier(problem: FitProblem) -> bool:
    return problem.is_classifier and not problem.l1 and not problem.l2


def at_noise_floor(
    problem: FitProblem, start: Start, weights: Array, monitor: Monitor
) -> Ending | None:
    """End here if the loss, or the gain of a trial step, is less than overfitting would gain."""
    allowance = min(overfitting_gain(problem), start.featureless_loss / 3)
    minimiser = Minimiser(problem, weights, monitor)
    loss = minimiser.point.objective
    if not loss <= min(UNTRAINED_SHARE * start.featureless_loss, start.loss):
        return None
    if loss >= allowance:
        # Only a whitened step sees what correlation has hidden from the Hogwild stage.
        if problem.samples.features > MOST_WHITENED_FEATURES or not minimiser.whiten():
            return None
        minimiser.step()
        if loss - minimiser.point.objective >= allowance:
            return None
    return Ending(weights, loss, FitOutcome.NOISE_FLOOR)


def finish(problem: FitProblem, start: Start, weights: Array, monitor: Monitor) -> Ending:
    minimiser = Minimiser(problem, weights, monitor)
    best = Ending(start.weights, start.loss, FitOutcome.CONVERGED)
    try:
        if not minimiser.point.objective <= start.loss:
            minimiser.point = minimiser.evaluate(balanced(problem, start.weights))
        best, moving = best._replace(loss=math.inf), True
        while True:
            point = minimiser.point
            if point.objective <= best.loss:
                best = best._replace(weights=point.weights, loss=point.objective)
            if not moving or (outcome := _verdict(problem, start, best, monitor)):
                break
            moving = minimiser.step()
    except CutShortError as error:
        outcome = error.outcome
    outcome = outcome or (FitOutcome.STALLED if minimiser.stalled else FitOutcome.CONVERGED)
    best = best._replace(outcome=outcome)
    if best.outcome in (FitOutcome.CONVERGED, FitOutcome.SEPARATED):
        return _smallest_equivalent(minimiser, start, best, monitor.threads)
    return best


def _verdict(
    problem: FitProblem, start: Start, best: Ending, monitor: Monitor
) -> FitOutcome | None:
    """Why the run should end before the next step, if it should."""
    outcome = monitor.observe(problem, best.weights, best.loss, exact=True)
    if outcome in (FitOutcome.TARGET, FitOutcome.STOPPED):
        return outcome
    if best.loss <= EXACT_FIT_RATIO * start.featureless_loss:
        return FitOutcome.CONVERGED
    if _is_unpenalised_classifier(problem) and monitor.settings.target_loss is None:
        weights = problem.sample_weights
        lightest = 1.0 if weights is None else float(weights.min(initial=1, where=weights > 0))
        # One misclassified sample alone would cost this much.
        if not problem.ranks.total(best.loss * problem.samples.count >= lightest * math.log(2) / 2):
            return FitOutcome.SEPARATED
    return outcome


def _smallest_equivalent(minimiser: Minimiser, start: Start, best: Ending, threads: int) -> Ending:
    """Where many weights give the same scores, take those whose coefficients have least norm."""
    problem, weights, hessian = minimiser.problem, best.weights, minimiser.hessian
    if problem.l1 or problem.l2 or not hessian:
        return best
    # The Hessian of least squares is the features' Gram matrix, whose null space is sought.
    squares = replace(problem, loss="squared", outputs=1, precise=True)
    if problem.loss != "squared" or hessian.detail != Detail.EXACT:
        minimiser.hessian = hessian = None  # which makes room
        if work_to_build(squares, Detail.EXACT) > max(FINAL_CHECK_WORK, 30 * problem.pass_work):
            return best
        shares = problem.weights_within(np.ones(problem.samples.own_count))
        hessian = Hessian(squares, weights[:, :1], shares, Detail.EXACT, threads)
    assert hessian
    excess = problem.ranks.found_by_rank_0(lambda: _null_component(hessian, weights), like=weights)
    if excess.any():
        loss = objective(problem, weights - excess, threads)
        slack = minimiser.tolerance * best.loss + 1e4 * EXACT_FIT_RATIO * start.featureless_loss
        if loss <= best.loss + slack:
            return Ending(weights - excess, loss, best.outcome)
    return best


def _null_component(hessian: Hessian, weights: Array) -> Array:
    """The part of the coefficients that changes no score, with the intercept's change to match."""
    factor, most = hessian.factors()[0], 16
    while (found := factor.null_space(most)).shape[1] == most:
        most *= 8
    basis = np.empty(found.shape)
    basis[hessian.order] = found / np.abs(found).max(axis=0, initial=0)
    excess = basis @ np.linalg.lstsq(basis[:-1], weights[:-1])[0]
    constant = np.flatnonzero(~hessian.usable[:-1, 0])
    excess[constant] = weights[constant]
    origin = np.where(hessian.usable[:-1, 0], hessian.origin, hessian.mean)
    return uncentre(excess, origin)
