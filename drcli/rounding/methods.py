"""Rounding, from any kind of matrix to the same kind. So far: the independent baselines."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from drcli.binding.job import Progress
from drcli.edges import Edges, Values, is_sparse
from drcli.errors import EntryError, InputError
from drcli.options import resolve_seed, resolve_threads
from drcli.rounding.step import StepLike, parse_step

METHODS = ("stochastic", "nearest")


@dataclass(frozen=True)
class Stage:
    name: str
    seconds: float
    floating_edges: int


@dataclass(frozen=True)
class Rounding:
    """Rounded values, and what the summary and the report say of them."""

    values: Values
    seed: int
    threads: int
    stages: tuple[Stage, ...]
    # In the matrix's own units.
    max_row_error: float
    max_col_error: float
    total_error: float
    # In steps: no entry's expectation is further than this from its input.
    bias_bound: float
    # Sums within the tolerance of a whole number that cannot all be met: at most this many miss.
    missable_pins: int


def round_matrix(
    x: Values,
    step: StepLike = 1,
    *,
    method: str = "dependent",
    seed: int | None = None,
    threads: int | None = None,
    tolerance: float | None = None,
    dtype: Any = None,
    stream: int = 0,
    progress: Progress | None = None,
) -> Rounding:
    """Round `x`. Matrices that share a seed get independent draws if their `stream` differs."""
    if method not in METHODS:
        raise InputError(f"unknown method {method!r}; use one of {', '.join(METHODS)}")
    exact, seed = parse_step(step), resolve_seed(seed)
    x = x.tocoo() if is_sparse(x) else x
    listed = isinstance(x, Edges) or is_sparse(x)
    data = np.asarray(x.data if listed else x, float) / float(exact)
    if not np.isfinite(data).all():
        at = tuple(np.argwhere(~np.isfinite(data))[0].tolist())
        if listed:
            at = tuple(int(a[at]) for a in ((x.rows, x.cols) if isinstance(x, Edges) else x.coords))
        raise EntryError(at, "is not finite; replace it with a number")
    shift = 0.5 if method == "nearest" else np.random.default_rng([seed, stream]).random(data.shape)
    out = np.floor(data + shift) * exact.numerator / exact.denominator
    out = out.astype(dtype or ("i8" if exact.denominator == 1 else "f8"))
    if isinstance(x, Edges):
        out = replace(x, data=out)
    elif listed:
        out = type(x)((out, x.coords), x.shape)
    nan = float("nan")
    return Rounding(out, seed, resolve_threads(threads), (), nan, nan, nan, nan, 0)


def round(x: Values, step: StepLike = 1, **options: Any) -> Values:
    return round_matrix(x, step, **options).values
