"""Values of any number of axes, with a name and labels for each axis."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias, TypeVar

from drcli.arrays import Coordinates, Values
from drcli.sums import Grouping, Sums

Labels: TypeAlias = Sequence[str] | None
Item = TypeVar("Item")

MATRIX_AXES = ("rows", "columns")


@dataclass(frozen=True)
class Tensor:
    """What a reader gives, what is rounded, and what a writer takes."""

    values: Values
    key: str | None = None  # its name in a file of several
    axes: tuple[str, ...] = ()  # by default rows and columns, or axis 0, axis 1 and so on
    labels: tuple[Labels, ...] = ()  # for each axis; by default none
    # What the source itself states. Groupings are kept as those of --row-groups are.
    groupings: tuple[Grouping, ...] = ()
    sums: tuple[Sums, ...] = ()  # beyond the margins and the groupings' subtotals
    # For each axis, how many of its last positions are remainders that no file shows.
    hidden: tuple[int, ...] = ()
    # The margins to keep unless the user names some, each by its axes. By default all.
    margins: tuple[tuple[int, ...], ...] | None = None

    def __post_init__(self) -> None:
        count = len(self.shape)
        usual = MATRIX_AXES[:count] if count <= 2 else [f"axis {axis}" for axis in range(count)]
        object.__setattr__(self, "axes", (*self.axes, *usual[len(self.axes) :])[:count])
        object.__setattr__(self, "labels", (*self.labels, *[None] * count)[:count])
        object.__setattr__(self, "hidden", (*self.hidden, *[0] * count)[:count])

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.values.shape)

    @property
    def is_labelled(self) -> bool:
        return any(labels is not None for labels in self.labels)

    def shown(self, axis: int) -> tuple[int, Labels]:
        """The number of positions that are not hidden, and their labels."""
        count, labels = self.shape[axis] - self.hidden[axis], self.labels[axis]
        return count, labels[:count] if labels is not None and self.hidden[axis] else labels

    def positions(self, axis: int) -> Grouping:
        """The grouping in which each position along `axis` stands alone."""
        return self._positions[axis]

    @cached_property
    def _positions(self) -> list[Grouping]:
        axes = enumerate(zip(self.axes, self.shape, self.labels, strict=True))
        return [Grouping(axis, name, count, labels=labels) for axis, (name, count, labels) in axes]

    def transposed(self, order: Sequence[int] = (1, 0)) -> "Tensor":
        """With the axes in this order, and without groupings or sums."""
        values = self.values
        if isinstance(values, Coordinates):
            coords, shape = _taken(values.coords, order), _taken(values.shape, order)
            values = replace(values, coords=coords, shape=shape)
        else:
            values = values.T if len(order) == 2 else values.transpose(order)
        return Tensor(values, self.key, _taken(self.axes, order), _taken(self.labels, order))


def _taken(items: Sequence[Item], order: Sequence[int]) -> tuple[Item, ...]:
    return tuple(items[at] for at in order)
