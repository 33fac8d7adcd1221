"""Give each rank its share of the samples, and each of its workers a group."""

import time
from dataclasses import dataclass

import numpy as np

from drcli.arrays import Array
from drcli.training import groups
from drcli.training.budget import Plan
from drcli.training.dealing import deal
from drcli.training.feed import Groups
from drcli.training.ranks import Ranks
from drcli.training.rows import Rows


@dataclass
class Placement:
    """Carries out a plan, and keeps the time that its parts took."""

    ranks: Ranks
    plan: Plan
    seed: int
    read_seconds: float = 0.0
    partition_seconds: float = 0.0

    def open(self, whole: Rows) -> Rows:
        """All the rows. Where there are several ranks, none holds them."""
        return self._settle(whole) if self.ranks.size == 1 else whole

    def share(self, whole: Rows, numbers: Array | None = None) -> Rows:
        """The rows with these numbers, or else a fair sample."""
        ranks = self.ranks
        if ranks.size == 1:
            return whole
        if numbers is None:
            numbers = deal(whole.count, ranks.size, ranks.rank, self.seed)
        return self._settle(whole.share(numbers, ranks))

    def divide(self, whole: Rows, kind: str, threads: int, across: bool) -> tuple[Rows, Groups]:
        """With `across`, a correlated partition spans the ranks, not only each one's threads."""
        ranks = self.ranks
        workers, spanned = min(threads, whole.count // ranks.size), ranks.size if across else 1
        if kind != "correlation" or workers * spanned == 1:
            return self.share(whole), Groups(workers, self.seed, shared=kind == "none")
        started = time.perf_counter()
        # One start: several would take far longer than training on so few rows does.
        group_of = groups.lloyd(whole, workers * spanned, self.seed, threads, 1, ranks)
        self.partition_seconds = time.perf_counter() - started
        numbers = np.flatnonzero(group_of % spanned == ranks.rank) if spanned > 1 else None
        own = self.share(whole, numbers)
        within = (own.own(group_of) // spanned).astype(np.uint16)  # which sorts by radix
        return own, Groups(workers, self.seed, group_of=within, across_ranks=spanned > 1)

    def _settle(self, rows: Rows) -> Rows:
        started = time.perf_counter()
        rows = self.plan.apply(rows)
        self.read_seconds += time.perf_counter() - started
        return rows
