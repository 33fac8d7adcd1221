"""What a reader returns: the chosen matrices, and a way to write their file again."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import BinaryIO

from drcli.arrays import Values
from drcli.tensor import Tensor


@dataclass(frozen=True)
class Selection:
    """Which part of a file is the data: `FILE::KEY`, `--index`, `--columns` and `--totals`."""

    key: str | None = None
    index: str | None = None
    columns: str | None = None
    totals: str | None = None
    # For tables: lists of columns that other options take from this file, and so are no data.
    reserved: tuple[str, ...] = ()
    units: bool = False  # a table with about one line for each first label is a list, not a graph
    stored: bool = False  # leave the values on disk, where the format allows: see stored.py


@dataclass(frozen=True)
class Replacement:
    """New values for a document's matrices: in their order, of their kind and structure."""

    values: Sequence[Values]
    step: Fraction  # every value is a multiple of it, which lets text and totals be exact
    only: bool = False  # `--only`: leave out all but the labels and these values


@dataclass(frozen=True)
class Document:
    name: str  # as messages show it
    format: str
    tensors: Sequence[Tensor]
    # For the summary: what was taken as data, and anything else that the user should know.
    notes: Sequence[str] = field(default_factory=list)
    # Writes the whole file afresh in its own format, and returns notes for the summary. None for a
    # format that holds nothing besides its matrix.
    rewrite: Callable[[Replacement, BinaryIO], Sequence[str]] | None = None
    main_key: str | None = None  # the matrix that is read when no key is given, if there is one
    rewriting_bytes: int = 0  # of memory, for what `rewrite` copies
