"""A small table that gives groups or numbers for each row, column or group of the input."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from drcli.arrays import Array
from drcli.formats.cells.dialect import split_text
from drcli.formats.cells.grid import Grid, GridTable
from drcli.formats.source import Source
from drcli.formats.table.opening import is_parquet, open_cells, open_table
from drcli.formats.wanted import Listed, Wanted
from drcli.frames import text_column
from drcli.labels import comparable
from drcli.selection import Selection
from drcli.table import Kind, MemoryTable, Table, counted, shown, split_list
from drcli.tables import words

_GROUP_TITLES = ("group", "groups", "stratum", "block", "batch", "institution")
_TITLE_LINES = 20
_SAMPLE_ROWS = 1000


def read_list(source: Source, key: str | None, wanted: Wanted) -> Listed:
    return listed_in(*_open(source, key, wanted), wanted)


def listed_in(table: Table, key: str | None, wanted: Wanted) -> Listed:
    """Matched by label where the table and the input have labels, and otherwise by position."""
    chosen = table.select(key) if key else []
    used = np.flatnonzero(table.counts[:, Kind.MARK :].any(axis=1)).tolist()
    free = [column for column in used if column not in chosen]
    naming, labels = _label_columns(table, free, wanted, is_chosen=bool(chosen))
    columns = chosen or [column for column in free if column not in naming]
    if wanted.numbers and not chosen:
        columns = _number_columns(table, columns, wanted)
    if not labels:
        return _by_position(table, columns, wanted, is_chosen=bool(chosen))
    known = set(wanted.comparable_labels)
    is_listed = np.array([label in known for label in labels])
    if wanted.numbers and not table.headings and labels[0] in labels[1:]:
        is_listed[0] = False  # a header that is spelled like a label
    names = _names(table, columns, has_header=not is_listed[0])
    rows = np.flatnonzero(is_listed)
    contents = contents_of(table.take(rows), columns, wanted)
    contents = wanted.arrange(contents, [labels[row] for row in rows.tolist()], table.name)
    return Listed(contents, names, _unused(table, columns, labels, ~is_listed, wanted))


def _open(source: Source, key: str | None, wanted: Wanted) -> tuple[Table, str | None]:
    """The first line is a row, unless the format or the key shows that it is a header."""
    if is_parquet(source):
        return open_table(source, Selection(key))
    grid, key = open_cells(source, Selection(key))
    if grid.sheet is None and not wanted.numbers:
        grid = _with_whole_names(grid, wanted)
    lines = grid.filled_lines
    table = GridTable(grid, [], lines)
    if not len(lines):
        raise table.error("the table is empty")
    if key is not None:
        ends = [end for item in (key, *split_list(key)) for end in (item, *item.split(".."))]
        names = {comparable(name).casefold() for name in ends} - {""}
        for at, line in enumerate(lines[:-1][:_TITLE_LINES].tolist()):
            cells = {comparable(text).casefold() for text in grid.line_texts(line)}
            if names & cells and (not key.isdigit() or table.kinds([0])[at, 0] <= Kind.TEXT):
                return GridTable(grid, [line], lines[at + 1 :]), key
        if not key[0].isdigit():  # so that the error lists the names
            return GridTable(grid, lines[:1].tolist(), lines[1:]), key
    elif len(lines) <= 2 and table.width > 1 and _runs_across(table, wanted):
        places = np.arange(table.width)
        parts = [
            text_column("", places, grid.texts(line, places), grid.cells.decimal) for line in lines
        ]
        return MemoryTable(table.name, parts, header=False), None
    return table, key


def _with_whole_names(grid: Grid, wanted: Wanted) -> Grid:
    """`Region 1` and `Korea, Rep.` are names. Blanks part cells only after a label or a number."""
    cells, lines = grid.cells, grid.filled_lines[:_SAMPLE_ROWS]
    if not len(lines) or (cells.delimiter != " " and (cells.counts[lines] > 1).mean() > 0.5):
        return grid
    firsts = [text.split(" ")[0] for text in grid.texts(lines, 0)]
    is_numeric = cells.delimiter == " " and not (cells.kinds[lines[1:]] == Kind.TEXT).any()
    is_spaced = is_numeric or not set(wanted.comparable_labels).isdisjoint(map(comparable, firsts))
    if cells.delimiter != " ":
        is_spaced &= 2 * sum(" " in text for text in grid.texts(lines, 0)) > len(lines)
    return split_text(grid.source, Selection(delimiter="space" if is_spaced else "tab"))


def _runs_across(table: GridTable, wanted: Wanted) -> bool:
    """Column totals are often one line, perhaps under the columns' names."""
    if table.height == 1:
        return wanted.length > 1
    known = set(wanted.comparable_labels)
    across = known.intersection(map(comparable, table.grid.line_texts(table.body[0])))
    down = known.intersection(_texts(table, 0))
    return len(across) > len(down) or (not known and table.width == wanted.length > 2)


def _texts(table: Table, column: int) -> Array:
    codes, levels = table.coded(column)
    return np.asarray(np.array([*map(comparable, levels)], object)[codes])


def _labels(table: Table, columns: Sequence[int]) -> list[str]:
    if len(columns) == 1:
        return list(_texts(table, columns[0]))
    cells = zip(*(_texts(table, column) for column in columns), strict=True)
    return [" ".join(filter(None, parts)) for parts in cells]


def _label_columns(
    table: Table, free: list[int], wanted: Wanted, *, is_chosen: bool
) -> tuple[list[int], list[str]]:
    """The column that holds most of the labels, or the first few; and each row's label."""
    known, spare = set(wanted.comparable_labels), len(free) - (not is_chosen)
    if not known or spare < 1:
        return [], []
    candidates = [[column] for column in free] + [free[:end] for end in (2, 3) if end <= spare]
    for sample in (table.take(range(min(table.height, _SAMPLE_ROWS))), table):
        hits = [len(known.intersection(_labels(sample, columns))) for columns in candidates]
        if max(hits):
            best = candidates[hits.index(max(hits))]
            # Before the label may stand another name for the row, such as a code.
            before = free[: free.index(best[0])]
            aliases = [
                column for column in before if len(table.coded(column).levels) == table.height
            ]
            return (best + aliases)[:spare], _labels(table, best)
    raise table.error(
        f"no line starts with a {wanted.noun}'s label, such as "
        f"{shown(wanted.comparable_labels[0])!r}; start each with its label, or list only the "
        "values, in the input's order"
    )


def _number_columns(table: Table, columns: list[int], wanted: Wanted) -> list[int]:
    numbers = table.counts[:, Kind.NONFINITE :].sum(axis=1)
    numeric = [column for column in columns if 2 * numbers[column] >= table.height]
    if len(numeric) > 1 and not wanted.several:
        raise table.error(f"several columns hold numbers; name one as {table.name}::COLUMN")
    return numeric or columns[-1:]


def _names(table: Table, columns: Sequence[int], *, has_header: bool) -> list[str]:
    if table.headings or not has_header:
        return [table.names[column] for column in columns]
    return [table.text(0, column) for column in columns]


def _by_position(table: Table, columns: list[int], wanted: Wanted, *, is_chosen: bool) -> Listed:
    kinds, notes = table.kinds(columns), []
    has_header = False
    if not table.headings and table.height > 1 and (kinds[0] < Kind.NONFINITE).all():
        texts = [_texts(table, column) for column in columns]
        title, is_new = texts[0][0], all(column[0] not in column[1:] for column in texts)
        has_header = table.height == wanted.length + 1 and (wanted.numbers or is_new)
        if has_header and not wanted.numbers and not is_chosen:
            notes = [f"{table.name}: {shown(title)!r} is taken for a header"]
        # Without this, a header would stand in for a missing line, and shift all the others.
        has_header |= is_new and (words.names_lines(title) or title.casefold() in _GROUP_TITLES)
        has_header |= bool((kinds[1:] >= Kind.NONFINITE).all())
    body = table.take(range(int(has_header), table.height))
    if body.height != wanted.length:
        raise table.error(f"it lists {body.height:,}, and {wanted.shortage}")
    # A first column without repeats only names the rows.
    if not is_chosen and not wanted.numbers and len(columns) > 1:
        has_repeats = len(body.coded(columns[0]).levels) < body.height
        columns = columns if has_repeats else columns[1:]
    names = _names(table, columns, has_header=has_header)
    return Listed(contents_of(body, columns, wanted), names, notes)


def own_columns(
    table: Table, positions: Array | None, key: str | list[int], wanted: Wanted
) -> Listed:
    """Columns of the input itself. `table` has its rows of data alone.

    In a long table, `positions` says which of those that are wanted each row belongs to.
    """
    columns = key
    if isinstance(columns, str):
        sheet, _, rest = columns.partition("::")
        columns = table.select(rest if rest and table.name.endswith(f"::{sheet}") else columns)
    contents, names = contents_of(table, columns, wanted), [table.names[c] for c in columns]
    if positions is None:
        return Listed(contents, names)
    found, firsts = np.unique(positions, return_index=True)
    places = np.minimum(np.searchsorted(found, range(wanted.length)), len(found) - 1)
    once = contents[firsts[places]]
    table.refuse(
        once[positions] != contents, columns, f"an earlier line gives its {wanted.noun} another"
    )
    return Listed(once, names)


def contents_of(table: Table, columns: Sequence[int], wanted: Wanted) -> Array:
    """Rows × columns of numbers, or of the groups' names."""
    if wanted.numbers:
        table.refuse(table.kinds(columns) <= Kind.NONFINITE, columns, "give a number")
        return table.numbers(columns)
    table.refuse(
        table.kinds(columns[:1]) == Kind.BLANK, columns, f"give every {wanted.noun} a group"
    )
    levels = [_texts(table, column) for column in columns]
    for wider, level in pairwise(levels):
        level[level == ""] = wider[level == ""]  # a branch that ends early
    return np.stack(levels, axis=1)


def _unused(
    table: Table, columns: Sequence[int], labels: Sequence[str], is_unused: Array, wanted: Wanted
) -> list[str]:
    """A total for a label that the input lacks may be a slip; a header or a grand total is not."""
    if not wanted.numbers or wanted.several:
        return []
    rows = np.flatnonzero(is_unused & (np.abs(table.numbers(columns)) > 0).any(axis=1))
    extra = [
        labels[row] for row in rows.tolist() if labels[row] and not words.is_total(labels[row])
    ]
    if not extra:
        return []
    count = counted(len(extra), "label")
    return [f"{table.name}: {count} not in the input, such as {shown(extra[0])!r}, left out"]
