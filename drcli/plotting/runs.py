"""What a plot needs from a report, checked."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from drcli.errors import InputError

KNOWN_FORMAT_VERSION = 1
# What two runs must share, apart from their threads, to lie on one speed-up curve.
_SETTINGS = ("command", "method", "update", "plain", "loss", "shape", "samples", "features", "bits")


@dataclass(frozen=True)
class ReportedRun:
    name: str
    job: Mapping[str, str]
    threads: int
    compute_seconds: float
    parts: Mapping[str, float]  # seconds, in the order of the work
    history: list[Mapping[str, float]]
    validation: Mapping[str, list[tuple[float, float]]]  # by "l2" or "l1": penalties and losses
    penalties: Mapping[str, float]  # those that were chosen


def run_of(name: str, report: Any) -> ReportedRun:
    try:
        if report["format_version"] > KNOWN_FORMAT_VERSION:
            raise InputError(f"{name} is a report of a later drcli; upgrade this one")
        seconds = {phase: _number(value) for phase, value in report["seconds"].items()}
        history: list[Mapping[str, float]] = [
            {key: _number(point[key]) for key in ("samples", "seconds", "loss")}
            for point in report.get("history") or ()
            if point["loss"] is not None
        ]
        job = {key: str(report[key]) for key in _SETTINGS if key in report}
        threads, compute = int(_number(report["threads"])), seconds["compute"]
        validation: dict[str, list[tuple[float, float]]] = {}
        for trial in report.get("validation") or ():
            if trial["loss"] is not None:
                point = _number(trial["penalty"]), _number(trial["loss"])
                validation.setdefault(str(trial["name"]), []).append(point)
        penalties = {penalty: _number(report[penalty]) for penalty in validation}
        parts = _parts(seconds, report.get("stages"))
        return ReportedRun(name, job, threads, compute, parts, history, validation, penalties)
    except (LookupError, TypeError, AttributeError, ArithmeticError):
        raise not_a_report(name) from None


def not_a_report(name: str) -> InputError:
    return InputError(f"{name} is not a report; make one with a command's --report option")


def _number(value: Any) -> float:
    if not math.isfinite(value):
        raise ArithmeticError
    return float(value)


def _parts(seconds: Mapping[str, float], stages: Any) -> dict[str, float]:
    """The phases, with `compute` split into its stages where the report has them."""
    parts: dict[str, float] = {}
    for phase, spent in seconds.items():
        is_split = bool(stages) and phase == "compute"
        for stage in stages if is_split else ():
            name = str(stage["name"])
            parts[name] = parts.get(name, 0.0) + _number(stage["seconds"])
            spent -= stage["seconds"]
        if phase != "total" and spent > 0:
            parts["other compute" if is_split else phase] = spent
    return parts
