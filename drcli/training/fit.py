"""One training run: put the samples in place, choose the penalty, then run the stages."""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from drcli.arrays import Array
from drcli.binding import training as native
from drcli.errors import InputError
from drcli.options import resolve_seed, resolve_threads
from drcli.stopwatch import Stopwatch
from drcli.training import budget, groups, hogwild, plain, scaling, signs, validation
from drcli.training.feed import WorkerGroups
from drcli.training.finish import Ending, at_noise_floor, finish, overfitting_gain
from drcli.training.monitor import Monitor, accuracy, blamed_on_test, held_out_loss
from drcli.training.placement import Placement
from drcli.training.problem import (
    EXACT_FIT_RATIO,
    CutShortError,
    FitProblem,
    choose_start,
    objective,
    penalty,
)
from drcli.training.ranks import Ranks
from drcli.training.record import Fit, FitOutcome, Training, Trial
from drcli.training.request import Data, Hooks, Settings
from drcli.training.rows import SampleRows

EPOCH_LIMIT = 5000
# Up to this gain from overfitting, stopping early serves dense data as well as a penalty does.
MOST_HARMLESS_OVERFIT = 0.1
_NO_HOOKS = Hooks()


def fit(
    train: Data,
    settings: Settings,
    *,
    test: Data | None = None,
    init: Array | None = None,
    hooks: Hooks = _NO_HOOKS,
) -> Fit:
    """Minimise the weighted mean loss + l2/2 ‖w‖² + l1 ‖w‖₁, from the weights `init` if given."""
    threads = min(hooks.world.gather_all(resolve_threads(settings.threads)))
    monitor = Monitor(settings, hooks, threads, stopwatch=hooks.stopwatch or Stopwatch())
    with monitor.stopwatch.phase("compute"):
        return _fit(train, test, init, monitor)


def _fit(train: Data, test: Data | None, init: Array | None, monitor: Monitor) -> Fit:
    settings, hooks, ranks = monitor.settings, monitor.hooks, Ranks(monitor.hooks.world)
    if hooks.watch_memory:
        budget.require_room_to_open([data.x for data in (train, test) if data])
    train = train.checked()
    penalties, unchosen = settings.penalties(resumed=init is not None)
    problem = replace(_problem_of(train, settings), l2=penalties["l2"], l1=penalties["l1"])
    _check(problem, settings, test, ranks.size)
    monitor.sample_limit = _sample_limit(settings, problem.samples.count, ranks.size)
    with np.errstate(all="ignore"):  # overflow shows in the loss, where it is dealt with
        if test:
            with monitor.scoring(), blamed_on_test():
                monitor.test = _test_problem(test, problem, settings)
        problem, geometry, worker_groups = _prepare(problem, monitor, ranks, bool(unchosen))
        return _Run(problem, train, init, unchosen, monitor).train(geometry, worker_groups)


def _problem_of(data: Data, settings: Settings) -> FitProblem:
    rows = SampleRows.of(data.x)
    return FitProblem(
        samples=rows,
        targets=data.targets.values,
        sample_weights=data.sample_weights,
        offsets=data.offset,
        loss=data.targets.loss,
        outputs=data.targets.outputs,
        intercept_scale=float(bool(settings.intercept)),
    )


def _test_problem(test: Data, train: FitProblem, settings: Settings) -> FitProblem:
    problem, features = _problem_of(test.checked(), settings), train.samples.features
    if problem.samples.features != features:
        raise InputError(
            f"there are {problem.samples.features:,} features, but {features:,} in the training "
            "data; give both the same columns"
        )
    centre, scale = np.zeros(features), np.ones(features)
    return replace(problem, loss=train.loss, outputs=train.outputs, centre=centre, scale=scale)


def _check(problem: FitProblem, settings: Settings, test: Data | None, ranks: int) -> None:
    if settings.target_accuracy is not None and not (test and problem.is_classifier):
        raise InputError("--target-accuracy needs a classifier, and test data from --test")
    if ranks > 1 and settings.plain:
        raise InputError("--plain needs weights that all workers share; leave out --mpi")
    if ranks > (count := problem.samples.count):
        raise InputError(f"{count:,} samples are too few for {ranks:,} ranks; use fewer")


def _sample_limit(settings: Settings, count: int, ranks: int) -> int:
    default = EPOCH_LIMIT
    if settings.update in native.SIGN_UPDATES:
        default = signs.default_epochs(settings.batch, count, ranks)
    elif settings.plain and not settings.targeted:
        default = plain.EPOCHS
    return math.ceil((settings.epochs or default) * count)


def _prepare(
    problem: FitProblem, monitor: Monitor, ranks: Ranks, searches: bool
) -> tuple[FitProblem, scaling.Geometry, WorkerGroups]:
    """Plan the memory, put the training and test rows in their places, and measure the features."""
    settings, threads = monitor.settings, monitor.threads
    by_gradient = settings.update == "gradient"
    # Correlated ranks must merge every few samples, and the signs of their gradients are biased.
    across = by_gradient and not problem.samples.sparse
    parts = threads * (ranks.size if across else 1) if settings.partition == "correlation" else 1
    finishes = searches or (by_gradient and not settings.plain)
    demand = budget.Demand(threads, settings, parts, finishes, searches)
    tables = [each.samples for each in (problem, monitor.test) if each]
    plan = budget.plan_training(problem, tables, demand, ranks, monitor.hooks.watch_memory)
    seed = ranks.world.broadcast(resolve_seed(settings.seed))
    placement = Placement(ranks, plan, seed, monitor)
    whole = placement.open(problem)
    problem, worker_groups = placement.divide(whole, across)
    if monitor.test:
        with blamed_on_test():
            monitor.test = placement.share(placement.open(monitor.test))
            with monitor.scoring():
                monitor.test.samples.require_finite()
    precise = settings.plain or not problem.is_classifier or problem.samples.dtype == np.float64
    problem, geometry = scaling.precondition(replace(problem, precise=precise), whole.samples)
    if settings.standardized:
        problem, _ = validation.standardize(problem, settings.standardized, threads)
    return problem, geometry, worker_groups


class _Run:
    """The stages in turn. The problem changes once, when its `unchosen` penalties are chosen."""

    def __init__(
        self,
        problem: FitProblem,
        data: Data,
        init: Array | None,
        unchosen: list[str],
        monitor: Monitor,
    ) -> None:
        self._problem, self._data, self._unchosen, self._monitor = problem, data, unchosen, monitor
        at_zero = monitor.settings.plain
        self._start = choose_start(problem, data, init, monitor.threads, at_zero=at_zero)
        self._trials: list[Trial] = []

    def train(self, geometry: scaling.Geometry, worker_groups: WorkerGroups) -> Fit:
        monitor, settings = self._monitor, self._monitor.settings
        if settings.plain:
            stage = plain.train
        else:
            stage = hogwild.train if settings.update == "gradient" else signs.train
        guess = None
        if self._chooses_first():
            with suppress(CutShortError):  # the stage will find that it is to stop
                guess = self._choose_penalties()
        result = stage(self._problem, geometry, self._start, worker_groups, monitor)
        hogwild_samples = monitor.samples
        if result.outcome:
            with monitor.scoring():
                ending = self._no_worse_than_start(result.weights, result.outcome)
        else:
            try:
                ending = self._finish(result.weights if guess is None else guess)
            except CutShortError as error:
                ending = self._no_worse_than_start(result.weights, error.outcome)
        return Fit(ending.weights, self._record(result, hogwild_samples, ending, worker_groups))

    def _chooses_first(self) -> bool:
        """Is the penalty chosen before the stochastic steps? After them it may prove needless."""
        settings = self._monitor.settings
        if "l1" in self._unchosen or settings.plain or (settings.epochs or 0) > hogwild.MOST_EPOCHS:
            return True
        never_finishes = settings.epochs is not None or settings.update != "gradient"
        return never_finishes and not self._stopping_early_will_do()

    def _stopping_early_will_do(self) -> bool:
        gain = overfitting_gain(self._problem)
        if not self._unchosen:
            return gain > 0
        return 0 < gain <= MOST_HARMLESS_OVERFIT and not self._problem.samples.sparse

    def _choose_penalties(self) -> Array | None:
        """Return weights near the new optimum, if any were found."""
        if not self._unchosen:
            return None
        start = self._start
        choice = validation.choose_penalties(
            self._problem, self._data, self._unchosen, start, self._monitor
        )
        added = penalty(choice.problem, start.weights) - penalty(self._problem, start.weights)
        self._problem, self._trials = choice.problem, choice.trials
        self._start, self._unchosen = start._replace(loss=start.loss + added), []
        return choice.weights

    def _finish(self, weights: Array) -> Ending:
        problem, start, monitor = self._problem, self._start, self._monitor
        to_the_end = monitor.settings.epochs or monitor.settings.target_loss is not None
        may_stop_early = not to_the_end and self._stopping_early_will_do()
        if may_stop_early and (ending := at_noise_floor(problem, start, weights, monitor)):
            return ending
        if not self._fits_exactly():
            guess = self._choose_penalties()
            weights = weights if guess is None else guess
        return finish(self._problem, self._start, weights, monitor)

    def _fits_exactly(self) -> bool:
        """Have the stochastic steps fitted amounts that so few weights could not have by chance?"""
        problem, history = self._problem, self._monitor.history
        if problem.is_classifier or problem.samples.count <= 2 * problem.weight_count:
            return False
        return bool(history) and history[-1].loss <= EXACT_FIT_RATIO * self._start.featureless_loss

    def _no_worse_than_start(self, weights: Array, outcome: FitOutcome) -> Ending:
        """The ending of a run that did not get past its stochastic steps."""
        start, monitor, settings = self._start, self._monitor, self._monitor.settings
        if self._problem.samples.streamed and outcome == FitOutcome.STOPPED and monitor.history:
            loss = monitor.history[-1].loss  # a scheduler would not wait for a pass over the disk
        else:
            loss = objective(self._problem, weights, monitor.threads)
        far_worse = loss > 1.5 * max(start.loss, start.featureless_loss)
        if settings.rate and outcome == FitOutcome.EPOCH_LIMIT and far_worse:
            raise hogwild.diverged(settings.rate)
        stands = outcome == FitOutcome.TARGET or (settings.plain and math.isfinite(loss))
        if loss <= start.loss or stands:
            return Ending(weights, loss, outcome)
        return Ending(start.weights, start.loss, outcome)

    def _record(
        self,
        result: hogwild.Result,
        hogwild_samples: int,
        ending: Ending,
        worker_groups: WorkerGroups,
    ) -> Training:
        problem, monitor, test = self._problem, self._monitor, self._monitor.test
        rows, threads = problem.samples, monitor.threads
        monitor.close(ending.loss)
        correlation = groups.Correlation(None, None)
        test_accuracy = None
        with monitor.scoring():
            if test and test.is_classifier:
                test_accuracy = accuracy(test, ending.weights, threads)
            test_loss = held_out_loss(test, ending.weights, threads) if test else None
            hurried = rows.streamed and ending.outcome == FitOutcome.STOPPED
            if monitor.hooks.measure_partition and not hurried:
                correlation = groups.correlation(rows, worker_groups.numbers(rows), threads)
        factors = {"l2": problem.l2_factors, "l1": problem.l1_factors}
        return Training(
            outcome=ending.outcome,
            train_loss=ending.loss,
            l2=problem.l2,
            l1=problem.l1,
            standardized=tuple(name for name, given in factors.items() if given is not None),
            validation=self._trials,
            test_accuracy=test_accuracy,
            test_loss=test_loss,
            history=monitor.history,
            hogwild_samples=hogwild_samples,
            seed=worker_groups.seed,
            workers=result.workers,
            rate=result.rate,
            compute_seconds=monitor.history[-1].seconds,
            partition_seconds=monitor.partition_seconds,
            block_rows=rows.block_rows if rows.streamed else None,
            groups=worker_groups.count * (rows.ranks.size if worker_groups.across_ranks else 1),
            correlation=correlation,
            traffic=rows.ranks.traffic,
        )
