"""Which way the finishing stage steps: L-BFGS on top of a Hessian, or a proximal Newton step.

With L1 and only a diagonal Hessian it keeps to one orthant at a time, as OWL-QN does.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from drcli.arrays import Array
from drcli.binding import training as native
from drcli.training.cholesky import LEAST_RIDGE, Cholesky
from drcli.training.hessian import FLAT, Detail, Hessian, centre, uncentre
from drcli.training.problem import FitProblem, dot

Pairs = Iterable[tuple[Array, Array]]  # recent changes of the weights and of the gradient

MOST_SWEEPS, MOST_SOLVES = 30, 40  # of coordinate descent, and of Newton steps between them
CHEAP_SIDE = 300  # a lasso with no more weights is solved exactly, even for a rough step


def steepest_slope(problem: FitProblem, weights: Array, gradient: Array) -> Array:
    """The subgradient nearest to zero, given the gradient without the L1 term."""
    if not problem.l1:
        return gradient
    l1 = problem.l1_column
    return gradient + np.where(weights, l1 * np.sign(weights), -np.clip(gradient, -l1, l1))


def quasi_newton_step(
    problem: FitProblem, weights: Array, gradient: Array, hessian: Hessian, pairs: Pairs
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
    """The two-loop recursion of L-BFGS, with `hessian` as its first guess."""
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
    problem: FitProblem, weights: Array, gradient: Array, hessian: Hessian, gap: float, rough: bool
) -> Array:
    """The step that minimises the Hessian's quadratic model plus the L1 term, to within `gap`."""
    slopes = centre(gradient, hessian.origin)
    start = np.vstack([weights[:-1], np.zeros(problem.outputs)])
    vectors = map(hessian.stacked, (start, slopes, problem.l1_column))
    steps = []
    for matrix, first, slope, l1 in zip(hessian.penalised_matrices(), *vectors, strict=True):
        slope = np.where(np.diagonal(matrix) > FLAT, slope, 0)
        lasso = _Lasso(matrix, l1.copy(), first.copy(), slope)
        lasso.solve(gap / 100, exactly=not rough or len(matrix) <= CHEAP_SIDE)
        steps.append(lasso.weights - first)
    return uncentre(hessian.unstacked(steps), hessian.origin)


class _Lasso(NamedTuple):
    """See dr_lasso in native/sgd/api.h. The weights and their slope move in place."""

    matrix: Array
    l1: Array
    weights: Array
    slope: Array

    def solve(self, least_gain: float, exactly: bool) -> None:
        """Coordinate descent finds the signs, but may crawl unseen among correlated features."""
        settled = native.solve_lasso(*self, least_gain, MOST_SWEEPS)
        for _ in range(MOST_SOLVES if exactly else 0):
            gain, blocked = self._solve_active()
            if blocked:
                continue
            if settled and gain <= 100 * least_gain:
                break
            settled = native.solve_lasso(*self, least_gain, MOST_SWEEPS)

    def _solve_active(self) -> tuple[float, bool]:
        """A Newton step in the nonzero weights: its gain, and whether a sign blocked it."""
        active = np.flatnonzero((self.weights != 0) | (self.l1 == 0))
        own, rows, l1 = self.weights[active], self.matrix[active], self.l1[active]
        block, slope = rows[:, active], self.slope[active] + l1 * np.sign(own)
        factor = Cholesky(block, np.zeros(1), np.ones(1, bool), LEAST_RIDGE)
        step = -factor.solve(slope[:, None])[:, 0]
        reach = np.where((own * step < 0) & (l1 > 0), -own / step, np.inf)
        first_stop = reach.min(initial=1)
        # Stopping many weights at zero at once is quicker, if it gains more.
        moves = [np.where(reach <= length, -own, length * step) for length in (first_stop, 1)]
        gains = [-move @ (slope + block @ move / 2) for move in moves]
        move = moves[int(gains[1] > gains[0])]
        self.weights[active] += move
        self.slope[:] += move @ rows
        return max(gains), first_stop < 1
