"""The features' weighted means and variances, and the scales that make features comparable."""

from typing import NamedTuple

import numpy as np

from drcli.arrays import Array
from drcli.binding import training as native
from drcli.training.dealing import spread_rows
from drcli.training.problem import FitProblem

DOUBTFUL_RATIO = 1e-6  # of a variance to the mean square that it was subtracted from
CONSTANT_RATIO = 1e-30  # of a variance to the squared mean: the values differ in no digit
TRIMMED_ROWS, TRIMMED_SHARE, OUTLIER_RATIO = 512, 0.02, 10
SHARED_SCALE_RATIO = 4  # sparse features within this factor of the usual scale all get it


class Spread(NamedTuple):
    total: float  # of the samples' weights
    mean: Array  # zero if the model has no intercept
    variance: Array  # about `mean`
    largest: Array  # roughly, the furthest from `mean`
    density: Array  # the share of the samples in which a feature is not zero


def weighted_spread(problem: FitProblem, weights: Array, threads: int) -> Spread:
    samples = problem.samples
    total, count = samples.ranks.totals(float(weights.sum()), float(np.count_nonzero(weights)))
    origin = np.zeros(samples.features)
    sums, largest = _moments(problem, weights, origin, threads)
    density = sums[2] / count
    for attempt in range(3):
        shift = sums[0] / total * bool(problem.intercept_scale)
        variance = np.maximum(sums[1] / total - shift * shift, 0)
        # A date or a time stamp loses its variance in that difference, so measure from its mean.
        doubtful = (variance < DOUBTFUL_RATIO * shift * shift) & (density >= 1)
        doubtful[samples.stored_features :] = False
        if attempt == 2 or not doubtful.any():
            break
        origin[doubtful] += shift[doubtful]
        sums, largest = _moments(problem, weights, origin, threads)
    mean = origin + shift
    variance[variance <= np.maximum(CONSTANT_RATIO * mean**2, 1e-12 * shift**2)] = 0
    return Spread(total, mean, variance, np.maximum(largest - np.abs(shift), 0), density)


def _moments(
    problem: FitProblem, weights: Array, origin: Array, threads: int
) -> tuple[Array, Array]:
    samples = problem.samples
    sums, largest = np.zeros((3, samples.features)), np.zeros(samples.features)
    for places, block in samples.blocks():
        found = native.moments(block, origin, threads, weights[places])
        sums += found.sum, found.squares, found.nonzeros
        np.maximum(largest, found.largest, out=largest)
    samples.ranks.add_curvature(sums)
    return sums, samples.ranks.largest(largest)


def standard_scales(problem: FitProblem, threads: int) -> tuple[Array, float]:
    """Each feature's unit for a chosen penalty, and the sum of the variances in those units.

    An amount's is its standard deviation. Zeros do not shrink it, so an indicator's is about 1:
    standardizing a rare level would leave it next to no penalty.
    """
    samples = problem.samples
    weights = problem.weights_within(np.ones(samples.own_count))
    spread = weighted_spread(problem, weights, threads)
    if not np.isfinite(spread.variance).all():
        samples.require_finite()
    scales = np.sqrt(spread.variance / np.maximum(spread.density, 1e-300))
    amounts = np.flatnonzero(spread.density[: samples.stored_features] > 0.5)
    trimmed = trimmed_deviations(problem, amounts)
    wild = (scales[amounts] > OUTLIER_RATIO * trimmed) & (trimmed > 0)
    scales[amounts[wild]] = OUTLIER_RATIO / 3 * trimmed[wild]
    if samples.sparse:
        # The words of a text are in one unit already, and their weighting is meant.
        rare = (spread.density < 0.5) & (scales > 0)
        rare[samples.stored_features :] = False
        usual = np.average(np.log(scales[rare]), weights=spread.density[rare]) if rare.any() else 0
        scales[rare & (np.abs(np.log(scales) - usual) < np.log(SHARED_SCALE_RATIO))] = np.exp(usual)
    scales[samples.stored_features :] = 1
    scales[scales == 0] = np.maximum(np.abs(spread.mean[scales == 0]), 1)
    trace = float(np.minimum(spread.variance / scales**2, 1).sum())
    return problem.ranks.world.broadcast((scales, trace))


def trimmed_deviations(problem: FitProblem, features: Array) -> Array:
    """Standard deviations of a few rows without their extremes, which wild cells cannot sway."""
    rows = spread_rows(problem.samples.own_count, TRIMMED_ROWS)
    if problem.sample_weights is not None:
        present = np.flatnonzero(problem.sample_weights)
        rows = present[spread_rows(len(present), TRIMMED_ROWS)]
    if len(rows) < 10 or not len(features):
        return np.zeros(len(features))
    values = np.sort(problem.samples.dense(rows, features), axis=0)
    cut = int(TRIMMED_SHARE * len(rows)) + 1
    return np.asarray(values[cut:-cut].std(axis=0, dtype=np.float64))
