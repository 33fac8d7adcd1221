"""Verify a rounding, from any tool."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from drcli.arrays import Array, Values
from drcli.binding.job import Progress
from drcli.options import whole_number
from drcli.rounding import allowed
from drcli.rounding.aligning import align
from drcli.rounding.entries import Entries
from drcli.rounding.families import Family, arrange, hierarchies_of
from drcli.rounding.findings import CheckResult, Findings, Suspect, Violation, ViolationKind
from drcli.rounding.problem import Problem
from drcli.rounding.survey import require_finite, subtract, survey

if TYPE_CHECKING:
    from drcli.rounding.crossed import MarginChecker

# For each side: the sums within a row, the rows, and the sums of rows.
_KINDS: tuple[tuple[ViolationKind, ViolationKind, ViolationKind], ...] = (
    ("row part", "row", "row group"),
    ("column part", "column", "column group"),
)


class _Level(NamedTuple):
    kind: ViolationKind
    number: int
    errors: Array
    flags: Array


class Checker:
    """For any number of roundings. Sums that cross may be `slack` steps further off."""

    def __init__(self, problem: Problem, progress: Progress | None = None, slack: int = 0) -> None:
        self.problem = problem
        slack = whole_number("the slack", slack, 0, 2**20)
        self._sums: MatrixChecker | MarginChecker
        if problem.is_matrix or not problem.entries.values.size:
            self._sums = MatrixChecker(problem, progress)
        else:
            from drcli.rounding import crossed

            self._sums = crossed.MarginChecker(problem, slack)

    def check(self, rounded: Values, progress: Progress | None = None) -> CheckResult:
        return self._sums.check(rounded, progress)


class MatrixChecker:
    """For rows, columns and nested groups, which the C library adds up in one pass."""

    def __init__(self, problem: Problem, progress: Progress | None = None) -> None:
        self.problem = problem
        self._hierarchies = hierarchies_of(problem.tensor) if problem.is_matrix else ([], [])
        self._survey(problem.entries, progress)

    def check(self, rounded: Values, progress: Progress | None = None) -> CheckResult:
        entries, results = align(self.problem.entries, rounded)
        if entries is not self._entries:
            self._survey(entries, None)
        surveyed, findings = self._surveyed, Findings()
        compared = results.reshape(surveyed.values.shape)
        if self._set_aside is not None:
            compared = subtract(compared, self._set_aside)
        errors = (np.empty(surveyed.shape[0]), np.empty(surveyed.shape[1]))
        found = surveyed.compare(compared, errors, progress)
        worst = [
            (error, self._wrong_entry(results, row * surveyed.values.shape[1] + col))
            for row, col, error in found.worst_entries
        ]
        findings.add_entries(found.bad_entries, worst)
        total = _Level(
            "total", 0, np.array([found.total_error]), np.array([surveyed.survey.total_flags])
        )
        for level in (*self._levels(0, errors[0]), *self._levels(1, errors[1]), total):
            barred = allowed.barred(level.flags, surveyed.survey.pins_hold)
            findings.add_sums(level.kind, level.errors, barred, family=level.number)
        described = {suspect: self._wrong_sum(results, suspect) for suspect in findings.suspects}
        return findings.result(self.problem.step, described)

    def _survey(self, entries: Entries, progress: Progress | None) -> None:
        problem, self._entries = self.problem, entries
        self._arranged = arrange(entries, self._hierarchies, listed=any(self._hierarchies))
        self._surveyed, self._set_aside = survey(
            self._arranged, problem.step, problem.tolerance, problem.threads, progress
        )
        require_finite(self._surveyed, entries)

    def _family(self, side: int) -> Family:
        if self._arranged.families:
            return self._arranged.families[side]
        return Family.without_groups(self._entries.shape[side])

    def _levels(self, side: int, errors: Array) -> Iterator[_Level]:
        """`errors` are those of the smallest sums, which add up to the others'."""
        family, flags = self._family(side), self._surveyed.flags(side)
        for number, level in enumerate(family.levels[:-1]):
            if number:
                errors = np.bincount(family.parents[number - 1], errors, level.size)
            kind = _KINDS[side][int(np.sign(number - family.own_level)) + 1]
            yield _Level(kind, number, errors, flags[: level.size])
            flags = flags[level.size :]

    def _wrong_entry(self, results: Array, flat_index: int) -> Violation:
        place = divmod(flat_index, results.shape[1])
        entry, index = self._entries.values[place], self._entries.position(*place)
        right = allowed.of_entry(entry, self.problem.step)
        return Violation("entry", index, entry.item(), results[place].item(), right)

    def _wrong_sum(self, results: Array, suspect: Suspect) -> Violation:
        with np.errstate(all="ignore"):
            original, rounded = (
                float(self._members(values, suspect).sum(dtype=np.float64))
                for values in (self._entries.values, results)
            )
        right = allowed.of_sum(original, suspect.barred, self.problem.step)
        index, group = self._name(suspect)
        return Violation(suspect.kind, index, original, rounded, right, group)

    def _members(self, values: Array, suspect: Suspect) -> Array:
        side, lines = int(suspect.kind in _KINDS[1]), self._arranged.entries.lines
        if suspect.kind == "total":
            return values
        if not lines:
            return values.take([suspect.number], side)
        owners = lines[side]
        for parents in self._family(side).parents[: suspect.family]:
            owners = parents[owners]
        return values.ravel().compress(owners == suspect.number)

    def _name(self, suspect: Suspect) -> tuple[tuple[int, ...], object]:
        """The row or column that a sum lies in, and its group."""
        if suspect.kind == "total":
            return (), None
        side = int(suspect.kind in _KINDS[1])
        level = self._family(side).levels[suspect.family]
        if level.grouping is None:
            return (self._entries.input_line(side, suspect.number),), None
        if level.keys is None:
            return (), level.grouping.label(suspect.number)
        group, line = divmod(int(level.keys[suspect.number]), self._entries.shape[side])
        return (self._entries.input_line(side, line),), level.grouping.label(group)
