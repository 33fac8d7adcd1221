"""What the parts of the benchmark share: options, timing, and output for the docs.

A part is a script named bench_PART.py. It prints Markdown in named regions, and bench_all.py puts
each in the place of the region of that name in README.md or docs/.
"""

import argparse
import math
import multiprocessing
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from textwrap import fill

import numpy as np

REGION = re.compile(r"<!-- bench:([\w-]+) -->.*?<!-- /bench -->", re.DOTALL)
MOST_TURNS = 15
ENOUGH_SECONDS = 2.0
TIMING = (
    f"A time is the best of up to {MOST_TURNS} turns, which the contenders take in rotation; "
    f"each stops once it has used {ENOUGH_SECONDS:g} s."
)

Call = Callable[[], object]


def parser_for(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--quick", action="store_true", help="a trial on tiny inputs")
    parser.add_argument(
        "--data", type=Path, help="a folder with mnist.npz, cifar10_part.npz and imdb_tfidf.npz"
    )
    parser.add_argument("--fashion", type=Path, help="a folder with Fashion-MNIST's IDX files")
    parser.add_argument("--model", type=Path, help="a safetensors file, such as distilgpt2's")
    parser.add_argument("--figures", type=Path, help="a folder for pictures")
    return parser


def run_sections(description: str, bench: Callable[[bool], object], *sections: str) -> None:
    """A part's whole run. `bench` takes --quick, and has a method for each section."""
    parser = parser_for(description)
    parser.add_argument("--only", choices=sections)
    options = parser.parse_args()
    for section in [options.only] if options.only else sections:
        getattr(bench(options.quick), section)()


def race(*calls: Call, quick: bool = False) -> list[float]:
    """The best seconds of each; see TIMING."""
    # Once malloc has freed a large block it keeps such blocks, which spares every contender the
    # page faults that would double the time of NumPy's line.
    np.empty(4_000_000)
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(1 if quick else MOST_TURNS):
        for call, own in zip(calls, times, strict=True):
            if sum(own) < ENOUGH_SECONDS:
                start = time.perf_counter()
                call()
                own.append(time.perf_counter() - start)
    return [min(own) for own in times]


def within(limit: float, call: Call, quick: bool = False) -> float:
    """As `race`, in a process that can be stopped. Infinite if one turn takes over `limit`."""
    context = multiprocessing.get_context("fork")
    answer, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(race(call, quick=quick)[0]))
    child.start()
    sender.close()  # so that a crash is an error here, and not a slow peer
    try:
        seconds = answer.recv() if answer.poll(limit + ENOUGH_SECONDS) else math.inf
    finally:
        child.kill()
        child.join()
    return seconds if seconds <= limit else math.inf


@contextmanager
def region(name: str) -> Iterator[None]:
    print(f"<!-- bench:{name} -->\n")
    yield
    print("<!-- /bench -->", flush=True)


def headline(name: str, *ratios: float) -> None:
    """A region within a line: one ratio, or the range of those that are finite."""
    finite = sorted(filter(math.isfinite, ratios))
    ends = dict.fromkeys(show(ratio, 2) for ratio in finite[:1] + finite[-1:])
    print(f"<!-- bench:{name} -->{' to '.join(ends) or 'not measured'}<!-- /bench -->")


def paragraph(text: str) -> None:
    print(fill(text, 100, break_long_words=False, break_on_hyphens=False) + "\n")


def table(header: Sequence[str], rows: Iterable[Sequence[str | float]]) -> None:
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        cells = (cell if isinstance(cell, str) else show(cell) for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)
    print()


def show(figure: float, digits: int = 3) -> str:
    """That many significant digits, without an exponent."""
    if figure == 0 or not math.isfinite(figure):
        return f"{figure:g}"
    rounded = float(f"{figure:.{digits}g}")
    return f"{rounded:,.{max(digits - 1 - math.floor(math.log10(abs(rounded))), 0)}f}"


def by(shape: Sequence[int]) -> str:
    return " × ".join(f"{side:,}" if side >= 10_000 else str(side) for side in shape)
