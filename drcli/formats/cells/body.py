"""Find a table's header and body among the titles and notes of a file or a sheet."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from drcli import sets
from drcli.arrays import Array
from drcli.binding.cells import read_texts
from drcli.errors import InputError, QuestionError, Reading
from drcli.formats.cells.dialect import OTHER_MARK
from drcli.formats.cells.grid import Grid, GridTable
from drcli.formats.cells.numeric_header import DOUBT, HEADER, NumberedLine, are_years
from drcli.selection import Selection
from drcli.table import Kind, Table, listed, shown, split_list
from drcli.tables import words

_EDGE_LINES = 200  # how far titles and notes may reach into a file
_MOST_HEADER_LINES = 12
_MOST_TABLES_OFFERED = 6
_NOTE = re.compile(
    r"(data )?(sources?|notes?|quellen?|fuente|fonte|copyright|generated|exported|created|updated"
    r"|last updated|published|retrieved|footnotes?|stand)\b|[©#]\s|\(c\)|\*|sep=",
    re.IGNORECASE,
)


def find_table(grid: Grid, selection: Selection, *, records: bool = False) -> GridTable:
    """With `records`, every line of the body is a row, however little it holds."""
    lines = _Lines(grid, _chosen_lines(grid, selection.rows), records=records)
    is_stated = selection.rows is not None
    start = lines.start(skips_numbers=not is_stated)
    if selection.header is None:
        count = lines.header_length(start, selection)
    else:
        count = _stated_count(selection.header)
    header = lines.filled[start : start + count].tolist()
    rest = lines.filled[start + count :]
    if not len(rest):
        raise InputError(f"{grid.name}: the table has no numbers, and no rows under its header")
    if not is_stated:
        rest = lines.without_notes(rest)
        lines.require_one_table(header, rest)
    return lines.table(header, rest)


def find_copy(grid: Grid, original: Table) -> GridTable:
    """The table in a rounding of `original`, whose layout it is taken to have.

    Guessing afresh would be unsafe: small numbers look like codes.
    """
    filled = grid.filled_lines
    if isinstance(original, GridTable) and original.grid.cells.shape[1] == grid.cells.shape[1]:
        old = original.grid.filled_lines
        if len(old) == len(filled):
            header = filled[np.searchsorted(old, original.header)].tolist()
            return _checked(GridTable(grid, header, filled[np.searchsorted(old, original.body)]))
    lines, count = _Lines(grid, _chosen_lines(grid, None), records=False), len(original.headings)
    end = lines.start(skips_numbers=True) + count
    if not count and grid.cells.shape[1] > original.width:  # added columns bring a header
        is_worded = grid.cells.kinds[filled[end]] == Kind.TEXT
        count = int((is_worded & (grid.counts[:, Kind.TEXT] == 1)).any() and len(filled) > 1)
        end += count
    elif count:
        names = set(original.headings[-1]) - {""}
        shared = [len(names.intersection(grid.line_texts(at))) for at in filled[: end + count + 4]]
        end = max(count, int(np.argmax(shared)) + 1) if max(shared) else end
    if end >= len(filled):
        raise InputError(f"{grid.name}: the table has no rows under its header")
    return lines.table(filled[end - count : end].tolist(), lines.without_notes(filled[end:]))


def _stated_count(text: str) -> int:
    if not re.fullmatch("none|[0-9]{1,9}", text):
        raise InputError(f"--header {text}: give the number of header lines, or none")
    return 0 if text == "none" else int(text)


def _chosen_lines(grid: Grid, rows: str | None) -> Array:
    filled = grid.filled_lines
    if rows is not None:
        ends = re.fullmatch(r"\s*([0-9]{1,18})\s*-\s*([0-9]{0,18})\s*", rows)
        if not ends:
            raise InputError(f"--rows {rows}: give the table's first and last line, such as 3-20")
        first = bisect_left(filled, int(ends[1]), key=grid.line_number)
        last = bisect_left(filled, int(ends[2]) + 1, key=grid.line_number) if ends[2] else None
        filled = filled[first:last]
    if not len(filled):
        what = "it holds no table" if rows is None else f"--rows {rows} holds no cells; check it"
        raise InputError(f"{grid.name}: {what}")
    return filled


class _Lines:
    """Judges the `filled` lines by their cells in the `anchors`: the columns of numbers.

    A usual row starts at column `left`, ends before column `reach`, and so has `span` cells.
    A line `is_numbered` if it has a number in an anchor.
    """

    def __init__(self, grid: Grid, filled: Array, *, records: bool) -> None:
        self.grid, self.filled, self.records = grid, filled, records
        self.kinds, self.counts = grid.cells.kinds, grid.cells.counts
        sample = np.ascontiguousarray(filled[:: len(filled) // 2000 + 1])
        kinds = self.kinds[sample]
        is_number, is_text = kinds >= Kind.NONFINITE, kinds == Kind.TEXT
        numbers, is_numbered = is_number.sum(axis=0), is_number.any(axis=1)
        is_anchor = numbers >= np.maximum(1, is_text[is_numbered].sum(axis=0))
        is_anchor &= numbers + 3 >= is_text[np.count_nonzero(kinds, axis=1) > 1].sum(axis=0)
        rows = kinds[is_numbered] if is_anchor.any() else kinds
        self.left = int(rows.any(axis=0).argmax())
        if is_anchor[self.left + 1 :].any():
            is_anchor[self.left] = False  # footnotes are numbered there, and labels may be
        self.anchors = np.flatnonzero(is_anchor)
        ends = np.sort(kinds.shape[1] - (rows[:, ::-1] != Kind.BLANK).argmax(axis=1))
        self.reach = int(max(ends[len(ends) // 2], self.anchors.max(initial=0) + 1))
        self.span = self.reach - self.left
        self.is_numbered = grid.lines_with(Kind.NONFINITE, self.anchors)

    def _label(self, line: int) -> str:
        return self.grid.texts(line, self.left)[0]

    def _count(self, line: int, least: Kind = Kind.NONFINITE, most: Kind = Kind.DECIMAL) -> int:
        """How many anchors hold a kind from `least` to `most`: by default, a number."""
        kinds = self.kinds[line, self.anchors]
        return int(np.count_nonzero((kinds >= least) & (kinds <= most)))

    def _filled_cells(self, line: int) -> int:
        return int(np.count_nonzero(self.kinds[line]))

    def _is_short(self, line: int) -> bool:
        return bool(self.counts[line] < self.reach)

    def _follows_gap(self, line: int) -> bool:
        return line > 0 and not self._filled_cells(line - 1)

    def _is_heading(self, line: int) -> bool:
        """Whether it has words where rows have numbers or, without anchors, is nearly full."""
        if not len(self.anchors):
            return self._filled_cells(line) >= self.span - 1
        return not self.is_numbered[line] and self._count(line, Kind.TEXT, Kind.TEXT) > 0

    def _is_prose(self, line: int) -> bool:
        texts = self.grid.texts(line, np.arange(self.left, self.left + min(self.span, 2)))
        return any(len(text.split()) > 3 or text.endswith((":", ".")) for text in texts)

    def _is_note(self, line: int) -> bool:
        """`Source: ONS` is a note; `Source` alone may be a label, in a full line among others."""
        label = self._label(line)
        if not _NOTE.match(label):
            return False
        is_plain = ":" not in label and label[0].isalpha() and not self._follows_gap(line)
        return not is_plain or self._filled_cells(line) < self.span

    def _is_title(self, line: int, following: int) -> bool:
        cells, is_parted = self._filled_cells(line), self._follows_gap(following)
        if self.is_numbered[line]:
            values = self.grid.cells.values[line, self.anchors]
            is_remark = self._is_note(line) or self._is_prose(line)
            is_dated = self._is_short(line) and are_years(values[values == values])
            return (is_remark and cells < self.span) or is_dated
        if self.span == 1:
            return self._is_heading(following) and (is_parted or self._is_prose(line))
        if self._is_short(line):  # R leaves out the name of the first column
            is_outdone = self._is_heading(following) and not self._is_short(following)
            return bool(self.counts[line] < self.reach - 1 or is_outdone or self._is_prose(line))
        if cells == 1 and self.kinds[line, : self.left + 1].any():
            return True
        is_narrow = self.span > 2 and not self.kinds[line, self.left + 2 :].any()
        is_narrow &= is_parted or not self.is_numbered[following]
        return cells < self.span and (self._is_note(line) or (is_narrow and self._is_prose(line)))

    def start(self, *, skips_numbers: bool) -> int:
        """How many of the filled lines are titles, or details of the export such as `Year,2020`."""
        start = details = fullest = 0
        top = self.filled[:_EDGE_LINES].tolist()
        for at, (line, following) in enumerate(pairwise(top)):
            is_numbered = self.is_numbered[line]
            if self._count(line) > 1 or (is_numbered and not skips_numbers):
                break
            if at == start and self._is_title(line, following):
                start += 1
            elif self._is_heading(line):
                is_set_off = at > 0 and self._filled_cells(line - 1) <= 1 < self.span
                is_set_off |= self._follows_gap(line)
                has_rows = self.is_numbered[top[at:]].any() or not len(self.anchors)
                if is_set_off and has_rows and self._filled_cells(line) >= fullest:
                    start = at
                fullest = max(fullest, self._filled_cells(line))
                if not len(self.anchors) and self._filled_cells(line) >= self.span:
                    break
            elif is_numbered:
                details += self._filled_cells(line) >= self.span
                if fullest >= self.span - 1 > 0 or fullest > 1 or details > 3:
                    break
        return start

    def header_length(self, start: int, selection: Selection) -> int:
        """How many lines from `start` on are the header. A column named in an option is a sign."""
        typed = (selection.key, selection.index, selection.columns, selection.keep)
        lists = [*typed, selection.count_by, *selection.reserved]
        names = {end for text in lists for item in split_list(text) for end in item.split("..")}
        # A number may be a position, unless it opens a range of names.
        names -= {str(position + 1) for position in range(self.reach) if names}
        names |= {item.partition("..")[0] for item in split_list(selection.columns) if ".." in item}
        top = self.filled[start : start + _EDGE_LINES]
        for count, line in enumerate(top[:_MOST_HEADER_LINES].tolist()):
            above, below = top[:count].tolist(), top[count + 1 :]
            if self.is_numbered[line]:
                is_header = self._is_numeric_header(line, above, below, names, selection)
            elif above:
                is_header = self._continues_header(line, above)
            else:
                is_header = self._opens_header(line, below, names)
            if not is_header:
                return count
        return min(len(top), _MOST_HEADER_LINES)

    def _opens_header(self, line: int, below: Array, names: set[str]) -> bool:
        texts = self.grid.line_texts(line)
        if names.intersection(texts) - {""} or (len(self.anchors) and self._is_heading(line)):
            return True
        if len(self.anchors) and (self._is_short(line) or words.names_lines(self._label(line))):
            return True
        if len(self.anchors) and len(below) and self._is_heading(below[0]):
            return True
        if any(texts[column].lower() in ("x", "s") for column in self.anchors):
            return True  # x and s are marks in a row, but names in a first line
        # Without numbers to tell by, a row shows by cells that recur in columns of categories.
        columns = [self.grid.texts(below, column) for column in range(min(self.reach, 100))]
        recur = [
            text in cells
            for text, cells in zip(texts, columns, strict=False)
            if text and len(set(cells)) <= len(cells) / 2
        ]
        if len(self.anchors):
            return bool(recur) and not any(recur)
        return not recur or 2 * sum(recur) <= len(recur)

    def _continues_header(self, line: int, above: Sequence[int]) -> bool:
        if self.span == 1 or not len(self.anchors):
            return False
        label, is_labelled = self._label(line), self.left not in self.anchors
        if not self._is_heading(line):
            if self.records:
                return False
            if self._count(line, Kind.MARK):  # such as dashes for units
                return is_labelled and not label
            return len(above) > 1 and words.names_lines(label)  # pandas names its index so
        if self._filled_cells(above[-1]) < self.span or not label or words.names_lines(label):
            return True
        # Under a full header, this may be a row with words where numbers belong.
        texts = self.grid.texts(line, self.anchors[:3])
        is_row = len(texts) == 1 or all(re.search(r"\d|^#", text) for text in texts)
        return not is_row and self.grid.texts(self.filled[:_EDGE_LINES], self.left).count(label) < 2

    def _is_numeric_header(
        self, line: int, above: Sequence[int], below: Array, names: set[str], selection: Selection
    ) -> bool:
        below = below[self.is_numbered[below]]
        if not len(below):
            return False
        texts = self.grid.line_texts(line)
        if not above and names.intersection(texts) - {""}:
            return True
        numbered = NumberedLine(self.grid, line, below, self.anchors, self.left)
        verdict = numbered.judge(above[-1] if above else None)
        # Columns that are chosen by position leave a doubtful line as data.
        if verdict == DOUBT and selection.columns is None:
            raise QuestionError(
                f"{self.grid.name}: {self.grid.place(line)} may be a header or data",
                [
                    Reading("it names the columns", {"header": str(len(above) + 1)}),
                    Reading("it is data", {"header": str(len(above) or "none")}),
                ],
                [(self.grid.place(line), listed(texts[: self.reach]))],
            )
        return verdict == HEADER

    def _is_row(self, line: int) -> bool:
        """Whether a line is surely no note."""
        if self._count(line) + self._count(line, Kind.MARK, Kind.MARK) >= 2:
            return True
        if self._is_note(line):
            return False
        if self.is_numbered[line]:
            is_odd = self._is_short(line) or self._count(line, Kind.TEXT, Kind.TEXT) > 0
            return not (is_odd and self._is_prose(line))
        enough = 3 if len(self.anchors) else min(2, self.span)
        return (
            not self._is_short(line)
            and self._filled_cells(line) >= enough
            and not self._is_aside(line)
        )

    def _is_aside(self, line: int) -> bool:
        return len(self.anchors) > 0 and self._follows_gap(line) and self._is_heading(line)

    def without_notes(self, lines: Array) -> Array:
        end = len(lines)
        while end > max(1, len(lines) - _EDGE_LINES) and not self._is_row(lines[end - 1]):
            end -= 1
        for line in lines[end:].tolist():
            is_remark = self._filled_cells(line) == 1 < self.span and " " in self._label(line)
            is_remark |= self._is_note(line) or self._is_prose(line)
            if is_remark or self._follows_gap(line) or self._is_short(line):
                break
            end += 1
        return lines[:end]

    def require_one_table(self, header: Sequence[int], lines: Array) -> None:
        starts = self._other_headers(header, lines)
        if not starts:
            return
        cuts = [0, *np.searchsorted(lines, starts), len(lines)]
        readings = []
        for number, (begin, end) in enumerate(pairwise(cuts[: _MOST_TABLES_OFFERED + 1]), 1):
            first = header[0] if header and not begin else lines[begin]
            last = self.without_notes(lines[begin:end])[-1]
            rows = f"{self.grid.line_number(first)}-{self.grid.line_number(last)}"
            readings.append(Reading(f"table {number} is meant", {"rows": rows}))
        raise QuestionError(
            f"{self.grid.name}: {self.grid.place(starts[0])} is a second header, so it holds "
            f"{len(starts) + 1:,} tables; take one at a time",
            readings,
        )

    def _other_headers(self, header: Sequence[int], lines: Array) -> list[int]:
        """Those that repeat the first, follow a blank line or a title, or name every column."""
        if not len(self.anchors):
            return []
        is_numbered, anchors = self.is_numbered[lines], self.anchors
        worded = np.flatnonzero(~is_numbered)
        texts = np.count_nonzero(self.kinds[np.ix_(lines[worded], anchors)] == Kind.TEXT, axis=1)
        candidates = [worded[texts >= min(2, len(anchors))], np.flatnonzero(np.diff(lines) > 1) + 1]
        candidates.append(worded[:_EDGE_LINES] + 1)
        if header and self.is_numbered[header[0]]:
            column = anchors[self.kinds[header[0], anchors].argmax()]
            values = self.grid.cells.values[:, column]
            candidates.append(np.flatnonzero(values[lines] == values[header[0]]))
        first = self.grid.line_texts(header[0]) if header else None
        starts: list[int] = []
        last_row = len(lines) - 1 - int(is_numbered[::-1].argmax())
        for at in sorted({at for some in candidates for at in some[:_EDGE_LINES].tolist()}):
            if not 0 < at < last_row:
                continue
            line, since = int(lines[at]), np.searchsorted(lines, starts[-1]) + 1 if starts else 0
            is_set_off = self._filled_cells(line - 1) <= min(1, self.span - 1)
            if is_numbered[at] and is_set_off:
                below = lines[at + 1 : at + _EDGE_LINES]
                is_set_off = NumberedLine(self.grid, line, below, anchors, self.left).has_years()
            elif is_set_off:
                is_set_off = self._count(line, Kind.TEXT, Kind.TEXT) >= min(2, len(anchors))
            elif self._count(line, Kind.TEXT, Kind.TEXT) == len(anchors) > 1:
                names = self.grid.texts(line, anchors)
                is_set_off = len({name for name in names if name[:1].isalpha()}) == len(names)
            if (is_set_off or self.grid.line_texts(line) == first) and is_numbered[since:at].any():
                starts.append(line)
        return starts

    def table(self, header: Sequence[int], lines: Array) -> GridTable:
        """The table whose body is `lines`, less comments and the headings of sections."""
        first = header[-1] + 1 if header else lines[0]
        if self.records and lines[-1] - first >= len(lines):
            # A line of delimiters alone is a row of missing values.
            lines = sets.distinct(lines, first + np.flatnonzero(self.counts[first : lines[-1]] > 1))
        is_dropped = np.zeros(len(lines), bool)
        bare = np.flatnonzero(~self.is_numbered[lines])
        if not self.records and self.span > 1 and len(self.anchors):
            kinds = self.kinds[lines[bare]]
            is_alone = (np.count_nonzero(kinds, axis=1) == 1) & (kinds == Kind.TEXT).any(axis=1)
            is_set_off = (kinds[:, self.left] == Kind.BLANK) & (len(self.anchors) > 1)
            is_dropped[bare] = is_alone & (is_set_off | (self.counts[lines[bare]] < self.reach))
        text = np.frombuffer(self.grid.cells.text, np.uint8)
        opening = self.grid.cells.line_starts[lines[bare]]
        second = np.minimum(opening + 1, len(text) - 1)
        is_dropped[bare] |= (text[opening] == ord("#")) & (text[second] == ord(" "))
        body = lines[~is_dropped] if is_dropped.any() else np.ascontiguousarray(lines)
        return _checked(GridTable(self.grid, header, body))


def _checked(table: GridTable) -> GridTable:
    if not table.height:
        raise table.error("the table has no rows under its header")
    _require_even_lines(table)
    _require_one_decimal_mark(table)
    return table


def _require_even_lines(table: GridTable) -> None:
    """A missing delimiter, or one inside a label or a number, moves values to other columns."""
    cells = table.grid.cells
    if table.grid.sheet is not None:
        return
    counts = cells.counts[table.body]
    numeric = np.flatnonzero(2 * table.counts[:, Kind.NONFINITE :].sum(axis=1) >= table.height)
    first = np.sort(counts[:1001])  # np.median would import numpy.ma, which is slow
    usual = int(first[(len(first) - 1) // 2] + first[len(first) // 2]) // 2
    if table.header:
        named = int(cells.counts[list(table.header)].max()) + table.shift
        # Some exports leave the one column of values unnamed.
        is_unnamed = (
            usual == named + 1 and numeric.tolist()[-1:] == [named] and counts.min() == usual
        )
        is_unnamed &= len(numeric) == 1 or named - 1 not in numeric
        usual = usual if is_unnamed else named
    # Remarks after the last column of numbers may come and go.
    is_uneven = counts < min(usual, numeric[-1] + 1 if len(numeric) else table.width)
    if table.width > usual:
        least = Kind.NONFINITE if usual - 1 in numeric else Kind.MARK
        is_uneven |= (cells.kinds[table.body, usual:] >= least).any(axis=1)
    if is_uneven.any():
        row = int(is_uneven.argmax())
        count = int(counts[row])
        cure = "add the missing ones" if count < usual else "quote cells that hold the delimiter"
        model = "the header has" if table.header else "others have"
        raise table.error(f"{table.row_place(row)} has {count} cells where {model} {usual}; {cure}")


def _require_one_decimal_mark(table: GridTable) -> None:
    """A column with numbers of both kinds would otherwise pass for labels."""
    cells = table.grid.cells
    if not cells.evidence.other_mark:
        return
    numbers = table.counts[:, Kind.NONFINITE :].sum(axis=1)
    for column in np.flatnonzero((numbers > 0) & (table.counts[:, Kind.TEXT] > 0)).tolist():
        rows = np.flatnonzero(table.kinds([column]) == Kind.TEXT)[:_EDGE_LINES]
        others = read_texts(table.texts(column, rows), OTHER_MARK[cells.decimal])
        if (others.kinds >= Kind.NONFINITE).all() and table.counts[column, Kind.DECIMAL]:
            raise table.error(
                f"{table.place(rows[0], column)} has {shown(table.text(rows[0], column))}, but the "
                f"other numbers have the decimal mark {cells.decimal!r}; use one mark throughout"
            )
