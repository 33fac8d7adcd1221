"""The quantity that training minimises, and the best model that ignores the features."""

import math

import numpy as np

from drcli.binding import training as native
from drcli.edges import Array
from drcli.errors import InputError
from drcli.training.labels import Targets
from drcli.training.samples import require_finite


class DivergenceError(InputError):
    """The given rate is too high for the data."""


def penalty(problem: native.Problem, weights: Array) -> float:
    coefficients = weights[:-1].reshape(-1)
    total = 0.0
    if problem.l2:
        total += problem.l2 / 2 * dot(coefficients, coefficients)
    if problem.l1:
        total += problem.l1 * float(np.abs(coefficients).sum())
    return total


def dot(a: Array, b: Array) -> float:
    """Not through BLAS, whose threads would spin on the cores that our workers need."""
    return float(np.einsum("i,i", a.reshape(-1), b.reshape(-1)))


def objective(problem: native.Problem, weights: Array, threads: int) -> float:
    value = native.run_pass(problem, weights, threads).loss + penalty(problem, weights)
    if not math.isfinite(value):
        require_finite(problem.samples)
        return math.inf
    return value


def hinge_slopes(problem: native.Problem, scores: Array, rows: Array | slice) -> Array:
    """The size of the smoothed hinge's slope in each score of these rows."""
    assert problem.targets is not None
    classes = np.arange(problem.outputs) + (problem.outputs == 1)
    shortfalls = 1 - np.where(problem.targets[rows, None] == classes, scores, -scores)
    anchors = 0 if problem.multipliers is None else problem.multipliers[rows]
    slopes: Array = np.clip(anchors + shortfalls / problem.smoothing, 0, 1)
    return slopes


def featureless(targets: Targets, intercept: bool) -> tuple[Array, float]:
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
