"""What a sample must satisfy, and the inclusion probabilities that follow from it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from drcli.arrays import Array
from drcli.binding.job import Progress
from drcli.binding.scaling import Weights
from drcli.errors import MAX_NAMED, InputError, Lines, LinesError
from drcli.rounding.entries import Entries
from drcli.rounding.groups import NOUNS, along, groupings_of, is_hierarchy
from drcli.rounding.scaling import MAX_TOTAL_STEPS
from drcli.rounding.scaling_fit import fit
from drcli.rounding.scaling_sums import (
    Sums,
    Totals,
    line_sums,
    read_targets,
    refuse_unusable,
    weights_of,
)
from drcli.tensor import Tensor

# Probabilities are not noisy, so even the least of them must keep its chance.
_LEAST_TOLERANCE = 1e-11


@dataclass(frozen=True)
class Design:
    """The options of `drcli.sample` that say which samples are valid."""

    count: int | None = None
    per_row: Totals = None
    per_col: Totals = None
    per_group: Totals = None
    max_per_row: Totals = None
    max_per_col: Totals = None
    max_per_group: Totals = None
    repeats: bool = False
    row_groups: Any = None
    col_groups: Any = None

    @staticmethod
    def of(tensor: Tensor, count: int | None, repeats: bool, quotas: Mapping[str, Any]) -> "Design":
        """With the tensor's own groupings."""
        rows, cols = (
            np.array([[g.label(code) for code in g.all_codes] for g in own], object).T
            if own
            else None
            for own in (along(tensor, 0), along(tensor, 1))
        )
        return Design(count, **quotas, repeats=repeats, row_groups=rows, col_groups=cols)

    def __post_init__(self) -> None:
        per_line = self.per_row is not None or self.per_col is not None
        if (self.count is not None) + per_line + (self.per_group is not None) != 1:
            raise InputError(
                "say how many to draw in one way: a count, a number per row or column, "
                "or a number per group"
            )
        groupings = (self.row_groups is not None) + (self.col_groups is not None)
        if not groupings and (self.per_group is not None or self.max_per_group is not None):
            raise InputError("a number per group needs groups; give row groups or column groups")
        if groupings == 2 and self.per_group is not None:
            raise InputError("a number per group needs row groups or column groups, not both")

    @property
    def has_only_a_count(self) -> bool:
        others = (self.max_per_row, self.max_per_col, self.row_groups, self.col_groups)
        return self.count is not None and all(other is None for other in others)

    def caps_each_line(self, axis: int) -> bool:
        """Whether `max_per_group`, for the groups along `axis`, holds in each crossing line."""
        return (self.per_row if axis else self.per_col) is not None


@dataclass(frozen=True)
class Chances:
    values: Array  # in the shape of the entries' values
    tolerance: float


@dataclass(frozen=True)
class _Strata:
    """The narrowest groups along one axis."""

    axis: int
    of_line: Array
    labels: list[Any]

    def name(self, groups: Array) -> Lines:
        return Lines("group", None, [self.labels[g] for g in groups[:MAX_NAMED]], len(groups))

    def sums(self, numbers: Totals, exact: bool, what: str) -> Sums:
        if not isinstance(numbers, Mapping) and np.ndim(numbers):
            numbers = dict(numbers.items() if hasattr(numbers, "items") else enumerate(numbers))
        if isinstance(numbers, Mapping):
            if missing := [at for at, label in enumerate(self.labels) if label not in numbers]:
                raise LinesError(f"{what}: give one for ", self.name(np.array(missing)), " too")
            numbers = [numbers[label] for label in self.labels]
        targets = np.full(len(self.labels), read_targets(numbers, len(self.labels), "group", what))
        sums = Sums(self.axis, targets, exact, self.name, self.of_line)
        refuse_unusable(sums, what)
        return _whole(sums, what)


def inclusion_chances(
    entries: Entries, design: Design, threads: int, progress: Progress | None = None
) -> Chances:
    """In proportion to the weights, as far as the caps allow."""
    weights = weights_of(entries, threads, math.inf if design.repeats else 1)
    cure = "ask for fewer" + ("" if design.repeats else ", or allow repeats")
    strata = [
        _strata(entries, axis, (design.row_groups, design.col_groups)[axis]) for axis in (0, 1)
    ]
    chains = [_chain(entries, design, axis, strata[axis]) for axis in (0, 1)]
    if any(not sums.exact for chain in chains for sums in chain):
        cure = "ask for fewer, or raise the caps"
    for groups in filter(None, strata):
        if design.max_per_group is not None and design.caps_each_line(groups.axis):
            caps = groups.sums(design.max_per_group, False, "the most per group")
            weights = _split_lines(entries, weights, chains, caps)
            cure = "ask for fewer, or raise the caps"
    _refuse_disagreement([sums for chain in chains for sums in chain if sums.exact])
    tolerance = fit(weights, [*chains[0], *chains[1]], 1, cure, progress)
    return Chances(weights.values.reshape(entries.values.shape), max(tolerance, _LEAST_TOLERANCE))


def _strata(entries: Entries, axis: int, groups: Any) -> _Strata | None:
    if groups is None:
        return None
    levels = groupings_of(groups, (1, 1, *entries.input_shape)[-2:][axis], axis)
    if not levels:
        raise InputError(f"the {NOUNS[axis]} groups have no level; give each {NOUNS[axis]} a group")
    if not is_hierarchy(levels):
        raise InputError(f"the {NOUNS[axis]} groups cross; give groups that nest")
    codes = levels[-1].all_codes.astype(np.int32)
    codes = codes[entries.line_numbers[axis]] if entries.line_numbers else codes
    return _Strata(axis, codes, list(levels[-1].labels or ()))


def _chain(entries: Entries, design: Design, axis: int, strata: _Strata | None) -> list[Sums]:
    """The families along one axis, widest first."""
    chain: list[Sums] = []
    if design.count is not None and axis == 0:
        if np.ndim(design.count):
            raise InputError("the count must be one number")
        count = read_targets(design.count, 1, "", "the count").reshape(1)
        everything = np.zeros(entries.shape[0], np.int32)
        sums = Sums(0, count, True, lambda _: "the input", everything)
        chain.append(_whole(sums, "the count"))
    if strata and design.max_per_group is not None and not design.caps_each_line(axis):
        chain.append(strata.sums(design.max_per_group, False, "the most per group"))
    if strata and design.per_group is not None:
        chain.append(strata.sums(design.per_group, True, "the number per group"))
    caps = design.max_per_col if axis else design.max_per_row
    numbers = design.per_col if axis else design.per_row
    for given, exact in ((caps, False), (numbers, True)):
        if given is not None:
            what = f"the {'number' if exact else 'most'} per {NOUNS[axis]}"
            chain.append(_whole(line_sums(entries, axis, given, exact, what), what))
    first = next((at for at, sums in enumerate(chain) if sums.exact), 0)
    for caps in chain[:first]:
        _refuse_over(chain[first], caps)
    return chain[first:]


def _whole(sums: Sums, what: str) -> Sums:
    if len(broken := np.flatnonzero(sums.targets % 1)):
        raise LinesError(f"{what} must be whole, and is not for ", sums.name(broken))
    if sums.exact and sums.targets.sum() > MAX_TOTAL_STEPS:
        raise InputError(f"a sample holds at most {MAX_TOTAL_STEPS:,}; ask for fewer")
    return sums


def _refuse_over(exact: Sums, caps: Sums) -> None:
    """A cap on sets that are no narrower than the exact ones either holds always or never."""
    asked = exact.targets if exact.of_line is not None else caps.gather(exact.targets)
    if len(over := np.flatnonzero(asked > caps.targets)):
        raise LinesError("more is asked of ", caps.name(over), " than the cap; ask for fewer")


def _refuse_disagreement(exact: list[Sums]) -> None:
    totals = [sums.targets.sum() for sums in exact]
    if totals[0] != totals[-1]:
        raise InputError(
            f"the numbers per row add up to {totals[0]:,.0f} but those per column to "
            f"{totals[1]:,.0f}; make them agree"
        )


def _split_lines(
    entries: Entries, weights: Weights, chains: list[list[Sums]], caps: Sums
) -> Weights:
    """Cut each crossing line into its parts in the groups of `caps`, and cap each of those."""
    axis, group_count = 1 - caps.axis, len(caps.targets)
    own = entries.lines or tuple(np.indices(entries.shape, np.int32).reshape(2, -1))
    codes = (
        own[axis].astype(np.int64) * group_count
        + caps.spread(np.arange(group_count))[own[1 - axis]]
    )
    parts, part_of_entry = np.unique_inverse(codes)
    line_of_part, group_of_part = np.divmod(parts, group_count)
    chains[axis] = [
        replace(
            sums, of_line=sums.spread(np.arange(len(sums.targets), dtype=np.int32))[line_of_part]
        )
        for sums in chains[axis]
    ]

    def name(some: Array) -> Lines:
        groups = caps.name(np.unique(group_of_part[some]))
        assert isinstance(groups, Lines)
        return groups._replace(noun="the cap on group")

    chains[axis].append(Sums(axis, caps.targets[group_of_part], False, name))
    lines, shape = list(weights.lines or own), list(weights.shape)
    lines[axis], shape[axis] = part_of_entry.astype(np.int32), len(parts)
    values = weights.values.reshape(1, -1)
    return replace(weights, values=values, lines=(lines[0], lines[1]), shape=tuple(shape))
