"""The sample of a list of units as a table, and such a table read again."""

from dataclasses import dataclass

import numpy as np

from drcli.arrays import Array
from drcli.labels import find_labels
from drcli.table import Edit, Table
from drcli.tables.axes import RowLabels
from drcli.tables.layout import Layout
from drcli.tables.rounded import Rounded
from drcli.tables.units import PROBABILITY, SAMPLING_WEIGHT, SELECTED, Units, stated
from drcli.tensor import Tensor

_AGREEING = 1e-6  # relative, so that a copy printed with fewer digits passes


@dataclass(frozen=True, kw_only=True)
class UnitsTensor(Tensor):
    """The weights of a list of units, or a sample of it."""

    units: Units
    probabilities: Array | None = None  # units × 1, for a table that states them

    @staticmethod
    def of(units: Units) -> "UnitsTensor":
        own = units.tensor
        return UnitsTensor(own.values, None, own.axes, own.labels, own.groupings, units=units)

    def edited(self) -> tuple[Table, Edit]:
        return self.units.whole, self.units.edit(np.asarray(self.values), self.probabilities)

    def read(self, copy: Table) -> Rounded:
        """One draw of it, in any order of rows."""
        units, own = self.units, self.units.table
        found = copy.named(SELECTED) if units.weight is None or SELECTED not in own.names else []
        if not found and units.weight is None:
            raise copy.error(f"it has no column {SELECTED}; check that they belong together")
        columns = found[-1:] or copy.named(own.title(units.weight or 0)) or [copy.width - 1]
        values = copy.numbers(columns)
        copy.refuse(np.isnan(values), columns, "give 1 if it is drawn, or else 0")
        if copy.height != own.height:
            problem = f"it lists {copy.height:,} units and the original {own.height:,}"
            raise copy.error(f"{problem}; give the whole list, with {SELECTED} for each")
        order = self._order_in(copy)
        faults = self._misstated(copy, order)
        return Rounded(values[order], self, len(faults), faults)

    def _order_in(self, copy: Table) -> Array:
        own, order = self.units.table, np.arange(copy.height)
        columns = [copy.named(own.names[at])[:1] for at in self.units.identifiers]
        if self.labels[0] is None or not all(columns):
            return order
        labels = RowLabels(copy, [column for (column,) in columns], order)
        if list(labels) == list(self.labels[0]):
            return order
        return find_labels(self.labels[0], labels, noun="unit", source=copy.name)

    def _misstated(self, copy: Table, order: Array) -> list[str]:
        """The first wrong cell of each column that states a probability or a weight."""
        if self.probabilities is None:
            return []
        faults = []
        for name, right in zip(
            (PROBABILITY, SAMPLING_WEIGHT), stated(self.probabilities).T, strict=True
        ):
            if self.units.table.named(name) or not copy.named(name):
                continue
            column = copy.named(name)[0]
            found = copy.column(column)[order]
            if (is_wrong := ~np.isclose(found, right, _AGREEING, 0)).any():
                unit = is_wrong.argmax()
                place = copy.place(order[unit], column)
                faults.append(f"{place} is {found[unit]:.12g}, not {right[unit]:.12g}")
        return faults


def read_sample(layout: Layout, copy: Table) -> Rounded | None:
    """A list's sample as a rounding of a table of its probabilities. None for any other pair."""
    table = layout.table
    if len(layout.columns) != 1 or table.named(SELECTED) or not copy.named(SELECTED):
        return None
    units = Units(table, layout.rows, layout.columns[0], layout.roles.labels)
    return UnitsTensor.of(units).read(copy)
