"""Groups, totals and targets: the options, and what the files that they name say."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
from typer import Option

from drcli.arrays import Array
from drcli.cli import describe
from drcli.cli.options import Params
from drcli.errors import InputError
from drcli.formats.document import Document
from drcli.formats.source import STANDARD_STREAM, Location, open_source
from drcli.formats.wanted import Listed, Wanted
from drcli.labels import readable
from drcli.rounding import Constraints, groups
from drcli.rounding.groups import NOUNS
from drcli.rounding.problem import named_amounts
from drcli.selection import Selection
from drcli.sums import Grouping, Sums
from drcli.table import split_list
from drcli.tensor import Tensor

SUMS_PANEL, DRAWS_PANEL = "Groups and totals", "Draws"
_GROUPS = ("row_groups", "col_groups")
_FILES = (*_GROUPS, "balance", "spread")
_NUMBERS_OR_FILES = (*_GROUPS, "balance", "row_totals", "col_totals")


def _option(name: str, metavar: str | None, text: str, panel: str) -> Any:
    return Option(name, metavar=metavar, help=text, rich_help_panel=panel)


RowGroups = Annotated[
    str | None,
    _option(
        "--row-groups",
        "FILE",
        "Keep subtotals too. A line for each row: its label, if it has one, and its groups, "
        "which may nest or cross. FILE::COLUMN takes them from a table or from AnnData.",
        SUMS_PANEL,
    ),
]
ColGroups = Annotated[
    str | None, _option("--col-groups", "FILE", "The same for columns.", SUMS_PANEL)
]
RowTotals = Annotated[
    str | None,
    _option(
        "--row-totals",
        "X",
        "Scale the rows to these sums first: a number, or a file with one for each row.",
        SUMS_PANEL,
    ),
]
ColTotals = Annotated[str | None, _option("--col-totals", "X", "The same for columns.", SUMS_PANEL)]
AtMost = Annotated[
    bool,
    _option(
        "--at-most", None, "Leave alone the rows or columns that are below their total.", SUMS_PANEL
    ),
]
Margins = Annotated[
    list[str] | None,
    _option(
        "--margins",
        "AXES",
        "Keep only this margin and those under it, such as area,sex or 0,2. Repeatable. "
        "Default: every margin.",
        SUMS_PANEL,
    ),
]
Targets = Annotated[
    list[str] | None,
    _option(
        "--targets",
        "FILE",
        "Fit to the sums in this long table first. Its label columns are named like axes or "
        "groups. Repeatable.",
        SUMS_PANEL,
    ),
]
Balance = Annotated[
    str | None,
    _option(
        "--balance",
        "FILE::COLS",
        "Numbers for each row, such as persons in a household. Their weighted sums in each column "
        "are kept as nearly as possible.",
        SUMS_PANEL,
    ),
]
Symmetric = Annotated[
    bool,
    _option("--symmetric", None, "An undirected graph: the result is symmetric too.", SUMS_PANEL),
]
DrawCount = Annotated[
    int | None,
    _option(
        "--draws",
        "N",
        "Make N independent draws: a leading axis in npy and HDF5, a draw column in a table, "
        "or a file each with {draw} in the output's name.",
        DRAWS_PANEL,
    ),
]
FirstDraw = Annotated[
    int,
    _option(
        "--first-draw", "K", "Start at draw K, so that a job array can share one seed.", DRAWS_PANEL
    ),
]


def _flag(keyword: str) -> str:
    return "--" + keyword.replace("_", "-")


def draw_numbers(draws: int | None, first_draw: int) -> range:
    if draws is not None and not 1 <= draws < 2**62:
        raise InputError(f"--draws {draws}: give a number from 1 to 2^62-1")
    if not 0 <= first_draw < 2**62:
        raise InputError(f"--first-draw {first_draw}: give a number from 0 to 2^62-1")
    return range(first_draw, first_draw + (draws or 1))


@dataclass(frozen=True)
class Input:
    """A document whose tensors have the user's groups, and what else is asked of each."""

    document: Document
    constraints: Sequence[Constraints]
    notes: Sequence[str]

    @property
    def tensors(self) -> Sequence[Tensor]:
        return self.document.tensors


@dataclass(frozen=True)
class SumOptions:
    """Make it before reading anything."""

    input: Location
    given: Mapping[str, float | Location]  # the options that take a number or a file, by keyword
    at_most: bool = False
    margins: Sequence[str] = ()
    targets: Sequence[Location] = ()
    symmetric: bool = False

    @staticmethod
    def parse(
        input: Location, params: Params, names: Sequence[str] = _NUMBERS_OR_FILES
    ) -> "SumOptions":
        """`names` are the options that take a number or a file, in the order to check them."""
        options = SumOptions(
            input,
            given={name: _parse(name, params[name]) for name in names if params[name] is not None},
            at_most=params.get("at_most", False),
            margins=params.get("margins") or (),
            targets=[_existing(text) for text in params.get("targets") or ()],
            symmetric=params.get("symmetric", False),
        )
        if options.at_most and not options.has_totals:
            raise InputError(
                "--at-most needs --row-totals or --col-totals; add one, or leave it out"
            )
        if [location.file for location in options.inputs].count(STANDARD_STREAM) > 1:
            raise InputError("only one file can be standard input; use <(...) for the others")
        return options

    @property
    def has_totals(self) -> bool:
        return "row_totals" in self.given or "col_totals" in self.given

    @property
    def has_groups(self) -> bool:
        return "row_groups" in self.given or "col_groups" in self.given

    @property
    def _needs_matrix(self) -> bool:
        return self.symmetric or bool(self.given.keys() - {"balance"})

    @property
    def scales(self) -> bool:
        return self.has_totals or bool(self.targets)

    @property
    def inputs(self) -> list[Location]:
        files = [file for file in self.given.values() if isinstance(file, Location)]
        return [self.input, *files, *self.targets]

    def selection(self, table: Selection) -> Selection:
        """`table` has the table options, and gains what these options mean for a reader."""
        own = [file for file in self.inputs[1:] if file.is_same_file(self.input)]
        totals = [self.given.get(name) for name in ("row_totals", "col_totals")]
        return replace(
            table.for_totals(totals, at_most=self.at_most, targets=bool(self.targets)),
            reserved=tuple(file.key for file in own if file.key),
            as_matrix=table.as_matrix or self._needs_matrix,
        )

    def read(self, document: Document) -> Input:
        """Read the files that the options name, in the order of each tensor's labels."""
        tensors, constraints, notes = [], [], list[str]()
        for tensor in document.tensors:
            grouped = self._with_groups(document, tensor, notes)
            tensors.append(grouped)
            constraints.append(
                Constraints(
                    margins=[split_list(margin) for margin in self.margins] or None,
                    row_totals=self._numbers("row_totals", 0, grouped, notes),
                    col_totals=self._numbers("col_totals", 1, grouped, notes),
                    at_most=self.at_most,
                    targets=[_read_targets(file, grouped) for file in self.targets],
                    balance=self._amounts(grouped, notes),
                    symmetric=self.symmetric,
                )
            )
        return Input(replace(document, tensors=tensors), constraints, notes)

    def rows(self, input: Input) -> list[tuple[str, str]]:
        """For the summary."""
        rows, tensor = [], input.tensors[0]
        for axis in range(len(tensor.shape)):
            if groupings := groups.along(tensor, axis):
                noun = NOUNS[axis] if len(tensor.shape) <= 2 else tensor.axes[axis]
                rows.append((f"{noun} groups", _show_groupings(groupings)))
        for name, given in self.given.items():
            if name not in _GROUPS:
                shown = f"as in {_show(given)}" if isinstance(given, Location) else f"{given:,.15g}"
                title = name.replace("_", " ").replace("col", "column")
                rows.append((title, f"at most {shown}" if self.at_most else shown))
        if self.targets:
            rows.append(("targets", ", ".join(map(_show, self.targets))))
        return rows + describe.note_rows(input.notes)

    def _with_groups(self, document: Document, tensor: Tensor, notes: list[str]) -> Tensor:
        for side, name in enumerate(_GROUPS):
            if isinstance(file := self.given.get(name), Location):
                found = self._read(file, Wanted.of(tensor, side, numbers=False), tensor, notes)
                with describe.errors_located(document, tensor):
                    tensor = groups.with_groups(tensor, side, found.contents, found.names)
        return tensor

    def _numbers(self, name: str, side: int, tensor: Tensor, notes: list[str]) -> Any:
        """One for all the rows (side 0) or columns, or one for each."""
        if not isinstance(given := self.given.get(name), Location):
            return given
        found = self._read(given, Wanted.of(tensor, side, numbers=True), tensor, notes)
        return found.contents[:, 0]

    def _amounts(self, tensor: Tensor, notes: list[str]) -> dict[str, Array]:
        if not isinstance(file := self.given.get("balance"), Location):
            return {}
        found = self._read(file, Wanted.of(tensor, 0, numbers=True, several=True), tensor, notes)
        return named_amounts(found.contents, found.names)

    def _read(self, file: Location, wanted: Wanted, tensor: Tensor, notes: list[str]) -> Listed:
        from drcli.formats.lists import read_listed

        found = read_listed(file, wanted, self.input, tensor)
        notes += found.notes
        return found


def _read_targets(file: Location, tensor: Tensor) -> Sums:
    from drcli.formats.table.opening import open_table
    from drcli.rounding.targets import targets_in

    table, column = open_table(open_source(file), Selection(file.key, header="1"))
    return targets_in(table, tensor, column)


def _existing(text: str) -> Location:
    location = Location.parse(text)
    location.require()
    return location


def _parse(name: str, text: str) -> float | Location:
    if name in _FILES:
        return _existing(text)
    try:
        number = float(text)
    except ValueError:
        location = Location.parse(text)
        if location.file == STANDARD_STREAM or os.path.exists(location.file):
            return location
        raise InputError(f"{_flag(name)} {text}: give a number, or a file that exists") from None
    if not 0 <= number < np.inf:
        raise InputError(f"{_flag(name)} {text}: give a finite number, 0 or more")
    return number


def _show(location: Location) -> str:
    return f"{location.name}::{location.key}" if location.key else location.name


def _show_groupings(groupings: Sequence[Grouping]) -> str:
    if not groups.is_hierarchy(groupings):
        return ", ".join(dict.fromkeys(f"{own.name} ({own.count:,})" for own in groupings))
    narrowest = groupings[-1]
    counts = " within ".join(f"{own.count:,}" for own in reversed(groupings))
    names = [readable(str(narrowest.label(at))) for at in range(min(narrowest.count, 3))]
    return f"{counts} ({', '.join(names if narrowest.count <= 3 else [*names, '…'])})"
