"""A table's layout: what is rounded, and how the rest follows from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from drcli.arrays import Array, Coordinates, Values
from drcli.selection import Selection
from drcli.table import MAX_DECIMALS, Change, Edit, Kind, Table, counted, listed, near_matches, shown
from drcli.tables.arithmetic import Arithmetic, Arrangement, LongShape, WideShape, block
from drcli.tables.axes import RowLabels
from drcli.tables.relations import Relations
from drcli.tables.roles import Role, Roles
from drcli.tables.shares import Share
from drcli.tensor import Tensor

_VERIFIED_AT_ONCE = 2**16


def decimals_of(step: Fraction) -> int:
    """The places that show every multiple exactly. A third has none, and is written in full."""
    return next((n for n in range(MAX_DECIMALS + 1) if 10**n % step.denominator == 0), 0)


def exact_multiples(values: Array, step: Fraction) -> Array:
    """The doubles nearest to the multiples that `values` stand for, even if those are float32."""
    if step.denominator == 1 or values.dtype.kind != "f":
        return values
    steps = np.rint(np.asarray(values, np.float64) / float(step))
    return np.asarray(steps * float(step.numerator) / float(step.denominator))


@dataclass(frozen=True)
class Layout:
    """The data and its totals are the table's `rows` × `columns`, which `stated` holds."""

    roles: Roles
    rows: Array
    columns: Array
    stated: Array
    arithmetic: Arithmetic
    shape: WideShape | LongShape
    row_labels: RowLabels
    # What the totals hold of columns that are not rounded. It is no part of `stated`.
    copied_parts: Array | None
    numeric: Array  # the columns that shares refer to, by their place here
    column_shares: Sequence[Share]
    row_shares: Sequence[Share]

    @property
    def table(self) -> Table:
        return self.roles.table

    @property
    def selection(self) -> Selection:
        return self.roles.selection

    @cached_property
    def exact_cells(self) -> Array:
        return self.arithmetic.cells(self.stated)

    @cached_property
    def cells(self) -> Array:
        """The leaves, and the remainders that count."""
        cells, arithmetic, selection = self.exact_cells, self.arithmetic, self.selection
        if not arithmetic or not (rests := cells[arithmetic.heights > 0]).any():
            return cells
        # A scaled total is a new number, unless its row or column is to add up to 100 or the like.
        if selection.scaled and (selection.scaled_alike is None or rests.min() < 0):
            return arithmetic.leaves(cells)
        if arithmetic.are_misprints(cells, self.stated, float(selection.step)):
            return arithmetic.leaves(cells)
        return cells

    @cached_property
    def _used(self) -> tuple[Array, Array]:
        """A long table has no entry for a row without a number."""
        is_long = isinstance(self.shape, LongShape)
        rows = ~np.isnan(self.stated).all(axis=1) if is_long else np.ones(len(self.rows), bool)
        return rows, np.ones(len(self.columns), bool)

    @cached_property
    def without_remainders(self) -> Arrangement:
        """For an output without totals, whose sums are those of the cells that it shows."""
        return self.shape.arrange(self.arithmetic.leaves(self.cells), self.arithmetic, self._used)

    @cached_property
    def arrangement(self) -> Arrangement:
        is_bare = (self.selection.only or self.selection.bare) and not self.selection.scaled
        if is_bare or not self.arithmetic or not self.cells[self.arithmetic.heights > 0].any():
            return self.without_remainders
        return self.shape.arrange(self.cells, self.arithmetic, self._used)

    @property
    def tensor(self) -> Tensor:
        """What is to be rounded, with the sums to keep."""
        return self.arrangement.tensor

    @cached_property
    def shown(self) -> Arrangement:
        """The data without its totals, as a format that is no table holds it."""
        if not self.arithmetic:
            return self.arrangement
        used = self._used[0] & self.arithmetic.down.is_shown, self._shown_columns
        plain = Arithmetic(*(Relations.of(count, []) for count in self.stated.shape))
        return self.shape.plain().arrange(np.nan_to_num(self.stated), plain, used)

    @property
    def _shown_columns(self) -> Array:
        return np.asarray(
            self.arithmetic.across.is_shown & (self.roles.of[self.columns] == Role.DATA)
        )

    def published(self, values: Values) -> Tensor:
        """From rounded values of `tensor`, what a format that is no table gets."""
        if not self.arithmetic:
            return Tensor(values, None, self.tensor.axes, self.tensor.labels)
        if values is self.tensor.values:
            return self.shown.tensor
        tensor = self.shown.holding(self._restated(values, self.selection.step)).tensor
        new, dtype = tensor.values, _data(values).dtype
        if np.array_equal(narrow := _data(new).astype(dtype), _data(new)):
            new = (
                Coordinates(new.coords, narrow, new.shape)
                if isinstance(new, Coordinates)
                else narrow
            )
        return Tensor(new, None, tensor.axes, tensor.labels)

    def _restated(self, values: Values, step: Fraction) -> Array:
        cells = self.arrangement.cells(values, self.stated.shape)
        if not self.arithmetic:
            return exact_multiples(cells, step)
        steps = self.arithmetic.stated(
            np.rint(cells / float(step))
        )  # whole, so they add up exactly
        return steps * float(step.numerator) / float(step.denominator) + 0.0

    def edit(self, values: Values, only: bool = False, *, converts: bool = False) -> Edit:
        """From rounded values of `tensor`, the table with its totals and shares recomputed.

        With `converts`, as for another format, the columns that are neither data nor labels go.
        """
        step = self.selection.step
        new = self._restated(values, step)
        if not self.selection.scaled:
            self._verify(new, has_totals=not only)
        if self.copied_parts is not None:
            new = np.round(new + self.copied_parts, 10)
        where = None
        if len(self.rows) < self.table.height:
            whole = np.full((self.table.height, len(self.columns)), np.nan)
            whole[self.rows] = np.where(np.isnan(self.stated), np.nan, new)
            new, where = whole, ~np.isnan(whole)
        changes = [Change(self.columns, new, decimals_of(step), where)]
        if not only and (self.column_shares or self.row_shares):
            changes += self.share_changes(new)
        rows, columns = self.written(only=only, converts=converts)
        return Edit(changes, columns, rows, only=only)

    def written(self, *, only: bool, converts: bool) -> tuple[Array | None, Array | None]:
        """The rows and the columns of an output, or None for all."""
        if not (only or converts):
            return None, None
        columns = self.roles.having(Role.LABEL, Role.KEPT)
        if not only:
            is_whole = np.ones(len(self.columns), bool)
            if self.copied_parts is not None:
                is_whole = ~self.copied_parts.any(axis=0)
            shares = self.numeric[[share.column for share in self.column_shares]]
            return None, np.unique(np.r_[columns, self.columns[is_whole], shares])
        rows = np.union1d(
            self.rows[self.arithmetic.down.is_shown], np.array(self.roles.kept_rows, int)
        )
        columns = np.union1d(columns, self.columns[self._shown_columns])
        return rows if len(rows) < self.table.height else None, columns

    def share_changes(self, new: Array) -> list[Change]:
        """`new` has every row of `columns`."""
        table, old = self.table, self.table.numbers(self.numeric)
        own = np.searchsorted(self.numeric, self.columns)
        before, changes = old[self.rows], []
        after = before.copy()
        after[:, own] = np.where(np.isnan(self.stated), np.nan, new[self.rows])
        with np.errstate(all="ignore"):
            for share in self.column_shares:
                values = np.full((table.height, 1), np.nan)
                values[self.rows, 0] = share.recomputed(before, after)
                where = ~np.isnan(old[:, [share.column]])
                where[self.roles.kept_rows] = False
                changes.append(self._change(self.numeric[[share.column]], values, where))
            before, after = old[:, own].T, old[:, own].T.copy()
            after[:, self.rows] = np.where(np.isnan(self.stated), np.nan, new[self.rows]).T
            if self.row_shares:
                values, where = np.full(new.shape, np.nan), np.zeros(new.shape, bool)
                for share in self.row_shares:
                    values[share.column] = share.recomputed(before, after)
                    where[share.column] = ~np.isnan(before[:, share.column])
                changes.append(self._change(self.columns, values, where))
        return changes

    def _change(self, columns: Array, values: Array, where: Array) -> Change:
        """A share keeps the decimals that it had."""
        decimals = self.table.decimals(columns)[where]
        values = np.round(values, int(decimals.max(initial=0))) + 0.0
        return Change(columns, values, int(decimals.min()) if len(decimals) else 0, where)

    def _verify(self, new: Array, has_totals: bool) -> None:
        """Every number within a step, and what added up still adding up, or nothing is written.

        Sums that cross may be missed, which the rounding itself warns of.
        """
        old, step = self.stated, float(self.selection.step)
        if self.arithmetic:
            crosses = bool(self.tensor.sums) or len(self.tensor.shape) > 2
            is_firm = has_totals and self.selection.keeps_sums and not crosses
            old = self.arithmetic.stated(self.cells)
            old = old if is_firm else np.where(self.arithmetic.heights == 0, old, np.nan)
            for fault in self.broken_identities(new)[:1] if is_firm else ():
                raise self.table.error(f"{fault}; nothing was written, since that must not happen")
        height = max(_VERIFIED_AT_ONCE // old.shape[1], 1)
        for top in range(0, len(old), height):
            is_far = np.abs(new[top : top + height] - old[top : top + height]) > step * (1 - 1e-13)
            for row, column in np.argwhere(is_far) + (top, 0) if is_far.any() else ():
                # Far from 0, doubles are too coarse to tell a step from a little less.
                if (
                    abs(new[row, column] - old[row, column]) >= step + 1e-15 * abs(old[row, column])
                    or old[row, column] % step == 0
                ):
                    raise self.table.error(
                        f"{self.place(row, column)} would go from {old[row, column]:.15g} to "
                        f"{new[row, column]:.15g}, a step or more, so nothing was written; "
                        "keep fewer other sums, or add --totals none"
                    )

    def broken_identities(self, new: Array) -> list[str]:
        """Where `new` no longer meets an equation that defines no total, but that held."""
        faults = []
        for axis, relations in enumerate((self.arithmetic.down, self.arithmetic.across)):
            if relations.identities:
                matrix = relations.identity_matrix()
                before, after = (np.moveaxis(own, axis, 0) for own in (self.stated, new))
                noise = 1e-11 * (abs(matrix) @ np.abs(np.nan_to_num(before))) + 1e-9
                held, misses = np.abs(matrix @ before) <= noise, matrix @ after
                for number, other in np.argwhere(held & (np.abs(misses) > noise)).tolist():
                    total = relations.identities[number].total
                    place = self.place(*((total, other) if axis == 0 else (other, total)))
                    value, miss = after[total, other], misses[number, other]
                    faults.append(
                        f"{place} is {value:.15g}, but its parts make {value - miss:.15g}"
                    )
        return faults

    def place(self, row: int, column: int) -> str:
        """Of a cell in `rows` × `columns`."""
        table, place = self.table, self.table.row_place(int(self.rows[row]))
        label = shown(self.row_labels[int(row)])
        named = f" ({label})" if label and label != place else ""
        return f"{place}{named}, column {shown(table.names[self.columns[column]]) or self.columns[column] + 1}"

    @cached_property
    def notes(self) -> list[str]:
        """How the table was understood, for the summary."""
        table, down, across = self.table, self.arithmetic.down, self.arithmetic.across
        data = self.columns[across.heights == 0]
        first, last = self.rows[down.heights == 0][[0, -1]].tolist()
        span = table.row_place(first).replace(" ", "s ") + f" to {table.row_number(last)}"
        parts = [
            f"taken as data: {self._titles(data)} on {span if last > first else table.row_place(first)}"
        ]
        if isinstance(self.shape, LongShape):
            parts.append(f"a long table, {' × '.join(map(shown, self.tensor.axes))}")
        else:
            labels = self.roles.labels
            parts.append(f"labels: {self._titles(labels)}" if labels else "no row labels")
        notes = ["; ".join(parts if table.headings else [*parts, "no header"])]
        if totals := self._positions(self.rows[down.totals], self.columns[across.totals]):
            notes.append(f"totals, not data: {totals}{self._misses()}")
        rows = np.array([share.column for share in self.row_shares], int)
        if shares := self._positions(rows, self.numeric[[s.column for s in self.column_shares]]):
            notes.append(f"recomputed from the rounded numbers: {shares}")
        for axis in self.shape.axes if isinstance(self.shape, LongShape) else ():
            notes += near_matches(axis.labels)
        if table.counts[data, : Kind.TEXT].any():
            leaves = np.flatnonzero(down.heights == 0), np.flatnonzero(across.heights == 0)
            if blanks := np.count_nonzero(np.isnan(block(self.stated, *leaves))):
                notes.append(
                    f"{counted(blanks, 'cell')} without a number, left so and counted as 0"
                )
        return notes

    @property
    def copied(self) -> list[str]:
        """What the whole table still holds unrounded."""
        recomputed = np.r_[self.columns, self.numeric[[s.column for s in self.column_shares]]]
        others = np.setdiff1d(self.roles.having(Role.OTHER), recomputed)
        return (
            [f"copied unrounded: {self._titles(others)} (--only leaves them out)"]
            if len(others)
            else []
        )

    def _titles(self, columns: Sequence[int] | Array) -> str:
        few = columns if len(columns) <= 6 else [*columns[:6], columns[-1]]
        return listed([self.table.title(column) for column in few])

    def _positions(self, rows: Array, columns: Array) -> str:
        few = rows if len(rows) <= 6 else np.r_[rows[:6], rows[-1]]
        labels = RowLabels(self.table, self.row_labels.columns, few)
        titles = [
            label or self.table.row_place(row)
            for label, row in zip(labels, few.tolist(), strict=True)
        ]
        sides = [
            ("row", len(rows), listed(titles)),
            ("column", len(columns), self._titles(columns)),
        ]
        return "; ".join(
            f"{noun} {names}" if count == 1 else f"{counted(count, noun)} ({names})"
            for noun, count, names in sides
            if count
        )

    def _misses(self) -> str:
        if not (miss := np.abs(self.exact_cells[self.arithmetic.heights > 0]).max()):
            return ""
        fate = ", which is rounded too" if any(self.tensor.hidden) else ""
        return f"; in the input they miss their sums by up to {miss:.6g}{fate}"


def _data(values: Values) -> Array:
    return np.asarray(values.data if isinstance(values, Coordinates) else values)
