"""Round tensors and check roundings. This package knows no file format."""

from drcli.rounding.checking import Checker
from drcli.rounding.findings import CheckResult, Violation
from drcli.rounding.problem import Constraints, Problem
from drcli.rounding.rounder import Rounder, round_values
from drcli.rounding.settings import METHODS, METHODS_WITHOUT_CHANCE, DrawSettings
from drcli.rounding.step import StepLike, parse_step
from drcli.rounding.summary import Stage, Summary

__all__ = [
    "METHODS",
    "METHODS_WITHOUT_CHANCE",
    "CheckResult",
    "Checker",
    "Constraints",
    "DrawSettings",
    "Problem",
    "Rounder",
    "Stage",
    "StepLike",
    "Summary",
    "Violation",
    "parse_step",
    "round_values",
]
