"""Nested groups of rows or columns, from labels as users give them."""

from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from drcli.arrays import Array
from drcli.errors import InputError

GroupLabels: TypeAlias = Any  # one label for each line, or lines × levels of them
NOUNS = ("row", "column")


class Level(NamedTuple):
    codes: Array  # of each line's group, numbered by first appearance
    labels: list[Any]


def levels_of(given: GroupLabels, line_count: int, axis: int) -> list[Level]:
    """The levels, widest first. The numbering makes a rounding independent of the groups' names."""
    if given is None:
        return []
    noun = NOUNS[axis]
    table = np.asarray(given, None if hasattr(given, "dtype") else object)
    if table.ndim == 1 and table.dtype == object and len(table) and isinstance(table[0], list):
        raise InputError(f"the {noun} groups must give every {noun} the same number of levels")
    if table.ndim not in (1, 2) or len(table) != line_count:
        found = len(table) if table.ndim in (1, 2) else f"an array of shape {table.shape}"
        raise InputError(f"give a group for each of the {line_count:,} {noun}s, not {found}")
    columns = table.T if table.ndim == 2 else [table]
    levels = sorted((_number(column, noun) for column in columns), key=lambda at: len(at.labels))
    for wide, narrow in pairwise(levels):
        _require_nested(wide, narrow, noun)
    return levels


def parents_of(narrow: Level, wide: Level) -> Array:
    parents = np.zeros(len(narrow.labels), np.int64)
    parents[narrow.codes[::-1]] = wide.codes[::-1]
    return parents


def _number(labels: Array, noun: str) -> Level:
    if labels.dtype == object:
        seen: dict[Any, int] = {}
        try:
            codes = np.array([seen.setdefault(label, len(seen)) for label in labels], np.int64)
        except TypeError:
            raise InputError(f"each {noun}'s group must be a name or a number") from None
        level = Level(codes, list(seen))
    else:
        found = np.unique_all(labels)
        order = np.argsort(found.indices)
        level = Level(np.argsort(order)[found.inverse_indices], found.values[order].tolist())
    for code, label in enumerate(level.labels):
        if isinstance(label, float) and np.isnan(label):
            line = int((level.codes == code).argmax())
            raise InputError(f"the group of {noun} {line} is NaN; give every {noun} a group")
    return level


def _require_nested(wide: Level, narrow: Level, noun: str) -> None:
    strays = parents_of(narrow, wide)[narrow.codes] != wide.codes
    if not strays.any():
        return
    inner = narrow.codes[strays.argmax()]
    met = np.unique(wide.codes[narrow.codes == inner])
    # Best named is a group that also has lines outside this one: neither then holds the other.
    crossing = np.intersect1d(met, wide.codes[narrow.codes != inner])
    outer = (crossing if len(crossing) else met)[0]
    raise InputError(
        f"the {noun} groups {narrow.labels[inner]!r} and {wide.labels[outer]!r} cross: they share "
        f"some {noun}s but not all; only nested groups can be kept, so split or rename one"
    )
