"""MATLAB 7.3: HDF5 with reversed axes, and each variable's class in an attribute."""

from collections.abc import Collection
from typing import Any

import h5py
import numpy as np

from drcli.arrays import Array, Values
from drcli.formats import convert, matlab
from drcli.formats.archive import Entry
from drcli.formats.hdf5 import arrays
from drcli.formats.hdf5.files import Node, text_attribute
from drcli.formats.hdf5.plain import Hdf5


class Matlab73(Hdf5):
    format = "mat"

    def describe(self, path: str, node: Node) -> Entry | None:
        # The contents of cells and objects are under #refs# and #subsystem#.
        if path.startswith("#") or isinstance(node, h5py.Datatype):
            return None
        kind = text_attribute(node, "MATLAB_class")
        if isinstance(node, h5py.Group):
            if "MATLAB_sparse" not in node.attrs:
                return None
            is_complex = "data" in node and node["data"].dtype.names
            return Entry(_sparse_shape(node), "c" if is_complex else "f")
        stored = arrays.describe(node)
        shape = _empty_shape(node) if "MATLAB_empty" in node.attrs else stored.shape[::-1]
        if kind == "char":
            return Entry(shape[:1], "U")
        if kind not in (*matlab.CLASSES, "logical", ""):
            return Entry(shape, "O")
        return Entry(shape, "c" if stored.kind == "V" else stored.kind)

    def is_part(self, whole: Entry, name: str) -> bool:
        return True

    def decode(self, node: Node, name: str) -> Values:
        kind = text_attribute(node, "MATLAB_class")
        if isinstance(node, h5py.Group):
            return _read_sparse(node, name)
        if kind not in (*matlab.CLASSES, "logical", "char", "cell", ""):
            raise matlab.not_an_array(name, kind)
        if "MATLAB_empty" in node.attrs:
            array = np.zeros(_empty_shape(node))
        else:
            array = _numbers(node, name).T
        if kind == "cell":
            cells = [self.file[reference] for reference in array.flat]
            if any(text_attribute(cell, "MATLAB_class") != "char" for cell in cells):
                raise matlab.not_an_array(name, kind)
            return convert.texts(
                "".join(convert.to_dense(self.decode(cell, name))) for cell in cells
            )
        return matlab.texts_of(array) if kind == "char" else array

    def on_disk(self, key: str) -> Any:
        values = None if "MATLAB_empty" in self.file[key].attrs else super().on_disk(key)
        return None if values is None else values.T

    def encode(self, values: Values, parent: Node, name: str, old: Node) -> Node:
        if isinstance(old, h5py.Group):
            matrix, kind = matlab.sparse_form(values), "double"
            node = parent.create_group(name)
            parts = {"data": matrix.data, "ir": matrix.indices, "jc": matrix.indptr}
            for part, array in parts.items():
                if array.size:  # MATLAB leaves out the empty ones
                    stored = array if part == "data" else array.astype(np.uint64)
                    arrays.write_dense(node, part, stored, old.get(part))
        else:
            dense, kind = matlab.dense_form(values)
            stored = old[()] if "MATLAB_empty" in old.attrs else dense.T
            node = arrays.write_dense(parent, name, stored, old)
        _set_class(node, kind)
        return node

    def tidy(self, file: Node, changed: Collection[str]) -> None:
        for key in changed:
            parent = file[key].parent
            if len(parent.attrs.get("MATLAB_fields", ())) > len(parent):  # after --only
                del parent.attrs["MATLAB_fields"]


def _empty_shape(dataset: Node) -> tuple[int, ...]:
    """An empty array stores its dimensions in place of values."""
    shape = tuple(map(int, dataset[:32]))
    return shape if 0 in shape else (0, 0)


def _sparse_shape(group: Node) -> tuple[int, int]:
    return int(group.attrs["MATLAB_sparse"]), len(group["jc"]) - 1


def _numbers(dataset: Node, name: str) -> Array:
    array = arrays.read_dense(dataset, name)
    return array["real"] + 1j * array["imag"] if array.dtype.names else array


def _read_sparse(group: Node, name: str) -> Values:
    data = _numbers(group["data"], name) if "data" in group else np.zeros(0)
    rows = arrays.read_dense(group["ir"], name) if "ir" in group else np.zeros(0, int)
    pointers = arrays.read_dense(group["jc"], name)
    convert.require_sparse_shape(_sparse_shape(group), name)
    return convert.compressed("csc", data, rows, pointers, _sparse_shape(group))


def _set_class(node: Node, kind: str) -> None:
    """As MATLAB writes it: a C string with no room for the terminator."""
    text_type = h5py.h5t.C_S1.copy()
    text_type.set_size(len(kind))
    scalar = h5py.h5s.create(h5py.h5s.SCALAR)
    attribute = h5py.h5a.create(node.id, b"MATLAB_class", text_type, scalar)
    attribute.write(np.array(kind.encode()), mtype=text_type)
