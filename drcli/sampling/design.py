"""What is asked of a sample, and the strata that it is asked of."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from drcli.errors import InputError
from drcli.rounding.groups import nests_in
from drcli.sums import Grouping
from drcli.table import by_appearance
from drcli.tensor import Tensor

Quota: TypeAlias = Any  # a number, one for each row or column, or a mapping by group


@dataclass(frozen=True)
class Design:
    """The options of `drcli.sample`. `quotas` holds those given of count, per_row, max_per_row,
    min_per_row and so on, by keyword.
    """

    quotas: Mapping[str, Quota] = field(default_factory=dict)
    equal: bool = False
    repeats: bool = False
    take_all: bool = False
    ordered: bool = False
    balance: Tensor | None = None  # units × numbers
    spread: Tensor | None = None

    def __post_init__(self) -> None:
        ways = [("count",), ("per_row", "per_col"), ("per_group",)]
        if sum(not self.quotas.keys().isdisjoint(way) for way in ways) != 1:
            raise InputError(
                "say how many to draw in one way: a count, a number per row or column, "
                "or a number per group"
            )
        if self.ordered and self.spread is not None:
            raise InputError("a sample is spread either along the file or by columns; choose one")
        if self.take_all and self.repeats:
            raise InputError("with repeats no stratum is too small to fill; leave out --take-all")


def strata_of(groupings: Sequence[Grouping]) -> list[Grouping]:
    """Nested groupings, widest first, whose narrowest has a group for each combination of these.

    A combination is labelled by the tuple of its groups' labels, in the order of `groupings`.
    """
    nested: list[Grouping] = []
    used: list[Grouping] = []
    for grouping in sorted(groupings, key=lambda grouping: grouping.count):
        used = [own for own in groupings if own is grouping or own in used]
        if nested and not nests_in(grouping, nested[-1]):
            keys = nested[-1].all_codes.astype(np.int64) * grouping.count + grouping.all_codes
            codes, firsts = by_appearance(keys)
            parts = [map(own.label, own.of(firsts).tolist()) for own in used]
            name, labels = " × ".join(own.name for own in used), list(zip(*parts, strict=True))
            nested.append(Grouping(grouping.axis, name, len(firsts), codes, labels))
        else:
            nested.append(grouping)
    return nested
