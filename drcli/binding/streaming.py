"""The streaming part of the C library: see native/stream/api.h.

Each call takes one thread and a few milliseconds, or for a sparse block a few tenths of a second.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from drcli._native import ffi, lib
from drcli.arrays import Array
from drcli.binding.job import pointer, run
from drcli.binding.rounding import (
    EDGE,
    ENTRY_TYPES,
    METHOD_CODES,
    Comparison,
    describe_array,
    describe_step,
)

TALLY = np.dtype([("sum", "u8"), ("distance", "f8"), ("noise", "f8")])
Key = tuple[int, int, int]  # the seed, the stream and the draw


def is_transposed(shape: tuple[int, ...], sparse: bool) -> bool:
    return bool(lib.dr_is_transposed(*(1, *shape)[-2:], sparse))


def dense_plan(rows: int, cols: int, wanted: Mapping[str, int] | None) -> Any:
    return lib.dr_dense_plan(ffi.new("dr_plan *", wanted or ()), rows, cols)


def _call(function: Any, *arguments: Any) -> None:
    run(function, *arguments, threads=1, brief=True)


@dataclass
class Panel:
    """See dr_panel."""

    values: Array
    lines: tuple[Array, Array] | None
    rows: range
    cols: range
    col_flags: Array | None = None
    ups: Array | None = None

    def described(self) -> Any:
        lines = (pointer(line, "int32_t") for line in self.lines or (None, None))
        place = (self.rows.start, self.cols.start, len(self.cols))
        bits = (pointer(array, "uint8_t") for array in (self.col_flags, self.ups))
        return ffi.new("dr_panel *", (describe_array(self.values), *lines, *place, *bits))


class Extremes(NamedTuple):
    least: float
    most: float
    floating: int


class Forest(NamedTuple):
    """See dr_forest."""

    node: int
    home: int
    edges: Array
    rows: int
    cols: int
    closed: bool


class OpenProblem:
    """A matrix whose values come later, with its rows and columns as the library wants them."""

    def __init__(
        self,
        shape: tuple[int, int],
        stored: int | None,
        dtype: np.dtype[Any],
        step: Fraction,
        tolerance: float,
        plan: Mapping[str, int] | None = None,
    ) -> None:
        self.handle, self.shape = ffi.new("dr_problem **"), shape
        values = (ffi.NULL, *ENTRY_TYPES[dtype], *(shape if stored is None else (1, stored)))
        options = (describe_step(step.numerator, step.denominator), tolerance, plan or ())
        given = ffi.new("dr_input *", (values, ffi.NULL, ffi.NULL, *shape, *options))
        self.survey = ffi.new("dr_survey *")
        _call(lib.dr_problem_open, given, stored is not None, self.handle)

    def __del__(self, release: Any = lib.dr_problem_release) -> None:
        release(self.handle[0])

    def plan(self) -> Any:
        return lib.dr_problem_plan(self.handle[0])

    def up_bytes(self, rows: int, cols: int) -> int:
        return int(lib.dr_panel_up_bytes(self.handle[0], rows, cols))

    def census(self, panel: Panel) -> tuple[Array, Array, Extremes]:
        """The tallies of the panel's rows and columns."""
        rows, cols = np.zeros(len(panel.rows), TALLY), np.zeros(len(panel.cols), TALLY)
        tallies = (pointer(lines, "dr_tally") for lines in (rows, cols))
        census = ffi.new("dr_census *", (self.survey.needs_snapping, *tallies))
        _call(lib.dr_panel_census, self.handle[0], panel.described(), census)
        return rows, cols, Extremes(census.least, census.most, census.floating)

    def close_columns(self, tallies: Array, flags: Array) -> int:
        """Fill in the columns' `flags` from their complete tallies. Returns their miss."""
        census = ffi.new("dr_census *", (self.survey.needs_snapping,))
        columns = (pointer(tallies, "dr_tally"), pointer(flags, "uint8_t"), len(flags))
        lib.dr_census_close(self.handle[0], census, *columns)
        return int(census.miss)

    def conclude(self, rows: Array, extremes: Extremes, miss: int) -> None:
        found = (pointer(rows, "dr_tally"), ffi.NULL, *extremes, min(miss, 2**62))
        census = ffi.new("dr_census *", (self.survey.needs_snapping, *found))
        lib.dr_problem_conclude(self.handle[0], census, self.survey)

    def row_flags(self) -> Array:
        return np.frombuffer(ffi.buffer(self.survey.row_flags, self.shape[0]), np.uint8).copy()

    def floating(self, panel: Panel) -> Array:
        floats = np.empty(panel.values.size, bool)
        _call(lib.dr_panel_floating, self.handle[0], panel.described(), pointer(floats, "uint8_t"))
        return floats

    def write(
        self,
        panel: Panel,
        output: Array,
        limits: tuple[float, float],
        method: str,
        key: Key,
        errors: tuple[Array, Array] | None = None,
    ) -> Any:
        """Returns a dr_outcome. `errors` get those of a dense panel's rows and columns."""
        place = (1, ffi.NULL, describe_array(output), 0, *limits)
        measuring = (True, *(pointer(lines, "double") for lines in errors)) if errors else ()
        request = ffi.new("dr_request *", (METHOD_CODES[method], *key, *place, *measuring))
        outcome = ffi.new("dr_outcome *")
        _call(lib.dr_panel_write, self.handle[0], panel.described(), request, outcome)
        return outcome

    def compare(self, panel: Panel, rounded: Array) -> tuple[Array, Array, Comparison]:
        """The errors of the panel's rows and columns."""
        errors = np.empty(len(panel.rows)), np.empty(len(panel.cols))
        found = ffi.new("dr_comparison *", [pointer(lines, "double") for lines in errors])
        results = ffi.new("dr_array *", describe_array(rounded))
        _call(lib.dr_panel_compare, self.handle[0], panel.described(), results, found)
        return *errors, Comparison.of(found)


class Growth(NamedTuple):
    outcome: Any  # a dr_outcome
    risen: Array


class Tree:
    """One draw's merge tree, which several threads may grow at once."""

    def __init__(self, problem: OpenProblem, key: Key, strips: int, tiers: int) -> None:
        self._problem, self._handle = problem, ffi.new("dr_tree **")
        request = ffi.new("dr_request *", (METHOD_CODES["dependent"], *key))
        if lib.dr_tree_open(problem.handle[0], request, strips, tiers, self._handle):
            raise MemoryError("out of memory")
        self.height = int(lib.dr_tree_height(self._handle[0]))

    def __del__(self, release: Any = lib.dr_tree_release) -> None:
        release(self._handle[0])

    def grow(self, panel: Panel, block: int, first_bit: int) -> Growth:
        growth = ffi.new("dr_growth *", (block, first_bit))
        return self._change(lib.dr_tree_grow, growth, panel.described())

    def graft(self, forest: Forest, strip: Panel) -> Growth:
        node, home, edges, *shape = forest
        given = ffi.new("dr_forest *", (node, home, pointer(edges, "dr_edge"), len(edges), *shape))
        return self._change(lib.dr_tree_graft, ffi.new("dr_growth *"), strip.described(), given)

    def give_up(self, first_leaf: int) -> list[Forest]:
        """Take out the waiting forests whose home is before this leaf."""
        count = ffi.new("int64_t *")
        waiting = lib.dr_tree_waiting(self._handle[0], count)
        forests = [
            Forest(
                own.node,
                own.home,
                _copy(own.edges, own.count, EDGE),
                own.rows,
                own.cols,
                own.closed,
            )
            for own in (waiting[at] for at in range(count[0]))
            if own.home < first_leaf
        ]
        lib.dr_tree_prune(self._handle[0], first_leaf)
        return forests

    def _change(self, function: Any, growth: Any, *arguments: Any) -> Growth:
        try:
            _call(function, self._handle[0], *arguments, growth)
            risen = _copy(growth.risen, growth.risen_count, np.dtype(np.int64))
            return Growth(ffi.new("dr_outcome *", growth.outcome), risen)
        finally:
            lib.dr_growth_release(growth)


def _copy(first: Any, count: int, dtype: np.dtype[Any]) -> Array:
    return np.frombuffer(ffi.buffer(first, count * dtype.itemsize) if count else b"", dtype).copy()
