"""Approximations of the objective's Hessian, which precondition the finishing stage.

All work on features centred at their curvature-weighted means, which uncouples the intercept.
"""

from collections.abc import Iterator
from enum import IntEnum

import numpy as np

from drcli.binding import training as native
from drcli.edges import Array
from drcli.training.model import softmax
from drcli.training.objective import hinge_slopes
from drcli.training.samples import dense_rows, irregular_places

LARGEST_MATRIX_ENTRIES = 1 << 24
ROWS_PER_FEATURE, LEAST_ROWS = 16, 4096
BLOCK_ENTRIES = 1 << 21
FLOPS_PER_WORK = 30
# Every sample keeps this share of the mean curvature, so that no direction is quite flat.
CURVATURE_FLOOR = {"squared": 0.0, "logistic": 1e-6, "softmax": 1e-6, "hinge": 1e-3}
# Adding one vector to every class's weights leaves the softmax loss unchanged.
COMMON_SHIFT_STIFFNESS = 1e-4


class Detail(IntEnum):
    DIAGONAL = 0
    PER_OUTPUT = 1  # a matrix for each output
    FULL = 2


def work_to_build(problem: native.Problem, detail: Detail) -> float:
    """In the units of `Samples.row_work`; infinite if the matrices would be too large."""
    samples = problem.samples
    work = samples.count * samples.row_work(4) + 30 * samples.features + 100e3
    if detail == Detail.DIAGONAL:
        return work
    side = problem.weight_count if _is_joint(problem, detail) else samples.features + 1
    if problem.weight_count * side > LARGEST_MATRIX_ENTRIES:
        return np.inf
    rows = min(samples.count, _rows_wanted(problem))
    flops = problem.weight_count * side * (rows + 4 * side)
    return work + flops / FLOPS_PER_WORK + 3 * rows * problem.weight_count


def _is_joint(problem: native.Problem, detail: Detail) -> bool:
    return detail == Detail.FULL and problem.loss == "softmax"


def _rows_wanted(problem: native.Problem) -> int:
    return max(ROWS_PER_FEATURE * problem.samples.features, LEAST_ROWS)


class Hessian:
    def __init__(
        self,
        problem: native.Problem,
        weights: Array,
        curvature: Array,
        detail: Detail,
        threads: int,
    ) -> None:
        """`curvature` is what a pass at these weights gave for each sample."""
        self.detail = detail
        self._problem = problem
        self._floor = CURVATURE_FLOOR[problem.loss] * float(curvature.mean())
        if not curvature.any():
            self._floor = 1e-3
        curvature = curvature + self._floor if self._floor else curvature
        self._mean, squares = _weighted_moments(problem, curvature, threads)
        self._diagonal = squares / problem.outputs
        self._diagonal[:-1] += problem.l2
        # A constant feature has no curvature, and its gradient is only rounding error.
        self.usable = self._diagonal > 0
        self.usable[-1] = bool(problem.intercept_scale)
        self._diagonal[~self.usable] = 1
        self._matrices: list[Array] = []
        self._inverses: dict[int, tuple[Array, Array]] = {}
        if detail != Detail.DIAGONAL:
            self._matrices = self._build(weights, curvature, squares)

    def centred(self, gradient: Array) -> Array:
        centred = gradient.copy()
        centred[:-1] -= self._mean[:, None] * gradient[-1]
        return centred

    def solve(self, gradient: Array, free: Array) -> Array:
        """Apply the inverse of the part of the Hessian that belongs to the `free` weights."""
        step = self.centred(gradient)
        step *= free
        if not self._matrices:
            step /= self._diagonal[:, None]
        else:
            by_matrix = step.T.reshape(len(self._matrices), -1).copy()
            for number, chosen in enumerate(free.T.reshape(by_matrix.shape)):
                inverse = self._inverse(number, chosen)
                by_matrix[number, chosen] = np.einsum("ij,j", inverse, by_matrix[number, chosen])
            step = np.ascontiguousarray(by_matrix.reshape(step.T.shape).T)
        step[-1] -= np.einsum("i,ij", self._mean, step[:-1])
        return step

    def _inverse(self, number: int, chosen: Array) -> Array:
        known = self._inverses.get(number)
        if known is None or not np.array_equal(known[0], chosen):
            matrix = self._matrices[number][np.ix_(chosen, chosen)]
            scale = np.diagonal(matrix) ** -0.5
            scales = np.outer(scale, scale)
            damping = (1e-13 if self._problem.precise else 1e-7) * np.eye(len(matrix))
            inverse = np.linalg.inv(matrix * scales + damping) * scales
            known = self._inverses[number] = chosen.copy(), inverse
        return known[1]

    def _build(self, weights: Array, curvature: Array, squares: Array) -> list[Array]:
        problem, side = self._problem, len(weights)
        joint = _is_joint(problem, self.detail)
        blocks = np.zeros((problem.outputs, side, side))
        whole = np.zeros((weights.size, weights.size) if joint else 0)
        for rows, scores, numbers, shares in self._sample(weights, curvature):
            bends = _bends(problem, scores, numbers, joint) + self._floor / problem.outputs
            for block, bend in zip(blocks, bends.T, strict=True):
                weighted = rows * np.sqrt(shares * bend)[:, None]
                block += weighted.T @ weighted
            if joint:
                chances = softmax(scores) * np.sqrt(shares)[:, None]
                weighted = (chances[:, :, None] * rows[:, None, :]).reshape(len(rows), -1)
                whole -= weighted.T @ weighted
        spans = [slice(k * side, (k + 1) * side) for k in range(problem.outputs)]
        if joint:
            for span, block in zip(spans, blocks, strict=True):
                whole[span, span] += block
        matrices = [whole[span, span] for span in spans] if joint else list(blocks)
        if joint:
            common = COMMON_SHIFT_STIFFNESS * sum(matrices) / problem.outputs**2
            whole += np.tile(common, (problem.outputs, problem.outputs))
        # Rare features that the sampled rows missed get their curvature from the exact diagonal.
        sampled = sum(np.diagonal(matrix) for matrix in matrices)
        missed = np.where(sampled < squares / 2, squares - sampled, 0) / problem.outputs
        missed[:-1] += problem.l2
        for matrix in matrices:
            matrix[np.diag_indices(side)] += missed + 1e-14 * self._diagonal
        return [whole] if joint else matrices

    def _sample(self, weights: Array, curvature: Array) -> Iterator[tuple[Array, ...]]:
        """Centred rows drawn in proportion to their curvature; their scores, numbers, shares."""
        samples, wanted = self._problem.samples, _rows_wanted(self._problem)
        if samples.count <= wanted:
            chosen, shares = np.arange(samples.count), np.ones(samples.count)
        else:
            running = np.cumsum(curvature)
            gap = running[-1] / wanted
            chosen = np.unique(np.searchsorted(running[:-1], irregular_places(wanted) * gap))
            shares = np.maximum(gap / curvature[chosen], 1)
        block = max(BLOCK_ENTRIES // weights.size, 256)
        for first in range(0, len(chosen), block):
            numbers = chosen[first : first + block]
            rows = dense_rows(samples, numbers)
            scores = rows @ weights[:-1] + weights[-1]
            rows = np.hstack([rows - self._mean, np.ones((len(rows), 1))])
            yield rows, scores, numbers, shares[first : first + block] / samples.count


def _bends(problem: native.Problem, scores: Array, rows: Array, joint: bool) -> Array:
    """The loss's second derivative in each score; for a joint softmax, its diagonal term."""
    if problem.loss == "squared":
        return np.ones_like(scores)
    if problem.loss == "hinge":
        slopes = hinge_slopes(problem, scores, rows)
        return np.where((slopes > 0) & (slopes < 1), 1 / problem.smoothing, 0)
    chances = softmax(scores) if problem.loss == "softmax" else (1 + np.tanh(scores / 2)) / 2
    return chances if joint else chances * (1 - chances)


def _weighted_moments(
    problem: native.Problem, curvature: Array, threads: int
) -> tuple[Array, Array]:
    """Each feature's mean, and its mean square about that, followed by the intercept's."""
    samples, total = problem.samples, float(curvature.sum())
    found = native.moments(samples, problem.centre, threads, curvature)
    mean = found.sum / total * bool(problem.intercept_scale)
    squares = found.squares - total * mean * mean
    squares[squares <= 1e-12 * found.squares] = 0
    if problem.centre is not None:
        mean += problem.centre
    return mean, np.append(squares, total) / samples.count
