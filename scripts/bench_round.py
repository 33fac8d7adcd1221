"""Time `drcli.round` beside rounding by max flow and NumPy's independent rounding."""

import math
import os
import subprocess
import sys
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from benching import by, headline, paragraph, parser_for, race, region, show, table, within
from flow_peers import MAX_FLOWS

import drcli
from drcli.binding.job import SUPPORTED_ISAS
from drcli.rounding import DrawSettings, Problem, Rounder

RNG = np.random.default_rng(0)
FLOW_LIMIT_SECONDS = 20
MEDIUM_DENSE = ((100, 100), (300, 300), (700, 640))
DENSE = ((1000, 1000), (128, 8192), (8192, 128), (2048, 2048), (8192, 8192))
USUAL_DENSE = (2048, 2048)
SMALL_SIDES = (10, 32, 100, 300)
BRIEF_ENTRIES, BRIEF_RACES = 2**21, 20  # one such race could fall within a neighbour's busy moment
MEMORY_PROBE = """
import sys, numpy, drcli
from drcli.resources import peak_memory
drcli.round(numpy.ones((2, 2)))
before = peak_memory()
x = numpy.random.default_rng(0).random([int(side) for side in sys.argv[1:]])
rounded = drcli.round(x)
print((peak_memory() - before) / (x.nbytes + rounded.nbytes))
"""


class Times(NamedTuple):
    """Seconds. That of max flow is infinite beyond its limit."""

    name: str
    entries: int
    one: float
    two: float
    numpy: float
    flow: float

    def per_entry(self, seconds: float) -> float | str:
        over = f"over {FLOW_LIMIT_SECONDS} s"
        return seconds / self.entries * 1e9 if math.isfinite(seconds) else over

    def flow_over(self, seconds: float) -> float | str:
        least = f"over {show(FLOW_LIMIT_SECONDS / seconds, 2)}"
        return self.flow / seconds if math.isfinite(self.flow) else least


def careless(x: Any) -> Any:
    return np.floor(x + RNG.random(x.shape))


def verified(x: Any, step: int = 1) -> Any:
    assert drcli.check(x, drcli.round(x, step), step).ok
    return x


class Bench:
    def __init__(self, quick: bool) -> None:
        self.quick = quick
        self.race = partial(race, quick=quick)
        self.dense_times = cache(lambda shape: self.times(self.matrix(shape), by(self.fit(shape))))

    def fit(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(math.isqrt(side) for side in shape) if self.quick else shape

    def matrix(self, shape: tuple[int, ...]) -> Any:
        return RNG.random(self.fit(shape))

    def times(self, x: Any, name: str) -> Times:
        ours = [partial(drcli.round, verified(x), threads=threads) for threads in (2, 1)]
        races = 1 if self.quick or x.size > BRIEF_ENTRIES else BRIEF_RACES
        # NumPy does not follow the two threads, whose helper polls for a while and would slow it.
        two, one, numpy = np.min([self.race(*ours, partial(careless, x)) for _ in range(races)], 0)
        flow = min(within(FLOW_LIMIT_SECONDS, partial(f, x), self.quick) for f in MAX_FLOWS)
        return Times(name, x.size, one, two, numpy, flow)

    def beside(self, usual: Any, x: Any, step: int = 1) -> tuple[float, float]:
        """Nanoseconds for each entry on two threads, and their ratio to those of `usual`."""
        own, other = self.race(
            partial(drcli.round, verified(x, step), step, threads=2),
            partial(drcli.round, usual, threads=2),
        )
        return own / x.size * 1e9, own / x.size / (other / usual.size)

    def dense(self) -> None:
        medium, cases = ([*map(self.dense_times, shapes)] for shapes in (MEDIUM_DENSE, DENSE))
        header = ["Dense", "1 thread", "2 threads", "NumPy", "Max flow"]
        ratios = ["1 thread ÷ NumPy", "2 threads ÷ NumPy", "Max flow ÷ 1 thread"]
        rows = [
            [t.name, *map(t.per_entry, t[2:]), t.one / t.numpy, t.two / t.numpy, t.flow_over(t.one)]
            for t in medium + cases
        ]
        x = self.matrix(USUAL_DENSE)
        problem = Problem(x, threads=1)
        rounders = [Rounder(problem, DrawSettings(0, measure=True)) for _ in range(3)]
        for rounder in rounders:
            rounder.draw()
        runs = [rounder.summary().stages for rounder in rounders]
        stages = min(runs, key=lambda run: sum(stage.seconds for stage in run))
        shares = ", ".join(f"{s.name} {show(s.seconds / x.size * 1e9, 2)}" for s in stages)
        plain, measured = self.race(
            *(
                lambda own=own: Rounder(Problem(x, threads=2), DrawSettings(0, measure=own)).draw()
                for own in (False, True)
            )
        )
        with region("dense"):
            table(header + ratios, rows)
            paragraph(
                f"One thread's stages on {by(x.shape)}: {shares}. On two threads, measuring the "
                f"summary's errors makes it take {show(measured / plain)} times as long."
            )
        headline("headline-dense", *(t.flow / t.one for t in cases))
        headline("headline-numpy", *(t.numpy / t.two for t in cases))

    def awkward(self) -> None:
        usual = self.matrix(USUAL_DENSE)

        def cases() -> Iterator[tuple[str, Any, int]]:
            for shape in ((10**6, 8), (8, 10**6), (1, 10**7), (1001, 997)):
                yield by(self.fit(shape)), self.matrix(shape), 1
            yield "Fortran order", np.asfortranarray(usual), 1
            yield "float32", usual.astype(np.float32), 1
            yield "Integers to base 5", RNG.poisson(20, usual.shape), 5
            yield "90% whole entries", usual * (RNG.random(usual.shape) < 0.1), 1
            yield "Rows that add up to 1", usual / usual.sum(1, keepdims=True), 1
            yield "All halves", np.full(usual.shape, 0.5), 1

        with region("awkward"):
            table(
                ["Other dense input", "2 threads", f"÷ {by(usual.shape)}"],
                ([name, *self.beside(usual, x, step)] for name, x, step in cases()),
            )

    def call(self) -> None:
        x, calls = RNG.random((10, 10)), range(10 if self.quick else 2000)
        own, numpy = self.race(
            *(lambda f=f: all(f(x) is not None for _ in calls) for f in (drcli.round, careless))
        )
        with region("call"):
            paragraph(
                f"A call on a 10 × 10 matrix takes {show(own / len(calls) * 1e6, 2)} µs, "
                f"{show(own / numpy, 2)} times NumPy's line; use `draws` for many of them."
            )

    def isa(self) -> None:
        x = self.matrix(USUAL_DENSE)

        def forced(isa: str, threads: int) -> None:
            with mock.patch.dict(os.environ, DRCLI_ISA=isa):
                drcli.round(x, threads=threads)

        calls = [partial(forced, isa, threads) for isa in SUPPORTED_ISAS for threads in (1, 2)]
        times = np.reshape(self.race(*calls), (-1, 2)) / x.size * 1e9
        widest = f"1 thread ÷ `{SUPPORTED_ISAS[-1]}`"
        rows = zip(SUPPORTED_ISAS, times, strict=True)
        with region("isa"):
            table(
                [f"`DRCLI_ISA`, on {by(x.shape)}", "1 thread", "2 threads", widest],
                ([f"`{isa}`", one, two, one / times[-1, 0]] for isa, (one, two) in rows),
            )

    def memory(self) -> None:
        shapes = [self.fit(shape) for shape in ((6000, 6000), (4_000_000, 8), (1, 30_000_000))]
        probe = [sys.executable, "-c", MEMORY_PROBE]
        peaks = [float(subprocess.check_output([*probe, *map(str, shape)])) for shape in shapes]
        listed = "; ".join(f"{show(p)} on {by(s)}" for p, s in zip(peaks, shapes, strict=True))
        with region("memory"):
            paragraph(f"Peak memory above the interpreter's, over input and output: {listed}.")

    def scaling(self, folder: Path) -> None:
        sides = [*SMALL_SIDES, *(rows for rows, cols in DENSE if rows == cols)]
        draw([self.dense_times((side, side)) for side in sides], folder / "scaling.png")
        with region("scaling"):
            print("![Time against size, for dense rounding](figures/scaling.png)\n")


def draw(cases: list[Times], file: Path) -> None:
    from matplotlib.figure import Figure

    lines = {
        "flow": ("Max flow: keeps sums, biased", "#D55E00", "s-"),
        "one": ("drcli, 1 thread", "#56B4E9", "o-"),
        "two": ("drcli, 2 threads", "#0072B2", "o-"),
        "numpy": ("NumPy's line: keeps no sums", "#777777", "^--"),
    }
    figure = Figure((7, 4), layout="constrained")
    axis = figure.subplots()
    sizes = [t.entries for t in cases]
    for field, (label, color, style) in lines.items():
        seconds = [getattr(t, field) for t in cases]
        axis.loglog(sizes, seconds, style, color=color, label=label, markersize=4)
    for late in (t for t in cases if math.isinf(t.flow)):
        point = late.entries, FLOW_LIMIT_SECONDS
        axis.plot(*point, "s", color=lines["flow"][1], fillstyle="none", markersize=4)
        axis.annotate(f"over {FLOW_LIMIT_SECONDS} s  ", point, ha="right", va="center", size=8)
    axis.set(title="Dense, square", xlabel="Entries", ylabel="Seconds")
    axis.grid(alpha=0.3)
    figure.legend(*axis.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    figure.savefig(file, dpi=110)


def main() -> None:
    sections = ("dense", "awkward", "call", "isa", "memory")
    parser = parser_for(__doc__)
    parser.add_argument("--only", choices=sections)
    options = parser.parse_args()
    bench = Bench(options.quick)
    for section in [options.only] if options.only else sections:
        getattr(bench, section)()
    if options.figures and not options.only:
        bench.scaling(options.figures)


if __name__ == "__main__":
    main()
