"""Work out a table's layout: its columns' roles, then its totals and shares, then any question."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from drcli import sets
from drcli.arrays import Array
from drcli.selection import Selection
from drcli.table import LARGEST_EXACT, Kind, Table, listed, shown
from drcli.tables import words
from drcli.tables.arithmetic import Arithmetic, LongShape, WideShape
from drcli.tables.axes import Key, as_axes, block
from drcli.tables.evidence import Equation
from drcli.tables.judging import find_roles
from drcli.tables.layout import Layout
from drcli.tables.ratios import Shares, column_shares, ratio_columns, row_shares
from drcli.tables.relations import Relations
from drcli.tables.roles import Doubt, Role, Roles
from drcli.tables.rounded import require_numbers
from drcli.tables.rows import Rows, relations_of
from drcli.tables.totals import TotalNames, across_columns, column_labels


class _Across(NamedTuple):
    columns: Array  # those that are rounded, and those that follow from them
    relations: Relations
    copied_parts: Array | None  # see Layout


def find_layout(table: Table, selection: Selection) -> Layout:
    """Raises QuestionError where a wrong guess would do harm."""
    with np.errstate(all="ignore"):
        return _Finder(find_roles(table, selection)).layout()


class _Finder:
    """Columns are given by their place in `numeric`, which has all that hold only numbers."""

    def __init__(self, roles: Roles) -> None:
        table, self.selection = roles.table, roles.selection
        self.roles, self.table, self.names = roles, table, TotalNames(table, self.selection.totals)
        if Role.DATA not in roles.of:
            roles.settle([])
        _require_data(table, roles.having(Role.DATA))
        is_clean = ~table.counts[:, [Kind.TEXT, Kind.NONFINITE]].any(axis=1)
        is_clean &= table.counts[:, Kind.INTEGER :].any(axis=1)
        is_copied = is_clean & np.isin(roles.of, (Role.OTHER, Role.KEPT))
        self.numeric = np.flatnonzero(is_copied | (roles.of == Role.DATA))
        self.values, self.is_ratio = table.numbers(self.numeric), ratio_columns(roles, self.numeric)
        self.is_heading = np.zeros(table.height, bool)  # a label alone heads a section
        if table.format and roles.labels and table.counts[self.numeric, Kind.BLANK].all():
            self.is_heading |= ~table.kinds(self.numeric).any(axis=1)
        self.rows = np.delete(
            np.arange(table.height), [*np.flatnonzero(self.is_heading), *roles.kept_rows]
        )
        if not len(self.rows):
            raise table.error("--keep leaves no row to round; name fewer")
        # A method that keeps no sums rounds each published total by itself.
        job = self.selection
        self.keeps_totals = job.keeps_sums or job.scaled or job.only or job.bare

    def _is_data(self) -> Array:
        return np.asarray(self.roles.of[self.numeric] == Role.DATA)

    def _read_rows(self, columns: Array) -> Rows:
        values = block(self.values, self.rows, columns)
        return Rows(self.roles, self.rows, self.is_heading, values, self.names)

    def layout(self) -> Layout:
        roles, numeric, every_row = self.roles, self.numeric, self.rows
        counts = np.flatnonzero(self._is_data() & ~self.is_ratio)
        of_rows, doubtful_rows = row_shares(roles, every_row, numeric[counts])
        if others := [*(share.column for share in of_rows), *doubtful_rows]:
            self.rows = sets.without(every_row, others)
        rows = self._read_rows(counts)
        values = block(self.values, self.rows, np.arange(len(numeric)))
        of_columns = column_shares(roles, numeric, self.rows, values, rows.relations, rows.axes)
        _doubt_other_values(roles, rows.keys)
        if not np.array_equal(rounded := np.flatnonzero(self._is_data()), counts):
            if not len(rounded):
                roles.settle(doubtful_rows)
            rows = self._read_rows(rounded)
        across = self._across([share.column for share in of_columns])
        roles.settle(doubtful_rows)
        self.names.require_used()
        if of_rows and not np.array_equal(across.columns, counts):
            of_rows = row_shares(roles, every_row, numeric[across.columns])[0]
        changing, following = set(across.columns.tolist()), []
        for share in of_columns:
            if not changing.isdisjoint(share.sources):
                changing.add(share.column)
                following.append(share)
        return self._assemble(rows, across, Shares(self.table, numeric, following, of_rows))

    def _assemble(self, rows: Rows, across: _Across, shares: Shares) -> Layout:
        columns = self.numeric[across.columns]
        stated = block(self.values, self.rows, across.columns)
        if across.copied_parts is not None:
            stated = stated - across.copied_parts
        down, long = rows.relations, rows.long
        if not self.keeps_totals:
            down, long = Relations.of(len(self.rows), []), long and long.plain()
        arithmetic, totals = Arithmetic(down, across.relations), across.relations.totals
        unit = min(float(self.selection.step), 1.0)
        if arithmetic and np.nanmax(np.abs(stated)) > LARGEST_EXACT * unit:
            raise self.table.error(
                "its numbers are too large for totals to be exact; use larger units or a larger "
                "step, or add --totals none"
            )
        labels = rows.labels, column_labels(self.table, columns)
        is_labelled = bool(self.roles.labels), bool(self.table.headings)
        needs_row_sums = self.selection.as_matrix or self.selection.scaled
        shape: WideShape | LongShape = WideShape(
            labels, is_labelled, rows.hierarchy, needs_row_sums
        )
        # A long table has one column to round, and so no room for a remainder beside it.
        if long and not (len(totals) and arithmetic.cells(stated)[:, totals].any()):
            shape = long
        return Layout(
            roles=self.roles,
            rows=self.rows,
            columns=columns,
            stated=stated,
            copied_parts=across.copied_parts,
            arithmetic=arithmetic,
            shape=shape,
            row_labels=rows.labels,
            shares=shares,
        )

    def _across(self, shares: Sequence[int]) -> _Across:
        """The totals and differences among the columns, other than the `shares`."""
        roles = self.roles
        searched = sets.without(np.flatnonzero(self._is_data() | ~self.is_ratio), shares)
        values, columns = block(self.values, self.rows, searched), self.numeric[searched]
        equations = across_columns(self.table, columns, values, self.names)
        is_rounded = roles.of[columns] == Role.DATA
        for total, parts, signs in equations if roles.doubts else ():
            if len(parts) > 1 and np.mean(values[:, parts] @ signs == values[:, total]) > 0.5:
                for term in (total, *parts):  # no code is a part of a sum
                    if is_rounded[term]:
                        roles.doubts.pop(int(columns[term]), None)
        if self.selection.scaled_alike == 1 or not self.keeps_totals:
            equations = [own for own in equations if not is_rounded[own.total]]
        is_changed, equations = _following(equations, is_rounded, roles.of[columns] == Role.KEPT)
        places, count = np.cumsum(is_changed) - 1, int(is_changed.sum())
        copied, among_changed = None, []
        for total, parts, signs in equations:
            changed = is_changed[parts]
            among_changed.append(
                Equation(int(places[total]), places[parts[changed]], signs[changed])
            )
            if not changed.all():
                copied = np.zeros((len(values), count)) if copied is None else copied
                copied[:, places[total]] = (
                    np.nan_to_num(values[:, parts[~changed]]) @ signs[~changed]
                )
        relations = relations_of(roles, count, among_changed)
        if copied is not None:
            relations.add_up(copied.T)
        return _Across(searched[is_changed], relations, copied)


def _require_data(table: Table, columns: Array) -> None:
    require_numbers(table, columns)
    if table.counts[columns, Kind.NONFINITE].any():
        cure = "that is not a finite number, so give it one or leave it blank"
        table.refuse(table.kinds(columns) == Kind.NONFINITE, columns, cure)
    if not table.counts[columns, Kind.INTEGER :].any():
        raise table.error("the chosen columns hold no numbers; name others with --columns")


def _doubt_other_values(roles: Roles, keys: Sequence[Key]) -> None:
    """Pairs with a count and a distance each are no matrix of two columns."""
    table, columns = roles.table, roles.having(Role.DATA).tolist()
    ends = [key for key in keys if words.names_end(key.name) or words.names_code(key.name)]
    if roles.selection.columns is not None or len(columns) < 2 or len(as_axes(ends)) != 2:
        return
    whole = [column for column in columns if not (table.column(column) % 1 > 0).any()]
    if whole and whole != columns:
        counts = [column for column in columns if words.names_value(table.names[column])] or whole
        beside = listed([table.title(column) for column in counts])
        for column in sorted(set(columns) - set(counts)):
            problem = f"{shown(table.title(column))} may be another kind of value than {beside}"
            roles.doubt(column, Doubt(problem, (Role.KEPT, Role.DATA)))


def _following(
    equations: Sequence[Equation], is_rounded: Array, is_kept: Array
) -> tuple[Array, list[Equation]]:
    """The columns that are rounded or follow from such, and the equations that concern them."""
    is_changed, found, waiting = is_rounded.copy(), [], list(equations)
    while waiting:
        rest = []
        for equation in waiting:
            copied = equation.parts[~is_changed[equation.parts]]
            if is_changed[equation.total] and len(copied) == 1 and len(equation.parts) > 1:
                equation = equation.solved_for(int(copied[0]))
            elif len(copied) == len(equation.parts) or (len(copied) and is_changed[equation.total]):
                rest.append(equation)
                continue
            if not is_kept[equation.total]:
                is_changed[equation.total] = True
                found.append(equation)
        waiting = rest if len(rest) < len(waiting) else []
    return is_changed, found
