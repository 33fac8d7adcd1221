"""Weigh whether a line is the sum of others.

Small numbers often add up by chance, so a match is scored in bits: roughly, how unlikely it would
be between unrelated lines. Published totals may miss their parts by the printing precision.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from drcli.arrays import Array

SAMPLE_LINES = 64
MAX_DECIMALS = 6
MAX_CELL_BITS = 24
MISS_BITS = 8  # the price of a cell that does not add up
VAGUE_BITS = 1.5  # and of one that nearly does, but is too small to tell
NOISE = 1e-11
# Totals that were perturbed or estimated apart from their parts stay within this share.
LOOSE_SHARE = 0.03


def slack(precision: Array | float, parts: Array | int, total: Array) -> Array:
    """How far a total may be from the sum of so many parts, all printed to `precision`."""
    steps = np.minimum((parts + 1) / 2, 1.5 * np.sqrt(parts) + 0.5)
    return np.asarray(precision * steps + 2e-6 * np.abs(total))


def agree(first: Array, second: Array) -> Array:
    return np.asarray(np.abs(first - second) <= NOISE * (np.abs(first) + np.abs(second)))


@dataclass(frozen=True)
class Fit:
    bits: float
    exact: float  # shares of the cells in which the line or its parts are not zero
    close: float
    loose: bool


class Scale:
    """How finely each column of `values` is written."""

    def __init__(self, values: Array) -> None:
        self._sample = np.minimum(np.abs(values[:: len(values) // SAMPLE_LINES + 1]), 2.0**40)

    @cached_property
    def precision(self) -> Array:
        precision = np.full(self._sample.shape[1], 1e-9)
        open_columns = np.arange(len(precision))
        for decimals in range(MAX_DECIMALS + 1):
            whole = _is_whole(self._sample[:, open_columns] * 10**decimals, 1e-7)
            precision[open_columns[whole]] = 10.0**-decimals
            open_columns = open_columns[~whole]
        return precision

    @cached_property
    def grain(self) -> Array:
        """What all values are multiples of: 10 in a table of tens, a third in one of thirds."""
        units = np.rint(np.minimum(self._sample / self.precision, 2.0**62)).astype(np.int64)
        grain = np.maximum(np.gcd.reduce(units), 1) * self.precision
        least = np.where(self._sample > 1e-6, self._sample, 2.0**40).min(axis=0)
        # Shares of small counts add up as often as the counts do, if there are few columns.
        for divisor in range(1, 201) if len(least) <= 4 else (1, 2, 3, 4, 6, 12):
            even = _is_whole(self._sample / least * divisor, 1e-4) & (least < 2.0**40)
            grain = np.where(even, np.maximum(grain, least / divisor), grain)
        return np.asarray(grain)


def _is_whole(values: Array, within: float) -> Array:
    return np.asarray((np.abs(values - np.rint(values)) <= within).all(axis=0))


def fit(line: Array, parts: Array, scale: Scale, counted: Array) -> Fit:
    """Compare a line with the sum of `parts`, in the `counted` columns."""
    total = parts.sum(axis=0)
    live = counted & ((line != 0) | (total != 0))
    if not live.any():
        return Fit(0, 1, 1, True)
    miss, size = np.abs(line - total), np.abs(line)
    allowed = slack(scale.precision, len(parts), line)
    exact, close = agree(line, total) & live, (miss <= allowed) & live
    near = close | (live & (miss <= LOOSE_SHARE * size))
    loose = 2 * near.sum() >= live.sum() or miss[live].sum() <= LOOSE_SHARE * size[live].sum()
    shares = float(exact.sum() / live.sum()), float(close.sum() / live.sum())
    if 3 * close.sum() < 2 * live.sum():
        return Fit(-np.inf, *shares, loose)
    largest = np.maximum(parts.max(axis=0), -parts.min(axis=0))
    bits = np.log2(1 + size / scale.grain)
    # A copy of one part says little, and so does a sum of 1, which probabilities often have.
    bits = np.where(agree(size, largest) | (size == 1), np.minimum(bits, 3), bits)
    vague = np.log2(np.maximum(np.abs(total) - largest, allowed) / (4 * allowed))
    bits = np.minimum(np.where(exact, bits, np.maximum(vague, -VAGUE_BITS)), MAX_CELL_BITS)
    # Columns that repeat one pattern are one piece of evidence.
    patterns = np.round((line + np.pi * largest + np.e * parts[0]) / scale.grain, 3)
    gains = np.flatnonzero(close & (bits > 0))
    gains = gains[np.unique(patterns[gains], return_index=True)[1]]
    losses = bits[close & (bits < 0)].sum() - MISS_BITS * (live & ~close).sum()
    return Fit(float(bits[gains].sum() + losses), *shares, loose)
