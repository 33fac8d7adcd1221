"""Which way the finishing stage steps: L-BFGS on top of an approximate Hessian.

With L1 it keeps to one orthant at a time, as OWL-QN does.
"""

from collections.abc import Iterable

import numpy as np

from drcli.arrays import Array
from drcli.training.curvature import Detail, Hessian
from drcli.training.problem import dot

Pairs = Iterable[tuple[Array, Array]]  # recent changes of the weights and of the gradient


def steepest_slope(weights: Array, gradient: Array, l1: float) -> Array:
    """The subgradient nearest to zero, given the gradient without the L1 term."""
    if not l1:
        return gradient
    slope = gradient.copy()
    slope[:-1] += np.where(weights[:-1], l1 * np.sign(weights[:-1]), -np.clip(slope[:-1], -l1, l1))
    return slope


def find_direction(
    weights: Array, slope: Array, hessian: Hessian, pairs: Pairs, l1: float
) -> Array:
    free = np.repeat(hessian.usable[:, None], slope.shape[1], axis=1)
    if not l1:
        return -_apply_inverse(slope, free, hessian, pairs)
    at_zero = weights == 0
    at_zero[-1] = False
    free &= ~at_zero | (slope != 0)
    # A weight may leave zero only downhill. Holding the others back changes the best step.
    for _ in range(2 if hessian.detail == Detail.DIAGONAL else 8):
        within = [(moved * free, change * free) for moved, change in pairs]
        direction = -_apply_inverse(slope, free, hessian, within)
        held = at_zero & free & (direction * slope >= 0)
        if not held.any():
            break
        free &= ~held
    direction[held] = 0
    return direction


def _apply_inverse(slope: Array, free: Array, hessian: Hessian, pairs: Pairs) -> Array:
    """The two-loop recursion."""
    bent = [(moved, change, bend) for moved, change in pairs if (bend := dot(moved, change)) > 0]
    vector, shares = slope.copy(), []
    for moved, change, bend in reversed(bent):
        shares.append(dot(moved, vector) / bend)
        vector -= shares[-1] * change
    vector = hessian.solve(vector, free)
    if bent and hessian.detail != Detail.FULL:
        _, change, bend = bent[-1]
        if (expected := dot(change, hessian.solve(change, free))) > 0:
            vector *= bend / expected
    for (moved, change, bend), share in zip(bent, reversed(shares), strict=True):
        vector += (share - dot(change, vector) / bend) * moved
    return vector
