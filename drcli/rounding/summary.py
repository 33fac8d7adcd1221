"""What the summary and the report say of a tensor's draws."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import TYPE_CHECKING, Any

from drcli.binding.rounding import STAGES
from drcli.rounding.step import error_in_units

if TYPE_CHECKING:
    from drcli.crossing import CrossingOutcome


@dataclass(frozen=True)
class Stage:
    name: str
    seconds: float
    floating_edges: int  # left after it, in the mean draw


@dataclass(frozen=True)
class Summary:
    stages: tuple[Stage, ...]
    # The worst of any draw, measured on the result in the data's own units.
    max_row_error: float
    max_col_error: float
    total_error: float
    kept_sums: int  # in each draw
    missed_sums: int  # over all draws
    worst_sum_error: float
    mended: int  # entries, over all draws
    balance_errors: tuple[float, ...]  # of each amount, in its worst column
    # In steps: what meeting the pinned sums can add to any entry's bias.
    bias_bound: float
    # Sums within the tolerance of a whole number that cannot all be met: at most this many miss.
    missable_pins: int
    scaled_up: int  # rows and columns whose target total is above their sum
    draws: int = 1

    @property
    def warning(self) -> str | None:
        if not self.missed_sums:
            return None
        return (
            f"{self.missed_sums:,} of the {self.kept_sums * self.draws:,} sums went beyond their "
            f"floor or ceiling, since they cross; the worst error is {self.worst_sum_error:.6g}"
        )


@dataclass
class Outcome:
    """A dr_outcome that is put together from those of panels and ranks."""

    seconds: list[float] = field(default_factory=lambda: [0.0] * len(STAGES))
    floating: list[int] = field(default_factory=lambda: [0] * len(STAGES))
    miss: float = 0.0

    def add(self, part: Any, share_of_time: float) -> None:
        for stage in range(len(STAGES)):
            self.seconds[stage] += part.seconds[stage] * share_of_time
            self.floating[stage] += part.floating[stage]
        self.miss += part.miss


class Ledger:
    """The draws so far."""

    def __init__(self, survey: Stage, scaled_up: int = 0) -> None:
        self._survey, self._scaled_up = survey, scaled_up
        self.outcomes: list[tuple[int, Any]] = []  # a number of draws, and their dr_outcome
        self._errors = [0.0, 0.0, 0.0]  # of a row, of a column and of the total
        self._kept = self.missed = self._mended = self._crossing_draws = 0
        self._worst = self._crossing_seconds = 0.0
        self._balance: list[float] = []

    def add_errors(self, errors: Sequence[float]) -> None:
        """Of a row, of a column and of the total, in steps."""
        self._errors = list(map(max, self._errors, errors))

    def add_sums(self, kept: int, worst: float | None = None) -> None:
        """`worst` is in steps. By default the sums are the rows, the columns and the total."""
        self._kept = kept
        self._worst = max(self._worst, max(self._errors) if worst is None else worst)

    def add_crossing(self, outcome: "CrossingOutcome") -> None:
        self.add_sums(outcome.kept_sums, float(outcome.worst_errors.max(initial=0)))
        self.missed += int(outcome.missed_sums.sum())
        self._mended += int(outcome.mended.sum())
        self._crossing_seconds += outcome.seconds
        self._crossing_draws += len(outcome.missed_sums)
        worst = outcome.balance_errors.max(axis=0).tolist()
        self._balance = list(map(max, worst, self._balance or worst))

    def summary(self, step: Fraction) -> Summary:
        stages, draws = [self._survey], sum(count for count, _ in self.outcomes)
        for index, name in enumerate(STAGES):
            if seconds := sum(outcome.seconds[index] for _, outcome in self.outcomes):
                floating = sum(outcome.floating[index] for _, outcome in self.outcomes)
                stages.append(Stage(name, seconds, floating // draws))
        if self._crossing_seconds:
            stages.append(Stage("halving", self._crossing_seconds, 0))
        miss = max((outcome.miss for _, outcome in self.outcomes), default=0.0)
        row, col, total = (error_in_units(error, step) for error in self._errors)
        return Summary(
            stages=tuple(stages),
            max_row_error=row,
            max_col_error=col,
            total_error=total,
            kept_sums=self._kept,
            missed_sums=self.missed,
            worst_sum_error=error_in_units(self._worst, step),
            mended=self._mended,
            balance_errors=tuple(error_in_units(error, step) for error in self._balance),
            bias_bound=miss,
            missable_pins=int(miss),
            scaled_up=self._scaled_up,
            draws=draws + self._crossing_draws,
        )
