"""A few entries out of a long vector, in one pass over its weights.

Pivotal sampling (Deville and Tillé, 1998) is unbiased and negatively correlated in any order of
pairs. Pairs within a block whose probabilities add up to at most 1 only ever hand the block's sum
to one of its entries, in proportion to their weights. So round the blocks' sums first, and look for
that entry only in the blocks that came up. The entries of a heavier block go in one by one.
"""

from dataclasses import dataclass

import numpy as np

from drcli.arrays import Array
from drcli.rounding.entries import Entries, entries_of
from drcli.rounding.sampling_design import Chances, Design, inclusion_chances

BLOCK = 128
_BLOCKS_PER_PICK = 4  # with fewer, too many blocks are heavy


@dataclass(frozen=True)
class Blocks:
    """The units are the blocks, heavy ones at chance 0, followed by the `singles`."""

    weights: Array  # blocks × BLOCK
    singles: Array  # the entries of heavy blocks, and those past the last block
    chances: Chances

    @staticmethod
    def of(entries: Entries, design: Design, threads: int) -> "Blocks | None":
        """None for any other problem, and for weights that need care or an error."""
        size = entries.values.size
        if entries.lines or min(entries.shape) != 1 or not design.has_only_a_count:
            return None
        count = design.count
        if (
            not isinstance(count, int | np.integer)
            or not 0 < count <= size // BLOCK // _BLOCKS_PER_PICK
        ):
            return None
        flat = np.ascontiguousarray(entries.values.ravel(), np.float64)
        weights = flat[: size - size % BLOCK].reshape(-1, BLOCK)
        with np.errstate(all="ignore"):
            sums = weights.sum(axis=1)
            if not (flat.min() >= 0 and sums.sum() + flat[weights.size :].sum() < np.inf):
                return None
        heavy = np.flatnonzero(sums) if np.count_nonzero(sums) <= count else np.zeros(0, int)
        while True:
            inside = (heavy[:, None] * BLOCK + np.arange(BLOCK)).ravel()
            singles = np.concatenate([inside, np.arange(weights.size, size)])
            sums[heavy] = 0
            units = entries_of(np.concatenate([sums, flat[singles]]))
            chances = inclusion_chances(units, design, threads)
            # Single entries can take more than their block could, so the rest only get lighter.
            more = np.flatnonzero(chances.values[0, : len(sums)] >= 1)
            if not len(more):
                return Blocks(weights, singles, chances)
            heavy = np.union1d(heavy, more)

    def expand(self, units: Array, key: tuple[int, int, int], out: Array) -> None:
        """Mark one draw's entries in the zeros of `out`. `key` is the seed, stream and draw."""
        out[self.singles] = units[len(self.weights) :]
        blocks = np.flatnonzero(units[: len(self.weights)])
        running = np.cumsum(self.weights[blocks], axis=1)
        stream = np.random.Philox(key=np.array(key[:2], np.uint64), counter=key[2] << 64)
        points = (stream.random_raw(len(blocks)) >> np.uint64(11)) * 2.0**-53
        passed = running / running[:, -1:] <= points[:, None]
        out[blocks * BLOCK + passed.sum(axis=1)] = 1
