"""Find a text table's delimiter and decimal mark, and split it into cells."""

import codecs
import re
from contextlib import suppress
from io import BufferedReader
from typing import cast

import numpy as np

from drcli.arrays import Array
from drcli.binding.cells import Cells, SplitError, decode
from drcli.errors import InputError, QuestionError, Reading
from drcli.formats.cells.grid import Grid, line_number, require_table_room
from drcli.formats.source import Source
from drcli.selection import Selection
from drcli.table import Kind

SAMPLE_BYTES = 1 << 16
DELIMITERS = "\t;|,"  # a tie goes to the earlier: a comma may be a decimal mark, the others not
OTHER_MARK = {".": ",", ",": "."}
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "blank": " "}
_WIDEST_BY_COLUMN = 64
_LEAST_STRETCH = 1 << 22
# One name over numbers such as 1,5: the comma cannot be a delimiter.
_ONE_COLUMN_WITH_COMMAS = re.compile(
    rb"(?=.*,)[^\d\s,#-][^\r\n,; ]*(?:\r\n?|\n)(?:-?\d++(?:,\d++)?+(?:[\r\n]++|\Z))++", re.DOTALL
)


def split_text(source: Source, selection: Selection, like: Grid | None = None) -> Grid:
    """`like` is the file that this is a rounding of: rounding can remove every clue."""
    text = _whole_text(source.as_utf8())
    head = bytes(text[:SAMPLE_BYTES])
    if 4 * head.count(0) > len(head):
        raise InputError(
            f"{source.name}: this text has zero bytes in it; save the table as CSV UTF-8"
        )
    mark = codecs.BOM_UTF8 if head.startswith(codecs.BOM_UTF8) else b""
    text, decimal = text[len(mark) :], stated_decimal(selection)
    top = _first_lines(text)
    try:
        if like is None and selection.delimiter is not None:
            sample: Cells | None = _split_sample(top, _stated_delimiter(selection.delimiter))
        else:
            sample = _split_like(top, like)
        sample = sample or _find_delimiter(top)
        cells = Cells(
            text,
            sample.delimiter,
            decimal or _likelier_mark(sample),
            name=source.name,
            threads=source.threads,
            by_column=_is_read_by_column(sample),
        )
    except SplitError as error:
        raise InputError(f"{source.name}: line {line_number(text, error.offset)} {error}") from None
    if decimal is None:
        usual = like.cells.decimal if like else cells.decimal
        may_ask = like is None and cells.delimiter != ","
        cells.read_numbers(find_decimal(cells, source.name, usual, may_ask=may_ask))
    return Grid(source, cells, byte_order_mark=mark)


def _whole_text(source: Source) -> memoryview:
    """Each thread reads a stretch, since most of the time goes to getting fresh memory."""
    _require_room(source)
    if isinstance(source.content, bytes):
        return memoryview(source.content)
    text = np.empty(source.size, np.uint8).data
    size = max(len(text) // source.threads + 1, _LEAST_STRETCH)

    def read(start: int) -> int:
        with source.open() as stream:
            stream.seek(start)
            return cast(BufferedReader, stream).readinto(text[start : start + size])

    if len(text) > size:
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(source.threads) as pool:
            count = sum(pool.map(read, range(0, len(text), size)))
    else:
        count = read(0)
    if count < len(text):
        raise InputError(f"{source.name} changed while it was read; try again")
    return text


def _require_room(source: Source) -> None:
    """Refuse a table that is too large for memory by an estimate, before its text is read."""
    marks = [mark.encode() for mark in f"\n\r {DELIMITERS}"]
    feeds, returns, blanks, *delimiters = source.estimate_counts(*marks)
    lines = max(feeds, returns, 1)
    width = 1 + round((max(delimiters) if 2 * max(delimiters) > lines else blanks) / lines)
    require_table_room(source.name, lines, width, source.size)


def stated_decimal(selection: Selection) -> str | None:
    if selection.decimal not in (None, *OTHER_MARK):
        raise InputError(f"--decimal {selection.decimal}: give a point or a comma")
    return selection.decimal


def _stated_delimiter(text: str) -> str:
    delimiter = _DELIMITER_NAMES.get(text.lower(), text)
    if len(delimiter) != 1 or not delimiter.isascii() or re.match(r'[\w".\r\n\0-]', delimiter):
        raise InputError(f"--delimiter {text}: give one sign such as ';', or tab, or space")
    return delimiter


def _first_lines(text: memoryview) -> memoryview:
    """Enough to get past the titles, however long each line is."""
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
    """With the other file's delimiter, unless this file is in another format."""
    if like is None or like.sheet is not None:
        return None
    cells = _split_sample(sample, like.cells.delimiter, like.cells.decimal)
    if np.array_equal(cells.counts, like.cells.counts):
        return cells
    rivals = [mark for mark in "\t," if mark not in (cells.delimiter, cells.decimal)]
    most = max((_even_lines(_split_sample(sample, mark)) for mark in rivals), default=0)
    return cells if _even_lines(cells) > most or (like.cells.shape[1] == 1 and not most) else None


def _find_delimiter(sample: memoryview) -> Cells:
    """The split that yields the most numbers, or where few lines have one, the most even lines."""
    head = bytes(sample)
    if stated := re.match(rb'"?sep=([\t;|,])"?[\r\n]', head):
        return _split_sample(sample, stated[1].decode())
    if _ONE_COLUMN_WITH_COMMAS.fullmatch(head):
        return _split_sample(sample, ";")
    present = [mark for mark in DELIMITERS if mark == "," or mark.encode() in head]
    splits = [_split_sample(sample, delimiter) for delimiter in present]
    best = max(splits, key=lambda cells: (_numbered_lines(cells), _even_lines(cells)))
    if not _numbered_lines(best) and not _even_lines(best):
        best = splits[-1]
    if b" " in head:
        spaced = _split_sample(sample, " ")
        # Prose holds numbers between blanks too, but not the same count of words on every line.
        counts = spaced.counts[_has_number(spaced)]
        is_even = len(counts) and 2 * np.bincount(counts).max() > len(counts)
        if is_even and 2 * np.count_nonzero(_has_number(best)) < len(counts):
            return spaced if 2 * _even_lines(best) <= len(counts) else best
    return best


def _has_number(cells: Cells) -> Array:
    """For each line, with either decimal mark."""
    found = np.zeros(cells.shape[0], bool)
    for _ in range(2):  # which leaves the cells with the mark that they had
        cells.read_numbers(OTHER_MARK[cells.decimal])
        found |= (cells.kinds >= Kind.NONFINITE).any(axis=1)
    return found


def _numbered_lines(cells: Cells) -> int:
    """The lines that are split and have a number, unless they are a few among lines of words."""
    count = int(np.count_nonzero(_has_number(cells) & (cells.counts > 1)))
    return count if 10 * count > np.count_nonzero(cells.counts > 1) else 0


def _even_lines(cells: Cells) -> int:
    """How many lines have the commonest count of cells. 0 if that count is one."""
    tally = np.bincount(cells.counts[cells.kinds.any(axis=1)], minlength=2)
    return int(tally[2:].max()) if tally[2:].max(initial=0) > tally[1] else 0


def _is_read_by_column(sample: Cells) -> bool:
    """Records, which have several columns of text, are read by column, and a matrix by row."""
    worded = 2 * np.count_nonzero(sample.kinds == Kind.TEXT, axis=0) > sample.shape[0]
    return bool(worded.sum() >= 2 and sample.shape[1] <= _WIDEST_BY_COLUMN)


def _likelier_mark(cells: Cells) -> str:
    is_other = cells.evidence.other_mark > cells.evidence.own_mark
    return OTHER_MARK[cells.decimal] if is_other else cells.decimal


def find_decimal(cells: Cells, name: str, usual: str | None, *, may_ask: bool = True) -> str:
    """The decimal mark that the numbers show. Where all look like 1.234, the `usual` one.

    With `may_ask`, the user is asked unless the table agrees: a column with thousands separators
    has bare small numbers too, and one with three decimals has none.
    """
    evidence = cells.evidence
    if evidence.own_mark or evidence.other_mark:
        return _likelier_mark(cells)
    if not may_ask or evidence.twofold > len(cells.text):
        return usual or cells.decimal
    found = re.search(r"\d+([.,])\d+", decode(cells.text[evidence.twofold :][:500]))
    assert found
    text, mark = found.group(0, 1)
    line = int(np.searchsorted(cells.line_starts, evidence.twofold, "right")) - 1
    kinds, sizes = cells.kinds[line:], np.abs(cells.values[line:])
    columns = ((kinds == Kind.DECIMAL) | (sizes >= 1000)).any(axis=0)
    bare = sizes[:, columns][kinds[:, columns] == Kind.INTEGER]
    shows_thousands = bool(((bare >= 10) & (bare < 1000)).any())
    decimal = OTHER_MARK[mark] if shows_thousands else mark
    if decimal == usual or (usual is None and shows_thousands):
        return decimal
    readings = [
        Reading(f"{text} has three decimals", {"decimal": mark}),
        Reading(f"{text} is {text.replace(mark, '')}", {"decimal": OTHER_MARK[mark]}),
    ]
    raise QuestionError(
        f"{name}: {text} on line {line_number(cells.text, evidence.twofold)} may have three "
        "decimals or a thousands separator",
        readings[::-1] if shows_thousands else readings,
    )
