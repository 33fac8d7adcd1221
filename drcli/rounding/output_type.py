"""Choose the type of a result, and refuse one that cannot hold every possible draw."""

import math
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from drcli.errors import InputError

DType: TypeAlias = np.dtype[Any]

INT32, INT64, UINT64, FLOAT64 = map(np.dtype, ("i4", "i8", "u8", "f8"))
_STAND_INS = {"e": FLOAT64, "?": np.dtype(np.uint8)}
NO_LIMITS = (-math.inf, math.inf)
# An entry this little past a type's range is taken for noise. It is refused if it then moves on.
_NOISE = Fraction(1, 10**5)


class OutputType(NamedTuple):
    dtype: DType
    written: DType  # by the C library
    limits: tuple[float, float]  # on the number of steps that it writes
    least: float  # of the input
    most: float

    def too_small(self) -> InputError:
        return _too_small(self.dtype, self.least, self.most)


def choose(
    wanted: DType | None,
    step: Fraction,
    least: float,
    most: float,
    source: DType,
    long_integers: bool = False,
) -> OutputType:
    """From the input's extremes and type. `long_integers` are rounded as their remainders."""
    dtype = _default_type(step, least, most) if wanted is None else wanted
    limits = NO_LIMITS
    # The default holds every draw, unless the input outgrows every integer type.
    if wanted is not None or (dtype is FLOAT64 and long_integers):
        limits = _step_limits(dtype, step, least, most, source)
    if long_integers:
        return OutputType(dtype, INT64, NO_LIMITS, least, most)
    # The C library writes neither of these two types, nor the other byte order.
    written = _STAND_INS.get(dtype.char, dtype if dtype.isnative else dtype.newbyteorder())
    return OutputType(dtype, written, limits, least, most)


def parse_dtype(dtype: Any, option: str = "dtype") -> DType | None:
    if dtype is None:
        return None
    try:
        parsed: DType = np.dtype(dtype)
        if parsed.kind in "biuf" and parsed.itemsize <= 8:
            return parsed
    except (TypeError, ValueError, SyntaxError):
        pass
    raise InputError(
        f"{option} {dtype} is not a real type; use one such as int16, int64 or float32"
    )


def require_holds_step(dtype: DType | None, step: Fraction) -> None:
    if dtype is not None and dtype.kind != "f" and step.denominator != 1:
        raise InputError(f"{dtype} cannot hold multiples of {float(step):g}; use float64")


def _default_type(step: Fraction, least: float, most: float) -> DType:
    """`least` and `most` are the input's extremes."""
    if step.denominator == 1:
        size = step.numerator
        lowest, highest = math.floor(least) // size * size, -(-math.ceil(most) // size) * size
        for dtype in (INT32, INT64, UINT64):
            if _range(dtype)[0] <= lowest and highest <= _range(dtype)[1]:
                return dtype
    return FLOAT64


def _step_limits(
    dtype: DType, step: Fraction, least: float, most: float, source: DType
) -> tuple[float, float]:
    """The least and most steps that `dtype` holds, having made sure that the input is within."""
    require_holds_step(dtype, step)
    if dtype.kind == "f" and source.kind == "f" and dtype.itemsize >= source.itemsize:
        # The input's own precision is enough where it can tell neighbouring multiples apart.
        powers_of_two = step.numerator.bit_count() == step.denominator.bit_count() == 1
        if dtype.itemsize == 8 or powers_of_two:
            limit = Fraction(float(np.finfo(dtype).max)) // step
            return _within((-limit, limit), dtype, step, least, most)
    if dtype.kind == "f":
        return _within(_exact_steps(dtype, step), dtype, step, least, most)
    lowest, highest = _range(dtype)
    return _within((-(-lowest // step), highest // step), dtype, step, least, most)


def _too_small(dtype: DType, least: float, most: float) -> InputError:
    wider = "float64" if dtype.kind == "f" else "a wider type"
    return InputError(
        f"dtype {dtype} cannot hold the rounded values, which run from {least:.10g} to "
        f"{most:.10g}; use {wider if dtype != FLOAT64 else 'int64'}, or leave the type to drcli"
    )


@lru_cache
def _range(dtype: DType) -> tuple[int, int]:
    return (0, 1) if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def _exact_steps(dtype: DType, step: Fraction) -> tuple[int, int]:
    """Multiples must be exact where they can be, and else well apart."""
    info = np.finfo(dtype)
    exact = step.denominator.bit_count() == 1
    spacing = Fraction(step.numerator & -step.numerator, step.denominator) if exact else step / 8
    if spacing < Fraction(float(info.smallest_subnormal)):
        return 0, 0
    limit = min(spacing * 2 ** (int(info.nmant) + 1), Fraction(float(info.max))) // step
    return -limit, limit


def _within(
    limits: tuple[int, int], dtype: DType, step: Fraction, least: float, most: float
) -> tuple[float, float]:
    if Fraction(least) / step < limits[0] - _NOISE or Fraction(most) / step > limits[1] + _NOISE:
        raise _too_small(dtype, least, most)
    return NO_LIMITS if limits[1] > 2**1000 else (float(limits[0]), float(limits[1]))
