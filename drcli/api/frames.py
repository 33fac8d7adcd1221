"""A pandas or Polars frame or series, read and written by the rules of a table in a file."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from drcli.api.labelled import DRAW_AXIS, ArrayData, Copy, is_xarray, tensor_of_xarray
from drcli.arrays import Array, Values
from drcli.errors import InputError
from drcli.formats.cells import lists
from drcli.formats.table.document import own_rows
from drcli.formats.wanted import Wanted
from drcli.frames import as_frame, as_table, is_frame
from drcli.labels import comparable, find_labels
from drcli.rounding.problem import Constraints, kept_sums
from drcli.selection import Selection
from drcli.table import Edit, Kind, MemoryTable, Numbers, Part, Table, Texts
from drcli.tables import conversion, find_layout
from drcli.tables.linked import LinkedTables, tabulate
from drcli.tables.rounded import read_table, read_tensor
from drcli.tensor import Tensor


class FrameData(ArrayData):
    def __init__(self, frame: Any, selection: Selection) -> None:
        self._frame, self._selection = frame, selection
        self._table = table = as_table(frame)
        self._layout = None if selection.count_by else find_layout(table, selection)
        self._linked: LinkedTables | None = None
        super().__init__(self._layout.tensor if self._layout else tabulate(table, selection))

    def prepare(self, tensor: Tensor, constraints: Constraints) -> None:
        selection = self._selection
        if selection.count_by or selection.with_totals:
            families = kept_sums(tensor, constraints) if selection.with_totals else []
            self._linked = LinkedTables(tensor, families, selection.step, self._layout)

    def restore(self, values: Values) -> Any:
        return self._with_own_types(as_frame(*self._edited(values), like=self._frame))

    def restore_draws(self, draws: Array | Sequence[Values], first: int) -> Any:
        frames = []
        for number, values in enumerate(draws, first):
            table, edit = self._edited(values)
            column = Numbers([DRAW_AXIS], np.full((table.height, 1), number))
            frames.append(as_frame(table, replace(edit, before=[column]), like=self._frame))
        library = sys.modules[type(frames[0]).__module__.partition(".")[0]]
        return self._with_own_types(library.concat(frames))

    def _with_own_types(self, result: Any) -> Any:
        """Columns that were counted by hold their dates or categories again, and not as text."""
        if not self._selection.count_by or self._selection.with_totals:
            return result
        source = self._frame.to_frame() if len(self._frame.shape) == 1 else self._frame
        positions = np.indices(self.tensor.shape, np.int32)
        for axis, column in enumerate(self._table.select(self._selection.count_by)):
            name, (codes, levels) = self._table.names[column], self._table.coded(column)
            if list(source.columns).count(name) != 1 or name not in result.columns:
                continue
            firsts = dict(zip(levels, np.unique(codes, return_index=True)[1], strict=True))
            by_position = np.array([firsts[label] for label in self.tensor.labels[axis] or ()])
            rows = np.resize(by_position[positions[axis]], len(result))  # again for each draw
            if hasattr(source, "index"):
                result[name] = source[name].array[rows]
            else:
                result = result.with_columns(source[name].gather(rows))
        return result

    def _edited(self, values: Values) -> tuple[Table, Edit]:
        if self._linked:
            return conversion.as_table(self._linked.published(values), self._selection.step), Edit()
        assert self._layout
        return self._layout.table, self._layout.edit(values)

    def copies(self, rounded: Any) -> Iterator[Copy]:
        if is_xarray(rounded):
            raise InputError("the input is a frame and the rounding a DataArray; give two alike")
        if not is_frame(rounded):
            for copy in ArrayData(self._shown()).copies(rounded):
                yield self._restored(copy.values)
            return
        has_draws = DRAW_AXIS in getattr(rounded, "columns", ())
        has_draws &= DRAW_AXIS not in getattr(self._frame, "columns", ())
        for part in _each_draw(rounded) if has_draws else [rounded]:
            if _has_row_numbers(part) and (self._linked or not _has_index(self._frame)):
                part = part.sort_index().reset_index(drop=True)
            table = as_table(part, "the rounding")
            if self._linked:
                yield self._restored(conversion.as_tensor(table, self._shown()).values)
            elif self._layout and (found := read_table(self._layout, table)):
                yield Copy(found.values, found.original, found.violation_count, found.violations)
            else:
                raise table.error("it lacks columns of the input's data; give a matching pair")

    def _shown(self) -> Tensor:
        if self._linked:
            return self._linked.published(self.tensor.values)
        assert self._layout
        return self._layout.shown.tensor

    def _restored(self, values: Values) -> Copy:
        if self._linked:
            cells, faults = self._linked.restored(values)
            return Copy(cells, None, len(faults), faults)
        assert self._layout
        return Copy(*read_tensor(self._layout, values))

    def in_order(self, given: Any, wanted: Wanted, what: str) -> tuple[Any, Sequence[str]]:
        """Also takes names of the frame's columns, and values for each of its own rows."""
        own = own_rows(self._layout, wanted) if self._layout else None
        if isinstance(given, str):
            if not (own and self._layout):
                raise InputError(f"{what} names columns, but the frame has none for that")
            return lists.own_columns(self._layout.table.take(own[0]), own[1], given, wanted)[:2]
        if isinstance(given, Mapping) and _has_levels(self._frame):
            given = sys.modules["pandas"].Series(given)
        if own and is_frame(given) and (rows := self._rows_in(given, wanted, what)) is not None:
            table = as_table(given, what)
            columns = [at for at in range(table.width) if table.declared.get(at) != "index"]
            found = lists.own_columns(table.take(rows[own[0]]), own[1], columns, wanted)
            return found.contents, found.names
        return super().in_order(given, wanted, what)

    def _rows_in(self, given: Any, wanted: Wanted, what: str) -> Array | None:
        """Where `given` has each row of the frame, if it goes by those and not by their labels."""
        index, own = getattr(given, "index", None), getattr(self._frame, "index", None)
        if has_label_column(given, wanted):
            return None
        if index is None or own is None:
            is_by_row = len(given) == len(self._frame) and not _has_index(given)
            return np.arange(len(given)) if is_by_row else None
        if wanted.labels is not None and self._goes_by_labels(given, wanted, what):
            return None
        if index.equals(own):
            return np.arange(len(given))
        return find_labels(own, index, noun="row", source=what)

    def _goes_by_labels(self, given: Any, wanted: Wanted, what: str) -> bool:
        """Whether the index of `given` has the wanted labels, rather than the frame's own index."""
        index, own, columns = given.index, self._frame.index, set(_columns_of(self._frame))
        if index.names != own.names and set(index.names) <= columns:
            return True
        if index.nlevels != own.nlevels or not (index.equals(own) or own.isin(index).all()):
            return True
        # Labels such as 2, 0, 1 can be taken for the numbers of the rows.
        if _has_row_numbers(given) and not set(_columns_of(given)) <= columns:
            labels = wanted.comparable_labels
            if set(labels) == set(map(str, index)) and labels != [*map(str, own)]:
                raise InputError(
                    f"the index of {what} may hold the {wanted.noun}s' labels or their positions; "
                    "name it like the column of labels, or give an array in the frame's order"
                )
        return False


def _columns_of(frame: Any) -> list[Any]:
    return list(frame.columns) if len(frame.shape) == 2 else [frame.name]


def has_label_column(given: Any, wanted: Wanted) -> bool:
    """Whether a frame without an index is a list, as in a file: labels, and then their values."""
    if len(given.shape) < 2 or given.shape[1] < 2 or _has_index(given):
        return False
    table, known = as_table(given), set(wanted.comparable_labels)
    for column in range(table.width):
        levels = table.coded(column).levels
        shared = len(known.intersection(map(comparable, levels)))
        names_rows = len(levels) >= table.height == table.counts[column, Kind.TEXT]
        if 2 * shared > len(known) or (shared and names_rows):
            return True
    return False


def _has_levels(frame: Any) -> bool:
    return hasattr(frame, "index") and frame.index.nlevels > 1


def _has_index(frame: Any) -> bool:
    """Whether it has a pandas index that counts as labels."""
    return hasattr(frame, "index") and "index" in as_table(frame[:1]).declared.values()


def _each_draw(frame: Any) -> list[Any]:
    if hasattr(frame, "partition_by"):
        return list(frame.partition_by(DRAW_AXIS, include_key=False))
    return [own.drop(columns=DRAW_AXIS) for _, own in frame.groupby(DRAW_AXIS, sort=False)]


def _has_row_numbers(frame: Any) -> bool:
    index = getattr(frame, "index", None)
    return index is not None and index.name is None and index.dtype.kind == "i"


def long_table_of(sums: Any, names: Sequence[str] | None, source: str) -> Table:
    """Labelled sums, with a column for each kind of label. `names` replace those columns' own."""
    if is_xarray(sums):
        table: MemoryTable = conversion.long_table(tensor_of_xarray(sums))
    elif isinstance(sums, Mapping):
        keys = zip(*(key if isinstance(key, tuple) else (key,) for key in sums), strict=True)
        parts: list[Part] = [Texts("", np.arange(len(sums)), [*map(comparable, k)]) for k in keys]
        table = MemoryTable(source, [*parts, Numbers([""], np.array([*sums.values()])[:, None])])
    elif not hasattr(sums, "index"):
        table = as_table(sums)
    elif len(sums.shape) == 1:
        table = as_table(sums.rename("").reset_index())
    elif any(sums.columns.names) and _has_index(sums):  # wide, as from crosstab or pivot
        return long_table_of(sums.unstack(list(range(sums.index.nlevels))), None, source)
    else:
        table = as_table(sums)
    table.name = source
    if names is not None and len(names) == table.width - 1:
        table.headings = [[*names, ""]]
    return table
