"""Open Tensor (OMX): dense matrices of one shape under data/, and zone numbers under lookup/."""

import re
from collections.abc import Collection, Sequence
from fractions import Fraction
from typing import BinaryIO

import numpy as np

from drcli.arrays import Array
from drcli.errors import InputError
from drcli.formats import convert
from drcli.formats.hdf5 import arrays
from drcli.formats.hdf5.files import open_to_write
from drcli.formats.hdf5.plain import Hdf5, LabelPair
from drcli.labels import readable
from drcli.tensor import Tensor


class Omx(Hdf5):
    format = "omx"

    def axes(self, key: str) -> tuple[str, str]:
        return ("origins", "destinations")

    def labels(self, key: str, rows: int, cols: int) -> LabelPair:
        return self._zones(0, rows), self._zones(1, cols)

    def label_keys(self) -> Collection[str]:
        return [key for key in self.entries if key.startswith("lookup/")]

    def _zones(self, axis: int, length: int) -> Sequence[str] | None:
        """The first lookup that tells every line apart; others name districts."""
        for key in self.label_keys():
            labels = arrays.labels(self.file[key], length, self.source.name)
            on_axis = np.all(self.file[key].attrs.get("DIM", axis) == axis)
            if labels and on_axis and len(set(labels)) == length:
                return labels
        return None


def write(matrices: Sequence[Tensor], step: Fraction, stream: BinaryIO) -> list[str]:
    shapes = {(*matrix.values.shape, 1, 1)[:2] for matrix in matrices}
    if len(shapes) > 1 or 0 in min(shapes):
        raise InputError("the matrices of an OMX file have one shape, and are not empty; write h5")
    with open_to_write(stream) as file:
        file.attrs.update(OMX_VERSION=np.bytes_("0.2"), SHAPE=np.array(min(shapes), np.int32))
        data, lookup = file.create_group("data"), file.create_group("lookup")
        for matrix in matrices:
            name = (matrix.key or "").removeprefix("data/").replace("/", "_").strip(".")
            values = convert.as_two_axes(convert.to_dense(matrix.values))
            # The specification asks for chunks, and recommends this compression.
            storage = {
                "chunks": True,
                "compression": "gzip",
                "compression_opts": 1,
                "shuffle": True,
            }
            dataset = arrays.write_dense(data, name or "matrix", values, **storage)
            dataset.attrs["CLASS"] = np.bytes_("CARRAY")
        rows, cols = (*matrices[0].labels, None, None)[:2]
        if rows is not None and cols is not None and list(rows) == list(cols):
            lookup["zones"] = _lookup(rows)
            return []
        for axis, (name, labels) in enumerate({"rows": rows, "columns": cols}.items()):
            if labels is not None:
                lookup.create_dataset(name, data=_lookup(labels)).attrs["DIM"] = np.int32(axis)
    return []


def _lookup(labels: Sequence[str]) -> Array:
    if all(re.fullmatch("0|[1-9][0-9]{0,8}", label) for label in labels):
        return np.array([int(label) for label in labels], np.int32)
    return np.array([readable(label).encode() for label in labels])
