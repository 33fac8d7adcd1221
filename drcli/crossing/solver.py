"""Prepare any family of sums once, then draw roundings that keep them, or check one."""

import math
import time
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeAlias

import numpy as np

from drcli.arrays import Array, Coordinates
from drcli.binding.crossing import CrossingProblem
from drcli.binding.job import Progress
from drcli.binding.rounding import SurveyedMatrix
from drcli.crossing.layout import (
    LARGEST_COUNT,
    LaidOut,
    identity,
    laid_out,
    membership_of,
    order_chains,
)
from drcli.errors import InputError
from drcli.sums import Sums

TOTAL = Sums()
_SPARE_TOTAL = Sums()  # tops the second firm chain, which must hold every entry too

Chains: TypeAlias = tuple[Sequence[Sums], Sequence[Sums]]


@dataclass(frozen=True)
class CrossingOutcome:
    """What some draws did. Each array has a row for each draw. Errors are in steps."""

    kept_sums: int  # in one draw
    missed_sums: Array
    mended: Array  # entries
    worst_errors: Array  # for each of `CrossingSums.sums`
    balance_errors: Array  # the worst of each family of `balance`
    work: Array  # entries that the searches weighed
    overflowed: bool  # a result was outside the limits, and is not in the output
    seconds: float


@dataclass(frozen=True)
class SumErrors:
    """One family of sums in a rounding. Each array has an item for each sum."""

    sums: Sums
    groups: tuple[Array, ...]  # for each of the family's groupings
    original: Array  # in the data's units
    errors: Array  # rounded minus original, in steps
    low: Array  # the numbers of steps that the sum may end at, slack included
    high: Array
    missed: Array


@dataclass(frozen=True)
class CrossingCheck:
    bad_entries: int  # at neither their floor nor their ceiling
    worst_entries: list[tuple[int, float]]  # the flat index of each of a few, and its error
    families: list[SumErrors]  # for each of `CrossingSums.sums`


class CrossingSums:
    """The sums to keep in an array of real numbers, or in its stored entries.

    `sums` have whole coefficients. `firm` is two chains of nested families without coefficients,
    which never miss; neither does the total. `balance` has any coefficients, and is kept as nearly
    as the others allow. If `symmetric`, the values are one triangle of a matrix, the sums are those
    of the whole matrix, and only the triangle's total is firm.

    The attribute `sums` lists every counted family once, firm ones first. `survey` is a
    dr_crossing_survey: look at its `finite` before anything else.
    """

    def __init__(
        self,
        values: Array | Coordinates,
        sums: Sequence[Sums],
        *,
        firm: Chains = ((), ()),
        balance: Sequence[Sums] = (),
        symmetric: bool = False,
        step: Fraction,
        tolerance: float,
        threads: int = 1,
    ) -> None:
        self._data = values.data if isinstance(values, Coordinates) else values
        self._row = self._data.reshape(1, -1)
        self._step, self._tolerance, self._threads = step, tolerance, threads
        counted, widths = _arrange(values, sums, ((), ()) if symmetric else firm, symmetric)
        self._firm_count = sum(widths)
        self._families = [family for _, family in counted]
        _require_whole_coefficients(self._families, self._firm_count, self._data.size)
        self._listed = [place for place, (own, _) in enumerate(counted) if own is not _SPARE_TOTAL]
        self.sums = tuple(counted[place][0] for place in self._listed)
        self.kept_sums = sum(self._families[place].occupied() for place in self._listed)

        scaled = [_normalised(laid_out(own, values, symmetric), len(balance)) for own in balance]
        self._balance_units = np.array([unit for _, unit in scaled])
        layout = membership_of(self._families, self._data.shape, self._firm_count, np.int32)
        if not all(family.holds_all() for family in self._families[: self._firm_count]):
            order_chains(layout, widths)
        balanced = membership_of([family for family, _ in scaled], self._data.shape, 0, np.float64)
        self._starts = layout.starts
        self._problem = CrossingProblem(self._row, layout, widths, balanced, step, tolerance)
        self.survey = self._problem.survey
        if not self.survey.nested:
            raise ValueError("the sums of a firm chain must nest")

    def round(
        self,
        output: Array,
        limits: tuple[float, float],
        method: str,
        key: tuple[int, int, int],
        mend: bool = True,
        progress: Progress | None = None,
    ) -> CrossingOutcome:
        """Fill `output`, in C order and with a leading axis of draws, by `dependent` or `closest`.

        `limits` are on its numbers of steps. `key` is the seed, the stream and the first draw.
        """
        if method not in ("dependent", "closest"):
            raise InputError(f"{method} cannot keep sums that cross; use dependent or closest")
        if not (self.survey.finite and output.flags.c_contiguous):
            raise ValueError("the values must be finite, and the output in C order")
        start = time.perf_counter()
        rows = output.reshape(len(output), *self._row.shape)
        draws = self._problem.round(
            rows, limits, method, key, mend=mend, threads=self._threads, progress=progress
        )
        return CrossingOutcome(
            kept_sums=self.kept_sums,
            missed_sums=draws.missed,
            mended=draws.mended,
            worst_errors=draws.worst_errors[:, self._listed],
            balance_errors=draws.worst_errors[:, len(self._families) :] * self._balance_units,
            work=draws.work,
            overflowed=draws.overflowed,
            seconds=time.perf_counter() - start,
        )

    def compare(
        self, rounded: Array, slack: int = 0, progress: Progress | None = None
    ) -> CrossingCheck:
        """Check one rounding. Sums that are not firm may be `slack` steps further off."""
        entry_errors = np.zeros(self._data.shape)
        settings = (self._step, self._tolerance, self._threads)
        entries = SurveyedMatrix(self._row, None, self._row.shape, None, *settings)
        found = entries.compare(rounded.reshape(1, -1), (np.empty(1), entry_errors), progress)
        least, greatest = self._problem.allowed_errors()
        families = []
        for sums, place in zip(self.sums, self._listed, strict=True):
            members, own = self._families[place], slice(*self._starts[place : place + 2])
            allowance = slack if place >= self._firm_count else 0
            low, high = least[own] - allowance, greatest[own] + allowance
            errors, original = members.add_up(entry_errors), members.add_up(self._data)
            missed = (errors < low - 0.5) | (errors > high + 0.5)
            steps = original / float(self._step)
            ends = np.rint(steps + low), np.rint(steps + high)
            families.append(SumErrors(sums, members.groups, original, errors, *ends, missed))
        worst = [(index, error) for _, index, error in found.worst_entries]
        return CrossingCheck(found.bad_entries, worst, families)


def bytes_needed(
    entries: int,
    sums: Sequence[Sums],
    balance: Sequence[Sums] = (),
    *,
    stored: bool = False,
    workers: int = 1,
) -> int:
    """Beyond the input and the output. `workers` is how many draws run at once, and `stored` says
    that the entries are Coordinates. For a symmetric matrix, count the entries of both triangles.
    """
    families = [TOTAL, *(family for family in sums if family.by)]
    counts = [min(math.prod(family.shape), entries) for family in [*families, *balance]]
    weighted = any(g.coefficients is not None for family in sums for g in family.by)
    slot = 4 + (4 if weighted else 0) + (4 if stored else 0)
    shared = entries * (8 + slot * len(families) + 24 * len(balance)) + 96 * sum(counts)
    search = entries * (17 + 4 * len(families)) + 96 * sum(counts)
    first_move = 160 * max(counts) + (64 * entries if stored else 0)
    return shared + workers * (search + first_move)


def _arrange(
    values: Array | Coordinates, sums: Sequence[Sums], firm: Chains, symmetric: bool
) -> tuple[list[tuple[Sums, LaidOut]], tuple[int, int]]:
    """Each family once, the firm chains first and from small sums to large; and their lengths."""
    seen: set[Hashable] = set()

    def unseen(families: Sequence[Sums]) -> Iterator[tuple[Sums, LaidOut]]:
        for family in families:
            if (key := identity(family, symmetric)) not in seen:
                seen.add(key)
                yield family, laid_out(family, values, symmetric)

    total = next(unseen([TOTAL]))
    first, second = (sorted(unseen(chain), key=lambda link: -link[1].occupied()) for chain in firm)
    first.append(total)
    if not any(family.holds_all() for _, family in second):
        second.append((_SPARE_TOTAL, total[1]))
    return [*first, *second, *unseen(sums)], (len(first), len(second))


def _require_whole_coefficients(families: list[LaidOut], firm: int, entries: int) -> None:
    for place, members in enumerate(families):
        for _, coefficients in members.layers:
            if coefficients is None:
                continue
            if place < firm or (coefficients % 1 != 0).any():
                raise ValueError("counted sums need whole coefficients, and firm ones none")
            if float(np.abs(coefficients).max(initial=0)) * entries >= LARGEST_COUNT:
                raise InputError("the coefficients of a kept sum are too large; use --balance")


def _normalised(members: LaidOut, families: int) -> tuple[LaidOut, float]:
    """Every balanced family counts alike, whatever its units. Also returns the unit."""
    layers = [
        (numbers, np.ones(numbers.shape) if amounts is None else amounts.astype(float))
        for numbers, amounts in members.layers
    ]
    first = layers[0][1]
    if not np.isfinite(first).all():
        raise InputError("the numbers to balance must be finite; fill in the missing ones")
    largest = float(np.abs(first).max(initial=0))
    if not largest:
        return LaidOut(layers, members.groups), 1
    unit = largest * math.sqrt(families * math.fsum((first.ravel() / largest) ** 2) / first.size)
    return LaidOut([(numbers, amounts / unit) for numbers, amounts in layers], members.groups), unit
