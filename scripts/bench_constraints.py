"""Time groups, `closest` and many draws on two threads, each beside its peer."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
from benching import by, headline, paragraph, race, region, run_sections, show, table
from flow_peers import MAX_FLOWS, TOLERANCE, least_change
from scipy import sparse

import drcli

RNG = np.random.default_rng(0)
ROUND = partial(drcli.round, threads=2)

Race = tuple[str, str, float, float]  # the job, the peer, our seconds and the peer's


class Bench:
    def __init__(self, quick: bool) -> None:
        self.quick = quick
        self.race = partial(race, quick=quick)

    def size(self, full: int) -> int:
        return math.isqrt(full) if self.quick else full

    def groups(self) -> None:
        x = RNG.random((self.size(1024),) * 2)
        plain, *flows = self.race(*(partial(way, x) for way in (ROUND, *MAX_FLOWS)))

        def speedups(members: int) -> list[float]:
            labels = np.arange(len(x)) // members
            cases = (
                {"row_groups": labels},
                {"col_groups": labels},
                {"row_groups": labels, "col_groups": labels},
                dict.fromkeys(("row_groups", "col_groups"), RNG.permutation(labels)),
            )
            assert all(drcli.check(x, ROUND(x, **groups), **groups).ok for groups in cases)
            return [min(flows) / own for own in self.race(*(partial(ROUND, x, **g) for g in cases))]

        with region("groups"):
            paragraph(
                f"Groups on {by(x.shape)}, as times faster than max flow, which keeps no groups "
                f"and takes {show(1000 * min(flows), 2)} ms. Without groups, drcli is "
                f"{show(min(flows) / plain, 2)} times faster."
            )
            table(
                ["Lines in a group", "Rows", "Columns", "Both", "Both, scattered"],
                ([str(members), *speedups(members)] for members in (256, 100, 64, 16, 4, 2)),
            )

    def peers(self) -> None:
        races = list(self._closest())
        with region("constraints"):
            table(
                ["Job", "Peer", "drcli, ms", "Peer, ms", "Times faster"],
                ([job, who, 1e3 * own, 1e3 * peer, peer / own] for job, who, own, peer in races),
            )
        headline("headline-closest", races[0][3] / races[0][2])

    def _closest(self) -> Iterator[Race]:
        square, lines = (self.size(1000),) * 2, self.size(20_000)
        scattered = sparse.random_array((lines, lines), density=10 / lines, rng=RNG)
        for name, x, step in (
            (f"uniform {by(square)}", RNG.random(square), 1),
            (f"small counts to base 5, {by(square)}", RNG.poisson(2, square), 5),
            (f"sparse with {scattered.nnz:,} stored", scattered.tocsr().tocoo(), 1),
        ):
            steps = x / step
            same = {"tolerance": TOLERANCE}  # so that both pin the same sums
            ours, theirs = ROUND(x, step, method="closest", **same), least_change(steps)
            least = np.abs(theirs - (steps.data if sparse.issparse(x) else steps.ravel())).sum()
            assert drcli.check(x, ours, step, **same).ok
            assert abs(ours - x).sum() / step <= least + 1e-4
            calls = partial(ROUND, x, step, method="closest"), partial(least_change, steps)
            yield f"`closest`, {name}", "OR-Tools' min-cost flow", *self.race(*calls)

    def draws(self) -> None:
        count, small = self.size(100_000), RNG.random((20, 30))
        large = RNG.random((self.size(2048),) * 2)
        many, one = self.race(partial(ROUND, small, draws=count), partial(ROUND, large))
        many, one = many / (count * small.size), one / large.size
        with region("draws"):
            paragraph(
                f"{count:,} draws of a {by(small.shape)} matrix take {show(many * 1e9, 2)} ns an "
                f"entry, {show(many / one, 2)} times as much as one draw of {by(large.shape)}."
            )


if __name__ == "__main__":
    run_sections(__doc__, Bench, "groups", "peers", "draws")
