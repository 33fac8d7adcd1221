"""A stored matrix as one rank sees it: its share, cut into windows that threads take in turn."""

import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple, TypeVar

import numpy as np

from drcli.arrays import Array
from drcli.binding.job import Progress
from drcli.binding.streaming import TALLY, Extremes, OpenProblem, Panel
from drcli.cluster import World
from drcli.errors import CannotStreamError
from drcli.formats.stored import StoredArray
from drcli.rounding.survey import EXACT_IN_DOUBLES, first_not_finite, not_finite
from drcli.streaming.memory import fitting_workers

Result = TypeVar("Result")
# Given some columns, their sums over all rows, and whether this rank is the one to count them.
ColumnCloser = Callable[[range, Array, bool], None]


@dataclass(frozen=True)
class StreamSettings:
    step: Fraction
    tolerance: float | None
    threads: int
    world: World
    plan: Mapping[str, int] | None = None  # for tests: see dr_plan
    reserve: int = 0  # bytes, for other matrices and for copying the rest of a file


class Window(NamedTuple):
    rows: range
    cols: range
    band: range = range(0)  # the columns that it completes together with its neighbours, if any
    sharers: range = range(0)  # the ranks among which those are split, if they are

    @property
    def block(self) -> tuple[slice, slice]:
        return as_slice(self.rows), as_slice(self.cols)


def as_slice(lines: range) -> slice:
    return slice(lines.start, lines.stop)


def share_of(count: int, world: World) -> range:
    """This rank's stretch of `count` things. If they are few, rank 0 has one."""
    return range(*(-(-count * rank // world.size) for rank in (world.rank, world.rank + 1)))


def owner_of(index: int, count: int, world: World) -> int:
    return index * world.size // count


class Stream(ABC):
    """After `survey`, the problem is ready to be rounded or compared with."""

    problem: OpenProblem
    flags: "Array | StoredArray"  # of the columns
    windows: Sequence[Window]
    workers: int
    worker_bytes: int

    def __init__(
        self, shape: tuple[int, ...], dtype: np.dtype[Any], transposed: bool, world: World
    ):
        self.input_shape, self.dtype, self.transposed, self.world = shape, dtype, transposed, world
        rows, cols = (1, *shape)[-2:]
        self.rows, self.cols = (cols, rows) if transposed else (rows, cols)
        self.survey_seconds = 0.0
        self._borrowed = threading.local()  # the arrays that each thread's window comes from
        self._buffers = threading.local()

    @abstractmethod
    def read(self, window: Window) -> Panel:
        """The panel may be overwritten by this thread's next read."""

    @abstractmethod
    def expect(self, window: Window) -> None:
        """Have the system fetch a window while the threads compute."""

    def share_flags(self) -> None:  # noqa: B027
        """Called once this rank has flagged its columns."""

    def fit_workers(self, threads: int, fixed: int, each: int) -> None:
        self.workers, self.worker_bytes = fitting_workers(threads, fixed, each), each

    def read_flagged(self, window: Window) -> Panel:
        panel = self.read(window)
        panel.col_flags = self.flags[as_slice(window.cols)]
        return panel

    def buffer(self, name: str, shape: Sequence[int], dtype: np.dtype[Any], order: Any) -> Array:
        """Room that this thread uses for one panel after another, since fresh pages are slow."""
        size = int(np.prod(shape)) * dtype.itemsize
        if len(getattr(self._buffers, name, ())) < max(size, 1):
            self.free_buffer(name)
            setattr(self._buffers, name, np.empty(max(size, 1), np.uint8))
        return np.ndarray(shape, dtype, getattr(self._buffers, name), order=order)

    def free_buffer(self, name: str) -> None:
        setattr(self._buffers, name, ())

    def confirm_later(self, source: StoredArray) -> None:
        """For work that `each` runs, which has borrowed from `source`."""
        self._borrowed.sources.append(source)

    def input_place(self, panel: Panel, row: int, col: int) -> tuple[int, int]:
        """The input's row and column for a place in the panel's values."""
        if panel.lines:
            row, col = int(panel.lines[0][col]), int(panel.lines[1][col])
        place = panel.rows.start + row, panel.cols.start + col
        return (place[1], place[0]) if self.transposed else place

    def each(
        self,
        work: Callable[[int, Window], Result],
        windows: Sequence[Window],
        progress: Progress | None,
        workers: int | None = None,
    ) -> Iterator[Result]:
        """`work` on each window and its number, on the threads. Results come in order."""
        workers = workers or self.workers

        def work_and_look_ahead(at: int) -> Result:
            if at + workers < len(windows):
                self.expect(windows[at + workers])
            self._borrowed.sources = []
            try:
                return work(at, windows[at])
            finally:
                for source in self._borrowed.sources:
                    source.confirm()

        pool, started = ThreadPoolExecutor(workers), deque[Future[Result]]()
        try:
            for at in range(len(windows)):
                ahead = range(at + len(started), min(at + 2 * workers, len(windows)))
                started.extend(pool.submit(work_and_look_ahead, number) for number in ahead)
                yield started.popleft().result()
                if progress:
                    progress((at + 1) / len(windows))
        finally:
            pool.shutdown(cancel_futures=True)

    def sweep(
        self,
        work: Callable[[int, Window], tuple[Array, Array]],
        windows: Sequence[Window],
        dtype: np.dtype[Any],
        close: ColumnCloser,
        progress: Progress | None,
    ) -> Array:
        """Add up what `work` finds for each window's rows and columns. Returns the rows' sums."""
        rows, band, shared = np.zeros(self.rows, dtype), None, []
        for at, (own_rows, own_cols) in enumerate(self.each(work, windows, progress)):
            window = windows[at]
            _add(rows[as_slice(window.rows)], own_rows)
            if len(window.rows) == self.rows:
                close(window.cols, own_cols, True)
                continue
            band = np.zeros(len(window.band), dtype) if band is None else band
            _add(band[window.cols.start - window.band.start :][: len(own_cols)], own_cols)
            if at + 1 < len(windows) and windows[at + 1].band == window.band:
                continue
            if window.sharers:
                shared.append((window, band))
            else:
                close(window.band, band, True)
            band = None
        self._close_shared(shared, close)
        for field in _fields(rows):
            total = field.copy()
            self.world.add_up(total)
            field[...] = total
        return rows

    def survey(self, progress: Progress | None) -> None:
        start = time.perf_counter()
        self._take_census(progress)
        found = self.problem.survey
        if self.dtype.kind != "f" and max(-found.least, found.most) >= EXACT_IN_DOUBLES:
            raise CannotStreamError("it has integers above 2^53")
        self.share_flags()
        if found.needs_snapping:
            self._take_census(progress)
        self.survey_seconds = time.perf_counter() - start

    def _take_census(self, progress: Progress | None) -> None:
        snapping = self.problem.survey.needs_snapping
        found, miss = [Extremes(0, 0, 0)], 0

        def tally(_: int, window: Window) -> tuple[Array, Array]:
            panel = self.read_flagged(window) if snapping else self.read(window)
            rows, cols, extremes = self.problem.census(panel)
            if not np.isfinite([*extremes, rows["distance"].sum()]).all():
                place = first_not_finite(panel.values)
                index = self.input_place(panel, *place)[2 - len(self.input_shape) :]
                raise not_finite(index, panel.values[place])
            found.append(extremes)
            return rows, cols

        def close(cols: range, tallies: Array, is_own: bool) -> None:
            nonlocal miss
            flags = self.flags[as_slice(cols)] if snapping else np.zeros(len(cols), np.uint8)
            own_miss = self.problem.close_columns(tallies, flags)
            if is_own:
                miss += own_miss
            self.flags[as_slice(cols)] = flags

        rows = self.sweep(tally, self.windows, TALLY, close, progress)
        extremes, misses = zip(*self.world.gather_all((_widest(found), miss)), strict=True)
        self.problem.conclude(rows, _widest(extremes), sum(misses))

    def _close_shared(self, shared: Sequence[tuple[Window, Array]], close: ColumnCloser) -> None:
        """Each rank that has a part of some columns learns the sums of the others' parts."""
        messages: dict[int, dict[range, Array]] = {}
        for window, sums in shared:
            for rank in window.sharers:
                messages.setdefault(rank, {})[window.band] = sums
        received = self.world.exchange(messages)
        for window, sums in shared:
            total = np.zeros_like(sums)
            for message in received.values():
                if window.band in message:
                    _add(total, message[window.band])
            close(window.band, total, self.world.rank == window.sharers.start)


def _fields(array: Array) -> list[Array]:
    return [array[name] for name in array.dtype.names] if array.dtype.names else [array]


def _add(sums: Array, more: Array) -> None:
    for field, own in zip(_fields(sums), _fields(more), strict=True):
        field += own


def _widest(found: Sequence[Extremes]) -> Extremes:
    least, most, floating = zip(*found, strict=True)
    return Extremes(min(least), max(most), sum(floating))
