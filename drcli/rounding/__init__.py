"""Round matrices and check roundings. This package knows no file format."""

from drcli.rounding.checking import Checker, CheckResult, Violation, check
from drcli.rounding.methods import Rounding, require_chance, round, round_matrix
from drcli.rounding.rounder import METHODS, METHODS_WITHOUT_CHANCE, METHODS_WITHOUT_SUMS, Rounder
from drcli.rounding.step import StepLike, parse_step
from drcli.rounding.summary import Stage, Summary

__all__ = [
    "METHODS",
    "METHODS_WITHOUT_CHANCE",
    "METHODS_WITHOUT_SUMS",
    "CheckResult",
    "Checker",
    "Rounder",
    "Rounding",
    "Stage",
    "StepLike",
    "Summary",
    "Violation",
    "check",
    "parse_step",
    "require_chance",
    "round",
    "round_matrix",
]
