"""Time groups, `closest`, many draws and sampling, each beside what its target names.

Usage: python scripts/bench_constraints.py PEERS [--only SECTION] [--repeats R] [--scale S]
PEERS is a Python file with `round_scipy`, `round_ortools` and `network`, as for bench_round.py.
Times are wall-clock milliseconds, the best of R turns. A scale below 1 only tries the script.
"""

import argparse
import runpy
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from ortools.graph.python.min_cost_flow import SimpleMinCostFlow
from scipy import sparse

import drcli

RNG = np.random.default_rng(0)
COST_UNITS = 10**6
SECTIONS = ("groups", "closest", "draws", "sample")


class Bench:
    def __init__(self, peers: dict[str, Any], options: argparse.Namespace) -> None:
        self.peers, self.repeats, self.scale = peers, options.repeats, options.scale
        self.threads = options.threads
        self.round = partial(drcli.round, threads=options.threads)

    def size(self, full: int) -> int:
        return max(int(full * self.scale), 2)

    def time(self, call: Callable[[], object], slow: bool = False) -> float:
        turns = min(self.repeats, 2) if slow else self.repeats
        return 1000 * min(timeit.repeat(call, number=1, repeat=turns))

    def groups(self) -> None:
        side = self.size(1024)
        x = RNG.random((side, side))
        plain = self.time(lambda: self.round(x))
        flows = (partial(self.peers[name], x) for name in ("round_scipy", "round_ortools"))
        flow = min(self.time(call, slow=True) for call in flows)
        print(f"{side} × {side}: {plain:.3g} ms without groups, {flow:.3g} ms by max flow")
        print("| Groups | ms | ÷ plain (at most 3 from 64 up) | ÷ max flow (at most 1) |")
        for members in (256, 100, 64, 16, 4, 2):
            labels = np.arange(side) // members
            cases = {
                "rows": {"row_groups": labels},
                "columns": {"col_groups": labels},
                "both": {"row_groups": labels, "col_groups": labels},
                "both, scattered": dict.fromkeys(
                    ("row_groups", "col_groups"), RNG.permutation(labels)
                ),
            }
            for name, groups in cases.items():
                assert drcli.check(x, self.round(x, **groups), **groups).ok
                own = self.time(partial(self.round, x, **groups))
                row(f"of {members}, {name}", own, own / plain, own / flow)

    def closest(self) -> None:
        side, lines = self.size(1000), self.size(20_000)
        scattered = sparse.random_array((lines, lines), density=min(10 / lines, 1), rng=RNG)
        print("| Closest | ms | OR-Tools, ms | Times faster (10 for the first, else 1) |")
        for name, x, step in (
            (f"uniform, {side} × {side}", RNG.random((side, side)), 1),
            (f"small counts to base 5, {side} × {side}", RNG.poisson(2, (side, side)), 5),
            (f"sparse, {scattered.nnz} stored", scattered.tocsr().tocoo(), 1),
        ):
            steps = x / step
            same = {"tolerance": self.peers["TOL"]}  # so that both pin the same sums
            ours, theirs = self.round(x, step, method="closest", **same), self.min_cost_flow(steps)
            least = np.abs(theirs - (steps.data if sparse.issparse(x) else steps.ravel())).sum()
            assert drcli.check(x, ours, step, **same).ok
            assert abs(ours - x).sum() / step <= least + 1e-4
            own = self.time(partial(self.round, x, step, method="closest"))
            peer = self.time(partial(self.min_cost_flow, steps), slow=True)
            row(name, own, peer, peer / own)

    def min_cost_flow(self, x: Any) -> Any:
        floors, floating, tails, heads, capacities, source, sink, need = self.peers["network"](x)
        fractions = ((x.data if sparse.issparse(x) else x.ravel()) - floors)[floating]
        costs = np.zeros(len(tails), np.int64)
        costs[: len(floating)] = np.rint((1 - 2 * fractions) * COST_UNITS)
        solver = SimpleMinCostFlow()
        arcs = solver.add_arcs_with_capacity_and_unit_cost(
            tails, heads, capacities.astype(np.int64), costs
        )
        solver.set_node_supply(source, need)
        solver.set_node_supply(sink, -need)
        status = solver.solve()
        assert status == solver.OPTIMAL
        floors[floating] += solver.flows(arcs[: len(floating)])
        return floors

    def draws(self) -> None:
        count, small, large = (
            self.size(100_000),
            RNG.random((20, 30)),
            RNG.random((self.size(2048),) * 2),
        )
        many = self.time(lambda: self.round(small, draws=count), slow=True) / (count * small.size)
        one = self.time(lambda: self.round(large)) / large.size
        print("| Draws | ns an entry | ns an entry of one large draw | Ratio (at most 5) |")
        row(f"{count} of 20 × 30", many * 1e6, one * 1e6, many / one)

    def sample(self) -> None:
        length, count = self.size(10**7), self.size(1000)
        print(f"| {count} of {length} weights | ms | NumPy, ms | Times faster (at least 2) |")
        for name, weights in (
            ("uniform", RNG.random(length)),
            ("heavy tail", RNG.pareto(1, length)),
        ):
            weights /= weights.sum()
            ours = partial(drcli.sample, weights, count, threads=self.threads)
            assert np.count_nonzero(ours()) == count
            own = self.time(ours)
            peer = self.time(partial(RNG.choice, length, count, replace=False, p=weights))
            row(name, own, peer, peer / own)


def row(name: str, *figures: float) -> None:
    print(f"| {name} |", *(f"{figure:.3g} |" for figure in figures), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers")
    parser.add_argument("--only", choices=SECTIONS)
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    bench = Bench(runpy.run_path(options.peers), options)
    for section in [options.only] if options.only else SECTIONS:
        getattr(bench, section)()


if __name__ == "__main__":
    main()
