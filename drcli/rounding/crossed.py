"""Round and check under sums that cross: hand a problem to drcli.crossing, and take it back."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from drcli.arrays import Array, Coordinates, Values
from drcli.binding.job import Progress
from drcli.binding.rounding import WORST_KEPT, SurveyedMatrix
from drcli.crossing import CrossingOutcome, CrossingSums, SumErrors
from drcli.errors import InputError
from drcli.rounding import allowed, margins
from drcli.rounding.aligning import align
from drcli.rounding.entries import Entries, along_axes
from drcli.rounding.families import Arranged
from drcli.rounding.findings import CheckResult, Findings, Violation, ViolationKind
from drcli.rounding.output_type import OutputType, choose
from drcli.rounding.problem import Problem, balanced_sums, kept_sums
from drcli.rounding.settings import DrawSettings
from drcli.rounding.step import error_in_units
from drcli.rounding.survey import not_finite_in, split_long_integers, subtract, survey
from drcli.rounding.symmetric import Triangle


class _Crossing:
    """A problem's sums over `entries`, which a rounding that is checked may have added to."""

    def __init__(self, problem: Problem, entries: Entries) -> None:
        self._problem, self.entries, self.tensor = problem, entries, problem.tensor
        self.triangle: Triangle | None = None
        if not np.isfinite(entries.values).all():
            raise not_finite_in(entries)
        values, sums = along_axes(entries), problem.sums
        if problem.constraints.symmetric:
            self.triangle = Triangle.of(
                self.tensor, entries, problem.tolerance * float(problem.step)
            )
            if problem.constraints.scales and self.triangle.is_one_way:
                raise InputError("totals count an edge at both ends; list each edge both ways")
            self.tensor = self.triangle.graph
            values, sums = self.tensor.values, kept_sums(self.tensor, problem.constraints)
        self.data = values.data if isinstance(values, Coordinates) else values
        remainders, self.set_aside = split_long_integers(self.data, problem.step)
        self.sums = CrossingSums(
            replace(values, data=remainders) if isinstance(values, Coordinates) else remainders,
            sums,
            firm=problem.chains or margins.firm_chains(self.tensor, sums),
            balance=balanced_sums(self.tensor, problem.constraints),
            symmetric=self.triangle is not None,
            step=problem.step,
            tolerance=problem.tolerance,
            threads=problem.threads,
        )

    @cached_property
    def matrix(self) -> tuple[SurveyedMatrix, Array | None]:
        problem = self._problem
        return survey(Arranged(self.entries), problem.step, problem.tolerance, problem.threads)


class CrossingSolver:
    """Like NestedSolver, for any sums."""

    def __init__(self, problem: Problem, settings: DrawSettings) -> None:
        if settings.method == "gandhi":
            raise InputError(
                "gandhi cannot keep sums that cross; use dependent or closest, or --totals none"
            )
        self._settings, self._shape = settings, problem.entries.values.shape
        self._crossing = crossing = _Crossing(problem, problem.entries)
        self.survey, data = crossing.sums.survey, crossing.data
        least, most = self.survey.least, self.survey.most
        long_integers = crossing.set_aside is not None
        if long_integers:
            least, most = int(data.min()), int(data.max())
        self.type: OutputType = choose(
            settings.dtype, problem.step, least, most, data.dtype, long_integers
        )

    def draw(
        self, first: int, count: int, progress: Progress | None
    ) -> tuple[Array, CrossingOutcome]:
        """Draws × the shape of the problem's entries."""
        settings, crossing = self._settings, self._crossing
        output = np.empty((count, *crossing.data.shape), self.type.written)
        key, mend = (settings.seed, settings.stream, first), settings.prefer == "sums"
        outcome = crossing.sums.round(
            output, self.type.limits, settings.method, key, mend, progress
        )
        if outcome.overflowed:
            raise self.type.too_small()
        if crossing.set_aside is not None:
            output = output.view(crossing.set_aside.dtype.newbyteorder("=")) + crossing.set_aside
        if crossing.triangle:
            output = crossing.triangle.mirrored(output, crossing.entries.values.size)
        return output.reshape(count, *self._shape), outcome


class MarginChecker:
    """Like MatrixChecker, for any sums. Those that cross may be `slack` steps further off."""

    def __init__(self, problem: Problem, slack: int) -> None:
        self._problem, self._slack = problem, slack
        self._crossing = _Crossing(problem, problem.entries)

    def check(self, rounded: Values, progress: Progress | None = None) -> CheckResult:
        entries, results = align(self._problem.entries, rounded)
        if entries is not self._crossing.entries:
            self._crossing = _Crossing(self._problem, entries)
        crossing, findings = self._crossing, Findings()
        results = results.ravel()
        places = crossing.triangle.firsts if crossing.triangle else None
        if crossing.triangle:
            expected = crossing.triangle.mirrored(results[None, places], results.size)[0]
            unlike = np.flatnonzero(results != expected)
            worst = [
                (np.inf, self._wrong_entry("mirror", results, at, (expected[at].item(),)))
                for at in unlike[:WORST_KEPT].tolist()
            ]
            findings.add_entries(len(unlike), worst)
        compared = results if places is None else results[places]
        if crossing.set_aside is not None:
            compared = subtract(compared, crossing.set_aside.ravel())
        verdict = crossing.sums.compare(compared, self._slack, progress)
        worst = [
            (error, self._wrong_entry("entry", results, at if places is None else int(places[at])))
            for at, error in verdict.worst_entries
        ]
        findings.add_entries(verdict.bad_entries, worst)
        for family in verdict.families:
            missed, sizes = np.flatnonzero(family.missed), np.abs(family.errors)
            largest = missed[np.argsort(-sizes[missed], kind="stable")[:WORST_KEPT]].tolist()
            worst = [(sizes[at], self._wrong_sum(family, at)) for at in largest]
            kind: ViolationKind = "sum" if family.sums.by else "total"
            findings.add_missed(kind, family.errors, len(missed), worst)
        row_error, col_error = self._row_and_column_errors(results)
        found = findings.result(self._problem.step, {})
        return replace(found, max_row_error=row_error, max_col_error=col_error)

    def _row_and_column_errors(self, results: Array) -> list[float]:
        """Of the matrix whose columns are the last axis, whether or not those sums are kept."""
        surveyed, set_aside = self._crossing.matrix
        results = results.reshape(surveyed.values.shape)
        errors = (np.empty(surveyed.shape[0]), np.empty(surveyed.shape[1]))
        surveyed.compare(results if set_aside is None else subtract(results, set_aside), errors)
        return [error_in_units(float(abs(own).max()), self._problem.step) for own in errors]

    def _wrong_entry(
        self, kind: ViolationKind, results: Array, at: int, right: tuple[float, ...] = ()
    ) -> Violation:
        entries = self._crossing.entries
        place = divmod(at, entries.values.shape[1])
        entry = entries.values[place]
        right = right or allowed.of_entry(entry, self._problem.step)
        return Violation(kind, entries.position(*place), entry.item(), results[at].item(), right)

    def _wrong_sum(self, family: SumErrors, at: int) -> Violation:
        step, original = self._problem.step, float(family.original[at])
        rounded = float(f"{original + family.errors[at] * step:.14g}")
        right = allowed.multiples({int(family.low[at]), int(family.high[at])}, step)
        if not family.sums.by:
            return Violation("total", (), original, rounded, right)
        name = family.sums.describe([groups[at] for groups in family.groups])
        return Violation("sum", (), original, rounded, right, name)
