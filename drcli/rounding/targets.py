"""Wanted sums, from a long table or an array, matched to a tensor's axes and groupings by label."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from drcli.arrays import Array
from drcli.errors import InputError
from drcli.labels import comparable
from drcli.resources import require_memory
from drcli.rounding import margins
from drcli.rounding.groups import nests_in
from drcli.sums import Grouping, Sums
from drcli.table import Kind, Table, listed
from drcli.tensor import Tensor

_TOTAL, _UNKNOWN = -1, -2  # instead of a group


def targets_in(table: Table, tensor: Tensor, column: str | None = None) -> Sums:
    """From a table with a column of labels for each axis or grouping, and one of numbers."""
    chosen = table.select(column) if column else []
    others = [at for at in range(table.width) if at not in chosen and table.counts[at, 1:].any()]
    found = {at: own for at in others if (own := _grouping_of(table, at, tensor)) is not None}
    rest = [at for at in others if at not in found]
    numbers = chosen or [at for at in rest if _holds_numbers(table, at)]
    # Remarks do no harm. Labels that divide the targets would show as repeats, or as known labels.
    remarks = [at for at in rest if not _holds_numbers(table, at)]
    if strays := [at for at in remarks if not found or _shares(table, at, tensor).any()]:
        raise _unknown(table, strays[0], tensor)
    if len(numbers) != 1:
        raise table.error(
            f"it needs one column of targets, and has {listed([*map(table.title, numbers)]) or 0}; "
            f"name label columns like {margins.show_names(tensor)}, or choose with ::COLUMN"
        )
    values = table.column(numbers[0])
    table.refuse(~((values >= 0) & (values < np.inf))[:, None], numbers, "give a number, 0 or more")
    groups = {at: _groups_of(table, at, own) for at, own in found.items()}
    by_column = np.array([np.zeros(table.height, int), *groups.values()])
    is_asked = (values > 0) & ~(by_column == _TOTAL).any(axis=0)
    cure = "the input has no such label, so spell it alike or leave it out"
    table.refuse((by_column[1:] == _UNKNOWN).T & is_asked[:, None], list(found), cure)
    is_used = np.asarray((by_column >= 0).all(axis=0))
    groups_by = {found[at]: groups[at] for at in found}
    by = _narrowest(list(groups_by))
    sums = Sums(by, source=table.name)
    require_memory(9 * math.prod(sums.shape), f"{table.name}: every combination of its labels")
    places = np.zeros(table.height, np.int64)
    for grouping in by:
        places = places * grouping.count + groups_by[grouping]
    targets = np.full(math.prod(sums.shape), np.nan)
    targets[places[is_used]] = values[is_used]
    is_repeat = is_used.copy()
    is_repeat[np.flatnonzero(is_used)[np.unique(places[is_used], return_index=True)[1]]] = False
    if remarks and is_repeat.any():
        raise _unknown(table, remarks[0], tensor)
    table.refuse(is_repeat[:, None], numbers, "an earlier row has the same labels, so keep one")
    return replace(sums, targets=targets.reshape(sums.shape))


def targets_of(margin: margins.Margin, given: ArrayLike, tensor: Tensor, source: str) -> Sums:
    """From one number for all, or an array in the order of the margin's axes and groups."""
    sums = Sums(tuple(margins.find_all(tensor, margin)), source=source)
    try:
        targets = np.asarray(given, np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{source} must be numbers") from None
    if targets.ndim and targets.shape != sums.shape:
        raise InputError(f"{source} must have the shape {sums.shape}, not {targets.shape}")
    if not ((targets >= 0) & (targets < np.inf)).all():
        raise InputError(f"{source} must be finite numbers, 0 or more")
    return replace(sums, targets=np.broadcast_to(targets, sums.shape))


def _labels(grouping: Grouping) -> dict[str, int]:
    return {comparable(grouping.label(group)): group for group in range(grouping.count)}


def _holds_numbers(table: Table, column: int) -> bool:
    return bool(table.counts[column, Kind.NONFINITE :].sum() > table.counts[column, Kind.TEXT])


def _unknown(table: Table, column: int, tensor: Tensor) -> InputError:
    return table.error(
        f"{table.title(column)} is no axis or grouping of the input; "
        f"name it like one of: {margins.show_names(tensor)}"
    )


def _grouping_of(table: Table, column: int, tensor: Tensor) -> Grouping | None:
    """The one of the column's name, or else the only one with mostly the same labels."""
    if column == table.width - 1 and table.names[column].isdecimal():
        return None  # pandas calls unnamed values 0, which is an axis too
    if (named := margins.find_grouping(tensor, table.names[column])) is not None:
        return named
    numeric = [at for at in range(table.width) if _holds_numbers(table, at)]
    if [column] == numeric[-1:]:
        return None
    alike = np.flatnonzero(_shares(table, column, tensor) > 0.5)
    return margins.all_groupings(tensor)[alike[0]] if len(alike) == 1 else None


def _shares(table: Table, column: int, tensor: Tensor) -> Array:
    """For each axis and grouping, the share of its and the column's labels that both have."""
    own = {comparable(label) for label in table.coded(column).levels if not _is_total(label)}
    theirs = [_labels(grouping).keys() for grouping in margins.all_groupings(tensor)]
    return np.array([len(own & labels) / max(len(own | labels), 1) for labels in theirs])


def _groups_of(table: Table, column: int, grouping: Grouping) -> Array:
    """For each row."""
    codes, levels = table.coded(column)
    known = _labels(grouping)
    if len(known) < grouping.count:
        raise table.error(f"the input repeats a label of {grouping.name}; make them distinct")
    groups = [known.get(comparable(own), _TOTAL if _is_total(own) else _UNKNOWN) for own in levels]
    return np.asarray(np.array(groups)[codes])


def _is_total(label: str) -> bool:
    return label.casefold() == "total"


def _narrowest(groupings: Sequence[Grouping]) -> tuple[Grouping, ...]:
    """A region beside each of its areas adds nothing."""
    kept: list[Grouping] = []
    for grouping in sorted(groupings, key=lambda own: (own.codes is not None, -own.count)):
        if not any(nests_in(other, grouping) for other in kept):
            kept.append(grouping)
    return tuple(sorted(kept, key=lambda own: own.axis))
