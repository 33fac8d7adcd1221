"""Watch a run: keep its history and its clock, and tell when it has to end."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from drcli.arrays import Array
from drcli.binding import training as native
from drcli.errors import InputError
from drcli.training.model import Checkpoint, Outcome, best_classes
from drcli.training.problem import Problem, objective
from drcli.training.rows import Rows

Progress = Callable[[Checkpoint], None]


class HeldOutError(InputError):
    """The fault is in the test data."""

    def __init__(self, cause: InputError) -> None:
        super().__init__(cause)
        self.cause = cause

    def __str__(self) -> str:
        return f"in the test data, {self.cause}"


@dataclass(frozen=True)
class HeldOut:
    samples: Rows
    targets: Array  # of this rank's rows: values, or class numbers with -1 for an unknown class

    def accuracy(self, weights: Array, threads: int) -> float:
        return self._mean(lambda scores, wanted: best_classes(scores) == wanted, weights, threads)

    def squared_loss(self, weights: Array, threads: int) -> float:
        return self._mean(lambda scores, wanted: (scores[:, 0] - wanted) ** 2, weights, threads) / 2

    def _mean(self, rate: Callable[[Array, Array], Array], weights: Array, threads: int) -> float:
        own = sum(
            float(rate(native.scores(block, weights, threads), self.targets[places]).sum())
            for places, block in self.samples.blocks(weights.shape[1])
        )
        return self.samples.ranks.total(own) / self.samples.count


@dataclass
class Monitor:
    threads: int
    sample_limit: int
    started: float
    test: HeldOut | None = None
    target_loss: float | None = None
    target_accuracy: float | None = None
    progress: Progress | None = None
    stop: threading.Event | None = None
    samples: int = 0
    score_seconds: float = 0.0
    read_seconds: float = 0.0  # spent loading rows that then stay in memory
    history: list[Checkpoint] = field(default_factory=list)

    @property
    def compute_seconds(self) -> float:
        return time.perf_counter() - self.started - self.score_seconds - self.read_seconds

    @property
    def samples_left(self) -> int:
        return self.sample_limit - self.samples

    @contextmanager
    def scoring(self) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.score_seconds += time.perf_counter() - start

    def observe(
        self, problem: Problem, weights: Array, loss: float, *, exact: bool
    ) -> Outcome | None:
        """Record where the run stands. A loss that is not `exact` is the mean of a round."""
        if self.target_loss is not None and not exact:
            with self.scoring():
                loss = objective(problem, weights, self.threads)
        if math.isfinite(loss):
            self.history.append(Checkpoint(self.samples, self.compute_seconds, loss))
            if self.progress:
                self.progress(self.history[-1])
        if self.target_loss is not None and loss <= self.target_loss:
            return Outcome.TARGET
        if self.target_accuracy is not None and self.test:
            with self.scoring():
                accuracy = self.test.accuracy(weights, self.threads)
            if accuracy >= self.target_accuracy:
                return Outcome.TARGET
        if problem.ranks.total(bool(self.stop and self.stop.is_set())):
            return Outcome.STOPPED
        return Outcome.EPOCH_LIMIT if self.samples_left <= 0 else None

    def close(self, loss: float) -> None:
        """End the history with the exact loss of the model that is returned."""
        if self.history and self.history[-1].samples == self.samples:
            self.history.pop()
        self.history.append(Checkpoint(self.samples, self.compute_seconds, loss))

    def score_test(self, weights: Array, *, classifier: bool) -> tuple[float | None, float | None]:
        """The test accuracy of a classifier, or else the test loss."""
        if self.test is None:
            return None, None
        score = self.test.accuracy if classifier else self.test.squared_loss
        with self.scoring():
            value = score(weights, self.threads)
        return (value, None) if classifier else (None, value)
