"""Round matrices and check roundings. This package knows no file format."""

from drcli.rounding.checking import CheckResult, Violation, check
from drcli.rounding.methods import METHODS, Rounding, Stage, round, round_matrix
from drcli.rounding.step import StepLike, parse_step

__all__ = [
    "METHODS",
    "CheckResult",
    "Rounding",
    "Stage",
    "StepLike",
    "Violation",
    "check",
    "parse_step",
    "round",
    "round_matrix",
]
