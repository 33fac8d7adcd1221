"""What `check` has found over all draws and tensors, for its summary and its report."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

from drcli.cli import describe
from drcli.formats.pairing import RoundedCopy
from drcli.labels import readable
from drcli.rounding import CheckResult, Violation
from drcli.tensor import Tensor

_MOST_SHOWN = 10


class _Finding(NamedTuple):
    draw: int | None
    tensor: Tensor
    violation: Violation


class Verdict:
    def __init__(self) -> None:
        self.count = self._kept_sums = self._missed_sums = 0
        self._has_several_tensors = False
        self._draws = self._wrong_draws = 0
        self._findings: list[_Finding] = []
        self._wrong_totals: list[str] = []
        self._errors: dict[str, float] = {}

    def add(
        self, copy: RoundedCopy, tensors: Sequence[Tensor], results: Sequence[CheckResult]
    ) -> None:
        self._has_several_tensors = len(tensors) > 1
        self._kept_sums = sum(result.kept_sums for result in results)
        self._missed_sums += sum(result.missed_sums for result in results)
        count = sum(result.violation_count for result in results) + copy.wrong_total_count
        self.count += count
        self._draws += 1
        self._wrong_draws += bool(count)
        for name, error in describe.worst_errors(results).items():
            self._errors[name] = max(error, self._errors.get(name, 0))
        if not count:
            return
        for tensor, result in zip(tensors, results, strict=True):
            self._findings += [_Finding(copy.draw, tensor, found) for found in result.violations]
        if copy.draw is not None:
            self._findings.sort(key=lambda f: -abs(f.violation.rounded - f.violation.original))
            del self._findings[_MOST_SHOWN:]
        self._wrong_totals += [_in_draw(copy.draw) + line for line in copy.wrong_totals]
        del self._wrong_totals[_MOST_SHOWN:]

    def violation_rows(self) -> list[tuple[str, str]]:
        lines = [
            _in_draw(draw)
            + (f"{tensor.key}: " if self._has_several_tensors else "")
            + _explain(tensor, violation)
            for draw, tensor, violation in self._findings
        ]
        lines += self._wrong_totals
        rest = f"; the worst {len(lines)}:" if self.count > len(lines) else ":"
        heading = ("violations", f"{self.count:,}{rest}")
        return [heading, *(("", line) for line in lines)] if self.count else []

    def rows(self) -> list[tuple[str, str]]:
        wrong = f"{self._wrong_draws:,} not valid" if self.count else "all valid"
        draws = [("draws", f"{self._draws:,}, {wrong}")] if self._draws > 1 else []
        return [*draws, *self.violation_rows(), ("worst error", describe.errors(self._errors))]

    def sums_row(self) -> tuple[str, str]:
        worst = self._errors["worst_sum_error"]
        return "sums", describe.sums(self._kept_sums, self._missed_sums, worst)

    def report(self) -> dict[str, Any]:
        violations = [
            {"key": tensor.key, "draw": draw, **asdict(violation)}
            for draw, tensor, violation in self._findings
        ]
        found = {"ok": not self.count, "violation_count": self.count, "violations": violations}
        sums = {"kept_sums": self._kept_sums, "missed_sums": self._missed_sums}
        return {"draws": self._draws, **found, **sums, **self._errors}


def _in_draw(draw: int | None) -> str:
    return "" if draw is None else f"draw {draw}: "


def _explain(tensor: Tensor, violation: Violation) -> str:
    allowed = " or ".join(map(_in_full, violation.allowed))
    original = _distinct_from(violation.original, violation.rounded)
    change = f"was {original} and is {_in_full(violation.rounded)}"
    return f"{_place(tensor, violation)} {change}, not {allowed}"


def _in_full(number: float) -> str:
    return repr(number).removesuffix(".0")


def _distinct_from(number: float, other: float) -> str:
    """Twelve digits hide the noise of adding doubles, unless they would hide the difference too."""
    short = f"{number:.12g}"
    if number == other or (float(short) != other and "e" not in short):
        return short
    return _in_full(number)


def _place(tensor: Tensor, violation: Violation) -> str:
    noun, _, extent = violation.kind.partition(" ")
    if noun == "entry":
        return describe.entry(tensor, violation.index)
    if noun == "mirror":
        return f"{describe.entry(tensor, violation.index)}, unlike its mirror image,"
    if noun == "sum":
        return f"the sum for {violation.group}"
    if noun == "total":
        return "the total"
    group = f"group {readable(str(violation.group))!r}"
    if extent == "group":
        return f"the total of {noun} {group}"
    line = f"{noun} {describe.label(tensor, noun == 'column', violation.index[0])}"
    return f"the subtotal of {line} in {group}" if extent else f"the sum of {line}"
