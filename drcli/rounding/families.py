"""The two nested families of sums that groups give (see dr_groups), and each entry's place."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from drcli.arrays import Array
from drcli.binding.rounding import MAX_STORED, Groups
from drcli.errors import InputError
from drcli.rounding.entries import Entries
from drcli.rounding.groups import GroupLabels, Level, levels_of, parents_of

Levels = tuple[list[Level], list[Level]]  # of the rows, and of the columns

# Dense blocks smaller than this cost more to set up than butterflies save.
_MIN_BLOCK_ENTRIES = 48


class Tier(NamedTuple):
    """One level of a family: parts of lines, lines, groups of lines, or the total."""

    size: int
    labels: list[Any] | None = None  # of the groups that it involves
    keys: Array | None = None  # for parts: group × lines + line


class Family(NamedTuple):
    tiers: list[Tier]
    line_tier: int
    parents: list[Array]  # of each tier's sums, in the next one


class Arranged(NamedTuple):
    """Entries as the C library takes them, and how to turn its draws back."""

    entries: Entries
    families: tuple[Family, Family] | None = None
    groups: Groups | None = None
    undo: Callable[[Array], Array] | None = None


def group_levels(entries: Entries, row_groups: GroupLabels, col_groups: GroupLabels) -> Levels:
    rows, cols = (1, 1, *entries.input_shape)[-2:]
    if len(entries.input_shape) == 1 and col_groups is None:
        row_groups, col_groups = None, row_groups  # a vector's entries may be thought of as rows
    return levels_of(row_groups, rows, 0), levels_of(col_groups, cols, 1)


def arrange(entries: Entries, levels: Levels, *, stored: bool) -> Arranged:
    """With `stored`, or with small groups, a dense matrix becomes a list of all its entries."""
    if not any(levels) or not entries.values.size:
        return _every_entry_stored(entries) if stored and not entries.lines else Arranged(entries)
    if entries.line_numbers:
        rows, cols = (
            [Level(level.codes[kept], level.labels) for level in own]
            for own, kept in zip(levels, entries.line_numbers, strict=True)
        )
        levels = (rows, cols)
    if entries.lines:
        return _in_families(Arranged(entries), levels)
    down, across = (len(own[-1].labels) if own else 1 for own in levels)
    if stored or entries.values.size < _MIN_BLOCK_ENTRIES * down * across:
        return _in_families(_every_entry_stored(entries), levels)
    return _in_blocks(entries, levels, entries.shape[0] * across > entries.shape[1] * down)


def _every_entry_stored(dense: Entries) -> Arranged:
    if dense.values.size > MAX_STORED:
        raise InputError(f"this job takes at most {MAX_STORED:,} entries; split the matrix")
    rows, cols = np.indices(dense.shape, np.int32).reshape(2, -1)
    stored = dense._replace(values=dense.values.reshape(1, -1), lines=(rows, cols))
    return Arranged(stored, undo=lambda draws: draws.reshape(len(draws), *dense.shape))


def _in_families(plain: Arranged, levels: Levels) -> Arranged:
    entries, families, leaves = plain.entries, [], []
    assert entries.lines
    for axis in (0, 1):
        count, crossing, keys = entries.shape[axis], levels[1 - axis], None
        leaf = entries.lines[axis]
        if crossing:
            leaf = (crossing[-1].codes * count)[entries.lines[1 - axis]] + leaf
            if len(crossing[-1].labels) * count > len(leaf):
                keys, leaf = np.unique_inverse(leaf)
        families.append(_family(count, levels[axis], crossing, keys))
        leaves.append(leaf.astype(np.int32, copy=False))
    pair = (families[0], families[1])
    entries = entries._replace(shape=_leaf_counts(pair), lines=(leaves[0], leaves[1]))
    return Arranged(entries, pair, _describe(pair), plain.undo)


def _in_blocks(entries: Entries, levels: Levels, transpose: bool) -> Arranged:
    """Bring each smallest group's lines together, with the blocks' longer side along the rows."""
    values, starts, sorted_levels, inverses = entries.values, [], [], {}
    for axis, own in enumerate(levels):
        codes = own[-1].codes if own else np.zeros(values.shape[axis], np.int64)
        starts.append(np.concatenate([[0], np.bincount(codes).cumsum()]))
        if (np.diff(codes) < 0).any():
            order = np.argsort(codes, kind="stable")
            values, inverses[axis + 1] = values.take(order, axis), np.argsort(order)
            own = [Level(level.codes[order], level.labels) for level in own]
        sorted_levels.append(own)
    if transpose:
        values, starts, sorted_levels = values.T, starts[::-1], sorted_levels[::-1]
    rows, cols = sorted_levels
    pair = (_family(values.shape[0], rows, cols), _family(values.shape[1], cols, rows))

    def undo(draws: Array) -> Array:
        draws = draws.transpose(0, 2, 1) if transpose else draws
        for axis, inverse in inverses.items():
            draws = draws.take(inverse, axis)
        return draws

    blocks = entries._replace(values=values, shape=_leaf_counts(pair))
    groups = _describe(pair)._replace(block_starts=(starts[0], starts[1]), transposed=transpose)
    return Arranged(blocks, pair, groups, undo)


def _family(
    count: int, own: list[Level], crossing: list[Level], keys: Array | None = None
) -> Family:
    """`keys` lists the smallest parts of lines, if only some of them hold entries."""
    tiers, parents = [], []
    for index in reversed(range(len(crossing))):
        labels, complete = crossing[index].labels, keys is None
        own_keys = np.arange(len(labels) * count) if keys is None else keys
        tiers.append(Tier(len(own_keys), labels, own_keys))
        group, above = np.divmod(own_keys, count)
        if index:
            above += parents_of(crossing[index], crossing[index - 1])[group] * count
            keys, above = (None, above) if complete else np.unique_inverse(above)
        parents.append(above)
    tiers.append(Tier(count))
    narrower = None
    for level in reversed(own):
        parents.append(parents_of(narrower, level) if narrower else level.codes)
        tiers.append(Tier(len(level.labels), level.labels))
        narrower = level
    parents.append(np.zeros(tiers[-1].size, np.int64))
    return Family([*tiers, Tier(1)], len(crossing), parents)


def _leaf_counts(pair: tuple[Family, Family]) -> tuple[int, int]:
    return pair[0].tiers[0].size, pair[1].tiers[0].size


def _describe(pair: tuple[Family, Family]) -> Groups:
    starts = [np.cumsum([0, *(tier.size for tier in family.tiers)]) for family in pair]
    if (sums := starts[0][-1] + starts[1][-1]) > MAX_STORED:
        raise InputError(f"the groups make {sums:,} sums, over the limit of {MAX_STORED:,}")
    parents = [
        np.concatenate([*map(np.add, family.parents, own[1:])]).astype(np.int32)
        for family, own in zip(pair, starts, strict=True)
    ]
    line_levels = (pair[0].line_tier, pair[1].line_tier)
    return Groups(
        len(pair[0].parents), line_levels, (starts[0], starts[1]), (parents[0], parents[1])
    )
