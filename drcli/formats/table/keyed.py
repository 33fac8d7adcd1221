"""Totals among lines that have several labels, as in a long table.

There a total is a label: the line `North,Total` adds up the lines that say `North`, wherever they
are. Each column of labels is searched as one axis of the table that the lines spell out.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from drcli.arrays import Array
from drcli.formats.table import words
from drcli.formats.table.axis import ALIKE_BITS, Key, name_lines
from drcli.formats.table.blocks import HEAD_LINES, Block, Lines, Name, find_blocks
from drcli.formats.table.totals import Totals

MAX_PIVOT_CELLS = 1 << 21
# Each kind of total takes a pass over the lines. Past both limits, that would take too long.
MAX_KINDS, MAX_LINES_PASSED = 256, 1 << 27


class TangledTotalsError(Exception):
    """There are too many kinds of total to match each with its parts."""


@dataclass
class KeyedFindings:
    totals: Totals
    blocks: list[list[Block]]  # for each key, of its labels
    doubts: list[str] = field(default_factory=list)


def find_keyed(
    keys: Sequence[Key], values: Array, given: Sequence[str], unnamed: bool
) -> KeyedFindings:
    names = [name_lines(key.labels, given) for key in keys]
    _name_blanks(keys, names)
    plain: slice | Array = slice(None)
    if any((some == Name.TOTAL).any() for some in names):
        named = [some[key.codes] == Name.TOTAL for key, some in zip(keys, names, strict=True)]
        plain = np.flatnonzero(~np.any(named, axis=0))
    found = KeyedFindings(Totals.none(len(values)), [])
    for at, key in enumerate(keys):
        others = [other.codes[plain] for other in (*keys[:at], *keys[at + 1 :])]
        pivot = _pivot(key.codes[plain], len(key.labels), others, values[plain])
        hints = np.where(names[at] == Name.TOTAL, Name.PLAIN, names[at])
        result = find_blocks(_lines(key, pivot, hints), unnamed)
        found.doubts += [key.labels[block.total] for block in result.doubts]
        found.blocks.append(_with_named(result.blocks, names[at]))
    if any(found.blocks):
        found.totals = _match_lines(keys, found.blocks)
    return found


def _lines(key: Key, pivot: Array, names: Array) -> Lines:
    def handicap(line: int, neighbour: int) -> float:
        return ALIKE_BITS * words.are_alike(key.labels[line], key.labels[neighbour])

    return Lines(pivot, lambda line: np.asarray(pivot[line] != 0), names, handicap)


def _name_blanks(keys: Sequence[Key], names: Sequence[Array]) -> None:
    """A blank label may stand for all, and does so where it is only seen beside a `Total`."""
    for at, key in enumerate(keys):
        labels = key.labels[-HEAD_LINES:]
        if "" not in labels:
            continue
        blank = len(key.labels) - len(labels) + labels.index("")
        lines = np.flatnonzero(key.codes == blank)
        beside = [some[other.codes[lines]] for other, some in zip(keys, names, strict=True)]
        names[at][blank] = Name.TOTAL if np.max(beside) >= Name.TOTAL else Name.HINT


def _pivot(codes: Array, height: int, others: Sequence[Array], values: Array) -> Array:
    """Labels × the other labels' combinations, which are folded together where there are many."""
    crossing = _combine(others)
    width = int(crossing.max(initial=0)) + 1
    room = max(1, MAX_PIVOT_CELLS // (height * values.shape[1]))
    if width > room:
        width = 1 << room.bit_length() - 1
        crossing = crossing & width - 1
    cells = codes * width
    cells += crossing
    sums = [
        np.bincount(cells, column, height * width).reshape(height, width) for column in values.T
    ]
    return np.hstack(sums) if len(sums) > 1 else sums[0]


def _combine(columns: Sequence[Array]) -> Array:
    """One number for each combination of codes."""
    combined = columns[0]
    for codes in columns[1:]:
        size = int(codes.max(initial=0)) + 1
        if int(combined.max(initial=0)) * size >= 2**62:
            combined = np.unique(combined, return_inverse=True)[1]
        combined = combined * size + codes
    return combined


def _with_named(blocks: list[Block], names: Array) -> list[Block]:
    """Add the labels that say `Total`, as sums of all the plain ones."""
    plain = names < Name.TOTAL
    plain[[block.total for block in blocks]] = False
    known = {block.total for block in blocks}
    named = [line for line in np.flatnonzero(names >= Name.TOTAL).tolist() if line not in known]
    return [
        *(Block(block.total, block.parts[plain[block.parts]]) for block in blocks),
        *(Block(line, np.flatnonzero(plain)) for line in named),
    ]


def _ancestors(size: int, blocks: Sequence[Block]) -> list[Array]:
    """Maps from a label to itself, then to each total that it is part of; -1 where none is left."""
    levels, depth = [np.arange(size)], np.ones(size, np.int64)
    for block in sorted(blocks, key=lambda block: -len(block.parts)):
        if (level := depth[block.parts].max(initial=1)) == len(levels):
            levels.append(np.full(size, -1))
        levels[level][block.parts] = block.total
        depth[block.parts] = level + 1
    return levels


def _kinds_of_total(keys: Sequence[Key], maps: Sequence[Sequence[Array]], lines: Array) -> Array:
    """The combinations of levels, one for each key, at which the `lines` of totals stand."""
    columns = []
    for key, levels in zip(keys, maps, strict=True):
        level_of = np.zeros(len(key.labels), np.int64)
        for level, ancestors in enumerate(levels):
            level_of[ancestors[ancestors >= 0]] = level
        columns.append(level_of[key.codes[lines]])
    firsts = np.unique(_combine(columns), return_index=True)[1]
    kinds = np.stack(columns, axis=1)[firsts]
    return kinds[kinds.any(axis=1)]


def _match_lines(keys: Sequence[Key], blocks: Sequence[Sequence[Block]]) -> Totals:
    size = len(keys[0].codes)
    is_total = np.zeros(size, bool)
    for key, some in zip(keys, blocks, strict=True):
        is_total |= np.isin(key.codes, [block.total for block in some])
    lines, leaves = np.flatnonzero(is_total), np.flatnonzero(~is_total)
    maps = [_ancestors(len(key.labels), some) for key, some in zip(keys, blocks, strict=True)]
    owners, parts = [lines[:0]], [lines[:0]]
    kinds = _kinds_of_total(keys, maps, lines)
    if len(kinds) > MAX_KINDS and len(kinds) * size > MAX_LINES_PASSED:
        raise TangledTotalsError
    for kind in kinds:
        chosen = [levels[level] for levels, level in zip(maps, kind, strict=True)]
        columns = [
            np.concatenate([key.codes[lines], mapped[key.codes[leaves]]]) + 1
            for key, mapped in zip(keys, chosen, strict=True)
        ]
        own, wanted = np.split(_combine(columns), [len(lines)])
        order = np.argsort(own, kind="stable")
        nearest = order[np.minimum(np.searchsorted(own[order], wanted), len(own) - 1)]
        matched = own[nearest] == wanted
        owners.append(lines[nearest[matched]])
        parts.append(leaves[matched])
    return Totals.of_pairs(size, lines, np.concatenate(owners), np.concatenate(parts))
