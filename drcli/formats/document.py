"""What a reader returns: the chosen matrices, and a way to write their file again."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from typing import BinaryIO

from drcli.arrays import Values
from drcli.tensor import Tensor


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
    # From new values for `tensors`, what another format is to hold. None if just those.
    published: Callable[[Sequence[Values]], Sequence[Tensor]] | None = None
    # The reverse: from a copy's values, those for `tensors`, and a line for each fault in the rest.
    restored: Callable[[Sequence[Values]], tuple[Sequence[Values], Sequence[str]]] | None = None

    @cached_property
    def shown(self) -> Sequence[Tensor]:
        """The input as another format would hold it."""
        return self.with_values([tensor.values for tensor in self.tensors])

    def with_values(self, values: Sequence[Values]) -> Sequence[Tensor]:
        if self.published:
            return self.published(values)
        return [replace(old, values=new) for old, new in zip(self.tensors, values, strict=True)]
