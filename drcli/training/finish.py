"""The finishing stage: whole passes that test the model for convergence, and get it there.

Stochastic steps find a good model quickly but cannot tell how far it is from the optimum, and on
correlated features they crawl. These are quasi-Newton steps on an approximate Hessian, which grows
more detailed as the passes spent come to justify its cost. The hinge's corner is rounded off, and
restored by the method of multipliers.
"""

import math
from collections import deque
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from drcli.arrays import Array
from drcli.binding import training as native
from drcli.training.curvature import FINAL_CHECK_WORK, Detail, Hessian, work_to_build
from drcli.training.direction import find_direction, steepest_slope
from drcli.training.hogwild import EXACT_FIT_RATIO
from drcli.training.model import Outcome
from drcli.training.monitor import Monitor
from drcli.training.problem import PassStoppedError, Problem, dot, hinge_slopes, penalty, run_pass
from drcli.training.start import Start

# Shares of the objective.
ESTIMATED_GAP, CHEAP_GAP, TARGET_GAP = 3e-4, 1e-6, 1e-13
PROOF_CREDIT = 10  # a gap that is proven may be this many times one that is only estimated
LEAST_CORNER_GAP = 1e-3

MEMORY = 10
WINDOW = 10
FIRST_SMOOTHING, SMOOTHING_DECAY, LEAST_SMOOTHING = 0.5, 0.7, 1e-9
LINE_SEARCH_TRIALS = 30
LEAST_OVERFIT = 0.04
UNTRAINED_SHARE = 0.85  # of the featureless loss
# In the units of `Samples.row_work`.
CHEAP_PASS_WORK, CHEAP_TOTAL_WORK = 300e3, 100e6
COSTLY_PASS_WORK = 3e6


class Point(NamedTuple):
    weights: Array
    objective: float
    smoothed: float  # what the steps lower: the objective, but for the hinge's corner
    corner_gap: float
    gradient: Array  # of the smoothed objective without the L1 term
    curvature: Array


class Found(NamedTuple):
    weights: Array
    objective: float


def noise_allowance(problem: Problem, start: Start) -> float:
    """What a large unpenalised classifier could gain just by fitting its samples' noise.

    The optimum's training loss lies about weights / (2 samples) below that of the true model.
    Where the optimum is cheap to find, this is 0.
    """
    overfit = problem.weight_count / (2 * problem.samples.count)
    costly = (
        problem.samples.count * problem.row_work >= COSTLY_PASS_WORK
        and work_to_build(problem, Detail.PER_OUTPUT) > FINAL_CHECK_WORK
    )
    if _is_bare_classifier(problem) and costly and overfit >= LEAST_OVERFIT:
        return min(overfit, start.featureless_loss / 3)
    return 0.0


def _is_bare_classifier(problem: Problem) -> bool:
    return problem.loss != "squared" and not problem.l1 and not problem.l2


class Finisher:
    def __init__(self, problem: Problem, start: Start, monitor: Monitor) -> None:
        self._pass_work = problem.samples.count * problem.row_work
        self._step_work = self._pass_work + 100e3 + 40 * problem.weight_count
        self._problem = replace(
            problem,
            smoothing=FIRST_SMOOTHING,
            precise=problem.precise or problem.outputs == 1 or self._pass_work < COSTLY_PASS_WORK,
        )
        self._start, self._monitor = start, monitor
        self._best = Found(start.weights, start.loss)
        self._pairs: deque[tuple[Array, Array]] = deque(maxlen=MEMORY)
        self._values: list[float] = []  # since the smoothing or the Hessian's detail changed
        self._objectives: list[float] = []  # the best so far, at each step
        self._hessian: Hessian | None = None
        self._spent = self._spent_at_build = 0.0

    def run(self, weights: Array, allowance: float) -> tuple[Array, float, Outcome]:
        """If the first step gains less than `allowance`, it is undone and the run ends."""
        history = self._monitor.history
        self._best = Found(weights, history[-1].loss if history else self._start.loss)
        try:
            outcome = self._iterate(weights, allowance)
        except PassStoppedError:
            outcome = Outcome.STOPPED
        return *self._best, outcome

    def _iterate(self, weights: Array, allowance: float) -> Outcome:
        point = self._evaluate(weights)
        if not point.objective <= self._start.loss:
            self._best = Found(self._start.weights, self._start.loss)
            point = self._evaluate(self._start.weights)
        self._best = first = Found(point.weights, point.objective)
        if first.objective > UNTRAINED_SHARE * self._start.featureless_loss:
            allowance = 0
        # Only whitened steps see what correlation has hidden from the Hogwild stage.
        can_probe = work_to_build(self._problem, Detail.SHARED) < math.inf
        while not (outcome := self._verdict(self._best)):
            steps, gained = len(self._objectives), first.objective - self._best.objective
            self._objectives.append(self._best.objective)
            if first.objective < allowance or (can_probe and steps == 1 and gained < allowance):
                self._best = first
                return Outcome.NOISE_FLOOR
            if allowance and can_probe and not steps:
                self._hessian = self._build(point, Detail.SHARED)
            following = self._advance(point)
            if following is None:
                return Outcome.CONVERGED
            point = following
            if point.objective <= self._best.objective:
                self._best = Found(point.weights, point.objective)
        return outcome

    @property
    def _tolerance(self) -> float:
        """A small problem is solved more exactly, for as long as that costs next to nothing."""
        if self._monitor.target_loss is not None:
            return TARGET_GAP
        cheap = self._pass_work < CHEAP_PASS_WORK and self._spent < CHEAP_TOTAL_WORK
        return CHEAP_GAP if cheap else ESTIMATED_GAP

    def _verdict(self, point: Found) -> Outcome | None:
        problem, monitor = self._problem, self._monitor
        outcome = monitor.observe(problem, point.weights, point.objective, exact=True)
        if outcome in (Outcome.TARGET, Outcome.STOPPED):
            return outcome
        if point.objective <= EXACT_FIT_RATIO * self._start.featureless_loss:
            return Outcome.CONVERGED
        # One misclassified sample alone would cost this much.
        separated = point.objective * problem.samples.count < math.log(2) / 2
        if separated and _is_bare_classifier(problem) and monitor.target_loss is None:
            return Outcome.SEPARATED
        return outcome

    def _evaluate(self, weights: Array) -> Point:
        problem = self._problem
        curvature = np.empty(problem.samples.own_count)
        found = run_pass(problem, weights, self._monitor.threads, curvature, self._monitor.stop)
        if not self._spent and not (
            math.isfinite(found.loss) and np.isfinite(found.gradient).all()
        ):
            problem.samples.require_finite()
        self._monitor.samples += problem.samples.count
        self._spent += self._step_work
        if problem.l2:
            found.gradient[:-1] += problem.l2 * weights[:-1]
        if not problem.intercept_scale:
            found.gradient[-1] = 0
        extra = penalty(problem, weights)
        losses = found.loss + extra, found.smoothed + extra, found.corner_gap
        return Point(weights, *losses, found.gradient, curvature)

    def _advance(self, point: Point) -> Point | None:
        """The next point, or None on convergence."""
        slope = steepest_slope(point.weights, point.gradient, self._problem.l1)
        proven_gap = PROOF_CREDIT * self._tolerance * point.objective
        sharp_enough = point.corner_gap <= max(proven_gap, LEAST_CORNER_GAP * point.objective)
        proven = self._gap_bound(point, slope) <= max(proven_gap, point.corner_gap)
        if not proven and (following := self._descend(point, slope, sharp_enough)):
            return following
        return None if sharp_enough else self._sharpen(point)

    def _descend(self, point: Point, slope: Array, sharp_enough: bool) -> Point | None:
        """A lower point, the same one to try again with a better Hessian, or None if settled."""
        hessian = self._current_hessian(point)
        self._values.append(point.smoothed)
        find = partial(find_direction, point.weights, slope, hessian, self._pairs, self._problem.l1)
        direction = self._problem.ranks.led(find, like=slope)
        if not self._has_settled(point, -dot(slope, direction) / 2, hessian, sharp_enough):
            if following := self._search(point, slope, direction):
                moved = following.weights - point.weights
                self._pairs.append((moved, following.gradient - point.gradient))
                return following
            if self._monitor.samples_left <= 0:
                return point
            if self._pairs:
                self._pairs.clear()
                self._hessian = self._build(point, hessian.detail)
                return point
        finer = self._affordable_detail(max(FINAL_CHECK_WORK, 2 * self._spent))
        if finer <= hessian.detail:
            return None
        self._hessian = self._build(point, finer)
        return point

    def _sharpen(self, point: Point) -> Point:
        """One step of the method of multipliers: centre the hinge's rounding on today's slopes."""
        problem = self._problem
        multipliers = problem.multipliers
        if multipliers is None:
            multipliers = np.empty((problem.samples.own_count, problem.outputs))
        for places, block in problem.samples.blocks(problem.outputs):
            scores = native.scores(block, point.weights, self._monitor.threads)
            multipliers[places] = hinge_slopes(problem, scores, places)
        smoothing = max(problem.smoothing * SMOOTHING_DECAY, LEAST_SMOOTHING)
        self._problem = replace(problem, multipliers=multipliers, smoothing=smoothing)
        self._pairs.clear()
        self._values.clear()
        point = self._evaluate(point.weights)
        self._hessian = self._hessian and self._build(point, self._hessian.detail)
        return point

    def _gap_bound(self, point: Point, slope: Array) -> float:
        """L2 makes the objective strongly convex, which bounds the gap by the gradient."""
        problem = self._problem
        if not problem.l2:
            return math.inf
        if not problem.intercept_scale:
            return dot(slope, slope) / (2 * problem.l2)
        centred = self._current_hessian(point).centred(slope)[:-1]
        bend = problem.ranks.total(float(point.curvature.sum()))
        bend /= problem.samples.count * problem.outputs**2
        intercept_gap = dot(slope[-1], slope[-1]) / bend if bend else math.inf
        return dot(centred, centred) / (2 * problem.l2) + intercept_gap

    def _has_settled(
        self, point: Point, expected_gain: float, hessian: Hessian, sharp_enough: bool
    ) -> bool:
        """The less the Hessian knows, the longer progress must have been slight."""
        values = self._values
        tolerance = max(self._tolerance * point.objective, point.corner_gap / 100)
        if hessian.detail == Detail.FULL:
            window = 3 if self._problem.l1 or self._problem.loss == "hinge" else 1
        else:
            window = max(WINDOW, len(values) // 4)
        if len(values) <= window or expected_gain > tolerance:
            return False
        # The hinge's curvature says little beyond the next corner, so the whole run must agree.
        if self._problem.loss == "hinge" and sharp_enough:
            window, values = len(self._objectives) // 3, self._objectives
        return values[-1 - window] - values[-1] <= 3 * tolerance

    def _affordable_detail(self, work: float) -> Detail:
        affordable = [d for d in Detail if not d or work_to_build(self._problem, d) <= work]
        return affordable[-1]

    def _current_hessian(self, point: Point) -> Hessian:
        hessian, waited = self._hessian, self._spent - self._spent_at_build
        detail = self._affordable_detail(self._spent + 5 * self._step_work)
        if hessian is None or detail > hessian.detail:
            hessian = self._build(point, detail)
        elif self._problem.loss != "squared":
            patience = 0 if hessian.detail == Detail.FULL else WINDOW * self._step_work
            if waited >= max(work_to_build(self._problem, hessian.detail) / 2, patience):
                hessian = self._build(point, hessian.detail)
        self._hessian = hessian
        return hessian

    def _build(self, point: Point, detail: Detail) -> Hessian:
        if detail == Detail.FULL:
            self._pairs.clear()
        if self._hessian and self._hessian.detail != detail:
            self._values.clear()
        if self._hessian:
            self._hessian.release()
        self._spent_at_build = self._spent
        threads = self._monitor.threads
        return Hessian(self._problem, point.weights, point.curvature, detail, threads)

    def _search(self, point: Point, slope: Array, direction: Array) -> Point | None:
        """Backtrack to a sufficient decrease. With L1, a weight that would change sign stops."""
        descent = dot(slope, direction)
        reach = np.full(direction.shape if self._problem.l1 else 1, np.inf)
        if self._problem.l1:
            shrinking = point.weights * direction < 0
            shrinking[-1] = False
            reach[shrinking] = -point.weights[shrinking] / direction[shrinking]
        first_stop, length = float(reach.min()), 1.0
        for _ in range(LINE_SEARCH_TRIALS):
            if not length * descent < -1e-15 * point.smoothed and length != first_stop:
                break
            if self._monitor.samples_left <= 0:
                break
            weights = point.weights + length * direction
            if length >= first_stop:
                weights[reach <= length] = 0
            trial = self._evaluate(weights)
            rise = trial.smoothed - point.smoothed
            if rise <= 1e-4 * length * descent:
                return self._extend(point, trial, descent) if length == 1 else trial
            ideal = -descent * length / (2 * (rise - length * descent))
            shorter = length * (min(ideal, 0.5) if ideal > 0.1 else 0.1)
            length = first_stop if shorter < first_stop < length else shorter
        return None

    def _extend(self, point: Point, trial: Point, descent: float) -> Point:
        """Go further while the objective falls almost in a straight line, as on a hinge's side."""
        while trial.smoothed - point.smoothed < 0.85 * descent and self._monitor.samples_left > 0:
            weights = point.weights + 4 * (trial.weights - point.weights)
            if self._problem.l1:
                weights[:-1][weights[:-1] * trial.weights[:-1] <= 0] = 0
            further = self._evaluate(weights)
            if not further.smoothed < trial.smoothed:
                break
            trial, descent = further, 4 * descent
        return trial
