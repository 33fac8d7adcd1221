"""Verify a rounding, from any tool."""

from dataclasses import dataclass
from typing import Literal

from drcli.binding.job import Progress
from drcli.edges import Values
from drcli.rounding.step import StepLike


@dataclass(frozen=True)
class Violation:
    """An entry or a sum outside what is allowed. Numbers are in the matrix's own units."""

    kind: Literal["entry", "row", "column", "total"]
    index: tuple[int, ...]  # (row, column) of an entry, (line,) of a line, () of the total
    original: float
    rounded: float
    allowed: tuple[float, ...]  # the one or two values that would be right


@dataclass(frozen=True)
class CheckResult:
    violation_count: int
    violations: tuple[Violation, ...]  # the worst few, worst first
    max_row_error: float
    max_col_error: float
    total_error: float

    @property
    def ok(self) -> bool:
        return self.violation_count == 0


def check(
    x: Values,
    rounded: Values,
    step: StepLike = 1,
    *,
    tolerance: float | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
) -> CheckResult:
    raise NotImplementedError
