"""Draw roundings of a stored matrix: survey it once, then make two passes for each draw.

Rank 0 asks for draws as it writes the output, and the other ranks `serve` it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from drcli.arrays import Array
from drcli.binding.job import Progress
from drcli.binding.streaming import Growth, Key, Panel, Tree
from drcli.cluster import World
from drcli.formats.extents import Extent, temporary
from drcli.rounding import DrawSettings, output_type
from drcli.rounding.summary import Ledger, Outcome, Stage, Summary
from drcli.rounding.survey import share
from drcli.stopwatch import Stopwatch
from drcli.streaming import targets
from drcli.streaming.decisions import Decisions
from drcli.streaming.problem import StreamedProblem
from drcli.streaming.stream import Window, as_slice, owner_of, share_of
from drcli.streaming.targets import Address

_TREE_SHARE = 0.7  # of the progress bar; the output takes the rest


@dataclass(frozen=True)
class ResultPlace:
    matrix: int  # its number in the document, by which the ranks know it
    output_name: str
    beside: Path  # a name in a folder that they all can write to


class Order(NamedTuple):
    """What rank 0 tells the others."""

    matrix: int
    draw: int
    address: Address


_NO_ORDER: Order | None = None


class StreamedRounder(ABC):
    """Like Rounder, but its draws are stored arrays. Every rank makes one."""

    strips: int
    tiers: int
    decisions: Decisions

    def __init__(
        self,
        problem: StreamedProblem,
        settings: DrawSettings,
        place: ResultPlace,
        stopwatch: Stopwatch,
    ) -> None:
        self.stream, self.settings, self.place = problem.stream, settings, place
        self.world, self._step = problem.settings.world, problem.settings.step
        self._stopwatch, found = stopwatch, self.stream.problem.survey
        self.type = output_type.choose(
            settings.dtype, self._step, found.least, found.most, self.stream.dtype
        )
        survey = Stage("survey", self.stream.survey_seconds, found.floating)
        self.ledger = Ledger(survey, problem.scaled_up)
        self._outcome = Outcome()  # of the draw in progress, at this rank

    @abstractmethod
    def draw(self, number: int, progress: Progress | None) -> Any:
        """At rank 0."""

    @abstractmethod
    def write(self, key: Key, target: Extent, progress: Progress | None) -> Any:
        """The last pass, at every rank. It calls `write_panels`."""

    @abstractmethod
    def grow(self, tree: Tree, progress: Progress | None) -> None:
        """This rank's leaves. It calls `grow_panels`."""

    def strip_for(self, leaf: int) -> Panel:
        """A panel without values, with the flags of the columns that are open at this leaf."""
        return Panel(np.empty((0, 0)), None, range(0), range(0))

    def draws(self, first: int, count: int, progress: Progress | None = None) -> list[Any]:
        ends = [(at / count, (at + 1) / count) for at in range(count)]
        return [self.draw(first + at, share(progress, *end)) for at, end in enumerate(ends)]

    def summary(self) -> Summary:
        return self.ledger.summary(self._step)

    def spare_target(self, size: int) -> Extent:
        """Only the output's folder is sure to be one that other ranks can see."""
        return temporary(size, "the result", self.place.beside if self.world.size > 1 else None)

    def order(self, number: int, target: Extent, progress: Progress | None) -> Any:
        """At rank 0: have every rank make this draw."""
        self.world.broadcast(Order(self.place.matrix, number, Address.of(target)))
        with self._stopwatch.phase("compute"):  # a writer may be waiting for it
            made = self.make(number, target, progress)
        self.world.gather_all(None)  # see `serve`
        if self.world.size > 1:
            targets.see_others_writes(target)
        return made

    def make(self, number: int, target: Extent, progress: Progress | None) -> Any:
        """At every rank."""
        key = (self.settings.seed, self.settings.stream, number)
        self._outcome = Outcome()
        if self.settings.method == "dependent":
            tree = Tree(self.stream.problem, key, self.strips, self.tiers)
            self.grow(tree, share(progress, 0, _TREE_SHARE))
            self._join_ranks(tree)
        return self.write(key, target, share(progress, _TREE_SHARE, 1))

    def grow_panels(
        self,
        tree: Tree,
        windows: Sequence[Window],
        read: Callable[[int, Window], tuple[Panel, int, range]],
        workers: int,
        progress: Progress | None,
    ) -> None:
        """`read` gives a window's panel, its block, and the bytes that are for its decisions."""

        def grow(at: int, window: Window) -> tuple[Growth, int]:
            panel, block, place = read(at, window)
            growth = tree.grow(panel, block, self.decisions.first_bit + 8 * place.start)
            assert panel.ups is not None
            self.decisions.bytes[as_slice(place)] = panel.ups
            return growth, place.stop

        for growth, stored in self.stream.each(grow, windows, progress, workers):
            self._outcome.add(growth.outcome, 1 / workers)
            self.decisions.raise_own(growth.risen, stored)

    def write_panels(
        self,
        key: Key,
        windows: Sequence[Window],
        decisions_of: Callable[[Window], Array],
        put: Callable[[int, Panel, Array], None],
        progress: Progress | None,
    ) -> None:
        """`put` gets each window's number, panel and results."""
        stream, settings, outcomes = self.stream, self.settings, []

        def write(at: int, window: Window) -> tuple[Array, Array]:
            panel = stream.read_flagged(window)
            if settings.method == "dependent":
                panel.ups = decisions_of(window)
            order = "F" if stream.transposed else "C"  # as the output has them
            results = stream.buffer("results", panel.values.shape, self.type.written, order)
            errors = np.empty(len(panel.rows)), np.empty(len(panel.cols))
            measured = errors if settings.measure and panel.lines is None else None
            limits = self.type.limits
            outcome = stream.problem.write(panel, results, limits, settings.method, key, measured)
            if outcome.overflowed:
                raise self.type.too_small()
            outcomes.append(outcome)
            put(at, panel, results)
            if measured or not settings.measure:
                return errors
            return stream.problem.compare(panel, results)[:2]

        errors = self._measured(write, windows, progress)
        for outcome in outcomes:
            self._outcome.add(outcome, 1 / stream.workers)
        whole = Outcome()
        for own, own_errors in self.world.gather_all((self._outcome, errors)):
            whole.add(own, 1 / self.world.size)
            self.ledger.add_errors(own_errors)
        self.ledger.add_sums(stream.rows + stream.cols + 1)
        self.ledger.outcomes.append((1, whole))

    def _measured(
        self,
        write: Callable[[int, Window], tuple[Array, Array]],
        windows: Sequence[Window],
        progress: Progress | None,
    ) -> tuple[float, float, float]:
        """Run the pass. Returns the worst error of a row, of a column and of the total."""
        worst_col = 0.0

        def close(_cols: range, errors: Array, _is_own: bool) -> None:
            nonlocal worst_col
            worst_col = max(worst_col, float(np.abs(errors).max()))

        if not self.settings.measure:
            for _ in self.stream.each(write, windows, progress):
                pass
            return 0, 0, 0
        rows = self.stream.sweep(write, windows, np.dtype(float), close, progress)
        worst_row = float(np.abs(rows).max())
        if self.stream.transposed:
            worst_row, worst_col = worst_col, worst_row
        return worst_row, worst_col, abs(float(rows.sum()))

    def _join_ranks(self, tree: Tree) -> None:
        """A forest with siblings on earlier ranks goes to the first of those, level by level."""
        leaves, risen = self.strips * self.tiers, [np.empty(0, np.int64)]
        for _ in range(tree.height if self.world.size > 1 else 0):
            messages: dict[int, list[Any]] = {}
            for forest in tree.give_up(share_of(leaves, self.world).start):
                messages.setdefault(owner_of(forest.home, leaves, self.world), []).append(forest)
            for message in self.world.exchange(messages).values():
                for forest in message:
                    growth = tree.graft(forest, self.strip_for(forest.home))
                    self._outcome.add(growth.outcome, 1)
                    risen.append(growth.risen)
        self.decisions.finish(np.concatenate(risen))


def serve(world: World, rounders: Mapping[int, StreamedRounder]) -> None:
    """What every rank but the first does, until that one calls `dismiss`."""
    while (order := world.broadcast(_NO_ORDER)) is not None:
        with targets.entered(order.address) as target:
            rounders[order.matrix].make(order.draw, target, None)
        world.gather_all(None)  # a network file system has the writes only once they are closed


def dismiss(world: World) -> None:
    world.broadcast(_NO_ORDER)
