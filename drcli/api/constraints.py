"""From the keywords of `drcli.round` and `drcli.check` to a Problem."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from drcli.api.labelled import ArrayData, is_xarray
from drcli.errors import InputError
from drcli.formats.wanted import Wanted
from drcli.frames import is_frame
from drcli.rounding import Constraints
from drcli.rounding.groups import with_groups
from drcli.rounding.margins import Margin
from drcli.rounding.problem import named_amounts
from drcli.selection import Selection
from drcli.sums import Sums
from drcli.table import join_list, split_list
from drcli.tensor import Tensor

ColumnList: TypeAlias = str | Sequence[str]  # as in the options, or a list of names


@dataclass(frozen=True)
class SumKeywords:
    """As the user gave them."""

    groups: tuple[Any, Any]  # of the rows, and of the columns
    totals: tuple[Any, Any]
    at_most: bool
    margins: Sequence[Margin | int | str] | None
    targets: Any
    balance: Any
    symmetric: bool

    def selection(self, table: Selection) -> Selection:
        """`table` has the table keywords, and gains what these mean for reading a frame."""
        given = [own for own in (*self.groups, *self.totals) if own is not None]
        return replace(
            table.for_totals(self.totals, at_most=self.at_most, targets=self.targets is not None),
            reserved=tuple(own for own in (*given, self.balance) if isinstance(own, str)),
            as_matrix=bool(given) or self.symmetric,
        )

    def apply(self, data: ArrayData, tensor: Tensor) -> tuple[Tensor, Constraints]:
        """`tensor` is that of `data`, or another arrangement of it."""
        totals, amounts = [], {}
        for side, prefix in enumerate(("row", "col")):
            wanted = Wanted.of(tensor, side, numbers=False)
            labels, names = data.in_order(self.groups[side], wanted, f"{prefix}_groups")
            tensor = with_groups(tensor, side, labels, names)
            wanted = Wanted.of(tensor, side, numbers=True)
            own = data.in_order(self.totals[side], wanted, f"{prefix}_totals")[0]
            totals.append(own[:, 0] if getattr(own, "shape", ())[1:] == (1,) else own)
        if self.balance is not None:
            wanted = Wanted.of(tensor, 0, numbers=True, several=True)
            amounts = named_amounts(*data.in_order(self.balance, wanted, "balance"))
        return tensor, Constraints(
            margins=None if self.margins is None else [*map(_margin, _several(self.margins))],
            row_totals=totals[0],
            col_totals=totals[1],
            at_most=self.at_most,
            targets=() if self.targets is None else _targets(self.targets, tensor),
            balance=amounts,
            symmetric=self.symmetric,
        )


def column_list(given: ColumnList | None) -> str | None:
    if given is None or isinstance(given, str):
        return given
    return join_list([*map(str, given)]) if np.ndim(given) else str(given)


def _several(given: Any) -> Sequence[Any]:
    return list(given) if isinstance(given, list | tuple | np.ndarray) else [given]


def _margin(axes: Any) -> Margin:
    return split_list(axes) if isinstance(axes, str) else _several(axes)


def _targets(given: Any, tensor: Tensor) -> list[Sums]:
    from drcli.rounding.targets import targets_in, targets_of

    found = []
    pairs = (
        given.items() if isinstance(given, Mapping) else [(None, own) for own in _several(given)]
    )
    for number, (axes, wanted) in enumerate(pairs):
        source = f"targets[{number if axes is None else axes!r}]"
        if is_frame(wanted) or is_xarray(wanted) or isinstance(wanted, Mapping):
            from drcli.api.frames import long_table_of

            names = None if axes is None else [*map(str, _margin(axes))]
            found.append(targets_in(long_table_of(wanted, names, source), tensor))
        elif axes is None:
            raise InputError(f"{source} has no labels; give a mapping such as {{(0, 1): sums}}")
        else:
            found.append(targets_of(_margin(axes), wanted, tensor, source))
    return found
