"""Prepare a problem once, then draw any number of roundings of it. Its sums choose the solver."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike

from drcli.arrays import Array, Coordinates, Values
from drcli.binding import rounding as binding
from drcli.binding.job import Progress
from drcli.errors import InputError
from drcli.options import resolve_threads, whole_number
from drcli.rounding.families import Arranged
from drcli.rounding.nested import NestedSolver
from drcli.rounding.output_type import parse_dtype
from drcli.rounding.problem import Problem
from drcli.rounding.settings import DrawSettings
from drcli.rounding.step import StepLike, parse_step
from drcli.rounding.summary import Ledger, Stage, Summary
from drcli.rounding.survey import share, subtract, survey, tolerance_for
from drcli.stopwatch import Stopwatch
from drcli.sums import Members

if TYPE_CHECKING:
    from drcli.rounding.crossed import CrossingSolver

SameValues = TypeVar("SameValues", Array, Coordinates)

_ROUNDING_SHARE = 0.85  # of the progress bar; measuring the errors takes the rest
_SMALL_ENTRIES = 2**16  # below this the C library takes one thread anyway


class Rounder:
    """`stopwatch` gets the time for measuring. `plan` is for tests: see dr_plan."""

    def __init__(
        self,
        problem: Problem,
        settings: DrawSettings,
        progress: Progress | None = None,
        *,
        stopwatch: Stopwatch | None = None,
        plan: Mapping[str, int] | None = None,
    ) -> None:
        self.problem, self.settings = problem, settings
        self._stopwatch = stopwatch or Stopwatch()
        self._solver: NestedSolver | CrossingSolver
        if problem.constraints.symmetric and not settings.keeps_sums:
            raise InputError(f"{settings.method} keeps no symmetry; use dependent or closest")
        if problem.crosses and settings.keeps_sums:
            from drcli.rounding import crossed

            self._solver = crossed.CrossingSolver(problem, settings)
        else:
            self._solver = NestedSolver(problem, settings, progress, plan)
        found = self._solver.survey
        self._ledger = Ledger(Stage("survey", found.seconds, found.floating), problem.scaled_up)

    @property
    def dtype(self) -> np.dtype[np.generic]:
        return self._solver.type.dtype

    def draw(self, number: int = 0, progress: Progress | None = None) -> Values:
        """Of the same kind as the input."""
        drawn = self.draws(number, 1, progress)
        return drawn[0, ...] if isinstance(drawn, np.ndarray) else drawn[0]

    def draws(
        self, first: int, count: int, progress: Progress | None = None
    ) -> Array | Sequence[Values]:
        """Dense input gives one array with a leading axis, and any other a list."""
        results, entries = self.entry_draws(first, count, progress), self.problem.entries
        if entries.restore:
            return [entries.restore(draw[0]) for draw in results]
        return results.reshape(count, *entries.input_shape)

    def entry_draws(self, first: int, count: int, progress: Progress | None = None) -> Array:
        """The same as one array: draws × rows × columns, or draws × 1 × listed entries."""
        count = whole_number("the number of draws", count, 1, 2**62 - 1)
        first = whole_number("the first draw", first, 0, 2**63 - 1)
        if count * self.problem.entries.values.size >= 2**59:
            raise MemoryError(f"{count:,} draws do not fit in memory")
        results, outcome = self._solver.draw(first, count, share(progress, 0, _ROUNDING_SHARE))
        if not isinstance(self._solver, NestedSolver):
            self._ledger.add_crossing(outcome)
        elif self.settings.measure:
            self._ledger.outcomes.append((count, outcome))
        if self.settings.measure:
            with self._stopwatch.phase("score"):
                self._measure(results, outcome, share(progress, _ROUNDING_SHARE, 1))
        return np.ascontiguousarray(results, self.dtype)

    def summary(self) -> Summary:
        """Of the draws so far, if the settings ask to measure them. Misses are counted anyway."""
        return self._ledger.summary(self.problem.step)

    def _measure(self, results: Array, outcome: Any, progress: Progress | None) -> None:
        problem = self.problem
        surveyed, set_aside = self._matrix
        compared = results if set_aside is None else subtract(results, set_aside)
        is_nested = isinstance(self._solver, NestedSolver)
        if is_nested and outcome.measured:
            self._ledger.add_errors((outcome.worst.row, outcome.worst.col, outcome.worst.total))
        else:
            self._ledger.add_errors(surveyed.measure(compared, progress))
        if not is_nested:
            return
        if problem.is_matrix and not problem.tensor.groupings:
            self._ledger.add_sums(sum(problem.entries.shape) + 1)
            if not self.settings.keeps_sums:
                self._count_missed(_errors_of(surveyed, compared))
            return
        values = problem.values
        shape = values.shape if isinstance(values, np.ndarray) else values.data.shape
        changes = (compared - surveyed.values.astype(np.float64)).reshape(len(results), *shape)
        errors = [np.abs(own.add_up(changes)) / float(problem.step) for own in self._members]
        worst = max(own.max(initial=0) for own in errors)
        self._ledger.add_sums(sum(own.count for own in self._members), worst)
        if not self.settings.keeps_sums:
            self._count_missed(errors)

    def _count_missed(self, errors: Iterable[Array]) -> None:
        """In steps. A whole step off is beyond the floor or the ceiling."""
        least = 1 - self.problem.tolerance
        self._ledger.missed += sum(int((np.abs(own) >= least).sum()) for own in errors)

    @cached_property
    def _matrix(self) -> tuple[binding.SurveyedMatrix, Array | None]:
        """The input's own rows and columns, whatever the solver made of them."""
        problem, solver = self.problem, self._solver
        if isinstance(solver, NestedSolver) and solver.arranged.entries is problem.entries:
            return solver.surveyed, solver.set_aside
        return survey(Arranged(problem.entries), problem.step, problem.tolerance, problem.threads)

    @cached_property
    def _members(self) -> list[Members]:
        return [Members(sums, self.problem.values) for sums in self.problem.sums]


def _errors_of(surveyed: binding.SurveyedMatrix, draws: Array) -> Iterator[Array]:
    """Of the rows, the columns and the total of each draw, in steps."""
    for draw in draws:
        rows, cols = np.empty(surveyed.shape[0]), np.empty(surveyed.shape[1])
        total = surveyed.compare(draw, (rows, cols)).total_error
        yield np.concatenate([rows, cols, [total]])


def round_values(
    x: SameValues,
    step: StepLike = 1,
    *,
    seed: int,
    method: str = "dependent",
    threads: int | None = None,
    tolerance: float | None = None,
    dtype: DTypeLike | None = None,
) -> SameValues:
    """The first draw of a problem with no constraints of its own."""
    is_plain = method == "dependent" and dtype is None
    if is_plain and isinstance(x, np.ndarray) and x.ndim == 2 and _is_small(x):
        # Setting up a problem would take a good share of the time.
        workers = 1 if x.size < _SMALL_ENTRIES else resolve_threads(threads)
        exact, within = parse_step(step), tolerance_for(x.dtype, tolerance)
        rounded = binding.round_small(x, exact, within, seed, workers)
        if rounded is not None:
            return rounded
    problem = Problem(x, step, tolerance=tolerance, threads=threads)
    settings = DrawSettings(seed, method, dtype=parse_dtype(dtype))
    return cast(SameValues, Rounder(problem, settings).draw())


def _is_small(x: Array) -> bool:
    """An array in any other order than C's is copied first."""
    return x.size < (binding.BRIEF_WORK if x.flags.c_contiguous else _SMALL_ENTRIES)
