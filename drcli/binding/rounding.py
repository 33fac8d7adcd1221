"""The rounding part of the C library: survey a matrix, then round it or compare a rounding."""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from drcli._native import ffi, lib
from drcli.arrays import Array
from drcli.binding.job import ISA_NAMES, Progress, current_isa, pointer, run

ONE = 2**52  # an edge's value when it is 1
NOT_ABOVE, NOT_BELOW, PINNED = lib.DR_SUM_NOT_ABOVE, lib.DR_SUM_NOT_BELOW, lib.DR_SUM_PINNED
SLACK_FREE = lib.DR_SLACK_FREE
WORST_KEPT = lib.DR_WORST_KEPT
MAX_STORED = 2**29  # entries, and lines: with slack and padding, the C side counts them in 32 bits
SPARSE_METHODS = {"blocks": lib.DR_SPARSE_BLOCKS, "bits": lib.DR_SPARSE_BITS}
STAGES = ("butterflies", "cycles", "forest", "absorb", "bits", "flow", "output")
EDGE = np.dtype([("row", "i4"), ("col", "i4"), ("value", "i8"), ("entry", "i8")])

METHOD_CODES = {
    "dependent": lib.DR_METHOD_DEPENDENT,
    "closest": lib.DR_METHOD_CLOSEST,
    "stochastic": lib.DR_METHOD_STOCHASTIC,
    "nearest": lib.DR_METHOD_NEAREST,
    "given": lib.DR_METHOD_GIVEN,
}
# Each type's code, and whether its bytes are swapped.
ENTRY_TYPES = {
    np.dtype(f"{order}{kind}{size}"): (
        getattr(lib, f"DR_ENTRY_{kind.upper()}{8 * size}"),
        not np.dtype(f"{order}{kind}{size}").isnative,
    )
    for kind, sizes in (("f", (2, 4, 8)), ("i", (1, 2, 4, 8)), ("u", (1, 2, 4, 8)))
    for size in sizes
    for order in "<>"
}
_PLAIN_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))
# Work that ends long before a person could press Ctrl-C, in dense entries.
BRIEF_WORK = 2**23
_SPARSE_ENTRY_WORK = 32
_INPUT, _SURVEY, _HANDLE, _REQUEST, _OUTCOME = map(
    ffi.typeof, ("dr_input *", "dr_survey *", "dr_problem **", "dr_request *", "dr_outcome *")
)


@dataclass(frozen=True)
class Comparison:
    """Errors are rounded minus original, in steps."""

    total_error: float
    bad_entries: int
    worst_entries: list[tuple[int, int, float]]  # row and column in the values, and error

    @staticmethod
    def of(found: Any) -> "Comparison":
        worst = [(e.row, e.col, e.error) for e in found.worst][: found.bad_entries]
        return Comparison(found.total_error, found.bad_entries, worst)


class Groups(NamedTuple):
    """See dr_groups. Arrays are int64, except for the parents."""

    depth: int
    line_levels: tuple[int, int]
    level_starts: tuple[Array, Array]
    parents: tuple[Array, Array]
    block_starts: tuple[Array, ...] = ()
    transposed: bool = False  # the C library's rows are the input's columns


def _describe_groups(groups: Groups) -> tuple[Any, ...]:
    return (
        groups.depth,
        groups.line_levels,
        [pointer(starts, "int64_t") for starts in groups.level_starts],
        [pointer(parents, "int32_t") for parents in groups.parents],
        [pointer(starts, "int64_t") for starts in groups.block_starts],
        [len(starts) - 1 for starts in groups.block_starts],
    )


def describe_array(matrix: Array) -> tuple[Any, ...]:
    return (pointer(matrix, "char"), *ENTRY_TYPES[matrix.dtype], *matrix.shape, *matrix.strides)


@lru_cache(maxsize=64)
def describe_step(numerator: int, denominator: int) -> tuple[float, float, float, float, int]:
    def in_two(exact: Fraction) -> tuple[float, float]:
        return float(exact), float(exact - Fraction(float(exact)))

    step = Fraction(numerator, denominator)
    whole = numerator if denominator == 1 and numerator < 2**64 else 0
    return (*in_two(step), *in_two(1 / step), whole)


@lru_cache(maxsize=64)
def _step_struct(numerator: int, denominator: int) -> Any:
    return ffi.new("dr_step *", describe_step(numerator, denominator))


def round_small(
    x: Array, step: Fraction, tolerance: float, seed: int, threads: int
) -> Array | None:
    """The draw that a SurveyedMatrix gives with the default type, or None where one is needed."""
    numerator, denominator = step.as_integer_ratio()
    if x.dtype not in _PLAIN_FLOATS or numerator >= 2**31:
        return None
    rounded = np.empty(x.shape, np.int32 if denominator == 1 else np.float64)
    values = (ffi.from_buffer(np.ascontiguousarray(x)), x.itemsize == 8, *x.shape)
    options = (_step_struct(numerator, denominator), tolerance, seed, ffi.from_buffer(rounded))
    isa = ISA_NAMES.index(current_isa())
    return rounded if lib.dr_round_small(isa, threads, *values, *options) else None


def find_entries(lines: tuple[Array, Array], some: tuple[Array, Array]) -> Array | None:
    """See dr_find_entries."""
    places = np.empty(len(some[0]), np.int64)
    among, wanted = ([pointer(line, "int32_t") for line in own] for own in (lines, some))
    counted = (*among, len(lines[0]), *wanted, len(places))
    return places if lib.dr_find_entries(*counted, pointer(places, "int64_t")) else None


class SurveyedMatrix:
    """A surveyed matrix. With `lines`, `values` is one row of entries, stored at those lines.

    `plan` overrides how the work is cut up (see dr_plan), so that tests reach every path.
    """

    def __init__(
        self,
        values: Array,
        lines: tuple[Array, Array] | None,
        shape: tuple[int, ...],
        groups: Groups | None,
        step: Fraction,
        tolerance: float,
        threads: int,
        progress: Progress | None = None,
        plan: Mapping[str, int] | None = None,
    ) -> None:
        self._handle = handle = ffi.new(_HANDLE)
        self.values, self.shape, self.threads = values, shape, threads
        self._lines, self._groups = lines, groups  # the C side reads them until it is released
        self._work = values.size * (_SPARSE_ENTRY_WORK if lines else 1)
        rows, cols = (pointer(line, "int32_t") for line in lines) if lines else (ffi.NULL,) * 2
        exact_step = describe_step(step.numerator, step.denominator)
        options = (exact_step, tolerance, plan or (), _describe_groups(groups) if groups else ())
        given = ffi.new(_INPUT, (describe_array(values), rows, cols, *shape, *options))
        self.survey = ffi.new(_SURVEY)
        brief = self._work < BRIEF_WORK
        arguments = (given, handle, self.survey)
        run(lib.dr_problem_survey, *arguments, threads=threads, brief=brief, progress=progress)

    def __del__(self, release: Any = lib.dr_problem_release) -> None:
        release(self._handle[0])

    def flags(self, axis: int) -> Array:
        """What the rules say of each row (axis 0) or column, or of each sum of that family."""
        flags = self.survey.col_flags if axis else self.survey.row_flags
        count = self._groups.level_starts[axis][-1] if self._groups else self.shape[axis]
        return np.frombuffer(ffi.buffer(flags, int(count)), np.uint8).copy()

    def round(
        self,
        output: Array,
        limits: tuple[float, float],
        method: str,
        key: tuple[int, int, int],
        progress: Progress | None = None,
        given: Array | None = None,
        measures: bool = False,
    ) -> Any:
        """Fill `output`, draws × the values' shape. `key` is the seed, stream and first draw."""
        draws = len(output)
        ups, first = pointer(given, "uint8_t"), describe_array(output[0])
        place = (first, output.strides[0], *limits)
        request = ffi.new(_REQUEST, (METHOD_CODES[method], *key, draws, ups, *place, measures))
        outcome = ffi.new(_OUTCOME)
        slowdown = _SPARSE_ENTRY_WORK if self._groups or method == "closest" else 1
        brief = self._work * draws * slowdown < BRIEF_WORK
        arguments = (self._handle[0], request, outcome)
        run(lib.dr_problem_round, *arguments, threads=self.threads, brief=brief, progress=progress)
        return outcome

    def edges(self) -> Array:
        """The floating entries of a sparse problem, and the slack that makes every sum whole."""
        edges, count = ffi.new("dr_edge **"), ffi.new("int64_t *")
        brief = self._work < BRIEF_WORK
        run(lib.dr_problem_edges, self._handle[0], edges, count, threads=1, brief=brief)
        return np.frombuffer(ffi.buffer(edges[0], count[0] * EDGE.itemsize), EDGE).copy()

    def measure(self, draws: Array, progress: Progress | None = None) -> tuple[float, ...]:
        """The largest row error, column error and error in the total of any draw, in steps."""
        output = {"output": describe_array(draws[0]), "draw_stride": draws.strides[0]}
        request = ffi.new(_REQUEST, {"draws": len(draws), **output})
        worst = ffi.new("dr_comparison *")
        brief = self._work * len(draws) < BRIEF_WORK
        arguments = (self._handle[0], request, worst)
        run(
            lib.dr_problem_measure, *arguments, threads=self.threads, brief=brief, progress=progress
        )
        return worst.max_row_error, worst.max_col_error, worst.total_error

    def compare(
        self, rounded: Array, errors: tuple[Array, Array], progress: Progress | None = None
    ) -> Comparison:
        """`errors` are filled with each row's and each column's."""
        found = ffi.new("dr_comparison *", [pointer(lines, "double") for lines in errors])
        arguments = (self._handle[0], ffi.new("dr_array *", describe_array(rounded)), found)
        brief = self._work < BRIEF_WORK
        run(
            lib.dr_problem_compare, *arguments, threads=self.threads, brief=brief, progress=progress
        )
        return Comparison.of(found)
