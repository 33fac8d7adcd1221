"""The C library's trainers and passes. native/sgd/api.h explains each structure."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from drcli._native import ffi, lib
from drcli.arrays import Array
from drcli.binding.job import run

NUMBER_TYPES = (np.dtype(np.uint8), np.dtype(np.float32), np.dtype(np.float64))
LOSSES = ("squared", "logistic", "hinge", "softmax", "poisson")
SIGN_UPDATES = ("sign", "stochastic-sign", "dependent-sign")

# Work is counted in nanoseconds on a typical core, from a fixed model and never from a clock.
WORK_PER_THREAD = 400_000  # that repays starting one
BRIEF_WORK = 100_000_000  # a call with less for each thread is `brief`; see `job.run`
SPARE_GRAM_BYTES = 1 << 23  # for the private sums of more than two threads


def row_work(entries: float, dtype: np.dtype[Any], sparse: bool, outputs: int) -> float:
    if sparse:
        return 40 + entries * (0.7 + 0.7 * outputs)
    return 15 + entries * (0.1 + 0.04 * outputs) * max(dtype.itemsize // 4, 1)


def gram_row_work(entries: float, sparse: bool) -> float:
    return 10 + entries + entries**2 / (3 if sparse else 40)


@dataclass(frozen=True)
class Samples:
    """C-ordered rows of a type in NUMBER_TYPES or, with `starts`, compressed sparse rows.

    With `codes`, the rows hold only the first features. Each code is the number of a later feature
    that is 1 in its row, or -1 for none.
    """

    values: Array
    features: int
    starts: Array | None = None  # int64
    columns: Array | None = None  # int32
    picked: Array | None = None  # int64
    codes: Array | None = None  # int32, rows × categories

    @property
    def sparse(self) -> bool:
        return self.starts is not None or self.codes is not None

    @property
    def stored_rows(self) -> int:
        return len(self.values) if self.starts is None else len(self.starts) - 1

    @property
    def count(self) -> int:
        return self.stored_rows if self.picked is None else len(self.picked)

    @property
    def row_entries(self) -> float:
        if self.starts is None:
            return int(self.values.shape[1] + (0 if self.codes is None else self.codes.shape[1]))
        return int(self.starts[-1] - self.starts[0]) / max(self.stored_rows, 1)

    def pick(self, rows: Array) -> Samples:
        return replace(self, picked=np.ascontiguousarray(rows, np.int64))

    def part(self, rows: slice) -> Samples:
        if self.starts is None:
            codes = None if self.codes is None else self.codes[rows]
            return replace(self, values=self.values[rows], codes=codes)
        return replace(self, starts=self.starts[rows.start : rows.stop + 1])

    def row_work(self, outputs: int) -> float:
        return row_work(self.row_entries, self.values.dtype, self.sparse, outputs)

    @cached_property
    def fields(self) -> dict[str, Any]:
        return {
            "count": self.count,
            "features": self.features,
            "values": _numbers(self.values),
            "starts": _address(self.starts, "int64_t"),
            "columns": _address(self.columns, "int32_t"),
            "picked": _address(self.picked, "int64_t"),
            "dense_width": self.values.shape[1] if self.starts is None else 0,
            "codes": _address(self.codes, "int32_t"),
            "code_width": 0 if self.codes is None else self.codes.shape[1],
        }


@dataclass(frozen=True, kw_only=True)
class Terms:
    """The part of a problem that is the same for every block of samples."""

    loss: str = "squared"
    outputs: int = 1
    l2: float = 0.0
    l1: float = 0.0
    l2_factors: Array | None = None
    l1_factors: Array | None = None
    smoothing: float = 0.0
    centre: Array | None = None
    scale: Array | None = None
    intercept_scale: float = 1.0
    precise: bool = True


@dataclass(frozen=True)
class BlockProblem:
    terms: Terms
    samples: Samples
    targets: Array | None = None
    sample_weights: Array | None = None
    offsets: Array | None = None
    multipliers: Array | None = None

    @property
    def work(self) -> float:
        return self.samples.count * self.samples.row_work(self.terms.outputs)

    @cached_property
    def struct(self) -> Any:
        terms = self.terms
        fields = {
            "samples": self.samples.fields,
            "targets": {} if self.targets is None else _numbers(self.targets),
            "loss": LOSSES.index(terms.loss),
            "outputs": terms.outputs,
            "l2": terms.l2,
            "l1": terms.l1,
            "sample_weights": _address(self.sample_weights),
            "offsets": _address(self.offsets),
            "l2_factors": _address(terms.l2_factors),
            "l1_factors": _address(terms.l1_factors),
            "smoothing": terms.smoothing,
            "multipliers": _address(self.multipliers),
            "centre": _address(terms.centre),
            "scale": _address(terms.scale),
            "intercept_scale": terms.intercept_scale,
            "precise": terms.precise,
        }
        return ffi.new("dr_sgd_problem *", fields)


@dataclass(frozen=True)
class Split:
    """Groups dealt at random, unless `members` lists them or they all share every sample."""

    groups: int
    seed: int
    members: Array | None = None
    shared: bool = False

    @cached_property
    def fields(self) -> dict[str, Any]:
        kind = lib.DR_SPLIT_RANDOM if self.members is None else lib.DR_SPLIT_LISTED
        return {
            "kind": lib.DR_SPLIT_NONE if self.shared else kind,
            "groups": self.groups,
            "members": _address(self.members, "int64_t"),
            "seed": self.seed,
        }


class Round(NamedTuple):
    """Fields of dr_steps, in its order."""

    first: int
    size: int
    rate_first: float
    rate_last: float
    earlier: int = 0


class Pace(NamedTuple):
    """The workers, then the fields of dr_steps that follow a Round's, in its order."""

    workers: int
    reach: float
    stiffness: float
    recency: float
    batch: int
    turn: int
    sweep: int


class SignRule(NamedTuple):
    update: str
    momentum: float


class PassResult(NamedTuple):
    """Over the samples, without the penalties."""

    loss: float
    smoothed: float
    corner_gap: float
    gradient: Array


class Moments(NamedTuple):
    sum: Array
    squares: Array
    largest: Array
    nonzeros: Array


def train(
    pace: Pace, weights: Array, average: Array, problem: BlockProblem, split: Split, span: Round
) -> float:
    """Move `weights` and `average` in place, and return the sum of the losses met on the way."""
    steps, loss = _steps(split, span, pace), ffi.new("double *")
    arguments = problem.struct, steps, _address(weights), _address(average), loss
    run(lib.dr_sgd_train, *arguments, threads=pace.workers, brief=True)
    return float(loss[0])


def train_plain(weights: Array, problem: BlockProblem, split: Split, span: Round) -> float:
    steps, loss = _steps(split, span, None), ffi.new("double *")
    arguments = problem.struct, steps, _address(weights), loss
    run(lib.dr_sgd_train_plain, *arguments, threads=split.groups, brief=True)
    return float(loss[0])


def train_signs(
    rule: SignRule,
    batch: int,
    scaled_weights: Array,
    velocities: Array,
    problem: BlockProblem,
    split: Split,
    span: Round,
) -> float:
    """It runs one worker for each of the `velocities`."""
    steps, loss = _steps(split, span, None), ffi.new("double *")
    steps.batch = batch
    fields = SIGN_UPDATES.index(rule.update), rule.momentum, _address(velocities)
    arguments = problem.struct, steps, ffi.new("dr_signs *", fields), _address(scaled_weights), loss
    run(lib.dr_sgd_train_signs, *arguments, threads=len(velocities), brief=True)
    return float(loss[0])


def run_pass(
    problem: BlockProblem, weights: Array, threads: int, curvature: Array | None = None
) -> PassResult:
    """Sums over the samples. With room for their `curvature`, it finds the gradient too."""
    gradient = np.empty(0 if curvature is None else weights.shape)
    fields = {"gradient": _address(None if curvature is None else gradient)}
    result = ffi.new("dr_pass *", fields | {"curvature": _address(curvature)})
    arguments = problem.struct, _address(weights), result
    _run_threaded(lib.dr_sgd_pass, arguments, threads, problem.work, gradient.size)
    return PassResult(result.loss.exact, result.loss.smoothed, result.loss.corner_gap, gradient)


def scores(samples: Samples, weights: Array, threads: int, *, precise: bool = True) -> Array:
    """`x @ weights[:-1] + weights[-1]`, with no converted copy of x."""
    width = 0 if samples.sparse else samples.features
    terms = Terms(
        outputs=weights.shape[1],
        centre=np.zeros(width),
        scale=np.ones(width),
        precise=precise or samples.values.dtype == np.float64,
    )
    problem, weights = BlockProblem(terms, samples), np.ascontiguousarray(weights, np.float64)
    found = np.empty((samples.count, terms.outputs))
    arguments = problem.struct, _address(weights), ffi.new("dr_pass *", [_address(found)])
    _run_threaded(lib.dr_sgd_pass, arguments, threads, problem.work, 0)
    return found


def moments(
    samples: Samples, origin: Array | None, threads: int, sample_weights: Array | None = None
) -> Moments:
    """Sums over each feature, less `origin`, which compressed rows may do without."""
    found = np.empty((len(Moments._fields), samples.features))
    fields = [_address(array) for array in (sample_weights, origin, found)]
    arguments = ffi.new("dr_samples *", samples.fields), ffi.new("dr_moments *", fields)
    work = samples.count * samples.row_work(4)
    _run_threaded(lib.dr_feature_moments, arguments, threads, work, found.size)
    return Moments(*found)


def gram_room(side: int) -> int:
    return int(lib.dr_gram_room(side))


class Grams:
    """Several weighted Gram matrices of the same features; see dr_gram.

    `order` lists the feature in each slot. The first, one past the last feature, is the constant.
    """

    def __init__(self, order: Array, origin: Array, dense_slots: int, count: int) -> None:
        self._slot_of = np.full(len(origin), -1, np.int32)
        self._slot_of[order[1:]] = np.arange(1, len(order))
        self._origin = np.append(0.0, origin[order[1:dense_slots]])
        self._side = len(order)
        self.sums = np.zeros((count, gram_room(self._side), gram_room(self._side)))

    def add(self, number: int, samples: Samples, sample_weights: Array, threads: int) -> None:
        sums, sample_weights = self.sums[number], np.ascontiguousarray(sample_weights)
        fields = {
            "sample_weights": _address(sample_weights),
            "slot_of": _address(self._slot_of, "int32_t"),
            "origin": _address(self._origin),
            "dense_slots": len(self._origin),
            "side": self._side,
            "sums": _address(sums),
        }
        arguments = ffi.new("dr_samples *", samples.fields), ffi.new("dr_gram *", fields)
        work = samples.count * gram_row_work(samples.row_entries, samples.sparse)
        threads = min(threads, max(2, SPARE_GRAM_BYTES // sums.nbytes))
        _run_threaded(lib.dr_add_gram, arguments, threads, work, sums.size)


def solve_lasso(
    matrix: Array, l1: Array, weights: Array, slope: Array, least_gain: float, most_sweeps: int
) -> bool:
    """Move `weights` and `slope` in place, and tell whether they have settled; see dr_lasso."""
    arrays = [_address(array) for array in (matrix, l1, weights, slope)]
    lasso = ffi.new("dr_lasso *", [len(matrix), *arrays, least_gain, most_sweeps])
    _run_threaded(lib.dr_solve_lasso, (lasso,), 1, most_sweeps * matrix.size / 8, 0)
    return bool(lasso.settled)


def group_sums(samples: Samples, group_of: Array, groups: int, threads: int) -> tuple[Array, Array]:
    """Each group's sum, and each sample's squared length."""
    sums, lengths = np.empty((groups, samples.features)), np.empty(samples.count)
    struct = ffi.new("dr_samples *", samples.fields)
    arguments = struct, _address(group_of, "int32_t"), groups, _address(sums), _address(lengths)
    _run_threaded(
        lib.dr_group_sums, arguments, threads, samples.count * samples.row_work(2), sums.size
    )
    return sums, lengths


def random_groups(count: int, groups: int, seed: int) -> Array:
    group_of = np.empty(count, np.int32)
    split = ffi.new("dr_split *", Split(groups, seed).fields)
    _run_threaded(
        lib.dr_random_groups, (split, count, _address(group_of, "int32_t")), 1, 10 * count, 0
    )
    return group_of


def balance(affinities: Array, prices: Array, auctions: int) -> Array:
    """Assign rows to groups of equal size, and improve `prices` in place."""
    group_of = np.empty(len(affinities), np.int32)
    outputs = _address(prices), _address(group_of, "int32_t")
    arguments = _address(affinities), *affinities.shape, auctions, *outputs
    _run_threaded(lib.dr_balance_groups, arguments, 1, affinities.size * (auctions + 1), 0)
    return group_of


def _run_threaded(
    function: Any, arguments: tuple[Any, ...], threads: int, work: float, room: int
) -> None:
    """Run on as many threads as repay their start and their `room` for private sums."""
    threads = max(1, min(threads, int(work / (WORK_PER_THREAD + 4 * room))))
    run(function, *arguments, threads=threads, brief=work < BRIEF_WORK * threads)


def _steps(split: Split, span: Round, pace: Pace | None) -> Any:
    return ffi.new("dr_steps *", [split.fields, *span, *(pace[1:] if pace else ())])


def _numbers(array: Array) -> dict[str, Any]:
    return {"type": NUMBER_TYPES.index(array.dtype), "data": ffi.from_buffer(array)}


def _address(array: Array | None, c_type: str = "double") -> Any:
    """Unlike a bare pointer, this refuses an array that is not contiguous."""
    return ffi.NULL if array is None else ffi.from_buffer(f"{c_type}[]", array)
