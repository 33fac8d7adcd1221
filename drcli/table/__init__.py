"""Named columns of numbers or coded text, from a text file, a sheet, Parquet or a data frame.

Rows and columns count from 0, and rows are those of the body: no title, header or note is one.
Where a cell lies in its file is known only to that file's own subclass and writer.
"""

from drcli.table.base import (
    LARGEST_EXACT,
    MAX_DECIMALS,
    NO_COLUMNS,
    Coded,
    Declared,
    Kind,
    Positions,
    Table,
    as_slice,
    decimals_needed,
)
from drcli.table.memory import MemoryTable, by_appearance
from drcli.table.parts import ColumnChange, Edit, Numbers, Part, Texts, rows_of
from drcli.table.spelling import as_printed, from_inert, inert, spelled, unit_around
from drcli.table.wording import counted, join_list, listed, near_matches, shown, split_list

__all__ = [
    "LARGEST_EXACT",
    "MAX_DECIMALS",
    "NO_COLUMNS",
    "Coded",
    "ColumnChange",
    "Declared",
    "Edit",
    "Kind",
    "MemoryTable",
    "Numbers",
    "Part",
    "Positions",
    "Table",
    "Texts",
    "as_printed",
    "as_slice",
    "by_appearance",
    "counted",
    "decimals_needed",
    "from_inert",
    "inert",
    "join_list",
    "listed",
    "near_matches",
    "rows_of",
    "shown",
    "spelled",
    "split_list",
    "unit_around",
]
