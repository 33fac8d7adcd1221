"""A table's cells, whichever format holds them."""

from dataclasses import replace

from drcli.formats import registry
from drcli.formats.cells.body import find_copy, find_table
from drcli.formats.cells.dialect import split_text
from drcli.formats.cells.grid import Grid, GridTable
from drcli.formats.source import Source
from drcli.selection import Selection
from drcli.table import Table


def is_workbook(source: Source) -> bool:
    return source.head().startswith(b"PK\3\4")


def is_parquet(source: Source) -> bool:
    return registry.recognise(source).name == "parquet"


def open_table(
    source: Source,
    selection: Selection = Selection(),  # noqa: B008
    *,
    like: Table | None = None,
    records: bool = False,
) -> tuple[Table, str | None]:
    """Also returns what is left of the selection's key once it has named a sheet: a column.

    `like` is the table that this one is a rounding of. With `records`, as for training data,
    every line of the body is a row, however little it holds.
    """
    if is_parquet(source):
        from drcli.formats.cells import parquet

        return parquet.read_table(source), selection.key
    grid, key = open_cells(source, selection, like.grid if isinstance(like, GridTable) else None)
    if like is None:
        table = find_table(grid, replace(selection, key=key), records=records)
    else:
        table = find_copy(grid, like)
    _require_values(table)
    return table, key


def _require_values(table: GridTable) -> None:
    first, last = min([*table.header, table.body[0]]), table.body[-1]
    for line, column in table.grid.uncalculated:
        if first <= line <= last and column < table.width:
            raise table.error(
                f"row {line + 1}, {table.title(column)} has a formula that was never calculated; "
                "open the workbook in a spreadsheet program, recalculate it and save it"
            )


def open_cells(
    source: Source, selection: Selection, like: Grid | None = None
) -> tuple[Grid, str | None]:
    if not is_workbook(source):
        return split_text(source, selection, like), selection.key
    from drcli.formats.cells import workbook

    return workbook.read_grid(source, selection, like)
