"""Where training starts: a given model, or else the best one that ignores the features."""

from typing import NamedTuple

import numpy as np

from drcli.arrays import Array
from drcli.training.labels import Targets
from drcli.training.model import Model
from drcli.training.problem import Problem, dot, objective


class Start(NamedTuple):
    weights: Array
    loss: float
    featureless_loss: float


def choose_start(
    problem: Problem, targets: Targets, init: Model | None, threads: int, *, at_zero: bool
) -> Start:
    weights = np.zeros((problem.samples.features + 1, problem.outputs))
    weights[-1], loss = _featureless(targets, bool(problem.intercept_scale) and not at_zero)
    loss = problem.ranks.world.broadcast(loss)  # logarithms differ between processors
    if init is None:
        weights[-1] = problem.ranks.world.broadcast(weights[-1])
        return Start(weights, loss, loss)
    weights = init.weights
    weights[-1] *= bool(problem.intercept_scale)
    return Start(weights, objective(problem, weights, threads), loss)


def _featureless(targets: Targets, intercept: bool) -> tuple[Array, float]:
    """The best intercept for all-zero coefficients (zero if there is to be none), and its loss."""
    if targets.class_sizes is None:
        mean = float(targets.values.mean()) if intercept else 0.0
        errors = targets.values - mean
        return np.array([mean]), dot(errors, errors) / (2 * len(errors))
    shares = np.maximum(targets.class_sizes, 0.5)
    shares = (shares / shares.sum())[-targets.outputs :]
    if not intercept:
        shares = np.full(targets.outputs, 1 / targets.outputs if targets.loss == "softmax" else 0.5)
    if targets.loss == "softmax":
        logs = np.log(shares)
        return (logs - logs.mean()) * intercept, -dot(shares, logs)
    if targets.loss == "hinge":
        return np.sign(shares - 0.5), 2 * float(np.minimum(shares, 1 - shares).sum())
    ins, outs = np.log(shares), np.log(1 - shares)
    return ins - outs, -dot(shares, ins) - dot(1 - shares, outs)
