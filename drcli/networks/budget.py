"""Share one budget of weights among layers that are never in memory together.

Magnitudes are sorted into narrow bins by their leading bits, and only the bins are kept.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from drcli.arrays import Array

_DROPPED_BITS = 45  # of a double: 128 bins to an octave
_CACHED_ENTRIES = 2**16


class Histogram(NamedTuple):
    """Of a layer's positive magnitudes, by rising bin."""

    bins: Array
    counts: Array
    sums: Array


def histogram(magnitudes: Array) -> Histogram:
    size = 1 << (63 - _DROPPED_BITS)
    counts, sums = np.zeros(size, np.int64), np.zeros(size)
    for piece in _positive_pieces(magnitudes):
        bins = _bins_of(piece)
        low, high = bins.min(initial=size), bins.max(initial=0) + 1
        bins -= low
        counts[low:high] += np.bincount(bins)
        sums[low:high] += np.bincount(bins, piece)
    used = np.flatnonzero(counts)
    return Histogram(used, counts[used], sums[used])


def cut_bin(histograms: list[Histogram], count: int) -> int:
    """The bin of the count-th largest magnitude."""
    bins, counts, _ = _joined(histograms)
    order = np.argsort(-bins)
    return int(bins[order[np.searchsorted(np.cumsum(counts[order]), count)]])


def values_in_bin(magnitudes: Array, bin: int) -> tuple[Array, Array]:
    """The values, and how often each occurs. One may be listed once for each piece."""
    found = [
        np.unique(piece[_bins_of(piece) == bin], return_counts=True)
        for piece in _positive_pieces(magnitudes)
    ]
    values, repeats = map(np.concatenate, zip(*found, strict=True))
    return values, repeats


def shares_of_largest(
    histograms: list[Histogram], count: int, cut: int, at_cut: list[tuple[Array, Array]]
) -> Array:
    """How many of the `count` largest magnitudes each layer has. Ties go to earlier layers."""
    above = np.array([h.counts[h.bins > cut].sum() for h in histograms])
    values, repeats = map(np.concatenate, zip(*at_cut, strict=True))
    owners = np.repeat(np.arange(len(at_cut)), [len(found) for found, _ in at_cut])
    order = np.argsort(-values, kind="stable")
    taken = np.diff(np.minimum(np.cumsum(repeats[order]), count - above.sum()), prepend=0)
    np.add.at(above, owners[order], taken)
    return above


def proportional_shares(histograms: list[Histogram], count: int) -> Array:
    """Each layer's sum of min(1, c × magnitude), for the c that makes `count` in all.

    A bin is capped as a whole, which only matters for the one in which the cap falls.
    """
    _, counts, sums = _joined(histograms)
    order = np.argsort(-sums / counts)
    capped = np.cumsum(counts[order]) - counts[order]
    rest = np.cumsum(sums[order][::-1])[::-1]
    # Capping too few bins, or too many, can only make the factor smaller.
    factor = ((count - capped) / rest).max()
    return np.array([np.minimum(h.counts, factor * h.sums).sum() for h in histograms])


def _joined(histograms: list[Histogram]) -> Histogram:
    """One after another, so a bin may occur more than once."""
    return Histogram(*map(np.concatenate, zip(*histograms, strict=True)))


def _positive_pieces(magnitudes: Array) -> Iterable[Array]:
    flat = magnitudes.ravel("K")
    for start in range(0, flat.size, _CACHED_ENTRIES):
        piece = flat[start : start + _CACHED_ENTRIES]
        yield piece[piece > 0].astype(np.float64)


def _bins_of(magnitudes: Array) -> Array:
    return magnitudes.view(np.int64) >> _DROPPED_BITS
