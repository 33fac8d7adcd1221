"""A table's cells, whichever format holds them."""

from drcli.formats.source import Source
from drcli.formats.table import text
from drcli.formats.table.grid import Grid


def is_workbook(source: Source) -> bool:
    return source.head().startswith(b"PK\3\4")


def open_grid(source: Source, key: str | None, like: Grid | None = None) -> tuple[Grid, str | None]:
    """Also returns what is left of `key` once it has named a sheet: a column, or None."""
    if not is_workbook(source):
        return text.read_grid(source, like), key
    from drcli.formats.table import workbook

    return workbook.read_grid(source, key, like.sheet if like else None)
