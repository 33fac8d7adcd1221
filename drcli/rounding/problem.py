"""A tensor, its sums, a step and a tolerance. Rounding, sampling and checking start here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from drcli.arrays import Array, Coordinates, Values
from drcli.binding.job import Progress
from drcli.errors import EntryError, InputError
from drcli.options import resolve_threads
from drcli.rounding import groups, margins
from drcli.rounding.entries import along_axes, as_values, entries_of
from drcli.rounding.margins import Margin
from drcli.rounding.step import StepLike, parse_step
from drcli.rounding.survey import MAX_TOLERANCE, not_finite_in, tolerance_for
from drcli.sums import Grouping, Sums
from drcli.tensor import Tensor


@dataclass(frozen=True)
class Constraints:
    """What the user asks of the sums, besides the tensor's own groupings, in the tensor's order."""

    margins: Sequence[Margin] | None = None
    row_totals: Any = None  # a number, or one for each row
    col_totals: Any = None
    at_most: bool = False
    targets: Sequence[Sums] = ()
    balance: Mapping[str, Array] = field(default_factory=dict)  # a number for each row, by name
    symmetric: bool = False

    @property
    def has_totals(self) -> bool:
        return self.row_totals is not None or self.col_totals is not None

    @property
    def scales(self) -> bool:
        return self.has_totals or bool(self.targets)

    @property
    def mirrored(self) -> "Constraints":
        """In a symmetric matrix, totals for the rows are those for the columns too."""
        if not self.symmetric or (self.row_totals is None) == (self.col_totals is None):
            return self
        totals = self.col_totals if self.row_totals is None else self.row_totals
        return replace(self, row_totals=totals, col_totals=totals)


NO_CONSTRAINTS = Constraints()


def is_matrix_problem(tensor: Tensor, constraints: Constraints) -> bool:
    """Whether the sums are just the rows, the columns, their nested groups and the total."""
    if len(tensor.shape) > 2 or tensor.sums or constraints.targets or constraints.symmetric:
        return False
    if constraints.margins is not None or constraints.balance:
        return False
    return all(groups.is_hierarchy(groups.along(tensor, axis)) for axis in (0, 1))


def kept_sums(tensor: Tensor, constraints: Constraints) -> list[Sums]:
    """Every family of sums, once. It needs no values."""
    kept = margins.kept_margins(
        tensor, tensor.margins if constraints.margins is None else constraints.margins
    )
    return margins.without_repeats([*kept, *tensor.sums, *all_targets(tensor, constraints)])


def all_targets(tensor: Tensor, constraints: Constraints) -> list[Sums]:
    """With the totals for the first axis and the last, unless those are a matrix's only targets."""
    targets = list(constraints.targets)
    if targets or len(tensor.shape) > 2:
        from drcli.rounding.targets import targets_of

        for side, totals in enumerate((constraints.row_totals, constraints.col_totals)):
            if totals is not None:
                axis = groups.axis_of(side, tensor.shape)
                source = f"the {groups.NOUNS[side]} totals"
                targets.append(targets_of([axis], totals, tensor, source))
    return targets


def named_amounts(given: Any, names: Sequence[str]) -> dict[str, Array]:
    """From one number for each row, or rows × numbers."""
    try:
        amounts = np.asarray(given, np.float64)
    except (TypeError, ValueError):
        raise InputError("only numbers can be balanced; give categories as row groups") from None
    columns = list(amounts.T) if amounts.ndim == 2 else [amounts]
    if len(set(filter(None, names))) != len(columns):
        names = [f"number {at + 1}" for at in range(len(columns))]
    return dict(zip(names, columns, strict=True))


def balanced_sums(tensor: Tensor, constraints: Constraints) -> list[Sums]:
    """For each amount: its weighted sum over the rows, in every column."""
    columns = (tensor.positions(len(tensor.shape) - 1),) if len(tensor.shape) > 1 else ()
    found = []
    for name, amounts in constraints.balance.items():
        rows = tensor.shown(0)[0] if tensor.shape else 1
        if np.shape(amounts) != (rows,):
            raise InputError(f"give {name} to balance for each of the {rows:,} rows")
        if not (finite := np.isfinite(amounts)).all():
            raise InputError(f"{name} to balance is missing for row {finite.argmin()}; fill it in")
        padded = np.append(amounts, np.zeros(tensor.hidden[0]))
        together = Grouping(0, name, 1, np.zeros(len(padded), np.int64), coefficients=padded)
        found.append(Sums((together, *columns)))
    return found


class Problem:
    """Making one validates it, and scales the values to their totals or targets."""

    def __init__(
        self,
        x: Tensor | Values,
        step: StepLike = 1,
        constraints: Constraints = NO_CONSTRAINTS,
        *,
        tolerance: float | None = None,
        threads: int | None = None,
        progress: Progress | None = None,
    ) -> None:
        self.tensor = x if isinstance(x, Tensor) else Tensor(as_values(x))
        self.step, self.threads = parse_step(step), resolve_threads(threads)
        self.constraints = constraints = constraints.mirrored
        self.is_matrix = is_matrix_problem(self.tensor, constraints)
        self.entries = entries_of(self.tensor.values, self.threads)
        self.scaled_up = 0  # rows and columns whose total is above their sum
        least_tolerance = self._scale(progress) if constraints.scales or constraints.at_most else 0
        usual = tolerance_for(self.entries.values.dtype, tolerance)
        self.tolerance = max(usual, min(least_tolerance, MAX_TOLERANCE))

    @cached_property
    def sums(self) -> list[Sums]:
        return kept_sums(self.tensor, self.constraints)

    @property
    def crosses(self) -> bool:
        """Whether the sums are more than the exact method can keep."""
        return not self.is_matrix and self.entries.values.size > 0 and self.chains is None

    @cached_property
    def chains(self) -> margins.Chains | None:
        """The sums as two nested chains, unless they cross."""
        if self.constraints.symmetric or self.constraints.balance:
            return None
        return margins.two_chains(self.sums)

    @cached_property
    def values(self) -> Array | Coordinates:
        """The entries along the tensor's own axes."""
        return along_axes(self.entries)

    def _scale(self, progress: Progress | None) -> float:
        """Returns the least tolerance with which whole totals count as whole."""
        wanted = self.constraints
        if wanted.targets or len(self.tensor.shape) > 2:
            return self._rake(progress)
        from drcli.rounding.scaling import fit_totals

        totals = (wanted.row_totals, wanted.col_totals, wanted.at_most)
        fitted = fit_totals(self.entries, self.step, *totals, self.threads, progress)
        self.entries, self.scaled_up = self.entries._replace(values=fitted.values), fitted.scaled_up
        return fitted.tolerance

    def _rake(self, progress: Progress | None) -> float:
        from drcli.rounding.raking import rake

        entries, tensor = self.entries, self.tensor
        if self.constraints.at_most:
            raise InputError("only a matrix's own totals can be upper limits; leave out at most")
        if not np.isfinite(entries.values).all():
            raise not_finite_in(entries)
        if (negative := entries.values < 0).any():
            index = entries.input_index(*divmod(int(negative.argmax()), negative.shape[1]))
            raise EntryError(index, "is negative, so it cannot be scaled; make it 0 or more")
        targets, step = all_targets(tensor, self.constraints), float(self.step)
        data, error = rake(along_axes(entries), targets, tensor.groupings, step, progress)
        self.entries = entries._replace(values=data.reshape(entries.values.shape))
        return 2 * error
