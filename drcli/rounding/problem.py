"""A tensor, its sums, a step and a tolerance. Rounding, sampling and checking start here."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from drcli.arrays import Array, Coordinates, Values
from drcli.binding.job import Progress
from drcli.options import resolve_threads
from drcli.rounding import groups, margins
from drcli.rounding.entries import as_coordinates, as_values, entries_of
from drcli.rounding.margins import Margin
from drcli.rounding.step import StepLike, parse_step
from drcli.rounding.survey import MAX_TOLERANCE, tolerance_for
from drcli.sums import Sums
from drcli.tensor import Tensor


@dataclass(frozen=True)
class Constraints:
    """What the user asks of the sums, besides the tensor's own groupings, in the tensor's order."""

    margins: Sequence[Margin] | None = None
    row_totals: Any = None  # a number, or one for each row
    col_totals: Any = None
    at_most: bool = False
    targets: Sequence[Sums] = ()
    balance: Array | None = None  # rows × numbers
    symmetric: bool = False

    @property
    def has_totals(self) -> bool:
        return self.row_totals is not None or self.col_totals is not None

    @property
    def scales(self) -> bool:
        return self.has_totals or bool(self.targets)


NO_CONSTRAINTS = Constraints()


def is_matrix_problem(tensor: Tensor, constraints: Constraints) -> bool:
    """Whether the sums are just the rows, the columns, their nested groups and the total."""
    if len(tensor.shape) > 2 or tensor.sums or constraints.targets or constraints.symmetric:
        return False
    if constraints.margins is not None or constraints.balance is not None:
        return False
    return all(groups.is_hierarchy(groups.along(tensor, axis)) for axis in (0, 1))


def kept_sums(tensor: Tensor, constraints: Constraints) -> list[Sums]:
    """Every family of sums, once. It needs no values."""
    kept = margins.kept_margins(tensor, constraints.margins)
    return margins.without_repeats([*kept, *tensor.sums, *constraints.targets])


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
        self.constraints = constraints
        self.is_matrix = is_matrix_problem(self.tensor, constraints)
        self.entries = entries_of(self.tensor.values)
        self.scaled_up = 0  # rows and columns whose total is above their sum
        least_tolerance = self._scale(progress) if constraints.scales or constraints.at_most else 0
        usual = tolerance_for(self.entries.values.dtype, tolerance)
        self.tolerance = max(usual, min(least_tolerance, MAX_TOLERANCE))

    @cached_property
    def sums(self) -> list[Sums]:
        return kept_sums(self.tensor, self.constraints)

    @cached_property
    def chains(self) -> margins.Chains | None:
        """The sums as two nested chains, unless they cross."""
        if self.constraints.symmetric or self.constraints.balance is not None:
            return None
        return margins.two_chains(self.sums)

    @cached_property
    def values(self) -> Array | Coordinates:
        """The entries along the tensor's own axes."""
        shape = self.tensor.shape
        if not self.entries.lines:
            return self.entries.values.reshape(shape)
        listed = as_coordinates(self.entries)
        return Coordinates(listed.coords[-len(shape) :], listed.data, shape)

    def _scale(self, progress: Progress | None) -> float:
        """Returns the least tolerance with which whole totals count as whole."""
        from drcli.rounding.scaling import fit_totals

        wanted = self.constraints
        totals = (wanted.row_totals, wanted.col_totals, wanted.at_most)
        fitted = fit_totals(self.entries, self.step, *totals, self.threads, progress)
        self.entries, self.scaled_up = self.entries._replace(values=fitted.values), fitted.scaled_up
        return fitted.tolerance
