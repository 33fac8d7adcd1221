"""The quantity that training minimises, and passes over all the samples that measure it."""

import math
import threading
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from drcli.arrays import Array
from drcli.binding import training as native
from drcli.errors import InputError
from drcli.training.ranks import Ranks
from drcli.training.rows import Rows
from drcli.training.stored import Selection


class DivergenceError(InputError):
    """The given rate is too high for the data."""


class PassStoppedError(Exception):
    """A pass over rows on disk was cut short, because the run is to stop."""


@dataclass(frozen=True, kw_only=True)
class Problem(native.Terms):
    samples: Rows
    targets: Array  # of this rank's samples, as are the multipliers
    multipliers: Array | None = None
    matrix_bytes: float = math.inf  # the memory that approximations of the Hessian may take

    @property
    def ranks(self) -> Ranks:
        return self.samples.ranks

    @property
    def weight_count(self) -> int:
        return (self.samples.features + 1) * self.outputs

    @cached_property
    def row_work(self) -> float:
        return self.samples.row_work(self.outputs)

    def on(self, places: Selection, block: native.Samples) -> native.Problem:
        multipliers = None if self.multipliers is None else self.multipliers[places]
        return native.Problem(self, block, self.targets[places], multipliers)


def run_pass(
    problem: Problem,
    weights: Array,
    threads: int,
    curvature: Array | None = None,
    stop: threading.Event | None = None,
) -> native.PassResult:
    """Means over all samples. With room for their `curvature`, it finds the gradient too."""
    rows, with_gradient = problem.samples, curvature is not None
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
        raise PassStoppedError
    if with_gradient:
        rows.ranks.add_weights(gradient)
        gradient /= rows.count
    count = rows.count
    return native.PassResult(loss / count, smoothed / count, corner_gap / count, gradient)


def objective(problem: Problem, weights: Array, threads: int) -> float:
    value = run_pass(problem, weights, threads).loss + penalty(problem, weights)
    if not math.isfinite(value):
        problem.samples.require_finite()
        return math.inf
    return value


def penalty(problem: Problem, weights: Array) -> float:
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


def hinge_slopes(problem: Problem, scores: Array, places: Selection) -> Array:
    """The size of the smoothed hinge's slope in each score of these rows."""
    classes = np.arange(problem.outputs) + (problem.outputs == 1)
    shortfalls = 1 - np.where(problem.targets[places, None] == classes, scores, -scores)
    anchors = 0 if problem.multipliers is None else problem.multipliers[places]
    slopes: Array = np.clip(anchors + shortfalls / problem.smoothing, 0, 1)
    return slopes
