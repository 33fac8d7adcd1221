"""A table's layout: what is rounded, and how the rest follows from it."""

from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

import numpy as np

from drcli import sets
from drcli.arrays import Array, Coordinates, Values
from drcli.selection import Selection
from drcli.table import (
    MAX_DECIMALS,
    ColumnChange,
    Edit,
    Kind,
    Positions,
    Table,
    counted,
    listed,
    near_matches,
    shown,
)
from drcli.tables.arithmetic import Arithmetic, Arrangement, LongShape, WideShape, entries
from drcli.tables.axes import RowLabels, block
from drcli.tables.evidence import NOISE
from drcli.tables.ratios import Shares
from drcli.tables.relations import Relations
from drcli.tables.roles import SAMPLED_ROWS, Role, Roles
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
    shares: Shares

    @property
    def table(self) -> Table:
        return self.roles.table

    @property
    def selection(self) -> Selection:
        return self.roles.selection

    @cached_property
    def exact_cells(self) -> Array:
        """The leaves, and every remainder, even one that printing explains."""
        if not self.arithmetic and not self.table.counts[self.columns, : Kind.TEXT].any():
            return self.stated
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
        return np.asarray(rows), np.ones(len(self.columns), bool)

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
        tensor = self.shown.holding(self._restated(values)).tensor
        new = entries(tensor.values)
        narrow = new.astype(entries(values).dtype)
        new = narrow if np.array_equal(narrow, new) else new
        if isinstance(tensor.values, Coordinates):
            return replace(tensor, values=replace(tensor.values, data=new))
        return replace(tensor, values=new)

    def _restated(self, values: Values) -> Array:
        """The counterpart of `stated` for rounded values of `tensor`."""
        cells, step = self.arrangement.cells(values, self.stated.shape), self.selection.step
        if not self.arithmetic:
            return exact_multiples(cells, step)
        # Whole numbers of steps add up without error. Adding 0 turns -0 into 0.
        steps = self.arithmetic.stated(np.rint(cells / float(step)))
        return steps * float(step.numerator) / float(step.denominator) + 0.0

    def edit(self, values: Values, only: bool = False, *, converts: bool = False) -> Edit:
        """From rounded values of `tensor`, the table with its totals and shares recomputed.

        With `converts`, as for another format, the columns that are neither data nor labels go.
        """
        new = self._restated(values)
        if not self.selection.scaled:
            self._verify(new, has_totals=not only)
        if self.copied_parts is not None:
            new = np.round(new + self.copied_parts, 10)
        shares = []
        if self.shares and not only:
            shares = self.shares.changes(self.rows, self.columns, new)
        where = None
        if len(self.rows) < self.table.height:
            whole = np.full((self.table.height, len(self.columns)), np.nan)
            whole[self.rows] = np.where(np.isnan(self.stated), np.nan, new)
            new, where = whole, ~np.isnan(whole)
            if shares and self.shares.of_rows:  # a column has one ColumnChange
                own = shares.pop()
                assert own.where is not None
                new, where = np.where(own.where, own.values, new), where | own.where
        change = ColumnChange(self.columns, new, decimals_of(self.selection.step), where)
        rows, columns = self.written(only=only, converts=converts)
        return Edit([change, *shares], columns, rows, only=only)

    def written(self, *, only: bool, converts: bool) -> tuple[Array | None, Array | None]:
        """The rows and the columns of an output, or None for all."""
        if not (only or converts):
            return None, None
        columns = self.roles.having(Role.LABEL, Role.KEPT)
        if not only:
            is_whole = np.ones(len(self.columns), bool)
            if self.copied_parts is not None:
                is_whole &= ~self.copied_parts.any(axis=0)
            return None, sets.distinct(columns, self.columns[is_whole], self.shares.columns)
        rows = sets.distinct(
            self.rows[self.arithmetic.down.is_shown], np.array(self.roles.kept_rows, int)
        )
        columns = sets.distinct(columns, self.columns[self._shown_columns])
        return rows if len(rows) < self.table.height else None, columns

    def _verify(self, new: Array, has_totals: bool) -> None:
        """Every number within a step, and what added up still adding up, or nothing is written.

        Sums that cross may be missed, which the rounding itself warns of.
        """
        old, step = self.stated, float(self.selection.step)
        if self.arithmetic:
            crosses = bool(self.tensor.sums) or len(self.tensor.shape) > 2
            keeps_totals = has_totals and self.selection.keeps_sums and not crosses
            old = self.arithmetic.stated(self.cells)
            old = old if keeps_totals else np.where(self.arithmetic.heights == 0, old, np.nan)
            if keeps_totals and (faults := self.broken_identities(new)):
                raise self.table.error(
                    f"{faults[0]}; nothing was written, since that must not happen"
                )
        height = max(_VERIFIED_AT_ONCE // old.shape[1], 1)
        for top in range(0, len(old), height):
            some = slice(top, top + height)
            moves = new[some].astype(np.float64)
            moves -= old[some]
            if (is_far := np.abs(moves, out=moves) > step * (1 - NOISE)).any():
                row, column = np.argwhere(is_far)[0] + (top, 0)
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
        place, _, title = self.table.place(self.rows[row], self.columns[column]).partition(", ")
        label = shown(self.row_labels[int(row)]) if self.row_labels.columns else ""
        return f"{place} ({label}), {title}" if label else f"{place}, {title}"

    @cached_property
    def notes(self) -> list[str]:
        """How the table was understood, for the summary."""
        table, down, across = self.table, self.arithmetic.down, self.arithmetic.across
        notes = [self._taken()]
        if totals := self._positions(self.rows[down.totals], self.columns[across.totals]):
            miss = np.abs(self.exact_cells[self.arithmetic.heights > 0]).max()
            drift = f"; in the input they miss their sums by up to {miss:.6g}" if miss else ""
            fate = ", which is rounded too" if any(self.tensor.hidden) else ""
            notes.append(f"totals, not data: {totals}{drift}{fate}")
        if shares := self._positions(self.shares.rows, self.shares.columns):
            notes.append(f"recomputed from the rounded numbers: {shares}")
        if isinstance(self.shape, LongShape):
            for axis in self.shape.axes:
                if axis.count <= SAMPLED_ROWS // 4:
                    notes += near_matches(axis.labels)
        if table.counts[self.columns, : Kind.TEXT].any():
            leaves = np.flatnonzero(down.heights == 0), np.flatnonzero(across.heights == 0)
            if blanks := int(np.isnan(block(self.stated, *leaves)).sum()):
                notes.append(
                    f"{counted(blanks, 'cell')} without a number, left so and counted as 0"
                )
        return notes

    @property
    def copied(self) -> list[str]:
        """A note on what the whole table still holds unrounded, if it does."""
        others = sets.without(
            self.roles.having(Role.OTHER), np.r_[self.columns, self.shares.columns]
        )
        note = f"copied unrounded: {self._titles(others)} (--only leaves them out)"
        return [note] if len(others) else []

    def _taken(self) -> str:
        table, labels = self.table, self.roles.labels
        first, last = self.rows[self.arithmetic.down.heights == 0][[0, -1]].tolist()
        span = table.row_place(first)
        if last > first:
            noun = span.split()[0]  # "line" or "row"
            span = f"{noun}s {table.row_number(first)} to {table.row_number(last)}"
        data = self._titles(self.columns[self.arithmetic.across.heights == 0])
        parts = [f"taken as data: {data} on {span}"]
        if isinstance(self.shape, LongShape):
            parts.append(f"a long table, {' × '.join(map(shown, self.tensor.axes))}")
        else:
            parts.append(f"labels: {self._titles(labels)}" if labels else "no row labels")
        return "; ".join(parts if table.headings else [*parts, "no header"])

    def _titles(self, columns: Positions) -> str:
        return listed([self.table.title(column) for column in _few(columns)])

    def _positions(self, rows: Array, columns: Array) -> str:
        table, few = self.table, np.array(_few(rows), int)
        labels = RowLabels(table, self.row_labels.columns, few)
        titles = [own or table.row_place(row) for own, row in zip(labels, few, strict=True)]
        sides = ("row", len(rows), listed(titles)), ("column", len(columns), self._titles(columns))
        return "; ".join(
            f"{noun} {names}" if count == 1 else f"{counted(count, noun)} ({names})"
            for noun, count, names in sides
            if count
        )


def _few(positions: Positions) -> list[int]:
    """As many as `listed` needs."""
    return [*positions] if len(positions) <= 7 else [*positions[:6], positions[-1]]
