"""Groupings of rows or columns, from labels as users give them."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from drcli.arrays import Array
from drcli.errors import InputError
from drcli.sums import NO_GROUP, Grouping
from drcli.tensor import Tensor

GroupLabels: TypeAlias = Any  # a label for each row, or rows × groupings of them

NOUNS = ("row", "column")


def axis_of(side: int, shape: Sequence[int]) -> int:
    """Rows (side 0) lie along the first axis, and columns along the last."""
    return max(len(shape) - 1, 0) if side else 0


def with_groups(tensor: Tensor, side: int, given: GroupLabels, names: Sequence[str] = ()) -> Tensor:
    """The tensor with these groupings of its rows (side 0) or columns, before its own."""
    if given is None:
        return tensor
    if not tensor.shape:
        raise InputError("one number has no groups; leave them out")
    axis = axis_of(side, tensor.shape)
    found = []
    for grouping in groupings_of(given, tensor.shown(axis)[0], side, names):
        if hidden := tensor.hidden[axis]:
            codes = np.append(grouping.all_codes, [grouping.count] * hidden)
            labels = [*(grouping.labels or ()), "the remainder"]
            grouping = replace(grouping, count=len(labels), codes=codes, labels=labels)
        found.append(replace(grouping, axis=axis))
    return replace(tensor, groupings=(*found, *tensor.groupings))


def groupings_of(
    given: GroupLabels, length: int, side: int, names: Sequence[str] = ()
) -> list[Grouping]:
    """Widest first. Groups are numbered as they appear, so that their names change no result."""
    noun = NOUNS[side]
    table = np.asarray(given, None if hasattr(given, "dtype") else object)
    if table.ndim == 1 and table.dtype == object and len(table) and isinstance(table[0], list):
        raise InputError(f"the {noun} groups must give every {noun} the same number of levels")
    if table.ndim not in (1, 2) or len(table) != length:
        found = len(table) if table.ndim in (1, 2) else f"an array of shape {table.shape}"
        raise InputError(f"give a group for each of the {length:,} {noun}s, not {found}")
    columns = table.T if table.ndim == 2 else [table]
    groupings = []
    for number, column in enumerate(columns):
        name = f"{noun} group" if len(columns) == 1 else f"{noun} group {number + 1}"
        if names and names[number]:
            name = names[number]
        codes, labels = _number(column, noun)
        groupings.append(Grouping(side, name, len(labels), codes, labels))
    return sorted(groupings, key=lambda grouping: grouping.count)


def along(tensor: Tensor, axis: int) -> list[Grouping]:
    """The tensor's groupings of one axis, widest first."""
    own = [grouping for grouping in tensor.groupings if grouping.axis == axis]
    return sorted(own, key=lambda grouping: grouping.count)


def taken(groupings: Sequence[Grouping], positions: Array) -> list[Grouping]:
    """The groupings of just these positions, in their order."""
    return [replace(grouping, codes=grouping.of(positions)) for grouping in groupings]


def parents_of(narrow: Grouping, wide: Grouping) -> Array:
    """For each narrow group, the wide group of its first position."""
    parents = np.zeros(narrow.count, np.int64)
    parents[narrow.all_codes[::-1]] = wide.all_codes[::-1]
    return parents


def nests_in(narrow: Grouping, wide: Grouping) -> bool:
    """Whether each wide group is made of whole narrow ones."""
    if narrow.axis != wide.axis:
        return False
    if narrow is wide or narrow.codes is None:
        return True
    inside, wide_codes = narrow.codes != NO_GROUP, wide.all_codes
    parents = np.full(narrow.count, NO_GROUP)
    parents[narrow.codes[inside]] = wide_codes[inside]
    return bool((np.where(inside, parents[narrow.codes], NO_GROUP) == wide_codes).all())


def is_hierarchy(groupings: Sequence[Grouping]) -> bool:
    """Whether these groupings, widest first, nest and leave no position out."""
    is_complete = all(NO_GROUP not in grouping.all_codes for grouping in groupings)
    return is_complete and all(nests_in(narrow, wide) for wide, narrow in pairwise(groupings))


def _number(labels: Array, noun: str) -> tuple[Array, list[Any]]:
    """Each label's code, and the distinct labels in the order in which they appear."""
    if labels.dtype == object:
        seen: dict[Any, int] = {}
        try:
            codes = np.array([seen.setdefault(label, len(seen)) for label in labels], np.int64)
        except TypeError:
            raise InputError(f"each {noun}'s group must be a name or a number") from None
        distinct = list(seen)
    else:
        found = np.unique_all(labels)
        order = np.argsort(found.indices)
        codes, distinct = np.argsort(order)[found.inverse_indices], found.values[order].tolist()
    for code, label in enumerate(distinct):
        if isinstance(label, float) and np.isnan(label):
            position = int((codes == code).argmax())
            raise InputError(f"the group of {noun} {position} is NaN; give every {noun} a group")
    return codes, distinct
