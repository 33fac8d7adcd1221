"""What `check` has found over all draws and matrices, for its summary and its report."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

from drcli.cli import describe
from drcli.formats.document import Document
from drcli.formats.pairing import RoundedCopy
from drcli.labels import readable
from drcli.rounding import CheckResult, Violation
from drcli.tensor import Tensor

_KEPT = 10


class _Finding(NamedTuple):
    draw: int | None
    matrix: Tensor
    violation: Violation


class Verdict:
    def __init__(self, document: Document) -> None:
        self.count = 0
        self._matrices = document.tensors
        self._draws = self._wrong_draws = 0
        self._findings: list[_Finding] = []
        self._wrong_totals: list[str] = []
        self._errors: dict[str, float] = {}

    def add(self, copy: RoundedCopy, results: Sequence[CheckResult]) -> None:
        count = sum(result.violation_count for result in results) + copy.wrong_total_count
        self.count += count
        self._draws += 1
        self._wrong_draws += bool(count)
        for name, error in describe.worst_errors(results).items():
            self._errors[name] = max(error, self._errors.get(name, 0))
        if not count:
            return
        for matrix, result in zip(self._matrices, results, strict=True):
            self._findings += [_Finding(copy.draw, matrix, found) for found in result.violations]
        if copy.draw is not None:
            self._findings.sort(key=lambda f: -abs(f.violation.rounded - f.violation.original))
            del self._findings[_KEPT:]
        self._wrong_totals += [_in_draw(copy.draw) + line for line in copy.wrong_totals]
        del self._wrong_totals[_KEPT:]

    def violation_rows(self) -> list[tuple[str, str]]:
        several = len(self._matrices) > 1
        lines = [
            _in_draw(draw) + f"{matrix.key}: " * several + _explain(matrix, violation)
            for draw, matrix, violation in self._findings
        ]
        lines += self._wrong_totals
        rest = f"; the worst {len(lines)}:" if self.count > len(lines) else ":"
        heading = ("violations", f"{self.count:,}{rest}")
        return [heading, *(("", line) for line in lines)] if self.count else []

    def rows(self) -> list[tuple[str, str]]:
        wrong = f"{self._wrong_draws:,} not valid" if self.count else "all valid"
        draws = [("draws", f"{self._draws:,}, {wrong}")] * (self._draws > 1)
        return [*draws, *self.violation_rows(), ("worst error", describe.errors(self._errors))]

    def report(self) -> dict[str, Any]:
        violations = [
            {"key": matrix.key, "draw": draw, **asdict(violation)}
            for draw, matrix, violation in self._findings
        ]
        found = {"ok": not self.count, "violation_count": self.count, "violations": violations}
        return {"draws": self._draws, **found, **self._errors}


def _in_draw(draw: int | None) -> str:
    return "" if draw is None else f"draw {draw}: "


def _explain(matrix: Tensor, violation: Violation) -> str:
    allowed = " or ".join(f"{value:.15g}" for value in violation.allowed)
    change = f"was {violation.original:.12g} and is {violation.rounded:.15g}"
    return f"{_place(matrix, violation)} {change}, not {allowed}"


def _place(matrix: Tensor, violation: Violation) -> str:
    noun, _, extent = violation.kind.partition(" ")
    if noun == "entry":
        return describe.entry(matrix, violation.index)
    if noun == "mirror":
        return f"{describe.entry(matrix, violation.index)}, unlike its mirror image,"
    if noun == "sum":
        return f"the sum for {violation.group}"
    if noun == "total":
        return "the total"
    group = f"group {readable(str(violation.group))!r}"
    if extent == "group":
        return f"the total of {noun} {group}"
    line = f"{noun} {describe.label(matrix, noun == 'column', violation.index[0])}"
    return f"the subtotal of {line} in {group}" if extent else f"the sum of {line}"
