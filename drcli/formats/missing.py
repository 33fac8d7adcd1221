"""Cells that a file marks as missing count as 0, and are NaN in any other format."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from drcli.arrays import Array, Stored, Values
from drcli.formats import convert
from drcli.formats.document import Document
from drcli.formats.stored import Block, any_entry, elementwise
from drcli.tensor import Tensor

BYTES_PER_ENTRY = 14  # when held whole: the mask, and the values once more as floats with NaN


class Missing:
    """The cells that are NaN in `values`, which may be on disk."""

    def __init__(self, values: Values) -> None:
        self.zeroed = elementwise(_nan_to_zero, convert.dtype_of(values), values)
        self._mask = elementwise(np.isnan, np.dtype(bool), values)

    @cached_property
    def mask(self) -> Array:
        return cast(Array, convert.loaded(self._mask))

    @cached_property
    def _has_any(self) -> bool:
        return any_entry(np.asarray, self._mask)

    def within(self, block: Block) -> Array:
        return np.asarray(self._mask[block])

    def as_zeros(self, values: Values) -> Values:
        """Of a copy, in place. Any other value in such a cell stays, for `check` to find."""

        def zeroed(block: Array, mask: Array) -> Array:
            own = block if block.flags.writeable else block.copy()
            np.copyto(own, np.zeros((), own.dtype), where=mask & np.isnan(own))
            return own

        return self._apply(zeroed, convert.dtype_of(values), values)

    def as_nan(self, values: Values) -> Values:
        if not self._has_any:
            return values
        dtype = np.result_type(convert.dtype_of(values), np.float32)

        def marked(block: Array, mask: Array) -> Array:
            floats = np.array(block, dtype)
            floats[mask] = np.nan
            return floats

        return self._apply(marked, dtype, values)

    def _apply(
        self, function: Callable[..., Array], dtype: np.dtype[Any], values: Values
    ) -> Values:
        values = values if convert.is_dense(values) else convert.to_dense(convert.loaded(values))
        mask = self._mask if isinstance(values, Stored) else self.mask
        return elementwise(function, dtype, values, mask)


def _nan_to_zero(block: Array) -> Array:
    return np.where(np.isnan(block), block.dtype.type(0), block)


def without_missing(document: Document, missing: Sequence[Missing | None]) -> Document:
    """`missing` has an item for each of the document's tensors."""

    def zeroed(values: Sequence[Values]) -> list[Values]:
        pairs = zip(missing, values, strict=True)
        return [cells.as_zeros(own) if cells else own for cells, own in pairs]

    def published(values: Sequence[Values]) -> list[Tensor]:
        pairs = zip(missing, values, strict=True)
        return list(
            document.with_values([cells.as_nan(own) if cells else own for cells, own in pairs])
        )

    pairs = zip(missing, document.tensors, strict=True)
    tensors = [replace(own, values=cells.zeroed) if cells else own for cells, own in pairs]
    return replace(
        document, tensors=tensors, published=published, restored=lambda copy: (zeroed(copy), [])
    )
