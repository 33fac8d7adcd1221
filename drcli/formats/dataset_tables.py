"""Samples from a table, in a file or a frame: the role of each column, and its values."""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from drcli.arrays import Array
from drcli.edits import distinct_names
from drcli.formats.samples import Dataset, Request, Role, RowKeys, Schema
from drcli.formats.source import Location, Source
from drcli.formats.table.opening import open_table
from drcli.labels import comparable, find_labels, readable
from drcli.selection import Selection
from drcli.table import NO_COLUMNS, Kind, Table, counted, join_list, listed, shown
from drcli.tables.totals import total_rows
from drcli.tables.words import names_code
from drcli.training.columns import DISTINCT_SHARE, learn_encoding
from drcli.training.encoding import MISSING, Encoding, Numeric, decoded_levels, level_name
from drcli.training.labels import SampleLabels

_CURE = "fill it in or remove the line"


def read(source: Source, location: Location, request: Request) -> tuple[Dataset, Request]:
    """The samples, and the request without those of its files that are columns of this table."""
    known = [*request.columns.values(), request.categorical or ""]
    if request.like and request.like.names:
        known.append(join_list([name for name in request.like.names if not name.isdigit()][:3]))
    table, key = open_table(
        source, replace(request.selection, reserved=tuple(filter(None, known))), records=True
    )
    columns, files = dict(request.columns), dict(request.files)
    for role, file in request.files.items():
        if file.key and os.path.realpath(file.file) == os.path.realpath(location.file):
            columns[role] = files.pop(role).key or ""
        elif role != "labels" and not file.key and table.named(file.file):
            columns[role] = files.pop(role).file
    selection = replace(request.selection, columns=request.selection.columns or key)
    request = replace(request, selection=selection, columns=columns, files=files)
    return from_table(table, request), request


def from_table(table: Table, request: Request) -> Dataset:
    if not table.height:
        raise table.error("there are no rows; give at least one sample")
    like = request.like
    roles = _named_roles(table, request)
    index = _select(table, request.selection.index)
    if like:
        names = _names_like(table, request, like, roles, index)
        for role in request.open_roles:
            if (column := _positions(names, [like.roles.get(role, "")])[0]) >= 0:
                roles[role] = column
    if "labels" in request.roles and "labels" in request.open_roles and "labels" not in roles:
        choices = listed([table.title(column) for column in _used(table)], 30)
        raise table.error(f"name the labels with --label-column, from {choices}")
    whole, notes = table, list[str]()
    # Predictions and groups must have one result for every row.
    rows = _sample_rows(table, index, notes) if "labels" in request.roles else None
    table = table if rows is None else table.take(rows)
    if like:
        encoding, keys = _encoding_of(like), index or _identifiers(table)
        features = _positions(names, encoding.names)
        if missing := [repr(n) for n, c in zip(encoding.names, features, strict=True) if c < 0]:
            raise table.error(f"there is no column {listed(missing)}; the model needs it")
        titles = {role: names[column] for role, column in roles.items()}
        schema = replace(like, encoding=encoding, roles=titles)
    else:
        features, schema, keys = _learn(table, request, roles, index, notes)
    assert schema.encoding
    wanted = {role: column for role, column in roles.items() if role in request.roles}
    return Dataset(
        table.name,
        schema.encoding.apply(table, features, request.threads),
        table.height,
        schema,
        {role: column_values(table, column, role) for role, column in wanted.items()},
        {role: f"{table.name}::{table.names[c] or c + 1}" for role, c in wanted.items()},
        notes,
        RowKeys(whole, keys, rows),
    )


def read_values(source: Source, key: str | None, role: Role, data: Dataset) -> Any:
    """`FILE::COLUMN`, or a table's only column. Rows are matched by the data's own row names."""
    selection = Selection(key=key, reserved=(key,) if key else ())
    table, key = open_table(source, selection, records=True)
    rows = data.keys.rows if data.keys else None
    count = data.keys.table.height if data.keys else data.count
    if key is None and table.width == 1 and table.height != count:
        # Only the count tells a list's header from its first value.
        header = "none" if table.height < count else "1"
        other, _ = open_table(source, replace(selection, header=header), records=True)
        table = other if other.height == count else table
    own_keys = _same_keys(table, data.keys)
    if key is None:
        named = own_keys or _identifiers(table)
        columns = [c for c in _used(table) if c not in named] or _used(table)
        if len(columns) != 1:
            titles = listed([table.title(column) for column in columns])
            raise table.error(f"name one column as {source.name}::COLUMN; there are {titles}")
    column = columns[0] if key is None else _select_one(table, key)
    if data.keys and own_keys:
        given = RowKeys(table, own_keys).labels()
        rows = find_labels(data.keys.labels(), given, noun="row", source=table.name)
    elif table.height != count:
        rows = None
    return column_values(table if rows is None else table.take(rows), column, role)


def column_values(table: Table, column: int, role: Role) -> Array | SampleLabels:
    """Labels are numbers if all are, and else text; `NA` is text only among text."""
    counts = table.counts[column]
    numbers = int(counts[Kind.INTEGER :].sum())
    if role == "labels" and (counts[Kind.BLANK] or numbers < table.height):
        table.refuse(table.kinds([column]) == Kind.BLANK, [column], _CURE)
    # Measurements with a stray word must not turn into thousands of classes.
    measured = counts[Kind.DECIMAL] and 2 * numbers > table.height
    worded = counts[Kind.TEXT] or counts[Kind.CODE] or counts[Kind.LONG] or not numbers
    if role == "labels" and not measured and (worded or table.declared.get(column) == "text"):
        codes, texts = table.coded(column).codes, decoded_levels(table, column)
        gaps = np.array([level_name(text) == MISSING for text in texts])
        if numbers and gaps.any() and np.count_nonzero(~gaps[codes]) == numbers:
            table.refuse(gaps[codes, None], [column], _CURE)
        return SampleLabels(codes, texts)
    values = table.column(column)
    if numbers < table.height:
        table.refuse(~np.isfinite(values)[:, None], [column], "give a number there")
    if role != "labels":
        return np.ascontiguousarray(values)
    values = values.astype(np.float64 if counts[Kind.DECIMAL] else np.int64)
    return SampleLabels(values, spell=lambda rows: table.texts(column, rows))


def _named_roles(table: Table, request: Request) -> dict[Role, int]:
    """The column of each role that the user has named."""
    roles = {}
    for role, text in request.columns.items():
        # The label's position in the training table may be that of another column here.
        trained_with = request.like.roles.get(role) if request.like and role == "labels" else None
        if trained_with and trained_with in table.names:
            roles[role] = table.names.index(trained_with)
        elif role != "offset" or not request.drops_offset:
            roles[role] = _select_one(table, text)
    return roles


def _learn(
    table: Table,
    request: Request,
    roles: dict[Role, int],
    index: list[int],
    notes: list[str],
) -> tuple[list[int], Schema, list[int]]:
    """The feature columns, their schema, and the columns that name the rows."""
    selection = request.selection
    categorical = _select(table, request.categorical)
    columns, guessed = _candidates(table, request, [*roles.values(), *index], categorical)
    titles = _titles(table)
    keeps_all = selection.columns is not None or (selection.index or "").lower() == NO_COLUMNS
    encoding, features, left_out = learn_encoding(
        table, columns, titles, categorical=categorical, wanted=columns if keeps_all else ()
    )
    empty = [c for c in left_out if table.counts[c, Kind.BLANK] == table.height]
    naming = sorted({*guessed, *left_out} - {*empty})
    for group, reason in (
        (naming, "identifiers or free text; --columns can list them"),
        (empty, "empty"),
    ):
        if group:
            notes.append(f"left out {listed([titles[c] for c in group], 12)}: {reason}")
    for column in encoding.numeric:
        if column.marks:
            notes.append(f"{listed(column.marks)} in {shown(column.name)} counts as missing")
    if not features:
        cause = f" ({notes[-1]})" if notes else ""
        raise table.error(f"no column is left for the features{cause}; name some with --columns")
    schema = Schema(
        encoding.width,
        encoding.names if table.headings else None,
        encoding,
        [titles[column] for column in _used(table)],
        {role: titles[column] for role, column in roles.items()},
    )
    coded = [c for c in left_out if names_code(table.names[c])]
    return features, schema, index or guessed + coded


def _candidates(
    table: Table, request: Request, taken: Collection[int], wanted: Collection[int] = ()
) -> tuple[list[int], list[int]]:
    """The columns that may be features, and those that were taken for identifiers."""
    selection = request.selection
    if selection.columns is not None:
        return [c for c in table.select(selection.columns) if c not in taken], []
    supplied = [c for name in request.supplied.values() for c in table.named(name)]
    guessed = [] if selection.index is not None else _identifiers(table)
    guessed = [c for c in guessed if c not in taken and c not in wanted]
    left_out = {*taken, *supplied, *guessed}
    return [column for column in _used(table) if column not in left_out], guessed


def _names_like(
    table: Table, request: Request, like: Schema, roles: dict[Role, int], index: list[int]
) -> list[str]:
    """What the model calls each column. Without a header on both sides, that goes by position."""
    if like.names and table.headings:
        return _titles(table)
    label, used, wanted = like.roles.get("labels", ""), _used(table), _encoding_of(like).names
    taken = [*roles.values(), *index]
    if not like.layout and label.isdigit() and "labels" not in roles and len(used) > len(wanted):
        taken.append(_select_one(table, label))  # all that a model of format 1 knows
    columns, _ = _candidates(table, request, taken)
    features = set(wanted)
    layouts = [
        (columns, [title for title in like.layout if title in features] or wanted),
        (used, like.layout),
        (used, [title for title in like.layout if title != label]),
    ]
    for positions, titles in layouts:
        if len(positions) == len(titles):
            title_of = dict(zip(positions, titles, strict=True))
            return [title_of.get(column, "") for column in range(table.width)]
    raise table.error(
        f"the model takes {counted(len(wanted), 'column')}, but there are {len(columns):,}; "
        "give it those that it was trained on, or list them with --columns"
    )


def _encoding_of(like: Schema) -> Encoding:
    """A model that was not trained on a table takes bare numbers."""
    if like.encoding:
        return like.encoding
    names = like.names or [f"feature {number + 1}" for number in range(like.features)]
    return Encoding([Numeric(name) for name in distinct_names([list(names)], like.features)])


def _titles(table: Table) -> list[str]:
    """A name of its own for each column: a repeated one is numbered, as pandas does it."""
    first = 1 - sum(kind == "index" for kind in table.declared.values())
    titles = [readable(name) or f"column {at}" for at, name in enumerate(table.names, first)]
    own = distinct_names([titles[1 - first :]], table.width)
    return [""] * (1 - first) + own


def _positions(names: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """Where each of the `wanted` is among the `names`, or -1. Case counts only where it must."""
    keys = [[comparable(name) for name in side] for side in (names, wanted)]
    if all(len({name.casefold() for name in side}) == len(set(side)) for side in keys):
        keys = [[name.casefold() for name in side] for side in keys]
    position = {name: column for column, name in enumerate(keys[0]) if name}
    return [position.get(name, -1) for name in keys[1]]


def _sample_rows(table: Table, index: Collection[int], notes: list[str]) -> Array | None:
    """The rows that are neither empty nor totals, unless all are."""
    counts, kept = table.counts, np.ones(table.height, bool)
    if counts[:, Kind.BLANK].all():
        kept &= table.kinds(range(table.width)).any(axis=1)
    numeric = np.flatnonzero((counts[:, Kind.TEXT] == 0) & counts[:, Kind.INTEGER :].any(axis=1))
    columns = sorted({*numeric.tolist()} & {*_used(table)} - {*index})
    if columns and len(totals := total_rows(table, columns)):
        places = listed([table.row_place(row) for row in totals])
        notes.append(f"left out {places} of {table.name}: a total of other rows")
        kept[totals] = False
    return None if kept.all() else np.flatnonzero(kept)


def _identifiers(table: Table) -> list[int]:
    """Whole numbers that hardly repeat, under the name of a code or first and with no name."""
    used, names = _used(table), table.names
    named = [
        c for c in used if names_code(names[c]) or (c == used[0] and any(names) and not names[c])
    ]
    whole = [c for c in named if not table.counts[c, Kind.DECIMAL]]
    return [c for c in whole if len(table.coded(c).levels) >= DISTINCT_SHARE * table.height]


def _same_keys(table: Table, keys: RowKeys | None) -> list[int]:
    """The columns of `table` that are named like those which name the data's rows, if all are."""
    names = [keys.table.names[column] for column in keys.columns] if keys else []
    found = _positions(table.names, names)
    return found if -1 not in found else []


def _used(table: Table) -> list[int]:
    """The columns that have a name or a value, and are not a frame's index."""
    filled = table.counts[:, Kind.BLANK] < table.height
    own = [column for column in range(table.width) if table.declared.get(column) != "index"]
    return [column for column in own if table.names[column] or filled[column]]


def _select(table: Table, text: str | None) -> list[int]:
    return [] if text is None or text.lower() == NO_COLUMNS else table.select(text)


def _select_one(table: Table, text: str) -> int:
    columns = table.select(text)
    if len(columns) != 1:
        raise table.error(f"{shown(text)} is {len(columns)} columns; name one")
    return columns[0]
