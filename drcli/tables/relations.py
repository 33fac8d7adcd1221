"""Equations along one axis, as a linear map, and as the sums that a rounding must keep.

Every total owns a *remainder*: what it holds beyond its parts, which is 0 if it is exact. A stated
value is then the sum of the leaves and remainders under it, and those are what is rounded.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from drcli import sets
from drcli.arrays import Array, SparseArray
from drcli.sums import NO_GROUP, Grouping
from drcli.tables.axes import Labels
from drcli.tables.blocks import MAX_DEPTH
from drcli.tables.evidence import Equation

_MAX_NEGATING_WORK = 2 * 10**7
_CACHED_CELLS, _FEWEST_COLUMNS = 2**16, 16


def _sparse(data: Array, rows: Array, columns: Array, shape: tuple[int, int]) -> SparseArray:
    from scipy.sparse import csr_array  # slow to import, and a table without totals needs none

    return csr_array((data.astype(np.float64), (rows, columns)), shape=shape)


def equation_matrix(equations: Sequence[Equation], count: int) -> SparseArray:
    """A row for each equation, with the signs of its parts."""
    rows = np.repeat(np.arange(len(equations)), [len(own.parts) for own in equations])
    parts = np.concatenate([own.parts for own in equations])
    signs = np.concatenate([own.signs for own in equations])
    return _sparse(signs, rows, parts, (len(equations), count))


def _picking(positions: Array, count: int) -> SparseArray:
    """These rows of the identity matrix."""
    rows = np.arange(len(positions))
    return _sparse(np.ones(len(rows)), rows, positions, (len(rows), count))


@dataclass(frozen=True)
class Relations:
    """How the positions of an axis follow from each other."""

    heights: Array  # 0 for a leaf, and for a total more than for any of its parts
    is_shown: Array  # leaves and differences: the data of an output without totals
    under: SparseArray = None  # positions × positions: the leaves and remainders in each
    # The equations that define no total, such as a total's second breakdown.
    identities: Sequence[Equation] = ()
    parents: Array | None = None  # the total that each position is a part of, or itself
    may_negate: bool = True  # which scaling does not allow

    @staticmethod
    def of(count: int, equations: Sequence[Equation]) -> "Relations":
        defining: dict[int, Equation] = {}
        for equation in equations:
            if equation.signs.min() > 0 or equation.is_difference:
                defining.setdefault(equation.total, equation)
        heights = _heights(count, list(defining.values()))
        defining = {total: own for total, own in defining.items() if heights[total]}
        identities = [own for own in equations if defining.get(own.total) is not own]
        is_shown = heights == 0
        if not equations:
            return Relations(heights, is_shown)
        parents = np.arange(count)
        under = itself = _picking(np.arange(count), count)
        if defining:
            totals = np.array(list(defining))
            direct = _picking(totals, count).T @ equation_matrix(list(defining.values()), count)
            for _ in range(heights.max()):
                under = (itself + direct @ under).tocsr()
        for total, parts, signs in defining.values():
            is_shown[total] = signs.min() < 0
            parents[parts] = parents[parts] if is_shown[total] else total
        return Relations(heights, is_shown, under, identities, parents)

    @staticmethod
    def crossed(codes: Sequence[Array], axes: Sequence["Relations"]) -> "Relations":
        """For rows with a position on several axes: one is under another if it is so on each."""
        pairs = list(zip(codes, axes, strict=True))
        count = len(codes[0])
        if not any(axis.heights.any() for axis in axes):
            return Relations.of(count, [])
        heights = np.sum([axis.heights[own] for own, axis in pairs], axis=0)
        is_shown = np.all([axis.is_shown[own] for own, axis in pairs], axis=0)
        totals = np.flatnonzero(heights)
        # Axis by axis, pair each row with the beginnings of the totals' labels that it lies under.
        rows, signs = np.arange(count), np.ones(count)
        prefixes, of_totals = np.zeros(count, np.int64), np.zeros(len(totals), np.int64)
        for own, axis in pairs:
            size = len(axis.heights)
            above = axis.under.T.tocsr() if axis else _picking(np.arange(size), size)
            step = above[own[rows]].tocoo()
            listed, of_totals = np.unique(of_totals * size + own[totals], return_inverse=True)
            wanted = prefixes[step.row] * size + step.col
            found = np.minimum(np.searchsorted(listed, wanted), len(listed) - 1)
            hit = listed[found] == wanted
            rows, signs = rows[step.row[hit]], (signs[step.row] * step.data)[hit]
            prefixes = found[hit]
        leaves = np.flatnonzero(heights == 0)
        owner = np.empty(len(totals), np.int64)
        owner[of_totals] = totals
        owners = np.r_[owner[prefixes], leaves]
        data = np.r_[signs, np.ones(len(leaves))]
        under = _sparse(data, owners, np.r_[rows, leaves], (count, count))
        return Relations(heights, is_shown, under, may_negate=all(a.may_negate for a in axes))

    def __bool__(self) -> bool:
        return self.under is not None

    @property
    def totals(self) -> Array:
        return np.flatnonzero(self.heights)

    def add_up(self, cells: Array, signed: bool = True) -> None:
        """Turn the remainders along the first axis of `cells` into their totals."""
        if not len(totals := self.totals):
            return
        under = self.under[totals] if signed else abs(self.under[totals])
        # SciPy first copies any other order into C's, which is quick only within the cache.
        width = cells.shape[1] if cells.flags.c_contiguous else _CACHED_CELLS // len(cells)
        width = max(width, _FEWEST_COLUMNS)
        for first in range(0, cells.shape[1], width):
            part = cells[:, first : first + width]
            part[totals] = under @ part

    def identity_matrix(self) -> SparseArray:
        """A row for each identity, which gives 0 on stated values where it holds."""
        count, totals = len(self.heights), np.array([own.total for own in self.identities])
        return _picking(totals, count) - equation_matrix(self.identities, count)


def _heights(count: int, equations: Sequence[Equation]) -> Array:
    """Equations that go round in a circle, or nest without end, define nothing."""
    heights = np.zeros(count, np.int8)
    if not equations:
        return heights
    totals = np.array([own.total for own in equations])
    parts = np.concatenate([own.parts for own in equations])
    starts = np.cumsum([0, *(len(own.parts) for own in equations[:-1])])
    for _ in range(MAX_DEPTH + 1):
        new = np.maximum.reduceat(heights[parts], starts) + 1
        if np.array_equal(new, heights[totals]):
            break
        heights[totals] = new
    heights[heights > MAX_DEPTH] = 0
    return heights


@dataclass
class AxisSums:
    """One axis of the tensor that is rounded, with the sums along it."""

    positions: Array  # the leaves, and then the totals whose remainders are rounded with them
    hidden: int = 0
    signs: Array | None = None  # -1 for the positions that enter the tensor negated
    nested: list[Grouping] = field(default_factory=list)
    crossing: list[Grouping] = field(default_factory=list)
    labelled: list[Grouping] = field(default_factory=list)  # by wider labels, without subtotals
    has_total: bool = False  # of all the positions


def axis_sums(relations: Relations, used: Array, axis: int, labels: Labels) -> AxisSums:
    """`used` marks the leaves and the remainders that hold anything."""
    totals = relations.totals
    hidden = totals[used[totals]]
    result = AxisSums(np.r_[np.flatnonzero(used & (relations.heights == 0)), hidden], len(hidden))
    if not relations:
        return result
    from scipy.sparse import vstack

    stated = [relations.under[totals]]
    if relations.identities:
        stated.append(relations.identity_matrix() @ relations.under)
    sums = vstack(stated, "csr")[:, result.positions]
    sums.eliminate_zeros()
    owners = np.r_[totals, [own.total for own in relations.identities]].astype(np.int64)
    if relations.may_negate and (signs := _negations(sums, len(totals))).min(initial=1) < 0:
        result.signs = signs
        sums.data *= signs[sums.indices]
    _arrange(result, sums, axis, labels.at(np.r_[owners, result.positions]))
    return result


def _negations(sums: SparseArray, first_identity: int) -> Array:
    """A sign for each position, chosen so that differences become plain sums that nest.

    That negates `imports` in `exports - imports`, and one side of `men + women = young + old`. In
    the second case each row's sum would otherwise count everyone twice, which few roundings can
    keep. So of many breakdowns of one total, every second is negated.
    """
    signs, is_paired = np.ones(sums.shape[1]), np.zeros(sums.shape[1], bool)
    sizes = np.diff(sums.indptr)
    is_mixed = np.abs(sums.sum(axis=1)) < abs(sums).sum(axis=1)
    if is_mixed.sum() * (sums.nnz + len(signs)) > _MAX_NEGATING_WORK:
        return signs
    plain, plain_sizes = abs(sums[~is_mixed]).sign(), np.maximum(sizes[~is_mixed], 1)
    unpaired: list[Array] = []
    for number in np.flatnonzero(is_mixed).tolist():
        mixed = sums[[number]].toarray()[0]
        is_identity = number >= first_identity
        for own in (mixed, *(mixed - other for other in unpaired[-8:] if is_identity)):
            sides = [side for side in (own < 0, own > 0) if not (plain @ side % plain_sizes).any()]
            if sides and np.abs(own).max() == 1 and not is_paired[own != 0].any():
                signs[sides[0]], is_paired[own != 0] = -1, True
                break
        else:
            if is_identity:
                unpaired.append(mixed)
    return signs


def _arrange(result: AxisSums, sums: SparseArray, axis: int, names: Labels) -> None:
    """Sort the sums, largest first, into levels that nest and families that cross them.

    `names` are those of the sums, and then of the positions.
    """
    count, sizes = len(result.positions), np.diff(sums.indptr)
    levels: list[Array] = []  # for each depth, the sum that each position is in
    crossing: list[tuple[Array, Array]] = []
    innermost, depths = np.full(count, NO_GROUP), {NO_GROUP: 0}
    for number in np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes > 1)].tolist():
        span = slice(sums.indptr[number], sums.indptr[number + 1])
        members, factors = sums.indices[span], sums.data[span]
        parent = int(innermost[members[0]])
        is_plain = abs(factors[0]) == 1 and (factors == factors[0]).all()
        if is_plain and len(members) == count:
            result.has_total = True
        elif is_plain and (innermost[members] == parent).all():
            if parent == NO_GROUP or sizes[parent] > len(members):
                if depths[parent] == len(levels):
                    levels.append(np.full(count, NO_GROUP))
                levels[depths[parent]][members] = innermost[members] = number
                depths[number] = depths[parent] + 1
        else:
            family = next((own for own in crossing if own[0][members].max() == NO_GROUP), None)
            if family is None:
                crossing.append(family := (np.full(count, NO_GROUP), np.ones(count, np.int64)))
            family[0][members], family[1][members] = number, factors
    for level in levels:
        alone = np.where(level == NO_GROUP, len(sizes) + np.arange(count), level)
        result.nested.append(_grouping(axis, alone, names))
    for level, factors in crossing:
        result.crossing.append(_grouping(axis, level, names, factors))


def _grouping(axis: int, numbers: Array, names: Labels, factors: Array | None = None) -> Grouping:
    present = sets.distinct(numbers[numbers != NO_GROUP])
    codes = np.where(numbers == NO_GROUP, NO_GROUP, np.searchsorted(present, numbers))
    labels = names.at(present)
    is_plain = factors is None or bool((factors == 1).all())
    return Grouping(axis, "subtotal", len(present), codes, labels, None if is_plain else factors)
