"""Groups, totals and numbers to sample: the options, and what the files that they name say."""

import os
from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np
from typer import Option

from drcli.arrays import Array
from drcli.cli import describe
from drcli.errors import InputError
from drcli.formats.document import Document, Selection
from drcli.formats.source import STANDARD_STREAM, Location
from drcli.formats.wanted import Wanted
from drcli.labels import readable
from drcli.rounding.groups import NOUNS, Level, levels_of
from drcli.tensor import Tensor

SUMS_PANEL, DRAWS_PANEL, SAMPLE_PANEL = "Groups and totals", "Draws", "How many to sample"
_GROUPS = ("row_groups", "col_groups")
_AXES = {
    "row_totals": 0,
    "per_row": 0,
    "max_per_row": 0,
    "col_totals": 1,
    "per_col": 1,
    "max_per_col": 1,
}


def _option(name: str, metavar: str | None, text: str, panel: str) -> Any:
    return Option(name, metavar=metavar, help=text, rich_help_panel=panel)


RowGroups = Annotated[
    str | None,
    _option(
        "--row-groups",
        "FILE",
        "Keep subtotals too. A line for each row: its label, if it has one, and its groups, "
        "widest first. FILE::COLUMN takes them from a table or from AnnData.",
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
    _option("--at-most", None, "Leave alone the lines that are below their total.", SUMS_PANEL),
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

Count = Annotated[int | None, _option("--count", "M", "Exactly M entries in all.", SAMPLE_PANEL)]
PerRow = Annotated[
    str | None,
    _option(
        "--per-row",
        "K",
        "Exactly K in each row: a number, or a file with one for each.",
        SAMPLE_PANEL,
    ),
]
PerCol = Annotated[str | None, _option("--per-col", "K", "Exactly K in each column.", SAMPLE_PANEL)]
PerGroup = Annotated[
    str | None, _option("--per-group", "K", "Exactly K in each group.", SAMPLE_PANEL)
]
MaxPerRow = Annotated[
    str | None, _option("--max-per-row", "K", "At most K in a row.", SAMPLE_PANEL)
]
MaxPerCol = Annotated[
    str | None, _option("--max-per-col", "K", "At most K in a column.", SAMPLE_PANEL)
]
MaxPerGroup = Annotated[
    str | None,
    _option(
        "--max-per-group",
        "K",
        "At most K in a group. With --per-row, that is within each row for column groups, "
        "and likewise with --per-col.",
        SAMPLE_PANEL,
    ),
]
Repeats = Annotated[
    bool, _option("--repeats", None, "Let a heavy entry count more than once.", SAMPLE_PANEL)
]


def _flag(keyword: str) -> str:
    return "--" + keyword.replace("_", "-")


def draw_numbers(draws: int | None, first_draw: int) -> range:
    if draws is not None and not 1 <= draws < 2**62:
        raise InputError(f"--draws {draws}: give a number from 1 to 2^62-1")
    if not 0 <= first_draw < 2**62:
        raise InputError(f"--first-draw {first_draw}: give a number from 0 to 2^62-1")
    return range(first_draw, first_draw + (draws or 1))


@dataclass
class Constraints:
    """Options by their keywords, each a number or a file. Make it before reading anything."""

    input: Location
    given: dict[str, float | Location]
    at_most: bool
    notes: list[str] = field(default_factory=list)
    summary: dict[str, str] = field(default_factory=dict)
    # By a matrix's key, once `keywords` has seen it: its narrowest groups of rows and of columns.
    group_counts: dict[str | None, tuple[int, int]] = field(default_factory=dict)

    @staticmethod
    def parse(input: Location, at_most: bool = False, **texts: str | None) -> "Constraints":
        given = {name: _parse(name, text) for name, text in texts.items() if text is not None}
        constraints = Constraints(input, given, at_most)
        if at_most and not constraints.has_totals:
            raise InputError(
                "--at-most needs --row-totals or --col-totals; add one, or leave it out"
            )
        if [location.file for location in constraints.inputs].count(STANDARD_STREAM) > 1:
            raise InputError("only one file can be standard input; use <(...) for the others")
        return constraints

    @property
    def has_totals(self) -> bool:
        return "row_totals" in self.given or "col_totals" in self.given

    @property
    def inputs(self) -> list[Location]:
        return [self.input, *(file for file in self.given.values() if isinstance(file, Location))]

    def selection(
        self, index: str | None, columns: str | None, totals: str | None, *, sample: bool = False
    ) -> Selection:
        reserved = tuple(
            file.key for file in self.inputs[1:] if file.key and file.is_same_file(self.input)
        )
        units = sample and not self.given.keys() & {*_AXES, "col_groups"}
        return Selection(None, index, columns, totals, reserved=reserved, units=units)

    def keywords(self, document: Document, matrix: Tensor) -> dict[str, Any]:
        """For the rounding package, with the files read and lined up with `matrix`."""
        found: dict[str, Any] = {"at_most": True} if self.at_most else {}
        narrowest: list[Level] = []
        counts = [0, 0]
        for axis, name in enumerate(_GROUPS):
            groups = self._groups(matrix, axis)
            if groups is not None:
                with describe.errors_located(document, matrix):
                    levels = levels_of(groups, len(groups), axis)
                found[name] = groups
                narrowest.append(levels[-1])
                counts[axis] = len(levels[-1].labels)
                self.summary[f"{NOUNS[axis]} groups"] = _show_levels(levels)
        self.group_counts[matrix.key] = (counts[0], counts[1])
        for name, given in self.given.items():
            if name in _AXES and isinstance(given, Location):
                found[name] = self._read(given, _lines(matrix, _AXES[name], numbers=True), matrix)
            elif name not in _GROUPS and isinstance(given, Location) and narrowest:
                labels = list(dict.fromkeys(label for level in narrowest for label in level.labels))
                wanted = Wanted("group", len(labels), [str(label) for label in labels], True)
                found[name] = dict(zip(labels, self._read(given, wanted, matrix), strict=True))
            elif name not in _GROUPS:
                found[name] = given
        return found

    def rows(self) -> list[tuple[str, str]]:
        """For the summary."""
        rows = list(self.summary.items())
        for name, given in self.given.items():
            if name not in _GROUPS:
                shown = (
                    f"as in {_show_file(given)}"
                    if isinstance(given, Location)
                    else f"{given:,.15g}"
                )
                title = name.replace("_", " ").replace("col", "column")
                rows.append((title, "at most " * self.at_most + shown))
        return rows + [("note", note) for note in dict.fromkeys(self.notes)]

    def _groups(self, matrix: Tensor, axis: int) -> Array | None:
        """Those of a file, and those that a table's subtotal lines enclose."""
        given, levels = self.given.get(_GROUPS[axis]), []
        wanted = _lines(matrix, axis, numbers=False)
        if isinstance(given, Location):
            levels.append(self._read(given, wanted, matrix))
        own = [g.codes for g in matrix.groupings if g.axis == axis and g.codes is not None]
        # A number per group is meant for the groups that the user named, if any.
        counted = {"per_group", "max_per_group"} & self.given.keys()
        if own and not (counted and self.given.keys() & _GROUPS):
            levels += [_named_blocks(codes, wanted)[:, None] for codes in own]
        if len(levels) < 2:
            return levels[0] if levels else None
        return np.hstack([level.astype(object) for level in levels])

    def _read(self, file: Location, wanted: Wanted, matrix: Tensor) -> Array:
        from drcli.formats.lists import read_list

        contents, notes = read_list(file, wanted, self.input, matrix)
        self.notes += notes
        return contents


def _parse(name: str, text: str) -> float | Location:
    location = Location.parse(text)
    if name not in _GROUPS:
        try:
            number = float(text)
        except ValueError:
            if location.file != STANDARD_STREAM and not os.path.exists(location.file):
                raise InputError(
                    f"{_flag(name)} {text}: give a number, or a file that exists"
                ) from None
        else:
            if not 0 <= number < np.inf:
                raise InputError(f"{_flag(name)} {text}: give a finite number, 0 or more")
            return number
    location.require()
    return location


def _lines(matrix: Tensor, axis: int, *, numbers: bool) -> Wanted:
    shape = matrix.values.shape
    if len(shape) < 2:  # one row, whose entries either kind of groups is for
        length = 1 if numbers and axis == 0 else max(shape, default=1)
        return Wanted("value", length, None, numbers)
    labels = matrix.labels[axis]
    return Wanted(NOUNS[axis], shape[axis], labels, numbers, axis, matrix.axes[axis])


def _named_blocks(codes: Array, lines: Wanted) -> Array:
    """Name each block by its first and last line."""
    firsts = np.unique(codes, return_index=True)[1]
    lasts = len(codes) - 1 - np.unique(codes[::-1], return_index=True)[1]

    def label(line: int) -> str:
        return str(line + 1) if lines.labels is None else readable(lines.labels[line])

    names = [
        f"{label(a)} to {label(b)}" for a, b in zip(firsts.tolist(), lasts.tolist(), strict=True)
    ]
    if len(set(names)) < len(names):
        names = [f"{name} (block {number})" for number, name in enumerate(names, 1)]
    return np.asarray(np.array(names, object)[np.unique_inverse(codes).inverse_indices])


def _show_file(location: Location) -> str:
    return f"{location.name}::{location.key}" if location.key else location.name


def _show_levels(levels: list[Level]) -> str:
    counts = " within ".join(f"{len(level.labels):,}" for level in reversed(levels))
    names = [readable(str(label)) for label in levels[-1].labels[:4]]
    return f"{counts} ({', '.join(names[:3])}{', …' * (len(names) > 3)})"
