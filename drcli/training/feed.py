"""Hand the stochastic trainers their samples: from memory, or from disk in shuffled blocks."""

import itertools
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass

import numpy as np

from drcli.arrays import Array
from drcli.binding import training as native
from drcli.training import dealing
from drcli.training.problem import FitProblem
from drcli.training.rows import SampleRows

# Takes the steps of a round, and returns the sum of the losses that it met.
Trainer = Callable[[native.BlockProblem, native.Split, native.Round], float]

# A block is read in runs: many make it a fair sample, and long ones are quick to read.
LEAST_RUNS, RUNS_PER_CLASS, RUN_BYTES = 128, 4, 1 << 17


@dataclass(frozen=True)
class WorkerGroups:
    """How the workers of one rank share its samples."""

    count: int
    seed: int
    shared: bool = False  # all draw from every sample
    group_of: Array | None = None  # for each of the rank's samples, if the groups are correlated
    across_ranks: bool = False  # the ranks' shares are correlated too

    @property
    def correlated(self) -> bool:
        return self.group_of is not None

    def numbers(self, rows: SampleRows) -> Array:
        """Each sample's group among all ranks'. Workers that share every sample form one."""
        count = 1 if self.shared else self.count
        if self.group_of is None:
            return native.random_groups(rows.own_count, count, self.seed) + rows.ranks.rank * count
        return self.group_of.astype(np.int32) + rows.ranks.rank * count * self.across_ranks

    def split(self, places: slice | Array, samples: int, seed: int) -> native.Split:
        """The C library cuts the members into equal parts: in a block, nearly the groups."""
        groups = min(self.count, samples)
        if self.group_of is None or groups == 1:
            return native.Split(groups, seed, shared=self.shared)
        return native.Split(groups, seed, np.argsort(self.group_of[places], kind="stable"))


class Feed:
    """One endless sequence of the samples, in which the ranks take turns. Close it after use."""

    def __init__(self, problem: FitProblem, groups: WorkerGroups) -> None:
        self._ranks = problem.ranks
        self._blocks = _shuffled_blocks(problem, groups)
        self._block, self._split = next(self._blocks)
        self._start = 0  # of the block, in this rank's sequence
        # Rows in memory are one block that never ends.
        self._length = self._block.samples.count if problem.samples.streamed else None

    def close(self) -> None:
        self._blocks.close()

    def run(self, span: native.Round, train: Trainer) -> float:
        """Train on this rank's part of a round. Rounds must follow each other without gaps."""
        if self._length is None and self._ranks.size == 1:
            return train(self._block, self._split, span)
        first = self._ranks.own_part(span.first)
        own = span._replace(first=first, size=self._ranks.own_part(span.first + span.size) - first)
        loss, done = 0.0, 0
        while done < own.size:
            position, size = first + done - self._start, own.size - done
            if self._length is not None:
                if position == self._length:
                    self._start, position = self._start + position, 0
                    self._block, self._split = next(self._blocks)
                    self._length = self._block.samples.count
                size = min(size, self._length - position)
            piece = _part(own, done, size)._replace(first=position, earlier=self._start)
            loss += train(self._block, self._split, piece)
            done += size
        return loss


def stretches(span: native.Round, most: int) -> Iterator[native.Round]:
    """Cut a round into shorter ones of at most `most` samples."""
    for done in range(0, span.size, most):
        yield _part(span, done, min(most, span.size - done))


def _part(span: native.Round, done: int, size: int) -> native.Round:
    if size == span.size:
        return span
    slope = (span.rate_last - span.rate_first) / span.size
    rate_first, rate_last = (span.rate_first + slope * at for at in (done, done + size))
    return native.Round(span.first + done, size, rate_first, rate_last)


def _shuffled_blocks(
    problem: FitProblem, groups: WorkerGroups
) -> Generator[tuple[native.BlockProblem, native.Split]]:
    """Each block is a fair sample of the rows, and each epoch deals them anew."""
    rows, seed = problem.samples, _mixed(groups.seed, problem.ranks.rank)
    if not rows.streamed:
        places, samples = next(rows.blocks())
        yield problem.on(places, samples), groups.split(places, samples.count, seed)
        return
    hands = -(-rows.own_count // rows.block_rows)
    long_runs = rows.block_rows * rows.features * rows.dtype.itemsize // RUN_BYTES
    runs = max(long_runs, LEAST_RUNS, RUNS_PER_CLASS * problem.outputs)
    dealt = (
        dealing.deal(rows.own_count, hands, hand, _mixed(seed, epoch), runs)
        for epoch in itertools.count()
        for hand in range(hands)
    )
    for number, (places, samples) in enumerate(rows.fetch(dealt)):
        yield problem.on(places, samples), groups.split(places, samples.count, _mixed(seed, number))


def _mixed(seed: int, number: int) -> int:
    """Another seed for each number, and the same one for 0."""
    return (seed ^ number * 0xD1342543DE82EF95) % 2**64
