"""Samples from a table: which columns are features, and which one holds the labels."""

import os
from collections.abc import Sequence

from drcli.arrays import Array
from drcli.errors import InputError
from drcli.formats.container import brief_list
from drcli.formats.samples import Dataset, Request
from drcli.formats.source import Source
from drcli.formats.table.samples import Column, SampleTable, read_column
from drcli.formats.table.selection import split_list
from drcli.tensor import Tensor


def read(source: Source, request: Request) -> Dataset:
    like = request.like
    wanted = like.feature_names if like else None
    typed = (request.label_column, request.index, request.columns)
    known = [name for text in typed for name in split_list(text)] + list((wanted or ())[:3])
    table = SampleTable.open(source, request.data.key, known)
    label = _label_column(table, request)
    if label is None and request.labelled and request.labels is None:
        columns = brief_list(table.names or [f"1 to {len(table.used)}"])
        raise InputError(f"{source.name}: name the labels with --label-column, from {columns}")
    notes: list[str] = []
    if wanted and table.names:
        features = _named(table, wanted, source.name)
    else:
        features, notes = _chosen(table, request, label)
    if not request.labelled:
        table.require_no_gaps()
    if label in features:
        raise InputError(f"{source.name}: the label column is also a feature; leave it out")
    names = table.names and [table.names[column] for column in features]
    matrix = Tensor(table.features(features), labels=(None, names))
    if label is None or not request.labelled:
        return Dataset(source.name, matrix, notes=notes)
    column = table.column(label)
    name = column.name if table.names and column.name else str(label + 1)
    values, texts = _labels(column)
    return Dataset(
        source.name, matrix, values, f"{source.name}::{name}", name, None, texts, notes=notes
    )


def read_labels(source: Source, key: str | None, count: int) -> tuple[Array, Array | None]:
    return _labels(read_column(source, key, count))


def _labels(column: Column) -> tuple[Array, Array | None]:
    """The values and, for whole numbers that may be classes, their spellings."""
    kind = column.values.dtype.kind
    may_be_classes = kind != "U" and len(column.distinct) <= max(len(column.values) // 2, 20)
    return column.values, column.texts if may_be_classes else None


def _label_column(table: SampleTable, request: Request) -> int | None:
    labels, like = request.labels, request.like
    if labels is not None:
        # Labels that come from this very table must not be among its features.
        inside = os.path.realpath(labels.file) == os.path.realpath(request.data.file)
        return table.select_one(labels.key) if inside and labels.key else None
    trained_with = like.label_column if like else None
    if trained_with is not None and table.names and trained_with in table.names:
        return table.names.index(trained_with)
    if request.label_column is not None:
        return table.select_one(request.label_column)
    by_position = like and not like.feature_names and len(table.used) > like.features
    return table.select_one(trained_with) if trained_with and by_position else None


def _named(table: SampleTable, wanted: Sequence[str], file: str) -> list[int]:
    """A name that is repeated is matched in order, and letter case counts only where it must."""
    names = table.names or []
    distinct = all(len(set(map(str.casefold, s))) == len(set(s)) for s in (names, wanted))
    key = str.casefold if distinct else str.strip
    places: dict[str, list[int]] = {}
    for column in reversed(table.used):
        places.setdefault(key(names[column]), []).append(column)
    features = [places[name].pop() if places.get(name) else -1 for name in map(key, wanted)]
    if missing := [repr(name) for name, at in zip(wanted, features, strict=True) if at < 0]:
        raise InputError(f"{file} has no column {brief_list(missing)}; the model needs it")
    return features


def _chosen(table: SampleTable, request: Request, label: int | None) -> tuple[list[int], list[str]]:
    if (listed := request.columns or table.key) is not None:
        return [column for column in table.select(listed) if column != label], []
    guessed = [] if request.index is not None else [c for c in table.identifiers() if c != label]
    left_out = {label, *guessed, *table.select(request.index)}
    notes = [
        f"{table.frame.titles([column])} names the rows, and is no feature (--index none uses it)"
        for column in guessed
    ]
    return [column for column in table.used if column not in left_out], notes
