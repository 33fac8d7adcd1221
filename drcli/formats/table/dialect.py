"""Find a text table's delimiter and decimal mark, and split it into cells."""

import codecs
import re
from contextlib import suppress

import numpy as np

from drcli.binding.table import Cells, Kind, SplitError
from drcli.errors import InputError
from drcli.formats.table.grid import Grid, line_number, shown

SAMPLE_BYTES = 1 << 16
DELIMITERS = "\t;|,"  # a tie goes to the earlier: a comma may be a decimal mark, the others not
# One name over numbers such as 1,5: the comma cannot be a delimiter.
ONE_COLUMN_WITH_COMMAS = re.compile(
    rb"(?=.*,)[^\d\s,#-][^\r\n,; ]*(?:\r\n?|\n)(?:-?\d++(?:,\d++)?+(?:[\r\n]++|\Z))++", re.DOTALL
)
OTHER_MARK = {".": ",", ",": "."}


def split_text(name: str, text: memoryview, like: Grid | None = None) -> Grid:
    """Split a file. Where its own numbers leave the decimal mark open, `like` settles it."""
    head = bytes(text[:SAMPLE_BYTES])
    if 4 * head.count(0) > len(head):
        raise InputError(f"{name}: this text has zero bytes in it; save the table as CSV UTF-8")
    mark = codecs.BOM_UTF8 if head.startswith(codecs.BOM_UTF8) else b""
    text = text[len(mark) :]
    try:
        sample = _split_like(_sample(text), like) or _find_delimiter(_sample(text))
        cells = Cells(text, sample.delimiter, likelier_mark(sample), name)
        cells.read_numbers(likelier_mark(cells))
        if not _evidence(cells).any():
            cells.read_numbers(_open_mark(Grid(name, cells), like))
    except SplitError as error:
        raise InputError(f"{name}: line {line_number(text, error.offset)} {error}") from None
    return Grid(name, cells, byte_order_mark=mark)


def _sample(text: memoryview) -> memoryview:
    """The first lines: enough to get past the titles, however long each is."""
    end = SAMPLE_BYTES
    while end < len(text):
        head = bytes(text[:end])
        if max(head.count(b"\n"), head.count(b"\r")) >= 8:
            return text[: max(head.rfind(b"\n"), head.rfind(b"\r")) + 1]
        end *= 4
    return text


def _split_sample(sample: memoryview, delimiter: str, decimal: str = "") -> Cells:
    decimal = decimal or ("," if delimiter == ";" else ".")
    try:
        return Cells(sample, delimiter, decimal)
    except SplitError as error:  # the sample may end inside a quoted cell
        with suppress(SplitError):
            return Cells(sample[: error.offset], delimiter, decimal)
        return Cells(sample[:0], delimiter, decimal)


def _split_like(sample: memoryview, like: Grid | None) -> Cells | None:
    """The other table's split, if it gives as many cells a line: rounding can remove every clue."""
    if like is None or like.sheet is not None:
        return None
    cells = _split_sample(sample, like.cells.delimiter, like.cells.decimal)
    same = np.array_equal(cells.counts, like.cells.counts[: len(cells.counts)])
    return cells if same and len(cells.counts) else None


def _find_delimiter(sample: memoryview) -> Cells:
    """The split that yields the most numbers."""
    head = bytes(sample)
    if stated := re.match(rb'"?sep=([\t;|,])"?[\r\n]', head):
        return _split_sample(sample, stated[1].decode())
    present = [mark for mark in DELIMITERS if mark == "," or mark.encode() in head]
    splits = [_split_sample(sample, delimiter) for delimiter in present]
    best = max(splits, key=lambda cells: (_numbers(cells).sum(), _is_split(cells)))
    if not _is_split(best) and not _is_split(splits[-1]):
        best = splits[-1]
    if best is splits[-1] and ONE_COLUMN_WITH_COMMAS.fullmatch(head):
        return _split_sample(sample, ";")
    if b" " in head:
        spaced = _split_sample(sample, " ")
        if 2 * np.count_nonzero(_numbers(best)) < np.count_nonzero(
            _numbers(spaced) * _even(spaced)
        ):
            return spaced
    return best


def _numbers(cells: Cells) -> np.typing.NDArray[np.int64]:
    return np.asarray((cells.kinds >= Kind.FOREIGN).sum(axis=1))


def _is_split(cells: Cells) -> bool:
    return bool((cells.counts[_numbers(cells) > 0] > 1).any())


def _even(cells: Cells) -> bool:
    """Prose holds numbers between blanks too, but not the same count of words on every line."""
    counts = cells.counts[_numbers(cells) > 0]
    return bool(len(counts) and 2 * np.bincount(counts).max() > len(counts))


def _evidence(cells: Cells) -> np.typing.NDArray[np.int64]:
    """How many cells are numbers only with this decimal mark, and only with the other."""
    return np.array([np.count_nonzero(cells.kinds == kind) for kind in (Kind.MARKED, Kind.FOREIGN)])


def likelier_mark(cells: Cells) -> str:
    own, other = _evidence(cells)
    return OTHER_MARK[cells.decimal] if other > own else cells.decimal


def _open_mark(grid: Grid, like: Grid | None) -> str:
    """The decimal mark of a table in which every number with a mark looks like 1.234 or 1,234.

    It is the one that goes with the delimiter, unless the table hints otherwise: a column with
    thousands separators has bare small numbers too, and one with three decimals has none.
    """
    cells = grid.cells
    if like is not None and like.sheet is None and like.cells.delimiter == cells.delimiter:
        return like.cells.decimal
    twofold = cells.kinds == Kind.TWOFOLD
    if cells.delimiter == "," or not twofold.any():
        return cells.decimal
    line, column = np.unravel_index(twofold.argmax(), twofold.shape)
    text = grid.text(int(line), int(column))
    columns = twofold.any(axis=0)
    bare = cells.values[line:, columns][cells.kinds[line:, columns] == Kind.INTEGER]
    hints_at_thousands = bool(len(bare) and 10 <= np.abs(bare).max() < 1000)
    if (cells.decimal in text) != hints_at_thousands:
        return cells.decimal
    raise grid.error(
        f"{shown(text)} on {grid.place(int(line))} may have three decimals or a thousands "
        "separator; save the table without thousands separators, or with four decimals"
    )
