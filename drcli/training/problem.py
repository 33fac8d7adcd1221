"""The quantity that training minimises, the passes that measure it, and where it starts."""

import math
import threading
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from drcli.arrays import Array
from drcli.binding import training as native
from drcli.errors import InputError
from drcli.training.labels import LabelError
from drcli.training.losses import REGRESSION_LOSSES
from drcli.training.ranks import Ranks
from drcli.training.record import FitOutcome
from drcli.training.request import Data
from drcli.training.rows import SampleRows
from drcli.training.stored import Selection

EXACT_FIT_RATIO = 1e-26  # a loss below this share of the featureless loss is rounding error


class DivergenceError(InputError):
    """The given rate is too high for the data."""


class CutShortError(Exception):
    """No further pass may be made, for the reason given."""

    def __init__(self, outcome: FitOutcome) -> None:
        self.outcome = outcome


@dataclass(frozen=True, kw_only=True)
class FitProblem(native.Terms):
    samples: SampleRows
    targets: Array  # of this rank's samples, as are the next three
    sample_weights: Array | None = None
    offsets: Array | None = None
    multipliers: Array | None = None  # of the smoothed hinge
    mean_weight: float = 1.0
    matrix_bytes: float = math.inf  # the memory that approximations of the Hessian may take

    @property
    def ranks(self) -> Ranks:
        return self.samples.ranks

    @property
    def weight_count(self) -> int:
        return (self.samples.features + 1) * self.outputs

    @property
    def total_weight(self) -> float:
        return self.samples.count * self.mean_weight

    @property
    def is_classifier(self) -> bool:
        return self.loss not in REGRESSION_LOSSES

    @cached_property
    def row_work(self) -> float:
        return self.samples.row_work(self.outputs)

    @property
    def pass_work(self) -> float:
        return self.samples.count * self.row_work

    @cached_property
    def l2_column(self) -> Array:
        """The penalty of each row of the weights."""
        return self._column(self.l2, self.l2_factors)

    @cached_property
    def l1_column(self) -> Array:
        return self._column(self.l1, self.l1_factors)

    def _column(self, strength: float, factors: Array | None) -> Array:
        column = np.zeros((self.samples.features + 1, 1))
        column[:-1, 0] = strength if factors is None else strength * factors
        return column

    def on(self, places: Selection, block: native.Samples) -> native.BlockProblem:
        """The problem as the C library takes it, for the `block` of rows at these `places`."""
        optional = (self.sample_weights, self.offsets, self.multipliers)
        parts = (None if values is None else values[places] for values in optional)
        return native.BlockProblem(self, block, self.targets[places], *parts)

    def weights_within(self, kept: Array) -> Array:
        """The samples' weights, but 0 where they are not `kept`."""
        return kept * (1.0 if self.sample_weights is None else self.sample_weights)


def run_pass(
    problem: FitProblem,
    weights: Array,
    threads: int,
    curvature: Array | None = None,
    stop: threading.Event | None = None,
) -> native.PassResult:
    """Means over all samples. With room for their `curvature`, it finds the gradient too."""
    rows, total = problem.samples, problem.total_weight
    loss = smoothed = corner_gap = 0.0
    gradient, stopped = np.empty(0), False
    for places, block in rows.blocks():
        if stopped := bool(places.start and stop and stop.is_set()):
            break
        own = None if curvature is None else curvature[places]
        found = native.run_pass(problem.on(places, block), weights, threads, own)
        loss, smoothed = loss + found.loss, smoothed + found.smoothed
        corner_gap += found.corner_gap
        gradient = found.gradient + gradient if places.start else found.gradient
    loss, smoothed, corner_gap, stops = rows.ranks.totals(loss, smoothed, corner_gap, stopped)
    if stops:
        raise CutShortError(FitOutcome.STOPPED)
    if curvature is not None:
        rows.ranks.add_weights(gradient)
        gradient /= total
    return native.PassResult(loss / total, smoothed / total, corner_gap / total, gradient)


def objective(problem: FitProblem, weights: Array, threads: int) -> float:
    value = run_pass(problem, weights, threads).loss + penalty(problem, weights)
    if not math.isfinite(value):
        problem.samples.require_finite()
        return math.inf
    return value


def penalty(problem: FitProblem, weights: Array) -> float:
    total = 0.0
    if problem.l2:
        total += float(np.einsum("j,jk,jk", problem.l2_column[:, 0], weights, weights)) / 2
    if problem.l1:
        total += float(np.einsum("j,jk->", problem.l1_column[:, 0], np.abs(weights)))
    return total


def dot(a: Array, b: Array) -> float:
    """Not through BLAS, whose threads would spin on the cores that our workers need."""
    return float(np.einsum("i,i", a.reshape(-1), b.reshape(-1)))


def hinge_slopes(problem: FitProblem, scores: Array, places: Selection) -> Array:
    """The size of the smoothed hinge's slope in each score of these rows."""
    if problem.offsets is not None:
        scores = scores + problem.offsets[places, None]
    classes = np.arange(problem.outputs) + (problem.outputs == 1)
    shortfalls = 1 - np.where(problem.targets[places, None] == classes, scores, -scores)
    anchors = 0 if problem.multipliers is None else problem.multipliers[places]
    slopes: Array = np.clip(anchors + shortfalls / problem.smoothing, 0, 1)
    return slopes


class Start(NamedTuple):
    weights: Array
    loss: float
    featureless_loss: float  # of the best model that ignores the features


def choose_start(
    problem: FitProblem, data: Data, init: Array | None, threads: int, *, at_zero: bool
) -> Start:
    """The given weights, or else the best model that ignores the features."""
    weights = np.zeros((problem.samples.features + 1, problem.outputs))
    found = _featureless(data, bool(problem.intercept_scale) and not at_zero)
    weights[-1], loss = problem.ranks.world.broadcast(found)  # processors differ in logarithms
    if data.offset is not None or problem.loss == "poisson":
        loss = objective(problem, weights, threads)
    if init is None:
        return Start(weights, loss, loss)
    weights = np.array(init, np.float64, order="C")
    if not problem.intercept_scale:
        weights[-1] = 0
    return Start(weights, objective(problem, weights, threads), loss)


def class_sizes(data: Data) -> Array:
    sizes = data.targets.class_sizes
    assert sizes is not None
    if data.sample_weights is None:
        return sizes
    return np.bincount(data.targets.values.astype(np.intp), data.sample_weights, len(sizes))


def _featureless(data: Data, intercept: bool) -> tuple[Array, float]:
    """The best intercept (zero if there is to be none), and its loss where that is simple."""
    targets, offset = data.targets, 0.0 if data.offset is None else data.offset
    if targets.loss == "squared":
        errors = targets.values - offset
        mean = np.average(errors, weights=data.sample_weights) if intercept else 0.0
        return np.array([mean]), np.average((errors - mean) ** 2, weights=data.sample_weights) / 2
    if targets.loss == "poisson":
        mean = np.average(targets.values, weights=data.sample_weights)
        if not mean:
            raise LabelError("every count is 0; training needs some that are not")
        exposures = np.broadcast_to(np.exp(offset), targets.values.shape)
        rate = mean / np.average(exposures, weights=data.sample_weights)
        return np.log([rate if intercept else 1]), math.nan
    shares = np.maximum(class_sizes(data), 1e-6)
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
