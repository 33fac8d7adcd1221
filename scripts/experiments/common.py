"""What the experiments share: their options, their data, and tables in Markdown."""

import argparse
import time

import numpy as np

from drcli.rounding import DrawSettings, Problem, Rounder


def parser_for(description: str, seeds: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--quick", action="store_true", help="a trial on tiny, made-up data")
    parser.add_argument("--seeds", type=int, default=seeds, help="seeds 0 to N-1")
    return parser


def parse(parser: argparse.ArgumentParser, *paths: str) -> argparse.Namespace:
    """`paths` are the options that only a quick run can do without."""
    options = parser.parse_args()
    for name in paths:
        if getattr(options, name) is None and not options.quick:
            parser.error(f"give --{name}, or --quick")
    options.seeds = range(min(options.seeds, 2) if options.quick else options.seeds)
    return options


def images(path: str | None, features: int) -> list[np.ndarray]:
    """X_train, y_train, X_test and y_test from an npz file; without one, ten noisy patterns."""
    if path:
        with np.load(path) as data:
            return [data[key] for key in ("X_train", "y_train", "X_test", "y_test")]
    random = np.random.default_rng(0)
    y = np.arange(400) % 10
    x = random.integers(0, 128, (10, features))[y] + random.integers(0, 128, (400, features))
    return [x[:300].astype(np.uint8), y[:300], x[300:].astype(np.uint8), y[300:]]


def spread(values, form: str = ".3g") -> str:
    """The mean and the standard deviation."""
    if len(values) == 1:
        return f"{values[0]:{form}}"
    deviation_form = ".2g" if form.endswith("g") else form
    return f"{np.mean(values):{form}} ± {np.std(values, ddof=1):{deviation_form}}"


def heading(title: str, *columns) -> None:
    print(f"\n{title}\n")
    row(*columns)
    print("|" + "---|" * len(columns))


def row(*cells) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def timed(function, *arguments, **keywords):
    """The result, and the seconds that it took."""
    start = time.perf_counter()
    return function(*arguments, **keywords), time.perf_counter() - start


def stages_of(x, seed=0, threads=None):
    """Of one dependent rounding, with their times and the edges that each leaves."""
    rounder = Rounder(Problem(x, threads=threads), DrawSettings(seed, measure=True))
    rounder.draw()
    return rounder.summary().stages
