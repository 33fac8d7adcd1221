"""Every sum that a rounding must keep, level by level, with its error and a way to name it."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from drcli.arrays import Array
from drcli.binding.rounding import Problem
from drcli.rounding.entries import Entries
from drcli.rounding.families import Arranged, Family

Kind: TypeAlias = Literal[
    "entry", "row", "column", "total", "row part", "column part", "row group", "column group"
]
Name: TypeAlias = tuple[tuple[int, ...], Any]  # a line's number, and a group's label

# For each axis: below the lines, the lines, and above them.
_KINDS: tuple[tuple[Kind, Kind, Kind], ...] = (
    ("row part", "row", "row group"),
    ("column part", "column", "column group"),
)


class KeptSums(NamedTuple):
    kind: Kind
    errors: Array
    flags: Array
    name: Callable[[int], Name]
    members: Callable[[Array, int], Array]  # picks one sum's entries out of all


def kept_sums(
    entries: Entries,
    arranged: Arranged,
    problem: Problem,
    errors: tuple[Array, Array],
    total_error: float,
) -> Iterator[KeptSums]:
    """`errors` are those of the problem's own lines, which with groups are the smallest sums."""
    for axis in (0, 1):
        family = arranged.families[axis] if arranged.families else None
        line_tier = family.line_tier if family else 0
        own_errors, flags = errors[axis], problem.flags(axis)
        for tier in range(len(family.parents) if family else 1):
            if family and tier:
                own_errors = np.bincount(
                    family.parents[tier - 1], own_errors, family.tiers[tier].size
                )
            kind = _KINDS[axis][(tier >= line_tier) + (tier > line_tier)]
            name = partial(_name, entries, axis, family, tier)
            members = partial(_members, arranged.entries, axis, family, tier)
            yield KeptSums(kind, own_errors, flags[: len(own_errors)], name, members)
            flags = flags[len(own_errors) :]
    errors_of_total, flags = np.array([total_error]), np.array([problem.survey.total_flags])
    yield KeptSums("total", errors_of_total, flags, lambda _: ((), None), lambda values, _: values)


def _name(entries: Entries, axis: int, family: Family | None, tier: int, at: int) -> Name:
    _, labels, keys = family.tiers[tier] if family else (0, None, None)
    if labels is None:
        return (entries.input_line(axis, at),), None
    if keys is None:
        return (), labels[at]
    group, line = divmod(int(keys[at]), entries.shape[axis])
    return (entries.input_line(axis, line),), labels[group]


def _members(
    entries: Entries, axis: int, family: Family | None, tier: int, values: Array, at: int
) -> Array:
    if not entries.lines:
        return values.take([at], axis)
    owners = entries.lines[axis]
    for parents in family.parents[:tier] if family else []:
        owners = parents[owners]
    return values.ravel().compress(owners == at)
