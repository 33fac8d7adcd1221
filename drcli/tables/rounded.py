"""Read a rounding of a table in the layout of its original, for `check`.

Guessing its layout afresh would be unsafe: small rounded numbers look like totals and codes.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from drcli import sets
from drcli.arrays import Array, Coordinates, SparseArray, Values, is_sparse
from drcli.labels import comparable
from drcli.table import Kind, Table, shown
from drcli.tables.arithmetic import LongShape
from drcli.tables.layout import Layout
from drcli.tensor import Tensor

ABSENT = -1
_SHOWN = 10  # violations that are put into words

T = TypeVar("T")


class Rounded(NamedTuple):
    values: Values
    # What to check them against: the layout's tensor, or, where the copy lacks the totals that
    # would show the hidden remainders, one without those.
    original: Tensor
    violation_count: int = 0  # among the totals, shares and added columns
    violations: Sequence[str] = ()  # the first few, in words


def read_table(layout: Layout, copy: Table, skipped: int = 0) -> Rounded | None:
    """None if `copy`, without its first `skipped` columns, lacks some of the data's columns."""
    columns = _match_columns(layout, copy, skipped)
    if columns is None:
        return None
    rows = _match_rows(layout, copy, columns)
    own = columns[layout.columns]
    require_numbers(copy, own[own != ABSENT])
    new = _gathered(copy, rows[layout.rows], own)
    if layout.copied_parts is not None:
        new = new - layout.copied_parts
    result = _read(layout, new, (rows[layout.rows] != ABSENT, own != ABSENT))
    faults = [*_wrong_shares(layout, copy, rows, columns)] if layout.shares else []
    faults += _leaking_columns(layout, copy, rows, columns, skipped)
    violations = [*result.violations, *faults][:_SHOWN]
    return Rounded(result.values, result.original, result.violation_count + len(faults), violations)


def read_tensor(layout: Layout, values: Values) -> Rounded:
    """`values` are in the order of what `layout.published` gives."""
    shown, bare = layout.shown, layout.without_remainders
    is_same_size = len(shown.rows) == len(bare.rows) and len(shown.columns) == len(bare.columns)
    if is_same_size and not bare.signs:
        return Rounded(values, bare.tensor)
    old = shown.tensor.values
    if isinstance(values, Coordinates):
        data = values.data
    else:
        matrix: SparseArray = values
        matrix = matrix.toarray() if is_sparse(matrix) else matrix
        data = matrix[old.coords] if isinstance(old, Coordinates) else matrix
    new = np.full(layout.stated.shape, np.nan)
    new[np.ix_(shown.rows, shown.columns)] = np.reshape(data, (len(shown.rows), -1))
    sides = (len(layout.rows), shown.rows), (len(layout.columns), shown.columns)
    return _read(layout, new, [np.isin(np.arange(count), own) for count, own in sides])


def require_numbers(table: Table, columns: Array) -> None:
    if table.counts[columns, Kind.TEXT].any():
        cure = "give it a number, or a mark such as - for none"
        table.refuse(table.kinds(columns) == Kind.TEXT, columns, cure)
    table.require_exact(columns)


def _gathered(copy: Table, rows: Array, columns: Array) -> Array:
    """The numbers in these rows and columns, with NaN where one is ABSENT."""
    values = copy.numbers(np.maximum(columns, 0))
    if len(rows) != len(values) or (rows != np.arange(len(rows))).any():
        values = np.where(rows[:, None] == ABSENT, np.nan, values[rows])
    return np.where(columns == ABSENT, np.nan, values) if ABSENT in columns else values


@np.errstate(all="ignore")
def _read(layout: Layout, new: Array, present: Sequence[Array]) -> Rounded:
    """`present` marks the rows and the columns that the copy has."""
    arithmetic, old = layout.arithmetic, layout.stated
    faults, count = list[str](), 0

    def report(is_wrong: Array, text: str, *numbers: Array) -> None:
        nonlocal count
        count += int(is_wrong.sum())
        for row, column in np.argwhere(is_wrong)[:_SHOWN].tolist():
            figures = (f"{own[row, column]:.15g}" for own in numbers)
            faults.append(f"{layout.place(row, column)} {text.format(*figures)}")

    cells, arrangement = arithmetic.cells(new), layout.arrangement
    if len(arrangement.rows) < len(old) and isinstance(layout.shape, LongShape):
        is_added = np.isnan(old) & (np.nan_to_num(new) != 0)
        report(is_added & (arithmetic.heights == 0), "is {}, but had no number", new)
    if arithmetic:
        is_total, is_present = arithmetic.heights > 0, np.outer(*present)
        sums = np.round(new - cells, 10)
        report(is_total & is_present & np.isnan(new) & ~np.isnan(old), "is a total left blank")
        is_exact = is_total & (layout.cells == 0)
        report(is_exact & (cells != 0), "is {}, but its parts add up to {}", new, sums)
        cells[is_exact] = 0
        broken = layout.broken_identities(np.where(is_present, new, np.nan))
        faults, count = faults + broken[:_SHOWN], count + len(broken)
        if (np.isnan(new) & is_total & (layout.cells != 0)).any():
            arrangement = layout.without_remainders
    return Rounded(arrangement.values(cells), arrangement.tensor, count, faults[:_SHOWN])


def _wrong_shares(layout: Layout, copy: Table, rows: Array, columns: Array) -> Iterator[str]:
    new = _gathered(copy, rows[layout.rows], columns[layout.columns])
    new = layout.arithmetic.stated(layout.arithmetic.cells(new))  # with any totals that it lacks
    for change in layout.shares.changes(layout.rows, layout.columns, new):
        own = np.asarray(change.columns)
        stated = _gathered(copy, rows, columns[own])
        unit = 10.0 ** -float(layout.table.decimals(own)[change.where].max(initial=0))
        is_right = np.abs(stated - change.values) <= np.maximum(1.01 * unit, 1e-6 * np.abs(stated))
        is_judged = change.where & np.outer(rows != ABSENT, columns[own] != ABSENT)
        for row, at in np.argwhere(is_judged & ~is_right & ~np.isnan(stated)).tolist():
            value = change.values[row, at]
            right = "none" if np.isnan(value) else f"{value:.15g}"
            place = layout.table.place(row, int(own[at]))
            yield f"{place} is {stated[row, at]:.15g}, but the rounded numbers give {right}"


def _leaking_columns(
    layout: Layout, copy: Table, rows: Array, columns: Array, skipped: int
) -> Iterator[str]:
    """Columns that the copy has added, and that hold the old values of one that was rounded."""
    added = sets.without(np.arange(skipped, copy.width), columns)
    added = added[copy.counts[added, Kind.INTEGER :].any(axis=1)]
    if not len(added):
        return
    listed = layout.rows[rows[layout.rows] != ABSENT]
    old = np.nan_to_num(layout.table.numbers(layout.columns)[listed]).astype(np.float64)
    steps = old / float(layout.selection.step)
    is_off_step = (np.abs(steps - np.rint(steps)) > 1e-6).any(axis=0)
    originals = {old[:, at].tobytes(): layout.columns[at] for at in np.flatnonzero(is_off_step)}
    new = np.nan_to_num(_gathered(copy, rows[listed], added)).astype(np.float64)
    for column, values in zip(added.tolist(), new.T, strict=True):
        if (original := originals.get(values.tobytes())) is not None:
            title = layout.table.title(original)
            yield f"column {copy.title(column)} holds the unrounded values of {title}"


def _numbered(items: Iterable[T]) -> dict[tuple[T, int], int]:
    """Each item's position. Equal ones are told apart by their order."""
    seen: Counter[T] = Counter()
    positions = {}
    for position, item in enumerate(items):
        positions[item, seen[item]] = position
        seen[item] += 1
    return positions


def _match_columns(layout: Layout, copy: Table, skipped: int) -> Array | None:
    """Where the copy has each of the original's columns."""
    table, found = layout.table, np.full(layout.table.width, ABSENT)
    data = layout.columns[layout.shown.columns]
    names, own_names = ([*map(comparable, own.names)] for own in (table, copy))
    is_named = bool(table.headings and copy.headings)
    written = [layout.written(only=only, converts=True)[1] for only in (False, True)]
    for columns in (np.arange(table.width), *written, data):
        assert columns is not None
        if len(columns) != copy.width - skipped:
            continue
        found[columns] = np.arange(skipped, copy.width)
        if not is_named or all(own_names[found[own]] == names[own] for own in data.tolist()):
            return found
        found[:] = ABSENT
    if not is_named:
        return None
    own = _numbered(own_names[skipped:])
    found[:] = [own.get(name, ABSENT - skipped) + skipped for name in _numbered(names)]
    return None if ABSENT in found[data] else found


def _match_rows(layout: Layout, copy: Table, columns: Array) -> Array:
    """Where the copy has each of the original's rows."""
    table, found = layout.table, np.full(layout.table.height, ABSENT)
    labels = [column for column in layout.roles.labels if columns[column] != ABSENT]
    for rows in (np.arange(table.height), layout.written(only=True, converts=False)[0]):
        if rows is not None and len(rows) == copy.height:
            own = table if len(rows) == table.height else table.take(rows)
            if all(_are_equal(own, column, copy, int(columns[column])) for column in labels):
                found[rows] = np.arange(copy.height)
                return found
    if not labels:
        raise copy.error(
            f"it has {copy.height:,} rows and the original {table.height:,}; "
            "check that they belong together"
        )
    originals, unmatched = _label_rows(table, labels), _label_rows(copy, columns[labels].tolist())
    found[:] = [unmatched.pop(label, ABSENT) for label in originals]
    data = layout.rows[layout.shown.rows]
    missing = data[found[data] == ABSENT]
    if len(missing) and not isinstance(layout.shape, LongShape):  # which need not list its zeros
        label = shown(" ".join(list(originals)[missing[0]][0]))
        raise copy.error(
            f"it has no row labelled {label!r}, which the original has; "
            "check that they belong together"
        )
    extra = np.array(list(unmatched.values()), int)
    numbers = np.nan_to_num(copy.numbers(columns[layout.columns[layout.shown.columns]])[extra])
    if len(added := extra[numbers.any(axis=1)]):
        raise copy.error(
            f"the original has no row labelled like {copy.row_place(int(added[0]))}; "
            "check that they belong together"
        )
    return found


def _are_equal(first: Table, column: int, second: Table, other: int) -> bool:
    own, theirs = first.coded(column), second.coded(other)
    return np.array_equal(own.codes, theirs.codes) and list(own.levels) == list(theirs.levels)


def _label_rows(table: Table, columns: Sequence[int]) -> dict[tuple[tuple[str, ...], int], int]:
    texts = []
    for column in columns:
        codes, levels = table.coded(column)
        own = [*map(comparable, levels)]
        texts.append([own[code] for code in codes.tolist()])
    return _numbered(zip(*texts, strict=True))
