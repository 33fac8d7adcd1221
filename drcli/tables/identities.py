"""Find the sums and differences whose parts lie anywhere along an axis.

Two searches propose them. Short ones show as equal digests of two signed sets of positions. Where
cells outnumber positions, the null space of the sample shows those of any length.
"""

import math
from collections.abc import Sequence
from functools import cache
from itertools import chain, combinations, product

import numpy as np

from drcli import sets
from drcli.arrays import Array
from drcli.tables import words
from drcli.tables.blocks import BlockFinder
from drcli.tables.evidence import MARGIN_BITS, MAX_SEARCHED, Equation, Sample, sampled_cells, spread

_CELLS_FOR_BLOCKS = 64
_MAX_SETS = 30_000
_MAX_PROPOSALS = 1000


def find_equations(
    matrix: Array, namings: Array, names: Sequence[str], known: Sequence[Equation] = ()
) -> list[Equation]:
    """Every total and difference among the rows of `matrix`, parts before their totals.

    A position may be the total of several equations, of which the first defines it.
    """
    with np.errstate(all="ignore"):
        cells = sampled_cells(len(matrix))
        sample = Sample(matrix, min(cells, _CELLS_FOR_BLOCKS))
        blocks = BlockFinder(sample, namings, known)
        blocks.add_up()
        if 3 <= len(sample) <= MAX_SEARCHED:
            found = blocks.equations[len(known) :]
            found += _scattered(_telling_sample(matrix, cells), namings, blocks.equations)
            totals = {equation.total for equation in (*known, *found)}
            found = [_as_difference(own, sample, namings, names, totals) for own in found]
            blocks = BlockFinder(sample, namings, [*known, *found])
        blocks.follow_names()
    return blocks.equations


def find_derived(block: Array, names: Sequence[str]) -> dict[int, dict[int, int]]:
    """The columns of `block` that are exactly sums or differences of others.

    Each comes with the sign of each of its parts, none of which is itself derived.
    """
    derived: dict[int, dict[int, int]] = {}
    values = np.nan_to_num(block[spread(len(block), 4096)].astype(np.float64))
    if not values.size:
        return derived
    searched, noise = values, 1e-12
    if block.dtype.kind == "f" and block.itemsize < 8:  # as if printed with 18 binary digits
        exponents = np.frexp(np.abs(values).max(axis=1, keepdims=True))[1]
        searched, noise = np.rint(np.ldexp(values, 18 - exponents)), 1e-6
    for total, parts, signs in find_equations(searched.T, words.namings(names), names):
        terms = np.nan_to_num(block[:, [total, *parts]].astype(np.float64))
        is_exact = (np.abs(terms @ np.r_[-1, signs]) <= noise * np.abs(terms).sum(axis=1)).all()
        flat = np.zeros(block.shape[1], np.int64)  # the equation, in columns that are not derived
        for term, sign in zip([total, *parts.tolist()], [-1, *signs.tolist()], strict=True):
            for leaf, own in derived.get(term, {term: 1}).items():
                flat[leaf] += sign * own
        if not is_exact or np.count_nonzero(flat) < 3:
            continue
        if total in derived:  # its second equation defines another column, at best as a sum
            columns = np.flatnonzero(flat)
            is_positive = flat[columns] > 0
            total = int(columns[(is_positive == (is_positive.mean() <= 0.5)).argmax()])
        if abs(pivot := int(flat[total])) != 1:
            continue
        flat[total] = 0
        derived[total] = {int(leaf): -pivot * int(flat[leaf]) for leaf in np.flatnonzero(flat)}
        for other in derived.values():
            if sign := other.pop(total, 0):
                for leaf, own in derived[total].items():
                    other[leaf] = other.get(leaf, 0) + sign * own
    return derived


def _as_difference(
    equation: Equation, sample: Sample, namings: Array, names: Sequence[str], totals: set[int]
) -> Equation:
    """`end = start + change` is the same equation as `change = end - start`, which is meant."""
    if namings[equation.total] or len(equation.parts) < 2:
        return equation
    terms = [equation.total, *equation.parts.tolist()]
    chosen = [term for term in terms if words.names_difference(names[term])]
    chosen = chosen or [term for term in terms if sample.values[term].min() < 0]
    if len(chosen) != 1 or chosen[0] in totals:
        return equation
    totals.add(chosen[0])
    return equation.solved_for(chosen[0])


def _telling_sample(matrix: Array, cells: int) -> Sample:
    """It has some numbers of every position, even of a party that stood in one district."""
    chosen = [spread(matrix.shape[1], cells)]
    for position in np.flatnonzero((np.abs(matrix[:, chosen[0]]) > 0).sum(axis=1) < cells // 8):
        own = np.flatnonzero(np.abs(matrix[position]) > 0)
        chosen.append(own[spread(len(own), 4)])
    values = matrix[:, sets.distinct(*chosen)]
    return Sample(values, values.shape[1])


def _scattered(sample: Sample, namings: Array, known: Sequence[Equation]) -> list[Equation]:
    """The shortest identities that do not follow from each other or from those `known`."""
    # A blank may stand for 0 or for a suppressed number, which would spoil its cell.
    complete = ~sample.blank[~sample.blank.all(axis=1)].any(axis=0)
    # Equal positions are no identity, and neither are empty ones.
    _, firsts, copies = np.unique(sample.values, return_index=True, return_inverse=True, axis=0)
    distinct = np.sort(firsts)
    distinct = distinct[sample.values[distinct].any(axis=1)]
    if len(distinct) < 3:
        return []
    views = [sample.values[distinct]]
    if 2 <= complete.sum() < complete.size:
        views.append(views[0][:, complete])
    found = np.concatenate(
        [own for view in views for own in (_equal_digests(view), _null_space(view, sample))]
    )
    lengths = np.count_nonzero(found, axis=1)
    found = found[(lengths >= 3) & (np.abs(found).max(axis=1, initial=0) == 1)]
    # With its first sign made positive, an identity and its negation are one.
    found = np.unique(found * found[np.arange(len(found)), (found != 0).argmax(1), None], axis=0)
    # Of equally short ones, a sum comes before a difference of sums.
    order = np.lexsort((-np.abs(found.sum(axis=1)), np.count_nonzero(found, axis=1)))
    proposals = np.zeros((min(len(found), _MAX_PROPOSALS), len(sample)))
    proposals[:, distinct] = found[order[:_MAX_PROPOSALS]]
    spanned = np.zeros((len(known) if len(proposals) else 0, len(sample)))
    for row, (total, parts, signs) in zip(spanned, known, strict=False):
        row[parts], row[total] = signs, -1
    # What follows from two positions being equal is no identity either.
    merged = spanned @ (firsts[copies.ravel(), None] == np.arange(len(sample)))
    # What is left of each proposal beyond the span of the equations so far.
    new = proposals - proposals @ np.linalg.pinv(merged, 1e-9) @ merged
    equations = []
    for number, proposal in enumerate(proposals):
        if (length := np.linalg.norm(new[number])) > 1e-6:
            shortest = _shortened(proposal, spanned)
            equation = _as_equation(shortest, sample)
            if _is_proven(equation, sample, bool(namings[equation.total]), len(distinct)):
                equations.append(equation)
                spanned, direction = np.vstack([spanned, shortest]), new[number] / length
                new -= np.outer(new @ direction, direction)
    return equations


def _shortened(identity: Array, others: Array) -> Array:
    """Without the other identities that it holds, down to three terms."""
    while len(others):
        forms = np.concatenate([identity + others, identity - others])
        lengths = np.abs(forms).sum(axis=1)
        lengths[(np.abs(forms).max(axis=1) > 1) | (lengths < 3)] = np.inf
        if lengths.min() >= np.abs(identity).sum():
            break
        identity = forms[lengths.argmin()]
    return identity


def _as_equation(coefficients: Array, sample: Sample) -> Equation:
    """Solved for the term that stands alone on its side, or else for the largest."""
    terms = np.flatnonzero(coefficients)
    signs = coefficients[terms].astype(np.int8)
    is_alone = np.bincount(signs > 0)[(signs > 0).astype(int)] == 1
    at = is_alone.argmax() if is_alone.any() else np.abs(sample.values[terms]).sum(1).argmax()
    return Equation(int(terms[at]), np.delete(terms, at), np.delete(signs, at) * -signs[at])


def _is_proven(equation: Equation, sample: Sample, is_named: bool, positions: int) -> bool:
    total, parts, signs = equation
    terms = sample.values[parts]
    largest = np.abs(terms[signs > 0]).max(axis=0, initial=0)
    gaps = np.asarray(sample.blank[parts].any(axis=0))
    evidence = [(signs @ terms)[None], largest[None], np.array([len(parts)]), gaps[None]]
    # In bits: the ways to choose the parts, the total and the signs.
    tries = math.log2(math.comb(positions - 1, len(parts)))
    tries += 0 if is_named else math.log2(positions)
    tries += 0 if (signs > 0).all() else len(parts)
    return bool(sample.bits(np.array([total]), *evidence)[0] >= tries + MARGIN_BITS)


@cache
def _signed_sets(count: int) -> tuple[Array, Array]:
    """The members and signs of all small sets, the first sign positive. Sign 0 pads them."""
    sizes = [1]
    while sizes[-1] < (count + 1) // 2:
        size = sizes[-1] + 1
        if size > 2 and math.comb(count, size) * 2 ** (size - 1) > _MAX_SETS:
            break
        sizes.append(size)
    members, signs = [], []
    for size in sizes:
        flat = chain.from_iterable(combinations(range(count), size))
        subsets = np.fromiter(flat, np.int16).reshape(-1, size)
        choices = np.array([(1, *rest) for rest in product((1, -1), repeat=size - 1)], np.int8)
        padding = ((0, 0), (0, sizes[-1] - size))
        members.append(np.pad(np.repeat(subsets, len(choices), axis=0), padding))
        signs.append(np.pad(np.tile(choices, (len(subsets), 1)), padding))
    return np.concatenate(members), np.concatenate(signs)


def _equal_digests(values: Array) -> Array:
    """A row of coefficients for each pair of signed sets whose weighted sums agree."""
    members, signs = _signed_sets(len(values))
    weights = np.random.default_rng(0).uniform(1, 2, values.shape[1])
    terms = (values * weights).sum(axis=1)[members] * signs
    digests = terms.sum(axis=1)
    order = np.argsort(np.abs(digests))
    noise = 1e-13 * np.abs(terms).sum(axis=1)[order]
    equal = np.diff(np.abs(digests[order])) <= noise[1:] + noise[:-1]
    # Each set is paired with the smallest of its equals, which comes first in the list of sets.
    starts = np.flatnonzero(np.r_[True, ~equal])
    smallest = np.repeat(np.minimum.reduceat(order, starts), np.diff(starts, append=len(order)))
    pairs = np.c_[order, smallest][order != smallest]
    pairs = pairs[np.argsort(pairs.sum(axis=1), kind="stable")[: 8 * _MAX_PROPOSALS]]
    found = np.zeros((len(pairs), len(values)), np.int8)
    for own, side in zip(pairs.T, (1, -1), strict=True):
        flips = np.where(digests[own] < 0, -side, side).astype(np.int8)[:, None]
        np.add.at(found, (np.arange(len(own))[:, None], members[own]), signs[own] * flips)
    return found


def _null_space(values: Array, sample: Sample) -> Array:
    """Express each position by smaller ones: exactly, and then to within printing."""
    count, cells = values.shape
    found = [np.zeros((0, count), np.int8)]
    norms = np.linalg.norm(values, axis=1)
    if cells < count or not np.isfinite(norms).all():
        return found[0]
    order = np.argsort(norms, kind="stable")
    rests = np.empty(count)
    rests[order] = np.abs(np.diagonal(np.linalg.qr(values[order].T, "r")))
    printing = np.minimum(float(np.median(sample.unit)) * 2 * math.sqrt(cells), 0.02 * norms)
    for follows in (rests <= 1e-9 * norms, rests <= printing):
        if follows.any():
            weights = np.linalg.lstsq(values[~follows].T, values[follows].T)[0]
            rows = np.zeros((follows.sum(), count), np.int8)
            rows[:, ~follows] = np.rint(np.clip(weights.T, -2, 2))
            rows[np.arange(len(rows)), np.flatnonzero(follows)] = -1
            found.append(rows)
            # Where a difference is among the smaller ones, a total holds one of its terms twice.
            is_plain = np.abs(rows).max(axis=1) == 1
            for other in rows[is_plain][:16] if not is_plain.all() else ():
                found += [rows[~is_plain] + other, rows[~is_plain] - other]
    return np.concatenate(found)
