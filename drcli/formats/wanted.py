"""Lines of a matrix, or its groups, for each of which a file is to give something."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from drcli.arrays import Array
from drcli.errors import InputError


def comparable(label: object) -> str:
    return unicodedata.normalize("NFC", str(label).strip())


@dataclass(frozen=True)
class Wanted:
    noun: str
    length: int
    labels: Sequence[str] | None
    numbers: bool  # one number for each, or else its groups
    axis: int | None = None  # None for groups
    axis_name: str = ""  # the format's own word for the lines, such as "cells"

    @cached_property
    def comparable_labels(self) -> list[str]:
        return [] if self.labels is None else [comparable(label) for label in self.labels]

    @property
    def first_label(self) -> str:
        return self.comparable_labels[0]

    @property
    def shortage(self) -> str:
        return f"the input has {self.length:,} {self.noun}s; give one for each"

    def arrange(self, contents: Array, labels: Sequence[str], name: str) -> Array:
        """`contents` has a row for each of `labels`. Gives one for each line that is wanted."""
        labels = [comparable(label) for label in labels]
        if labels == self.comparable_labels:
            return contents
        places = {label: place for place, label in enumerate(labels)}
        if len(places) < len(labels):
            differing = (contents[[places[label] for label in labels]] != contents).any(axis=1)
            if differing.any():
                label = labels[differing.argmax()]
                raise InputError(f"{name} lists {label[:80]!r} twice, differently; keep one")
        if missing := [label for label in self.comparable_labels if label not in places]:
            others = f" and {len(missing) - 1:,} more" if len(missing) > 1 else ""
            raise InputError(
                f"{name} has nothing for {self.noun} {missing[0][:80]!r}{others}; add "
                f"{'them' if others else 'it'}, spelled as in the input"
            )
        return np.asarray(contents[[places[label] for label in self.comparable_labels]])
