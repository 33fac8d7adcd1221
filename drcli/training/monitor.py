"""Watch a run: keep its history and its clock, and tell when it has to end."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace

import numpy as np

from drcli.arrays import Array
from drcli.binding import training as native
from drcli.errors import InputError
from drcli.stopwatch import Stopwatch
from drcli.training.losses import best_classes
from drcli.training.problem import FitProblem, objective, run_pass
from drcli.training.record import FitOutcome, HistoryEntry
from drcli.training.request import Hooks, Settings


class HeldOutError(InputError):
    """The fault is in the test data."""

    def __init__(self, cause: InputError) -> None:
        super().__init__(cause)
        self.cause = cause

    def __str__(self) -> str:
        return f"in the test data, {self.cause}"


@contextmanager
def blamed_on_test() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise HeldOutError(error) from None


def accuracy(test: FitProblem, weights: Array, threads: int) -> float:
    own = 0.0
    for places, block in test.samples.blocks(test.outputs):
        scores = native.scores(block, weights, threads)
        if test.offsets is not None:
            scores += test.offsets[places, None]
        right = best_classes(scores) == test.targets[places]
        earned = right if test.sample_weights is None else test.sample_weights[places][right]
        own += float(earned.sum())
    return test.ranks.total(own) / test.samples.count


def held_out_loss(test: FitProblem, weights: Array, threads: int) -> float:
    """Samples of a class that training lacks have no loss, and are left out."""
    if test.is_classifier:
        known = test.weights_within(test.targets >= 0)
        mean = test.ranks.total(float(known.sum())) / test.samples.count or 1.0
        targets = np.maximum(test.targets, 0).astype(np.float64)
        test = replace(test, targets=targets, sample_weights=known, mean_weight=mean)
    return run_pass(test, weights, threads).loss


@dataclass
class Monitor:
    settings: Settings
    hooks: Hooks
    threads: int
    sample_limit: int = 0
    test: FitProblem | None = None
    samples: int = 0  # met so far by all ranks, in steps and in passes
    stopwatch: Stopwatch = field(default_factory=Stopwatch)
    partition_seconds: float = 0.0
    history: list[HistoryEntry] = field(default_factory=list)

    @property
    def compute_seconds(self) -> float:
        return self.stopwatch.so_far("compute")

    @property
    def samples_left(self) -> int:
        return self.sample_limit - self.samples

    def scoring(self) -> AbstractContextManager[None]:
        return self.stopwatch.phase("score")

    def is_stopped(self, problem: FitProblem) -> bool:
        return bool(problem.ranks.total(bool(self.hooks.stop and self.hooks.stop.is_set())))

    def observe(
        self, problem: FitProblem, weights: Array, loss: float, *, exact: bool
    ) -> FitOutcome | None:
        """Record where the run stands. A loss that is not `exact` is the mean of a round."""
        target_loss, target_accuracy = self.settings.target_loss, self.settings.target_accuracy
        if target_loss is not None and not exact:
            with self.scoring():
                loss = objective(problem, weights, self.threads)
        if math.isfinite(loss):
            self.history.append(HistoryEntry(self.samples, self.compute_seconds, loss))
            if self.hooks.progress:
                self.hooks.progress(self.history[-1])
        if target_loss is not None and loss <= target_loss:
            return FitOutcome.TARGET
        if target_accuracy is not None and self.test:
            with self.scoring():
                reached = accuracy(self.test, weights, self.threads)
            if reached >= target_accuracy:
                return FitOutcome.TARGET
        if self.is_stopped(problem):
            return FitOutcome.STOPPED
        return FitOutcome.EPOCH_LIMIT if self.samples_left <= 0 else None

    def close(self, loss: float) -> None:
        """End the history with the exact loss of the model that is returned."""
        if self.history and self.history[-1].samples == self.samples:
            self.history.pop()
        self.history.append(HistoryEntry(self.samples, self.compute_seconds, loss))
