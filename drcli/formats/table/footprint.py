"""The memory that a table takes, told before its layout is known."""

from drcli.binding.table import BYTES_PER_CELL
from drcli.formats.room import Load, require_room

_WIDEST_LONG_TABLE = 6


def require_table_room(name: str, lines: int, width: int, text_bytes: int) -> None:
    """A narrow table may be a list of pairs, which costs more than a matrix."""
    kept = text_bytes + lines * (BYTES_PER_CELL * width + 28) + 200 * width
    if 3 <= width <= _WIDEST_LONG_TABLE:
        shape, stored = (lines, lines // 4 + 1), lines
    else:
        shape, stored = (lines, width - (width == 2)), None
    load = Load("csv", shape, stored, listed=stored is not None, labelled=True, kept=kept)
    # Looking for totals copies the numbers, and keeps a few of its own for each line.
    require_room(name, load, kept + lines * (8 * width + 40) + 250 * width, guessed=True)
