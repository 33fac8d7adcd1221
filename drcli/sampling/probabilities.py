"""Inclusion probabilities: in proportion to the weights, as far as the quotas allow."""

import math
from collections.abc import Mapping
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from drcli.arrays import Array
from drcli.binding.job import Progress
from drcli.binding.scaling import Weights
from drcli.errors import InputError, LinesError
from drcli.labels import comparable
from drcli.rounding.entries import Entries
from drcli.rounding.groups import NOUNS
from drcli.rounding.scaling import bounds
from drcli.rounding.scaling.bounds import BoundKind, bounded, bounds_of, named
from drcli.rounding.scaling.fit import fit
from drcli.rounding.scaling.totals import MAX_TOTAL_STEPS
from drcli.sampling.design import Design, Quota
from drcli.sums import Grouping, Sums

# Probabilities are not noisy, so even the least of them must keep its chance.
LEAST_TOLERANCE = 1e-11
# A keyword's prefix, its kind of bound, and its word in a message. Exact numbers come last.
_KINDS: tuple[tuple[str, BoundKind, str], ...] = (
    ("max_", "upper", "most"),
    ("min_", "lower", "least"),
    ("", "targets", "number"),
)


class Probabilities(NamedTuple):
    values: Array  # in the shape of the entries' values
    tolerance: float  # with which rounding takes every quota for whole
    taken_whole: int = 0  # strata, rows or columns that have fewer units than their quota


def inclusion_probabilities(
    entries: Entries,
    design: Design,
    strata: tuple[Grouping | None, Grouping | None] = (None, None),
    threads: int = 1,
    progress: Progress | None = None,
) -> Probabilities:
    """`strata` are the narrowest groups of the input's rows and of its columns."""
    _require_groups(design, strata)
    weights = bounds.weights_of(entries, threads, math.inf if design.repeats else 1)
    if design.equal:
        np.sign(weights.values, out=weights.values)
    groups = [own and _of_entries(own, entries) for own in strata]
    chains = [_chain(entries, design, axis, groups[axis]) for axis in (0, 1)]
    taken_whole = 0
    if design.take_all:
        taken_whole = sum(_take_all(sums, weights) for chain in chains for sums in chain)
    chains = [_without_implied(chain) for chain in chains]
    _refuse_disagreement([sums for chain in chains for sums in chain if sums.targets is not None])
    for own in filter(None, groups):
        if "max_per_group" in design.quotas and _caps_each_line(design, own.axis):
            caps = _group_sums(own, "upper", design.quotas["max_per_group"], "the most per group")
            weights = _split_lines(entries, weights, chains, caps)
    if any(name.startswith(("max_", "min_")) for name in design.quotas):
        cure = "change the numbers, or loosen their limits"
    else:
        cure = "ask for fewer" if design.repeats else "ask for fewer, or allow repeats"
    tolerance = max(fit(weights, [*chains[0], *chains[1]], 1, cure, progress), LEAST_TOLERANCE)
    return Probabilities(weights.values.reshape(entries.values.shape), tolerance, taken_whole)


def _require_groups(design: Design, strata: tuple[Grouping | None, Grouping | None]) -> None:
    if not any(strata) and any(name.endswith("per_group") for name in design.quotas):
        raise InputError("a number per group needs groups; give row groups or column groups")
    if all(strata) and design.quotas.keys() & {"per_group", "min_per_group"}:
        raise InputError("a number per group needs row groups or column groups, not both")


def _caps_each_line(design: Design, axis: int) -> bool:
    """Whether `max_per_group`, for the groups along `axis`, holds in each row or column."""
    return ("per_row" if axis else "per_col") in design.quotas


def _of_entries(strata: Grouping, entries: Entries) -> Grouping:
    """The strata of the input's rows or columns, for those that `entries` has kept."""
    codes = (
        strata.of(entries.line_numbers[strata.axis]) if entries.line_numbers else strata.all_codes
    )
    return replace(strata, name="group", codes=codes.astype(np.int32))


def _chain(entries: Entries, design: Design, axis: int, strata: Grouping | None) -> list[Sums]:
    """The quotas along one axis, as families of sums, the widest first."""
    chain, quotas = [], design.quotas
    if "count" in quotas and axis == 0:
        if np.ndim(quotas["count"]):
            raise InputError("the count must be one number")
        everything = Grouping(0, bounds.EVERYTHING, 1, np.zeros(entries.shape[0], np.int32))
        chain.append(_group_sums(everything, "targets", quotas["count"], "the count"))
    for prefix, kind, word in _KINDS:
        given = quotas.get(f"{prefix}per_group")
        if strata and given is not None and not (kind == "upper" and _caps_each_line(design, axis)):
            chain.append(_group_sums(strata, kind, given, f"the {word} per group"))
    for prefix, kind, word in _KINDS:
        if (given := quotas.get(f"{prefix}per_{('row', 'col')[axis]}")) is not None:
            what = f"the {word} per {NOUNS[axis]}"
            chain.append(_whole(bounds.line_sums(entries, axis, kind, given, what), what))
    return chain


def _group_sums(groups: Grouping, kind: BoundKind, given: Quota, what: str) -> Sums:
    """Several numbers are matched by label. Those of a list are for groups 0, 1 and so on."""
    if not isinstance(given, Mapping) and np.ndim(given):
        given = dict(given.items() if hasattr(given, "items") else enumerate(np.asarray(given)))
    if isinstance(given, Mapping):
        by_label = {_key(label): number for label, number in given.items()}
        keys = [_key(groups.label(at)) for at in range(groups.count)]
        if missing := [at for at, key in enumerate(keys) if key not in by_label]:
            names = named(Sums((groups,)), np.array(missing))
            raise LinesError(f"{what}: give one for ", names, " too")
        given = [by_label[key] for key in keys]
    numbers = bounds.read_numbers(given, groups.count, "group", what)
    return _whole(bounded(groups, kind, numbers, what), what)


def _key(label: object) -> object:
    if isinstance(label, tuple):
        return tuple(map(_key, label))
    return comparable(int(label) if isinstance(label, float) and label.is_integer() else label)


def _whole(sums: Sums, what: str) -> Sums:
    if len(broken := np.flatnonzero(bounds_of(sums) % 1)):
        raise LinesError(f"{what} must be whole, and is not for ", named(sums, broken))
    if sums.upper is None and bounds_of(sums).sum() > MAX_TOTAL_STEPS:
        raise InputError(f"a sample holds at most {MAX_TOTAL_STEPS:,}; ask for fewer")
    return sums


def _take_all(sums: Sums, weights: Weights) -> int:
    """Lower each quota to the units that there are. Returns how many were above that."""
    if sums.upper is not None:
        return 0
    units = bounds.count_positive(sums, weights)
    short = units < bounds_of(sums)
    bounds_of(sums)[short] = units[short]
    return int(short.sum())


def _without_implied(chain: list[Sums]) -> list[Sums]:
    """A bound on sums that are no narrower than the exact ones holds either always or never."""
    for wide, narrow in combinations(chain, 2):
        if wide.by[0].name == narrow.by[0].name and wide.upper is not None:
            _refuse_beyond(wide, bounds_of(narrow))
    first = next((at for at, sums in enumerate(chain) if sums.targets is not None), 0)
    for wide in chain[:first]:
        exact = chain[first]
        is_alike = wide.by[0].name == exact.by[0].name
        _refuse_beyond(
            wide, bounds_of(exact) if is_alike else bounds.gather(wide, bounds_of(exact))
        )
    return chain[first:]


def _refuse_beyond(sums: Sums, asked: Array) -> None:
    if sums.upper is not None and len(over := np.flatnonzero(asked > sums.upper)):
        raise LinesError("more is asked of ", named(sums, over), " than the cap; ask for fewer")
    if sums.lower is not None and len(under := np.flatnonzero(asked < sums.lower)):
        raise LinesError("less is asked of ", named(sums, under), " than the least; ask for more")


def _refuse_disagreement(exact: list[Sums]) -> None:
    totals = [bounds_of(sums).sum() for sums in exact]
    if totals[0] != totals[-1]:
        raise InputError(
            f"the numbers per row add up to {totals[0]:,.0f} but those per column to "
            f"{totals[1]:,.0f}; make them agree"
        )


def _split_lines(
    entries: Entries, weights: Weights, chains: list[list[Sums]], caps: Sums
) -> Weights:
    """Cut each crossing row or column into its parts in the groups of `caps`, and cap those."""
    (groups,) = caps.by
    axis = 1 - groups.axis
    own = entries.lines or tuple(np.indices(entries.shape, np.int32).reshape(2, -1))
    codes = own[axis].astype(np.int64) * groups.count + groups.of(own[1 - axis])
    parts, part_of_entry = np.unique_inverse(codes)
    line_of_part, group_of_part = np.divmod(parts, groups.count)
    chains[axis] = [
        replace(sums, by=(replace(sums.by[0], codes=sums.by[0].of(line_of_part).astype(np.int32)),))
        for sums in chains[axis]
    ]
    labels = np.fromiter(map(groups.label, range(groups.count)), object)[group_of_part].tolist()
    by_part = Grouping(axis, "the cap on group", len(parts), labels=labels)
    chains[axis].append(Sums((by_part,), upper=bounds_of(caps)[group_of_part]))
    lines, shape = list(weights.lines or own), list(weights.shape)
    lines[axis], shape[axis] = part_of_entry.astype(np.int32), len(parts)
    values = weights.values.reshape(1, -1)
    return replace(weights, values=values, lines=(lines[0], lines[1]), shape=tuple(shape))
