"""The step, held exactly: 0.1 means one tenth, not the double nearest to it."""

from fractions import Fraction
from typing import TypeAlias

from drcli.errors import InputError

StepLike: TypeAlias = int | float | str | Fraction


def parse_step(step: StepLike) -> Fraction:
    try:
        exact = Fraction(str(step))
    except (ValueError, ZeroDivisionError):
        exact = Fraction(0)
    if exact <= 0:
        raise InputError(f"the step must be a positive number, such as 5, 0.1 or 1/16, not {step}")
    return exact
