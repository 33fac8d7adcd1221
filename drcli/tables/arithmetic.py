"""A table's numbers as leaves and remainders, and those as the tensor that is rounded."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np

from drcli.arrays import Array, Coordinates, Values
from drcli.sums import Grouping, Sums
from drcli.tables.axes import Axis, Labels, block
from drcli.tables.evidence import FLOAT32_NOISE, NOISE, printed_unit, printing_error, spread
from drcli.tables.relations import AxisSums, Relations, axis_sums
from drcli.tensor import Tensor


def entries(values: Values) -> Array:
    return np.asarray(values.data if isinstance(values, Coordinates) else values)


@dataclass(frozen=True)
class Arithmetic:
    """In *cells*, a total's place holds its remainder. In *stated* values, it holds the total."""

    down: Relations
    across: Relations

    def __bool__(self) -> bool:
        return bool(self.down or self.across)

    @cached_property
    def heights(self) -> Array:
        """For each cell: 0 for a leaf, and for a total more than for any of its parts."""
        return np.asarray(self.down.heights.astype(np.int16)[:, None] + self.across.heights)

    def stated(self, cells: Array, signed: bool = True) -> Array:
        """With the totals added up. Unless `signed`, a difference adds its terms too."""
        values = np.array(cells, np.float64)
        self.across.add_up(values.T, signed)
        self.down.add_up(values, signed)
        return values

    def cells(self, stated: Array) -> Array:
        """A blank counts as 0, and a blank total as the sum of its parts."""
        is_number = ~np.isnan(stated)
        if not self:
            return stated if is_number.all() else np.where(is_number, stated, 0)
        cells = np.where(is_number & (self.heights == 0), stated, 0)
        sums, noise = self.stated(cells), None  # exact totals need neither to be made again
        for height in range(1, self.heights.max() + 1):
            own = np.divmod(np.flatnonzero(is_number & (self.heights == height)), cells.shape[1])
            if not (rests := stated[own] - sums[own]).any():
                continue
            if noise is None:
                noise = NOISE * self.stated(np.abs(cells), signed=False)
            cells[own] = np.where(np.abs(rests) > np.minimum(noise[own], 0.25), rests, 0)
            if cells[own].any():
                sums = self.stated(cells)
        return cells

    def leaves(self, cells: Array) -> Array:
        return np.where(self.heights == 0, cells, 0) if self else cells

    def are_misprints(self, cells: Array, stated: Array, step: float) -> bool:
        """Whether decimals that were cut off explain every remainder, and none reaches a step."""
        unit = printed_unit(np.nan_to_num(stated[spread(len(stated), 256)]))
        drift = np.nan_to_num(np.abs(stated - self.stated(self.leaves(cells))))
        terms = self.stated(self.heights == 0, signed=False)
        noise = FLOAT32_NOISE * np.abs(np.nan_to_num(stated))
        allowed = np.maximum(unit * printing_error(terms), noise)
        return bool(unit < 1 and (drift <= 1.001 * allowed).all() and drift.max() < 0.999 * step)


@dataclass(frozen=True)
class Arrangement:
    """Where the tensor's entries lie among a table's cells."""

    tensor: Tensor
    rows: Array
    columns: Array
    signs: Sequence[Array] = ()  # factors of the block of those rows and columns

    def values(self, cells: Array) -> Values:
        """The tensor's values, taken from a table's `cells`."""
        data = block(cells, self.rows, self.columns)
        for signs in self.signs:
            data = data * signs
        old = self.tensor.values
        if isinstance(old, Coordinates):
            return replace(old, data=np.ascontiguousarray(data[:, 0]))
        return data if data.flags.f_contiguous else np.ascontiguousarray(data)

    def cells(self, values: Values, shape: tuple[int, ...]) -> Array:
        """The inverse of `values`, with 0 in the cells that the tensor lacks."""
        data = entries(values).reshape(len(self.rows), len(self.columns))
        for signs in self.signs:
            data = data * signs
        if data.shape == shape and not any(self.tensor.hidden):
            return data
        cells = np.zeros(shape)
        cells[np.ix_(self.rows, self.columns)] = data
        return cells

    def holding(self, cells: Array) -> "Arrangement":
        return replace(self, tensor=replace(self.tensor, values=self.values(cells)))


@dataclass(frozen=True)
class WideShape:
    """A matrix with the table's own rows and columns."""

    labels: tuple[Labels, Labels]
    is_labelled: tuple[bool, bool]
    axis: Axis | None = None  # whose wider labels group the rows
    needs_row_sums: bool = True

    def plain(self) -> "WideShape":
        return replace(self, axis=None)

    def arrange(self, cells: Array, arithmetic: Arithmetic, used: Sequence[Array]) -> Arrangement:
        """`used` marks the rows and the columns to take. A total counts if it has a remainder."""
        sides = []
        for axis, relations in enumerate((arithmetic.down, arithmetic.across)):
            taken = used[axis].copy()
            taken[relations.totals] &= np.moveaxis(cells, axis, 0)[relations.totals].any(axis=1)
            sides.append(axis_sums(relations, taken, axis, self.labels[axis]))
        rows, columns = (side.positions for side in sides)
        if self.axis and not sides[0].nested:
            sides[0].labelled = self.axis.groupings(0, self.axis.codes[rows])
        labels = [
            _SideLabels(own, side) if is_labelled else None
            for own, side, is_labelled in zip(self.labels, sides, self.is_labelled, strict=True)
        ]
        signs = [
            side.signs.reshape(shape)
            for side, shape in zip(sides, ((-1, 1), (1, -1)), strict=True)
            if side.signs is not None
        ]
        tensor = _tensor(np.broadcast_to(0.0, (len(rows), len(columns))), (), labels, sides)
        if sides[0].crossing and not (arithmetic.across or self.needs_row_sums):
            # Totals by sex and by age can be kept exactly, but not always with sums across the
            # years as well, which the table does not show.
            by_column = [
                (own, tensor.positions(1)) for own in (*sides[0].nested, *sides[0].crossing)
            ]
            tensor = replace(tensor, sums=tuple(map(Sums, by_column)), margins=((1,),))
        return Arrangement(tensor, rows, columns, signs).holding(cells)


@dataclass(frozen=True)
class LongShape:
    """One entry for each row, at the place that its labels give."""

    axes: Sequence[Axis]
    relations: Sequence[Relations]  # among each axis's positions

    def plain(self) -> "LongShape":
        return replace(self, relations=[Relations.of(axis.count, []) for axis in self.axes])

    def arrange(self, cells: Array, arithmetic: Arithmetic, used: Sequence[Array]) -> Arrangement:
        column = np.flatnonzero(used[1] & (arithmetic.across.heights == 0))
        is_leaf = arithmetic.down.heights == 0
        rows = np.flatnonzero(used[0] & (is_leaf | (cells[:, column[0]] != 0)))
        sides, coords, labels, signs = [], [], [], []
        for number, (axis, relations) in enumerate(zip(self.axes, self.relations, strict=True)):
            codes = axis.codes if len(rows) == len(cells) else axis.codes[rows]
            taken = np.ones(axis.count, bool)
            if len(rows) < len(cells):
                taken = np.bincount(codes, minlength=axis.count) > 0
            side = axis_sums(relations, taken, number, axis.labels)
            if side.hidden or len(side.positions) < axis.count:
                places = np.zeros(axis.count, np.int64)
                places[side.positions] = np.arange(len(side.positions))
                codes = places[codes]
            side.labelled = [] if side.nested else axis.groupings(number, side.positions)
            sides.append(side)
            coords.append(codes)
            labels.append(_SideLabels(axis.labels, side))
            if side.signs is not None:
                signs.append(side.signs[codes, None])
        shape = tuple(len(side.positions) for side in sides)
        values = Coordinates(tuple(coords), np.zeros(0), shape)
        names = tuple(axis.name for axis in self.axes)
        tensor = _tensor(values, names, labels, sides)
        return Arrangement(tensor, rows, column, signs).holding(cells)


def _tensor(
    values: Values,
    names: tuple[str, ...],
    labels: Sequence[Sequence[str] | None],
    sides: Sequence[AxisSums],
) -> Tensor:
    groupings = [own for side in sides for own in (*side.labelled, *side.nested)]
    for axis, side in enumerate(sides):
        # Beside a total's remainder, the sum of its listed parts is worth keeping too.
        count, is_grouped = len(side.positions), side.nested or side.crossing or side.labelled
        if side.hidden == 1 and side.has_total and not is_grouped and count > 2:
            is_rest = np.arange(count) == count - 1
            groupings.append(Grouping(axis, "group", 2, is_rest.astype(int), ["listed", "rest"]))
    hidden = tuple(side.hidden for side in sides)
    tensor = Tensor(values, None, names, tuple(labels), tuple(groupings), hidden=hidden)
    choices = [
        [tensor.positions(axis), *side.nested, *side.crossing, *([None] if side.has_total else [])]
        for axis, side in enumerate(sides)
    ]
    crossing = {own for side in sides for own in side.crossing}
    sums = []
    for choice in product(*choices):
        by = tuple(own for own in choice if own is not None)
        subtotals = sum(own.codes is not None for own in by)
        # A matrix keeps its margins and groups anyway. With more axes, --margins may drop some.
        is_stated = subtotals > 1 if len(sides) == 2 else subtotals or len(by) < len(sides)
        if is_stated or not crossing.isdisjoint(by):
            sums.append(Sums(by))
    return replace(tensor, sums=tuple(sums))


class _SideLabels(Labels):
    """The labels of an axis's positions, which say if one is hidden or negated."""

    def __init__(self, labels: Labels, side: AxisSums) -> None:
        super().__init__(np.arange(len(side.positions)))
        self._labels, self._side = labels, side

    def _parts(self, rows: Array) -> list[list[str]]:
        side = self._side
        texts = self._labels.take(side.positions[rows])
        for at in np.flatnonzero(rows >= len(side.positions) - side.hidden).tolist():
            texts[at] = f"the rest of {texts[at]}"
        if side.signs is not None:
            for at in np.flatnonzero(side.signs[rows] < 0).tolist():
                texts[at] = f"minus {texts[at]}"
        return [texts]
