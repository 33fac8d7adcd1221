"""The objective's Hessian, or an approximation that costs less.

It is that of features centred at their curvature-weighted means, which uncouples the intercept.
The matrices hold the loss's part alone, so that one Hessian serves any penalty.
"""

import math
from collections.abc import Iterator
from enum import IntEnum
from itertools import combinations

import numpy as np

from drcli.arrays import Array
from drcli.binding import training as native
from drcli.training.cholesky import LEAST_RIDGE, Cholesky
from drcli.training.dealing import irregular_places
from drcli.training.losses import softmax
from drcli.training.problem import FitProblem, hinge_slopes
from drcli.training.rows import BLOCK_SCORES
from drcli.training.spread import Spread, trimmed_deviations, weighted_spread
from drcli.training.stored import Selection

LARGEST_MATRIX_ENTRIES = 1 << 24
# How many rows are drawn for a matrix that is not exact.
ROWS_PER_FEATURE, SHARED_ROWS_PER_FEATURE, LEAST_ROWS = 16, 3, 2048
SHARED_FEATURES_PER_ENTRY = 4  # of a sparse row
RARE_SHARE, DENSE_SHARE = 0.02, 0.25  # of the samples, that have a feature
FINAL_CHECK_WORK = 1e9  # that a run spends at least on a finer Hessian before it ends
FLOPS_PER_WORK, CALL_WORK = 40, 40e3  # for factorising, and for each Gram matrix
FLOAT32_RIDGE, JOINT_RIDGE = 1e-7, 1e-15
SWAMPING_SHARE = 0.01  # of the curvature of the usual samples, if the ridge alone is that much
FLAT = 1e-300  # on the diagonal, for a weight with no curvature
LEAST_CHANCE = 2e-22  # which the C library takes for zero


class Detail(IntEnum):
    """How much of the Hessian is built, from the cheapest to the dearest."""

    DIAGONAL = 0
    SHARED = 1  # one matrix of the common features, from a few rows, that serves every output
    PER_OUTPUT = 2  # from some more rows
    EXACT = 3


def work_to_build(problem: FitProblem, detail: Detail) -> float:
    """In the units of `row_work`; infinite if the matrices would be too large."""
    samples = problem.samples
    work = samples.count * samples.row_work(2) + 30 * samples.features + 100e3
    if detail == Detail.DIAGONAL:
        return work
    height, side = _shape(problem, detail)
    if height * side > LARGEST_MATRIX_ENTRIES or (detail == Detail.SHARED and problem.l1):
        return math.inf  # with L1, each output needs a matrix of all its features
    if detail == Detail.PER_OUTPUT and samples.sparse and problem.loss != "softmax":
        return math.inf  # sparse rows cost too little to be worth sampling
    if _bytes_to_build(problem, detail) > problem.matrix_bytes:
        return math.inf
    grams = 1 if detail == Detail.SHARED else problem.outputs
    if _is_joint(problem, detail):
        grams = grams * (grams + 1) // 2
    rows = min(samples.count, _rows_wanted(_side(problem, detail), detail))
    work += grams * (CALL_WORK + rows * native.gram_row_work(samples.row_entries, samples.sparse))
    return work + height * side * (8 + side / 3 / FLOPS_PER_WORK)


def least_bytes(problem: FitProblem) -> int:
    """For the first matrix that tests for convergence. Finer ones are built if there is room."""
    with_matrices = (Detail.SHARED, Detail.PER_OUTPUT, Detail.EXACT)
    possible = (detail for detail in with_matrices if work_to_build(problem, detail) < math.inf)
    return min((_bytes_to_build(problem, detail) for detail in possible), default=0)


def _side(problem: FitProblem, detail: Detail) -> int:
    """The number of rows, and of columns, of one output's matrix."""
    samples = problem.samples
    if detail == Detail.SHARED and samples.sparse:
        return min(samples.features, int(SHARED_FEATURES_PER_ENTRY * samples.row_entries)) + 1
    return samples.features + 1


def _shape(problem: FitProblem, detail: Detail) -> tuple[int, int]:
    """The shape of the matrices, stacked one above the other."""
    side = _side(problem, detail)
    height = side if detail == Detail.SHARED else side * problem.outputs
    return height, height if _is_joint(problem, detail) else side


def _bytes_to_build(problem: FitProblem, detail: Detail) -> int:
    """The matrices and their factors, a second thread's sums, and the copies that L1 needs."""
    height, side = (native.gram_room(size) for size in _shape(problem, detail))
    return 8 * (2 * height * side + (5 if problem.l1 else 2) * side * side + 1024 * side)


def _is_joint(problem: FitProblem, detail: Detail) -> bool:
    """Does one matrix couple the weights of all outputs?"""
    return detail == Detail.EXACT and problem.loss == "softmax"


def _rows_wanted(side: int, detail: Detail) -> float:
    if detail == Detail.SHARED:
        return max(SHARED_ROWS_PER_FEATURE * side, LEAST_ROWS)
    return math.inf if detail == Detail.EXACT else max(ROWS_PER_FEATURE * side, 2 * LEAST_ROWS)


class Hessian:
    """`order` lists the rows of the weights that the `matrices` stand for, the intercept first.

    There is one matrix for each output, or one that they share, or one for them all in turn.
    """

    def __init__(
        self, problem: FitProblem, weights: Array, curvature: Array, detail: Detail, threads: int
    ) -> None:
        """`curvature` is what a pass at these weights gave for each sample."""
        self.weights, self.curvature, self.detail = weights, curvature, detail
        self._problem, self._threads = problem, threads
        if not problem.ranks.total(float(curvature.sum())):  # any matrix will do, as for a slope
            curvature = np.full(len(curvature), 1e-3)
        spread = weighted_spread(problem, curvature, threads)
        self._spread = spread
        self.mean, self.origin = spread.mean, spread.mean.copy()
        mean_curvature = spread.total / (problem.total_weight * problem.outputs)
        self._diagonal = np.append(spread.variance, 1)[:, None] * mean_curvature
        self.matrices: list[Array] = []
        self._whole: list[Array] = []
        self.penalise(problem)
        if detail != Detail.DIAGONAL:
            self.order, self._dense_slots = self._arrange(spread)
            self.origin[self.order[self._dense_slots :]] = 0
            wanted = _rows_wanted(len(self.order), detail)
            self._sampled_rows = wanted if wanted < problem.samples.count else 0
            self.matrices = self._build(curvature)

    def penalise(self, problem: FitProblem) -> None:
        """Take on the L2 penalty of `problem`."""
        self._l2 = problem.l2_column
        self.diagonal = self._diagonal + self._l2
        # A constant feature has no curvature, and its gradient is only rounding error.
        self.usable = self.diagonal > 0
        self.usable[-1] = bool(problem.intercept_scale)
        self.diagonal[~self.usable] = 1
        self._factors: list[Cholesky] = []

    def solve(self, gradient: Array, free: Array | bool = True) -> Array:
        """Apply the inverse. Only a diagonal one can be confined to the `free` weights."""
        centred = balanced(self._problem, centre(gradient, self.origin))
        step = centred * (free & self.usable) / self.diagonal
        if self.detail == Detail.SHARED:
            step /= 2  # rare features are correlated with common ones
            step[self.order] = self.factors()[0].solve(centred[self.order])
        elif self.matrices:
            parts = zip(self.factors(), self.stacked(centred), strict=True)
            step = self.unstacked([factor.solve(part[:, None]) for factor, part in parts])
        return uncentre(balanced(self._problem, step), self.origin)

    def stacked(self, values: Array) -> Array:
        """Of an array that broadcasts to the weights, the vector that goes with each matrix."""
        outputs = 1 if self.detail == Detail.SHARED else self._problem.outputs
        spread = np.broadcast_to(values[self.order], (len(self.order), outputs))
        return spread.T.reshape(len(self.matrices), -1)

    def unstacked(self, vectors: list[Array]) -> Array:
        values = np.empty(self.weights.shape)
        values[self.order] = np.reshape(vectors, (-1, len(self.order))).T
        return values

    @property
    def _ridge(self) -> float:
        if not self._problem.precise:
            return FLOAT32_RIDGE
        # An outlier that ties two classes' weights together leaves the rest few digits.
        return JOINT_RIDGE if _is_joint(self._problem, self.detail) else LEAST_RIDGE

    def is_swamped(self) -> bool:
        """Do a few wild cells tie weights so tightly that the other samples are lost in rounding?

        Then the decrement cannot see what moving those weights together would gain.
        """
        problem, spread = self._problem, self._spread
        common = np.flatnonzero(spread.density[: problem.samples.stored_features] > 2 * RARE_SHARE)
        usual = trimmed_deviations(problem, common) ** 2
        wild = np.zeros((len(self.usable), 1), bool)
        wild[common, 0] = (usual > 0) & (
            self._ridge * spread.variance[common] > SWAMPING_SHARE * usual
        )
        if self.detail != Detail.EXACT or not wild.any():
            return bool(wild.sum() > (problem.loss != "softmax"))
        parts = zip(self.matrices, self.stacked(self._l2), self.stacked(wild), strict=True)
        return any(Cholesky(*part, self._ridge).null_space(1).size for part in parts)

    def factors(self) -> list[Cholesky]:
        if self._factors:
            return self._factors
        parts = zip(self.matrices, self.stacked(self._l2), self.stacked(self.usable), strict=True)
        for part in parts:
            factor = Cholesky(*part, self._ridge)
            if self._sampled_rows and factor.null_space(1).size:
                # The rows that were not drawn may well tell these directions apart.
                factor = Cholesky(*part, 1 / self._sampled_rows)
            self._factors.append(factor)
        return self._factors

    def penalised_matrices(self) -> list[Array]:
        """With both triangles and the L2 term. A weight with no curvature has FLAT alone."""
        if not self._whole:
            self._whole = [_symmetric(lower) for lower in self.matrices]
        parts = self.matrices, self._whole, self.stacked(self._l2), self.stacked(self.usable)
        for lower, whole, l2, usable in zip(*parts, strict=True):
            diagonal = (np.diagonal(lower) + l2) * (1 + LEAST_RIDGE)
            flat = ~usable | (diagonal <= 0)
            whole[flat] = whole[:, flat] = 0
            np.fill_diagonal(whole, np.where(flat, FLAT, diagonal))
        return self._whole

    def overrated(self, weights: Array, curvature: Array) -> Array:
        """Which samples have lost half of the curvature that was counted on, at these weights?"""
        problem = self._problem
        lost = curvature < self.curvature / 2
        if problem.outputs == 1:
            return lost
        for places, block in problem.samples.blocks(problem.outputs):
            before, after = (
                _curvatures(problem, native.scores(block, each, self._threads), places)
                for each in (self.weights, weights)
            )
            lost[places] = (after < before / 2).any(axis=1) & (self.curvature[places] > 0)
        return lost

    def _arrange(self, spread: Spread) -> tuple[Array, int]:
        """The intercept, the features that are multiplied as dense ones, then any others."""
        samples = self._problem.samples
        if samples.compressed:
            dense = (spread.density > DENSE_SHARE) | (spread.mean**2 > spread.variance)
        else:
            dense = np.arange(samples.features) < samples.stored_features
        if self.detail != Detail.SHARED:
            order = np.argsort(~dense, kind="stable")
            return np.append(samples.features, order), int(dense.sum()) + 1
        # So few rows would show rare features as dependent.
        common = np.flatnonzero(spread.variance > RARE_SHARE * spread.largest**2)
        most = _side(self._problem, self.detail) - 1
        common = np.sort(common[np.argsort(-spread.density[common], kind="stable")[:most]])
        return np.append(samples.features, common), len(common) + 1

    def _build(self, curvature: Array) -> list[Array]:
        problem, side = self._problem, len(self.order)
        outputs = 1 if self.detail == Detail.SHARED else problem.outputs
        pairs = list(combinations(range(outputs), 2)) if _is_joint(problem, self.detail) else []
        grams = native.Grams(self.order, self.origin, self._dense_slots, outputs + len(pairs))
        for places, block, shares in self._rows(curvature, outputs):
            if outputs == 1:
                grams.add(0, block, curvature[places] * shares / problem.outputs, self._threads)
                continue
            scores = native.scores(block, self.weights, self._threads)
            if problem.sample_weights is not None:
                shares = shares * problem.sample_weights[places]
            for k, own in enumerate(_curvatures(problem, scores, places).T):
                grams.add(k, block, own * shares, self._threads)
            chances = _chances(scores).T.copy() if pairs else scores
            for number, (k, other) in enumerate(pairs, outputs):
                grams.add(number, block, -chances[k] * chances[other] * shares, self._threads)
        problem.ranks.add_curvature(grams.sums)
        blocks = grams.sums[:, :side, :side]
        if self._sampled_rows:
            # Features that the sampled rows missed get their curvature from the exact diagonal.
            for block in blocks[:outputs]:
                exact, sampled = self._diagonal[self.order, 0], np.diagonal(block)
                np.fill_diagonal(block, np.where(sampled < exact / (2 * outputs), exact, sampled))
        if not pairs:
            return list(blocks)
        joint = np.zeros((outputs, side, outputs, side))
        for (k, other), block in zip([(k, k) for k in range(outputs)] + pairs, blocks, strict=True):
            joint[other, :, k] = _symmetric(block)
        return [joint.reshape(outputs * side, -1)]

    def _rows(
        self, curvature: Array, outputs: int
    ) -> Iterator[tuple[Selection, native.Samples, Array | float]]:
        """All rows, or some drawn in proportion to their curvature; and their shares in a mean."""
        samples, total = self._problem.samples, self._problem.total_weight
        if not self._sampled_rows:
            # A large matrix is costly to share among threads, so it takes more rows at a time.
            width = math.ceil(outputs * min(4 * BLOCK_SCORES / len(self.order) ** 2, 1))
            for places, block in samples.blocks(width if outputs > 1 else 0):
                yield places, block, 1 / total
            return
        running = np.cumsum(curvature)
        gap = samples.ranks.total(running[-1]) / self._sampled_rows
        marks = irregular_places(math.ceil(running[-1] / gap)) * gap
        drawn = np.searchsorted(running, marks[marks < running[-1]], "right")
        chosen, done = drawn[np.diff(drawn, prepend=-1) > 0], 0
        for block in samples.gather(chosen) if len(chosen) else ():
            own, done = chosen[done : done + block.count], done + block.count
            yield own, block, np.maximum(gap / curvature[own], 1) / total


def balanced(problem: FitProblem, values: Array) -> Array:
    """Adding one vector to every class's weights leaves softmax unchanged, so keep their sum 0.

    The L1 term has its own preference, for all but the intercept.
    """
    if problem.loss != "softmax":
        return values
    common = np.einsum("jk->j", values)[:, None] / problem.outputs
    return np.asarray(values - common * (problem.l1_column == 0))


def centre(gradient: Array, origin: Array) -> Array:
    """The gradient in the weights of features that have had `origin` subtracted."""
    centred = gradient.copy()
    centred[:-1] -= origin[:, None] * gradient[-1]
    return centred


def uncentre(step: Array, origin: Array) -> Array:
    """Turn a step in those weights into one in the model's, in place."""
    step[-1] -= np.einsum("i,ij", origin, step[:-1])
    return step


def _symmetric(lower: Array) -> Array:
    return np.where(np.tri(len(lower), dtype=bool), lower, lower.T)


def _chances(scores: Array) -> Array:
    chances = softmax(scores)
    chances[chances < LEAST_CHANCE] = 0
    return chances


def _curvatures(problem: FitProblem, scores: Array, places: Selection) -> Array:
    """The second derivatives of a loss with several outputs, as in native/sgd/loss.h."""
    if problem.loss == "hinge":
        slopes = hinge_slopes(problem, scores, places)
        return np.where(slopes < 1, (slopes > 0) / problem.smoothing, 1e-3)
    if problem.loss == "logistic":
        odds = np.exp(-np.abs(scores))
        return np.where(odds < LEAST_CHANCE, 0, odds / (1 + odds) ** 2)
    chances = _chances(scores)
    likely = chances > 0.5  # 1 - chance would lose the others' digits
    others = np.where(likely, 0, chances).sum(axis=1, keepdims=True)
    return np.asarray(chances * np.where(likely, others, 1 - chances))
