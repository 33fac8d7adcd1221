"""A small table that says something of each line of a matrix: its groups, or a number."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from drcli.arrays import Array, Coordinates
from drcli.binding.table import Cells, Kind, SplitError
from drcli.formats.source import Source
from drcli.formats.table import words
from drcli.formats.table.dialect import DELIMITERS
from drcli.formats.table.frame import Frame
from drcli.formats.table.grid import Grid, counted, shown
from drcli.formats.table.opening import open_grid
from drcli.formats.table.selection import select_columns, split_list
from drcli.formats.table.writing import layout_of
from drcli.formats.wanted import Listed, Wanted
from drcli.labels import comparable
from drcli.tensor import Tensor

_GROUP_TITLES = ("group", "groups", "stratum", "block", "batch", "institution")
_TITLE_LINES = 20
_SAMPLE_LINES = 1000


@dataclass(frozen=True)
class _Places:
    """Some of a grid's cells, as a table of their own: lines × columns."""

    grid: Grid
    lines: Array
    columns: Array
    turned: bool = False  # its lines are the grid's columns

    def texts(self, column: int, limit: int | None = None) -> list[str]:
        if self.turned:
            return [*map(comparable, self.grid.texts(self.columns[column], self.lines[:limit]))]
        codes, firsts = self.grid.cells.encode(self.columns[column], self.lines[:limit])
        distinct = [comparable(text) for text in self.grid.texts(firsts, self.columns[column])]
        texts: list[str] = np.array(distinct, object)[codes].tolist()
        return texts

    def of(self, array: Array) -> Array:
        return np.asarray((array.T if self.turned else array)[np.ix_(self.lines, self.columns)])

    def take(self, lines: Array | slice, columns: Sequence[int] | slice = slice(None)) -> "_Places":
        return replace(self, lines=self.lines[lines], columns=self.columns[columns])

    def refuse(self, bad: Array, problem: str) -> None:
        if bad.any():
            line, column = np.argwhere(bad)[0]
            at = (self.lines[line], self.columns[column])[:: -1 if self.turned else 1]
            text = shown(self.grid.text(*at))
            found = f"has {text!r}" if text else "is blank"
            raise self.grid.error(
                f"{self.grid.place(at[0])}, column {at[1] + 1} {found}; {problem}"
            )


def read_list(source: Source, key: str | None, wanted: Wanted) -> tuple[Array, list[str]]:
    """Lines × columns of numbers or texts in the order wanted, and notes for the summary."""
    grid, key = open_grid(source, key)
    if grid.sheet is None and not wanted.numbers:
        grid = _split_words(grid, wanted)
    lines = grid.filled_lines
    if not len(lines):
        raise grid.error("the table is empty")
    places = _Places(grid, lines, np.flatnonzero(grid.kinds.any(axis=0)))
    chosen = None
    if key is not None:
        places, chosen = _below_header(places, key)
    elif len(lines) <= 2 and len(places.columns) > 1 and _runs_across(places, wanted):
        places = _Places(grid, places.columns, places.lines, turned=True)
    naming, names = _label_columns(places, wanted, chosen or [])
    columns = chosen or [c for c in range(len(places.columns)) if c not in naming]
    if wanted.numbers and len(columns) > 1:
        columns = _number_column(places, columns, source.name)
    if not names:
        places, notes = _by_position(places.take(slice(None), columns), wanted, key is None)
        contents = _contents(places, wanted)
        # The widest groups come first, so a first column without repeats only names the lines.
        is_named = key is None and len(columns) > 1 and len(set(contents[:, 0])) == len(contents)
        return contents[:, int(is_named) :], notes
    known = set(wanted.comparable_labels)
    listed = np.array([name in known for name in names])
    if key is None and len(names) > 1 and wanted.numbers:
        listed[0] &= names[0] not in names[1:]
    contents = _contents(places.take(listed, columns), wanted)
    kept = [name for name, is_listed in zip(names, listed, strict=True) if is_listed]
    notes = _unused(places.take(~listed, columns), np.array(names, object)[~listed], wanted)
    return wanted.arrange(contents, kept, grid.name), notes


def read_own_columns(matrix: Tensor, key: str, wanted: Wanted) -> Listed | None:
    """Columns of the very table that `matrix` came from, beside its data."""
    layout, values = layout_of(matrix), matrix.values
    if layout is None or wanted.axis is None:
        return None
    sheet, _, rest = key.partition("::")
    if (rest and sheet != layout.grid.sheet) or (wanted.axis and not layout.is_long):
        return None
    columns = np.array(select_columns(layout.frame, rest or key))
    places = _Places(layout.grid, layout.frame.body[layout.data_rows], columns)
    contents = _contents(places, wanted)
    if not isinstance(values, Coordinates):
        return Listed(contents, [layout.frame.names[c] for c in columns])
    owners = values.coords[wanted.axis]
    by_line: Array = contents[np.unique(owners, return_index=True)[1]]
    places.refuse(by_line[owners] != contents, f"an earlier line gives its {wanted.noun} another")
    return Listed(by_line, [layout.frame.names[c] for c in columns])


def _split_words(grid: Grid, wanted: Wanted) -> Grid:
    """A table's delimiter is told by its numbers, and a list of groups may have none."""
    best, most = None, 0.5
    for delimiter in [*DELIMITERS, " "]:
        if delimiter.encode() not in bytes(grid.cells.text[:65536]):
            continue
        with suppress(SplitError):
            cells = Cells(
                grid.cells.text, delimiter, "." if delimiter == "," else grid.cells.decimal
            )
            split = np.count_nonzero(cells.kinds, axis=1)
            share = (cells.counts[split > 0] > 1).mean() if split.any() else 0
            # Blanks are part of a name, unless a label must come first or all are numbers.
            numbered = share and (cells.kinds[1:][cells.kinds[1:] > 0] >= Kind.NONFINITE).all()
            if delimiter == " " and (best or not (numbered or _starts_with_label(cells, wanted))):
                continue
            if share > most:
                best, most = cells, share
    return replace(grid, cells=best or Cells(grid.cells.text, "\t", "."))


def _starts_with_label(cells: Cells, wanted: Wanted) -> bool:
    firsts = Grid("", cells).texts(np.arange(min(len(cells.kinds), _SAMPLE_LINES)), 0)
    return not set(wanted.comparable_labels).isdisjoint(map(comparable, firsts))


def _below_header(places: _Places, key: str) -> tuple[_Places, list[int]]:
    grid, names = places.grid, {name.casefold() for name in (key, *split_list(key))}
    tops = (grid.texts(line, places.columns) for line in places.lines[:-1][:_TITLE_LINES])
    at = next((at for at, texts in enumerate(tops) if names & {*map(str.casefold, texts)}), 0)
    frame = Frame(grid, [int(places.lines[at])], places.lines[at + (len(places.lines) > 1) :])
    columns = select_columns(frame, key)
    # A position names no header, so the first line may be data.
    named = any(name.casefold() in names for name in frame.names)
    body = _Places(grid, frame.body if named else places.lines, np.arange(grid.width))
    return body, columns


def _runs_across(places: _Places, wanted: Wanted) -> bool:
    """Column totals are often one line, perhaps under the columns' names."""
    if len(places.lines) == 1:
        return wanted.length > 1
    known, grid = set(wanted.comparable_labels), places.grid
    across = known.intersection(map(comparable, grid.texts(places.lines[0], places.columns)))
    down = known.intersection(map(comparable, places.texts(0)))
    return len(across) > len(down) or (not known and len(places.columns) == wanted.length > 2)


def _label_columns(
    places: _Places, wanted: Wanted, taken: list[int]
) -> tuple[list[int], list[str]]:
    """The column that holds most of the labels, or the first few, and each line's label."""
    known = set(wanted.comparable_labels)
    width = len(places.columns)
    if not known or width == 1:
        return [], []
    free = [column for column in range(width) if column not in taken]
    candidates = [[column] for column in free] + [
        free[:end] for end in (2, 3) if end < len(free) + bool(taken)
    ]

    def names(columns: list[int], limit: int | None = None) -> list[str]:
        if len(columns) == 1:
            return places.texts(columns[0], limit)
        cells = zip(*(places.texts(column, limit) for column in columns), strict=True)
        return [comparable(" ".join(filter(None, parts))) for parts in cells]

    for limit in (_SAMPLE_LINES, None):
        hits = [len(known.intersection(names(columns, limit))) for columns in candidates]
        if max(hits, default=0):
            best = candidates[hits.index(max(hits))]
            # Before the label may stand another name for the line, such as a code.
            aliases = [c for c in range(best[0]) if len(set(places.texts(c))) == len(places.lines)]
            if best[-1] == width - 1 and len(aliases) == best[0]:
                aliases = aliases[:-1]  # one column must be left for the contents
            return best + aliases, names(best)
    raise places.grid.error(
        f"no line starts with a {wanted.noun}'s label, such as {shown(wanted.comparable_labels[0])!r}; "
        "start each with its label, or list only the values, in the input's order"
    )


def _number_column(places: _Places, columns: list[int], name: str) -> list[int]:
    kinds = places.take(slice(None), columns).of(places.grid.kinds)
    numeric = np.compress(2 * (kinds >= Kind.NONFINITE).sum(axis=0) >= len(kinds), columns)
    if len(numeric) > 1:
        raise places.grid.error(f"several columns hold numbers; name one as {name}::COLUMN")
    return numeric.tolist() or columns[-1:]


def _by_position(places: _Places, wanted: Wanted, may_skip: bool) -> tuple[_Places, list[str]]:
    count, grid = len(places.lines), places.grid
    first = places.take(slice(1))
    words_first = (first.of(grid.kinds) < Kind.NONFINITE).all()
    if count == wanted.length + 1 and words_first:
        # A header's names are no group's.
        texts = [places.texts(column) for column in range(len(places.columns))]
        if wanted.numbers or all(column[0] not in column[1:] for column in texts):
            note = f"{grid.name}: {shown(texts[0][0])!r} is taken for a header"
            return places.take(slice(1, None)), [] if wanted.numbers or not may_skip else [note]
    below = places.take(slice(1, None)).of(grid.kinds)
    title, *rest = places.texts(0, _SAMPLE_LINES)
    # Without this, a header would stand in for a missing line, and shift all the others.
    titled = title not in rest and (words.names_lines(title) or title.casefold() in _GROUP_TITLES)
    if words_first and count > 1 and (titled or (below >= Kind.NONFINITE).all()):
        places, count = places.take(slice(1, None)), count - 1
    if count != wanted.length:
        raise grid.error(f"it lists {count:,}, and {wanted.shortage}")
    return places, []


def _contents(places: _Places, wanted: Wanted) -> Array:
    kinds = places.of(places.grid.kinds)
    if wanted.numbers:
        places.refuse(kinds <= Kind.NONFINITE, "give a number")
        return places.of(places.grid.values)
    places.refuse(kinds[:, :1] == Kind.EMPTY, f"give every {wanted.noun} a group")
    levels = [np.array(places.texts(column), object) for column in range(len(places.columns))]
    for wider, level in pairwise(levels):
        level[level == ""] = wider[level == ""]  # a branch that ends early
    return np.stack(levels, axis=1)


def _unused(places: _Places, names: Array, wanted: Wanted) -> list[str]:
    """A number for a line that the input lacks may be a slip; a header or a total is not."""
    if not wanted.numbers:
        return []
    counts = (
        (places.of(places.grid.kinds) > Kind.NONFINITE) & (places.of(places.grid.values) != 0)
    ).any(axis=1)
    extra = [name for name in names[counts] if name and not words.is_total(name)]
    if not extra:
        return []
    lines = counted(len(extra), "label")
    return [f"{places.grid.name}: {lines} not in the input, such as {shown(extra[0])!r}, left out"]
