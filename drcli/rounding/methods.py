"""Rounding, from any kind of matrix to the same kind."""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from drcli.binding.job import Progress
from drcli.binding.rounding import ONE, SLACK_FREE, STAGES, Problem
from drcli.edges import Array, Edges, Values
from drcli.errors import InputError
from drcli.options import resolve_seed, resolve_threads
from drcli.rounding import output_type
from drcli.rounding.entries import Entries, entries_of, stored_entries
from drcli.rounding.step import StepLike, parse_step
from drcli.rounding.survey import share, survey

METHODS = ("dependent", "gandhi", "stochastic", "nearest")
_SURVEY_SHARE, _ROUNDING_SHARE = 0.15, 0.85  # where each ends on the progress bar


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
    # Measured on the result, in the matrix's own units.
    max_row_error: float
    max_col_error: float
    total_error: float
    # In steps: what meeting the pinned sums can add to any entry's bias.
    bias_bound: float
    # Sums within the tolerance of a whole number that cannot all be met: at most this many miss.
    missable_pins: int


class Drawn(NamedTuple):
    """Draws as the C library made them: draws × the shape of the entries' values."""

    entries: Entries
    problem: Problem
    output: Array
    set_aside: Array | None  # whole multiples that the output still lacks
    dtype: output_type.DType
    outcome: Any

    def results(self) -> Array:
        output = self.output
        if self.set_aside is not None:
            output = output.view(self.set_aside.dtype.newbyteorder("=")) + self.set_aside
        return output.astype(self.dtype, copy=False)

    def matrix(self) -> Values:
        entries, values = self.entries, self.results()
        if entries.restore:
            return entries.restore(values[0, 0])
        return values.reshape(entries.input_shape)


def round(
    x: Values,
    step: StepLike = 1,
    seed: int | None = None,
    threads: int | None = None,
    *,
    method: str = "dependent",
    tolerance: float | None = None,
    dtype: Any = None,
) -> Any:
    """Round each entry of `x` up or down to a multiple of `step`, without bias, and keep its sums.

    Each row sum, each column sum and the total goes to its own floor or ceiling. `x` is an array
    of at most two axes or a SciPy sparse array, and the result is a new one of the same kind.
    `step` may be text such as "1/16". The same `seed` gives the same result on any `threads`.
    `method` is "dependent", "gandhi" (the slow original), "stochastic" or "nearest" (which keep no
    sums). A sum within `tolerance` steps of a whole number counts as that number. `dtype` is by
    default int32 for whole steps (int64 where needed), else float64.

    Raises InputError, a ValueError, for anything that cannot be rounded.
    """
    key = (resolve_seed(seed), 0, 0)
    exact = parse_step(step)
    return draw(x, exact, method, key, resolve_threads(threads), tolerance, dtype).matrix()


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
    exact, seed, threads = parse_step(step), resolve_seed(seed), resolve_threads(threads)
    drawn = draw(x, exact, method, (seed, stream, 0), threads, tolerance, dtype, progress=progress)
    found, outcome, size = drawn.problem.survey, drawn.outcome, float(exact)
    errors = drawn.problem.compare(drawn.output[0], progress=share(progress, _ROUNDING_SHARE, 1))
    stages = [Stage("survey", found.seconds, found.floating)]
    stages += map(Stage, STAGES, outcome.seconds, outcome.floating)
    return Rounding(
        drawn.matrix(),
        seed,
        threads,
        tuple(stage for stage in stages if stage.seconds > 0),
        errors.max_row_error * size,
        errors.max_col_error * size,
        abs(errors.total_error) * size,
        bias_bound=outcome.miss,
        missable_pins=int(outcome.miss),
    )


def draw(
    x: Values,
    step: Fraction,
    method: str,
    key: tuple[int, int, int],
    threads: int,
    tolerance: float | None = None,
    dtype: Any = None,
    draws: int = 1,
    progress: Progress | None = None,
    plan: Mapping[str, int] | None = None,
) -> Drawn:
    """`key` is the seed, the stream and the number of the first draw."""
    if method not in METHODS:
        raise InputError(f"unknown method {method!r}; use one of {', '.join(METHODS)}")
    wanted, entries = output_type.parse_dtype(dtype), entries_of(x)
    if method == "gandhi" and not entries.lines:
        entries = _every_entry_stored(entries)
    problem, set_aside = survey(
        entries, step, tolerance, threads, share(progress, 0, _SURVEY_SHARE), plan
    )
    least, most = problem.survey.least, problem.survey.most
    if set_aside is not None:
        least, most = int(entries.values.min()), int(entries.values.max())
    result_type, limits = _result_type(wanted, step, least, most, entries.values.dtype)
    if set_aside is not None:
        limits = output_type.NO_LIMITS
    written = output_type.INT64 if set_aside is not None else _writable(result_type)
    output = np.empty((draws, *entries.values.shape), written)
    progress = share(progress, _SURVEY_SHARE, _ROUNDING_SHARE)
    if method == "gandhi":
        outcome = _round_by_gandhi(problem, output, limits, key, progress)
    else:
        outcome = problem.round(output, limits, method, key, progress)
    if outcome.overflowed:
        raise output_type.too_small(result_type, least, most)
    return Drawn(entries, problem, output, set_aside, result_type, outcome)


def _result_type(
    wanted: output_type.DType | None,
    step: Fraction,
    least: float,
    most: float,
    source: output_type.DType,
) -> tuple[output_type.DType, tuple[float, float]]:
    dtype = output_type.default_type(step, least, most) if wanted is None else wanted
    if wanted is None and dtype.kind != "f":
        return dtype, output_type.NO_LIMITS
    return dtype, output_type.step_limits(dtype, step, least, most, source)


def _writable(dtype: output_type.DType) -> output_type.DType:
    """The C library writes neither of these two types, nor the other byte order."""
    if dtype.char in "e?":
        return np.dtype(np.float64 if dtype.char == "e" else np.uint8)
    return dtype if dtype.isnative else dtype.newbyteorder()


def _every_entry_stored(dense: Entries) -> Entries:
    rows, cols = np.indices(dense.shape, np.int32).reshape(2, -1)
    edges = Edges(rows, cols, dense.values.ravel(), (dense.shape[0], dense.shape[1]))
    return stored_entries(edges, dense.input_shape, lambda data: data.reshape(dense.input_shape))


def _round_by_gandhi(
    problem: Problem,
    output: Array,
    limits: tuple[float, float],
    key: tuple[int, int, int],
    progress: Progress | None,
) -> Any:
    import random
    import time

    from drcli.rounding.gandhi import round_edges

    start, edges = time.perf_counter(), problem.edges()
    stored = edges["entry"] >= 0
    ups = np.zeros(problem.values.size, bool)
    for index in range(len(output)):
        chance = random.Random(key[0] << 128 | key[1] << 64 | key[2] + index)
        ups[edges["entry"][stored] // 8] = round_edges(edges, chance, progress)[stored]
        outcome = problem.round(output[index : index + 1], limits, "given", key, given=ups)
        if outcome.overflowed:
            break
    outcome.seconds[STAGES.index("cycles")] = time.perf_counter() - start
    pulled = edges[~stored & (edges["entry"] != SLACK_FREE)]
    outcome.miss = np.abs((pulled["entry"] > SLACK_FREE) - pulled["value"] / ONE).sum()
    return outcome
