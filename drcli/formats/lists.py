"""Read groups or numbers for each row, column or group of the input, from a file in any format."""

import numpy as np

from drcli.arrays import Array
from drcli.errors import InputError
from drcli.formats import convert, reading, registry
from drcli.formats.archive import Archive
from drcli.formats.source import Location, open_source
from drcli.formats.wanted import Listed, Wanted
from drcli.selection import Selection
from drcli.table import near_matches
from drcli.tensor import Tensor

_FRAMES = {"cells": "obs", "genes": "var"}  # AnnData's groups of columns about each axis


def read_listed(location: Location, wanted: Wanted, input: Location, tensor: Tensor) -> Listed:
    """`tensor` was read from `input`, whose own columns `location` may name."""
    found: Listed | None = None
    if location.key and location.is_same_file(input):
        found = registry.load("table.document:read_own_columns")(tensor, location.key, wanted)
    contents, names, notes = found or _from_file(location, wanted)
    if contents.dtype.kind in "OUT":
        for level in contents.T:
            slips = near_matches([str(group) for group in dict.fromkeys(level)])
            notes = [*notes, *(f"{location.name}: {slip}" for slip in slips)]
    if wanted.numbers and not wanted.several and contents.shape[1] != 1:
        raise InputError(f"{location.name} has {contents.shape[1]} numbers for each; give one")
    return Listed(contents, names, notes)


def _from_file(location: Location, wanted: Wanted) -> Listed:
    source = open_source(location)
    if registry.recognise(source).is_table:
        from drcli.formats.cells import lists

        return lists.read_list(source, location.key, wanted)
    if archive := registry.open_archive(source):
        return _from_archive(archive, location.key, wanted)
    found = reading.read_source(source, Selection(location.key)).tensors[0]
    contents = _from_array(found, wanted, source.name)
    return Listed(contents, [""] * contents.shape[1])


def _from_archive(archive: Archive, keys: str | None, wanted: Wanted) -> Listed:
    if keys and (frame := _FRAMES.get(wanted.axis_name)):
        parts = [part.strip() for part in keys.split(",")]
        keys = ",".join(f"{frame}/{p}" if f"{frame}/{p}" in archive.entries else p for p in parts)
    blocks, names = [], []
    for key in archive.choose(keys):
        blocks.append(_from_array(archive.open(key), wanted, archive.full_name(key)))
        width = blocks[-1].shape[1]
        names += [key.rpartition("/")[2]] if width == 1 else [""] * width
    if len(blocks) > 1 and not wanted.numbers:
        blocks = [block.astype(object) for block in blocks]
    return Listed(np.hstack(blocks), names)


def _from_array(found: Tensor, wanted: Wanted, name: str) -> Array:
    array = convert.decoded(convert.to_dense(found.values))
    is_text = array.dtype.kind in "UT" and not wanted.numbers
    if array.ndim > 2 or not (is_text or array.dtype.kind in convert.REAL_KINDS):
        what = "a number" if wanted.numbers else "a group"
        raise InputError(f"{name} is no list; give {what} for each {wanted.noun}")
    array = convert.as_two_axes(array.astype(object) if is_text else array)
    if len(array) == 1 and wanted.length != 1:  # a list that was saved as one row
        array = array.T
    labels = next(iter(found.labels), None)
    if labels is not None and wanted.labels is not None and len(labels) == len(array):
        array = wanted.arrange(array, labels, name)
    if len(array) != wanted.length:
        raise InputError(f"{name} lists {len(array):,}, and {wanted.shortage}")
    missing = (array == "") if is_text else np.isnan(array)
    if missing.any():
        place = missing.any(axis=1).argmax() + 1
        raise InputError(f"{name} has no value for {wanted.noun} {place}; fill it in")
    return array
