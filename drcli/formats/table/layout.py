"""Where a table's data, labels and totals are, and the matrix that they make."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

import numpy as np

from drcli.arrays import Array, Coordinates, Values
from drcli.binding.table import Kind
from drcli.errors import InputError
from drcli.formats.document import Selection
from drcli.formats.table import words
from drcli.formats.table.axis import Axis
from drcli.formats.table.frame import Frame, find_frame
from drcli.formats.table.grid import Grid, Labels, as_slice, block
from drcli.formats.table.margins import Margins, Verdict
from drcli.formats.table.pairs import Pairs
from drcli.formats.table.roles import Roles, find_roles
from drcli.formats.table.selection import select_columns, split_list
from drcli.formats.table.totals import Totals, nest
from drcli.formats.table.validation import require_even_lines, require_numbers
from drcli.sums import Grouping
from drcli.tensor import Tensor


@dataclass(frozen=True)
class Layout:
    frame: Frame
    labels: Sequence[int]
    is_long: bool
    # The columns with the data, its totals, and any other numbers that those totals include.
    columns: Array
    down: Verdict  # along the body
    across: Verdict  # along `columns`
    # The data: positions in the body and in `columns`.
    data_rows: Array
    data_columns: Array
    others: Sequence[int]  # columns of numbers that are not rounded

    @property
    def grid(self) -> Grid:
        return self.frame.grid

    @cached_property
    def has_blanks(self) -> bool:
        return bool((self.frame.numbers[self.columns] < len(self.frame.body)).any())

    @cached_property
    def bystanders(self) -> Array:
        """Positions in `columns` that a total includes, though they are not rounded."""
        return np.setdiff1d(self.across.totals.leaves, self.data_columns)

    def cells(self, array: Array) -> Array:
        """The body × `columns`, of an array in the grid's shape."""
        return block(array, self.frame.body, self.columns)

    def data(self, cells: Array) -> Array:
        data = np.ascontiguousarray(block(cells, self.data_rows, self.data_columns))
        return data[:, 0] if self.is_long else data

    def add_totals(self, cells: Array) -> None:
        down, across = self.down.totals, self.across.totals
        if len(across):
            cells[:, across.lines] = across.add_up(cells.T).T
        if len(down):
            cells[down.lines] = down.add_up(cells)

    def published(self, values: Values, step: Fraction) -> Array:
        """The body × `columns` to write: new data and their totals, and NaN where a cell stays."""
        data = values.data if isinstance(values, Coordinates) else values
        data = np.asarray(data).reshape(len(self.data_rows), len(self.data_columns))
        old = self.cells(self.grid.values)
        if data.shape == old.shape and not self.has_blanks:
            return exact_multiples(data, step)
        # Whole numbers of steps add up without error.
        cells = np.zeros(old.shape)
        cells[:, self.bystanders] = old[:, self.bystanders] / float(step)
        cells[np.ix_(self.data_rows, self.data_columns)] = np.rint(data / float(step))
        blank = self.cells(self.grid.kinds) < Kind.NONFINITE
        cells[blank] = 0
        self.add_totals(cells)
        cells = cells * float(step.numerator) / float(step.denominator)
        if len(self.bystanders):
            totals = self.across.totals.lines
            cells[:, totals] = np.round(cells[:, totals], 10)
            cells[:, self.bystanders] = np.nan
        cells[blank] = np.nan
        return cells


def exact_multiples(values: Array, step: Fraction) -> Array:
    """The doubles nearest to the multiples that `values` stand for, even if those are float32."""
    if step.denominator == 1 or values.dtype.kind != "f":
        return values
    steps = np.rint(np.asarray(values, np.float64) / float(step))
    return np.asarray(steps * float(step.numerator) / float(step.denominator))


def with_key_as_column(name: str, selection: Selection) -> Selection:
    if selection.key is None:
        return selection
    if selection.columns is not None:
        raise InputError(f"{name}::{selection.key} and --columns both choose columns; keep one")
    return replace(selection, key=None, columns=selection.key)


def find_layout(grid: Grid, selection: Selection) -> tuple[Layout, Tensor]:
    names = [*split_list(selection.index), *split_list(selection.columns)]
    frame = find_frame(grid, names, columns_given=selection.columns is not None)
    roles = find_roles(frame, selection.index, selection.columns)
    if selection.reserved and selection.columns is None:
        roles = _without_reserved(frame, roles, selection.reserved)
    require_numbers(frame, roles.data, roles.labels)
    frame = _without_averages(frame, roles)
    margins, pairs = Margins(frame, selection.totals), Pairs(frame, roles)
    with np.errstate(all="ignore"):
        if selection.columns is None:
            roles = pairs.roles = _without_ratios(frame, roles, margins)
        is_list = selection.units and pairs.are_units()
        if not is_list and (ends := pairs.ends(columns_given=selection.columns is not None)):
            return _long(frame, roles, margins, pairs, ends)
        return _wide(frame, roles, margins)


def _without_reserved(frame: Frame, roles: Roles, lists: Sequence[str]) -> Roles:
    named = [c for text in lists for c in select_columns(frame, text.rpartition("::")[2])]
    reserved = np.isin(roles.data, named)
    if reserved.all():
        return roles
    others = sorted([*roles.others, *roles.data[reserved].tolist()])
    return replace(roles, data=roles.data[~reserved], others=others)


def _without_averages(frame: Frame, roles: Roles) -> Frame:
    """A last row of averages is a note. `Average` may also be a grade, so the table must agree."""
    grid, body = frame.grid, frame.body
    if not roles.labels or len(body) < 3:
        return frame
    before, last = grid.texts(body[-2:], roles.labels[0])
    if last.lower() not in words.AVERAGES:
        return frame
    values = block(grid.values, body, roles.data)
    is_mean = len(body) > 3 and np.allclose(values[-1], values[:-1].mean(axis=0), rtol=0.005)
    return replace(frame, body=body[:-1]) if is_mean or words.is_total(before) else frame


def _without_ratios(frame: Frame, roles: Roles, margins: Margins) -> Roles:
    """Beside counts that have totals, shares and averages are not part of the matrix."""
    ratios = np.array([words.names_ratio(frame.names[column]) for column in roles.data.tolist()])
    if ratios.all() or not ratios.any():
        return roles
    verdicts = margins.of_wide(roles.labels, roles.data[~ratios])
    if not any(len(v.totals) for v in verdicts) or any(len(v.unexplained) for v in verdicts):
        return roles
    others = sorted([*roles.others, *roles.data[ratios].tolist()])
    return replace(roles, data=roles.data[~ratios], others=others)


def _wide(frame: Frame, roles: Roles, margins: Margins) -> tuple[Layout, Tensor]:
    down, across = margins.of_wide(roles.labels, roles.data)
    columns, widened = margins.beside(across, roles.data, roles.others)
    require_even_lines(frame, columns)
    margins.require_known([down.axis, widened.axis])
    if len(widened.totals) > len(across.totals):
        margins.require_clear([down], roles.data)
    else:
        margins.require_clear([down, across], roles.data)
    rows = down.totals.leaves
    data = np.intersect1d(widened.totals.leaves, np.searchsorted(columns, roles.data))
    if not len(rows) or not len(data):
        raise frame.grid.error("every line is a total; name fewer in --totals, or none")
    others = _copied(roles, columns, widened)
    layout = Layout(frame, roles.labels, False, columns, down, widened, rows, data, others)
    naming = _naming_columns(frame, roles)
    col_blocks = [replace(b, parts=np.intersect1d(b.parts, data)) for b in widened.totals.blocks()]
    return layout, Tensor(
        layout.data(layout.cells(frame.grid.values)),
        labels=(
            Labels(frame.grid, frame.body[as_slice(rows)], naming) if naming else None,
            [frame.names[c] for c in columns[data].tolist()] if frame.header else None,
        ),
        groupings=_groupings(
            nest(len(frame.body), down.totals.blocks(), rows) if len(down.totals) else None,
            nest(len(columns), col_blocks, data),
        ),
    )


def _groupings(*levels: Array | None) -> tuple[Grouping, ...]:
    return tuple(
        Grouping(axis, "subtotals", int(codes.max()) + 1, codes)
        for axis, own in enumerate(levels)
        if own is not None
        for codes in own.T
    )


def _copied(roles: Roles, columns: Array, across: Verdict) -> list[int]:
    return sorted(set(roles.others) - set(columns[across.totals.lines].tolist()))


def _naming_columns(frame: Frame, roles: Roles) -> Sequence[int]:
    """The first column of labels that tells the rows apart, or else all before the data."""
    if roles.labels_given or len(roles.labels) < 2:
        return roles.labels
    sample = frame.body[:20_000]
    leading = [column for column in roles.labels if column < roles.data[0]] or roles.labels
    named = [column for column in leading if frame.names[column]]
    for column in (*named, *leading):
        if len(frame.grid.cells.encode(column, sample)[1]) == len(sample):
            return [column]
    return leading


def _long(
    frame: Frame, roles: Roles, margins: Margins, pairs: Pairs, ends: list[int]
) -> tuple[Layout, Tensor]:
    column, keys = int(roles.data[0]), [pairs.key(end) for end in ends]
    axis = Axis.of_keys(frame, keys, margins.given)
    down = margins.of_long(axis, keys, column)
    margins.require_clear([down], roles.data)
    lines = down.totals.leaves
    if frame.numbers[column] < len(frame.body):
        lines = lines[frame.grid.kinds[frame.body[lines], column] >= Kind.NONFINITE]
    if not len(lines):
        raise frame.grid.error("every line is a total; name fewer in --totals, or none")
    alone = Verdict(Axis.of_columns(frame, roles.data, ()), Totals.none(1))
    columns, across = margins.beside(alone, roles.data, roles.others)
    require_even_lines(frame, columns)
    margins.require_known([axis, across.axis])
    position, others = np.searchsorted(columns, roles.data), _copied(roles, columns, across)
    layout = Layout(frame, ends, True, columns, down, across, lines, position, others)
    rows, row_codes, row_labels = pairs.number(ends[:-1], lines)
    cols, col_codes, col_labels = pairs.number(ends[-1:], lines)
    blocks = down.label_blocks or [[] for _ in keys]
    data = layout.data(layout.cells(frame.grid.values))
    return layout, Tensor(
        Coordinates((rows, cols), data, (len(row_labels), len(col_labels))),
        labels=(row_labels, col_labels),
        groupings=_groupings(
            nest(len(keys[0].labels), blocks[0], row_codes) if len(keys) == 2 else None,
            nest(len(keys[-1].labels), blocks[-1], col_codes),
        ),
    )
