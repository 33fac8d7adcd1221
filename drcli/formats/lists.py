"""Read a group or a number for each line of a matrix, from a file in any format."""

import numpy as np

from drcli.arrays import Array
from drcli.errors import InputError
from drcli.formats import convert, reading, registry
from drcli.formats.container import Container
from drcli.formats.document import Selection
from drcli.formats.source import Location, open_source
from drcli.formats.wanted import Wanted
from drcli.tensor import Tensor

_FRAMES = {"cells": "obs", "genes": "var"}


def read_list(
    location: Location, wanted: Wanted, input: Location, matrix: Tensor
) -> tuple[Array, list[str]]:
    """Numbers, or lines × levels of groups, and notes. `matrix` was read from `input`."""
    contents, notes = None, list[str]()
    if location.key and location.is_same_file(input):
        contents = registry.load("table.lists:read_own_columns")(matrix, location.key, wanted)
    if contents is None:
        source = open_source(location)
        if registry.recognise(source).is_table:
            contents, notes = registry.load("table.lists:read_list")(source, location.key, wanted)
        elif container := reading.open_container(source):
            contents = _from_container(container, location.key, wanted)
        else:
            found = reading.read_source(source, Selection(location.key)).tensors[0]
            contents = _from_array(found, wanted, source.name)
    if contents.dtype == object:
        from drcli.formats.table.summary import near_matches

        for level in contents.T:
            slips = near_matches([str(group) for group in dict.fromkeys(level)])
            notes += [f"{location.name}: {slip}" for slip in slips]
    if wanted.numbers and contents.shape[1] != 1:
        raise InputError(f"{location.name} has {contents.shape[1]} numbers for each; give one")
    return (contents[:, 0] if wanted.numbers else contents), notes


def _from_container(container: Container, keys: str | None, wanted: Wanted) -> Array:
    if keys and (frame := _FRAMES.get(wanted.axis_name)):
        parts = [part.strip() for part in keys.split(",")]
        keys = ",".join(f"{frame}/{p}" if f"{frame}/{p}" in container.entries else p for p in parts)
    name = container.source.name
    columns = [container.matrix(key) for key in container.choose(keys)]
    levels = [_from_array(column, wanted, f"{name}::{column.key}") for column in columns]
    return levels[0] if len(levels) == 1 else np.hstack([level.astype(object) for level in levels])


def _from_array(found: Tensor, wanted: Wanted, name: str) -> Array:
    array = convert.decoded(convert.to_dense(found.values))
    if array.dtype.kind not in convert.REAL_KINDS + "U" * (not wanted.numbers) or array.ndim > 2:
        what = "a number" if wanted.numbers else "a group"
        raise InputError(f"{name} is no list; give {what} for each {wanted.noun}")
    array = convert.as_two_axes(array)
    array = array.T if len(array) == 1 != wanted.length else array
    if (
        found.labels[0] is not None
        and wanted.labels is not None
        and len(found.labels[0]) == len(array)
    ):
        array = wanted.arrange(array, found.labels[0], name)
    if len(array) != wanted.length:
        raise InputError(f"{name} lists {len(array):,}, and {wanted.shortage}")
    missing = (array == "") if array.dtype.kind == "U" else np.isnan(array)
    if missing.any():
        place = missing.any(axis=1).argmax() + 1
        raise InputError(f"{name} has no value for {wanted.noun} {place}; fill it in")
    return array
