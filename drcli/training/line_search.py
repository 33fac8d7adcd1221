"""How far to go along a step of `newton`. Each trial costs a pass over the samples."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from drcli.arrays import Array
from drcli.binding.training import PassResult
from drcli.training.problem import FitProblem

MOST_TRIALS = 40
SUFFICIENT_SHARE, STRAIGHT_SHARE = 1e-4, 0.85  # of the fall that the first slope promises


class Point(NamedTuple):
    weights: Array
    objective: float
    smoothed: float  # what the steps lower: the objective, but for the hinge's corner
    gradient: Array  # of the smoothed objective without the L1 term
    curvature: Array
    losses: PassResult


class Step(NamedTuple):
    direction: Array
    descent: float  # the rate at which the objective changes along it: minus the Newton decrement²

    @property
    def expected_gain(self) -> float:
        return -self.descent / 2


Evaluate: TypeAlias = Callable[[Array], Point]


def backtrack(
    problem: FitProblem,
    evaluate: Evaluate,
    point: Point,
    step: Step,
    least_gain: float,
    in_orthant: bool,
) -> Point | None:
    """Shorten the step to a sufficient decrease, if any. In an orthant, a weight stops at zero."""
    direction, descent = step
    reach = np.full(1, np.inf)  # the length at which each weight stops
    if in_orthant:
        shrinking = (point.weights * direction < 0) & (problem.l1_column > 0)
        reach = np.where(shrinking, -point.weights / direction, np.inf)
    first_stop, length = float(reach.min()), 1.0
    for _ in range(MOST_TRIALS):
        worthwhile = length * descent < -max(1e-15 * point.smoothed, least_gain)
        if not worthwhile and length != first_stop:
            break
        weights = point.weights + length * direction
        if length >= first_stop:
            weights[reach <= length] = 0
        trial = evaluate(weights)
        rise = trial.smoothed - point.smoothed
        if rise <= min(SUFFICIENT_SHARE * length * descent, -least_gain):
            return extend(problem, evaluate, point, trial, descent) if length == 1 else trial
        ideal = -descent * length / (2 * (rise - length * descent))  # the parabola's minimum
        shorter = length * (min(ideal, 0.5) if ideal > 0.1 else 0.1)
        length = first_stop if shorter < first_stop < length else shorter
    return None


def extend(
    problem: FitProblem, evaluate: Evaluate, point: Point, trial: Point, descent: float
) -> Point:
    """Go further while the objective falls almost in a straight line, as on a hinge's side."""
    while trial.smoothed - point.smoothed < STRAIGHT_SHARE * descent:
        weights = point.weights + 4 * (trial.weights - point.weights)
        if problem.l1:
            weights[:-1][weights[:-1] * trial.weights[:-1] <= 0] = 0
        further = evaluate(weights)
        if not further.smoothed < trial.smoothed:
            break
        trial, descent = further, 4 * descent
    return trial
