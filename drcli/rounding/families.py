"""The two nested families of sums that groups give (see dr_groups), and each entry's place."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from drcli.arrays import Array
from drcli.binding.rounding import MAX_STORED, Groups
from drcli.errors import InputError
from drcli.rounding.entries import Entries
from drcli.rounding.groups import along, parents_of, taken
from drcli.sums import Grouping
from drcli.tensor import Tensor

Hierarchies = tuple[list[Grouping], list[Grouping]]  # of the rows and the columns, widest first

# Dense blocks smaller than this cost more to set up than butterflies save.
MIN_BLOCK_ENTRIES = 48


class Level(NamedTuple):
    """The sums of one size in a family: parts of rows, rows, groups of rows, or the total."""

    size: int
    grouping: Grouping | None = None
    keys: Array | range | None = None  # for parts: group × rows + row


class Family(NamedTuple):
    levels: list[Level]
    own_level: int  # where the rows themselves are
    parents: list[Array]  # of each level's sums, in the next one

    @staticmethod
    def without_groups(count: int) -> "Family":
        return Family([Level(count), Level(1)], 0, [])


class Arranged(NamedTuple):
    """Entries as the C library takes them, and how to give its draws the input's order."""

    entries: Entries
    families: tuple[Family, Family] | None = None
    groups: Groups | None = None
    undo: Callable[[Array], Array] | None = None


def hierarchies_of(tensor: Tensor) -> Hierarchies:
    if len(tensor.shape) < 2:  # a vector is rounded as one row
        return [], along(tensor, 0)
    return along(tensor, 0), along(tensor, 1)


def arrange(entries: Entries, hierarchies: Hierarchies, *, listed: bool) -> Arranged:
    """If `listed`, or with tiny blocks, a dense matrix becomes a list of all its entries."""
    if not any(hierarchies) or not entries.values.size:
        return Arranged(_all_listed(entries) if listed and not entries.lines else entries)
    if entries.line_numbers:
        rows, cols = map(taken, hierarchies, entries.line_numbers)
        hierarchies = (rows, cols)
    if entries.lines or listed:
        return _in_families(entries if entries.lines else _all_listed(entries), hierarchies)
    return _in_blocks(entries, hierarchies)


def _all_listed(dense: Entries) -> Entries:
    values = _as_one_row(dense.values)
    rows, cols = np.indices(dense.shape, np.int32).reshape(2, -1)
    return dense._replace(values=values, lines=(rows, cols))


def _as_one_row(values: Array) -> Array:
    if values.size > MAX_STORED:
        raise InputError(f"this job takes at most {MAX_STORED:,} entries; split the matrix")
    return values.reshape(1, -1)


def _in_families(entries: Entries, hierarchies: Hierarchies) -> Arranged:
    assert entries.lines
    families, leaves = [], []
    for side in (0, 1):
        count, crossing = entries.shape[side], hierarchies[1 - side]
        leaf, keys = entries.lines[side], None
        if crossing:
            offsets = crossing[-1].all_codes.astype(np.int64) * count
            leaf = offsets[entries.lines[1 - side]] + leaf
            if crossing[-1].count * count > len(leaf):
                keys, leaf = np.unique_inverse(leaf)
        families.append(_family(count, hierarchies[side], crossing, keys))
        leaves.append(leaf.astype(np.int32, copy=False))
    pair = (families[0], families[1])
    entries = entries._replace(shape=_leaf_counts(pair), lines=(leaves[0], leaves[1]))
    return Arranged(entries, pair, _describe(pair))


def _in_blocks(entries: Entries, hierarchies: Hierarchies) -> Arranged:
    """Bring each smallest group together, with the longer side of large blocks along the rows."""
    values = entries.values
    starts, in_order, inverses = [], [], {}
    down, across = (own[-1].count if own else 1 for own in hierarchies)
    are_tiny = values.size < MIN_BLOCK_ENTRIES * down * across
    transpose = not are_tiny and values.shape[0] * across > values.shape[1] * down
    for side, own in enumerate(hierarchies):
        codes = own[-1].all_codes if own else np.zeros(values.shape[side], np.int64)
        starts.append(np.concatenate([[0], np.bincount(codes).cumsum()]))
        if (np.diff(codes) < 0).any():
            order = np.argsort(codes, kind="stable")
            values, inverses[side + 1] = values.take(order, side), np.argsort(order)
            own = taken(own, order)
        in_order.append(own)
    if transpose:
        values, starts, in_order = values.T, starts[::-1], in_order[::-1]
    rows, cols = in_order
    pair = (_family(values.shape[0], rows, cols), _family(values.shape[1], cols, rows))

    def undo(draws: Array) -> Array:
        draws = draws.transpose(0, 2, 1) if transpose else draws.reshape(-1, *values.shape)
        for axis, inverse in inverses.items():
            draws = draws.take(inverse, axis)
        return draws

    groups = _describe(pair)._replace(block_starts=(starts[0], starts[1]), transposed=transpose)
    blocks = entries._replace(values=values, shape=_leaf_counts(pair))
    if are_tiny:
        blocks = blocks._replace(values=_as_one_row(values), lines=_parts_of_entries(starts))
    return Arranged(blocks, pair, groups, undo)


def _parts_of_entries(starts: list[Array]) -> tuple[Array, Array]:
    """Each entry's part of its row, and of its column, given where the groups start."""
    rows, cols = (np.arange(own[-1], dtype=np.int32) for own in starts)
    down, across = (np.arange(len(own) - 1, dtype=np.int32).repeat(np.diff(own)) for own in starts)
    return (rows[:, None] + across * len(rows)).ravel(), (down[:, None] * len(cols) + cols).ravel()


def _family(
    count: int, own: list[Grouping], crossing: list[Grouping], keys: Array | None = None
) -> Family:
    """Of `count` rows, from the groupings of the rows (`own`) and of the columns (`crossing`).

    `keys` lists the smallest parts of rows, if only some of them hold entries.
    """
    levels, parents = [], []
    for index in reversed(range(len(crossing))):
        grouping = crossing[index]
        own_keys = range(grouping.count * count) if keys is None else keys
        levels.append(Level(len(own_keys), grouping, own_keys))
        wider: Array = np.zeros(grouping.count, np.int64)
        if index:
            wider = parents_of(grouping, crossing[index - 1]) * count
        above: Array
        if keys is None:
            above = (wider.astype(np.int32)[:, None] + np.arange(count, dtype=np.int32)).ravel()
        elif index:
            keys, above = np.unique_inverse(wider[keys // count] + keys % count)
        else:
            above = keys % count
        parents.append(above)
    levels.append(Level(count))
    narrower = None
    for grouping in reversed(own):
        parents.append(parents_of(narrower, grouping) if narrower else grouping.all_codes)
        levels.append(Level(grouping.count, grouping))
        narrower = grouping
    parents.append(np.zeros(levels[-1].size, np.int64))
    return Family([*levels, Level(1)], len(crossing), parents)


def _leaf_counts(pair: tuple[Family, Family]) -> tuple[int, int]:
    return pair[0].levels[0].size, pair[1].levels[0].size


def _describe(pair: tuple[Family, Family]) -> Groups:
    starts = [np.cumsum([0, *(level.size for level in family.levels)]) for family in pair]
    if (sums := starts[0][-1] + starts[1][-1]) > MAX_STORED:
        raise InputError(f"the groups make {sums:,} sums, over the limit of {MAX_STORED:,}")
    parents = [
        np.concatenate([*map(np.add, family.parents, own[1:].tolist())], dtype=np.int32)
        for family, own in zip(pair, starts, strict=True)
    ]
    own_levels = (pair[0].own_level, pair[1].own_level)
    return Groups(
        len(pair[0].parents), own_levels, (starts[0], starts[1]), (parents[0], parents[1])
    )
