"""Time `drcli.round` on sparse input, beside max flow and NumPy's independent rounding."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from bench_round import RNG, careless, verified
from benching import by, headline, race, region, run_sections, table
from flow_peers import MAX_FLOWS
from scipy import sparse

import drcli

SIZES = (200_000, 1_000_000, 3_000_000, 10_000_000)
ROUND = partial(drcli.round, threads=2)


def graph(rows: Any, cols: Any) -> Any:
    """In canonical COO, as the peers take it."""
    x = sparse.csr_array((np.ones(len(rows)), (rows, cols))).tocoo()
    return sparse.coo_array((RNG.random(x.nnz), x.coords), x.shape)


def random_graph(rows: int, cols: int, entries: int) -> Any:
    return graph(RNG.integers(0, rows, entries), RNG.integers(0, cols, entries))


def structured_graphs(entries: int) -> Iterator[tuple[str, Any]]:
    side = entries // 10
    yield "Tall, with 200 entries a row", random_graph(side, side // 10, 20 * entries)
    rows = np.repeat(np.arange(side), 10)
    yield "Banded", graph(rows, rows + np.tile(np.arange(10), side))
    cells, across = np.repeat(np.arange(entries // 4), 4), math.isqrt(entries // 4)
    yield "Grid", graph(cells, cells + np.tile([0, 1, across, across + 1], entries // 4))
    yield "Power law", graph(*(side * RNG.random((2, entries)) ** 3).astype(int))
    rows, cols = RNG.permutation(entries // 2), RNG.permutation(entries // 2)
    places = (np.r_[rows, rows], np.r_[cols, np.roll(cols, 1)])
    yield "One long cycle", graph(*places)
    yield "The same with whole sums", sparse.coo_array((np.repeat([0.3, 0.7], len(rows)), places))


def cell_counts(cells: int, genes: int, skewed: bool) -> Any:
    """Counts in 2% of the places, each cell's scaled down as in thinning to a common depth."""
    each = genes // 50
    # Sorted numbers plus their ranks are distinct, so no cell has a gene twice.
    places = np.sort(RNG.random((cells, each), np.float32) ** (3 if skewed else 1))
    indices = (places * (genes - each)).astype(np.int32) + np.arange(each, dtype=np.int32)
    values = RNG.geometric(0.5, indices.shape) * RNG.uniform(0.2, 0.9, (cells, 1))
    starts = np.arange(cells + 1, dtype=np.int32) * each
    return sparse.csr_array((values.ravel(), indices.ravel(), starts), (cells, genes))


class Bench:
    def __init__(self, quick: bool) -> None:
        self.quick = quick
        self.race = partial(race, quick=quick)

    def count(self, entries: int) -> int:
        return 8 * math.isqrt(entries) if self.quick else entries

    def sparse(self) -> None:
        rows = []
        for count in map(self.count, SIZES):
            x = verified(random_graph(count // 10, count // 10, count))
            ways = (partial(drcli.round, threads=1), ROUND, *MAX_FLOWS)
            times = np.array(self.race(*(partial(way, x) for way in ways))) / x.nnz * 1e9
            one, two, flow = *times[:2], times[2:].min()
            rows.append([f"{count // 10:,}², {count:,} stored", one, two, flow, flow / two])
        with region("sparse"):
            header = ["Sparse, random", "1 thread", "2 threads", "Max flow", "Max flow ÷ 2 threads"]
            table(header, rows)
        headline("headline-sparse", *(row[-1] for row in rows))

    def cells(self) -> None:
        shape, rows = (self.count(50_000), self.count(20_000)), []
        for name, skewed in (("Genes equally common", False), ("Some genes in most cells", True)):
            x = cell_counts(*shape, skewed)
            errors = ROUND(x) - x
            assert all(abs(errors.sum(axis)).max() < 1 for axis in (0, 1))
            own, numpy = self.race(partial(ROUND, x), partial(careless, x.data))
            rows.append([name, own / x.nnz * 1e9, numpy / x.nnz * 1e9, own / numpy])
        with region("cells"):
            title = f"Single-cell counts, {by(shape)} in CSR, 2% stored"
            table([title, "2 threads", "NumPy on the stored values", "2 threads ÷ NumPy"], rows)

    def graphs(self) -> None:
        count = self.count(10**6)
        usual, rows = random_graph(count // 10, count // 10, count), []
        for name, x in structured_graphs(count):
            own, other = self.race(partial(ROUND, verified(x)), partial(ROUND, usual))
            rows.append([name, x.nnz, own / x.nnz * 1e9, own / x.nnz / (other / usual.nnz)])
        with region("graphs"):
            table(["Other graphs", "Stored", "2 threads", f"÷ random with {count:,}"], rows)


if __name__ == "__main__":
    run_sections(__doc__, Bench, "sparse", "cells", "graphs")
