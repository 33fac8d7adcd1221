"""Approximations of the objective's Hessian, which precondition the finishing stage.

All work on features centred at their curvature-weighted means, which uncouples the intercept.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from enum import IntEnum
from typing import Any

import numpy as np

from drcli.arrays import Array
from drcli.training.dealing import irregular_places
from drcli.training.gram import Cholesky, Gram, triangle_entries
from drcli.training.model import softmax
from drcli.training.problem import Problem, hinge_slopes
from drcli.training.spread import weighted_spread

LARGEST_MATRIX_ENTRIES = 1 << 24
ROWS_PER_FEATURE, SHARED_ROWS_PER_FEATURE, LEAST_ROWS = 16, 3, 2048
BLOCK_ENTRIES, LEAST_BLOCK_ROWS = 1 << 18, 384
LEAST_FLOAT32_SIDE, LEAST_FLOAT32_EIGENVALUE = 1024, 7e-6
FINAL_CHECK_WORK = 500e6  # that a run spends at least on a finer Hessian before it ends
FLOPS_PER_WORK = 30
# Every sample keeps this share of the mean curvature, so that no direction is quite flat.
CURVATURE_FLOOR = {"squared": 0.0, "logistic": 1e-6, "softmax": 1e-6, "hinge": 1e-3}
# Adding one vector to every class's weights leaves the softmax loss unchanged.
COMMON_SHIFT_STIFFNESS = 1e-4


class Detail(IntEnum):
    DIAGONAL = 0
    SHARED = 1  # one matrix, from fewer rows, that serves every output
    PER_OUTPUT = 2
    FULL = 3


def work_to_build(problem: Problem, detail: Detail) -> float:
    """In the units of `row_work`; infinite if the matrices would be too large."""
    samples = problem.samples
    work = samples.count * samples.row_work(4) + 30 * samples.features + 100e3
    if detail == Detail.DIAGONAL:
        return work
    height, side = _shape(problem, detail)
    if height * side > LARGEST_MATRIX_ENTRIES or (detail == Detail.SHARED and problem.l1):
        return np.inf  # with L1, each output needs the inverse for its own free weights
    if _bytes_to_build(problem, detail) > problem.matrix_bytes:
        return np.inf
    rows = min(samples.count, _rows_wanted(samples.features, detail))
    return work + height * side * (rows + 4 * side) / FLOPS_PER_WORK + 3 * rows * height


def least_bytes(problem: Problem) -> int:
    """For the matrices that the test for convergence relies on. Finer ones only save passes."""
    possible = [d for d in Detail if d and work_to_build(problem, d) < np.inf]
    final = [d for d in possible if work_to_build(problem, d) <= FINAL_CHECK_WORK]
    return max((_bytes_to_build(problem, d) for d in possible[:1] + final), default=0)


def _shape(problem: Problem, detail: Detail) -> tuple[int, int]:
    """Of the matrices, one above the other."""
    side = problem.weight_count if _is_joint(problem, detail) else problem.samples.features + 1
    return side if detail == Detail.SHARED else problem.weight_count, side


def _bytes_to_build(problem: Problem, detail: Detail) -> int:
    height, side = _shape(problem, detail)
    rows = min(_block_rows(side), problem.samples.count)
    if detail == Detail.SHARED:
        return 8 * (2 * triangle_entries(side) + 4 * rows * side)
    return 8 * (2 * height * side + 6 * side * side + 5 * rows * side)


def _block_rows(side: int) -> int:
    return max(BLOCK_ENTRIES // side, LEAST_BLOCK_ROWS)


def _is_joint(problem: Problem, detail: Detail) -> bool:
    return detail == Detail.FULL and problem.loss == "softmax"


def _rows_wanted(features: int, detail: Detail) -> int:
    if detail == Detail.SHARED:
        return max(SHARED_ROWS_PER_FEATURE * features, LEAST_ROWS)
    return max(ROWS_PER_FEATURE * features, 2 * LEAST_ROWS)


class Hessian:
    def __init__(
        self,
        problem: Problem,
        weights: Array,
        curvature: Array,
        detail: Detail,
        threads: int,
    ) -> None:
        """`curvature` is what a pass at these weights gave for each sample."""
        self.detail = detail
        self._problem = problem
        self._ridge = 1e-13 if problem.precise else 1e-7
        mean = problem.ranks.total(float(curvature.sum())) / problem.samples.count
        self._floor = CURVATURE_FLOOR[problem.loss] * mean if mean else 1e-3
        curvature = curvature + self._floor if self._floor else curvature
        self._mean, squares, rare = weighted_spread(problem, curvature, threads)
        self._diagonal = squares / problem.outputs
        self._diagonal[:-1] += problem.l2
        # A constant feature has no curvature, and its gradient is only rounding error.
        self.usable = self._diagonal > 0
        self.usable[-1] = bool(problem.intercept_scale)
        self._diagonal[~self.usable] = 1
        self._matrices: list[Array] = []
        self._inverses: dict[int, tuple[Array, Array]] = {}
        self._common = self.usable & ~np.append(rare, False)
        self._factor = self._whiten(curvature) if detail == Detail.SHARED else None
        if detail > Detail.SHARED:
            self._matrices = self._build(weights, curvature, squares)

    def release(self) -> None:
        """Make room for a successor."""
        self._factor, self._matrices, self._inverses = None, [], {}

    def centred(self, gradient: Array) -> Array:
        centred = gradient.copy()
        centred[:-1] -= self._mean[:, None] * gradient[-1]
        return centred

    def solve(self, gradient: Array, free: Array) -> Array:
        """Apply the inverse of the part of the Hessian that belongs to the `free` weights."""
        step = self.centred(gradient)
        step *= free
        if self._factor:
            scale = self._diagonal[self._common, None] ** -0.5
            whitened = self._factor.solve(step[self._common] * scale) * scale
            step /= 2 * self._diagonal[:, None]
            step[self._common] = whitened
        elif not self._matrices:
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
            matrix *= scales
            np.fill_diagonal(matrix, 1 + self._ridge)
            inverse = np.linalg.inv(matrix) * scales
            known = self._inverses[number] = chosen.copy(), inverse
        return known[1]

    def _build(self, weights: Array, curvature: Array, squares: Array) -> list[Array]:
        problem, side = self._problem, len(weights)
        matrices, blocks = self._output_blocks(weights, curvature)
        # Rare features that the sampled rows missed get their curvature from the exact diagonal.
        sampled = sum(map(np.diagonal, blocks))
        missed = np.where(sampled < squares / 2, squares - sampled, 0) / problem.outputs
        missed[:-1] += problem.l2
        for block in blocks:
            block[np.diag_indices(side)] += missed + 1e-14 * self._diagonal
        return matrices

    def _whiten(self, curvature: Array) -> Cholesky | None:
        """Rank 0 gets the factor. Products in float32 serve a matrix that is far from singular."""
        ranks, side = self._problem.ranks, int(self._common.sum())
        if LEAST_FLOAT32_SIDE <= side <= self._problem.samples.count / 2:
            gram, factor = self._shared_gram(curvature, np.float32), None
            with suppress(np.linalg.LinAlgError):
                factor = Cholesky(gram, self._ridge) if ranks.rank == 0 else None
            sound = factor is not None and factor.least_eigenvalue() > LEAST_FLOAT32_EIGENVALUE
            if ranks.world.broadcast(sound):
                return factor
            del gram, factor
        gram, ridge = self._shared_gram(curvature, np.float64), self._ridge
        while ranks.rank == 0 and ridge < 1:
            with suppress(np.linalg.LinAlgError):
                return Cholesky(gram, ridge)
            ridge *= 100
        return None

    def _shared_gram(self, curvature: Array, working: type[np.floating[Any]]) -> Gram:
        """Scaled to a unit diagonal, and among the common features only: so few rows would show
        rare ones as dependent.
        """
        problem, common = self._problem, np.flatnonzero(self._common)
        gram, scale = Gram(len(common)), self._diagonal[common] ** -0.5
        for rows, places, shares in self._sample(curvature, common[common < len(self._mean)]):
            rows = rows[:, : len(common)]
            rows *= np.sqrt(shares * curvature[places] / problem.outputs)[:, None]
            gram.add_rows(np.multiply(rows, scale, out=np.empty(rows.shape, working)))
        for panel in gram.panels:
            problem.ranks.add_curvature(panel)
        gram.add_diagonal(1e-14 + problem.l2 * (common < len(self._mean)) * scale * scale)
        return gram

    def _output_blocks(self, weights: Array, curvature: Array) -> tuple[list[Array], list[Array]]:
        """The matrices to invert, and each output's own block within them."""
        problem, side = self._problem, len(weights)
        joint = _is_joint(problem, self.detail)
        if joint:
            whole = np.zeros((weights.size, weights.size))
            spans = (slice(k * side, (k + 1) * side) for k in range(problem.outputs))
            blocks = [whole[span, span] for span in spans]
        else:
            blocks = list(np.zeros((problem.outputs, side, side)))
        for rows, places, shares in self._sample(curvature, slice(None)):
            scores = rows @ weights + self._mean @ weights[:-1]
            bends = _bends(problem, scores, places, joint) + self._floor / problem.outputs
            for block, bend in zip(blocks, bends.T, strict=True):
                weighted = rows * np.sqrt(shares * bend)[:, None]
                block += weighted.T @ weighted
            if joint:
                chances = softmax(scores) * np.sqrt(shares)[:, None]
                weighted = (chances[:, :, None] * rows[:, None, :]).reshape(len(rows), -1)
                whole -= weighted.T @ weighted
        for matrix in [whole] if joint else blocks:
            problem.ranks.add_curvature(matrix)
        if not joint:
            return blocks, blocks
        common = COMMON_SHIFT_STIFFNESS * sum(blocks) / problem.outputs**2
        whole += np.tile(common, (problem.outputs, problem.outputs))
        return [whole], blocks

    def _sample(
        self, curvature: Array, features: Array | slice
    ) -> Iterator[tuple[Array, Array, Array]]:
        """Centred rows drawn in proportion to their curvature; their places and shares."""
        samples, mean = self._problem.samples, self._mean[features]
        wanted = _rows_wanted(len(mean), self.detail)
        if samples.count <= wanted:
            chosen, shares = np.arange(len(curvature)), np.ones(len(curvature))
        else:
            running = np.cumsum(curvature)
            wanted = math.ceil(wanted * (running[-1] / samples.ranks.total(running[-1])))
            gap = running[-1] / wanted
            chosen = np.unique(np.searchsorted(running[:-1], irregular_places(wanted) * gap))
            shares = np.maximum(gap / curvature[chosen], 1)
        block = _block_rows(_shape(self._problem, self.detail)[1])
        features = slice(None) if len(mean) == samples.features else features
        for first in range(0, len(chosen), block):
            places = chosen[first : first + block]
            rows = np.ones((len(places), len(mean) + 1))
            np.subtract(samples.dense(places)[:, features], mean, out=rows[:, :-1])
            yield rows, places, shares[first : first + block] / samples.count


def _bends(problem: Problem, scores: Array, rows: Array, joint: bool) -> Array:
    """The loss's second derivative in each score; for a joint softmax, its diagonal term."""
    if problem.loss == "squared":
        return np.ones_like(scores)
    if problem.loss == "hinge":
        slopes = hinge_slopes(problem, scores, rows)
        return np.where((slopes > 0) & (slopes < 1), 1 / problem.smoothing, 0)
    chances = softmax(scores) if problem.loss == "softmax" else (1 + np.tanh(scores / 2)) / 2
    return chances if joint else chances * (1 - chances)
