"""Choose rows that are a fair sample of a file, in whatever order it was saved."""

import numpy as np

from drcli.arrays import Array

RUNS = 512
GOLDEN_FRACTION = 0.6180339887498949


def deal(count: int, hands: int, hand: int, seed: int, runs: int = RUNS) -> Array:
    """Deal `count` rows into `hands` like cards, and give the rising row numbers of one `hand`.

    Hands differ in size by at most one, the larger first.
    The rows are cut into `runs` or more stretches, and each stretch gives every hand one unbroken
    run, by lot. So a hand takes few reads, and has its share of each class of a sorted file.
    """
    length = max(count // (hands * runs), 1)
    stretches = count // (hands * length)
    turns = np.random.default_rng(seed).integers(hands, size=stretches)
    starts = (np.arange(stretches) * hands + (turns + hand) % hands) * length
    dealt = stretches * hands * length
    each, larger = divmod(count - dealt, hands)
    rest = dealt + hand * each + min(hand, larger) + np.arange(each + (hand < larger))
    return np.concatenate([np.add.outer(starts, np.arange(length)).reshape(-1), rest])


def irregular_places(count: int) -> Array:
    """One number between each whole number and the next, so that no period in data can hide."""
    places = np.arange(count, dtype=np.float64)
    places += (places * places * GOLDEN_FRACTION + 0.5) % 1
    return places


def spread_rows(count: int, wanted: int) -> Array:
    """Up to `wanted` row numbers, from all over `count` rows."""
    if count <= wanted:
        return np.arange(count)
    return (irregular_places(wanted) * (count / wanted)).astype(np.int64)
