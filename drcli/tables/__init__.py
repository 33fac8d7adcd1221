"""What a table means: its labels, data, totals and shares. See docs/tables.md."""

from drcli.tables.finding import find_layout
from drcli.tables.layout import Layout
from drcli.tables.totals import total_rows

__all__ = ["Layout", "find_layout", "total_rows"]
