"""Weights and a design, prepared once for any number of draws.

A list of units has a method of its own, in native/sample. A matrix is rounded: see matrix.py.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from drcli.arrays import Array, Values
from drcli.binding.job import Progress
from drcli.binding.sampling import MAX_UNITS, UnitDesign
from drcli.binding.scaling import capped_scale
from drcli.errors import InputError
from drcli.options import whole_number
from drcli.rounding import Checker, DrawSettings, Problem, groups
from drcli.rounding.entries import entries_of, matrix_shape
from drcli.sampling import auxiliary, matrix
from drcli.sampling.design import Design, strata_of
from drcli.sampling.probabilities import LEAST_TOLERANCE, Probabilities, inclusion_probabilities
from drcli.sums import Grouping
from drcli.tensor import Tensor


class Sampler:
    """Draws samples of one design. The groupings of `weights` are the strata."""

    def __init__(
        self,
        weights: Tensor,
        design: Design,
        settings: DrawSettings,
        threads: int = 1,
        progress: Progress | None = None,
    ) -> None:
        if len(weights.shape) > 2:
            raise InputError(f"it has {len(weights.shape)} axes; reshape it to one or two")
        self.design, self._threads, self._progress = design, threads, progress
        self._settings = settings
        self._entries = entries = entries_of(weights.values)
        # As in `entries`, a vector is one row.
        first_axis = 2 - len(weights.shape)
        own = [replace(grouping, axis=grouping.axis + first_axis) for grouping in weights.groupings]
        self.strata = [strata_of([g for g in own if g.axis == axis]) for axis in (0, 1)]
        self._is_list = is_list = not entries.lines and min(entries.shape) == 1
        if not is_list and (design.balance is not None or design.spread is not None):
            raise InputError("only a list of units is balanced or spread; give one weight for each")
        self._units = self._unit_design() if is_list else None
        self.size = self._units.size if self._units else round(float(self._fitted.values.sum()))

    @property
    def certain(self) -> int:
        """How many entries are in every sample."""
        return int(np.count_nonzero(self._fitted.values >= 1))

    @property
    def taken_whole(self) -> int:
        return self._fitted.taken_whole

    def probabilities(self) -> Values:
        """With repeats, how often each entry is drawn on average."""
        entries, values = self._entries, self._fitted.values
        if entries.restore:
            return entries.restore(values[0])
        return values.reshape(entries.input_shape)

    def draws(
        self, first: int, count: int, progress: Progress | None = None
    ) -> Array | Sequence[Values]:
        """Dense weights give one array with a leading axis, and any others a list."""
        entries, settings = self._entries, self._settings
        count = whole_number("the number of draws", count, 1, 2**62 - 1)
        first = whole_number("the first draw", first, 0, 2**63 - 1)
        if count * entries.values.size >= 2**59:
            raise MemoryError(f"{count:,} draws do not fit in memory")
        if self._units:
            key = (settings.seed, settings.stream, first)
            drawn = self._units.draw(key, count, self._threads, progress)
            if self.design.repeats:
                dtype = np.int32 if self.size < 2**31 else np.int64
                drawn = drawn + self._fitted.values.ravel().astype(dtype)
            return drawn.reshape(count, *entries.input_shape)
        drawn = self._matrix.draws(first, count, progress)
        if entries.restore:
            return [entries.restore(draw[0]) for draw in drawn]
        return drawn.reshape(count, *entries.input_shape)

    def checker(self) -> Checker:
        """A sample is valid if it is a rounding of the probabilities."""
        first_axis = 2 - len(self._entries.input_shape)
        strata = [replace(own, axis=own.axis - first_axis) for side in self.strata for own in side]
        tensor = Tensor(self.probabilities(), groupings=tuple(strata))
        return Checker(Problem(tensor, tolerance=self._fitted.tolerance, threads=self._threads))

    def balance_errors(self, drawn: Values) -> list[auxiliary.BalanceError]:
        """How far one draw's estimates of the balanced columns are from their totals."""
        if self.design.balance is None:
            return []
        strata = self._unit_strata[-1].all_codes if self._unit_strata else None
        probabilities = self._fitted.values.ravel()
        return auxiliary.balance_errors(
            self.design.balance, np.ravel(np.asarray(drawn)), probabilities, strata
        )

    @cached_property
    def _fitted(self) -> Probabilities:
        if self._scale:
            with np.errstate(over="ignore"):
                values = np.minimum(self._flat_weights * self._scale, 1).reshape(
                    self._entries.shape
                )
            return Probabilities(values, max(2**-46 * self.size, LEAST_TOLERANCE))
        rows, cols = (own[-1] if own else None for own in self.strata)
        return inclusion_probabilities(
            self._entries, self.design, (rows, cols), self._threads, self._progress
        )

    @cached_property
    def _flat_weights(self) -> Array:
        weights = np.require(self._entries.values.ravel(), np.float64, ["C", "A"])
        return (
            np.where(weights < np.inf, np.sign(weights), weights) if self.design.equal else weights
        )

    @cached_property
    def _scale(self) -> float:
        """From weights to probabilities, for a list with just a count. 0 if it takes a fit."""
        design, count = self.design, self.design.quotas.get("count")
        is_plain = self._is_list and len(design.quotas) == 1 and not design.repeats
        if is_plain and isinstance(count, int | np.integer) and 0 < count < MAX_UNITS:
            return capped_scale(self._flat_weights, int(count), self._threads)
        return 0

    @property
    def _unit_strata(self) -> list[Grouping]:
        return self.strata[0 if self._entries.shape[0] > 1 else 1]

    def _unit_design(self) -> UnitDesign:
        design, count = self.design, self._entries.values.size
        if count > MAX_UNITS:
            raise InputError(f"{count:,} units are over the limit of {MAX_UNITS:,}")
        if self._scale:
            size = int(np.asarray(design.quotas["count"]))
            units = UnitDesign(self._flat_weights, self._scale, size, LEAST_TOLERANCE)
        else:
            values = self._fitted.values.ravel()
            weights = values % 1 if design.repeats else values
            units = UnitDesign(weights, 1, round(float(values.sum())), self._fitted.tolerance)
        strata = self._unit_strata[::-1]
        codes = [own.all_codes for own in strata[:1]]
        codes += [groups.parents_of(narrow, wide) for narrow, wide in pairwise(strata)]
        codes = [np.ascontiguousarray(own, np.int32) for own in codes]
        units = replace(units, groups=codes, ordered=design.ordered)
        auxiliary.require_room(count, design.balance, design.spread)
        if design.spread is not None:
            points = auxiliary.coordinates(design.spread, count, self._threads)
            units = replace(units, spread=points)
        if design.balance is not None:
            numbers = design.balance
            if design.repeats:  # so that what is left to chance is weighed as the whole is
                shares = np.divide(weights, values, out=np.zeros(count), where=values > 0)
                numbers = auxiliary.scaled(numbers, shares)
            values, largest = auxiliary.validated(numbers, "balance", count, self._threads)
            units = replace(units, balance=values, largest=largest)
        return units

    @cached_property
    def _matrix(self) -> matrix.MatrixSampler:
        fitted = self._fitted
        return matrix.MatrixSampler(
            self._entries._replace(values=fitted.values),
            self.size,
            fitted.tolerance,
            self.strata,
            self._settings,
            self._threads,
            ordered=self.design.ordered,
        )


def bytes_needed(shape: Sequence[int], stored: int | None, draws: bool) -> int:
    """What a sample adds to rounding its weights, or without `draws` to checking them."""
    entries = math.prod(shape) if stored is None else stored
    rows, cols = matrix_shape(tuple(shape))
    if stored is None and min(rows, cols) == 1:
        return 48 * entries
    fitting = (17 if stored is None else 32) * entries + 80 * min(rows + cols, entries)
    # Of a dense matrix, only the probabilities tell how much is left for the graph.
    return fitting + matrix.graph_bytes((rows, cols), stored) if draws and stored else fitting


def further_bytes(shape: Sequence[int], stored: int | None, quotas: Mapping[str, object]) -> int:
    """What drawing is likely to add to `bytes_needed`, once the probabilities are known."""
    rows, cols = matrix_shape(tuple(shape))
    if stored is not None or min(rows, cols) <= 1:
        return 0
    times = {"count": 1, "per_row": rows, "per_col": cols}
    sizes = [
        own * times[name] for name in times if isinstance(own := quotas.get(name), int | float)
    ]
    return matrix.likely_bytes((rows, cols), int(max(sizes, default=rows * cols)))
