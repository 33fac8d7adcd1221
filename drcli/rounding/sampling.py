"""Dependent sampling: turn weights into inclusion probabilities, and round those."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from drcli.arrays import Values
from drcli.binding.job import Progress
from drcli.errors import InputError
from drcli.options import resolve_seed, resolve_threads
from drcli.rounding.checking import Checker
from drcli.rounding.entries import entries_of
from drcli.rounding.groups import with_groups
from drcli.rounding.problem import Problem
from drcli.rounding.rounder import Rounder
from drcli.rounding.sampling_blocks import Blocks
from drcli.rounding.sampling_design import Chances, Design, inclusion_chances
from drcli.rounding.scaling_sums import Totals
from drcli.rounding.settings import DrawSettings
from drcli.tensor import Tensor


def sample(
    weights: Values,
    count: int | None = None,
    *,
    per_row: Totals = None,
    per_col: Totals = None,
    per_group: Totals = None,
    max_per_row: Totals = None,
    max_per_col: Totals = None,
    max_per_group: Totals = None,
    repeats: bool = False,
    row_groups: Any = None,
    col_groups: Any = None,
    draws: int | None = None,
    first_draw: int = 0,
    seed: int | None = None,
    threads: int | None = None,
    return_probabilities: bool = False,
) -> Any:
    """Draw entries with probability proportional to `weights`, in exact numbers.

    Draws `count` in all, or `per_row`, `per_col` or `per_group` in each, and never more than a
    `max_per_*`. Each of these is a number, or one for each line, or a mapping from group to number.
    With `per_row`, `max_per_group` caps each row's part in a column group, and likewise with
    `per_col`; otherwise it caps a group's total. A probability that would pass 1 stays at 1, and
    the rest share the excess; with `repeats` such an entry may count more than once instead.

    The result is of the same kind as `weights`, with 1 for each entry drawn. `draws` adds a leading
    axis, or gives a list for sparse weights. With `return_probabilities` the result is a pair: the
    sample, and each entry's inclusion probability.

    Raises InputError, a ValueError, for a request that cannot be met.
    """
    numbers = (count, per_row, per_col, per_group, max_per_row, max_per_col, max_per_group)
    design = Design(*numbers, repeats, row_groups, col_groups)
    sampler = Sampler(weights, design, seed=seed, threads=threads)
    drawn = sampler.draws(first_draw, 1)[0] if draws is None else sampler.draws(first_draw, draws)
    return (drawn, sampler.probabilities()) if return_probabilities else drawn


class Sampler:
    """Weights and a design, prepared once for any number of draws."""

    def __init__(
        self,
        weights: Values,
        design: Design,
        *,
        seed: int | None = None,
        threads: int | None = None,
        stream: int = 0,
        progress: Progress | None = None,
    ) -> None:
        self.seed, self.threads, self._stream = resolve_seed(seed), resolve_threads(threads), stream
        self._entries = entries_of(weights)
        if len(self._entries.input_shape) == 1 and design.row_groups is not None:
            if design.col_groups is not None:
                raise InputError(
                    "a vector has one axis; give row groups or column groups, not both"
                )
            design = replace(design, row_groups=None, col_groups=design.row_groups)
        self._design, self._progress = design, progress
        self._blocks = Blocks.of(self._entries, design, self.threads)
        self._rounded = self._blocks.chances if self._blocks else self._chances

    @property
    def size(self) -> int:
        """Of every sample."""
        return round(float(self._rounded.values.sum()))

    @property
    def certain(self) -> int:
        """How many entries are in every sample."""
        return int(np.count_nonzero(self._rounded.values >= 1))

    def probabilities(self) -> Values:
        """With repeats, how often each entry is drawn on average."""
        entries, values = self._entries, self._chances.values
        return (
            entries.restore(values[0]) if entries.restore else values.reshape(entries.input_shape)
        )

    def draws(self, first: int, count: int, progress: Progress | None = None) -> Any:
        """Dense draws come as one array with a leading axis, and others as a list."""
        drawn = self._rounder.draws(first, count, progress)
        if self._blocks is None:
            return drawn
        samples = np.zeros((count, self._entries.values.size), self._rounder.dtype)
        for index, (units, out) in enumerate(zip(drawn, samples, strict=True)):
            self._blocks.expand(
                np.asarray(units), (self.seed, self._stream, int(first) + index), out
            )
        return samples.reshape(count, *self._entries.input_shape)

    def checker(self) -> Checker:
        """A sample is valid if it is a rounding of the probabilities."""
        return Checker(self._problem(self.probabilities(), self._chances))

    @cached_property
    def _chances(self) -> Chances:
        return inclusion_chances(self._entries, self._design, self.threads, self._progress)

    @cached_property
    def _rounder(self) -> Rounder:
        chances = self._rounded
        values = chances.values[0] if self._blocks else self.probabilities()
        settings = DrawSettings(self.seed, stream=self._stream)
        return Rounder(self._problem(values, chances), settings)

    def _problem(self, values: Values, chances: Chances) -> Problem:
        tensor = with_groups(Tensor(values), 0, self._design.row_groups)
        tensor = with_groups(tensor, 1, self._design.col_groups)
        return Problem(tensor, tolerance=chances.tolerance, threads=self.threads)
