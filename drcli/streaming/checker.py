"""Verify a rounding of a stored matrix, with the verdict that it has in memory."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from drcli.arrays import Array, Stored, Values
from drcli.binding.job import Progress
from drcli.binding.streaming import Panel
from drcli.formats import convert
from drcli.formats.stored import StoredArray
from drcli.formats.stored_sparse import StoredSparse
from drcli.rounding import CheckResult, Violation, allowed
from drcli.rounding.aligning import align
from drcli.rounding.entries import as_coordinates, entries_of, real_values
from drcli.rounding.findings import Findings, Suspect, ViolationKind
from drcli.streaming.dense import DenseStream
from drcli.streaming.problem import StreamedProblem
from drcli.streaming.stream import Window, as_slice

# Gives a window's panel, and the rounded value of each of its entries.
Pairer = Callable[[Window], tuple[Panel, Array]]


class StreamedChecker:
    """Like Checker."""

    def __init__(self, problem: StreamedProblem) -> None:
        self._stream, self._step = problem.stream, problem.settings.step
        # What the library's rows and columns are in the input.
        self._kinds: Sequence[ViolationKind] = ("row", "column")
        if self._stream.transposed:
            self._kinds = self._kinds[::-1]

    def check(self, rounded: Values, progress: Progress | None = None) -> CheckResult:
        """`rounded` has the input's shape, and may be of any kind, stored or not."""
        stream, own = self._stream, Findings()
        survey, decompressing = stream.problem.survey, getattr(rounded, "working_bytes", 0)
        if decompressing or not isinstance(rounded, Stored):
            stream.fit_workers(stream.workers, decompressing, stream.worker_bytes)
        if isinstance(stream, DenseStream):
            pair, windows = _pair_dense(stream, rounded)
        else:
            pair, windows = _pair_sparse(stream, rounded)

        def compare(_: int, window: Window) -> tuple[Array, Array]:
            panel, results = pair(window)
            rows, cols, found = stream.problem.compare(panel, results)
            worst = [
                (error, self._wrong_entry(panel, results, row, col))
                for row, col, error in found.worst_entries
            ]
            own.add_entries(found.bad_entries, worst)
            return rows, cols

        def barred(flags: Array) -> Array:
            return allowed.barred(flags, survey.pins_hold)

        def close(cols: range, errors: Array, is_own: bool) -> None:
            if is_own:
                flags = stream.flags[as_slice(cols)]
                own.add_sums(self._kinds[1], errors, barred(flags), first=cols.start)

        rows = stream.sweep(compare, windows, np.dtype(float), close, progress)
        findings = Findings()
        for found in stream.world.gather_all(own):
            findings.merge(found)
        findings.add_sums(self._kinds[0], rows, barred(stream.problem.row_flags()))
        findings.add_sums("total", np.array([rows.sum()]), barred(np.array([survey.total_flags])))
        violations = self._wrong_sums(findings.suspects, pair, windows)
        return findings.result(self._step, violations)

    def _wrong_entry(self, panel: Panel, results: Array, row: int, col: int) -> Violation:
        entry, index = panel.values[row, col], self._stream.input_place(panel, row, col)
        right = allowed.of_entry(entry, self._step)
        return Violation("entry", index, entry.item(), results[row, col].item(), right)

    def _wrong_sums(
        self, suspects: Sequence[Suspect], pair: Pairer, windows: Sequence[Window]
    ) -> dict[Suspect, Violation]:
        """A sum's two values take another pass, which only a wrong rounding pays for."""

        def add_up(_: int, window: Window) -> Array:
            panel, results = pair(window)
            with np.errstate(all="ignore"):
                sums = [
                    self._members(panel, values, suspect).sum(dtype=float)
                    for suspect in suspects
                    for values in (panel.values, results)
                ]
            return np.reshape(sums, (-1, 2))

        totals = np.zeros((len(suspects), 2))
        for part in self._stream.each(add_up, windows if suspects else [], None):
            totals += part
        self._stream.world.add_up(totals)
        violations = {}
        for suspect, (original, rounded) in zip(suspects, totals.tolist(), strict=True):
            index = () if suspect.kind == "total" else (suspect.number,)
            right = allowed.of_sum(original, suspect.barred, self._step)
            violations[suspect] = Violation(suspect.kind, index, original, rounded, right)
        return violations

    def _members(self, panel: Panel, values: Array, suspect: Suspect) -> Array:
        if suspect.kind == "total":
            return values
        side = self._kinds.index(suspect.kind)
        held = (panel.rows, panel.cols)[side]
        own = [suspect.number - held.start] if suspect.number in held else []
        if panel.lines:
            return values.compress(np.isin(panel.lines[side], own), axis=1)
        return values.take(np.array(own, int), side)


def _pair_dense(stream: DenseStream, rounded: Values) -> tuple[Pairer, Sequence[Window]]:
    if isinstance(rounded, StoredArray):
        stored = stream.oriented(rounded)

        def pair_stored(window: Window) -> tuple[Panel, Array]:
            return stream.read(window), stream.read_block("rounded", stored, window)

        return pair_stored, stream.windows
    held: Any = convert.storable(convert.loaded(rounded))
    held = held.reshape((1, *stream.input_shape)[-2:])
    held = held.T if stream.transposed else held
    held = held if convert.is_dense(held) else held.tocsc()

    def pair(window: Window) -> tuple[Panel, Array]:
        return stream.read(window), real_values(convert.to_dense(held[window.block]))

    return pair, stream.windows


def _pair_sparse(stream: Any, rounded: Any) -> tuple[Pairer, Sequence[Window]]:
    """`rounded` is read by the same lines as the stored matrix, and aligned with them."""
    lines: Callable[[range], Values]
    if isinstance(rounded, StoredSparse):
        stored = stream.by_columns(rounded)
        lines, pointers = stored.major_slice, stored.indptr
    else:
        copy: Any = convert.storable(rounded)
        copy = copy if stream.transposed else copy.T
        if convert.is_dense(copy):
            pointers = np.arange(stream.cols + 1) * stream.rows
        else:
            copy = copy.tocsr()
            pointers = copy.indptr

        def lines(span: range) -> Values:
            return copy[as_slice(span)]

    def pair(window: Window) -> tuple[Panel, Array]:
        entries, results = align(
            entries_of(stream.matrix.major_slice(window.cols)), lines(window.cols)
        )
        edges = as_coordinates(entries)
        places = np.asarray(edges.coords[1], np.int32), np.asarray(edges.coords[0], np.int32)
        return Panel(entries.values, places, window.rows, window.cols), results

    return pair, stream.cut((stream.matrix.indptr + pointers) // 2)
