"""CSV, TSV and their kin, as the registry calls them."""

from dataclasses import replace

from drcli.formats.source import Source
from drcli.formats.table.dialect import DELIMITERS, split_text
from drcli.formats.table.footprint import require_table_room
from drcli.formats.table.grid import Grid


def read_grid(source: Source, like: Grid | None = None) -> Grid:
    text = source.as_utf8()
    _require_room(text)
    grid = split_text(source.name, memoryview(text.read_bytes()), like)
    return replace(grid, wide_encoding=source.wide_encoding)


def _require_room(text: Source) -> None:
    marks = [mark.encode() for mark in f"\n\r {DELIMITERS}"]
    feeds, returns, blanks, *delimiters = text.estimate_counts(*marks)
    lines = max(feeds, returns, 1)
    width = 1 + round((max(delimiters) if 2 * max(delimiters) > lines else blanks) / lines)
    require_table_room(text.name, lines, width, text.size)
