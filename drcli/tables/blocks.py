"""Find the totals that open or close a run of positions, by running sums.

Each pass finds the innermost blocks and takes their parts off the list, so the next pass sees the
subtotals side by side. A pass costs one sort of the positions.
"""

from collections.abc import Callable, Sequence

import numpy as np

from drcli import sets
from drcli.arrays import Array
from drcli.tables.axes import combined
from drcli.tables.evidence import MARGIN_BITS, Equation, Sample, peaks, spread
from drcli.tables.words import Naming

MAX_DEPTH = 32
_PROBED_CELLS = 3
_FIRST_LOOK = 1024  # in a long list, so many peaks are tried before all positions are
_BATCH = 2**15
# As shares of a total: what it may hold beyond its listed parts, and how far it may be off either
# way. Beyond those it takes a name that can be nothing else, such as Total.
_LARGEST_REST, _LARGEST_ERROR = 0.25, 0.03


class BlockFinder:
    """A block is a row of three numbers: its total's place in the list, its start and its end."""

    def __init__(self, sample: Sample, namings: Array, known: Sequence[Equation] = ()) -> None:
        self._sample, self._namings = sample, namings.copy()
        self._listed = np.arange(len(sample))  # the positions that may still be parts
        self._is_total = np.zeros(len(sample), bool)
        self._is_gone = np.zeros(len(sample), bool)
        self.equations: list[Equation] = []
        self.add(known)

    def add(self, equations: Sequence[Equation]) -> None:
        if equations:
            self.equations += equations
            self._is_total[[equation.total for equation in equations]] = True
            # A sum stands for its parts. A difference is no part of anything.
            gone = [own.parts for own in equations if own.signs.min() > 0]
            gone += [np.array([own.total]) for own in equations if own.is_difference]
            self._is_gone[np.concatenate([np.zeros(0, int), *gone])] = True
            is_pending = (self._namings >= Naming.LIKELY) & ~self._is_total
            self._listed = np.flatnonzero(~self._is_gone | is_pending)

    def add_up(self) -> None:
        """Take the blocks that the numbers show."""
        for _ in range(MAX_DEPTH):
            if len(self._listed) < 2 or not self._take(self._proven()):
                return

    def follow_names(self) -> None:
        """Give each remaining named total the parts that come nearest to it."""
        for _ in range(MAX_DEPTH):
            if not len(pending := self._pending()):
                return
            blocks, is_near = self._nearest(pending)
            certain = self._namings[self._listed[blocks[:, 0]]] == Naming.CERTAIN
            if not self._take(blocks[is_near]):
                doubtful = self._namings == Naming.LIKELY
                if doubtful.any():
                    self._namings[doubtful] = Naming.HINTED
                    self._listed = self._listed[~(self._is_gone & doubtful)[self._listed]]
                elif not self._take(blocks[certain]):
                    return
            self.add_up()

    def _pending(self) -> Array:
        """The places in the list that are named as totals, but have no parts yet."""
        return np.flatnonzero(self._of_listed((self._namings >= Naming.LIKELY) & ~self._is_total))

    def _take(self, blocks: Array) -> bool:
        """Accept the blocks in their order, unless they overlap."""
        taken, equations = np.zeros(len(self._listed), bool), []
        for total, start, end in blocks.tolist():
            if not taken[start:end].any():
                taken[start:end] = True
                parts = np.delete(self._listed[start:end], total - start)
                equations.append(Equation.of_sum(int(self._listed[total]), parts))
        self.add(equations)
        return bool(equations)

    def _of_listed(self, array: Array) -> Array:
        return array if len(self._listed) == len(array) else array[self._listed]

    def _proven(self) -> Array:
        """The innermost blocks whose numbers add up, in the order in which to take them."""
        values, digest = self._of_listed(self._sample.values), self._of_listed(self._sample.digest)
        sizes, probes = np.abs(digest), [_Running(digest)]
        named = np.flatnonzero(self._of_listed(self._namings))
        if len(sizes) > 8 * _FIRST_LOOK and not len(named):
            few = sets.distinct(peaks(sizes, _FIRST_LOOK), spread(len(sizes), _FIRST_LOOK))
            if not len(found := self._tried(few, probes, named, sizes)):
                return found
        # Single cells still add up where another is suppressed, or is an average.
        if values.shape[1] > 1:
            probes += [_Running(values[:, at]) for at in spread(values.shape[1], _PROBED_CELLS)]
        return self._tried(np.arange(len(sizes)), probes, named, sizes)

    def _tried(self, places: Array, probes: list["_Running"], named: Array, sizes: Array) -> Array:
        """The blocks that hold, of those that the probes propose for totals at `places`."""
        count, namings = len(sizes), self._of_listed(self._namings)
        pending = self._pending()
        starts, ends = _between(pending, places, count)
        # A total of all the others may stand anywhere, once no subtotal among them is pending.
        grand = pending if len(pending) else sets.distinct(named[:64], sizes.argmax())
        blocks = [np.array([[at, 0, count] for at in grand.tolist()])] if len(pending) < 2 else []
        for probe in probes:
            blocks.append(np.c_[places, np.maximum(probe.start(places), starts), places + 1])
            blocks.append(np.c_[places, places, np.minimum(probe.end(places), ends)])
        tried = np.concatenate(blocks)
        tried = tried[
            (tried[:, 2] - tried[:, 1] > 1) & ~self._of_listed(self._is_total)[tried[:, 0]]
        ]
        tried = tried[~self._of_listed(self._sample.blank)[tried[:, 0]].all(axis=1)]
        tried = tried[np.unique(combined([*tried.T]), return_index=True)[1]]
        bits = self._weigh(tried)
        tried, bits = tried[bits > -np.inf], bits[bits > -np.inf]
        parts = tried[:, 2] - tried[:, 1] - 1
        naming, is_all = namings[tried[:, 0]], parts == count - 1
        surplus = bits - np.log2(parts) - MARGIN_BITS
        good = (naming >= Naming.LIKELY) | ((naming == Naming.HINTED) & (surplus >= 0))
        good |= is_all & (parts > 1) & (bits >= np.where(naming, 2, MARGIN_BITS))
        good |= (parts > 1) & (surplus >= _threshold(surplus[parts > 1], count))
        if (others := good & (parts > 1)).any():
            # Beside real blocks, a position that repeats its neighbour is a block of one.
            opens = tried[:, 0] == tried[:, 1]
            good |= (parts == 1) & (surplus >= 0) & (opens == (opens[others].mean() > 0.5))
        # Inner blocks go first, and mere repeats last.
        keys = (tried[:, 1], -parts, -bits, sizes[tried[:, 0]], (parts == 1) & (naming == 0))
        order = np.lexsort(keys)
        order = order[good[order]]
        return np.asarray(tried[order[~_are_outdone(tried[order], bits[order], count)]])

    def _weigh(self, blocks: Array) -> Array:
        """The evidence for each block, in bits."""
        sample, bits = self._sample, np.full(len(blocks), -np.inf)
        values, blank = self._of_listed(sample.values), self._of_listed(sample.blank)
        add_values = _adder(values, blocks)
        add_blanks = _adder(blank, blocks) if blank.any() else None
        for first in range(0, len(blocks), _BATCH):
            at, start, end = blocks[first : first + _BATCH].T
            totals, terms = self._listed[at], end - start - 1
            sums = add_values(start, end) - values[at]
            has_gap = add_blanks(start, end) > 0 if add_blanks else np.zeros(sums.shape, bool)
            own = np.flatnonzero(sample.may_hold(totals, sums, terms, has_gap))
            # Weighed as if no one part were large, and with that part only if worth the search.
            largest = np.zeros(sums.shape)
            hope = sample.bits(totals[own], sums[own], largest[own], terms[own], has_gap[own])
            own = own[(hope >= MARGIN_BITS) | (self._namings[totals[own]] > 0)]
            for block in own[terms[own] > 1].tolist():
                parts = np.abs(values[start[block] : end[block]])
                parts[at[block] - start[block]] = 0
                largest[block] = parts.max(axis=0)
            evidence = sums[own], largest[own], terms[own], has_gap[own]
            bits[first + own] = sample.bits(totals[own], *evidence)
        return bits

    def _nearest(self, pending: Array) -> tuple[Array, Array]:
        """Each pending total's best block, best first, and whether that is near it."""
        count, values = len(self._listed), self._of_listed(self._sample.values)
        fences = sets.distinct(pending, np.flatnonzero(self._of_listed(self._is_total)))
        (near_start, near_end), (start, end) = (
            _between(own, pending, count) for own in (fences, pending)
        )
        everything = np.zeros_like(pending), np.full_like(pending, count)
        # The candidates: back and on to the next total, the same to the next pending one, and all.
        starts = np.stack([near_start, pending, start, pending, everything[0]])
        ends = np.stack([pending + 1, near_end, pending + 1, end, everything[1]])
        running, stated = _cumulative(values), values[pending]
        sums = running[ends] - running[starts] - stated
        shares = np.minimum(np.abs(sums - stated) / np.where(stated, np.abs(stated), np.inf), 1)
        # The root favours a block that is exact in some cells.
        misses = (np.sqrt(shares).sum(axis=2) / np.maximum((stated != 0).sum(axis=1), 1)) ** 2
        misses[ends - starts < 2] = np.inf
        misses[2:, self._of_listed(self._is_gone)[pending]] = (
            np.inf
        )  # or it might hold its own total
        misses[-1] += _LARGEST_ERROR / 2 if len(pending) > 1 else 0  # subtotals go first
        best = misses.argmin(axis=0), np.arange(len(pending))
        blocks, misses = np.c_[pending, starts[best], ends[best]], misses[best]
        order = np.argsort(misses, kind="stable")[: np.isfinite(misses).sum()]
        has_rest = ((sums[best] <= stated) | (stated == 0)).all(axis=1)
        return blocks[order], (misses <= np.where(has_rest, _LARGEST_REST, _LARGEST_ERROR))[order]


class _Running:
    """Running sums of one number for each position, to find the run that a position may add up."""

    def __init__(self, values: Array) -> None:
        self._values, self._sums = values, _cumulative(values)
        self._order = None if values.min() >= 0 else np.argsort(self._sums, kind="stable")
        self._sorted = self._sums if self._order is None else self._sums[self._order]

    def start(self, places: Array) -> Array:
        return self._find(self._sums[places] - self._values[places], last=False)

    def end(self, places: Array) -> Array:
        return self._find(self._sums[places + 1] + self._values[places], last=True)

    def _find(self, wanted: Array, last: bool) -> Array:
        """Of equal sums the first or the last, so that a block takes in the zeros at its edge."""
        above = np.clip(np.searchsorted(self._sorted, wanted), 1, len(self._sorted) - 1)
        low, high = self._sorted[above - 1], self._sorted[above]
        nearest = np.where(wanted - low <= high - wanted, low, high)
        found = np.searchsorted(self._sorted, nearest, "right" if last else "left") - last
        return found if self._order is None else self._order[found]


def _cumulative(values: Array) -> Array:
    sums = np.zeros((len(values) + 1, *values.shape[1:]))
    np.cumsum(values, axis=0, out=sums[1:])
    return sums


def _adder(values: Array, blocks: Array) -> Callable[[Array, Array], Array]:
    """Sums from starts to ends. Only the places where a block starts or ends need a running sum."""
    edges = sets.distinct(blocks[:, 1:], [0, len(values)])
    running = _cumulative(np.add.reduceat(values, edges[:-1], dtype=np.float64))
    return lambda start, end: running[edges.searchsorted(end)] - running[edges.searchsorted(start)]


def _between(fences: Array, places: Array, count: int) -> tuple[Array, Array]:
    """The start and end of the stretch around each place that holds no other fence."""
    padded = np.r_[-1, fences, count]
    before, after = np.searchsorted(padded, places), np.searchsorted(padded, places, "right")
    return padded[before - 1] + 1, padded[after]


def _are_outdone(blocks: Array, bits: Array, count: int) -> Array:
    """A block that lies wholly in a surer one would have its parts counted twice."""
    surest = np.zeros(count, int)
    for number in np.argsort(bits, kind="stable").tolist():
        surest[blocks[number, 1] : blocks[number, 2]] = number
    around = surest[blocks[:, 1]]
    is_inside = (around == surest[blocks[:, 2] - 1]) & (blocks[around, 0] != blocks[:, 0])
    is_inside &= np.ptp(blocks[around, 1:], axis=1) > np.ptp(blocks[:, 1:], axis=1)
    return np.asarray(is_inside & (bits[around] > bits))


def _threshold(surplus: Array, tries: int) -> float:
    """The bits that so many tries explain. Many blocks support each other (Benjamini-Hochberg)."""
    thresholds = np.log2(tries / np.arange(1, len(surplus) + 1))
    passed = np.flatnonzero(np.sort(surplus)[::-1] >= thresholds)
    return max(float(thresholds[passed[-1]]), 0) if len(passed) else np.inf
