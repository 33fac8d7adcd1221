"""Split samples into groups of equal size whose members have large inner products.

The sum of ⟨x, y⟩ over the members y of a group is ⟨x, S⟩, where S is the group's sum, so no method
here needs the matrix of all inner products.
"""

from collections.abc import Callable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from drcli.arrays import Array
from drcli.binding import training as native
from drcli.errors import InputError
from drcli.options import resolve_seed, resolve_threads
from drcli.training.dealing import deal
from drcli.training.problem import dot
from drcli.training.ranks import Ranks
from drcli.training.rows import SampleRows
from drcli.training.samples import dense_rows

METHODS = ("lloyd", "greedy", "random")
MAX_PARTS = 1024
MAX_GREEDY_PRODUCTS = 1e13

LEARNING_ROWS, LEARNING_ROWS_PER_PART = 5000, 32
ITERATIONS, LEAST_ITERATIONS, SETTLED_GAIN = 16, 4, 0.001  # of Lloyd's method
STARTS = 4  # random ones, of which the best is kept; only up to LEARNING_ROWS rows
AUCTIONS = 4  # see native/sgd/balance.c
BLOCK_SCORES, BLOCK_ROWS_PER_PART = 1 << 19, 4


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
    rows = SampleRows.of(x)
    if parts > rows.count:
        raise InputError(f"{rows.count:,} samples cannot fill {parts:,} groups; lower --parts")
    if method == "random" or parts == 1:
        rows.require_finite()
        return native.random_groups(rows.count, int(parts), seed)
    if method == "greedy":
        return _greedy(rows, int(parts), threads, progress)
    return lloyd(rows, int(parts), seed, threads, STARTS, Ranks())


def check_options(parts: int, method: str) -> None:
    if method not in METHODS:
        raise InputError(f"--method must be one of {', '.join(METHODS)}, not {method!r}")
    if not isinstance(parts, Integral) or not 1 <= int(parts) <= MAX_PARTS:
        raise InputError(f"--parts must be a whole number from 1 to {MAX_PARTS}, not {parts!r}")


def working_bytes(rows: SampleRows, parts: int) -> int:
    """What finding and measuring the groups takes, besides the rows."""
    learned = min(_learning_rows(rows, parts), rows.count)
    placed = max(min(_block_rows(parts), rows.count), learned)
    copied = learned * rows.features * rows.dtype.itemsize if rows.streamed else 0
    return copied + placed * (17 * parts + 64) + 20 * rows.count + 80 * parts * rows.features


def correlation(x: Any, group_of: Array, threads: int | None = None) -> Correlation:
    """On ranks, each gives the groups of its own rows."""
    rows, threads = SampleRows.of(x), resolve_threads(threads)
    parts = max(rows.ranks.world.gather_all(int(group_of.max()))) + 1
    sizes, sums, own_lengths = np.zeros(parts), np.zeros((parts, rows.features)), 0.0
    for places, block in rows.blocks(1):
        own = np.ascontiguousarray(group_of[places], np.int32)
        block_sums, lengths = native.group_sums(block, own, parts, threads)
        sizes += np.bincount(own, minlength=parts)
        sums += block_sums
        own_lengths += float(lengths.sum())
    rows.ranks.world.add_up(sizes)
    rows.ranks.world.add_up(sums)
    within, pairs_within, whole = dot(sums, sums), dot(sizes, sizes), sums.sum(axis=0)
    intra_pairs, inter_pairs = pairs_within - rows.count, rows.count**2 - pairs_within
    return Correlation(
        (within - rows.ranks.total(own_lengths)) / intra_pairs if intra_pairs else None,
        (dot(whole, whole) - within) / inter_pairs if inter_pairs else None,
    )


def lloyd(
    rows: SampleRows, parts: int, seed: int, threads: int, starts: int, ranks: Ranks
) -> Array:
    """Lloyd's method with equal sizes: learn the groups' means on some rows, then place all.

    Every rank can read all `rows`, places some of them, and gets the groups of all.
    """
    count, wanted = rows.count, _learning_rows(rows, parts)
    if count <= wanted:
        samples = rows.take(slice(0, count))
        starts = starts if count <= LEARNING_ROWS else 1
        tries = (_learn(rows, samples, parts, seed ^ start, threads) for start in range(starts))
        return ranks.world.broadcast(max(tries, key=lambda learned: learned.spread).group_of)
    chosen = np.flatnonzero(native.random_groups(count, -(-count // wanted), seed) == 0)
    _, _, weights, prices = _learn(rows, rows.take(chosen), parts, seed, threads)
    # Blocks bound the memory. Each is a fair sample, and takes up the larger groups in turn.
    blocks = max(-(-count // _block_rows(parts)), min(ranks.size, count // wanted))
    group_of = np.zeros(count, np.int32)
    for block in range(ranks.rank, blocks, ranks.size):
        places = deal(count, blocks, block, seed)
        order = (np.arange(parts) + count // blocks * block + min(block, count % blocks)) % parts
        rotated = weights[:, order]
        found = [_affinities(rows, samples, rotated, threads) for samples in rows.gather(places)]
        affinities = found[0] if len(found) == 1 else np.concatenate(found)
        group_of[places] = order[native.balance(affinities, prices[order], AUCTIONS)]
        del found, affinities  # before the next block takes their memory
    ranks.world.add_up(group_of)
    return group_of


def _learning_rows(rows: SampleRows, parts: int) -> int:
    rows_per_feature_seen = rows.features / max(rows.row_entries, 1)
    return max(LEARNING_ROWS, LEARNING_ROWS_PER_PART * parts, int(10 * rows_per_feature_seen))


def _block_rows(parts: int) -> int:
    return max(BLOCK_SCORES // parts, BLOCK_ROWS_PER_PART * parts)


class _Learned(NamedTuple):
    group_of: Array
    spread: float  # of the groups' means, which rises with `intra`
    weights: Array  # with `prices`, these would place other samples
    prices: Array


def _learn(
    rows: SampleRows, samples: native.Samples, parts: int, seed: int, threads: int
) -> _Learned:
    group_of = native.random_groups(samples.count, parts, seed)
    sizes, everyone = np.bincount(group_of), np.arange(samples.count)
    spread, prices = 0.0, np.zeros(parts)
    for iteration in range(ITERATIONS):
        sums, lengths = native.group_sums(samples, group_of, parts, threads)
        if not lengths.max() < 1e60:
            rows.require_finite()
        mean = sums.sum(axis=0) / samples.count
        offsets = sums / sizes[:, None] - mean
        weights = np.vstack([offsets.T, -np.einsum("ij,j", offsets, mean)])
        previous, spread = spread, dot(offsets, offsets)
        if iteration >= LEAST_ITERATIONS and spread <= previous * (1 + SETTLED_GAIN):
            break
        affinities = _affinities(rows, samples, weights, threads)
        if samples.sparse and iteration < ITERATIONS // 2:
            # A sparse row is nearly orthogonal to the others, so its own term would hold it fast.
            affinities[everyone, group_of] -= lengths / sizes[group_of]
        group_of = native.balance(affinities, prices, AUCTIONS)
    return _Learned(group_of, spread, weights, prices)


def _affinities(rows: SampleRows, samples: native.Samples, weights: Array, threads: int) -> Array:
    found = native.scores(samples, weights, threads, precise=samples.values.dtype != np.uint8)
    if not np.isfinite(found).all():
        rows.require_finite()
    return found


def _greedy(
    rows: SampleRows, parts: int, threads: int, progress: Callable[[float], None] | None
) -> Array:
    """The groups take turns to pick the sample most like their own and least like the others'."""
    if rows.count * (rows.count * rows.row_entries + rows.features) > MAX_GREEDY_PRODUCTS:
        raise InputError(
            f"the greedy method would take hours on {rows.count:,} samples; "
            "leave out --method, or use fewer"
        )
    samples = rows.load().take(slice(0, rows.count))
    group_of = np.empty(samples.count, np.int32)
    waiting = np.arange(samples.count)
    sums, total = np.zeros((parts, samples.features + 1)), np.zeros(samples.features + 1)
    for turn in range(samples.count):
        group = turn % parts
        weights = (2 * sums[group] - total)[:, None]
        best = int(_affinities(rows, samples.pick(waiting), weights, threads).argmax())
        row = dense_rows(samples, waiting[best : best + 1])[0]
        sums[group, :-1] += row
        total[:-1] += row
        group_of[waiting[best]] = group
        waiting = np.delete(waiting, best)
        if progress:
            progress(1 - (len(waiting) / samples.count) ** 2)
    return group_of
