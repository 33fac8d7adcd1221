"""Verify a rounding of a stored matrix, with the verdict that it has in memory."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from drcli.arrays import Array, Stored, Values
from drcli.binding.job import Progress
from drcli.binding.rounding import WORST_KEPT
from drcli.binding.streaming import Panel
from drcli.cluster import World
from drcli.formats import convert
from drcli.formats.stored import StoredArray
from drcli.formats.stored_sparse import StoredSparse
from drcli.rounding import CheckResult, Violation, allowed
from drcli.rounding.aligning import align
from drcli.rounding.entries import as_edges, entries_of, real_values
from drcli.rounding.kept_sums import Kind
from drcli.rounding.step import error_in_units
from drcli.streaming.dense import DenseStream
from drcli.streaming.sparse import SparseStream
from drcli.streaming.stream import Settings, Stream, Window, as_slice

# Gives a window's panel, and the rounded value of each of its entries.
Pairer = Callable[[Window], tuple[Panel, Array]]
_ROWS, _COLUMNS, _TOTAL = range(3)  # of the library


class _Suspect(NamedTuple):
    size: float
    entry: Violation | None
    side: int = _TOTAL
    line: int = 0
    barred: int = 0


class _Findings:
    """How many violations there are, and the worst few. Any thread may add to them."""

    def __init__(self) -> None:
        self.count, self.largest = 0, [0.0, 0.0, 0.0]
        self.suspects: list[_Suspect] = []
        self._lock = threading.Lock()

    def add(self, count: int, suspects: Sequence[_Suspect]) -> None:
        with self._lock:
            self.count += count
            self.suspects = sorted([*self.suspects, *suspects], key=_rank)[:WORST_KEPT]

    def share(self, world: World) -> None:
        """Give every rank what all have found."""
        found = world.gather_all((self.count, self.suspects, self.largest))
        self.count, self.suspects = 0, []
        for count, suspects, largest in found:
            self.add(count, suspects)
            self.largest = list(map(max, self.largest, largest))

    def add_sums(self, side: int, first: int, errors: Array, barred: Array) -> None:
        self.largest[side] = max(self.largest[side], float(np.abs(errors).max(initial=0)))
        count, worst = allowed.worst_lines(errors, barred)
        self.add(
            count, [_Suspect(abs(errors[at]), None, side, first + at, barred[at]) for at in worst]
        )


def _rank(suspect: _Suspect) -> tuple[Any, ...]:
    """The largest first. Ties go by place, so that the threads' order does not show."""
    place = suspect.entry.index if suspect.entry else (suspect.side, suspect.line)
    return -suspect.size, not suspect.entry, place


class StreamedChecker:
    """Like Checker."""

    def __init__(
        self, values: StoredArray | StoredSparse, settings: Settings, progress: Progress | None
    ) -> None:
        self._step = settings.step
        # A rounded copy is mostly stored as its input is, and takes as much to unpack.
        settings = replace(settings, reserve=settings.reserve + values.working_bytes)
        self._stream: Stream = (
            DenseStream(values, settings)
            if isinstance(values, StoredArray)
            else SparseStream(values, settings, checked=True)
        )
        self._stream.survey(progress)

    def check(self, rounded: Values, progress: Progress | None = None) -> CheckResult:
        """`rounded` has the input's shape, and may be of any kind, stored or not."""
        stream, findings = self._stream, _Findings()
        survey, unpacking = stream.problem.survey, getattr(rounded, "working_bytes", 0)
        if unpacking or not isinstance(rounded, Stored):
            stream.fit_workers(stream.workers, unpacking, stream.worker_bytes)
        pair, windows = (
            _pair_dense(stream, rounded)
            if isinstance(stream, DenseStream)
            else _pair_sparse(stream, rounded)
        )

        def compare(_: int, window: Window) -> tuple[Array, Array]:
            panel, results = pair(window)
            rows, cols, found = stream.problem.compare(panel, results)
            worst = [self._bad_entry(panel, results, *entry) for entry in found.worst_entries]
            findings.add(found.bad_entries, worst)
            return rows, cols

        def add(side: int, first: int, errors: Array, flags: Array) -> None:
            findings.add_sums(side, first, errors, allowed.barred(flags, survey.pins_hold))

        def close(cols: range, errors: Array, is_own: bool) -> None:
            if is_own:
                add(_COLUMNS, cols.start, errors, stream.flags[as_slice(cols)])

        rows = stream.sweep(compare, windows, np.dtype(float), close, progress)
        findings.share(stream.world)
        add(_ROWS, 0, rows, stream.problem.row_flags())
        add(_TOTAL, 0, np.array([rows.sum()]), np.array([survey.total_flags]))
        violations = self._describe(findings.suspects, pair, windows)
        row, col, total = (error_in_units(error, self._step) for error in findings.largest)
        lines = (col, row) if stream.turned else (row, col)
        return CheckResult(findings.count, violations, *lines, total)

    def _bad_entry(self, panel: Panel, results: Array, row: int, col: int, size: float) -> _Suspect:
        entry, index = panel.values[row, col], self._stream.input_place(panel, row, col)
        both = entry.item(), results[row, col].item()
        return _Suspect(size, Violation("entry", index, *both, allowed.of_entry(entry, self._step)))

    def _describe(
        self, suspects: Sequence[_Suspect], pair: Pairer, windows: Sequence[Window]
    ) -> tuple[Violation, ...]:
        """A sum's two values take another pass, which only a wrong rounding pays for."""
        sums = [suspect for suspect in suspects if not suspect.entry]

        def add_up(_: int, window: Window) -> Array:
            panel, results = pair(window)
            with np.errstate(all="ignore"):
                return np.array(
                    [
                        [
                            _members(panel, part, own).sum(dtype=float)
                            for part in (panel.values, results)
                        ]
                        for own in sums
                    ]
                )

        totals = np.zeros((len(sums), 2))
        for part in self._stream.each(add_up, windows if sums else [], None):
            totals += part
        self._stream.world.add_up(totals)
        found = iter(totals.tolist())
        return tuple(own.entry or self._bad_sum(own, *next(found)) for own in suspects)

    def _bad_sum(self, suspect: _Suspect, original: float, rounded: float) -> Violation:
        kinds: Sequence[Kind] = ("column", "row") if self._stream.turned else ("row", "column")
        kind: Kind = "total" if suspect.side == _TOTAL else kinds[suspect.side]
        index = () if suspect.side == _TOTAL else (suspect.line,)
        right = allowed.of_sum(original, int(suspect.barred), self._step)
        return Violation(kind, index, original, rounded, right)


def _members(panel: Panel, values: Array, suspect: _Suspect) -> Array:
    if suspect.side == _TOTAL:
        return values
    lines = (panel.rows, panel.cols)[suspect.side]
    own = [suspect.line - lines.start] * (suspect.line in lines)
    if panel.lines:
        return values.compress(np.isin(panel.lines[suspect.side], own), axis=1)
    return values.take(np.array(own, int), suspect.side)


def _pair_dense(stream: DenseStream, rounded: Values) -> tuple[Pairer, Sequence[Window]]:
    if isinstance(rounded, StoredArray):
        stored = stream.oriented(rounded)

        def pair_stored(window: Window) -> tuple[Panel, Array]:
            return stream.read(window), stream.read_block("rounded", stored, window)

        return pair_stored, stream.windows
    held: Any = convert.storable(convert.loaded(rounded))
    held = held.reshape((1, *stream.input_shape)[-2:])
    held = held.T if stream.turned else held
    held = held if convert.is_dense(held) else held.tocsc()

    def pair(window: Window) -> tuple[Panel, Array]:
        return stream.read(window), real_values(convert.to_dense(held[window.block]))

    return pair, stream.windows


def _pair_sparse(stream: Any, rounded: Any) -> tuple[Pairer, Sequence[Window]]:
    """Each line of the stored matrix is paired with a row of `copy`."""
    lines: Callable[[range], Values]
    if isinstance(rounded, StoredSparse):
        stored = stream.by_columns(rounded)
        lines, pointers = stored.lines, stored.indptr
    else:
        copy: Any = convert.storable(rounded)
        copy = copy if stream.turned else copy.T
        if convert.is_dense(copy):
            pointers = np.arange(stream.cols + 1) * stream.rows
        else:
            copy = copy.tocsr()
            pointers = copy.indptr

        def lines(span: range) -> Values:
            return copy[as_slice(span)]

    def pair(window: Window) -> tuple[Panel, Array]:
        entries, results = align(entries_of(stream.matrix.lines(window.cols)), lines(window.cols))
        edges = as_edges(entries)
        places = np.asarray(edges.coords[1], np.int32), np.asarray(edges.coords[0], np.int32)
        return Panel(entries.values, places, window.rows, window.cols), results

    return pair, stream.cut((stream.matrix.indptr + pointers) // 2)
