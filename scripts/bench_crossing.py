"""Sums that cross: misses, mending and bias, which need no clock; and speed beside HiGHS.

With --data, it also rounds the household problems in that folder's households.npz, if there is one.
"""

import itertools
import multiprocessing
import resource
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from benching import by, paragraph, parser_for, race, region, show, table
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, OptimizeResult, milp

import drcli
from drcli.arrays import Array

Shape = tuple[int, ...]
Maker = Callable[[Shape, int], Array]
WHOLE = 1e-5  # a sum this near a whole number must end at it


def poisson(shape: Shape, seed: int = 0) -> Array:
    return np.random.default_rng(seed).poisson(3, shape) / 5


def mostly_zeros(shape: Shape, seed: int = 0) -> Array:
    return np.random.default_rng(seed).poisson(0.3, shape) / 3


def uniform(shape: Shape, seed: int = 0, step: int = 5) -> Array:
    return np.random.default_rng(seed).integers(0, 60, shape) / step


def tight(shape: Shape, seed: int = 0) -> Array:
    """Counts at a step of 5, of three axes, whose one-way sums are all whole."""
    counts = np.random.default_rng(seed).integers(0, 20, shape)
    counts[:, 0, 0] += -counts.sum((1, 2)) % 5
    counts[0, 1:, 0] += -counts.sum((0, 2))[1:] % 5
    counts[0, 0, 1:] += -counts.sum((0, 1))[1:] % 5
    counts[0, 0, 0] += -counts[0].sum() % 5
    return counts / 5


KINDS: dict[str, Maker] = {
    "whole one-way sums": tight,
    "small counts": poisson,
    "mostly zeros, step 3": mostly_zeros,
    "large counts": uniform,
    "large counts, step 3": partial(uniform, step=3),
}


def summed_axes(count: int) -> Iterator[Shape]:
    for size in range(1, count + 1):
        yield from itertools.combinations(range(count), size)


def margin_errors(x: Array, rounded: Array) -> Array:
    return np.concatenate([np.abs((rounded - x).sum(axes)).ravel() for axes in summed_axes(x.ndim)])


def highs(x: Array, costs: Array) -> OptimizeResult:
    """The cheapest choice of entries to round up that keeps every margin."""
    fractions, blocks = x.ravel() % 1, []
    for axes in summed_axes(x.ndim):
        margin = x.sum(axes, keepdims=True)
        sums = np.broadcast_to(np.arange(margin.size).reshape(margin.shape), x.shape).ravel()
        blocks.append(sparse.csr_array((np.ones(x.size), (sums, np.arange(x.size)))))
    matrix = sparse.vstack(blocks)
    totals = matrix @ fractions
    kept = LinearConstraint(matrix, np.floor(totals + WHOLE), np.ceil(totals - WHOLE))
    bounds = Bounds(0, np.ceil(fractions))
    return milp(costs, constraints=kept, integrality=1, bounds=bounds, options={"time_limit": 30})


def quality_row(shape: Shape, kind: str, tables: int) -> list[str | float]:
    measured = []
    for seed in range(tables):
        x = KINDS[kind](shape, seed)
        unbiased, mended = (drcli.round(x, seed=seed, prefer=way) for way in ("unbiased", "sums"))
        before, after = (margin_errors(x, rounded) for rounded in (unbiased, mended))
        counts = [(errors > 1 - WHOLE).sum() for errors in (before, after)]
        measured.append([*counts, after.max(), 100 * (unbiased != mended).mean()])
    first, left, worst, moved = np.transpose(measured)
    return [
        f"{by(shape)}, {kind}",
        f"{len(after):,}",
        show(first.mean(), 2),
        show(left.mean(), 2),
        f"{np.count_nonzero(left)} of {tables}",
        show(worst.max(), 2),
        f"{show(moved.mean(), 2)}% ({show(moved.max(), 2)}%)",
    ]


def quality(quick: bool) -> None:
    cases = [
        ((8, 9, 7), "large counts", 100),
        ((30, 30, 30), "whole one-way sums", 100),
        ((100, 50, 20), "whole one-way sums", 100),
        ((100, 50, 20), "mostly zeros, step 3", 100),
        ((12, 6, 2, 4), "small counts", 100),
        ((100, 18, 2, 6), "small counts", 100),
        ((12, 12, 12, 12), "large counts", 10),
        ((12, 12, 12, 12), "large counts, step 3", 1),
        ((12, 12, 12, 12), "mostly zeros, step 3", 1),
        ((40, 9, 2, 5, 4), "small counts", 5),
    ]
    header = ["Table", "Sums", "Missed, unbiased", "Missed, default", "Tables with a miss"]
    with region("crossing-misses"):
        table(
            [*header, "Worst error, steps", "Entries mended (most)"],
            (quality_row(*case) for case in ([((4, 3, 3), "small counts", 2)] if quick else cases)),
        )


def bias_row(shape: Shape, draws: int) -> list[str | float]:
    x = poisson(shape)
    chances = x % 1
    variances = (chances * (1 - chances))[chances > 0] / draws
    row: list[str | float] = [by(shape), f"{draws:,}", show(np.sqrt(variances.mean()), 2)]
    for way in ("unbiased", "sums"):
        errors = (drcli.round(x, seed=1, draws=draws, prefer=way).mean(0) - x)[chances > 0]
        row += [show(np.sqrt(np.mean(errors**2)), 2), show(np.abs(errors).max(), 2)]
    return row


def bias(quick: bool) -> None:
    cases = [((4, 4, 3), 20_000), ((8, 9, 7), 10_000), ((30, 30, 30), 1000), ((12, 6, 2, 4), 2000)]
    header = ["Table", "Draws", "Chance alone, RMS", "Unbiased, RMS", "Unbiased, worst"]
    with region("crossing-bias"):
        table(
            [*header, "Default, RMS", "Default, worst"],
            (bias_row(*case) for case in ([((4, 3, 3), 20)] if quick else cases)),
        )


def closest(quick: bool) -> None:
    def row(shape: Shape) -> list[str | float]:
        changes = []
        for seed in range(1 if quick else 5):
            x = np.random.default_rng(seed).random(shape)
            least = highs(x, 1 - 2 * x.ravel())
            assert least.status == 0
            results = (drcli.round(x, seed=1, method=way) for way in ("closest", "dependent"))
            changes.append([least.fun + x.sum(), *(np.abs(own - x).sum() for own in results)])
        best, *ours = np.sum(changes, 0)
        return [by(shape), *(f"{100 * max(own / best - 1, 0):.2f}%" for own in ours)]

    shapes = [(3, 3, 2)] if quick else [(4, 3, 3), (8, 9, 7), (5, 4, 3, 2)]
    with region("crossing-closest"):
        table(["Table", "`closest`", "`dependent`"], map(row, shapes))


def households(path: Path) -> None:
    data = np.load(path)
    problems = [(data[f"weights_{k}"], data[f"classes_{k}"]) for k in range(len(data) // 2)]

    def round_all() -> list[Array]:
        return [drcli.round(x, seed=1, threads=1, row_groups=classes) for x, classes in problems]

    errors = []
    for (x, classes), rounded in zip(problems, round_all(), strict=True):
        change = rounded - x
        errors += [change.sum(0), change.sum(1)]
        errors += [change[own == level].sum(0) for own in classes.T for level in np.unique(own)]
    sizes = np.abs(np.concatenate(errors))
    with region("crossing-households"):
        paragraph(
            f"The {len(problems)} problems take {show(race(round_all)[0], 2)} s in all, and miss "
            f"{(sizes > 1 - WHOLE).sum()} of their {len(sizes):,} sums."
        )


def time_and_peak(shape: Shape) -> tuple[float, float]:
    """Seconds, and the peak bytes of the whole process."""
    x = tight(shape)
    seconds = race(partial(drcli.round, x, seed=1, threads=1))[0]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, peak * (1 if sys.platform == "darwin" else 1024)


def speed(quick: bool) -> None:
    small, large = ((10, 5, 4), (20, 10, 10)) if quick else ((100, 50, 20), (1000, 100, 100))
    with multiprocessing.get_context("spawn").Pool(1) as fresh:
        large_seconds, peak = fresh.apply(time_and_peak, (large,))
    x = tight(small)
    (own,) = race(partial(drcli.round, x, seed=1, threads=1), quick=quick)
    start = time.perf_counter()
    assert highs(x, np.zeros(x.size)).success
    peer, cells = time.perf_counter() - start, float(np.prod(large))
    census = np.random.default_rng(0).poisson(12, (10 if quick else 30_000, 4, 2, 4))
    (four_axes,) = race(partial(drcli.round, census, 5, seed=1), quick=True)
    with region("crossing-speed"):
        table(
            ["Table", "drcli, s", "For each cell, ns", "HiGHS, s", "Times faster"],
            [
                [by(small), own, 1e9 * own / x.size, peer, peer / own],
                [by(large), large_seconds, 1e9 * large_seconds / cells, "not run", ""],
            ],
        )
        paragraph(
            f"On the larger table the whole process, input and result included, peaks at "
            f"{show(peak / cells, 2)} bytes for each cell. A census of {by(census.shape)} counts, "
            f"to base 5 and with every margin, takes {show(four_axes, 2)} s."
        )


if __name__ == "__main__":
    options = parser_for(__doc__).parse_args()
    warnings.simplefilter("ignore", drcli.MissedSumsWarning)
    speed(options.quick)
    if options.data and (options.data / "households.npz").exists():
        households(options.data / "households.npz")
    quality(options.quick)
    bias(options.quick)
    closest(options.quick)
