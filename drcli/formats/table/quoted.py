"""Old totals that a table's titles, notes and labels quote, as in `Treated (n=211)`."""

import re
from collections.abc import Iterable

import numpy as np

from drcli import sets
from drcli.errors import QuestionError, Reading
from drcli.formats.cells.grid import GridTable
from drcli.table import shown
from drcli.tables import Layout
from drcli.tables.roles import ALL_TEXT

_MOST_LINES = 2000
_COUNT = r"(\d{1,3}(?:[,. ]\d{3}){1,4}|\d{1,15})(?![\w%]|[.,]\d)"
_IN_LABEL = re.compile(rf"\b[nN] ?= ?{_COUNT}")
# Not a year, a part of a date, or the number after `Table`, all of which may match by chance.
_IN_NOTE = re.compile(
    rf"(?<![\w.,:/-])(?<!able )(?!(?:19|20)\d\d\b|\d\d?(?:[/:.-]\d| [A-Z]|\b(?<!\d\d))){_COUNT}"
)


def require_none_quoted(layout: Layout, *, has_notes: bool) -> None:
    """Ask before text gives back a sum that the rounding hides."""
    table, selection = layout.table, layout.selection
    if layout.roles.keeps_text or selection.sample or selection.step <= 1:
        return
    labels = [text for line in table.headings for text in line[:_MOST_LINES]]
    for column in layout.roles.labels:
        labels += table.texts(column, layout.rows[:_MOST_LINES])
    notes = []
    if has_notes and isinstance(table, GridTable) and selection.rows is None:
        lines = table.lines_around()[:_MOST_LINES].tolist()
        notes = [text for line in lines for text in table.grid.line_texts(line)]
    kept = ",".join(filter(None, [selection.keep, ALL_TEXT])).removeprefix("none,")
    readings = [Reading("it may be published", {"keep": kept})]
    if not (text := _quoting(layout, _IN_LABEL, labels)):
        text = _quoting(layout, _IN_NOTE, notes)
        readings.insert(0, Reading("the table alone will do", {"only": True}))
    if text:
        raise QuestionError(
            f"{table.name}: {shown(text)!r} would give back a sum of the unrounded numbers; "
            "take that number out of the text",
            readings,
        )


def _quoting(layout: Layout, pattern: re.Pattern[str], texts: Iterable[str]) -> str | None:
    """A text in which `pattern` finds a sum of the data that is no multiple of the step."""
    counts = {int(re.sub(r"\D", "", own)): text for text in texts for own in pattern.findall(text)}
    if not (counts := {n: text for n, text in counts.items() if n % layout.selection.step}):
        return None
    leaves = layout.arithmetic.leaves(layout.cells)
    sums = [leaves.sum(axis=0), [leaves.sum()], layout.stated[layout.arithmetic.heights > 0]]
    sums += [leaves.sum(axis=1)] if pattern is _IN_LABEL else []
    quoted = sets.in_both(list(counts), np.concatenate(sums))
    return counts[int(quoted[0])] if len(quoted) else None
