"""Which part of an input is the data, and what the job will do with it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from numbers import Real
from typing import Literal


@dataclass(frozen=True)
class Selection:
    """`FILE::KEY` and the table options as they were typed, and what a reader needs of the job."""

    key: str | None = None
    index: str | None = None
    columns: str | None = None
    totals: str | None = None
    keep: str | None = None
    header: str | None = None
    rows: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    count_by: str | None = None
    with_totals: bool = False
    # Lists of columns that other options take from this table, and which are no data.
    reserved: tuple[str, ...] = ()
    # For a sample: "pairs" if it has numbers for rows or columns, so that a long table is no list.
    sample: Literal["units", "pairs"] | None = None
    auxiliary: bool = False  # a list of units is balanced or spread by its own columns
    equal: bool = False  # a list of units needs no weights
    stored: bool = False  # leave the values on disk, where the format allows
    step: Fraction = Fraction(1)
    keeps_sums: bool = True  # False for the methods that round each entry alone
    as_matrix: bool = False  # a long table's last label column names columns, and the others rows
    scaled: bool = False  # the data is fitted to totals or targets first
    scaled_alike: int | None = None  # the axis, if all its positions are scaled to one number
    only: bool = False  # nothing but the labels and the data will be written
    bare: bool = False  # the output is no table, and so holds no totals

    def for_totals(self, totals: Sequence[object], *, at_most: bool, targets: bool) -> "Selection":
        """`totals` are those of the rows and the columns: None, one number, or one for each."""
        sides = [side for side, own in enumerate(totals) if own is not None]
        is_plain = len(sides) == 1 and not at_most and not targets
        alike = sides[0] if is_plain and isinstance(totals[sides[0]], Real) else None
        return replace(self, scaled=bool(sides) or targets, scaled_alike=alike)
