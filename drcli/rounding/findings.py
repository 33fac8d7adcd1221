"""What a check finds: how many entries and sums are wrong, and the worst few."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal, NamedTuple, TypeAlias, get_args

import numpy as np

from drcli.arrays import Array
from drcli.binding.rounding import WORST_KEPT
from drcli.rounding import allowed
from drcli.rounding.step import error_in_units

ViolationKind: TypeAlias = Literal[
    "entry",
    "row",
    "column",
    "total",
    "row part",
    "column part",
    "row group",
    "column group",
    "sum",
    "mirror",
]


@dataclass(frozen=True)
class Violation:
    """An entry or a sum outside what is allowed. Numbers are in the data's own units.

    Attributes
    ----------
    kind : str
        "entry", "row", "column" or "total"; "row part", a row's subtotal over the columns of
        `group`; "row group", the total of the rows of `group`; likewise for columns; "sum", any
        other margin, which `group` describes; or "mirror", an entry unlike its mirror image.
    index : tuple of int
        From 0: of an entry, or of a row or column or its part. Empty for the other kinds.
    original, rounded : float
    allowed : tuple of float
        The least and the greatest value that would be right, or the only one.
    group : str, number or None
    """

    kind: ViolationKind
    index: tuple[int, ...]
    original: float
    rounded: float
    allowed: tuple[float, ...]
    group: object = None


@dataclass(frozen=True)
class CheckResult:
    """The verdict of `drcli.check`. Errors are in the data's own units, and the worst of any draw.

    Attributes
    ----------
    ok : bool
        Whether nothing is wrong.
    violation_count : int
    violations : tuple of Violation
        The worst few, worst first.
    max_row_error, max_col_error, total_error : float
    kept_sums, missed_sums : int
        How many sums there are, and how many are outside what is allowed.
    worst_sum_error : float
    wrong_totals : tuple of str
        A few of a table's own totals and shares that are blank or do not follow from its cells.
    """

    violation_count: int
    violations: tuple[Violation, ...]
    max_row_error: float
    max_col_error: float
    total_error: float
    kept_sums: int
    missed_sums: int
    worst_sum_error: float
    wrong_totals: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        return self.violation_count == 0


def combine(results: Sequence[CheckResult]) -> CheckResult:
    """The verdict on several draws."""
    violations = [violation for result in results for violation in result.violations]
    violations.sort(key=lambda violation: -abs(violation.rounded - violation.original))
    return CheckResult(
        violation_count=sum(result.violation_count for result in results),
        violations=tuple(violations[:WORST_KEPT]),
        max_row_error=max(result.max_row_error for result in results),
        max_col_error=max(result.max_col_error for result in results),
        total_error=max(result.total_error for result in results),
        kept_sums=results[0].kept_sums,
        missed_sums=sum(result.missed_sums for result in results),
        worst_sum_error=max(result.worst_sum_error for result in results),
        wrong_totals=tuple(text for result in results for text in result.wrong_totals)[:WORST_KEPT],
    )


class Suspect(NamedTuple):
    """A wrong sum. Adding it up again takes a pass, so only the worst become violations."""

    kind: ViolationKind
    family: int  # among those of its kind
    number: int
    barred: int


class Findings:
    """Any thread may add to them. Errors are in steps."""

    def __init__(self) -> None:
        self.wrong_entries = self.kept_sums = self.missed_sums = 0
        self.largest: dict[ViolationKind, float] = {}
        self._worst: list[tuple[float, Violation | Suspect]] = []
        self._lock = threading.Lock()

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_lock"}

    @property
    def suspects(self) -> list[Suspect]:
        return [found for _, found in self._worst if isinstance(found, Suspect)]

    def add_entries(self, count: int, worst: Sequence[tuple[float, Violation]]) -> None:
        with self._lock:
            self.wrong_entries += count
            self._keep(worst)

    def add_sums(
        self, kind: ViolationKind, errors: Array, barred: Array, *, family: int = 0, first: int = 0
    ) -> None:
        """`barred` is as allowed.barred gives it. `first` is the number of the first sum."""
        missed, worst = allowed.worst_sums(errors, barred)
        suspects = [
            (abs(errors[at]), Suspect(kind, family, first + at, int(barred[at]))) for at in worst
        ]
        self.add_missed(kind, errors, missed, suspects)

    def add_missed(
        self,
        kind: ViolationKind,
        errors: Array,
        missed: int,
        worst: Sequence[tuple[float, Violation | Suspect]],
    ) -> None:
        with self._lock:
            self.kept_sums += len(errors)
            self.missed_sums += missed
            self._widen(kind, float(np.abs(errors).max(initial=0)))
            self._keep(worst)

    def merge(self, other: "Findings") -> None:
        self.wrong_entries += other.wrong_entries
        self.kept_sums += other.kept_sums
        self.missed_sums += other.missed_sums
        for kind, error in other.largest.items():
            self._widen(kind, error)
        self._keep(other._worst)

    def result(self, step: Fraction, described: Mapping[Suspect, Violation]) -> CheckResult:
        largest = {kind: error_in_units(error, step) for kind, error in self.largest.items()}
        return CheckResult(
            violation_count=self.wrong_entries + self.missed_sums,
            violations=tuple(described[f] if isinstance(f, Suspect) else f for _, f in self._worst),
            max_row_error=largest.get("row", 0.0),
            max_col_error=largest.get("column", 0.0),
            total_error=largest.get("total", 0.0),
            kept_sums=self.kept_sums,
            missed_sums=self.missed_sums,
            worst_sum_error=max(largest.values(), default=0.0),
        )

    def _widen(self, kind: ViolationKind, error: float) -> None:
        self.largest[kind] = max(self.largest.get(kind, 0.0), error)

    def _keep(self, more: Sequence[tuple[float, Violation | Suspect]]) -> None:
        self._worst = sorted([*self._worst, *more], key=_rank)[:WORST_KEPT]


def _rank(item: tuple[float, Violation | Suspect]) -> tuple[float, int, tuple[int, ...]]:
    """The largest first. Ties go by place, so that the order of threads does not show."""
    size, found = item
    place = (found.family, found.number) if isinstance(found, Suspect) else found.index
    return -size, get_args(ViolationKind).index(found.kind), place
