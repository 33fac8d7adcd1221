"""Open Matrix (OMX): dense matrices of one shape under data/, and zone numbers under lookup/."""

from collections.abc import Collection, Sequence
from fractions import Fraction
from functools import cached_property
from typing import BinaryIO

import numpy as np

from drcli.errors import InputError
from drcli.formats import convert
from drcli.formats.hdf5 import arrays, plain
from drcli.formats.hdf5.files import Node, open_to_write, text_attribute
from drcli.tensor import Labels, Tensor

# The specification asks for chunks, and recommends this compression.
_STORAGE = {"chunks": True, "compression": "gzip", "compression_opts": 1, "shuffle": True}
_AXES_OF_LOOKUP = {"0": [0], "row": [0], "1": [1], "col": [1]}  # R writes the words


class Omx(plain.Hdf5):
    format, storage = "omx", _STORAGE

    def axes(self, key: str) -> Sequence[str]:
        return ("origins", "destinations") if len(self.entries[key].shape) == 2 else ()

    def labels(self, key: str, axis: int, length: int) -> Labels:
        if len(self.entries[key].shape) != 2:
            return None
        # The only lookup of a square matrix serves both axes, whichever one it is marked for.
        is_square = self.entries[key].shape == (length, length)
        other = self._zones.get((1 - axis, length)) if is_square else None
        return self._zones.get((axis, length), other)

    def label_keys(self) -> Collection[str]:
        return [key for key in self.entries if key.startswith("lookup/")]

    @cached_property
    def _zones(self) -> dict[tuple[int, int], Sequence[str]]:
        """By axis and length, the first lookup without repeats; others name districts."""
        zones: dict[tuple[int, int], Sequence[str]] = {}
        for key in self.label_keys():
            lookup = self.file[key]
            labels = arrays.labels(lookup, sum(self.entries[key].shape), self.source.name)
            if labels and len(set(labels)) == len(labels):
                for axis in _AXES_OF_LOOKUP.get(text_attribute(lookup, "DIM"), [0, 1]):
                    zones.setdefault((axis, len(labels)), labels)
        return zones


def write(tensors: Sequence[Tensor], step: Fraction, stream: BinaryIO) -> list[str]:
    shapes = {(*tensor.shape, 1, 1)[:2] for tensor in tensors}
    if len(shapes) > 1 or 0 in min(shapes):
        raise InputError("the matrices of an OMX file have one shape, and are not empty; write h5")
    with open_to_write(stream) as file:
        file.attrs.update(OMX_VERSION=np.bytes_("0.2"), SHAPE=np.array(min(shapes), np.int32))
        data, lookup = file.create_group("data"), file.create_group("lookup")
        for tensor in tensors:
            name = (tensor.key or "").removeprefix("data/").replace("/", "_").strip(".")
            values = convert.as_two_axes(convert.to_dense(tensor.values))
            dataset = plain.write_values(data, name or "matrix", values, "NA", **_STORAGE)
            dataset.attrs["CLASS"] = np.bytes_("CARRAY")
        rows, cols = (*tensors[0].labels, None, None)[:2]
        if rows is not None and cols is not None and list(rows) == list(cols):
            _write_lookup(lookup, "zones", rows)
            return []
        for axis, (name, labels) in enumerate({"rows": rows, "columns": cols}.items()):
            if labels is not None:
                _write_lookup(lookup, name, labels).attrs["DIM"] = np.int32(axis)
    return []


def _write_lookup(group: Node, name: str, labels: Sequence[str]) -> Node:
    whole = arrays.as_whole_numbers(labels)
    if whole is None:
        return arrays.write_padded_texts(group, name, labels)
    return group.create_dataset(name, data=whole)
