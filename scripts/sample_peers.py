"""The cube method and the local pivotal method in plain NumPy, and the measures of a sample.

They are slow, and serve to compare the quality of samples, not their speed.
"""

import numpy as np
from scipy.spatial import KDTree

from drcli.arrays import Array

SETTLED = 1e-10


def whitened(probabilities: Array, numbers: Array) -> Array:
    """What each unit adds to the estimates, in uncorrelated columns of a unit's variance 1."""
    ratios, variances = numbers / probabilities[:, None], probabilities * (1 - probabilities)
    ratios -= np.average(ratios, 0, variances)
    values, vectors = np.linalg.eigh((ratios.T * variances) @ ratios / variances.sum())
    return np.asarray(ratios @ vectors / np.sqrt(values))


def balance_error(drawn: Array, probabilities: Array, numbers: Array) -> float:
    """The root mean square error of the estimates over all draws, in a unit's deviations."""
    return float(
        np.sqrt((((drawn - probabilities) @ whitened(probabilities, numbers)) ** 2).mean())
    )


def cube(probabilities: Array, numbers: Array, rng: np.random.Generator) -> Array:
    """Deville and Tillé (2004), with the fast flight, and a landing that drops the last column."""
    kept = np.column_stack([np.ones(len(numbers)), whitened(probabilities, numbers)])
    state, queue = probabilities.copy(), rng.permutation(len(numbers))
    while len(queue := queue[np.abs(state[queue] - 0.5) < 0.5 - SETTLED]) > 1:
        units = queue[: kept.shape[1] + 1]
        direction = np.linalg.qr(kept[units, : len(units) - 1], "complete").Q[:, -1]
        ends = np.stack([-state[units], 1 - state[units]]) / direction
        back, forth = ends.min(axis=0).max(), ends.max(axis=0).min()
        state[units] += direction * (forth if rng.uniform(back, forth) < 0 else back)
    return np.rint(state)


def local_pivotal(probabilities: Array, points: Array, rng: np.random.Generator) -> Array:
    """LPM1 of Grafström, Lundström and Schelin (2012): only mutual nearest neighbours meet."""
    state, units = probabilities.copy(), np.arange(len(points))
    while len(units := units[np.abs(state[units] - 0.5) < 0.5 - SETTLED]) > 1:
        jittered = points[units] + rng.normal(0, 1e-9, points[units].shape)  # breaks ties
        nearest = KDTree(jittered).query(jittered, 2)[1][:, 1]
        own = np.arange(len(units))
        # A few of the mutual pairs at a time, which is as good as one at a time.
        meets = (nearest[nearest] == own) & (own < nearest) & (rng.random(len(own)) < 0.2)
        first, second = units[meets], units[nearest[meets]]
        both = state[first] + state[second]
        most, least = np.minimum(both, 1), np.maximum(both - 1, 0)
        state[first] = np.where(rng.uniform(least, most) < state[first], most, least)
        state[second] = both - state[first]
    return np.rint(state)


def voronoi_balance(drawn: Array, probabilities: Array, points: Array) -> float:
    """Stevens and Olsen (2004): how far the probabilities nearest to each drawn unit are from 1."""
    errors = []
    for sample in drawn:
        chosen = points[sample > 0]
        nearest = KDTree(chosen).query(points)[1]
        errors.append(((np.bincount(nearest, probabilities, len(chosen)) - 1) ** 2).mean())
    return float(np.mean(errors))
