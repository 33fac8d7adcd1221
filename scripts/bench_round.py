"""Time `drcli.round` beside max-flow rounding and NumPy's independent rounding.

Usage: python scripts/bench_round.py PEERS [--only SECTION] [--repeats R]
PEERS is a Python file with `round_scipy` and `round_ortools`. Needs the `bench` extra.
Times are wall-clock nanoseconds for each stored entry, the best of R turns.
"""

import argparse
import runpy
import subprocess
import sys
import timeit
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import sparse

import drcli

RNG = np.random.default_rng(0)
MEMORY_PROBE = """
import resource, numpy, drcli
drcli.round(numpy.ones((2, 2)))
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
x = numpy.random.default_rng(0).random({shape})
rounded = drcli.round(x)
peak = 1024 * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
print(f"{{peak / (x.nbytes + rounded.nbytes):.3f}}")
"""


def careless(x: Any) -> Any:
    return np.floor(x + RNG.random(x.shape))


def graph(rows: Any, cols: Any) -> Any:
    """In canonical COO, as the peers take it."""
    x = sparse.csr_array((np.ones(len(rows)), (rows, cols))).tocoo()
    return sparse.coo_array((RNG.random(x.nnz), x.coords), x.shape)


def random_graph(rows: int, cols: int, entries: int) -> Any:
    return graph(RNG.integers(0, rows, entries), RNG.integers(0, cols, entries))


def structured_graphs() -> Iterator[tuple[str, Any]]:
    line, tenfold = np.arange(500_000), np.repeat(np.arange(100_000), 10)
    yield "tall, 100k × 10k, 20M", random_graph(100_000, 10_000, 20_000_000)
    yield "banded, 1M", graph(tenfold, tenfold + np.tile(np.arange(10), 100_000))
    cells = np.repeat(line[:250_000], 4)
    yield "grid, 1M", graph(cells, cells + np.tile([0, 1, 500, 501], 250_000))
    yield "power law, 1M", graph(*(100_000 * RNG.random((2, 10**6)) ** 3).astype(int))
    rows, cols = RNG.permutation(line), RNG.permutation(line)
    yield "long cycle, 1M", graph(np.r_[rows, rows], np.r_[cols, np.roll(cols, 1)])
    places = (np.r_[rows, rows], np.r_[cols, np.roll(cols, 1)])
    yield "long cycle with whole sums", sparse.coo_array((np.repeat([0.3, 0.7], len(line)), places))
    yield "random, 1M × 1M, 10M", random_graph(10**6, 10**6, 10**7)


def awkward_matrices() -> Iterator[tuple[str, Any, int]]:
    square = RNG.random((2048, 2048))
    for shape in ((10**6, 8), (8, 10**6), (1, 10**7), (1001, 997)):
        yield f"{shape[0]} × {shape[1]}", RNG.random(shape), 1
    yield "Fortran order", np.asfortranarray(square), 1
    yield "float32", square.astype(np.float32), 1
    yield "integers to base 5", RNG.poisson(20, square.shape), 5
    yield "90% whole", square * (RNG.random(square.shape) < 0.1), 1
    yield "all halves", np.full(square.shape, 0.5), 1


class Bench:
    def __init__(self, peers: dict[str, Any], repeats: int) -> None:
        self.flows, self.repeats = (peers["round_scipy"], peers["round_ortools"]), repeats

    def time(self, call: Callable[[], object], entries: int, number: int = 1) -> float:
        turns = max(2, min(self.repeats, 10**8 // entries))
        return min(timeit.repeat(call, number=number, repeat=turns)) / number / entries * 1e9

    def ours(self, x: Any, threads: int, step: int = 1) -> float:
        assert drcli.check(x, drcli.round(x, step), step).ok
        return self.time(lambda: drcli.round(x, step, threads=threads), x.size)

    def max_flow(self, x: Any) -> float:
        turns = [timeit.repeat(lambda f=flow: f(x), number=1, repeat=2) for flow in self.flows]
        return min(map(min, turns)) / x.size * 1e9

    def dense(self) -> None:
        print("| Dense | 1 thread | 2 threads | Max flow | NumPy | Max flow ÷ 1 thread |")
        for shape in ((128, 8192), (8192, 128), (1000, 1000), (2048, 2048), (8192, 8192)):
            x = RNG.random(shape)
            one, two = self.ours(x, 1), self.ours(x, 2)
            numpy = self.time(lambda x=x: careless(x), x.size)
            flow = self.max_flow(x) if x.size < 10**7 else np.nan
            row(f"{shape[0]} × {shape[1]}", one, two, flow, numpy, flow / one)

    def awkward(self) -> None:
        print("| Awkward | 2 threads | ÷ 2048 × 2048 |")
        plain = self.ours(RNG.random((2048, 2048)), 2)
        for name, x, step in awkward_matrices():
            row(name, own := self.ours(x, 2, step), own / plain)
        x = RNG.random((10, 10))
        own, numpy = (self.time(lambda f=f: f(x), 1000, 2000) for f in (drcli.round, careless))
        print(f"10 × 10: {own:.1f} µs a call, NumPy {numpy:.1f} µs, {own / numpy:.1f} times")

    def sparse(self) -> None:
        print("| Sparse | 1 thread | 2 threads | Max flow | Max flow ÷ 2 threads |")
        for side in (20_000, 100_000):
            x = random_graph(side, side, 10 * side)
            one, plain, flow = self.ours(x, 1), self.ours(x, 2), self.max_flow(x)
            row(f"random, {side} × {side}, {x.nnz}", one, plain, flow, flow / plain)
        print("| Graph | 2 threads | ÷ random with 1M |")
        for name, x in structured_graphs():
            row(name, own := self.ours(x, 2), own / plain)

    def memory(self) -> None:
        print("| Shape | Peak memory above the interpreter ÷ (input + output) |")
        for shape in ((6000, 6000), (4_000_000, 8), (1, 30_000_000)):
            # A shell's child starts with a small peak; a child of this process would inherit ours.
            command = [
                "sh",
                "-c",
                '"$0" -c "$1"; exit',
                sys.executable,
                MEMORY_PROBE.format(shape=shape),
            ]
            row(f"{shape[0]} × {shape[1]}", float(subprocess.check_output(command)))


def row(name: str, *figures: float) -> None:
    print(f"| {name} |", *(f"{figure:.3g} |" for figure in figures), flush=True)


def main() -> None:
    sections = ("dense", "awkward", "sparse", "memory")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers")
    parser.add_argument("--only", choices=sections)
    parser.add_argument("--repeats", type=int, default=15)
    options = parser.parse_args()
    bench = Bench(runpy.run_path(options.peers), options.repeats)
    for section in [options.only] if options.only else sections:
        getattr(bench, section)()


if __name__ == "__main__":
    main()
