"""Split samples into groups of equal size whose members have large inner products.

The sum of ⟨x, y⟩ over the members y of a group is ⟨x, S⟩, where S is the group's sum, so no method
here needs the matrix of all inner products.
"""

from collections.abc import Callable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from drcli.binding import training as native
from drcli.edges import Array
from drcli.errors import InputError
from drcli.options import resolve_seed, resolve_threads
from drcli.training.objective import dot
from drcli.training.samples import as_samples, dense_rows, require_finite

METHODS = ("lloyd", "greedy", "random")
MAX_PARTS = 1024
MAX_GREEDY_PRODUCTS = 1e13

LEARNING_ROWS, LEARNING_ROWS_PER_PART = 5000, 32
ITERATIONS, LEAST_ITERATIONS, SETTLED_GAIN = 16, 4, 0.001
STARTS = 4  # for so few rows that all of them are learned on
AUCTIONS = 4
BLOCK_SCORES = 1 << 22


class Correlation(NamedTuple):
    """Mean inner products over pairs of distinct samples; None where there is no such pair."""

    intra: float | None
    inter: float | None


def partition(
    x: Any,
    parts: int = 4,
    *,
    method: str = "lloyd",
    seed: int | None = None,
    threads: int | None = None,
    progress: Callable[[float], None] | None = None,
) -> Array:
    """A group number from 0 to `parts` - 1 for each row of `x`. Sizes differ by at most one.

    `lloyd` takes time linear in the number of rows; `greedy`, the poster's method, quadratic.
    """
    seed, threads = resolve_seed(seed), resolve_threads(threads)
    check_options(parts, method)
    samples = as_samples(x)
    if parts > samples.count:
        raise InputError(f"{samples.count:,} samples cannot fill {parts:,} groups; lower --parts")
    if method == "random" or parts == 1:
        require_finite(samples)
        return native.random_groups(samples.count, int(parts), seed)
    if method == "greedy":
        return _greedy(samples, int(parts), threads, progress)
    return _lloyd(samples, int(parts), seed, threads, STARTS)


def check_options(parts: int, method: str) -> None:
    if method not in METHODS:
        raise InputError(f"--method must be one of {', '.join(METHODS)}, not {method!r}")
    if not isinstance(parts, Integral) or not 1 <= int(parts) <= MAX_PARTS:
        raise InputError(f"--parts must be a whole number from 1 to {MAX_PARTS}, not {parts!r}")


def split_for_workers(samples: native.Samples, kind: str, seed: int, threads: int) -> native.Split:
    parts = min(threads, samples.count)
    if kind != "correlation" or parts == 1:
        return native.Split(parts, seed, shared=kind == "none")
    # One start: several would take far longer than training on so few rows does.
    group_of = _lloyd(samples, parts, seed, threads, 1).astype(np.uint16)  # which sorts by radix
    return native.Split(parts, seed, np.argsort(group_of, kind="stable"))


def groups_of_split(split: native.Split, count: int) -> Array:
    """Workers that all draw from every sample form one group."""
    if split.members is None:
        return native.random_groups(count, 1 if split.shared else split.groups, split.seed)
    sizes = count // split.groups + (np.arange(split.groups) < count % split.groups)
    group_of = np.empty(count, np.int32)
    group_of[split.members] = np.repeat(np.arange(split.groups), sizes)
    return group_of


def correlation(x: Any, group_of: Array, threads: int | None = None) -> Correlation:
    samples, sizes = as_samples(x), np.bincount(group_of).astype(np.float64)
    group_of = np.ascontiguousarray(group_of, np.int32)
    sums, lengths = native.group_sums(samples, group_of, len(sizes), resolve_threads(threads))
    within, pairs_within, whole = dot(sums, sums), dot(sizes, sizes), sums.sum(axis=0)
    intra_pairs, inter_pairs = pairs_within - samples.count, samples.count**2 - pairs_within
    return Correlation(
        (within - float(lengths.sum())) / intra_pairs if intra_pairs else None,
        (dot(whole, whole) - within) / inter_pairs if inter_pairs else None,
    )


def _lloyd(samples: native.Samples, parts: int, seed: int, threads: int, most_starts: int) -> Array:
    """Lloyd's method with equal sizes: learn the groups' means on some rows, then place all."""
    rows_per_feature_seen = samples.features / max(samples.row_entries, 1)
    wanted = max(LEARNING_ROWS, LEARNING_ROWS_PER_PART * parts, int(10 * rows_per_feature_seen))
    if samples.count <= wanted:
        starts = range(most_starts if samples.count <= LEARNING_ROWS else 1)
        tries = (_learn(samples, parts, seed ^ start, threads) for start in starts)
        return max(tries, key=lambda learned: learned.spread).group_of
    lots = native.random_groups(samples.count, -(-samples.count // wanted), seed)
    _, _, weights, prices = _learn(samples.pick(np.flatnonzero(lots == 0)), parts, seed, threads)
    # Blocks bound the memory. Each is a fair sample, and all but the last divide evenly.
    block = BLOCK_SCORES // parts // parts * parts
    if samples.count <= block:
        return native.balance(_affinities(samples, weights, threads), prices, AUCTIONS)
    order = np.argsort(lots, kind="stable")
    group_of = np.empty(samples.count, np.int32)
    for first in range(0, samples.count, block):
        rows = np.sort(order[first : first + block])
        affinities = _affinities(samples.pick(rows), weights, threads)
        group_of[rows] = native.balance(affinities, prices, AUCTIONS)
    return group_of


class _Learned(NamedTuple):
    group_of: Array
    spread: float  # of the groups' means, which rises with `intra`
    weights: Array  # with `prices`, these would place other samples
    prices: Array


def _learn(samples: native.Samples, parts: int, seed: int, threads: int) -> _Learned:
    group_of = native.random_groups(samples.count, parts, seed)
    sizes, everyone = np.bincount(group_of), np.arange(samples.count)
    spread, prices = 0.0, np.zeros(parts)
    for iteration in range(ITERATIONS):
        sums, lengths = native.group_sums(samples, group_of, parts, threads)
        if not lengths.max() < 1e60:
            require_finite(samples)
        mean = sums.sum(axis=0) / samples.count
        offsets = sums / sizes[:, None] - mean
        weights = np.vstack([offsets.T, -np.einsum("ij,j", offsets, mean)])
        previous, spread = spread, dot(offsets, offsets)
        if iteration >= LEAST_ITERATIONS and spread <= previous * (1 + SETTLED_GAIN):
            break
        affinities = _affinities(samples, weights, threads)
        if samples.sparse and iteration < ITERATIONS // 2:
            # A sparse row is nearly orthogonal to the others, so its own term would hold it fast.
            affinities[everyone, group_of] -= lengths / sizes[group_of]
        group_of = native.balance(affinities, prices, AUCTIONS)
    return _Learned(group_of, spread, weights, prices)


def _affinities(samples: native.Samples, weights: Array, threads: int) -> Array:
    found = native.scores(samples, weights, threads, precise=samples.values.dtype != np.uint8)
    if not np.isfinite(found).all():
        require_finite(samples)
    return found


def _greedy(
    samples: native.Samples, parts: int, threads: int, progress: Callable[[float], None] | None
) -> Array:
    """The groups take turns to pick the sample most like their own and least like the others'."""
    if samples.count * (samples.values.size + samples.features) > MAX_GREEDY_PRODUCTS:
        raise InputError(
            f"the greedy method would take hours on {samples.count:,} samples; "
            "leave out --method, or use fewer"
        )
    group_of = np.empty(samples.count, np.int32)
    waiting = np.arange(samples.count)
    sums, total = np.zeros((parts, samples.features + 1)), np.zeros(samples.features + 1)
    for turn in range(samples.count):
        group = turn % parts
        weights = (2 * sums[group] - total)[:, None]
        best = int(_affinities(samples.pick(waiting), weights, threads).argmax())
        row = dense_rows(samples, waiting[best : best + 1])[0]
        sums[group, :-1] += row
        total[:-1] += row
        group_of[waiting[best]] = group
        waiting = np.delete(waiting, best)
        if progress:
            progress(1 - (len(waiting) / samples.count) ** 2)
    return group_of
