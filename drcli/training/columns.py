"""Decide from the training table what each column is: numbers, categories, or no feature."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from drcli.errors import QuestionError, Reading
from drcli.table import Kind, Table, shown
from drcli.training.encoding import (
    MISSING,
    TRUTH_VALUES,
    Categorical,
    Encoding,
    Numeric,
    decoded_levels,
    level_name,
    numbers_of,
    word_counts,
)

NUMERIC_SHARE = 0.95  # with so many numbers, a word is a mistake
DISTINCT_SHARE = 0.9  # with so many distinct values, a column names its rows
MANY_LEVELS, MOST_LEVELS = 1000, 50_000  # beyond the first, levels that occur once are pooled
_FEW_WORDS, _MANY_NUMBERS = 20, 20  # distinct ones in a column
_MOST_OWN_MARKS = 3  # words that a numeric column may use for a missing value
_MEDIAN_ROWS = 2000  # whose median fills a column's gaps


class Learned(NamedTuple):
    encoding: Encoding
    positions: list[int]  # of the encoding's columns
    left_out: list[int]  # identifiers, free text and empty columns


def learn_encoding(
    table: Table,
    columns: Sequence[int],
    names: Sequence[str],
    *,
    categorical: Sequence[int],
    wanted: Collection[int],
) -> Learned:
    """`names` has a name for every column of the table. `wanted` columns are never left out."""
    table.coded_columns([c for c in columns if table.counts[c, Kind.TEXT] or c in categorical])
    numeric: dict[int, Numeric] = {}
    levelled: dict[int, Categorical] = {}
    left_out = []
    for column in columns:
        marks = None if column in categorical else _marks_among_numbers(table, column, categorical)
        if marks is not None:
            numeric[column] = _numeric(table, column, names[column], marks)
        elif column in wanted or column in categorical or not _names_rows(table, column):
            levelled[column] = _categorical(table, column, names[column])
        else:
            left_out.append(column)
    encoding = Encoding(list(numeric.values()), list(levelled.values()))
    return Learned(encoding, [*numeric, *levelled], left_out)


def _marks_among_numbers(table: Table, column: int, categorical: Sequence[int]) -> list[str] | None:
    """None if the column is not numeric, and else its own words for a missing value."""
    counts = table.counts[column]
    numbers = int(counts[Kind.INTEGER :].sum())
    if numbers and table.declared.get(column) == "category":
        return None
    if not counts[Kind.TEXT]:
        return [] if numbers else None
    levels = table.coded(column).levels
    if not numbers:
        words = {level_name(level).casefold() for level in levels[:_FEW_WORDS]} - {MISSING}
        is_truth = len(levels) <= _FEW_WORDS and words and words <= TRUTH_VALUES.keys()
        return [] if is_truth else None
    occurrences = word_counts(table, column)
    codes = np.flatnonzero(occurrences).tolist()
    if len(codes) <= _FEW_WORDS:
        codes = [code for code in codes if level_name(levels[code]) != MISSING]
    if not codes:
        return []
    strays = int(occurrences[codes].sum())
    is_typo = numbers >= NUMERIC_SHARE * (numbers + strays) or (strays == 1 and numbers > 3)
    # Measurements with a frequent "unknown" are still measurements.
    if not is_typo and len(codes) <= _MOST_OWN_MARKS and len(levels) - len(codes) > _MANY_NUMBERS:
        return sorted({level_name(levels[code]).casefold() for code in codes})
    if not is_typo and 2 * counts[Kind.DECIMAL] <= numbers + strays:
        return None
    stray = next(code for code in codes if level_name(levels[code]) != MISSING)
    row = int((table.coded(column).codes == stray).argmax())
    raise QuestionError(
        f"{table.name}: {table.place(row, column)} has {shown(levels[stray])!r} among numbers; "
        "correct the cell or leave it blank",
        [Reading("they are categories", {"categorical": table.spell([*categorical, column])})],
    )


def _numeric(table: Table, column: int, name: str, marks: list[str]) -> Numeric:
    if table.counts[column, Kind.INTEGER :].sum() == table.height:
        present = table.column(column)
    else:
        values = numbers_of(table, column, marks)
        present = values[~np.isnan(values)]
    spaced = np.sort(present[:: len(present) // _MEDIAN_ROWS + 1])
    return Numeric(name, float(spaced[len(spaced) // 2]), len(present) < table.height, marks)


def _names_rows(table: Table, column: int) -> bool:
    """Whether nearly all values are distinct, as with identifiers and free text."""
    blanks = int(table.counts[column, Kind.BLANK])
    marks = int(table.counts[column, Kind.MARK])
    distinct = len(table.coded(column).levels) - bool(blanks)
    filled = table.height - blanks
    if marks and distinct > _FEW_WORDS:
        filled -= marks
    return distinct >= DISTINCT_SHARE * filled


def _categorical(table: Table, column: int, name: str) -> Categorical:
    codes, levels = table.coded(column).codes, decoded_levels(table, column)
    occurrences = np.bincount(codes, minlength=len(levels))
    kept = np.flatnonzero(occurrences > (1 if len(levels) > MANY_LEVELS else 0))
    kept = kept[np.argsort(-occurrences[kept], kind="stable")[:MOST_LEVELS]]
    names = {level_name(levels[code]) for code in kept.tolist()}
    return Categorical(name, sorted(names), pooled=len(kept) < len(levels))
