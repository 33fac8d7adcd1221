"""What a table means: its labels, data, totals and shares. See docs/tables.md.

`finding` makes a `Layout` in these steps:

1. `judging` gives each column one of the `roles`, with the help of `words`.
2. `rows` and `axes` tell a matrix from a long table.
3. `totals` finds the equations, through `blocks` and `identities`, which `evidence` weighs.
4. `ratios` picks the columns and rows that may be shares, and `shares` finds their formulas.
5. `relations` and `arithmetic` turn all that into a tensor, with the sums to keep.

`rounded` reads an output back for `check`, and `conversion` serves other formats. `linked` counts
microdata, and `units` and `sampled` read lists to sample from.
"""

from drcli.tables.finding import find_layout
from drcli.tables.layout import Layout
from drcli.tables.totals import total_rows

__all__ = ["Layout", "find_layout", "total_rows"]
