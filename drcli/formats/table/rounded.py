"""Read the table that `drcli check` is to verify, in the light of its original.

Guessing its layout afresh would be unsafe: small rounded numbers look like totals and codes.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from drcli.arrays import Array, Coordinates
from drcli.binding.table import Kind
from drcli.formats.document import Document, Selection
from drcli.formats.source import Source
from drcli.formats.table.evidence import NOISE
from drcli.formats.table.frame import Frame
from drcli.formats.table.grid import Grid, block, shown
from drcli.formats.table.layout import Layout, find_layout, with_key_as_column
from drcli.formats.table.opening import open_grid
from drcli.formats.table.selection import NONE, join_list
from drcli.formats.table.validation import require_numbers
from drcli.formats.table.writing import LONG_HEADER, Extract, layout_of
from drcli.tensor import Tensor

SHOWN_TOTALS = 10


@dataclass(frozen=True)
class RoundedTable:
    document: Document  # one matrix
    checked_totals: int = 0
    wrong_total_count: int = 0
    wrong_totals: Sequence[str] = ()  # the worst few, worst first, one line each


def read_rounded(source: Source, selection: Selection, original: Tensor) -> RoundedTable:
    """`selection` has this file's own key, and the options that the original was read with."""
    layout = layout_of(original)
    grid, column = open_grid(source, selection.key, layout.grid if layout else None)
    if layout and column is None:
        for placement in _placements(layout, grid):
            if placement.fits():
                return placement.read(original)
    if not layout and column is None and (matrix := _as_fresh(grid, original)):
        return RoundedTable(_document(grid, _renumbered(grid, matrix, original)))
    if column is not None:
        selection = with_key_as_column(grid.name, replace(selection, key=column, columns=None))
    own, matrix = find_layout(grid, _with_totals_of(layout, grid, selection))
    document = _document(grid, _renumbered(grid, matrix, original))
    return _verify_totals(document, own, grid, own.frame.body, own.columns)


def _document(grid: Grid, matrix: Tensor) -> Document:
    return Document(grid.name, "csv" if grid.sheet is None else "xlsx", [matrix])


def _with_totals_of(layout: Layout | None, grid: Grid, selection: Selection) -> Selection:
    if selection.totals is not None:
        return selection
    verdicts = (layout.down, layout.across) if layout else ()
    handles = {v.axis.handle(line) for v in verdicts for line in v.totals.lines[:1000]}
    text = bytes(grid.cells.text).decode(errors="surrogateescape") if handles else ""
    present = sorted(handle for handle in handles if handle in text)
    return replace(selection, totals=join_list(present) or NONE)


@dataclass(frozen=True)
class _Placement:
    """Where another grid would hold each of the original's lines and columns; -1 if nowhere."""

    layout: Layout
    grid: Grid
    header: Sequence[int]
    rows: Array  # for each line of the body
    columns: Array  # for each column of the original's grid

    def fits(self) -> bool:
        frame, grid = self.layout.frame, self.grid
        present = self.rows >= 0
        wanted = self.columns[[*self.layout.labels, *self.layout.columns]]
        if self.rows.max() >= len(grid.kinds) or wanted.max() >= grid.width:
            return False
        data = self.layout.columns[self.layout.data_columns]
        if frame.header:
            names = Frame(grid, self.header, self.rows[present]).headings[-1]
            if any(names[self.columns[c]] != frame.headings[-1][c] for c in data.tolist()):
                return False
        for label in self.layout.labels:
            codes, firsts = frame.grid.cells.encode(label, frame.body[present])
            own_codes, own_firsts = grid.cells.encode(self.columns[label], self.rows[present])
            if not np.array_equal(codes, own_codes):
                return False
            if frame.grid.texts(firsts, label) != grid.texts(own_firsts, self.columns[label]):
                return False
        return True

    def read(self, original: Tensor) -> RoundedTable:
        layout, grid = self.layout, self.grid
        columns = self.columns[layout.columns]
        require_numbers(Frame(grid, self.header, self.rows[self.rows >= 0]), columns[columns >= 0])
        data = block(grid.values, self.rows[layout.data_rows], columns[layout.data_columns])
        old = original.values
        values = (
            replace(old, data=data[:, 0].copy()) if isinstance(old, Coordinates) else data.copy()
        )
        document = _document(grid, replace(original, values=values))
        return _verify_totals(document, layout, grid, self.rows, columns)


def _placements(layout: Layout, grid: Grid) -> Iterator[_Placement]:
    """The ways in which drcli writes a table: whole, with --only, and in another format."""
    frame, old = layout.frame, layout.grid
    lines, old_lines = grid.filled_lines, old.filled_lines
    used = _used_width(grid)
    if len(lines) == len(old_lines) and _used_width(old) >= used > layout.columns[-1]:
        header = lines[np.searchsorted(old_lines, frame.header)].tolist()
        body = lines[np.searchsorted(old_lines, frame.body)]
        yield _Placement(layout, grid, header, body, np.arange(old.width))
    for extract in (Extract.of_data(layout), Extract.with_totals(layout)):
        top = len(extract.header)
        if len(lines) == top + len(extract.rows) and used == len(extract.columns):
            rows, columns = np.full(len(frame.body), -1), np.full(old.width, -1)
            rows[extract.rows], columns[extract.columns] = lines[top:], np.arange(used)
            yield _Placement(layout, grid, lines[:top].tolist(), rows, columns)


def _used_width(grid: Grid) -> int:
    counts = grid.cells.count_kinds(np.arange(len(grid.kinds)))
    return int(np.flatnonzero(counts[:, Kind.MISSING :].any(axis=1)).max(initial=-1)) + 1


def _verify_totals(
    document: Document, layout: Layout, grid: Grid, rows: Array, columns: Array
) -> RoundedTable:
    """`rows` and `columns` say where `grid` has the layout's, or -1."""
    if not len(layout.down.totals) and not len(layout.across.totals):
        return RoundedTable(document)
    stated = grid.values[np.ix_(rows, columns)]
    is_total = np.zeros(stated.shape, bool)
    is_total[layout.down.totals.lines] = is_total[:, layout.across.totals.lines] = True
    is_total &= grid.kinds[np.ix_(rows, columns)] >= Kind.NONFINITE
    is_total[rows < 0] = is_total[:, columns < 0] = is_total[:, layout.bystanders] = False
    sums, sizes = stated.copy(), np.abs(stated)
    layout.add_totals(sums)
    layout.add_totals(sizes)
    miss = np.abs(stated - sums)
    wrong = np.argwhere(is_total & (miss > NOISE / 100 * sizes + 1e-10))
    worst = wrong[np.argsort(-miss[tuple(wrong.T)], kind="stable")[:SHOWN_TOTALS]]
    messages = [
        f"the total on {grid.place(rows[row])}"
        f"{f' ({shown(label)})' if (label := layout.down.axis.label(row)) else ''}, "
        f"{layout.frame.column_place(layout.columns[column])} is {stated[row, column]:.12g}, "
        f"but its cells add up to {sums[row, column]:.12g}"
        for row, column in worst.tolist()
    ]
    return RoundedTable(document, int(is_total.sum()), len(wrong), messages)


def _as_fresh(grid: Grid, original: Tensor) -> Tensor | None:
    """A table made from another format: its size tells whether it has a header and labels."""
    lines, width = grid.filled_lines, _used_width(grid)
    if len(lines) and width == 3 and tuple(grid.texts(lines[0], np.arange(3))) == LONG_HEADER:
        frame = Frame(grid, lines[:1].tolist(), lines[1:])
        require_numbers(frame, np.array([2]))
        (rows, row_firsts), (cols, col_firsts) = (grid.cells.encode(c, frame.body) for c in (0, 1))
        edges = Coordinates(
            (rows, cols), grid.values[frame.body, 2], (len(row_firsts), len(col_firsts))
        )
        return Tensor(edges, labels=(grid.texts(row_firsts, 0), grid.texts(col_firsts, 1)))
    shape = original.values.shape
    height, length = (*shape, 1, 1)[:2]
    top, left = len(lines) - height, width - length
    if top not in (0, 1) or left not in (0, 1) or not height or not length:
        return None
    frame, columns = Frame(grid, lines[:top].tolist(), lines[top:]), np.arange(left, width)
    if top or left:  # or else this is a larger matrix of numbers alone
        margins = [grid.kinds[lines[0], :width]] * top + [grid.kinds[lines, 0]] * left
        if (
            all((kinds >= Kind.PLAIN).any() for kinds in margins)
            and (*original.labels, None, None)[1] is None
        ):
            return None
    require_numbers(frame, columns)
    row_labels = grid.texts(frame.body, 0) if left else None
    values = block(grid.values, frame.body, columns).copy()
    return Tensor(
        values, None, original.axes, (row_labels, frame.names[left:width] if top else None)
    )


def _renumbered(grid: Grid, matrix: Tensor, original: Tensor) -> Tensor:
    """Give a long table's labels the original's numbers: it need not list every line."""
    values, (height, width) = matrix.values, (*original.values.shape, 1, 1)[:2]
    if not isinstance(values, Coordinates):
        return matrix
    rows = _positions(grid, matrix.labels[0], (*original.labels, None)[0], height)[values.coords[0]]
    cols = _positions(grid, matrix.labels[1], (*original.labels, None, None)[1], width)[
        values.coords[1]
    ]
    return replace(original, values=Coordinates((rows, cols), values.data, (height, width)))


def _positions(
    grid: Grid, own: Sequence[str] | None, theirs: Sequence[str] | None, size: int
) -> Array:
    position = {
        str(label).strip(): at for at, label in enumerate(range(size) if theirs is None else theirs)
    }
    if len(position) < size:
        raise grid.error("the original repeats a label, so its lines cannot be matched by label")
    try:
        return np.array([position[label] for label in own or ()], np.int64)
    except KeyError as error:
        raise grid.error(
            f"the original has no line labelled {shown(error.args[0])!r}; is this its rounding?"
        ) from None
