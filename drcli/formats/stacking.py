"""Arrays that are chosen together still add up, where one is the sum or difference of others.

The parts become one tensor with a further axis, and the rest are recomputed from its rounding.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import reduce
from itertools import combinations
from operator import add
from typing import Any, BinaryIO

import numpy as np

from drcli.arrays import Array, Coordinates, Values
from drcli.formats import convert
from drcli.formats.document import Document, Replacement
from drcli.formats.missing import Missing
from drcli.formats.stored import block_shape, blocks_of
from drcli.formats.stored_sparse import StoredSparse, spans_of
from drcli.resources import require_memory
from drcli.sums import NO_GROUP, Grouping, Sums
from drcli.tables.identities import find_derived
from drcli.tensor import Tensor

AXIS_NAME = "arrays"
_SAMPLE_CELLS = 4096
_NEGLIGIBLE_STEPS = 1e-4
_BYTES_PER_ENTRY = 24  # as it is read, in a column, and in the stack

# Each recomputed array, with the sign of each of its parts. Arrays go by their numbers.
Identities = Mapping[int, Mapping[int, int]]


class _Cells:
    """The places where some arrays of one shape have values: all, unless every one is sparse."""

    def __init__(self, arrays: Sequence[Values]) -> None:
        self.shape, self.coords = tuple(arrays[0].shape), None
        if len(self.shape) == 2 and not any(map(convert.is_dense, arrays)):
            patterns = (convert.to_sparse(own).astype(bool) for own in arrays)
            self.coords = reduce(add, patterns).nonzero()

    def column(self, values: Values) -> Array:
        """An array's value in each of the cells. `array` is the reverse."""
        if self.coords is None:
            return convert.to_dense(values).reshape(-1)
        rows: Any = values if convert.is_dense(values) else convert.to_sparse(values).tocsr()
        return np.asarray(rows[self.coords]).reshape(-1) if self.coords[0].size else np.zeros(0)

    def block(self, arrays: Sequence[Values]) -> Array:
        """A row for each cell, and a column for each array."""
        return np.stack([self.column(values) for values in arrays], axis=1)

    def array(self, column: Array) -> Values:
        if self.coords is None:
            return np.ascontiguousarray(column).reshape(self.shape)
        listed = Coordinates(self.coords, column, self.shape)
        return convert.without_stored_zeros(convert.to_sparse(listed))

    def stacked(self, block: Array) -> Values:
        """The new axis is the second, so that rows stay first and columns last."""
        count = block.shape[1]
        if self.coords is None:
            return np.ascontiguousarray(np.moveaxis(block.reshape(*self.shape, count), -1, 1))
        rows, cols = (np.repeat(own, count) for own in self.coords)
        coords = (rows, np.tile(np.arange(count), len(block)), cols)
        return Coordinates(coords, block.reshape(-1), (self.shape[0], count, self.shape[1]))

    def unstacked(self, values: Values, count: int) -> Array:
        flat = values.data if isinstance(values, Coordinates) else np.moveaxis(values, 1, -1)
        return flat.reshape(-1, count)


class _Stack:
    """Arrays that are linked by identities."""

    def __init__(self, tensors: Sequence[Tensor], identities: Identities, step: Fraction) -> None:
        self._tensors, self.identities, self._step = tensors, identities, step
        self.parts = sorted({part for signs in identities.values() for part in signs})
        arrays = [tensors[part].values for part in self.parts]
        self._cells = _Cells(arrays)
        block = self._cells.block(arrays)
        self._largest_sum = np.abs(block).sum(axis=1).max(initial=0) + float(step) * len(arrays)
        first, keys = tensors[self.parts[0]], [str(tensors[part].key) for part in self.parts]
        tensor = Tensor(
            self._cells.stacked(block),
            ",".join(keys),
            (first.axes[0], AXIS_NAME, *first.axes[1:]),
            (first.labels[0], keys, *first.labels[1:]),
        )
        sums = [own for derived in identities for own in self._sums_of(derived, tensor)]
        self.tensor = replace(tensor, sums=tuple(sums))

    def split(self, values: Values) -> dict[int, Values]:
        """The parts, and what is recomputed from them."""
        block = self._cells.unstacked(values, len(self.parts))
        columns = dict(zip(self.parts, block.T, strict=True))
        columns |= {derived: self._recomputed(derived, block) for derived in self.identities}
        return {number: self._cells.array(column) for number, column in columns.items()}

    def join(
        self, copy: Sequence[Values], missing: Sequence[Missing | None]
    ) -> tuple[Values, list[str]]:
        """A copy's parts as one array, and a line for each of its arrays that is wrong."""
        arrays = {
            number: convert.loaded(copy[number]) for number in (*self.parts, *self.identities)
        }
        block, faults = self._cells.block([arrays[part] for part in self.parts]), []
        for number, values in arrays.items():
            stated, key = self._cells.column(values), self._tensors[number].key
            entries = values if isinstance(values, np.ndarray) else convert.to_sparse(values).data
            if np.count_nonzero(entries) > np.count_nonzero(stated):
                faults.append(f"{key} has values where the original has zeros")
            if number in self.identities:
                wrong = ~(np.abs(stated - block @ self._signs(number)) < float(self._step) / 2)
                if cells := missing[number]:
                    wrong &= ~cells.mask.reshape(-1)
                if count := np.count_nonzero(wrong):
                    faults.append(f"{self.describe(number)} fails in {count:,} of its cells")
        return self._cells.stacked(block), faults

    def describe(self, derived: int) -> str:
        signs = sorted(self.identities[derived].items(), key=lambda item: -item[1])
        terms = [
            f"{'+' if sign > 0 else '-'} {self._tensors[part].key}"
            for part, sign in signs
            for _ in range(abs(sign))
        ]
        return f"{self._tensors[derived].key} = {' '.join(terms).removeprefix('+ ')}"

    def _signs(self, derived: int) -> Array:
        return np.array([self.identities[derived].get(part, 0) for part in self.parts], np.int64)

    def _recomputed(self, derived: int, block: Array) -> Array:
        step, signs = self._step, self._signs(derived)
        if block.dtype.kind == "f":  # in steps, so that 0.1 + 0.2 is 0.3
            steps = np.rint(block.astype(np.float64) / float(step)) @ signs
            return np.asarray(steps * float(step.numerator) / float(step.denominator))
        # By the input alone, so that every draw has one type.
        fits = self._largest_sum <= np.iinfo(block.dtype).max and block.dtype.kind == "i"
        return np.asarray(block.astype(np.int64) @ signs, block.dtype if fits else np.int64)

    def _sums_of(self, derived: int, tensor: Tensor) -> list[Sums]:
        """Each cell and each margin of a recomputed array."""
        signs = self._signs(derived)
        others = [tensor.positions(axis) for axis in range(len(tensor.shape)) if axis != 1]
        if (signs == 1).all():  # its margins are the stack's
            return [Sums(tuple(others))] if len(others) > 1 else []
        key, codes = self._tensors[derived].key, np.where(signs, 0, NO_GROUP)
        coefficients = signs.astype(np.float64) if not np.isin(signs, (0, 1)).all() else None
        parts = Grouping(1, AXIS_NAME, 1, codes, [key], coefficients)
        margins = (own for count in range(len(others) + 1) for own in combinations(others, count))
        return [Sums(tuple(sorted((parts, *own), key=lambda by: by.axis))) for own in margins]


def with_stacks(document: Document, missing: Sequence[Missing | None], step: Fraction) -> Document:
    """`missing` has an item for each of the document's tensors."""
    tensors, by_shape = list(document.tensors), defaultdict(list)
    for number, tensor in enumerate(tensors):
        by_shape[tensor.shape].append(number)
    found: dict[int, Mapping[int, int]] = {}
    for shape, numbers in by_shape.items():
        if shape and 0 not in shape and len(numbers) > 2:
            found |= _find_identities(tensors, numbers, missing, step, document.name)
    if not found:
        return document
    stacks = [_Stack(tensors, linked, step) for linked in _linked(found)]
    members = {*found, *(part for stack in stacks for part in stack.parts)}
    alone = [number for number in range(len(tensors)) if number not in members]

    def split(values: Sequence[Values]) -> list[Values]:
        own = dict(zip(alone, values[len(stacks) :], strict=True))
        for stack, stacked in zip(stacks, values, strict=False):
            own |= stack.split(stacked)
        return [own[number] for number in range(len(tensors))]

    def rewrite(replacement: Replacement, stream: BinaryIO) -> Sequence[str]:
        assert document.rewrite
        return document.rewrite(replace(replacement, values=split(replacement.values)), stream)

    def restored(copy: Sequence[Values]) -> tuple[list[Values], list[str]]:
        copy = document.restored(copy)[0] if document.restored else copy
        joined = [stack.join(copy, missing) for stack in stacks]
        values = [*(stacked for stacked, _ in joined), *(copy[number] for number in alone)]
        return values, [fault for _, faults in joined for fault in faults]

    described = [stack.describe(derived) for stack in stacks for derived in stack.identities]
    return replace(
        document,
        tensors=[*(stack.tensor for stack in stacks), *(tensors[number] for number in alone)],
        notes=[*document.notes, *(f"recomputed: {identity}" for identity in described)],
        rewrite=rewrite,
        published=lambda values: document.with_values(split(values)),
        restored=restored,
    )


def _find_identities(
    tensors: list[Tensor],
    numbers: list[int],
    missing: Sequence[Missing | None],
    step: Fraction,
    name: str,
) -> Identities:
    """Among those of `numbers`. It loads them in place, unless a sample shows no identity."""
    arrays = [tensors[number].values for number in numbers]
    keys = [str(tensors[number].key).rpartition("/")[2] for number in numbers]
    masks = [(at, cells) for at, number in enumerate(numbers) if (cells := missing[number])]
    is_single = any(convert.dtype_of(values) == np.float32 for values in arrays)
    dtype = np.float32 if is_single else np.float64  # whose precision the sums have
    sample = _sample(arrays, [cells for _, cells in masks])
    if sample is not None and not (len(sample) and find_derived(sample.astype(dtype), keys)):
        return {}
    entries = sum(convert.stored_count(values) or math.prod(values.shape) for values in arrays)
    cure = "add --totals none to round each alone, or run the job with more memory"
    require_memory(_BYTES_PER_ENTRY * entries, f"{name}: rounding arrays that add up", cure)
    for number in numbers:
        tensors[number] = replace(tensors[number], values=convert.loaded(tensors[number].values))
    arrays = [tensors[number].values for number in numbers]
    block = _Cells(arrays).block(arrays).astype(dtype, copy=False)
    absent = np.zeros(block.shape, bool)
    for at, cells in masks:
        absent[:, at] = cells.mask.reshape(-1)
    found = {}
    for derived, signs in find_derived(block[~absent.any(axis=1)], keys).items():
        if _holds(block[~absent[:, derived]], derived, signs, step):
            found[numbers[derived]] = {numbers[at]: sign for at, sign in signs.items() if sign}
    return found


def _holds(block: Array, derived: int, signs: Mapping[int, int], step: Fraction) -> bool:
    """To within the type's precision, since any more would move a total by over a step."""
    terms = block[:, [*signs]].astype(np.float64)
    precision = len(signs) * np.finfo(block.dtype).eps
    allowed = np.maximum(precision * np.abs(terms).sum(axis=1), _NEGLIGIBLE_STEPS * float(step))
    return bool((np.abs(terms @ [*signs.values()] - block[:, derived]) <= allowed).all())


def _sample(arrays: Sequence[Any], missing: Sequence[Missing]) -> Array | None:
    """The first few thousand cells that are not all zeros. None if the whole must be read."""
    shape, first = arrays[0].shape, arrays[0]
    if all(map(convert.is_dense, arrays)):
        blocks = blocks_of(shape, block_shape(shape, None, 64 * len(arrays)))
        pieces = (
            [
                np.where(sum(cells.within(block) for cells in missing), 0, own[block])
                for own in arrays
            ]
            for block in blocks
        )
    elif all(isinstance(own, StoredSparse) and own.format == first.format for own in arrays):
        spans = spans_of(reduce(add, (own.indptr for own in arrays)), 16 * _SAMPLE_CELLS)
        pieces = ([own.major_slice(span) for own in arrays] for span in spans)
    else:
        return None
    found, count = [], 0
    for piece in pieces:
        block = _Cells(piece).block(piece)
        found.append(block[block.any(axis=1)][: _SAMPLE_CELLS - count])
        if (count := count + len(found[-1])) == _SAMPLE_CELLS:
            break
    return np.concatenate(found)


def _linked(identities: Identities) -> list[Identities]:
    """In groups that share no part."""
    groups: list[tuple[set[int], dict[int, Mapping[int, int]]]] = []
    for derived, signs in identities.items():
        parts, members = set(signs), {derived: signs}
        for others, theirs in [group for group in groups if group[0] & parts]:
            groups.remove((others, theirs))
            parts, members = parts | others, theirs | members
        groups.append((parts, members))
    return [members for _, members in groups]
