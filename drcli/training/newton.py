"""Minimise the objective by whole passes over the samples, and know when that is done.

The steps are quasi-Newton steps on a Hessian that grows more exact as the passes spent come to
justify its cost. The hinge's corner is rounded off, and restored by the method of multipliers.
docs/sgd-method.md explains the tests for convergence.
"""

import math
from collections import deque
from dataclasses import replace
from functools import partial

import numpy as np

from drcli.arrays import Array
from drcli.binding import training as native
from drcli.training.direction import proximal_step, quasi_newton_step, steepest_slope
from drcli.training.hessian import (
    FINAL_CHECK_WORK,
    Detail,
    Hessian,
    balanced,
    centre,
    work_to_build,
)
from drcli.training.line_search import Point, Step, backtrack, extend
from drcli.training.monitor import Monitor
from drcli.training.problem import CutShortError, FitProblem, dot, hinge_slopes, penalty, run_pass
from drcli.training.record import FitOutcome

# The gaps to the optimum that `Minimiser.tolerance` chooses from, as shares of the objective.
ESTIMATED_GAP, CHEAP_GAP, TARGET_GAP, ROUGH_GAP = 3e-4, 1e-6, 1e-13, 1e-4
PROOF_CREDIT = 10  # a gap that is proven may be this many times one that is only estimated
LEAST_CORNER_GAP = 1e-3  # the share that the hinge's rounded corner may always leave

MEMORY = 10  # the steps that L-BFGS remembers
WINDOW, ROUGH_WINDOW = 10, 2  # the steps over which progress must have been slight
FIRST_SMOOTHING, SMOOTHING_DECAY, LEAST_SMOOTHING = 0.5, 0.7, 1e-9
MOST_DOUBTS = 80  # the times that `_doubt` may put off convergence
RELAXATIONS = 4  # the rounds in which `_is_settled_without` may leave out more samples
CURVATURE_FLOOR = 1e-6  # of the mean
# In the units of `Samples.row_work`.
CHEAP_PASS_WORK, CHEAP_TOTAL_WORK, COSTLY_PASS_WORK = 300e3, 100e6, 3e6


class Minimiser:
    """Each `step` lowers `point`.

    A `rough` minimiser is for comparing penalties: it does not confirm convergence.
    """

    def __init__(
        self, problem: FitProblem, weights: Array, monitor: Monitor, *, rough: bool = False
    ) -> None:
        precise = problem.precise or problem.outputs == 1 or problem.pass_work < COSTLY_PASS_WORK
        self.problem = replace(problem, smoothing=FIRST_SMOOTHING, precise=precise)
        self.hessian: Hessian | None = None
        self._monitor, self._rough = monitor, rough
        self._step_work = problem.pass_work + 100e3 + 40 * problem.weight_count
        # The changes of the weights and of the gradient, for L-BFGS.
        self._pairs: deque[tuple[Array, Array]] = deque(maxlen=MEMORY)
        self._smoothed: list[float] = []  # since the smoothing or the Hessian's detail changed
        self._best_objectives: list[float] = []  # so far, at each step
        self._spent = self._spent_at_build = 0.0  # work; -inf at build forces a new Hessian
        self._doubts, self.stalled = 0, False
        # An outlier with no curvature is a wall that cuts every step short. So at first each sample
        # keeps a little, which holds such features still while the others settle.
        self._cautious = problem.loss != "squared"
        self.point = self.evaluate(balanced(problem, weights))
        if not (math.isfinite(self.point.objective) and np.isfinite(self.point.gradient).all()):
            problem.samples.require_finite()

    @property
    def tolerance(self) -> float:
        """A small problem is solved more exactly, for as long as that costs next to nothing."""
        if self._rough:
            return ROUGH_GAP
        if self._monitor.settings.target_loss is not None:
            return TARGET_GAP
        cheap = self.problem.pass_work < CHEAP_PASS_WORK and self._spent < CHEAP_TOTAL_WORK
        return CHEAP_GAP if cheap else ESTIMATED_GAP

    def set_penalties(self, l2: float, l1: float) -> None:
        self.problem = replace(self.problem, l2=l2, l1=l1)
        self.point = _point(
            self.problem, self.point.weights, self.point.losses, self.point.curvature
        )
        self.forget()
        if self.hessian:
            self.hessian.penalise(self.problem)

    def forget(self) -> None:
        """Drop the history of steps, which says nothing of a changed objective."""
        self._pairs.clear()
        self._smoothed.clear()

    def step(self) -> bool:
        """Move to a lower point or to a better Hessian, or return False on convergence."""
        point = self.point
        self._best_objectives.append(min([*self._best_objectives[-1:], point.objective]))
        proven_gap = PROOF_CREDIT * self.tolerance * point.objective
        corner_gap = 0 if self._rough else point.losses.corner_gap
        sharp_enough = corner_gap <= max(proven_gap, LEAST_CORNER_GAP * point.objective)
        gap = _duality_gap(self.problem, point, self.hessian)
        if gap > max(proven_gap, corner_gap) and self._descend(sharp_enough):
            return True
        if not sharp_enough:
            self._sharpen()
        return not sharp_enough

    def evaluate(self, weights: Array, problem: FitProblem | None = None) -> Point:
        problem, monitor = problem or self.problem, self._monitor
        if monitor.samples_left <= 0:
            raise CutShortError(FitOutcome.EPOCH_LIMIT)
        curvature = np.empty(problem.samples.own_count)
        losses = run_pass(problem, weights, monitor.threads, curvature, monitor.hooks.stop)
        monitor.samples += problem.samples.count
        self._spent += self._step_work
        return _point(problem, weights, losses, curvature)

    def build(self, detail: Detail) -> Hessian:
        if detail == Detail.EXACT:
            self._pairs.clear()
        if self.hessian and self.hessian.detail != detail:
            self._smoothed.clear()
        self.hessian = None  # which makes room
        self.hessian = self._hessian_at(self.problem, self.point, detail)
        self._spent_at_build = self._spent
        if self.problem.centre is not None:  # the first, from a few rows, may hold an outlier
            self.problem = replace(self.problem, centre=self.hessian.mean)
        return self.hessian

    def whiten(self) -> bool:
        """Let the next steps see through correlation, if there is room for a matrix."""
        if self.hessian and self.hessian.detail != Detail.DIAGONAL:
            return True
        possible = work_to_build(self.problem, Detail.SHARED) < math.inf
        return possible and bool(self.build(Detail.SHARED))

    def _hessian_at(self, problem: FitProblem, point: Point, detail: Detail) -> Hessian:
        curvature = point.curvature
        if self._cautious and detail != Detail.EXACT:
            mean = problem.ranks.total(float(curvature.sum())) / problem.total_weight
            curvature = curvature + problem.weights_within(np.ones(1)) * (CURVATURE_FLOOR * mean)
        return Hessian(problem, point.weights, curvature, detail, self._monitor.threads)

    def _descend(self, sharp_enough: bool) -> bool:
        """Take a step or refine the Hessian, or return False if neither would gain."""
        point, detail = self.point, self._refresh_hessian()
        self._smoothed.append(point.smoothed)
        step = self._find_step(point, self.hessian, self._pairs)
        if not self._has_settled(step.expected_gain, detail, sharp_enough):
            if following := self._search(step):
                self._move(following)
                return True
            if self._pairs or self._is_stale:
                self._pairs.clear()
                self.build(detail)
                return True
        return not self._rough and self._finds_more_to_do(step, detail, sharp_enough)

    def _finds_more_to_do(self, step: Step, detail: Detail, sharp_enough: bool) -> bool:
        """Test what looks like convergence: with a better Hessian, and then by `_doubt`."""
        finer = self._affordable_detail(max(FINAL_CHECK_WORK, 2 * self._spent))
        if finer > detail or (self._cautious and sharp_enough and detail != Detail.EXACT):
            self._cautious &= finer > detail
            self._pairs.clear()
            self.build(max(finer, detail))
            return True
        if not sharp_enough:
            return False
        if self.problem.loss != "squared" and self._doubt(detail, step):
            return True
        assert self.hessian
        self.stalled |= self.problem.ranks.world.broadcast(self.hessian.is_swamped())
        return False

    def _move(self, to: Point) -> None:
        self._pairs.append((to.weights - self.point.weights, to.gradient - self.point.gradient))
        self.point = to

    @property
    def _is_stale(self) -> bool:
        """Whether the Hessian was built elsewhere. That of least squares is constant."""
        assert self.hessian
        return self.problem.loss != "squared" and self.hessian.weights is not self.point.weights

    def _find_step(
        self, point: Point, hessian: Hessian | None, pairs: deque[tuple[Array, Array]] | None = None
    ) -> Step:
        assert hessian
        problem, weights, gradient = self.problem, point.weights, point.gradient
        if problem.l1 and hessian.matrices:
            gap = self.tolerance * point.objective / 10
            find = partial(proximal_step, problem, weights, gradient, hessian, gap, self._rough)
            direction = problem.ranks.found_by_rank_0(find, like=weights)
            rises = (np.abs(weights + direction) - np.abs(weights)) * problem.l1_column
            return Step(direction, dot(gradient, direction) + float(rises.sum()))
        find = partial(quasi_newton_step, problem, weights, gradient, hessian, pairs or ())
        direction = problem.ranks.found_by_rank_0(find, like=weights)
        return Step(direction, dot(steepest_slope(problem, weights, gradient), direction))

    def _has_settled(self, expected_gain: float, detail: Detail, sharp_enough: bool) -> bool:
        """The less the Hessian knows, the longer progress must have been slight."""
        values, hinge = self._smoothed, self.problem.loss == "hinge"
        tolerance = self.tolerance * self.point.objective
        if not self._rough:
            tolerance = max(tolerance, self.point.losses.corner_gap / 100)
        window = ROUGH_WINDOW if self._rough else max(WINDOW, len(values) // 4)
        if detail == Detail.EXACT:
            window = ROUGH_WINDOW if hinge else 0
        if len(values) <= window or expected_gain > tolerance:
            return False
        # The hinge's curvature says little beyond the next corner, so the whole run must agree.
        if hinge and sharp_enough and not self._rough:
            window, values = len(self._best_objectives) // 3, self._best_objectives
        return values[-1 - window] - values[-1] <= 3 * tolerance

    def _doubt(self, detail: Detail, step: Step) -> bool:
        """A small Newton decrement bounds the gap only if the curvature holds along the step.

        An outlier's may be large enough to hide all that the other samples could gain, and vanish
        a little further on. Returns True if there is more to do.
        """
        if detail == Detail.EXACT:  # a rougher one overshoots without what L-BFGS has learnt
            step = self._find_step(self.point, self.hessian)
        trial, overrated = self._try_whole_step(self.problem, self.point, self.hessian, step)
        self._doubts += 1
        if self._doubts > MOST_DOUBTS:
            return self._give_up()
        if overrated is None:
            return self._gains_beyond(trial, step, detail)
        if self._is_stale:
            # Until a new Hessian is due, further steps may let the duality gap settle it.
            if (self.problem.l1 or self.problem.l2) and trial.smoothed < self.point.smoothed:
                self._move(trial)
            else:
                self.build(detail)
            return True
        point = self.point
        if self._is_settled_without(overrated, detail):
            return False
        if self.point is point and detail == Detail.EXACT:
            # Each Newton step takes most of such a sample's curvature, though it may gain nothing.
            harmless = trial.smoothed <= point.smoothed * (1 + 1e-14)
            self.point = trial if harmless else self._search(step) or point
        return self.point is not point or self._give_up()

    def _gains_beyond(self, trial: Point, step: Step, detail: Detail) -> bool:
        """The curvature has held as far as `trial`. Move there or further, if that is lower."""
        # A fall in a straight line shows that rounding has spoilt the Hessian.
        further = trial
        if detail == Detail.EXACT and step.descent < -1e-12 * self.point.smoothed:
            further = extend(self.problem, self.evaluate, self.point, trial, step.descent)
        self.point = min(self.point, further, key=lambda point: point.smoothed)
        if further is trial and step.expected_gain > ESTIMATED_GAP * self.point.objective:
            return self._give_up()  # no step could collect that gain
        return further is not trial

    def _give_up(self) -> bool:
        self.stalled = self.problem.loss != "hinge"  # whose corners always leave some doubt
        return False

    def _try_whole_step(
        self, problem: FitProblem, point: Point, hessian: Hessian | None, step: Step
    ) -> tuple[Point, Array | None]:
        """Where the whole step leads, and the samples that have lost their curvature, if any."""
        assert hessian
        trial = self.evaluate(point.weights + step.direction, problem)
        overrated = hessian.overrated(trial.weights, trial.curvature)
        return trial, overrated if problem.ranks.total(bool(overrated.any())) else None

    def _is_settled_without(self, overrated: Array | None, detail: Detail) -> bool:
        """No loss is negative, so the optimum of the other samples is a lower bound.

        If that is far, and the way there helps the whole objective too, this moves along it.
        """
        problem, point, self.hessian = self.problem, self.point, None
        slack, settled = self.tolerance * point.objective, False
        for _ in range(RELAXATIONS):
            assert overrated is not None
            problem = replace(problem, sample_weights=problem.weights_within(~overrated))
            relaxed = self.evaluate(point.weights, problem)
            self.hessian = None
            self.hessian = self._hessian_at(problem, relaxed, detail)
            step = self._find_step(relaxed, self.hessian)
            if point.smoothed - relaxed.smoothed + step.expected_gain > PROOF_CREDIT * slack:
                following = self._search(step, least_gain=slack / 10)
                self.point = following or point
                break
            _, overrated = self._try_whole_step(problem, relaxed, self.hessian, step)
            if settled := overrated is None:
                break
        self.forget()
        self._spent_at_build = self._spent if settled else -math.inf
        return settled

    def _sharpen(self) -> None:
        """One step of the method of multipliers: centre the hinge's rounding on today's slopes."""
        problem, weights = self.problem, self.point.weights
        multipliers = problem.multipliers
        if multipliers is None:
            multipliers = np.empty((problem.samples.own_count, problem.outputs))
        for places, block in problem.samples.blocks(problem.outputs):
            scores = native.scores(block, weights, self._monitor.threads)
            multipliers[places] = hinge_slopes(problem, scores, places)
        smoothing = max(problem.smoothing * SMOOTHING_DECAY, LEAST_SMOOTHING)
        self.problem = replace(problem, multipliers=multipliers, smoothing=smoothing)
        self.forget()
        self.point = self.evaluate(weights)
        self._spent_at_build = -math.inf

    def _affordable_detail(self, work: float) -> Detail:
        affordable = (detail for detail in Detail if work_to_build(self.problem, detail) <= work)
        return max(affordable, default=Detail.DIAGONAL)

    def _refresh_hessian(self) -> Detail:
        """Build a finer or a newer one, if the passes so far have cost as much."""
        problem = self.problem
        detail = self._affordable_detail(self._spent + 5 * self._step_work)
        if problem.pass_work > COSTLY_PASS_WORK and problem.loss != "squared" and not problem.l1:
            # A few L-BFGS steps on the shared matrix often do, which costs less than a pass.
            detail = max(min(detail, Detail.SHARED), self._affordable_detail(self._spent / 2))
        if self.hessian is None or detail > self.hessian.detail:
            return self.build(detail).detail
        detail, waited = self.hessian.detail, self._spent - self._spent_at_build
        patience = 0 if detail == Detail.EXACT else WINDOW * self._step_work
        overdue = waited >= max(work_to_build(self.problem, detail), patience)
        if waited == math.inf or (overdue and self._is_stale):
            self.build(detail)
        return detail

    def _search(self, step: Step, least_gain: float = 0.0) -> Point | None:
        in_orthant = bool(self.problem.l1 and self.hessian and not self.hessian.matrices)
        return backtrack(self.problem, self.evaluate, self.point, step, least_gain, in_orthant)


def _point(
    problem: FitProblem, weights: Array, losses: native.PassResult, curvature: Array
) -> Point:
    gradient = losses.gradient + problem.l2_column * weights if problem.l2 else losses.gradient
    if not problem.intercept_scale:
        gradient[-1] = 0
    extra = penalty(problem, weights)
    return Point(weights, losses.loss + extra, losses.smoothed + extra, gradient, curvature, losses)


def _duality_gap(problem: FitProblem, point: Point, hessian: Hessian | None) -> float:
    """With the losses' slopes as the dual point; infinite without a penalty."""
    if not (problem.l1 or problem.l2) or hessian is None:
        return math.inf
    gradient, gap = centre(point.gradient, hessian.mean), math.inf
    if problem.l2:
        slope = steepest_slope(problem, point.weights, gradient)[:-1]
        gap = dot(slope, slope / problem.l2_column[:-1]) / 2
    if problem.l1:  # the dual point shrinks until it is feasible
        shrink = 1 / max(float(np.abs(gradient[:-1] / problem.l1_column[:-1]).max()), 1)
        l1_term = dot(np.abs(point.weights).sum(axis=1), problem.l1_column)
        rest = (1 - shrink) * (point.objective - l1_term) + l1_term
        gap = min(gap, rest + shrink * dot(gradient[:-1], point.weights[:-1]))
    if not problem.intercept_scale:
        return gap
    curvature = problem.ranks.total(float(point.curvature.sum()))
    curvature /= problem.total_weight * problem.outputs**2
    return gap + dot(gradient[-1], gradient[-1]) / curvature if curvature else math.inf
