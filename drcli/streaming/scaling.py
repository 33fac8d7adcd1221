"""Totals for the rows alone, or the columns alone: one pass finds each line's factor.

In memory such a fit is one sweep too, so both give the same values to the last bit.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from drcli.arrays import Array, SparseArray, Values
from drcli.binding.job import Progress
from drcli.errors import CannotStreamError, EntryError
from drcli.formats.stored import BLOCK_BYTES, Block, StoredArray, block_shape, blocks_of, within
from drcli.formats.stored_sparse import REFORMATTING_BYTES, StoredSparse, spans_of
from drcli.rounding import Constraints
from drcli.rounding.entries import Entries, entries_of
from drcli.rounding.scaling import fit_totals
from drcli.rounding.scaling.bounds import bounds_of, line_sums, weights_of
from drcli.rounding.survey import tolerance_for
from drcli.streaming.memory import fitting_workers, usable_memory
from drcli.streaming.stream import StreamSettings, as_slice, share_of

_FLOAT64 = np.dtype(np.float64)
_SPAN_ENTRIES = 2**18
_DENSE_ENTRY_BYTES, _SPARSE_ENTRY_BYTES, _LINE_BYTES = 18, 48, 130
_ONE_SWEEP_RANGE = 1e40  # of sums and factors
_LEAST_TOLERANCE = 4e-15  # over the largest total: the fit itself then asks for no more


class Scaled(NamedTuple):
    values: Any  # stored, as the input is
    scaled_up: int


def scale(
    values: Any,
    settings: StreamSettings,
    constraints: Constraints,
    progress: Progress | None = None,
) -> Scaled:
    row_totals, col_totals = constraints.row_totals, constraints.col_totals
    at_most = constraints.at_most
    if row_totals is None and col_totals is None:
        return Scaled(values, 0)
    if values.ndim != 2:
        raise CannotStreamError("totals for a vector are not streamed")
    axis, totals = (0, row_totals) if col_totals is None else (1, col_totals)
    found = _add_lines(values, axis, settings, progress)
    # A matrix with one entry on each line has the same faults as this one, and the same factors.
    sums = entries_of(np.expand_dims(found, 1 - axis))
    if not np.isfinite(found).all():
        raise CannotStreamError("its sums are too large")
    scaled_up = fit_totals(sums, settings.step, row_totals, col_totals, at_most, 1).scaled_up
    targets = bounds_of(line_sums(sums, axis, "targets", totals, "totals"))
    factors = np.divide(targets, found, out=np.ones(len(found)), where=found > 0)
    factors = np.minimum(factors, 1) if at_most else factors
    sizes = np.concatenate([found, factors])
    if ((sizes > _ONE_SWEEP_RANGE) | ((sizes > 0) & (sizes < 1 / _ONE_SWEEP_RANGE))).any():
        raise CannotStreamError("its sums span too many orders of magnitude")
    largest = float((found * factors).max() / settings.step)
    if tolerance_for(_FLOAT64, settings.tolerance) < _LEAST_TOLERANCE * largest:
        raise CannotStreamError("its totals need a wider --tolerance to be streamed")
    kind = _ScaledArray if values.is_dense else _ScaledSparse
    return Scaled(kind(values, axis, factors), scaled_up)


def _add_lines(
    values: Any, axis: int, settings: StreamSettings, progress: Progress | None
) -> Array:
    count, length = values.shape[axis], values.shape[1 - axis]
    fixed = values.working_bytes + _LINE_BYTES * count
    entry_bytes = _DENSE_ENTRY_BYTES if values.is_dense else _SPARSE_ENTRY_BYTES
    fitting_workers(1, fixed, entry_bytes * max(_SPAN_ENTRIES, length))
    own, found = share_of(count, settings.world), np.zeros(count)
    if values.is_dense:
        spans, read = _dense_spans(values, axis, own)
    else:
        spans, read = _sparse_spans(values, axis, own, fixed)
    for span in spans:
        try:
            entries = entries_of(read(span))
            found[_lines_of(entries, axis, span)] = weights_of(entries, settings.threads).sums(axis)
        except EntryError as error:
            index = list(error.index)
            index[axis] += span.start
            raise EntryError(tuple(index), error.problem) from None
        if progress:
            progress((span.stop - own.start) / len(own))
    settings.world.add_up(found)
    return found


def _lines_of(entries: Entries, axis: int, span: range) -> "slice | Array":
    return span.start + entries.line_numbers[axis] if entries.line_numbers else as_slice(span)


Spans = tuple[Iterator[range], Callable[[range], Values]]


def _dense_spans(values: StoredArray, axis: int, own: range) -> Spans:
    lines = max(_SPAN_ENTRIES // values.shape[1 - axis], 1)
    if values.fortran_order != axis:  # it is read across its order, so more lines make longer runs
        lines = max(
            lines, min(usable_memory() // 2, 16 * BLOCK_BYTES) // (16 * values.shape[1 - axis])
        )

    def read(span: range) -> Values:
        return values[(slice(None),) * axis + (as_slice(span),)]

    return (own[first : first + lines] for first in range(0, len(own), lines)), read


def _sparse_spans(values: StoredSparse, axis: int, own: range, fixed: int) -> Spans:
    if values.format != ("csr", "csc")[axis]:
        values = values.reformatted(
            max((usable_memory() - fixed) // REFORMATTING_BYTES, _SPAN_ENTRIES)
        )

    def read(span: range) -> Values:
        return values.major_slice(span).T if axis else values.major_slice(span)

    return spans_of(values.indptr, _SPAN_ENTRIES, own), read


class _ScaledArray(StoredArray):
    def __init__(self, base: StoredArray, axis: int, factors: Array) -> None:
        super().__init__(base.shape, _FLOAT64, base.name)
        self._base, self._axis, self._factors = base, axis, factors
        self.fortran_order, self.working_bytes = base.fortran_order, base.working_bytes

    def fill(self, block: Block, out: Array) -> None:
        # In pieces, since the base's own type needs room beside `out`.
        file_order = slice(None, None, -1 if self.fortran_order else 1)
        shape = out.shape[file_order]
        for piece in blocks_of(shape, block_shape(shape, None, 64)):
            self._base.read(within(block, piece[file_order]), out[piece[file_order]])
        out *= np.expand_dims(self._factors[block[self._axis]], 1 - self._axis)

    def expect(self, block: Block) -> None:
        self._base.expect(block)


class _ScaledSparse(StoredSparse):
    def __init__(self, base: StoredSparse, axis: int, factors: Array) -> None:
        super().__init__(base.format, base.shape, (base.data, base.indices, base.indptr), base.name)
        self.dtype, self._factors = _FLOAT64, factors
        self._is_by_line = base.format == ("csr", "csc")[axis]

    def major_slice(self, span: range) -> SparseArray:
        lines = super().major_slice(span)
        lines.sum_duplicates()
        if self._is_by_line:
            factors = np.repeat(self._factors[as_slice(span)], np.diff(lines.indptr))
        else:
            factors = self._factors.take(lines.indices)
        lines.data = np.multiply(factors, lines.data, out=factors)
        return lines
