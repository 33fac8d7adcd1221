"""The sums that a rounding keeps: margins, subtotals, a table's totals, controls and quotas."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from drcli.arrays import Array, Coordinates
from drcli.labels import readable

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

    @property
    def all_codes(self) -> Array:
        return np.arange(self.count) if self.codes is None else self.codes

    def label(self, group: int) -> Any:
        return group if self.labels is None else self.labels[group]

    def of(self, positions: Array) -> Array:
        return positions if self.codes is None else np.asarray(self.codes[positions])


@dataclass(frozen=True, eq=False)
class Sums:
    """A family of disjoint sums: one for each combination of a group from every grouping in `by`.

    No grouping gives the total, and the rows alone give the row sums. An entry's coefficient is the
    product of its positions'. Each sum may end at the floor or the ceiling of its input value.
    """

    by: tuple[Grouping, ...] = ()
    targets: Array | None = None  # of `shape`: what the input is scaled to first; NaN where missing
    # Likewise: bounds that the scaling keeps, for sums without a target.
    lower: Array | None = None
    upper: Array | None = None
    source: str = ""  # of the targets, as messages name it

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(grouping.count for grouping in self.by)

    def describe(self, groups: Sequence[int]) -> str:
        """One of the sums, as in "area 'North', sex 'F'"."""
        pairs = zip(self.by, groups, strict=True)
        parts = [_named(own.name, own.label(int(group))) for own, group in pairs]
        return ", ".join(parts) or "all"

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


class Members:
    """Which entries each sum of a family holds, to add them up. Coefficients are left aside."""

    def __init__(self, sums: Sums, values: Array | Coordinates) -> None:
        self._summed: tuple[int, ...] = ()
        if isinstance(values, Coordinates):
            numbers, self.groups = sums.members(values.coords)
        else:
            # A dense array is first summed over the other axes, which needs no list of entries.
            axes = {grouping.axis for grouping in sums.by}
            self._summed = tuple(axis for axis in range(values.ndim) if axis not in axes)
            shape = [length if axis in axes else 1 for axis, length in enumerate(values.shape)]
            numbers, self.groups = sums.members(
                list(np.indices(shape or [1]).reshape(len(shape) or 1, -1))
            )
            numbers = numbers.reshape(shape)
        self.count = len(self.groups[0]) if self.groups else 1
        self._bins = numbers - NO_GROUP  # bin 0 takes the entries that are in no sum

    def add_up(self, data: Array) -> Array:
        """`data` is shaped like the values, or has a leading axis of draws, which stays."""
        leading = data.shape[: data.ndim - self._bins.ndim]
        if self._summed:
            data = data.sum(tuple(axis + len(leading) for axis in self._summed))
        size, bins = self.count + 1, self._bins.ravel()
        if leading:
            bins = (bins + size * np.arange(leading[0])[:, None]).ravel()
        sums = np.bincount(bins, data.ravel(), size * math.prod(leading))
        return sums.reshape(*leading, size)[..., 1:]

    def spread(self, by_sum: Array, outside: float = 0) -> Array:
        """For each entry, the number given for its sum. It broadcasts against dense values."""
        return np.asarray(np.concatenate([[outside], by_sum])[self._bins])


def _named(name: str, label: Any) -> str:
    if isinstance(label, str):
        return f"{name} {readable(label)!r}"
    return f"{name} at {label}" if name[-1:].isdigit() else f"{name} {label}"
