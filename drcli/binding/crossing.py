"""The part of the C library that keeps sums that cross: survey them, then draw roundings."""

from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from drcli._native import ffi, lib
from drcli.arrays import Array
from drcli.binding.job import Progress, pointer, run
from drcli.binding.rounding import METHOD_CODES, describe_array, describe_step

_BRIEF_SURVEY = 2**22  # slots
_BRIEF_DRAW = 512  # entries


class Membership(NamedTuple):
    """See dr_membership. The coefficients are int32 for counted sums, and else float64."""

    starts: Array
    sums: Array
    coefficients: Array | None

    @property
    def families(self) -> int:
        return len(self.starts) - 1

    def describe(self) -> tuple[Any, ...]:
        arrays = (pointer(self.starts, "int32_t"), pointer(self.sums, "int32_t"))
        return (self.sums.shape[1], self.families, *arrays)


class DrawCounts(NamedTuple):
    """See dr_crossing_outcome."""

    missed: Array
    mended: Array
    work: Array
    worst_errors: Array
    overflowed: bool


class CrossingProblem:
    """One row of `values`, and the sums that hold them. See dr_crossing_input."""

    def __init__(
        self,
        values: Array,
        counted: Membership,
        chain_widths: tuple[int, int],
        balanced: Membership,
        step: Fraction,
        tolerance: float,
    ) -> None:
        self._handle = ffi.new("dr_crossing **")
        # The C side reads these until it is released.
        self._values, self._counted, self._balanced = values, counted, balanced
        array = ffi.new("dr_array *", describe_array(values))
        exact_step = ffi.new("dr_step *", describe_step(step.numerator, step.denominator))
        fields = {
            "values": array,
            "step": exact_step,
            "tolerance": tolerance,
            "counted": counted.describe(),
            "coefficients": pointer(counted.coefficients, "int32_t"),
            "chain_widths": chain_widths,
            "balanced": balanced.describe(),
            "amounts": pointer(balanced.coefficients, "double"),
        }
        self.survey = ffi.new("dr_crossing_survey *")
        arguments = (ffi.new("dr_crossing_input *", fields), self._handle, self.survey)
        run(lib.dr_crossing_open, *arguments, threads=1, brief=counted.sums.size < _BRIEF_SURVEY)

    def __del__(self, release: Any = lib.dr_crossing_release) -> None:
        release(self._handle[0])

    def allowed_errors(self) -> tuple[Array, Array]:
        """The least and the greatest error that each counted sum may end with, in steps."""
        count = int(self._counted.starts[-1])
        totals = np.frombuffer(ffi.buffer(self.survey.totals, 8 * count), np.float64)
        lows = np.frombuffer(ffi.buffer(self.survey.lows, 4 * count), np.int32)
        highs = np.frombuffer(ffi.buffer(self.survey.highs, 4 * count), np.int32)
        return lows - totals, highs - totals

    def round(
        self,
        output: Array,
        limits: tuple[float, float],
        method: str,
        key: tuple[int, int, int],
        *,
        mend: bool,
        threads: int,
        progress: Progress | None,
    ) -> DrawCounts:
        """Fill `output`, draws × 1 × entries. `key` is the seed, stream and first draw."""
        draws, first = len(output), describe_array(output[0])
        request = ffi.new(
            "dr_request *",
            (METHOD_CODES[method], *key, draws, ffi.NULL, first, output.strides[0], *limits),
        )
        missed, mended, work = np.zeros((3, draws), np.int64)
        worst = np.zeros((draws, self._counted.families + self._balanced.families))
        counts = [pointer(count, "int64_t") for count in (missed, mended, work)]
        outcome = ffi.new("dr_crossing_outcome *", (*counts, pointer(worst, "double")))
        arguments = (self._handle[0], request, mend, outcome)
        brief = draws == 1 and output.size < _BRIEF_DRAW
        run(lib.dr_crossing_round, *arguments, threads=threads, brief=brief, progress=progress)
        return DrawCounts(missed, mended, work, worst, outcome.overflowed)
