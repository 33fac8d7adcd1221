"""Which columns and rows of a table are shares, and their new values."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from drcli.arrays import Array
from drcli.table import NO_COLUMNS, ColumnChange, Table, shown
from drcli.tables import words
from drcli.tables.axes import Axis, RowLabels, block
from drcli.tables.relations import Relations
from drcli.tables.roles import NOT_RECOMPUTED, SAMPLED_ROWS, Doubt, Role, Roles
from drcli.tables.shares import Share, ShareFinder, row_maps
from drcli.tables.totals import TotalNames, across_columns

_MAX_UNNAMED = 16  # suspects; a table with more is a plain matrix
_PLAIN_NAMES = ("%", "percent", "mean", "average")  # of rows that can be nothing else


@dataclass(frozen=True)
class Shares:
    """Shares of columns refer to places in `numeric`, and shares of rows to the table's rows."""

    table: Table
    numeric: Array
    of_columns: Sequence[Share]
    of_rows: Sequence[Share]

    def __bool__(self) -> bool:
        return bool(self.of_columns or self.of_rows)

    @property
    def columns(self) -> Array:
        return np.sort(self.numeric[[share.column for share in self.of_columns]])

    @property
    def rows(self) -> Array:
        return np.array([share.column for share in self.of_rows], int)

    def changes(self, rows: Array, columns: Array, new: Array) -> list[ColumnChange]:
        """From the `new` values of the data, which is the table's `rows` × `columns`."""
        table, old = self.table, self.table.numbers(self.numeric)
        own, changes = np.searchsorted(self.numeric, columns), []
        before = old[rows]
        after = before.copy()
        after[:, own] = new = np.where(np.isnan(before[:, own]), np.nan, new)
        for share in self.of_columns:
            values, where = np.full((table.height, 1), np.nan), np.zeros((table.height, 1), bool)
            values[rows, 0] = after[:, share.column] = share.recomputed(before, after)
            where[rows] = where[self.rows] = True  # a share of a share is left blank
            where &= ~np.isnan(old[:, [share.column]])
            changes.append(self._change(self.numeric[[share.column]], values, where))
        if self.of_rows:
            before, after = old[:, own].T, old[:, own].T.copy()
            after[:, rows] = new.T
            for share in self.of_rows:
                after[:, share.column] = share.recomputed(before, after)
            where = np.isin(np.arange(table.height), self.rows)[:, None] & ~np.isnan(before.T)
            changes.append(self._change(columns, after.T, where))
        return changes

    def _change(self, columns: Array, values: Array, where: Array) -> ColumnChange:
        """A share keeps the decimals that it had."""
        decimals = self.table.decimals(columns)[where]
        values = np.round(values, int(decimals.max(initial=0))) + 0.0
        return ColumnChange(columns, values, int(decimals.min()) if len(decimals) else 0, where)


def ratio_columns(roles: Roles, numeric: Array) -> Array:
    """Those named or marked as shares, if they stand beside counts and were not asked for."""
    table, is_data = roles.table, roles.of[numeric] == Role.DATA
    is_ratio = words.which(words.names_ratio, [table.names[own] for own in numeric.tolist()])
    if table.may_have_units:
        is_ratio |= [table.unit(column) == "%" for column in numeric.tolist()]
    if roles.selection.columns is not None:
        return np.asarray(is_ratio & ~is_data)
    return np.asarray(is_ratio & (is_data & ~is_ratio).any())


def column_shares(
    roles: Roles, numeric: Array, rows: Array, values: Array, down: Relations, axes: Sequence[Axis]
) -> list[Share]:
    """Those that can be recomputed cease to be data. Those that cannot are put in doubt."""
    table, selection, is_ratio = roles.table, roles.selection, ratio_columns(roles, numeric)
    names, few = [table.names[column] for column in numeric.tolist()], values[:256]
    is_open = roles.of[numeric] == (Role.DATA if selection.columns is None else Role.OTHER)
    is_whole = np.count_nonzero(few % 1 > 0, axis=0) == 0
    largest = np.nan_to_num(np.abs(few)).max(axis=0)
    is_average = words.which(words.names_average, names)
    is_difference = words.which(words.names_difference, names)
    is_named = is_ratio | is_average | is_difference
    is_small = (largest <= 100) & (largest.max() > 100)
    is_running = (np.diff(few, axis=0) >= 0).all(axis=0) & (len(few) > 3)
    is_unnamed = is_open & ~is_named & (~is_whole | is_small | is_running)
    is_unnamed &= np.count_nonzero(is_unnamed) <= _MAX_UNNAMED // (1 if is_whole.any() else 2)
    suspects = np.flatnonzero(is_unnamed | (is_open & is_named))
    if not len(suspects) or len(numeric) < 2:
        return []
    is_solid = ~is_named & (is_whole | ~is_whole[~is_named].any())
    # It takes a pass over a long table to look at other rows, so something must suggest it.
    is_worth = (
        len(rows) <= SAMPLED_ROWS or is_named.any() or (abs(few[:, suspects]).sum(0) < 10).any()
    )
    maps = row_maps(down, axes) if is_worth else ((), ())
    finder = ShareFinder(values, np.flatnonzero(~is_ratio), np.flatnonzero(is_solid), maps)
    decimals = table.take(rows[finder.rows]).decimals(numeric[suspects])
    is_count = is_whole & ~is_named & (largest > 1)
    is_fraction = (largest <= 1) & bool(table.headings) & (selection.step >= 1)
    is_fraction &= (is_whole | is_named | is_fraction).all()
    # Beside a rate, decimals of its size are its limits, its error or its change.
    is_companion = is_ratio.any() & (largest <= 2 * largest[is_ratio].max(initial=50))
    is_rate = is_ratio | (is_count.any() & ~is_whole & (is_average | is_fraction | is_companion))
    unexplained = []
    # Differences go first, since a share may be one of a difference, and unnamed columns last.
    for place in np.lexsort((~is_named[suspects], ~is_difference[suspects] | is_ratio[suspects])):
        at, column = int(suspects[place]), int(numeric[suspects[place]])
        is_likely = bool(is_small[at] and not is_whole[at] and is_count.any() and len(few) > 2)
        if finder.explain(at, decimals[:, place], is_named=bool(is_named[at]), is_likely=is_likely):
            roles.of[column] = Role.OTHER
            roles.doubts.pop(column, None)
        elif is_rate[at] and selection.columns is None:
            unexplained.append(at)
    sources = {source for share in finder.found for source in share.sources}
    for at in unexplained:
        if is_ratio[at] or at not in sources:
            problem = f"{shown(table.title(numeric[at]))} {NOT_RECOMPUTED}"
            is_meant = _are_shares_meant(roles, few[:, is_open & ~is_rate], few[:, at])
            order = (Role.DATA, Role.KEPT) if is_meant else (Role.KEPT, Role.DATA)
            roles.doubt(int(numeric[at]), Doubt(problem, order))
    return finder.found


def _are_shares_meant(roles: Roles, counts: Array, shares: Array) -> bool:
    """A step that would move no count, and is finer than the shares, must be meant for them."""
    step = float(roles.selection.step)
    would_move = (shares % step > 0) & (shares > 2 * step)
    return bool(step <= 1 and not (counts % 1 > 0).any() and would_move.any())


def row_shares(roles: Roles, rows: Array, columns: Array) -> tuple[list[Share], list[int]]:
    """Among `rows`, the shares and averages that can be recomputed, and the shares that cannot."""
    table = roles.table
    if not roles.labels or not 1 < len(rows) <= SAMPLED_ROWS:
        return [], []
    labels = RowLabels(table, roles.labels, rows)[:]
    is_percent = np.zeros(len(rows), bool)
    if table.may_have_units:
        is_percent[:] = [table.unit(int(columns[0]), row) == "%" for row in rows.tolist()]
    is_percent &= not is_percent.all()
    is_ratio = is_percent | words.which(words.names_ratio, labels)
    is_named = is_ratio | words.which(words.names_average, labels)
    if is_named.all() or not is_named.any():
        return [], []
    values, counts = table.numbers(columns), rows[~is_named]
    is_fractional = np.count_nonzero(values % 1 > 0, axis=1) > 0
    is_rate = is_percent | (is_fractional[rows] & ~is_fractional[counts].any())
    equations = across_columns(table, columns, values[counts], TotalNames(table, None))
    maps = row_maps(Relations.of(len(columns), equations), [])
    finder = ShareFinder(values.T, counts, counts, maps)
    decimals, doubtful = block(table.decimals(columns), rows, finder.rows), []
    may_ask = (roles.selection.keep or "").lower() != NO_COLUMNS
    for at in np.flatnonzero(is_named).tolist():
        is_sure = bool(is_rate[at]) or labels[at].lower() in _PLAIN_NAMES
        is_explained = finder.explain(int(rows[at]), decimals[at], is_named=is_sure)
        if may_ask and is_ratio[at] and is_rate[at] and not is_explained:
            doubtful.append(int(rows[at]))
    roles.are_rows_data = _are_shares_meant(roles, values[counts], values[doubtful])
    return finder.found, doubtful
