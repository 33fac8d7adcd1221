"""The totals along one axis of a table: which lines each adds up, and the groups that they form."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from drcli.arrays import Array
from drcli.formats.table.blocks import Block
from drcli.formats.table.grid import as_slice

_NOTHING = np.zeros(0, np.int64)


@dataclass(frozen=True)
class Totals:
    size: int  # of the axis
    lines: Array  # rising
    # Total number i is the sum of parts[bounds[i] : bounds[i + 1]], none of which is a total.
    parts: Array
    bounds: Array

    @staticmethod
    def none(size: int) -> Totals:
        return Totals(size, _NOTHING, _NOTHING, np.zeros(1, np.int64))

    @staticmethod
    def of_blocks(size: int, blocks: Sequence[Block]) -> Totals:
        blocks = sorted(blocks, key=lambda block: block.total)
        lines = np.array([block.total for block in blocks], np.int64)
        parts = np.concatenate([_NOTHING, *(block.parts for block in blocks)])
        return Totals(size, lines, parts, np.cumsum([0, *(len(block.parts) for block in blocks)]))

    @staticmethod
    def of_pairs(size: int, lines: Array, owners: Array, parts: Array) -> Totals:
        """Each of `parts` belongs to the total on the line in `owners`."""
        order = np.argsort(owners, kind="stable")
        bounds = np.append(np.searchsorted(owners[order], lines), len(parts))
        return Totals(size, lines, parts[order], bounds)

    def __len__(self) -> int:
        return len(self.lines)

    @cached_property
    def leaves(self) -> Array:
        """The lines that are not totals."""
        everything = np.arange(self.size)
        return np.delete(everything, self.lines) if len(self) else everything

    def parts_of(self, number: int) -> Array:
        return self.parts[self.bounds[number] : self.bounds[number + 1]]

    def blocks(self) -> list[Block]:
        return [Block(int(line), self.parts_of(at)) for at, line in enumerate(self.lines)]

    def add_up(self, values: Array) -> Array:
        """One row for each total, from the rows of `values`."""
        sums = np.zeros((len(self), values.shape[1]))
        if values.shape[1] > 8 and len(self) < 1000:
            for number in range(len(self)):
                sums[number] = values[as_slice(np.sort(self.parts_of(number)))].sum(axis=0)
        elif (filled := np.diff(self.bounds) > 0).any():
            sums[filled] = np.add.reduceat(values[self.parts], self.bounds[:-1][filled])
        return sums


def nest(size: int, blocks: Sequence[Block], leaves: Array) -> Array | None:
    """Group numbers of the `leaves`, a column for each level, widest first.

    Lines outside every block of a level form one group within their wider one. Of two blocks that
    cross, the smaller is left out: only nested sums can be kept.
    """
    levels: list[Array] = []
    depth, innermost = np.zeros(size, np.int64), np.zeros(size, np.int64)
    for number, block in enumerate(sorted(blocks, key=lambda block: -len(block.parts)), 1):
        parts = block.parts
        if not len(parts) or len(parts) >= len(leaves) or np.ptp(innermost[parts]):
            continue
        if (level := depth[parts[0]]) == len(levels):
            levels.append(np.zeros(size, np.int64))
        levels[level][parts] = innermost[parts] = number
        depth[parts] += 1
    groups = [np.zeros(len(leaves), np.int64)]
    for numbers in levels:
        keys = groups[-1] * (len(blocks) + 1) + numbers[leaves]
        _, firsts, codes = np.unique(keys, return_index=True, return_inverse=True)
        if len(firsts) > groups[-1].max(initial=0) + 1:
            groups.append(np.argsort(np.argsort(firsts))[codes])
    return np.stack(groups[1:], axis=1) if len(groups) > 1 else None
