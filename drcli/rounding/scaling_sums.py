"""The sums that a fit must meet or stay under."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from drcli.arrays import Array
from drcli.binding.scaling import Weights
from drcli.errors import MAX_NAMED, EntryError, InputError, Lines, LinesError
from drcli.rounding.entries import Entries
from drcli.rounding.groups import NOUNS

Totals: TypeAlias = Any  # None, a number, or one number for each line


@dataclass(frozen=True)
class Sums:
    """Sets of the weights' lines along one axis, each with a target.

    The families along one axis are nested and listed widest first. Only the widest may be exact.
    """

    axis: int
    targets: Array
    exact: bool  # else each target is a limit
    name: Callable[[Array], Lines | str]  # says which sets these are, in a message
    of_line: Array | None = None  # each line's set (int32), unless each line is one

    def gather(self, by_line: Array) -> Array:
        if self.of_line is None:
            return by_line
        lines = (self.of_line, self.of_line)
        return Weights(by_line, lines, (len(self.targets),) * 2).sums(0)

    def spread(self, by_set: Array) -> Array:
        return by_set if self.of_line is None else by_set[self.of_line]

    def measure(self, weights: Weights, slopes: tuple[Array, Array] | None = None) -> Array:
        return self.gather(weights.sums(self.axis, slopes))


def line_sums(entries: Entries, axis: int, totals: Totals, exact: bool, what: str) -> Sums:
    """`totals` are by the input's own lines. `what` is their name in a message."""
    length = (1, 1, *entries.input_shape)[-2:][axis]
    targets = read_targets(totals, length, NOUNS[axis], what)
    if entries.line_numbers:
        kept = entries.line_numbers[axis]
        if exact:
            _refuse_dropped(axis, targets, length, kept)
        targets = targets[kept] if targets.ndim else targets

    def name(lines: Array) -> Lines:
        first = [entries.input_line(axis, line) for line in lines[:MAX_NAMED]]
        return Lines(NOUNS[axis], axis, first, len(lines))

    sums = Sums(axis, np.full(entries.shape[axis], targets), exact, name)
    refuse_unusable(sums, what)
    return sums


def read_targets(totals: Totals, length: int, noun: str, what: str) -> Array:
    """One number for all, as an array without axes, or `length` of them."""
    try:
        if np.iscomplexobj(totals):
            raise TypeError
        targets = np.asarray(totals, np.float64).squeeze()
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{what} must be a number, or one number for each {noun}") from None
    if np.ndim(totals) and (targets.ndim > 1 or targets.size != length):
        given = " × ".join(f"{size:,}" for size in targets.shape or (1,))
        raise InputError(f"{what}: {given} given for {length:,} {noun}s; give one for each {noun}")
    if not targets.ndim and not 0 <= targets < np.inf:
        raise InputError(f"{what} must be 0 or more, not {targets:g}")
    return targets


def refuse_unusable(sums: Sums, what: str) -> None:
    bad = np.flatnonzero(~((sums.targets >= 0) & (sums.targets < np.inf)))
    if len(bad):
        raise LinesError(f"{what}: give a finite number, 0 or more, for ", sums.name(bad))


def refuse_empty(sums: Sums, found: Array, cure: str) -> None:
    if sums.exact and len(empty := np.flatnonzero((found == 0) & (sums.targets > 0))):
        raise _only_zeros(sums.name(empty), cure)


def _only_zeros(lines: Lines | str, cure: str) -> LinesError:
    return LinesError("there are only zeros in ", lines, f", and zeros stay zero; {cure}")


def _refuse_dropped(axis: int, targets: Array, length: int, kept: Array) -> None:
    """Lines without a stored entry, which may be too many to list."""
    if targets.ndim:
        empty = np.setdiff1d(np.flatnonzero(targets), kept)
        number = len(empty)
    else:
        empty = np.setdiff1d(np.arange(min(length, len(kept) + MAX_NAMED)), kept)
        number = length - len(kept) if targets else 0
    if number:
        lines = Lines(NOUNS[axis], axis, empty[:MAX_NAMED].tolist(), number)
        raise _only_zeros(lines, "ask for 0 there")


def weights_of(entries: Entries, threads: int, cap: float = np.inf) -> Weights:
    """A copy that may be scaled in place."""
    refuse_negative(entries)
    values = np.array(entries.values, np.float64, order="C")
    return Weights(values, entries.lines, entries.shape, cap, threads)


def refuse_negative(entries: Entries) -> None:
    values = entries.values
    if values.min(initial=0) >= 0 and values.max(initial=0) < np.inf:
        return
    row, col = divmod(int(((values >= 0) & (values < np.inf)).argmin()), values.shape[1])
    value = float(values[row, col])
    problem = "NaN" if np.isnan(value) else "infinite" if value > 0 else f"negative ({value:g})"
    index = entries.position(row, col)[2 - len(entries.input_shape) :]
    raise EntryError(index, f"is {problem}, so it cannot be scaled; replace it, as with 0")
