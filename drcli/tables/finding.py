"""Work out a table's layout: its columns' roles, then its totals and shares, then any question."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from drcli.arrays import Array
from drcli.selection import Selection
from drcli.table import Kind, Table, listed, shown
from drcli.tables import words
from drcli.tables.arithmetic import Arithmetic, LongShape, WideShape, block
from drcli.tables.axes import (
    Axis,
    Key,
    KeyLabels,
    Labels,
    RowLabels,
    as_axes,
    count_distinct,
    read_keys,
)
from drcli.tables.evidence import Equation
from drcli.tables.layout import Layout
from drcli.tables.relations import Relations
from drcli.tables.roles import NOT_RECOMPUTED, SAMPLED_ROWS, Doubt, Role, Roles, find_roles
from drcli.tables.shares import Share, ShareFinder
from drcli.tables.totals import TotalNames, along_axis, among_labels, crossing_axes, heading_keys

_MAX_UNNAMED_SHARES = 64


def find_layout(table: Table, selection: Selection) -> Layout:
    """Raises QuestionError where a wrong guess would do harm."""
    with np.errstate(all="ignore"):
        return _Finder(find_roles(table, selection)).layout()


class _Finder:
    def __init__(self, roles: Roles) -> None:
        self.roles, self.table, self.selection = roles, roles.table, roles.selection
        table = self.table
        self.names = TotalNames(table, self.selection.totals)
        is_clean = ~table.counts[:, [Kind.TEXT, Kind.NONFINITE]].any(axis=1)
        is_clean &= table.counts[:, Kind.INTEGER :].any(axis=1)
        self.numeric = np.union1d(
            roles.having(Role.DATA), np.flatnonzero(is_clean & np.isin(roles.of, _COPIED))
        )
        self.values = table.numbers(self.numeric)
        self.is_ratio = self._ratio_columns()
        # A label alone heads a section.
        self.is_heading = np.zeros(table.height, bool)
        if table.format and roles.labels and table.counts[self.numeric, Kind.BLANK].all():
            self.is_heading = ~table.kinds(self.numeric).any(axis=1)
        is_data = ~self.is_heading
        is_data[roles.kept_rows] = False
        self.rows = np.flatnonzero(is_data)

    def _having(self, *roles: Role) -> Array:
        return np.isin(self.roles.of[self.numeric], roles)

    def layout(self) -> Layout:
        roles = self.roles
        if Role.DATA not in roles.of:
            roles.settle([])
        self._require_numbers(roles.having(Role.DATA))
        counts = np.flatnonzero(self._having(Role.DATA) & ~self.is_ratio)
        row_shares, doubtful_rows = self._row_shares(counts)
        if others := [*(share.column for share in row_shares), *doubtful_rows]:
            self.rows = np.setdiff1d(self.rows, others)
        self.keys, self.labels = self._keys(counts), self._row_labels()
        down, axes, shape = self._down(counts)
        shares = self._column_shares(down, axes)
        self._doubt_other_values(counts)
        rounded = np.setdiff1d(np.flatnonzero(self._having(Role.DATA)), [s.column for s in shares])
        if not len(rounded):
            roles.settle(doubtful_rows)
        if not np.array_equal(rounded, counts):
            self.keys = self._keys(rounded)
            down, axes, shape = self._down(rounded)
        columns, across, copied_parts = self._across(rounded, [s.column for s in shares])
        roles.settle(doubtful_rows)
        self.names.require_used()
        if row_shares and not np.array_equal(columns, counts):
            row_shares = self._row_shares(columns)[0]
        stated = block(self.values, self.rows, columns)
        if copied_parts is not None:
            stated = stated - copied_parts
        if not self._keeps_totals():
            down, shape = Relations.of(len(self.rows), []), shape and shape.plain()
        arithmetic = Arithmetic(down, across)
        if isinstance(shape, LongShape) and across:
            shape = None if arithmetic.cells(stated)[:, across.totals].any() else shape
        if not isinstance(shape, LongShape):
            labels = self.labels, self._column_labels(self.numeric[columns])
            is_labelled = bool(roles.labels), bool(self.table.headings)
            shape = WideShape(labels, is_labelled, shape.axis if shape else None)
        live = set(columns.tolist())
        shares = [s for s in shares if not live.isdisjoint((*s.top.columns, *s.base.columns))]
        return Layout(
            roles=roles,
            rows=self.rows,
            columns=self.numeric[columns],
            stated=stated,
            arithmetic=arithmetic,
            shape=shape,
            row_labels=self.labels,
            copied_parts=copied_parts,
            numeric=self.numeric,
            column_shares=shares,
            row_shares=row_shares,
        )

    def _keeps_totals(self) -> bool:
        """A method that keeps no sums rounds each published total by itself."""
        selection = self.selection
        return selection.keeps_sums or selection.scaled or selection.only or selection.bare

    def _require_numbers(self, columns: Array) -> None:
        table = self.table
        for kind, cure in (
            (Kind.TEXT, "give it a number, or a mark such as - for none"),
            (Kind.NONFINITE, "that is not a finite number, so give it one or leave it blank"),
        ):
            if table.counts[columns, kind].any():
                table.refuse(table.kinds(columns) == kind, columns, cure)
        table.require_exact(columns)
        if not table.counts[columns, Kind.INTEGER :].any():
            raise table.error("the chosen columns hold no numbers; name others with --columns")

    # Labels

    def _row_labels(self) -> RowLabels:
        """By the first column that tells the rows apart, or else by all before the data."""
        table, columns = self.table, self.roles.labels
        if len(columns) > 1 and self.roles.index is None:
            columns = self._leading() or columns
            few = self.rows[:SAMPLED_ROWS]
            for column in sorted(columns, key=lambda column: not table.names[column]):
                if len(set(table.texts(column, few))) == len(few):
                    return RowLabels(table, [column], self.rows)
        return RowLabels(table, columns, self.rows)

    def _column_labels(self, columns: Array) -> Labels:
        keys = heading_keys(self.table, columns)
        if not keys:
            keys = [Key("column", np.arange(len(columns)), [str(c + 1) for c in columns.tolist()])]
        return KeyLabels(keys, np.arange(len(columns)))

    def _leading(self) -> list[int]:
        first = self.roles.having(Role.DATA)[0]
        return [column for column in self.roles.labels if column < first]

    def _keys(self, data: Array) -> list[Key]:
        """The columns of labels that may be axes. A plain matrix's are not worth reading."""
        table, columns = self.table, self.roles.labels
        if self.roles.index is None:
            leading = self._leading()
            columns = leading if len(leading) >= (2 if len(data) == 1 else 1) else columns
        if len(columns) == 1 and table.height > SAMPLED_ROWS:
            few = table.texts(columns[0], self.rows[:2000])
            columns = [] if len(set(few)) == len(few) else columns
        keys = read_keys(table, columns, self.rows if len(self.rows) < table.height else None)
        # pandas numbers the rows under an empty corner.
        if len(keys) > 2 and table.headings and not table.names[columns[0]]:
            return keys[1:] if len(keys[0].levels) == len(self.rows) else keys
        return keys

    def _sections(self) -> Key | None:
        """Blocks of rows that headings or blank lines set apart."""
        table, rows = self.table, self.rows
        if not self.keys or len(rows) > 5 * SAMPLED_ROWS:
            return None
        lines = np.array([table.row_number(row) for row in rows.tolist()])
        follows_heading = self.is_heading[np.maximum(rows - 1, 0)]
        opens = follows_heading | (np.diff(lines, prepend=-1) > np.diff(rows, prepend=-1))
        opens[0] = True
        names = RowLabels(table, self.roles.labels, np.maximum(rows[opens] - 1, 0))
        levels = [
            name if own else "" for name, own in zip(names, follows_heading[opens], strict=True)
        ]
        return Key("section", np.cumsum(opens) - 1, levels)

    def _long_axes(self) -> list[Axis]:
        """The axes of a table with one column of data, or none if it is a list."""
        keys, height = self.keys, len(self.rows)
        if len(keys) < 2:
            return []
        ends = [key for key in keys if words.names_end(key.name)]
        is_told = self.roles.index is not None or not self.table.headings
        if len(keys) == 2 and (is_told or len(ends) == 2):
            return [Axis.of([key]) for key in keys]
        if is_told and self.selection.as_matrix:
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

    # Totals

    def _down(self, data: Array) -> tuple[Relations, list[Axis], WideShape | LongShape | None]:
        """The rows' relations, the axes of their labels, and a long table's shape."""
        values, count = block(self.values, self.rows, data), len(self.rows)
        axes = self._long_axes() if len(data) == 1 else []
        is_nested = len(axes) == 2 and not self.selection.as_matrix
        is_nested = is_nested and len(as_axes([key for axis in axes for key in axis.keys])) == 1
        if axes and not is_nested and (long := self._long(values, axes)):
            return long[0], axes, long[1]
        crossing = crossing_axes(self.keys, self._sections())
        labels = RowLabels(self.table, self.roles.labels, self.rows)
        namings = self.names.placed("row", self.rows)
        if self.roles.labels:
            namings = np.maximum(namings, self.names.of(labels, values[:, 0]))
        equations = []
        if self.selection.scaled_alike != 0:
            equations = along_axis(values, self.labels, namings, crossing, self.names)
        if is_nested and not equations:
            plain = LongShape(axes, []).plain()
            return Relations.of(count, []), axes, plain
        is_list = len(data) == 1 and len(self.keys) > 2 and len(crossing) == 1
        shape = WideShape((labels, labels), (True, True), crossing[0]) if is_list else None
        return self._relations(count, equations), crossing, shape

    def _long(self, values: Array, axes: list[Axis]) -> tuple[Relations, LongShape] | None:
        """None if the labels do not place the totals: two have the same, or most have no parts."""
        found = among_labels(values, axes, self.names)
        if (alike := self.selection.scaled_alike) is not None:
            found = [
                [] if (at == len(axes) - 1) == bool(alike) else own for at, own in enumerate(found)
            ]
        among = [self._relations(axis.count, own) for axis, own in zip(axes, found, strict=True)]
        down = Relations.crossed([axis.codes for axis in axes], among) if not any(among) else None
        if down is None:
            is_total = np.any(
                [own.heights[a.codes] > 0 for a, own in zip(axes, among, strict=True)], 0
            )
            if count_distinct([axis.codes[is_total] for axis in axes]) < is_total.sum():
                return None
            down = Relations.crossed([axis.codes for axis in axes], among)
        if down and 2 * np.count_nonzero(np.diff(down.under.indptr)[down.totals] > 1) < len(down.totals):
            return None
        if self.selection.as_matrix and len(axes) > 2:
            rows = Axis.joining(axes[:-1])
            joint = Relations.crossed([axis.codes[rows.firsts] for axis in axes[:-1]], among[:-1])
            axes, among = [rows, axes[-1]], [joint, among[-1]]
        return down, LongShape(axes, among)

    def _relations(self, count: int, equations: Sequence[Equation]) -> Relations:
        relations = Relations.of(count, equations)
        if not (self.selection.scaled and relations.identities):
            return relations
        leaves = (relations.identity_matrix() @ relations.under)[:, relations.heights == 0]
        if np.abs(leaves.data).any():
            raise self.table.error(
                "the table counts the same things in two ways, and only one can be scaled; "
                "choose it with --columns or --rows, or add --totals none"
            )
        return replace(relations, identities=())

    def _across(self, rounded: Array, shares: list[int]) -> tuple[Array, Relations, Array | None]:
        """The rounded columns with those that follow from them, and what totals hold of others."""
        searched = np.flatnonzero(self._having(Role.DATA) | ~self.is_ratio)
        searched = np.setdiff1d(searched, shares)
        values, columns = block(self.values, self.rows, searched), self.numeric[searched]
        labels, equations = self._column_labels(columns), []
        if self.selection.scaled_alike != 1:
            namings = self.names.placed("column", columns)
            if self.table.headings:
                namings = np.maximum(namings, self.names.of(labels, values[0]))
            keys = heading_keys(self.table, columns)
            axes = crossing_axes(keys) if keys else []
            equations = along_axis(values.T, labels, namings, axes, self.names)
        is_rounded = np.isin(searched, rounded)
        for total, parts, signs in equations if self.roles.doubts else ():
            # No code is a part of a sum.
            if len(parts) > 1 and np.mean(values[:, parts] @ signs == values[:, total]) > 0.5:
                for term in (total, *parts.tolist()):
                    if is_rounded[term]:
                        self.roles.doubts.pop(int(columns[term]), None)
        if not self._keeps_totals():
            equations = [own for own in equations if not is_rounded[own.total]]
        is_live, equations = _following(equations, is_rounded, self.roles.of[columns] == Role.KEPT)
        places, copied, own_equations = np.cumsum(is_live) - 1, None, []
        for total, parts, signs in equations:
            live = is_live[parts]
            own_equations.append(Equation(int(places[total]), places[parts[live]], signs[live]))
            if not live.all():
                copied = np.zeros((len(values), is_live.sum())) if copied is None else copied
                copied[:, places[total]] = np.nan_to_num(values[:, parts[~live]]) @ signs[~live]
        across = self._relations(int(is_live.sum()), own_equations)
        if copied is not None:
            across.add_up(copied.T)
        return searched[is_live], across, copied

    # Shares

    def _ratio_columns(self) -> Array:
        """Those named or marked as shares, if they stand beside counts and were not asked for."""
        table, columns = self.table, self.numeric.tolist()
        is_ratio = words.which(words.names_ratio, [table.names[column] for column in columns])
        is_ratio |= np.array([table.unit(column) == "%" for column in columns], bool)
        if self.selection.columns is not None:
            return np.asarray(is_ratio & ~self._having(Role.DATA))
        return np.asarray(is_ratio & (~is_ratio & self._having(Role.DATA)).any())

    def _column_shares(self, down: Relations, axes: Sequence[Axis]) -> list[Share]:
        table, is_ratio = self.table, self.is_ratio
        names = [table.names[column] for column in self.numeric.tolist()]
        is_open = self._having(Role.OTHER if self.selection.columns else Role.DATA)
        few = self.values[self.rows[:256]]
        is_whole = ~(few % 1 > 0).any(axis=0)
        is_average = words.which(words.names_average, names)
        is_named = is_ratio | is_average | words.which(words.names_difference, names)
        is_unnamed = ~is_whole & ~is_named & is_open
        if np.count_nonzero(is_unnamed) > (_MAX_UNNAMED_SHARES if is_whole.any() else 8):
            is_unnamed[:] = False
        suspects = np.flatnonzero(is_open & (is_named | is_unnamed))
        if not len(suspects) or len(self.numeric) < 2:
            return []
        solid = np.flatnonzero(~is_named & (is_whole | ~is_whole[~is_named].any()))
        values = block(self.values, self.rows, np.arange(len(self.numeric)))
        finder = ShareFinder(values, np.flatnonzero(~is_ratio), solid, down, axes)
        has_counts = bool((is_whole & ~is_named & self._having(Role.DATA)).any())
        is_small = ~(np.abs(few) > 1).any(axis=0)
        are_fractions = has_counts and table.headings and self.selection.step >= 1
        are_fractions = (
            are_fractions and (is_whole | is_named | is_small).all() and not is_small[solid].all()
        )
        for at in sorted(suspects.tolist(), key=lambda at: not is_ratio[at]):
            column, is_sure = int(self.numeric[at]), is_ratio[at] or is_average[at]
            if finder.explain(at, table.decimals([column])[self.rows, 0], is_named=bool(is_sure)):
                self.roles.of[column] = Role.OTHER
                self.roles.doubts.pop(column, None)
            elif self.selection.columns is None:
                is_rate = (
                    has_counts
                    and not is_whole[at]
                    and (is_average[at] or are_fractions and is_small[at])
                )
                if is_ratio[at] or is_rate:
                    problem = f"{shown(table.title(column))} {NOT_RECOMPUTED}"
                    self.roles.doubt(column, Doubt(problem, (Role.KEPT, Role.DATA)))
        return finder.found

    def _row_shares(self, columns: Array) -> tuple[list[Share], list[int]]:
        """Rows of shares or averages among rows of counts, and those that cannot be recomputed."""
        table, every = self.table, np.arange(self.table.height)
        if not self.roles.labels or not 1 < table.height <= SAMPLED_ROWS:
            return [], []
        labels = RowLabels(table, self.roles.labels, every)[:]
        is_ratio = words.which(words.names_ratio, labels)
        is_named = is_ratio | words.which(words.names_average, labels)
        values = block(self.values, every, columns)
        first = int(self.numeric[columns[0]])
        is_fractional = (values % 1 > 0).any(axis=1)
        is_percent = np.array([table.unit(first, row) == "%" for row in every.tolist()])
        is_percent &= ~is_percent.all()
        is_named |= is_percent
        is_named[self.roles.kept_rows] = False
        is_named &= ~self.is_heading
        counts = self.rows[~is_named[self.rows]]
        if not is_named.any() or not len(counts):
            return [], []
        names = TotalNames(table, None)
        namings = names.of(self._column_labels(self.numeric[columns]), values[0])
        across = along_axis(values[counts].T, self._column_labels(columns), namings, [], names)
        finder = ShareFinder(values.T, counts, counts, Relations.of(len(columns), across), [])
        decimals, doubtful = table.decimals(self.numeric[columns]), []
        may_ask = (self.selection.keep or "").lower() != "none"
        for row in np.flatnonzero(is_named).tolist():
            is_rate = is_percent[row] or (is_fractional[row] and not is_fractional[counts].any())
            is_sure = bool(
                is_rate or labels[row].strip().lower() in ("%", "percent", "mean", "average")
            )
            if not finder.explain(row, decimals[row], is_named=is_sure) and is_rate and may_ask:
                doubtful += [row] if is_ratio[row] or is_percent[row] else []
        return finder.found, doubtful

    def _doubt_other_values(self, data: Array) -> None:
        """Pairs with a count and a distance each are no matrix of two columns."""
        roles, table = self.roles, self.table
        columns = np.intersect1d(self.numeric[data], roles.having(Role.DATA)).tolist()
        ends = [key for key in self.keys if words.names_end(key.name) or words.names_code(key.name)]
        if self.selection.columns is not None or len(columns) < 2 or len(as_axes(ends)) != 2:
            return
        counts = [column for column in columns if not (table.column(column) % 1 > 0).any()]
        if counts and counts != columns:
            counts = [own for own in columns if words.names_value(table.names[own])] or counts
            for column in sorted(set(columns) - set(counts)):
                beside = listed([table.title(own) for own in counts])
                problem = f"{shown(table.title(column))} may be another kind of value than {beside}"
                roles.doubt(column, Doubt(problem, (Role.KEPT, Role.DATA)))


_COPIED = (Role.OTHER, Role.KEPT)


def _following(
    equations: Sequence[Equation], is_rounded: Array, is_kept: Array
) -> tuple[Array, list[Equation]]:
    """The columns that are rounded or follow from such, and the equations that concern them."""
    if is_rounded.all():
        return is_rounded, list(equations)
    is_live, found = is_rounded.copy(), []
    waiting = list(equations)
    while waiting:
        rest = []
        for equation in waiting:
            total, copied = equation.total, equation.parts[~is_live[equation.parts]]
            if is_live[total] and len(copied) == 1 and len(equation.parts) > 1:
                equation, total = equation.solved_for(int(copied[0])), int(copied[0])
            elif is_live[total] and len(copied) or len(copied) == len(equation.parts):
                rest.append(equation)
                continue
            if not is_kept[total]:
                is_live[total] = True
                found.append(equation)
        waiting = rest if len(rest) < len(waiting) else []
    return is_live, found
