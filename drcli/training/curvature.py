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
ROWS_PER_FEATURE, SHARED_ROWS_PER_FEATURE, LEAST_ROWS = 16, 3, 2048
RARE_SHARE = 0.02
BLOCK_ENTRIES = 1 << 21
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


def work_to_build(problem: native.Problem, detail: Detail) -> float:
    """In the units of `Samples.row_work`; infinite if the matrices would be too large."""
    samples = problem.samples
    work = samples.count * samples.row_work(4) + 30 * samples.features + 100e3
    if detail == Detail.DIAGONAL:
        return work
    side = problem.weight_count if _is_joint(problem, detail) else samples.features + 1
    height = side if detail == Detail.SHARED else problem.weight_count
    if height * side > LARGEST_MATRIX_ENTRIES or (detail == Detail.SHARED and problem.l1):
        return np.inf  # with L1, each output needs the inverse for its own free weights
    rows = min(samples.count, _rows_wanted(samples.features, detail))
    return work + height * side * (rows + 4 * side) / FLOPS_PER_WORK + 3 * rows * height


def _is_joint(problem: native.Problem, detail: Detail) -> bool:
    return detail == Detail.FULL and problem.loss == "softmax"


def _rows_wanted(features: int, detail: Detail) -> int:
    if detail == Detail.SHARED:
        return max(SHARED_ROWS_PER_FEATURE * features, LEAST_ROWS)
    return max(ROWS_PER_FEATURE * features, 2 * LEAST_ROWS)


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
        self._mean, squares, rare = _weighted_moments(problem, curvature, threads)
        self._diagonal = squares / problem.outputs
        self._diagonal[:-1] += problem.l2
        # A constant feature has no curvature, and its gradient is only rounding error.
        self.usable = self._diagonal > 0
        self.usable[-1] = bool(problem.intercept_scale)
        self._diagonal[~self.usable] = 1
        self._matrices: list[Array] = []
        self._inverses: dict[int, tuple[Array, Array]] = {}
        self._common = self.usable & ~np.append(rare, False)
        if detail == Detail.SHARED:
            self._matrices = [self._shared_block(curvature)]
        elif detail != Detail.DIAGONAL:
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
        elif self.detail == Detail.SHARED:
            whitened = self._inverse(0, self._common[self._common]) @ step[self._common]
            step /= 2 * self._diagonal[:, None]
            step[self._common] = whitened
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
            np.fill_diagonal(matrix, 1 + (1e-13 if self._problem.precise else 1e-7))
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

    def _shared_block(self, curvature: Array) -> Array:
        """Among the common features only: so few rows would show rare ones as dependent."""
        common = np.flatnonzero(self._common)
        block = np.zeros((len(common), len(common)))
        for rows, numbers, shares in self._sample(curvature, common[common < len(self._mean)]):
            rows = rows[:, : len(common)]
            rows *= np.sqrt(shares * curvature[numbers] / self._problem.outputs)[:, None]
            block += rows.T @ rows
        block[np.diag_indices_from(block)] += 1e-14 * self._diagonal[common]
        block[np.diag_indices_from(block)] += self._problem.l2 * (common < len(self._mean))
        return block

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
        for rows, numbers, shares in self._sample(curvature, slice(None)):
            scores = rows @ weights + self._mean @ weights[:-1]
            bends = _bends(problem, scores, numbers, joint) + self._floor / problem.outputs
            for block, bend in zip(blocks, bends.T, strict=True):
                weighted = rows * np.sqrt(shares * bend)[:, None]
                block += weighted.T @ weighted
            if joint:
                chances = softmax(scores) * np.sqrt(shares)[:, None]
                weighted = (chances[:, :, None] * rows[:, None, :]).reshape(len(rows), -1)
                whole -= weighted.T @ weighted
        if not joint:
            return blocks, blocks
        common = COMMON_SHIFT_STIFFNESS * sum(blocks) / problem.outputs**2
        whole += np.tile(common, (problem.outputs, problem.outputs))
        return [whole], blocks

    def _sample(
        self, curvature: Array, features: Array | slice
    ) -> Iterator[tuple[Array, Array, Array]]:
        """Centred rows drawn in proportion to their curvature; their numbers and shares."""
        samples, mean = self._problem.samples, self._mean[features]
        wanted = _rows_wanted(len(mean), self.detail)
        if samples.count <= wanted:
            chosen, shares = np.arange(samples.count), np.ones(samples.count)
        else:
            running = np.cumsum(curvature)
            gap = running[-1] / wanted
            chosen = np.unique(np.searchsorted(running[:-1], irregular_places(wanted) * gap))
            shares = np.maximum(gap / curvature[chosen], 1)
        copies = self._problem.outputs if _is_joint(self._problem, self.detail) else 1
        block = max(BLOCK_ENTRIES // (copies * samples.features), 256)
        for first in range(0, len(chosen), block):
            numbers = chosen[first : first + block]
            rows = np.ones((len(numbers), len(mean) + 1))
            np.subtract(dense_rows(samples, numbers)[:, features], mean, out=rows[:, :-1])
            yield rows, numbers, shares[first : first + block] / samples.count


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
) -> tuple[Array, Array, Array]:
    """Each feature's mean, its mean square about that (then the intercept's), and its rarity."""
    samples, total = problem.samples, float(curvature.sum())
    found = native.moments(samples, problem.centre, threads, curvature)
    mean = found.sum / total * bool(problem.intercept_scale)
    squares = found.squares - total * mean * mean
    # Sparse rows are not centred, so a date or a time stamp loses its spread in that difference.
    doubtful = (squares <= 1e-9 * found.squares) & (found.squares > 0)
    squares[squares <= 1e-12 * found.squares] = 0
    if samples.sparse and doubtful.any():
        exact = _sparse_squares_about(samples, mean, curvature, doubtful)
        squares[doubtful] = np.where(exact > 1e-24 * found.squares, exact, 0)[doubtful]
    rare = squares < RARE_SHARE * total * found.largest**2
    if problem.centre is not None:
        mean += problem.centre
    return mean, np.append(squares, total) / samples.count, rare


def _sparse_squares_about(
    samples: native.Samples, mean: Array, curvature: Array, chosen: Array
) -> Array:
    assert samples.starts is not None and samples.columns is not None
    entries = np.flatnonzero(chosen[samples.columns])
    columns = samples.columns[entries]
    weights = curvature[np.searchsorted(samples.starts, entries, "right") - 1]
    gaps = samples.values[entries] - mean[columns]
    stored = np.bincount(columns, weights * gaps * gaps, len(mean))
    lacking = np.bincount(columns, minlength=len(mean)) < samples.count
    absent = np.maximum(curvature.sum() - np.bincount(columns, weights, len(mean)), 0) * lacking
    return np.asarray(stored + absent * mean * mean)
