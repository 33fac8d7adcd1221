"""Prepare a matrix once, then draw any number of roundings of it."""

import time
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from drcli.arrays import Array, Values
from drcli.binding.job import Progress
from drcli.errors import InputError
from drcli.options import resolve_seed, resolve_threads, whole_number
from drcli.rounding import output_type
from drcli.rounding.entries import entries_of
from drcli.rounding.families import Arranged, arrange, group_levels
from drcli.rounding.groups import GroupLabels
from drcli.rounding.step import StepLike, parse_step
from drcli.rounding.summary import Ledger, Stage, Summary
from drcli.rounding.survey import fit_if_asked, require_finite, share, survey

METHODS = ("dependent", "closest", "gandhi", "stochastic", "nearest")
METHODS_WITHOUT_CHANCE = ("closest", "nearest")
METHODS_WITHOUT_SUMS = ("stochastic", "nearest")
_ROUNDING_SHARE = 0.85  # of the progress bar; measuring the errors takes the rest


class Rounder:
    """Takes the options of `drcli.round`. Matrices that share a seed get independent draws if their
    `stream` differs. Without `measure` there is no summary. `plan` is for tests (see dr_plan).
    """

    def __init__(
        self,
        x: Values,
        step: StepLike = 1,
        *,
        method: str = "dependent",
        seed: int | None = None,
        threads: int | None = None,
        tolerance: float | None = None,
        dtype: Any = None,
        stream: int = 0,
        row_groups: GroupLabels = None,
        col_groups: GroupLabels = None,
        row_totals: Any = None,
        col_totals: Any = None,
        at_most: bool = False,
        progress: Progress | None = None,
        measure: bool = True,
        plan: Mapping[str, int] | None = None,
    ) -> None:
        if method not in METHODS:
            raise InputError(f"unknown method {method!r}; use one of {', '.join(METHODS)}")
        self.step, self.method, self.stream = parse_step(step), method, stream
        self.seed, self.threads = resolve_seed(seed), resolve_threads(threads)
        wanted = output_type.parse_dtype(dtype)
        totals = (row_totals, col_totals, at_most)
        self._entries, tolerance, self._scaled_up = fit_if_asked(
            entries_of(x), self.step, tolerance, totals, self.threads, progress
        )
        self._arranged = self._arrange(row_groups, col_groups)
        settings = (self.step, tolerance, self.threads, progress, plan)
        self._problem, self._set_aside = survey(self._arranged, *settings)
        require_finite(self._problem, self._entries)
        found, values = self._problem.survey, self._entries.values
        least, most = found.least, found.most
        if long_integers := self._set_aside is not None:
            least, most = int(values.min()), int(values.max())
        self._type = output_type.choose(wanted, self.step, least, most, values.dtype, long_integers)
        self._measurer = self._problem if measure else None
        if measure and self._arranged.groups:
            # Errors are those of the input's own rows and columns, whatever the groups.
            self._measurer = survey(Arranged(self._entries), *settings)[0]
            self._ledger.add_errors((0, 0, 0), self._measurer.survey.seconds)

    def draws(self, first: int, count: int, progress: Progress | None = None) -> Any:
        """Dense input gives one array with a leading axis, and any other a list."""
        values, entries = self.stored_draws(first, count, progress), self._entries
        if entries.restore:
            return [entries.restore(draw[0]) for draw in values]
        return values.reshape(count, *entries.input_shape)

    def stored_draws(self, first: int, count: int, progress: Progress | None = None) -> Array:
        """The same as one array: draws × rows × columns, or draws × 1 × stored entries."""
        count = whole_number("the number of draws", count, 1, 2**62 - 1)
        first = whole_number("the first draw", first, 0, 2**63 - 1)
        output, undo = self._new_output(count), self._arranged.undo
        key, limits = (self.seed, self.stream, first), self._type.limits
        drawing = share(progress, 0, _ROUNDING_SHARE)
        if self.method == "gandhi":
            from drcli.rounding.gandhi import round_problem

            outcome = round_problem(self._problem, output, limits, key, drawing)
        else:
            outcome = self._problem.round(output, limits, self.method, key, drawing)
        if outcome.overflowed:
            raise self._type.too_small()
        if self._measurer:
            start = time.perf_counter()
            self._ledger.outcomes.append((count, outcome))
            measured = undo(output) if undo and self._arranged.groups else output
            found = self._measurer.measure(measured, share(progress, _ROUNDING_SHARE, 1))
            self._ledger.add_errors(found, time.perf_counter() - start)
        if self._set_aside is not None:
            output = output.view(self._set_aside.dtype.newbyteorder("=")) + self._set_aside
        return np.ascontiguousarray(undo(output) if undo else output, self._type.dtype)

    def summary(self) -> Summary:
        return self._ledger.summary(self.seed, self.threads, self.step)

    @cached_property
    def _ledger(self) -> Ledger:
        found = self._problem.survey
        return Ledger(Stage("survey", found.seconds, found.floating), self._scaled_up)

    def _arrange(self, row_groups: GroupLabels, col_groups: GroupLabels) -> Arranged:
        stored = self.method in ("closest", "gandhi")
        if row_groups is None and col_groups is None and not stored:
            return Arranged(self._entries)
        levels = group_levels(self._entries, row_groups, col_groups)
        if self.method in METHODS_WITHOUT_SUMS:
            levels = ([], [])
        return arrange(self._entries, levels, stored=stored)

    def _new_output(self, count: int) -> Array:
        (rows, cols), groups = self._arranged.entries.values.shape, self._arranged.groups
        if count * rows * cols >= 2**59:
            raise MemoryError(f"{count:,} draws do not fit in memory")
        if groups and groups.transposed:  # so that it is in the input's order once turned back
            return np.empty((count, cols, rows), self._type.written).transpose(0, 2, 1)
        return np.empty((count, rows, cols), self._type.written)
