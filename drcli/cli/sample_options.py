"""The options that say which samples are valid, for `sample` and `check`, and their files."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

from typer import Option

from drcli.cli.options import Params
from drcli.cli.sum_options import Input, SumOptions
from drcli.errors import InputError
from drcli.formats import registry
from drcli.formats.compression import split_name
from drcli.formats.document import Document
from drcli.formats.source import STANDARD_STREAM, Location, open_source
from drcli.formats.wanted import Wanted
from drcli.labels import readable
from drcli.rounding.problem import NO_CONSTRAINTS
from drcli.sampling import Design
from drcli.sampling.design import Quota, strata_of
from drcli.selection import Selection
from drcli.sums import Grouping
from drcli.table import Table, near_matches
from drcli.tables.units import columns_in, numbers_in, quotas_in, strata_in
from drcli.tensor import Tensor

_QUOTA_PANEL, _DESIGN_PANEL = "How many to sample", "How to sample"
_AUXILIARY = ("balance", "spread")
_FLAGS = ("equal", "take_all", "repeats", "ordered")
_EXACT = ("per_group", "per_row", "per_col")
QUOTAS = tuple(bound + name for bound in ("", "min_", "max_") for name in _EXACT)


def _quota(name: str, text: str) -> Any:
    return Option(name, metavar="K", help=text, rich_help_panel=_QUOTA_PANEL)


def _design(name: str, text: str, metavar: str | None = None) -> Any:
    return Option(name, metavar=metavar, help=text, rich_help_panel=_DESIGN_PANEL)


Count = Annotated[
    int | None,
    Option("--count", metavar="M", help="Exactly M in all.", rich_help_panel=_QUOTA_PANEL),
]
PerRow = Annotated[
    str | None, _quota("--per-row", "Exactly K in each row: a number, or a file with one for each.")
]
PerCol = Annotated[str | None, _quota("--per-col", "Exactly K in each column.")]
PerGroup = Annotated[str | None, _quota("--per-group", "Exactly K in each stratum.")]
MinPerRow = Annotated[str | None, _quota("--min-per-row", "At least K in a row.")]
MinPerCol = Annotated[str | None, _quota("--min-per-col", "At least K in a column.")]
MinPerGroup = Annotated[str | None, _quota("--min-per-group", "At least K in a stratum.")]
MaxPerRow = Annotated[str | None, _quota("--max-per-row", "At most K in a row.")]
MaxPerCol = Annotated[str | None, _quota("--max-per-col", "At most K in a column.")]
MaxPerGroup = Annotated[
    str | None,
    _quota(
        "--max-per-group",
        "At most K in a stratum. With --per-row, that is within each row for column groups, "
        "and likewise with --per-col.",
    ),
]
TakeAll = Annotated[
    bool, _design("--take-all", "Take whole a stratum with fewer units than asked.")
]
Repeats = Annotated[bool, _design("--repeats", "Let a heavy unit count more than once.")]
Equal = Annotated[bool, _design("--equal", "Equal chances: a list needs no column of weights.")]
Ordered = Annotated[bool, _design("--ordered", "Spread the sample along the order of the file.")]
Strata = Annotated[
    str | None,
    _design(
        "--row-groups",
        "Strata: columns of the input, or a file with each row's groups. Each combination of "
        "several columns is a stratum.",
        "COLS|FILE",
    ),
]
ColGroups = Annotated[str | None, _design("--col-groups", "Groups of the columns.", "FILE")]
Balance = Annotated[
    str | None,
    _design(
        "--balance",
        "Make the sample's estimates of these columns' totals match the list's. Text balances its "
        "categories. FILE::COLS takes numbers from another file.",
        "COLS",
    ),
]
Spread = Annotated[
    str | None,
    _design("--spread", "Seldom draw units together that are near in these columns.", "COLS"),
]


def describe_a_sample(params: Params) -> bool:
    """Whether any option is given that a rounding does not have."""
    return params["count"] is not None or any(params[name] for name in (*QUOTAS, *_FLAGS, "spread"))


@dataclass(frozen=True)
class SampleInput(Input):
    designs: Sequence[Design] = ()  # for each tensor


@dataclass(frozen=True)
class SampleOptions(SumOptions):
    """`given` has the quotas, the groups and the columns to balance or spread by."""

    flags: Mapping[str, bool] = field(default_factory=dict)  # keywords of Design

    @staticmethod
    def of(input: Location, params: Params, names: Sequence[str]) -> "SampleOptions":
        """`names` are as for `parse`."""
        count = params["count"]
        if count is None and not any(params[name] for name in _EXACT):
            raise InputError(
                "say how many to draw, with --count, --per-row, --per-col or --per-group"
            )
        own = {
            name: location
            for name in ("row_groups", *_AUXILIARY)
            if (text := params[name]) is not None and (location := _own_columns(input, text))
        }
        others = SumOptions.parse(input, params, [name for name in names if name not in own]).given
        counted = {} if count is None else {"count": count}
        flags = {name: params[name] for name in _FLAGS}
        return SampleOptions(input, {**counted, **own, **others}, flags=flags)

    @property
    def inputs(self) -> list[Location]:
        files = super().inputs
        return [self.input, *(file for file in files[1:] if file.file != self.input.file)]

    def selection(self, table: Selection) -> Selection:
        own = {
            name: file.key
            for name, file in self.given.items()
            if isinstance(file, Location) and file.key and self._is_own(file)
        }
        is_pairs = any(name.endswith(("_row", "_col", "col_groups")) for name in self.given)
        return replace(
            table,
            reserved=tuple(own.values()),
            sample="pairs" if is_pairs else "units",
            auxiliary=not own.keys().isdisjoint(_AUXILIARY),
            equal=self.flags["equal"],
            as_matrix=True,
            scaled=True,  # the totals of weights are no sums to keep
        )

    def read(self, document: Document) -> SampleInput:
        tensors, designs, notes = [], [], list[str]()
        for tensor in document.tensors:
            # The groups that the user names replace those of a table's subtotals.
            tensor = replace(tensor, sums=(), groupings=() if self.has_groups else tensor.groupings)
            if own := self._own_table(tensor, "row_groups"):
                tensor = replace(tensor, groupings=tuple(strata_in(*own)))
                notes += [note for g in tensor.groupings for note in near_matches(g.labels or ())]
            else:
                tensor = self._with_groups(document, tensor, notes)
            names = [name for name in self.given if name == "count" or "per_" in name]
            quotas = {name: self._quota(name, tensor, notes) for name in names}
            balance, spread = (self._columns(name, tensor, notes) for name in _AUXILIARY)
            tensors.append(tensor)
            designs.append(Design(quotas, balance=balance, spread=spread, **self.flags))
        constraints = [NO_CONSTRAINTS] * len(tensors)
        return SampleInput(replace(document, tensors=tensors), constraints, notes, designs)

    def rows(self, input: Input) -> list[tuple[str, str]]:
        quotas = {name: given for name, given in self.given.items() if "per_" in name}
        rows, groupings = SumOptions(self.input, quotas).rows(input), input.tensors[0].groupings
        if len({own.axis for own in groupings}) == 1:
            strata = strata_of(groupings)[-1]
            if strata not in groupings:
                rows[0] = ("strata", f"{strata.count:,} of {readable(strata.name)}")
        if isinstance(spread := self.given.get("spread"), Location):
            rows.append(("spread", f"by {spread.key or spread.name}"))
        return [*rows, ("spread", "along the file")] if self.flags["ordered"] else rows

    def _is_own(self, file: Location) -> bool:
        return file.file == self.input.file or file.is_same_file(self.input)

    def _own_table(self, tensor: Tensor, name: str) -> tuple[Table, list[int]] | None:
        """The list of units and some of its columns, if that is what the option names."""
        file, units = self.given.get(name), getattr(tensor, "units", None)
        if units and isinstance(file, Location) and file.key and self._is_own(file):
            columns = columns_in(units.table, file.key)
            return None if columns is None else (units.table, columns)
        return None

    def _columns(self, name: str, tensor: Tensor, notes: list[str]) -> Tensor | None:
        if not isinstance(file := self.given.get(name), Location):
            return None
        if own := self._own_table(tensor, name):
            return numbers_in(*own, categories=name == "balance")
        wanted = Wanted.of(tensor, int(tensor.shape[:1] == (1,)), numbers=False)
        numbers, names, _ = self._read(
            file, replace(wanted, numbers=True, several=True), tensor, notes
        )
        return Tensor(numbers, labels=(None, names if all(names) else None))

    def _quota(self, name: str, tensor: Tensor, notes: list[str]) -> Quota:
        if not isinstance(file := self.given[name], Location):
            return file
        if not name.endswith("group"):
            return self._numbers(name, int(name.endswith("col")), tensor, notes)
        by_label: dict[object, float] = {}
        for axis in {own.axis for own in tensor.groupings}:
            groupings = [own for own in tensor.groupings if own.axis == axis]
            strata = strata_of(groupings)[-1]
            labels = [strata.label(at) for at in range(strata.count)]
            if strata in groupings:
                wanted = Wanted("group", len(labels), [*map(str, labels)], True)
                numbers = self._read(file, wanted, tensor, notes).contents[:, 0]
                by_label |= zip(labels, numbers, strict=True)
            else:
                by_label |= _crossed_quotas(file, groupings)
        return by_label


def _own_columns(input: Location, text: str) -> Location | None:
    """Columns of the input, as FILE::COLS or as a text that names no file."""
    location = Location.parse(text)
    if location.key:
        return location if location.file == input.file else None
    has_extension = registry.for_extension(split_name(text)[1].lower())
    is_file = os.path.exists(text) and not os.path.isdir(text)
    return None if is_file or has_extension or text == STANDARD_STREAM else replace(input, key=text)


def _crossed_quotas(file: Location, groupings: Sequence[Grouping]) -> dict[object, float]:
    from drcli.formats.table.opening import open_table

    table, column = open_table(open_source(file), Selection(file.key))
    return quotas_in(table, [own.name for own in groupings], column)
