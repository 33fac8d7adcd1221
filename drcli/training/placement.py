"""Give each rank its share of the samples, and each of its workers a group."""

import time
from dataclasses import dataclass, replace

import numpy as np

from drcli.arrays import Array
from drcli.training import groups
from drcli.training.budget import RowPlan
from drcli.training.dealing import deal
from drcli.training.feed import WorkerGroups
from drcli.training.monitor import Monitor
from drcli.training.problem import FitProblem
from drcli.training.ranks import Ranks
from drcli.training.rows import SampleRows


@dataclass(frozen=True)
class Placement:
    """Carries out a plan, and tells the monitor the time that its parts took."""

    ranks: Ranks
    plan: RowPlan
    seed: int
    monitor: Monitor

    def open(self, problem: FitProblem) -> FitProblem:
        """The problem with all its rows. Where there are several ranks, none holds them."""
        rows = self._settle(problem.samples) if self.ranks.size == 1 else problem.samples
        return replace(problem, samples=rows, matrix_bytes=self.plan.matrix_bytes)

    def share(self, whole: FitProblem, numbers: Array | None = None) -> FitProblem:
        """This rank's part: the rows that have these numbers, or else a fair sample."""
        ranks = self.ranks
        if ranks.size == 1:
            return whole
        if numbers is None:
            numbers = deal(whole.samples.count, ranks.size, ranks.rank, self.seed)
        return replace(
            whole,
            samples=self._settle(whole.samples.share(numbers, ranks)),
            targets=whole.targets[numbers],
            sample_weights=None if whole.sample_weights is None else whole.sample_weights[numbers],
            offsets=None if whole.offsets is None else whole.offsets[numbers],
        )

    def divide(self, whole: FitProblem, across: bool) -> tuple[FitProblem, WorkerGroups]:
        """With `across`, a correlated partition spans the ranks, not only each one's threads."""
        ranks, kind, threads = self.ranks, self.monitor.settings.partition, self.monitor.threads
        workers = min(threads, whole.samples.count // ranks.size)
        spanned = ranks.size if across else 1
        if kind != "correlation" or workers * spanned == 1:
            return self.share(whole), WorkerGroups(workers, self.seed, shared=kind == "none")
        started = time.perf_counter()
        # One start: several would take far longer than training on so few rows does.
        group_of = groups.lloyd(whole.samples, workers * spanned, self.seed, threads, 1, ranks)
        self.monitor.partition_seconds = time.perf_counter() - started
        numbers = np.flatnonzero(group_of % spanned == ranks.rank) if spanned > 1 else None
        own = self.share(whole, numbers)
        within = (own.samples.own(group_of) // spanned).astype(np.uint16)  # which sorts by radix
        return own, WorkerGroups(workers, self.seed, group_of=within, across_ranks=spanned > 1)

    def _settle(self, rows: SampleRows) -> SampleRows:
        with self.monitor.stopwatch.phase("read"):
            return self.plan.apply(rows)
