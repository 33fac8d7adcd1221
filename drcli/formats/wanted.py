"""The rows, columns or groups of the input, for each of which a file is to give something."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from drcli.arrays import Array
from drcli.labels import comparable, find_labels
from drcli.rounding.groups import NOUNS, axis_of
from drcli.tensor import Tensor


@dataclass(frozen=True)
class Wanted:
    noun: str
    length: int
    labels: Sequence[str] | None
    numbers: bool  # a number for each, or else its groups
    axis: int | None = None  # None for groups
    axis_name: str = ""  # the format's own word for them, such as "cells"
    several: bool = False  # any count of numbers for each

    @staticmethod
    def of(tensor: Tensor, side: int, *, numbers: bool, several: bool = False) -> "Wanted":
        """For each row (side 0) or column. A vector has one row, and groups of its entries."""
        shape = tensor.shape
        if not shape or (len(shape) == 1 and numbers and side == 0 and not several):
            return Wanted("value", 1, None, numbers)
        axis, noun = axis_of(side, shape), NOUNS[side] if len(shape) > 1 else "value"
        return Wanted(noun, *tensor.shown(axis), numbers, axis, tensor.axes[axis], several)

    @cached_property
    def comparable_labels(self) -> list[str]:
        return [] if self.labels is None else [comparable(label) for label in self.labels]

    @property
    def shortage(self) -> str:
        return f"the input has {self.length:,} {self.noun}s; give one for each"

    def arrange(self, contents: Array, labels: Sequence[str], name: str) -> Array:
        """`contents` has a row for each of `labels`. Gives one for each label that is wanted."""
        wanted = self.comparable_labels
        rows = find_labels(wanted, labels, noun=self.noun, source=name, contents=contents)
        return np.asarray(contents[rows])


class Listed(NamedTuple):
    contents: Array  # a row for each that is wanted, and a column for each grouping or number
    names: Sequence[str]  # of those columns; empty where the file gives none
    notes: Sequence[str] = ()
