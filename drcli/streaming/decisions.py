"""One rank's decision bits, which wait on disk between the merge tree and the output."""

import numpy as np

from drcli.arrays import Array
from drcli.cluster import World
from drcli.formats import extents
from drcli.formats.stored import RawArray

_MOST_PENDING = 2**18
_PATCH_BYTES = 2**20
DECIDING_BYTES = 40 * _MOST_PENDING


class Decisions:
    """A leaf stores its bits. Nodes above it later name the entries that they have raised.

    An entry's number is that of its bit, after its rank's `first_bit`.
    """

    def __init__(self, size: int, world: World) -> None:
        self.extent = extents.temporary(size, "streaming")
        self.bytes = RawArray(self.extent, (size,), np.dtype(np.uint8))
        self._world, self._rank_shift = world, 63 - world.size.bit_length()
        self.first_bit = world.rank << self._rank_shift
        self._pending: list[Array] = []
        self._pending_count = 0

    def raise_own(self, risen: Array, stored_bytes: int) -> None:
        """Only the first `stored_bytes` are sure to be on disk by now."""
        self._pending.append(risen)
        self._pending_count += len(risen)
        if self._pending_count > _MOST_PENDING:
            self._flush(stored_bytes)

    def finish(self, risen: Array) -> None:
        """With the last entries, which may be any rank's. Every rank calls this."""
        risen = np.sort(risen)
        ranks, firsts = np.unique(risen >> self._rank_shift, return_index=True)
        messages = dict(zip(ranks.tolist(), np.split(risen, firsts)[1:], strict=True))
        self._pending += self._world.exchange(messages).values()
        self._flush(len(self.bytes))

    def _flush(self, stored_bytes: int) -> None:
        bits = np.sort(np.concatenate([np.empty(0, np.int64), *self._pending])) - self.first_bit
        ready = np.searchsorted(bits, 8 * stored_bytes)
        self._pending, self._pending_count = [bits[ready:] + self.first_bit], 0
        places, masks = bits[:ready] >> 3, (1 << (bits[:ready] & 7)).astype(np.uint8)
        done = 0
        while done < ready:
            end = int(np.searchsorted(places, places[done] + _PATCH_BYTES))
            stretch = slice(int(places[done]), int(places[end - 1]) + 1)
            patch = self.bytes[stretch]
            np.bitwise_or.at(patch, places[done:end] - stretch.start, masks[done:end])
            self.bytes[stretch], done = patch, end
