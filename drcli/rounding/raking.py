"""Scale an array to several families of target sums.

Iterative proportional fitting (Deming and Stephan, 1940) gives the array nearest to the input in
relative entropy. It crawls where some entries must vanish, so Newton's method on the dual finishes.
Only sums, products and quotients are used, which every machine computes alike.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from drcli.arrays import Array, Coordinates
from drcli.binding.job import Progress
from drcli.errors import InputError
from drcli.rounding.conjugate_gradients import conjugate_gradients
from drcli.rounding.groups import nests_in
from drcli.sums import Grouping, Members, Sums

_SWEEPS, _NEWTON_STEPS, _CONJUGATE_STEPS = 40, 80, 200
_GOAL, _ENOUGH = 1e-8, 1e-5  # errors, in steps
_ROUNDOFF = 1e-14  # relative to the largest target
_LONGEST_STEP = 2.0  # in the logarithm of an entry


class _Family:
    def __init__(self, sums: Sums, values: Array | Coordinates) -> None:
        assert sums.targets is not None
        self.sums, self.members = sums, Members(sums, values)
        targets = sums.targets[self.members.groups].reshape(-1)
        self.is_missing, self.targets = np.isnan(targets), np.nan_to_num(targets)

    def shortfall(self, data: Array) -> Array:
        return np.asarray(self.targets - self.members.add_up(data))

    def scaled(self, data: Array) -> Array:
        found = self.members.add_up(data)
        factors = np.divide(self.targets, found, out=np.ones(len(found)), where=found > 0)
        return data * self.members.spread(factors, outside=1)

    def name(self, number: int) -> str:
        return self.sums.describe([groups[number] for groups in self.members.groups])


def rake(
    values: Array | Coordinates,
    targets: Sequence[Sums],
    groupings: Sequence[Grouping],
    step: float,
    progress: Progress | None = None,
) -> tuple[Array, float]:
    """The scaled data, which must be finite and not negative, and its worst error in steps.

    `groupings` may be what two targets have in common, and so explain why they disagree.
    """
    data = np.array(values.data if isinstance(values, Coordinates) else values, np.float64)
    families = [_Family(sums, values) for sums in targets]
    noise = _ROUNDOFF * max(float(family.targets.max(initial=0)) for family in families)
    goal, enough = max(_GOAL * step, noise), max(_ENOUGH * step, 10 * noise)
    for family in families:
        _require_entries(family, data)
    for first, second in combinations(families, 2):
        _require_agreement(first, second, values, data, groupings, enough)
    errors: list[float] = []
    for iteration in range(_SWEEPS + _NEWTON_STEPS):
        if iteration >= _SWEEPS:
            data = _newton_step(families, data)
        for family in families:
            data = family.scaled(data)
        errors.append(max(_largest(family.shortfall(data)) for family in families))
        has_stalled = iteration > _SWEEPS + 10 and errors[-1] > 0.99 * errors[-10]
        if errors[-1] <= goal or has_stalled:
            break
        if progress:
            progress(iteration / (_SWEEPS + _NEWTON_STEPS))
    if not errors[-1] <= enough:
        raise _impossible(families, data, enough)
    return data, errors[-1] / step


def _largest(numbers: Array) -> float:
    return float(np.abs(numbers).max(initial=0))


def _newton_step(families: Sequence[_Family], data: Array) -> Array:
    """Solve for each sum's log factor by conjugate gradients, with the diagonal to precondition."""
    ends = np.cumsum([family.members.count for family in families])[:-1]

    def spread(by_sum: Array) -> Array:
        parts = zip(families, np.split(by_sum, ends), strict=True)
        return sum((family.members.spread(part) for family, part in parts), np.zeros(data.shape))

    def add_up(entries: Array) -> Array:
        return np.concatenate([own.members.add_up(entries) for own in families])

    diagonal = add_up(data)
    inverse = np.divide(1, diagonal, out=np.zeros(len(diagonal)), where=diagonal > 1e-300)

    def curved(by_sum: Array) -> Array:
        # The small ridge bounds the step where sums repeat one another, or cannot be met.
        return np.asarray(add_up(data * spread(by_sum)) + 1e-12 * diagonal * by_sum)

    shortfall = np.concatenate([family.shortfall(data) for family in families])
    solution = conjugate_gradients(curved, shortfall, inverse, share=1e-6, steps=_CONJUGATE_STEPS)
    change = spread(solution) * (data > 0)
    # An entry that has all but vanished may fall as fast as it likes.
    longest = max(change.max(initial=0), _largest(change[data > 1e-9 * data.max()]))
    return data * _exp(np.maximum(change * min(1, _LONGEST_STEP / max(longest, 1e-300)), -30))


def _exp(x: Array) -> Array:
    """NumPy's own differs between processors. That of `scaling.fit` would change the draws."""
    small = x / 4096
    result = 1 + small * (1 + small / 2 * (1 + small / 3 * (1 + small / 4)))
    for _ in range(12):
        result *= result
    return result


def _require_entries(family: _Family, data: Array) -> None:
    sums = family.sums
    assert sums.targets is not None
    has_mass = family.members.add_up(data) > 0
    if len(missing := np.flatnonzero(has_mass & family.is_missing)):
        raise InputError(
            f"{sums.source} has no target for {family.name(missing[0])}; add it, with 0 if so"
        )
    reached = np.zeros(sums.shape or (1,), bool)
    reached[family.members.groups or slice(None)] = has_mass
    if len(empty := np.argwhere((sums.targets > 0) & ~reached)):
        place = tuple(empty[0][: len(sums.shape)])
        raise InputError(
            f"{sums.source} asks for {sums.targets[place]:,.15g} in {sums.describe(place)}, where "
            "the input has only zeros; ask for 0 there, or give it an entry above 0"
        )


def _require_agreement(
    first: _Family,
    second: _Family,
    values: Array | Coordinates,
    data: Array,
    groupings: Sequence[Grouping],
    enough: float,
) -> None:
    """Two targets must add up alike, in all and within whatever both are divided by."""
    shared = [
        wide
        for wide in dict.fromkeys([*first.sums.by, *second.sums.by, *groupings])
        if all(any(nests_in(own, wide) for own in family.sums.by) for family in (first, second))
    ]
    scaled = first.scaled(data), second.scaled(data)
    for common in (Sums(), *(Sums((own,)) for own in shared), Sums(tuple(shared))):
        members = Members(common, values)
        one, other = map(members.add_up, scaled)
        if _largest(one - other) > enough + _ROUNDOFF * _largest(one):
            at = int(np.abs(one - other).argmax())
            where = f"for {common.describe([own[at] for own in members.groups])}"
            raise InputError(
                f"the targets disagree: {where if common.by else 'in all'}, {first.sums.source} "
                f"adds up to {one[at]:,.12g} and {second.sums.source} to {other[at]:,.12g}; "
                "make them agree"
            )


def _impossible(families: Sequence[_Family], data: Array, enough: float) -> InputError:
    """Name, of each target in turn, the sum that meeting the others moves furthest."""
    named = []
    for family in families:
        shortfall = family.shortfall(data)
        if _largest(shortfall) > enough:
            named.append(f"{family.name(int(np.abs(shortfall).argmax()))} in {family.sums.source}")
        data = family.scaled(data)
    return InputError(
        f"the targets cannot all be met by scaling the entries that are not 0; the furthest off "
        f"are {' and '.join(named)}; change those, or give more entries a value above 0"
    )
