"""Any HDF5 file. The formats that are built on HDF5 extend this."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from fractions import Fraction
from functools import cached_property, partial
from pathlib import Path
from typing import Any, BinaryIO, ClassVar

import h5py
import numpy as np

from drcli.arrays import Values
from drcli.errors import InputError
from drcli.formats import convert
from drcli.formats.archive import Archive, Change, Entry
from drcli.formats.extents import Extent
from drcli.formats.hdf5 import arrays, encoding, stored
from drcli.formats.hdf5.copying import copy_file
from drcli.formats.hdf5.files import Node, is_ordered, open_to_write, text_attribute, walk
from drcli.formats.source import Source, damage_reported
from drcli.formats.stored import any_entry, elementwise
from drcli.labels import readable
from drcli.tensor import Labels, Tensor

_AXIS_NAMES = "DIMENSION_LABELS"  # HDF5's own attribute, which h5py shows as `dims[n].label`
_DRAW_AXIS = "draw"


class Hdf5(Archive):
    format = "hdf5"
    storage: ClassVar[Mapping[str, Any]] = {}  # for a replaced dataset that had no chunks

    def __init__(self, source: Source, file: Node) -> None:
        super().__init__(source)
        self.file = file
        self._external_links: dict[str, Any] = {}
        entries: dict[str, Entry] = {}
        hidden: set[str] = set()  # the parts of an array that is a group
        for path, node, link in walk(file):
            folder, _, name = path.rpartition("/")
            if isinstance(node, h5py.Dataset) and node.chunks:  # it is copied a chunk at a time
                own = arrays.chunk_bytes(node) + arrays.cache_bytes(node)
                self.rewriting_bytes = max(self.rewriting_bytes, own)
            if folder in hidden or (folder in entries and self.is_part(entries[folder], name)):
                hidden.add(path)
            elif isinstance(link, h5py.ExternalLink):
                self._external_links[path] = link
            elif node is not None and (entry := self.describe(path, node)):
                entries[path] = entry
        self.entries = entries

    def describe(self, path: str, node: Node) -> Entry | None:
        """None for an object that is not an array."""
        if isinstance(node, h5py.Dataset):
            return arrays.describe(node)
        if _is_pandas_table(node):
            return Entry(node["table"].shape, "V")
        layout = arrays.sparse_layout(node) if isinstance(node, h5py.Group) else None
        return layout and Entry(layout[1], node["data"].dtype.kind)

    def is_part(self, whole: Entry, name: str) -> bool:
        """Whether a member of an array's group belongs to the array."""
        return not whole.is_real or name in (*arrays.SPARSE_PARTS, "shape")

    def decode(self, node: Node, name: str) -> Values:
        if isinstance(node, h5py.Dataset):
            return arrays.read_dense(node, name)
        if layout := arrays.sparse_layout(node):
            return arrays.read_sparse(node, *layout, name)
        raise InputError(
            f"{name} is a pandas frame in PyTables' table format, whose column names are pickled; "
            "load it with pandas.read_hdf, and save it with to_parquet or to_csv"
        )

    def encode(self, values: Values, parent: Node, name: str, old: Node) -> Node:
        """Write `values` in the place of `old`, laid out as it was."""
        if isinstance(old, h5py.Dataset):
            return arrays.write_dense(parent, name, convert.to_dense(values), old, **self.storage)
        group, layout = parent.create_group(name), arrays.sparse_layout(old)
        assert layout
        matrix = convert.to_sparse(values)
        matrix = matrix if matrix.format == layout[0] else matrix.asformat(layout[0])
        arrays.write_sparse_parts(group, matrix, old)
        return group

    def encoding(self, key: str) -> encoding.ValueAttributes | None:
        node = self.file[key]
        is_encoded = any(name in node.attrs for name in encoding.ATTRIBUTES)
        if is_encoded and isinstance(node, h5py.Dataset) and self.entries[key].kind in "iuf":
            return encoding.ValueAttributes(node, self.full_name(key))
        return None

    def marks_missing(self, key: str) -> bool:
        with self._reading():
            return self.encoding(key) is not None

    def axes(self, key: str) -> Sequence[str]:
        return [convert.text_of(name) for name in self.file[key].attrs.get(_AXIS_NAMES, ())]

    def labels(self, key: str, axis: int, length: int) -> Labels:
        node = self.file.get(_label_key(key, axis, len(self.entries[key].shape)))
        node = self.scale(key, axis) if node is None else node
        return arrays.labels(node, length, self.source.name)

    def scale(self, key: str, axis: int) -> Node:
        """The dimension scale that is attached to this axis, or None."""
        attached = self.file[key].attrs.get("DIMENSION_LIST", ())
        references = attached[axis] if axis < len(attached) else ()
        return next((self.file[reference] for reference in references if reference), None)

    def label_keys(self) -> Collection[str]:
        with self._reading():
            vectors = [key for key, entry in self.entries.items() if len(entry.shape) == 1]
            scales = [key for key in vectors if "REFERENCE_LIST" in self.file[key].attrs]
        beside = {
            _label_key(key, axis, len(entry.shape))
            for key, entry in self.entries.items()
            for axis in range(len(entry.shape))
        }
        named = [key for key in vectors if key.endswith(("_row_labels", "_col_labels"))]
        return {*scales, *named, *beside.intersection(vectors)}

    def find(self, key: str) -> str:
        path = key.strip("/")
        for start, link in self._external_links.items():
            if f"{path}/".startswith(f"{start}/"):
                target = f"{Path(self.source.name).parent / link.filename}::{link.path}"
                raise InputError(
                    f"{self.full_name(start)} is a link into another file; "
                    f"give {target}{path.removeprefix(start)} itself"
                )
        if path not in self.entries:
            with self._reading():
                link = self.file.get(key, getlink=True) if path in self.file else None
            if isinstance(link, h5py.SoftLink):
                folder = "" if link.path.startswith("/") else key.rpartition("/")[0]
                key = f"{folder}/{link.path}"
        return super().find(key)

    def choose(self, keys: str | None) -> list[str]:
        if keys is None and not self.data_keys:  # then the data may be what a link leads to
            keys = next(iter(self._external_links), None)
        return super().choose(keys)

    def distinct_keys(self) -> list[str]:
        with self._reading():
            firsts = {self.file[key].id: key for key in reversed(list(self.entries))}
        return list(reversed(firsts.values()))

    def load(self, key: str) -> Values:
        return self._values(key, stored=False)

    def open(self, key: str, stored: bool = False) -> Tensor:
        return self.labelled(key, self._values(key, stored))

    def labelled(self, key: str, values: Values) -> Tensor:
        with self._reading():
            labels = [self.labels(key, axis, length) for axis, length in enumerate(values.shape)]
            axes = tuple(self.axes(key))
        return Tensor(values, key, axes if all(axes) else (), tuple(labels))

    def _values(self, key: str, stored: bool) -> Values:
        with self._reading():
            if (own := self.encoding(key)) is None:
                return self._undecoded(key, stored)
            values = elementwise(own.decode, own.dtype, self._undecoded(key))
        return values if stored else convert.loaded(values)

    def _undecoded(self, key: str, stored: bool = True) -> Any:
        on_disk = self.on_disk(key) if stored else None
        return self.decode(self.file[key], self.full_name(key)) if on_disk is None else on_disk

    def on_disk(self, key: str) -> Any:
        """A StoredArray or StoredSparse, or None if the values cannot stay on disk."""
        node = self.file[key]
        if self._bytes is None or not self.entries[key].is_real or not stored.can_stay(node):
            return None
        opener = stored.dense if isinstance(node, h5py.Dataset) else stored.sparse
        return opener(node, self.file, self._bytes, self.full_name(key))

    @cached_property
    def _bytes(self) -> Extent | None:
        path = self.source.content
        return None if isinstance(path, bytes) else Extent.reading(path, self.source.name)

    def rewrite(self, changes: Mapping[str, Change], stream: BinaryIO, only: bool = False) -> None:
        kept = {*changes, *self.label_keys()}
        # Every group on the way to what is kept.
        folders = {key[:at] for key in kept for at, mark in enumerate(key) if mark == "/"}

        def wanted(path: str) -> bool:
            return not only or path in kept or path in folders or path.rpartition("/")[0] in changes

        makers = {key: partial(self._replace, key, change) for key, change in changes.items()}
        with self.source.open() as original:
            user_block = original.read(self.file.userblock_size)
        target = getattr(stream, "name", None)  # a file that is written in its own folder
        folder = Path(target).parent if isinstance(target, str) else None
        with open_to_write(stream, user_block, is_ordered(self.file["/"])) as file, self._reading():
            copy_file(self.file, file, makers, wanted, folder)
            self.tidy(file, changes)

    def _replace(self, key: str, change: Change, parent: Node, name: str, old: Node) -> Node:
        values, *added = change.make()
        for part, array in zip(change.parts[1:], added, strict=True):
            parent[part.name.rpartition("/")[2]] = array
        if own := self.encoding(key):
            return own.write(parent, name, values, self._undecoded(key), **self.storage)
        return self.encode(values, parent, name, old)

    def tidy(self, file: Node, changed: Collection[str]) -> None:
        """Remove from a rewritten file whatever was copied and is no longer true."""

    def _reading(self) -> AbstractContextManager[None]:
        return damage_reported(self.source.name, "HDF5 file")


def _is_pandas_table(node: Node) -> bool:
    return text_attribute(node, "pandas_type").endswith("_table") and "table" in node


def _label_key(key: str, axis: int, axis_count: int) -> str:
    return f"{key}_{('row', 'col')[axis] if axis_count <= 2 else f'axis{axis}'}_labels"


def write(tensors: Sequence[Tensor], step: Fraction, stream: BinaryIO) -> list[str]:
    with open_to_write(stream) as file:
        for tensor in tensors:
            write_values(file, key_of(tensor), tensor.values)
            write_labels(file, tensor)
    return []


def key_of(tensor: Tensor) -> str:
    return readable(tensor.key or "").strip("/.") or "matrix"


def write_labels(file: Node, tensor: Tensor) -> None:
    """Add labels and axis names to values that are written, perhaps with an axis of draws."""
    key, count = key_of(tensor), len(tensor.shape)
    has_draws = isinstance(file[key], h5py.Dataset) and file[key].ndim > count
    first = 1 if has_draws and count > 2 else 0  # axes go by number only beyond two
    for axis, labels in enumerate(tensor.labels, first):
        if labels is not None:
            arrays.write_texts(file, _label_key(key, axis, count), labels, len(labels))
    if tensor.axes != Tensor(tensor.values).axes:  # not the default names
        names = (_DRAW_AXIS, *tensor.axes) if has_draws else tensor.axes
        file[key].attrs[_AXIS_NAMES] = [readable(name) for name in names]


def mark_missing(dataset: Node, values: Values, attribute: str = "_FillValue") -> None:
    if dataset.dtype.kind == "f" and any_entry(np.isnan, values):
        dataset.attrs[attribute] = dataset.dtype.type(np.nan)


def write_values(
    parent: Node, name: str, values: Values, marker: str = "_FillValue", **storage: Any
) -> Node:
    """A sparse matrix is stored as AnnData stores it, the nearest thing to a standard."""
    values = convert.storable(values)
    if convert.is_dense(values):
        dataset = arrays.write_dense(parent, name, values, **storage)
        mark_missing(dataset, values, marker)
        return dataset
    matrix = convert.as_two_axes(values)
    matrix = matrix if matrix.format in ("csr", "csc") else matrix.tocsr()
    group = parent.create_group(name)
    kind = {"encoding-type": f"{matrix.format}_matrix", "encoding-version": "0.1.0"}
    group.attrs.update(kind, shape=matrix.shape)
    arrays.write_sparse_parts(group, matrix)
    return group
