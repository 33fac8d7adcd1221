"""Which families of sums a tensor's axes and groupings give, and whether they nest."""

import math
from collections.abc import Sequence
from functools import cache
from itertools import product
from typing import TypeAlias

from drcli.errors import InputError
from drcli.labels import comparable
from drcli.rounding import groups
from drcli.sums import Grouping, Sums
from drcli.tensor import Tensor

Margin: TypeAlias = Sequence[int | str]  # axes by number, or axes and groupings by name
Chains: TypeAlias = tuple[list[Sums], list[Sums]]  # each nests, and has its smallest sums first

MAX_FAMILIES = 4096


def kept_margins(tensor: Tensor, margins: Sequence[Margin] | None) -> list[Sums]:
    """Every sum over one or more axes, or just those of `margins` and the ones under them."""
    positions = [tensor.positions(axis) for axis in range(len(tensor.shape))]
    levels = [_distinct([own, *groups.along(tensor, own.axis)]) for own in positions]
    tops = [positions] if margins is None else [find_all(tensor, margin) for margin in margins]
    found: dict[tuple[Grouping, ...], None] = {}
    for top in tops:
        choices = [_under(top, own) for own in levels]
        if len(found) + math.prod(map(len, choices)) > MAX_FAMILIES:
            raise InputError(
                f"its axes and groups make over {MAX_FAMILIES:,} margins; "
                "name those to keep with --margins"
            )
        for choice in product(*choices):
            found[tuple(grouping for part in choice for grouping in part)] = None
    entries = [own for own in positions if own.count != 1]
    return [
        Sums(by)
        for by in sorted(found, key=len)
        if not (by and _is_single(by, entries)) and not (margins is None and _is_block(by, tensor))
    ]


def without_repeats(families: Sequence[Sums]) -> list[Sums]:
    found: dict[frozenset[object], Sums] = {}
    for sums in families:
        # Positions are the same grouping, whichever copy of the tensor gave them.
        key = frozenset(
            g.axis if g.codes is None and g.coefficients is None else g for g in sums.by
        )
        found.setdefault(key, sums)
    return list(found.values())


def all_groupings(tensor: Tensor) -> list[Grouping]:
    return [*map(tensor.positions, range(len(tensor.shape))), *tensor.groupings]


def find_grouping(tensor: Tensor, name: int | str) -> Grouping | None:
    """An axis by its name or number, or a grouping by its name."""
    count, wanted = len(tensor.shape), comparable(name)
    candidates = all_groupings(tensor)
    if isinstance(name, str):
        for spelled in (comparable, lambda text: comparable(text).casefold().removesuffix("s")):
            for grouping in candidates:
                if spelled(grouping.name) == spelled(name):
                    return grouping
    if wanted.removeprefix("-").isdecimal() and -count <= int(wanted) < count:
        return candidates[int(wanted) % count]
    return None


def find_all(tensor: Tensor, margin: Margin) -> list[Grouping]:
    found = []
    for name in margin:
        if (grouping := find_grouping(tensor, name)) is None:
            raise InputError(
                f"it has no axis or grouping {name!r}; use {show_names(tensor)}, or numbers from 0"
            )
        found.append(grouping)
    return found


def show_names(tensor: Tensor) -> str:
    return ", ".join(dict.fromkeys([*tensor.axes, *(own.name for own in tensor.groupings)]))


def two_chains(families: Sequence[Sums]) -> Chains | None:
    """The families as two chains, which the exact method can keep. None if three of them cross."""
    if any(_has_coefficients(sums) for sums in families):
        return None
    nesting, sides = _Nesting(), dict[Sums, int]()
    for first in families:
        if first in sides:
            continue
        sides[first], waiting = 0, [first]
        while waiting:
            sums = waiting.pop()
            for other in families:
                if not nesting.cross(sums, other):
                    continue
                if other not in sides:
                    sides[other] = 1 - sides[sums]
                    waiting.append(other)
                elif sides[other] == sides[sums]:
                    return None
    first_chain, second_chain = ([sums for sums in families if sides[sums] == at] for at in (0, 1))
    return nesting.ordered(first_chain), nesting.ordered(second_chain)


def firm_chains(tensor: Tensor, families: Sequence[Sums]) -> Chains:
    """Two chains that never miss: around the rows and the columns of the matrix whose columns are
    the last axis, with the subtotals that nest there.
    """
    nesting, last = _Nesting(), len(tensor.shape) - 1
    plain = [sums for sums in families if not _has_coefficients(sums)]
    margins = [sums for sums in plain if all(own.codes is None for own in sums.by)]
    rows = [sums for sums in margins if all(own.axis != last for own in sums.by)]
    cols = [sums for sums in margins if [own.axis for own in sums.by] == [last]]
    chains: Chains = ([], cols[:1])
    if rows:
        chains[0].append(max(rows, key=lambda sums: math.prod(sums.shape)))
    for sums in plain:
        if sums in chains[0] or sums in chains[1] or (sums in margins and sums.by):
            continue
        for chain in chains:
            if not any(nesting.cross(sums, other) for other in chain):
                chain.append(sums)
                break
    return nesting.ordered(chains[0]), nesting.ordered(chains[1])


class _Nesting:
    """Compares families, and remembers which groupings nest, since that takes a pass over them."""

    def __init__(self) -> None:
        self._nests_in = cache(groups.nests_in)

    def refines(self, narrow: Sums, wide: Sums) -> bool:
        return all(any(self._nests_in(own, other) for own in narrow.by) for other in wide.by)

    def cross(self, first: Sums, second: Sums) -> bool:
        return not self.refines(first, second) and not self.refines(second, first)

    def ordered(self, chain: list[Sums]) -> list[Sums]:
        return sorted(chain, key=lambda sums: sum(self.refines(other, sums) for other in chain))


def _has_coefficients(sums: Sums) -> bool:
    return any(grouping.coefficients is not None for grouping in sums.by)


def _distinct(groupings: list[Grouping]) -> list[Grouping]:
    """Without those that repeat another, or the whole axis."""
    kept: list[Grouping] = []
    for grouping in groupings:
        is_whole = grouping.count == 1 and groups.is_hierarchy([grouping])
        if not is_whole and not any(_are_alike(grouping, other) for other in kept):
            kept.append(grouping)
    return kept


def _are_alike(first: Grouping, second: Grouping) -> bool:
    if first.count != second.count:
        return False
    return groups.nests_in(first, second) and groups.nests_in(second, first)


def _under(top: Sequence[Grouping], levels: list[Grouping]) -> list[tuple[Grouping, ...]]:
    """What a margin under `top` may take of one axis."""
    under = [level for level in levels if any(groups.nests_in(own, level) for own in top)]
    named = tuple(level for level in under if any(_are_alike(own, level) for own in top))
    choices: list[tuple[Grouping, ...]] = [(), *((level,) for level in under)]
    return [*choices, named] if len(named) > 1 else choices


def _is_single(by: tuple[Grouping, ...], entries: Sequence[Grouping]) -> bool:
    """Whether each sum would be one entry. `entries` are the axes that tell entries apart."""
    return all(own in by for own in entries)


def _is_block(by: tuple[Grouping, ...], tensor: Tensor) -> bool:
    """A row group by a column group. Without those, a matrix's nested groups are kept exactly."""
    return len(tensor.shape) == len(by) == 2 and all(own.codes is not None for own in by)
