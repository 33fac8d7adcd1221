"""The sums that a fit must meet, or stay above or below.

Each family is a Sums by one grouping of the weights' rows or columns, and has just one of
`targets`, `lower` and `upper`. The families along one axis are nested, and listed widest first.
"""

from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from drcli import sets
from drcli.arrays import Array
from drcli.binding.scaling import Weights
from drcli.errors import MAX_NAMED, EntryError, InputError, Lines, LinesError
from drcli.rounding.entries import Entries, matrix_shape
from drcli.rounding.groups import NOUNS
from drcli.sums import Grouping, Sums

BoundKind: TypeAlias = Literal["targets", "lower", "upper"]

EVERYTHING = "the input"  # the name of the grouping that has all rows in one group


def bounded(grouping: Grouping, kind: BoundKind, numbers: Array, what: str) -> Sums:
    """`numbers` has one for all groups or one for each. `what` is their name in a message."""
    numbers = np.full(grouping.count, numbers)
    bound: dict[str, Any] = {kind: numbers}
    sums = Sums((grouping,), **bound)
    if len(bad := np.flatnonzero(~((numbers >= 0) & (numbers < np.inf)))):
        raise LinesError(f"{what}: give a finite number, 0 or more, for ", named(sums, bad))
    return sums


def bounds_of(sums: Sums) -> Array:
    return next(own for own in (sums.targets, sums.lower, sums.upper) if own is not None)


def gather(sums: Sums, by_line: Array) -> Array:
    """Add up numbers for each row or column to one for each sum."""
    (grouping,) = sums.by
    return by_line if grouping.codes is None else add_by(grouping.codes, by_line, grouping.count)


def add_by(codes: Array, terms: Array, count: int) -> Array:
    """As NumPy's bincount, but right to the last digit however many the terms."""
    codes = np.ascontiguousarray(codes, np.int32)
    return Weights(terms, (codes, codes), (count, count)).sums(0)


def spread(sums: Sums, by_sum: Array) -> Array:
    """Give each row or column the number of its sum."""
    codes = sums.by[0].codes
    return by_sum if codes is None else by_sum[codes]


def measure(sums: Sums, weights: Weights, slopes: tuple[Array, Array] | None = None) -> Array:
    return gather(sums, weights.sums(sums.by[0].axis, slopes))


def count_positive(sums: Sums, weights: Weights) -> Array:
    return gather(sums, weights.counts(sums.by[0].axis))


def named(sums: Sums, some: Array) -> Lines | str:
    """These of the sums, for a message."""
    (grouping,) = sums.by
    if grouping.name == EVERYTHING:
        return EVERYTHING
    if grouping.name in NOUNS:
        first = [int(grouping.label(at)) for at in some[:MAX_NAMED]]
        return Lines(grouping.name, grouping.axis, first, len(some))
    labels = list(dict.fromkeys(map(grouping.label, some.tolist())))
    return Lines(grouping.name, None, labels[:MAX_NAMED], len(labels))


def line_sums(entries: Entries, axis: int, kind: BoundKind, given: ArrayLike, what: str) -> Sums:
    """`given` is a number, or one for each of the input's own rows (axis 0) or columns."""
    length = matrix_shape(entries.input_shape)[axis]
    numbers = read_numbers(given, length, NOUNS[axis], what)
    kept = entries.line_numbers[axis] if entries.line_numbers else None
    if kept is not None:
        if kind != "upper":
            _refuse_dropped(axis, numbers, length, kept)
        numbers = numbers[kept] if numbers.ndim else numbers
    lines = Grouping(axis, NOUNS[axis], entries.shape[axis], labels=kept)  # type: ignore[arg-type]
    return bounded(lines, kind, numbers, what)


def read_numbers(given: ArrayLike, length: int, noun: str, what: str) -> Array:
    """One number for all, as an array without axes, or `length` of them."""
    try:
        if np.iscomplexobj(given):
            raise TypeError
        numbers = np.asarray(given, np.float64).squeeze()
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{what} must be a number, or one number for each {noun}") from None
    if np.ndim(given) and (numbers.ndim > 1 or numbers.size != length):
        size = " × ".join(f"{side:,}" for side in numbers.shape or (1,))
        raise InputError(f"{what}: {size} given for {length:,} {noun}s; give one for each {noun}")
    if not numbers.ndim and not 0 <= numbers < np.inf:
        raise InputError(f"{what} must be 0 or more, not {numbers:g}")
    return numbers


def refuse_empty(sums: Sums, found: Array, cure: str) -> None:
    if sums.upper is None and len(empty := np.flatnonzero((found == 0) & (bounds_of(sums) > 0))):
        raise _only_zeros(named(sums, empty), cure)


def _only_zeros(lines: Lines | str, cure: str) -> LinesError:
    return LinesError("there are only zeros in ", lines, f", and zeros stay zero; {cure}")


def _refuse_dropped(axis: int, numbers: Array, length: int, kept: Array) -> None:
    """Rows or columns without a stored entry, which may be too many to list."""
    if numbers.ndim:
        empty = sets.without(np.flatnonzero(numbers), kept)
        count = len(empty)
    else:
        empty = sets.without(np.arange(min(length, len(kept) + MAX_NAMED)), kept)
        count = length - len(kept) if numbers else 0
    if count:
        lines = Lines(NOUNS[axis], axis, empty[:MAX_NAMED].tolist(), count)
        raise _only_zeros(lines, "ask for 0 there")


def weights_of(entries: Entries, threads: int, cap: float = np.inf) -> Weights:
    """A copy that may be scaled in place."""
    _refuse_negative(entries)
    values = np.array(entries.values, np.float64, order="C")
    return Weights(values, entries.lines, entries.shape, cap, threads)


def _refuse_negative(entries: Entries) -> None:
    values = entries.values
    if values.min(initial=0) >= 0 and values.max(initial=0) < np.inf:
        return
    row, col = divmod(int(((values >= 0) & (values < np.inf)).argmin()), values.shape[1])
    value = float(values[row, col])
    problem = "NaN" if np.isnan(value) else "infinite" if value > 0 else f"negative ({value:g})"
    index = entries.input_index(row, col)
    raise EntryError(index, f"is {problem}, so it cannot be scaled; replace it, as with 0")
