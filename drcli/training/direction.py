"""Which way the finishing stage steps: L-BFGS on top of a Hessian, or a proximal Newton step.

With L1 and only a diagonal Hessian it keeps to one orthant at a time, as OWL-QN does.
"""

from collections.abc import Iterable

import numpy as np

from drcli.arrays import Array
from drcli.binding import training as native
from drcli.training.cholesky import LEAST_RIDGE, Cholesky
from drcli.training.hessian import Detail, Hessian, centre, symmetric, uncentre
from drcli.training.problem import Problem, dot

Pairs = Iterable[tuple[Array, Array]]  # recent changes of the weights and of the gradient

MOST_SWEEPS, MOST_SOLVES = 100, 40


def steepest_slope(problem: Problem, weights: Array, gradient: Array) -> Array:
    """The subgradient nearest to zero, given the gradient without the L1 term."""
    if not problem.l1:
        return gradient
    l1 = problem.l1_column
    return gradient + np.where(weights, l1 * np.sign(weights), -np.clip(gradient, -l1, l1))


def quasi_newton_step(
    problem: Problem, weights: Array, gradient: Array, hessian: Hessian, pairs: Pairs
) -> Array:
    slope = steepest_slope(problem, weights, gradient)
    if not problem.l1:
        return -_apply_inverse(slope, True, hessian, pairs)
    at_zero = (weights == 0) & (problem.l1_column > 0)
    free = hessian.usable & (~at_zero | (slope != 0))
    # A weight may leave zero only downhill. Holding the others back changes the best step.
    for _ in range(2):
        within = [(moved * free, change * free) for moved, change in pairs]
        direction = -_apply_inverse(slope, free, hessian, within)
        held = at_zero & free & (direction * slope >= 0)
        if not held.any():
            break
        free &= ~held
    direction[held] = 0
    return direction


def _apply_inverse(slope: Array, free: Array | bool, hessian: Hessian, pairs: Pairs) -> Array:
    """The two-loop recursion."""
    curved = [(moved, change, size) for moved, change in pairs if (size := dot(moved, change)) > 0]
    vector, shares = slope.copy(), []
    for moved, change, curvature in reversed(curved):
        shares.append(dot(moved, vector) / curvature)
        vector -= shares[-1] * change
    vector = hessian.solve(vector, free)
    if curved and hessian.detail != Detail.EXACT:
        _, change, curvature = curved[-1]
        if (expected := dot(change, hessian.solve(change, free))) > 0:
            vector *= curvature / expected
    for (moved, change, curvature), share in zip(curved, reversed(shares), strict=True):
        vector += (share - dot(change, vector) / curvature) * moved
    return vector


def proximal_step(
    problem: Problem, weights: Array, gradient: Array, hessian: Hessian, tolerance: float
) -> Array:
    """The step that minimises the Hessian's quadratic model plus the L1 term."""
    slopes = centre(gradient, hessian.origin)
    start = np.vstack([weights[:-1], np.zeros(problem.outputs)])
    vectors = (start, slopes, problem.l1_column, problem.l2_column, hessian.usable)
    steps = []
    for lower, *parts in zip(hessian.matrices, *map(hessian.stacked, vectors), strict=True):
        first, slope, l1, l2, usable = parts
        matrix, diagonal = symmetric(lower), np.diagonal(lower) + l2
        # With no curvature, a weight only costs its penalty.
        flat = ~usable | (diagonal <= 0)
        matrix[flat] = matrix[:, flat] = 0
        np.fill_diagonal(matrix, np.where(flat, 1e-300, diagonal * (1 + LEAST_RIDGE)))
        best = _solve_lasso(matrix, l1.copy(), first.copy(), np.where(flat, 0, slope), tolerance)
        steps.append(best - first)
    return uncentre(hessian.unstacked(steps), hessian.origin)


def _solve_lasso(matrix: Array, l1: Array, weights: Array, slope: Array, tolerance: float) -> Array:
    """Coordinate descent finds the signs, but crawls among correlated features. If it does, solve
    for the weights that are not zero, and go as far as the first that would change sign.
    """
    blocked = False
    for _ in range(MOST_SOLVES):
        if not blocked and native.solve_lasso(matrix, l1, weights, slope, tolerance, MOST_SWEEPS):
            break
        active = np.flatnonzero((weights != 0) | (l1 == 0))
        own, rows = weights[active], matrix[active]
        factor = Cholesky(rows[:, active], np.zeros(1), np.ones(1, bool), LEAST_RIDGE)
        step = -factor.solve((slope[active] + l1[active] * np.sign(own))[:, None])[:, 0]
        reach = np.where((own * step < 0) & (l1[active] > 0), -own / step, np.inf)
        length = reach.min(initial=1)
        weights[active] = np.where(reach <= length, 0, own + length * step)
        slope += (weights[active] - own) @ rows
        blocked = length < 1
    return weights
