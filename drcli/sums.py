"""The sums that a rounding keeps: margins, subtotals, a table's totals, controls and quotas."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from drcli.arrays import Array

NO_GROUP = -1


@dataclass(frozen=True, eq=False)
class Grouping:
    """Disjoint groups of the positions along one axis, such as each county's state."""

    axis: int
    name: str
    count: int
    # Each position's group from 0, or NO_GROUP. None where every position is its own group.
    codes: Array | None = None
    labels: Sequence[Any] | None = None  # of the groups
    # How much each position counts in its group's sum: -1 in a difference, persons in a household.
    coefficients: Array | None = None

    def of(self, positions: Array) -> Array:
        return positions if self.codes is None else np.asarray(self.codes[positions])


@dataclass(frozen=True, eq=False)
class Sums:
    """A family of disjoint sums: one for each combination of a group from every grouping in `by`.

    No grouping gives the total, and the rows alone give the row sums. An entry's coefficient is the
    product of its positions'. Each sum may end at the floor or the ceiling of its input value.
    """

    by: tuple[Grouping, ...] = ()
    targets: Array | None = None  # of `shape`: what the input is scaled to first; NaN for none

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(grouping.count for grouping in self.by)

    def members(self, coords: Sequence[Array]) -> tuple[Array, tuple[Array, ...]]:
        """For entries at `coords`: the number of each one's sum, or NO_GROUP; and for each grouping
        the group of each sum. Empty sums may be left out, so that the cost follows the entries.
        """
        entries = len(coords[0])
        numbers, inside = np.zeros(entries, np.int64), np.ones(entries, bool)
        groups: tuple[Array, ...] = ()
        for grouping in self.by:
            codes = grouping.of(coords[grouping.axis])
            inside &= codes != NO_GROUP
            numbers = numbers * grouping.count + np.maximum(codes, 0)
            possible = (len(groups[0]) if groups else 1) * grouping.count
            if possible > entries:
                present, numbers = np.unique_inverse(numbers)
            else:
                present = np.arange(possible)
            wider, own = np.divmod(present, max(grouping.count, 1))
            groups = (*(group[wider] for group in groups), own)
        return np.where(inside, numbers, NO_GROUP), groups

    def coefficients(self, coords: Sequence[Array]) -> Array | None:
        """Of the entries at `coords`. None if all are 1."""
        factors = [g.coefficients[coords[g.axis]] for g in self.by if g.coefficients is not None]
        return np.asarray(math.prod(factors)) if factors else None
