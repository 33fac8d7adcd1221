"""A frame or series with a row for each unit to sample, and columns that are given for it."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from drcli.api.frames import has_label_column
from drcli.api.labelled import DRAW_AXIS, ArrayData
from drcli.arrays import Array, Values
from drcli.formats.wanted import Wanted
from drcli.frames import as_frame, as_table, is_frame
from drcli.labels import find_labels
from drcli.selection import Selection
from drcli.table import Edit, Numbers, Table
from drcli.tables.sampled import UnitsTensor
from drcli.tables.units import Units, find_units, units_of


class UnitsData(ArrayData):
    tensor: UnitsTensor

    def __init__(self, frame: Any, units: Units) -> None:
        super().__init__(UnitsTensor.of(units))
        self._frame, self._units = frame, units

    @staticmethod
    def of(frame: Any, selection: Selection) -> "UnitsData | None":
        """None for a matrix."""
        table = as_table(frame)
        if len(frame.shape) == 1:
            last = table.width - 1
            return UnitsData(frame, units_of(table, last, range(last), selection))
        units = find_units(table, selection)
        return UnitsData(frame, units) if units else None

    def add_probabilities(self, probabilities: Values) -> None:
        """From now on, a frame's results have columns for the probabilities."""
        if len(self._frame.shape) == 2:
            self.tensor = replace(self.tensor, probabilities=np.asarray(probabilities))

    def restore(self, values: Values) -> Any:
        return as_frame(*self._edited(values))

    def restore_draws(self, draws: Array | Sequence[Values], first: int) -> Any:
        units, count, probabilities = self._units, len(draws), self.tensor.probabilities
        rows = np.arange(units.whole.height) if units.rows is None else units.rows
        numbers = np.arange(first, first + count).repeat(len(rows))[:, None]
        if probabilities is not None:  # no column changes, so one frame of repeated rows serves
            edit = units.edit(np.asarray(draws).reshape(-1, 1), np.tile(probabilities, (count, 1)))
            edit = replace(edit, rows=np.tile(rows, count), before=[Numbers([DRAW_AXIS], numbers)])
            return as_frame(units.whole, edit)
        frames = []
        for values, own in zip(draws, np.split(numbers, count), strict=True):
            table, edit = self._edited(values)
            frames.append(as_frame(table, replace(edit, before=[Numbers([DRAW_AXIS], own)])))
        return sys.modules[type(frames[0]).__module__.partition(".")[0]].concat(frames)

    def _edited(self, values: Values) -> tuple[Table, Edit]:
        return replace(self.tensor, values=values).edited()

    def columns(self, given: Any, what: str) -> tuple[Table, list[int]] | None:
        """Some of its own columns, or those of another frame in the order of the units."""
        if isinstance(given, str):
            return self._units.table, self._units.table.select(given)
        rows = self._rows_in(given, what) if is_frame(given) else None
        return None if rows is None else columns_of(given, what, rows)

    def in_order(self, given: Any, wanted: Wanted, what: str) -> tuple[Any, Sequence[str]]:
        if wanted.axis == 0 and (found := self.columns(given, what)):
            return found[0].numbers(found[1]), ()
        rows, own = self._units.rows, self._units.whole
        if rows is not None and np.shape(given)[:1] == (own.height,) and not is_frame(given):
            return np.asarray(given)[rows], ()
        return super().in_order(given, wanted, what)

    def _rows_in(self, given: Any, what: str) -> Array | None:
        """Where `given` has each unit. None if it lists them in a column of labels."""
        table, rows = self._units.table, self._units.rows
        index, own = getattr(given, "index", None), getattr(self._frame, "index", None)
        rows = np.arange(table.height) if rows is None else rows
        if index is not None and own is not None and index.equals(own) and index.names == own.names:
            return rows
        if index is not None and (named := table.named(str(index.name))):
            labels = table.texts(named[0], range(table.height))
            return find_labels(labels, index, noun="unit", source=what)
        if has_label_column(given, Wanted.of(self.tensor, 0, numbers=False)):
            return None
        if index is not None and own is not None:
            is_unlabelled = not self.tensor.labels[0]
            if is_unlabelled or (own.nlevels == index.nlevels and own.isin(index).all()):
                return find_labels(own[rows], index, noun="unit", source=what)
        is_by_position = index is None or (own is None and index.dtype.kind == "i")
        return rows if is_by_position and len(given) == len(self._frame) else None


def columns_of(frame: Any, what: str, rows: Array | None = None) -> tuple[Table, list[int]]:
    table = as_table(frame, what)
    columns = [at for at in range(table.width) if table.declared.get(at) != "index"]
    if rows is None or np.array_equal(rows, np.arange(table.height)):
        return table, columns
    return table.take(rows), columns
