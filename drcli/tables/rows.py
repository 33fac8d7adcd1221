"""What a table's labels make of its rows: a matrix's rows, or the entries of a long table."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from drcli.arrays import Array
from drcli.table import Table
from drcli.tables import words
from drcli.tables.arithmetic import LongShape
from drcli.tables.axes import Axis, Key, RowLabels, as_axes, count_distinct, read_keys
from drcli.tables.evidence import Equation
from drcli.tables.relations import Relations
from drcli.tables.roles import SAMPLED_ROWS, Role, Roles
from drcli.tables.totals import TotalNames, along_axis, among_labels, crossing_axes


def relations_of(roles: Roles, count: int, equations: Sequence[Equation]) -> Relations:
    """Scaling negates nothing, and cannot keep two breakdowns of one total."""
    relations = Relations.of(count, equations)
    if not (roles.selection.scaled and relations):
        return relations
    if relations.identities:
        leaves = (relations.identity_matrix() @ relations.under)[:, relations.heights == 0]
        if leaves.data.any():
            raise roles.table.error(
                "the table counts the same things in two ways, and only one can be scaled; "
                "choose it with --columns or --rows, or add --totals none"
            )
    return replace(relations, identities=(), may_negate=False)


class Rows:
    """`values` are those of the data on these `rows`. `is_heading` marks those of sections."""

    def __init__(
        self, roles: Roles, rows: Array, is_heading: Array, values: Array, names: TotalNames
    ) -> None:
        self._roles, self._rows, self._is_heading = roles, rows, is_heading
        self._values, self._names = values, names
        self._is_single = values.shape[1] == 1
        first = roles.having(Role.DATA)[0]
        self._leading = [column for column in roles.labels if column < first]
        self.keys, self.labels = self._keys(), self._labels()
        self.axes = self._long_axes() if self._is_single else []
        self.long: LongShape | None = None
        is_nested = len(self.axes) == 2 and not roles.selection.as_matrix
        is_nested = is_nested and len(as_axes([k for axis in self.axes for k in axis.keys])) == 1
        if self.axes and not is_nested and (found := self._as_long()):
            self.relations, self.long = found
            return
        crossing = crossing_axes(self.keys, self._sections())
        self.relations = relations_of(roles, len(rows), self._equations(crossing))
        # Regions and their districts are a graph too, unless subtotals show them to be a list.
        if is_nested and not self.relations:
            self.long = LongShape(self.axes, []).plain()
        else:
            self.axes = crossing

    @property
    def _table(self) -> Table:
        return self._roles.table

    @property
    def hierarchy(self) -> Axis | None:
        """Of a list with three or more labels that nest."""
        is_list = self._is_single and len(self.keys) > 2 and len(self.axes) == 1
        return self.axes[0] if is_list else None

    def _tells_apart(self, column: int) -> bool:
        """Judged by the first rows."""
        starts = self._rows[:64], self._rows[:2048]
        return all(len(set(self._table.texts(column, few))) == len(few) for few in starts)

    def _labels(self) -> RowLabels:
        """By the first column that tells the rows apart, or else by all before the data."""
        table, columns = self._table, self._roles.labels
        if len(columns) > 1 and self._roles.index is None:
            columns = self._leading or columns
            for column in sorted(columns, key=lambda column: not table.names[column]):
                if self._tells_apart(column):
                    return RowLabels(table, [column], self._rows)
        return RowLabels(table, columns, self._rows)

    def _keys(self) -> list[Key]:
        """The columns of labels that may be axes."""
        table, columns, rows = self._table, self._roles.labels, self._rows
        needed = 2 if self._is_single else 1
        if self._roles.index is None and len(self._leading) >= needed:
            columns = self._leading
        # A large matrix's own row labels are not worth reading.
        may_be_long = self._is_single and len(columns) > 1
        if len(rows) > SAMPLED_ROWS and not may_be_long and any(map(self._tells_apart, columns)):
            return []
        keys = read_keys(table, columns, rows if len(rows) < table.height else None)
        # pandas numbers the rows under an empty corner.
        if len(keys) > 2 and table.headings and not table.names[columns[0]]:
            return keys[1:] if len(keys[0].levels) == len(rows) else keys
        return keys

    def _sections(self) -> Key | None:
        """Blocks of rows that headings or blank lines set apart."""
        table, rows = self._table, self._rows
        if not self.keys or len(rows) > 5 * SAMPLED_ROWS:
            return None
        lines = np.array([table.row_number(row) for row in rows.tolist()])
        follows_heading = self._is_heading[np.maximum(rows - 1, 0)]
        opens = follows_heading | (np.diff(lines, prepend=-1) > np.diff(rows, prepend=-1))
        opens[0] = True
        names = RowLabels(table, self._roles.labels, np.maximum(rows[opens] - 1, 0))
        levels = [
            name if own else "" for name, own in zip(names, follows_heading[opens], strict=True)
        ]
        return Key("section", np.cumsum(opens) - 1, levels)

    def _long_axes(self) -> list[Axis]:
        """The axes of a table with one column of data, or none if it is a list."""
        keys, height = self.keys, len(self._rows)
        if len(keys) < 2:
            return []
        ends = [key for key in keys if words.names_end(key.name)]
        is_told = self._roles.index is not None or not self._table.headings
        if len(keys) == 2 and (is_told or len(ends) == 2):
            return [Axis.of([key]) for key in keys]
        if is_told and self._roles.selection.as_matrix:
            return [Axis.of(keys[:-1]), Axis.of(keys[-1:])]
        varied = [key for key in keys if key.codes.any() or key in ends]
        if len(axes := as_axes(varied)) > 1:
            return axes
        # A column that numbers the rows determines all the others, and is no axis.
        repeated = as_axes([key for key in varied if len(key.levels) < height])
        if len(repeated) > 1 and count_distinct([axis.codes for axis in repeated]) == height:
            return repeated
        if len(ends) == 2 or (len(varied) == 2 and len(varied[0].levels) < len(varied[1].levels)):
            return [Axis.of([key]) for key in (ends if len(ends) == 2 else varied)]
        return []

    def _equations(self, crossing: Sequence[Axis]) -> list[Equation]:
        """Among the rows of a matrix."""
        roles, names = self._roles, self._names
        namings = names.placed("row", self._rows)
        if roles.labels:
            every = RowLabels(roles.table, roles.labels, self._rows)
            namings = np.maximum(namings, names.of(every, self._values[:, 0]))
        if roles.selection.scaled_alike == 0:  # then a total row is scaled like the others
            return []
        return along_axis(self._values, self.labels, namings, crossing, names)

    def _as_long(self) -> tuple[Relations, LongShape] | None:
        """None if the labels do not place the totals: two have the same, or most have no parts."""
        axes, selection = self.axes, self._roles.selection
        found = among_labels(self._values, axes, self._names)
        if selection.scaled_alike is not None:
            for equations in found[-1:] if selection.scaled_alike else found[:-1]:
                equations.clear()
        pairs = zip(axes, found, strict=True)
        among = [relations_of(self._roles, axis.count, own) for axis, own in pairs]
        down = Relations.crossed([axis.codes for axis in axes], among)
        if len(totals := down.totals):
            are_distinct = count_distinct([axis.codes[totals] for axis in axes]) == len(totals)
            if not are_distinct or np.median(np.diff(down.under.indptr)[totals]) < 2:
                return None
        if selection.as_matrix and len(axes) > 2:
            rows = Axis.joining(axes[:-1])
            joint = Relations.crossed([axis.codes[rows.firsts] for axis in axes[:-1]], among[:-1])
            axes, among = [rows, axes[-1]], [joint, among[-1]]
        return down, LongShape(axes, among)
