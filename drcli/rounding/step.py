"""The step, held exactly: 0.1 means one tenth, not the double nearest to it."""

from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from typing import TypeAlias

from drcli.errors import InputError

StepLike: TypeAlias = int | float | str | Fraction

_MAX_EXPONENT = 100


def parse_step(step: StepLike) -> Fraction:
    return _parse(str(step))


def error_in_units(steps: float, step: Fraction) -> float:
    """An error of a billionth of a step or less is only that of adding doubles."""
    return steps * float(step) if steps > 1e-9 else 0.0


@lru_cache(maxsize=64)
def _parse(text: str) -> Fraction:
    try:
        # A Decimal shows the size of 1e999999999 without spelling out its digits.
        parts = [Decimal(part) for part in text.split("/", 1)]
        valid = all(part.is_finite() and part > 0 for part in parts)
    except ArithmeticError:
        valid = False
    if not valid:
        raise InputError(f"the step must be a positive number, such as 5, 0.1 or 1/16, not {text}")
    if any(abs(part.adjusted()) > _MAX_EXPONENT for part in parts):
        limits = f"1e-{_MAX_EXPONENT} and 1e{_MAX_EXPONENT}"
        raise InputError(f"the step must be between {limits}, not {text}; rescale the matrix")
    return Fraction(parts[0]) / Fraction(parts[1] if len(parts) == 2 else 1)
