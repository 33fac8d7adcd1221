"""AnnData (h5ad), old and new: X and its layers are cells × genes, named by obs and var."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import BinaryIO

import h5py
import numpy as np

from drcli.arrays import Array, Values
from drcli.errors import InputError
from drcli.formats import convert
from drcli.formats.archive import Change, Entry
from drcli.formats.hdf5 import arrays, plain, tenx
from drcli.formats.hdf5.files import Node, open_to_write, text_attribute
from drcli.formats.missing import Missing
from drcli.formats.source import Source
from drcli.tensor import MATRIX_AXES, Labels, Tensor

# The frames that label the rows and the columns of what is in each folder.
_FRAMES: dict[str, tuple[str | None, str | None]] = {
    "X": ("obs", "var"),
    "layers": ("obs", "var"),
    "raw/X": ("obs", "raw/var"),
    "raw.X": ("obs", "raw.var"),
    "obsm": ("obs", None),
    "varm": ("var", None),
    "obsp": ("obs", "obs"),
    "varp": ("var", "var"),
}
_AXIS_NAMES = {"obs": "cells", "var": "genes", "raw/var": "genes", "raw.var": "genes"}


def is_anndata(file: Node) -> bool:
    marked = text_attribute(file, "encoding-type") == "anndata"
    return marked or all(name in file for name in ("X", "obs", "var"))


class AnnData(plain.Hdf5):
    format = "h5ad"

    def __init__(self, source: Source, file: Node) -> None:
        super().__init__(source, file)
        self.main_key = "X" if "X" in self.entries and self.entries["X"].is_real else None

    def describe(self, path: str, node: Node) -> Entry | None:
        if isinstance(node, h5py.Group) and _column_part(node) is not None:
            return Entry(_column_part(node).shape, "U")
        return super().describe(path, node)

    def is_part(self, whole: Entry, name: str) -> bool:
        return True

    def decode(self, node: Node, name: str) -> Values:
        """A categorical or nullable column comes as text, with "" where a value is missing."""
        if isinstance(node, h5py.Dataset) or _column_part(node) is None:
            return super().decode(node, name)
        values = arrays.read_dense(_column_part(node), name)
        if "codes" in node:
            return self._categorical(values, node["categories"])
        return np.where(arrays.read_dense(node["mask"], name), "", convert.texts(values))

    def _categorical(self, codes: Array, categories: Node) -> Array:
        names = convert.to_dense(self.decode(categories, self.source.name))
        return np.asarray(convert.texts([*names, ""])[codes])

    def axes(self, key: str) -> Sequence[str]:
        frames = zip(_frames(key), MATRIX_AXES, strict=True)
        names = [_AXIS_NAMES.get(frame or "", usual) for frame, usual in frames]
        return names if len(self.entries[key].shape) == 2 else ()

    def labels(self, key: str, axis: int, length: int) -> Labels:
        """A column of obs or var is labelled by its own frame."""
        folder = key.rpartition("/")[0]
        frames = (folder,) if folder in _AXIS_NAMES else _frames(key)
        return self._index(frames[axis], length) if axis < len(frames) else None

    def rewrite(self, changes: Mapping[str, Change], stream: BinaryIO, only: bool = False) -> None:
        if not only:
            return super().rewrite(changes, stream)
        new = {key: change.make()[0] for key, change in changes.items()}
        for key in filter(self.marks_missing, changes):
            new[key] = Missing(self.open(key, stored=True).values).as_nan(new[key])
        _write([self.labelled(key, values) for key, values in new.items()], stream)

    def _index(self, frame_key: str | None, length: int) -> Sequence[str] | None:
        frame = frame_key and self.file.get(frame_key)
        if isinstance(frame, h5py.Dataset) and frame.dtype.names:  # before version 0.7
            return arrays.labels(frame, length, self.source.name, frame.dtype.names[0])
        if not isinstance(frame, h5py.Group):
            return None
        index = frame.get(text_attribute(frame, "_index") or "_index")
        if isinstance(index, h5py.Group) and "codes" in index:
            texts = list(convert.to_dense(self.decode(index, self.source.name)))
            return texts if len(texts) == length else None
        index = index.get("values") if isinstance(index, h5py.Group) else index
        if index is not None and "categories" in index.attrs:  # categorical, in version 0.7
            return list(self._categorical(index[()], self.file[index.attrs["categories"]]))
        return arrays.labels(index, length, self.source.name)


def _frames(key: str) -> tuple[str | None, str | None]:
    return _FRAMES.get(key) or _FRAMES.get(key.partition("/")[0], (None, None))


def _column_part(group: Node) -> Node:
    """The codes or values of a categorical or nullable column. None for any other group."""
    encoding = text_attribute(group, "encoding-type")
    if encoding == "categorical":
        return group["codes"]
    return group["values"] if encoding.startswith("nullable-") else None


def write(tensors: Sequence[Tensor], step: Fraction, stream: BinaryIO) -> list[str]:
    _write([own.transposed() if own.axes == tenx.AXES else own for own in tensors], stream)
    if any(tensor.axes == tenx.AXES for tensor in tensors):
        return ["the output is cells × genes, as AnnData expects"]
    return []


def _write(tensors: Sequence[Tensor], stream: BinaryIO) -> None:
    """Layers stay layers. Of the others, the first is X and the rest become layers."""
    convert.require_matrices(tensors, "h5ad with --only")
    tensors = [
        replace(own, values=convert.as_two_axes(convert.storable(own.values))) for own in tensors
    ]
    first = tensors[0]
    if any(tensor.values.shape != first.values.shape for tensor in tensors):
        raise InputError("the layers of an h5ad file have one shape; choose fewer, or write h5")
    with open_to_write(stream) as file:
        _mark(file, "anndata", "0.1.0")
        _mark(file.create_group("layers"), "dict", "0.1.0")
        _write_frame(file, "obs", first.labels[0], first.values.shape[0])
        _write_frame(file, "var", first.labels[1], first.values.shape[1])
        for tensor in sorted(tensors, key=lambda tensor: tensor.key != "X"):
            key = tensor.key or "X"
            if not key.startswith("layers/"):
                key = "layers/" + key.replace("/", "_") if "X" in file else "X"
            node = plain.write_values(file, key, tensor.values)
            if isinstance(node, h5py.Dataset):
                _mark(node, "array", "0.2.0")


def _write_frame(file: Node, name: str, labels: Sequence[str] | None, length: int) -> None:
    frame = file.create_group(name)
    _mark(frame, "dataframe", "0.2.0")
    frame.attrs.update({"_index": "_index", "column-order": np.empty(0)})
    texts = map(str, range(length)) if labels is None else labels
    _mark(arrays.write_texts(frame, "_index", texts, length), "string-array", "0.2.0")


def _mark(node: Node, encoding: str, version: str) -> None:
    node.attrs.update({"encoding-type": encoding, "encoding-version": version})
