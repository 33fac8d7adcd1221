"""Lay families of sums out as the C library takes them: for each entry, the sums that hold it."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from drcli.arrays import Array, Coordinates
from drcli.binding.crossing import Membership
from drcli.errors import InputError
from drcli.sums import NO_GROUP, Members, Sums

LARGEST_COUNT = 2**30  # the C library counts in 32 bits


@dataclass(frozen=True)
class LaidOut:
    """One family's entries. The arrays of a layer broadcast to the shape of the values."""

    # Each entry's sum or NO_GROUP, and its coefficient. A symmetric matrix has a second layer, for
    # each entry's mirror image.
    layers: Sequence[tuple[Array, Array | None]]
    groups: tuple[Array, ...]  # for each grouping, the group of each sum

    @property
    def count(self) -> int:
        return len(self.groups[0]) if self.groups else 1

    def add_up(self, values: Array) -> Array:
        totals = np.zeros(self.count + 1)
        for numbers, coefficients in self.layers:
            terms = values if coefficients is None else values * coefficients.astype(float)
            shared = tuple(axis for axis, size in enumerate(numbers.shape) if size == 1)
            terms = terms.sum(shared, dtype=float) if shared else terms
            totals += np.bincount(numbers.ravel() + 1, terms.ravel(), len(totals))
        return totals[1:]

    def holds_all(self) -> bool:
        return bool((self.layers[0][0] != NO_GROUP).all())

    def occupied(self) -> int:
        """How many of the sums hold an entry."""
        held = np.zeros(self.count + 1, bool)
        for numbers, _ in self.layers:
            held[numbers] = True
        return int(held[:-1].sum())


def laid_out(sums: Sums, values: Array | Coordinates, symmetric: bool) -> LaidOut:
    coords: Sequence[Array]
    if not isinstance(values, Coordinates):
        coords = np.indices(values.shape, sparse=True)
    elif symmetric and sums.by:
        return _mirrored(sums, *values.coords)
    else:
        coords = values.coords
    members, coefficients = Members(sums, values), sums.coefficients(coords)
    numbers = members.spread(np.arange(members.count), NO_GROUP).astype(np.int32)
    if coefficients is not None:
        numbers = np.where(coefficients == 0, np.int32(NO_GROUP), numbers)
        coefficients = np.broadcast_to(coefficients, numbers.shape)
    return LaidOut([(numbers, coefficients)], members.groups)


def _mirrored(sums: Sums, rows: Array, cols: Array) -> LaidOut:
    """The sums are those of the whole matrix, of which the entries are one triangle."""
    coords = (np.concatenate([rows, cols]), np.concatenate([cols, rows]))
    numbers, groups = sums.members(coords)
    own, mirror = numbers.astype(np.int32).reshape(2, -1)
    mirror[rows == cols] = NO_GROUP
    twice = (own == mirror) & (own != NO_GROUP)
    coefficients = sums.coefficients(coords)
    if coefficients is None and not twice.any():
        return LaidOut([(own, None), (mirror, None)], groups)
    first, second = (np.ones(len(numbers)) if coefficients is None else coefficients).reshape(2, -1)
    mirror[twice] = NO_GROUP
    return LaidOut([(own, first + second * twice), (mirror, second)], groups)


def identity(sums: Sums, symmetric: bool) -> Hashable:
    """Equal for two families that hold the same sums."""

    def key(mirrored: bool) -> Hashable:
        return frozenset(
            (1 - g.axis if mirrored else g.axis, g.count, *map(_content, (g.codes, g.coefficients)))
            for g in sums.by
        )

    return frozenset([key(mirrored=False), key(mirrored=symmetric)])


def _content(array: Array | None) -> bytes | None:
    return None if array is None else np.asarray(array, float).tobytes()


def membership_of(
    families: Sequence[LaidOut], shape: tuple[int, ...], own_slots: int, kind: type
) -> Membership:
    """The first `own_slots` families get a slot each. Others share one where they are disjoint."""
    starts = np.cumsum([1, *(family.count for family in families)])
    layers = [
        (start, *layer)
        for start, family in zip(starts, families, strict=False)
        for layer in family.layers
    ]
    slots = [*range(own_slots)]
    slots += [own_slots + slot for slot in _share_slots([own[1] for own in layers[own_slots:]])]
    width = max(slots, default=-1) + 1
    if max(starts[-1], math.prod(shape) * width // 2) >= LARGEST_COUNT:
        raise InputError("it has too many sums that cross; keep fewer with --margins")
    sums = np.zeros((*shape, width), np.int32)
    weighted = any(coefficients is not None for _, _, coefficients in layers)
    factors: Array | None = np.zeros(sums.shape, kind) if weighted else None
    for slot, (start, numbers, coefficients) in zip(slots, layers, strict=True):
        inside = numbers != NO_GROUP
        where = True if inside.all() else inside
        np.copyto(sums[..., slot], numbers + int(start), where=where)
        if factors is not None:
            own = 1 if coefficients is None else coefficients
            np.copyto(factors[..., slot], own, casting="unsafe", where=where)
    return Membership(starts.astype(np.int32), sums.reshape(math.prod(shape), width), factors)


def order_chains(membership: Membership, widths: tuple[int, int]) -> None:
    """Put each entry's firm sums in order of size. Where families leave entries out, as a subtotal
    of some rows does, no one order of the families need do for all entries.
    """
    firm = membership.sums[:, : sum(widths)]
    sizes = np.bincount(firm.ravel())
    for chain in (firm[:, : widths[0]], firm[:, widths[0] :]):
        chain[:] = np.take_along_axis(chain, np.argsort(sizes[chain], kind="stable"), 1)
    if membership.coefficients is not None:
        membership.coefficients.reshape(membership.sums.shape)[:, : sum(widths)] = 1


def _share_slots(layers: Sequence[Array]) -> list[int]:
    """For each layer, the first slot that none of its entries uses yet."""
    slots: list[int] = []
    taken: list[Array] = []
    for numbers in layers:
        inside = numbers != NO_GROUP
        free = (slot for slot, used in enumerate(taken) if not (used & inside).any())
        slot = len(taken) if inside.all() else next(free, len(taken))
        if slot == len(taken):
            taken.append(inside)
        else:
            taken[slot] = taken[slot] | inside
        slots.append(slot)
    return slots
