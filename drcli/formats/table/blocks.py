"""Find the lines of a matrix that are sums: of all the others, or of a block beside them.

Each round finds one level and removes it, so that the next sees plain lines again. A line's name
can vouch for it; without a name the numbers must, and a weak case is reported as a doubt.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property

import numpy as np

from drcli.arrays import Array
from drcli.formats.table.evidence import Fit, Scale, agree, fit, slack

SURE_BITS = 13
DOUBT_BITS = 6
LEAST_BITS = 3  # for one of several subtotals that make the case together
ESTABLISHED_BLOCKS = 50  # after so many, one more that adds up exactly needs no weighing
MAX_LEVELS = 12
MAX_JUDGED_COLUMNS = 8192
PROBE_COLUMNS = 16
SMALL_TABLE_CELLS = 50_000
# A longer table is searched for unnamed subtotals only if it shows one this early.
HEAD_LINES = 4096


class Name(IntEnum):
    PLAIN = 0
    HINT = 1  # `All ages`
    TOTAL = 2  # `Total`
    GIVEN = 3  # listed in --totals


@dataclass(frozen=True)
class Block:
    total: int
    parts: Array  # lines that are not totals
    score: float = 0


@dataclass
class Findings:
    blocks: list[Block] = field(default_factory=list)
    doubts: list[Block] = field(default_factory=list)
    # A total that two different blocks add up to: the one in `blocks`, and this.
    rival: Block | None = None


@dataclass(frozen=True)
class Lines:
    values: Array
    filled: Callable[[int], Array]  # a line's cells that are not blank
    names: Array
    # How many more bits a line needs because its label is like its neighbour's.
    handicap: Callable[[int, int], float]


def find_blocks(lines: Lines, unnamed: bool = True, sure_bits: float = SURE_BITS) -> Findings:
    with np.errstate(all="ignore"):
        return _Search(lines, sure_bits).run(unnamed)


Judge = Callable[[int, Array, float], float]


class _Search:
    def __init__(self, lines: Lines, sure_bits: float) -> None:
        self.lines, self.names, self.sure_bits = lines, lines.names, sure_bits
        count, width = lines.values.shape
        # Lines that add up do so under any weights, which makes one number of each line.
        weights = 1 + np.sin(np.arange(width) * np.sqrt(2.0)) / 2
        self.weighed = lines.values @ weights
        self.columns: slice | Array = slice(None)
        if width > MAX_JUDGED_COLUMNS:
            used = np.flatnonzero(np.ones(count) @ lines.values)
            self.columns = used[:: len(used) // MAX_JUDGED_COLUMNS + 1] if len(used) else slice(1)
        self.values = lines.values[:, self.columns]
        self.scale = Scale(self.values)
        self.remaining = np.flatnonzero((self.weighed != 0) | (self.names > Name.PLAIN))
        self.owner = np.full(count, -1)  # the total of the widest block that a line is in
        self.found = Findings()

    def run(self, unnamed: bool) -> Findings:
        for _ in range(MAX_LEVELS):
            if len(self.remaining) < 2:
                break
            blocks = self._named(self._fits_closely)
            blocks = blocks or (self._unnamed() if unnamed else [])
            blocks = blocks or self._named(self._fits_loosely) or self._named(self._is_given)
            if not blocks:
                break
            self.found.blocks += blocks
            self.found.doubts = []
            for block in blocks:
                self.owner[block.parts] = block.total
            totals = [block.total for block in blocks]
            self.remaining = self.remaining[~np.isin(self.remaining, totals)]
        self.found.rival = self._rival()
        return self._with_zero_lines()

    def _fit(self, line: int, parts: Array, named: bool) -> Fit:
        filled = self.lines.filled(line)[self.columns]
        first, last = sorted((parts[0], parts[-1]))
        rows = slice(first, last + 1) if last - first + 1 == len(parts) else parts
        return fit(self.values[line], self.values[rows], self.scale, filled | (not named))

    def _fits_closely(self, line: int, parts: Array, _cost: float) -> float:
        result = self._fit(line, parts, named=True)
        if self.names[line] == Name.HINT:
            # With small numbers a near miss is no evidence, and one part is only a copy.
            vouched = result.exact >= 2 / 3 or result.bits > 0
            if not vouched or not self.weighed[line] or (len(parts) == 1 and result.exact < 1):
                return 0
        elif result.exact < 1 / 2 and result.close < 1 and result.bits <= 0:
            return 0
        return SURE_BITS * (1 + result.exact) + max(result.bits, 0)

    def _fits_loosely(self, line: int, parts: Array, _cost: float) -> float:
        if self.names[line] == Name.HINT and (len(parts) < 2 or not self.weighed[line]):
            return 0
        result = self._fit(line, parts, named=True)
        if self.names[line] == Name.HINT and self._miss(line, parts) > 0.02:
            return 0
        return SURE_BITS * result.loose * (2 - self._miss(line, parts))

    def _is_given(self, line: int, parts: Array, _cost: float) -> float:
        return SURE_BITS * bool(self.names[line] == Name.GIVEN) * (2 - self._miss(line, parts))

    def _miss(self, line: int, parts: Array) -> float:
        own, total = self.weighed[line], self.weighed[parts].sum()
        return float(np.nan_to_num(abs(own - total) / (abs(own) + abs(total))))

    def _bits(self, line: int, parts: Array, cost: float) -> float:
        if len(parts) < 2:
            return 0
        nearest = int(parts[np.abs(parts - line).argmin()])
        return self._fit(line, parts, named=False).bits - cost - self.lines.handicap(line, nearest)

    def _named(self, judge: Judge) -> list[Block]:
        named = self.names[self.remaining] > Name.PLAIN
        if not named.any():
            return []
        options = [self._whole(np.flatnonzero(named)[[0, -1]], judge)]
        # Where many totals stand before their blocks, the table opens with one.
        directions = [1, -1] if named[0] or named.sum() < 100 else [1]
        for order in (self.remaining[::direction] for direction in directions):
            positions = np.flatnonzero(self.names[order] > Name.PLAIN)
            starts = _nearest_starts(self.weighed[order])[positions, None]
            options.append(self._runs(order, positions, starts, judge))
        return max(options, key=_score)

    def _unnamed(self) -> list[Block]:
        weighed = self.weighed[self.remaining]
        halfway = int(np.abs(2 * weighed - weighed.sum()).argmin())
        ends = {0, len(weighed) - 1, halfway}
        options = [self._whole([at for at in ends if self._may_be_whole(at)], self._bits)]
        head = self.remaining[:HEAD_LINES]
        for direction in (1, -1):
            runs = self._unnamed_runs(head[::direction])
            if len(head) < len(self.remaining):
                sure = _score(runs) >= self.sure_bits
                runs = self._unnamed_runs(self.remaining[::direction]) if sure else []
            options.append(runs)
        best = max(options, key=_score)
        if _score(best) >= self.sure_bits:
            return best
        self.found.doubts = best if _score(best) >= DOUBT_BITS else []
        return []

    def _may_be_whole(self, position: int) -> bool:
        """A quick look that spares a long table the full comparison."""
        if self.values.size <= SMALL_TABLE_CELLS:
            return True
        own = self.weighed[self.remaining[position]]
        return bool(4 * abs(own) >= abs(self.weighed[self.remaining].sum() - own))

    def _whole(self, positions: Array | list[int], judge: Judge) -> list[Block]:
        """The best of these lines as the sum of all the others."""
        blocks = []
        for position in sorted(set(positions)):
            line, parts = int(self.remaining[position]), np.delete(self.remaining, position)
            if self.owner[line] < 0 and not (self.names[parts] >= Name.TOTAL).any():
                inside = 0 < position < len(parts)
                cost = 1 + inside * np.log2(len(parts))
                # A block that happens to be everything scores the same; this reading wins.
                score = judge(line, parts, cost)
                blocks.append(Block(line, parts, score + 1e-6 * (score > 0)))
        return [max(blocks, key=lambda b: b.score)] if any(b.score > 0 for b in blocks) else []

    @cached_property
    def probes(self) -> Array:
        """The columns that hold the most, in which a match says the most."""
        sample = self.values[:: len(self.values) // 256 + 1]
        bits = np.log2(1 + np.abs(sample) / self.scale.grain).sum(axis=0)
        return np.argsort(-bits, kind="stable")[:PROBE_COLUMNS]

    def _unnamed_runs(self, order: Array) -> list[Block]:
        """Propose where each line's block would start, and judge the few that a look confirms."""
        weighed, cells = self.weighed[order], self.values[np.ix_(order, self.probes)]
        precision, grain = self.scale.precision[self.probes], self.scale.grain[self.probes]
        sums = np.concatenate([np.zeros((1, cells.shape[1])), np.cumsum(cells, axis=0)])
        weighed_sums = np.concatenate([[0], np.cumsum(weighed)])
        positions = np.arange(len(order))
        bits = np.log2(1 + np.abs(cells) / grain)
        proposals = []
        for probe in (weighed, *cells.T[: 3 * (cells.shape[1] >= 3)]):
            starts = _nearest_starts(probe)
            sizes = np.maximum(positions - starts, 0)
            miss = np.abs(sums[:-1] - sums[starts] - cells)
            allowed = slack(precision, sizes[:, None], cells) + 1e-13 * np.abs(sums[:-1])
            gained = np.where(miss <= allowed, bits - 3 * (miss > precision / 2), -3).sum(axis=1)
            likely = (gained >= LEAST_BITS) & ((miss <= allowed).mean(axis=1) >= 2 / 3)
            if self.values.shape[1] > PROBE_COLUMNS:
                likely &= gained >= 2 * SURE_BITS
                likely |= agree(weighed_sums[:-1], weighed_sums[starts] + weighed)
            # Away from the table's edge and from other subtotals, a block needs a strong case.
            follows = (starts == 0) | likely[starts - 1] | (gained >= np.log2(len(order)))
            follows |= self.values.shape[1] > PROBE_COLUMNS
            proposals.append(np.where(likely & follows & (sizes >= 2), starts, -1))
        starts = np.stack(proposals, axis=1)
        positions = np.flatnonzero((starts >= 0).any(axis=1))
        return self._runs(order, positions, starts[positions], self._bits)

    def _runs(self, order: Array, positions: Array, starts: Array, judge: Judge) -> list[Block]:
        """Blocks that end in their total, along `order`. None overlaps another or a `Total`."""
        blocks: list[Block] = []
        anchor = 0
        after_total = np.where(self.names[order] >= Name.TOTAL, np.arange(len(order)) + 1, 0)
        earliest = np.maximum.accumulate(np.append(0, after_total))[positions].tolist()
        sums = np.concatenate([[0], np.cumsum(self.weighed[order])])
        for position, proposed, least in zip(
            positions.tolist(), starts.tolist(), earliest, strict=True
        ):
            line, anchor = int(order[position]), max(anchor, least)
            if self.owner[line] >= 0:
                continue
            named = judge != self._bits
            miss = abs(sums[position] - sums[anchor] - self.weighed[line])
            regular = len(blocks) >= ESTABLISHED_BLOCKS and position - anchor >= 2
            if regular and miss <= 1e-13 * abs(sums[position]):
                best = Block(line, order[anchor:position], blocks[-1].score)
            else:
                adjacent = named or position - anchor <= 2 * (position - max(proposed))
                options = {start for start in (*proposed, *[anchor] * adjacent) if start >= anchor}
                best = self._best_run(order, sums, position, sorted(options), anchor, judge)
            if best.score >= LEAST_BITS:
                blocks.append(best)
                anchor = position + 1
        return blocks

    def _best_run(
        self, order: Array, sums: Array, end: int, starts: list[int], anchor: int, judge: Judge
    ) -> Block:
        line = int(order[end])
        options = [Block(line, order[:0])]
        for start in starts:
            if start >= end or self._splits_block(order, start):
                continue
            # A long block whose sum is far off is not worth adding up cell by cell.
            far = abs(sums[end] - sums[start]) > 4 * abs(self.weighed[line])
            if not far or self.names[line] >= Name.TOTAL or end - start < 10:
                cost = np.log2(end - start) + (start != anchor) * (np.log2(len(order)) + 2)
                options.append(Block(line, order[start:end], judge(line, order[start:end], cost)))
        return max(options, key=lambda block: block.score)

    def _splits_block(self, order: Array, start: int) -> bool:
        return bool(start and self.owner[order[start - 1]] == self.owner[order[start]] >= 0)

    def _rival(self) -> Block | None:
        for block in self.found.blocks[-8:]:
            for parts in self._neighbours(block):
                named = self.names[block.total] > Name.PLAIN
                if self._bits(block.total, parts, 0) >= (DOUBT_BITS if named else SURE_BITS):
                    return Block(block.total, np.sort(parts))
        return None

    def _neighbours(self, block: Block) -> Iterator[Array]:
        """On either side of a block, the run of free lines whose sum is nearest to its total."""
        low, high = min(block.total, block.parts.min()), max(block.total, block.parts.max())
        for side in (
            self.remaining[self.remaining > high],
            self.remaining[self.remaining < low][::-1],
        ):
            side = side[np.cumsum(self.owner[side] >= 0) == 0]
            if len(side) >= 2:
                misses = np.abs(np.cumsum(self.weighed[side]) - self.weighed[block.total])
                yield side[: misses.argmin() + 1]

    def _with_zero_lines(self) -> Findings:
        """Give lines of zeros, which the search left out, to the blocks that they stand in."""
        if not self.found.blocks:
            return self.found
        plain = np.ones(len(self.names), bool)
        plain[[block.total for block in self.found.blocks]] = False
        plain &= self.names < Name.TOTAL
        leaves = np.flatnonzero(plain)
        nonzero = np.count_nonzero(self.weighed[leaves])
        for at, block in enumerate(self.found.blocks):
            ends = (block.total, block.parts[0], block.parts[-1])
            parts = leaves[leaves.searchsorted(min(ends)) : leaves.searchsorted(max(ends) + 1)]
            whole = len(parts) >= nonzero and np.count_nonzero(self.weighed[parts]) == nonzero
            parts = leaves if whole and self.weighed[block.total] else parts
            self.found.blocks[at] = Block(block.total, parts, block.score)
        self._add_zero_totals(leaves)
        return self.found

    def _add_zero_totals(self, leaves: Array) -> None:
        """A `Total` of nothing but zeros sums no line that could change."""
        known = {block.total for block in self.found.blocks}
        for line in np.flatnonzero((self.names >= Name.TOTAL) & (self.weighed == 0)).tolist():
            if line not in known:
                self.found.blocks.append(Block(line, leaves[:0]))


def _score(blocks: list[Block]) -> float:
    return sum(block.score for block in blocks)


def _nearest_starts(values: Array) -> Array:
    """For each position i, the start s for which values[s:i] adds up nearest to values[i]."""
    sums = np.concatenate([[0], np.cumsum(values)])[:-1]
    order = np.argsort(sums, kind="stable")
    ranked, wanted = sums[order], sums - values
    above = np.minimum(np.searchsorted(ranked, wanted), len(ranked) - 1)
    below = np.maximum(above - 1, 0)
    nearer_below = np.abs(ranked[below] - wanted) < np.abs(ranked[above] - wanted)
    return np.asarray(order[np.where(nearer_below, below, above)])
