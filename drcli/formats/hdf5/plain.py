"""Any HDF5 file. The formats that are built on HDF5 extend this."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from fractions import Fraction
from functools import partial
from itertools import islice
from typing import BinaryIO

import h5py
import numpy as np

from drcli.arrays import Values
from drcli.formats import convert
from drcli.formats.archive import Archive, Change, Entry
from drcli.formats.extents import Extent
from drcli.formats.hdf5 import arrays, stored
from drcli.formats.hdf5.copying import copy_file
from drcli.formats.hdf5.files import Node, open_to_write, walk
from drcli.formats.source import Source, damage_reported
from drcli.labels import readable
from drcli.tensor import Tensor

_LABEL_ENDINGS = ("_row_labels", "_col_labels")
LabelPair = tuple[Sequence[str] | None, Sequence[str] | None]


class Hdf5(Archive):
    format = "hdf5"

    def __init__(self, source: Source, file: Node) -> None:
        super().__init__(source)
        self.file = file
        self._raw: Extent | None = None
        entries: dict[str, Entry] = {}
        hidden: set[str] = set()  # the parts of an array that is a group
        for path, node, _ in walk(file):
            folder, _, name = path.rpartition("/")
            if isinstance(node, h5py.Dataset) and node.chunks:  # it is copied a chunk at a time
                own = arrays.chunk_bytes(node) + arrays.cache_bytes(node)
                self.rewriting_bytes = max(self.rewriting_bytes, own)
            if folder in hidden or (folder in entries and self.is_part(name)):
                hidden.add(path)
            elif node is not None and (entry := self.describe(path, node)):
                entries[path] = entry
        self.entries = entries

    def describe(self, path: str, node: Node) -> Entry | None:
        """None for an object that is not an array."""
        if isinstance(node, h5py.Dataset):
            return arrays.describe(node)
        layout = arrays.sparse_layout(node) if isinstance(node, h5py.Group) else None
        return layout and Entry(layout[1], node["data"].dtype.kind)

    def is_part(self, name: str) -> bool:
        """Whether a member of an array's group belongs to the array."""
        return name in (*arrays.SPARSE_PARTS, "shape")

    def decode(self, node: Node, name: str) -> Values:
        if isinstance(node, h5py.Dataset):
            return arrays.read_dense(node, name)
        layout = arrays.sparse_layout(node)
        assert layout
        return arrays.read_sparse(node, *layout, name)

    def encode(self, values: Values, parent: Node, name: str, old: Node) -> Node:
        if isinstance(old, h5py.Dataset):
            return arrays.write_dense(parent, name, convert.to_dense(values), old)
        group, layout = parent.create_group(name), arrays.sparse_layout(old)
        assert layout
        matrix = convert.to_sparse(values)
        matrix = matrix if matrix.format == layout[0] else matrix.asformat(layout[0])
        arrays.write_sparse_parts(group, matrix, old)
        return group

    def axes(self, key: str) -> tuple[str, str]:
        return ("rows", "columns")

    def labels(self, key: str, rows: int, cols: int) -> LabelPair:
        row_labels, col_labels = (self.file.get(key + ending) for ending in _LABEL_ENDINGS)
        name = self.source.name
        return arrays.labels(row_labels, rows, name), arrays.labels(col_labels, cols, name)

    def label_keys(self) -> Collection[str]:
        return [key for key in self.entries if key.endswith(_LABEL_ENDINGS)]

    def find(self, key: str) -> str:
        if key.strip("/") not in self.entries:
            with self._reading():
                link = self.file.get(key, getlink=True) if key.strip("/") in self.file else None
            if isinstance(link, h5py.SoftLink):
                folder = "" if link.path.startswith("/") else key.rpartition("/")[0]
                key = f"{folder}/{link.path}"
        return super().find(key)

    def load(self, key: str) -> Values:
        with self._reading():
            return self.decode(self.file[key], f"{self.source.name}::{key}")

    def stored(self, key: str) -> Values:
        path, name = self.source.content, f"{self.source.name}::{key}"
        with self._reading():
            node = self.file[key]
            if (
                isinstance(path, bytes)
                or not self.entries[key].is_real
                or not stored.can_stay(node)
            ):
                return self.load(key)
            self._raw = self._raw or Extent.reading(path, self.source.name)
            kind = stored.dense if isinstance(node, h5py.Dataset) else stored.sparse
            return kind(node, self.file, self._raw, name)

    def open(self, key: str, stored: bool = False) -> Tensor:
        return self.labelled(key, self.stored(key) if stored else self.load(key))

    def distinct_keys(self) -> list[str]:
        with self._reading():
            firsts = {self.file[key].id: key for key in reversed(list(self.entries))}
        return list(reversed(firsts.values()))

    def labelled(self, key: str, values: Values) -> Tensor:
        if len(values.shape) != 2:
            return Tensor(values, key)
        with self._reading():
            return Tensor(values, key, self.axes(key), self.labels(key, *values.shape))

    def rewrite(self, new: Mapping[str, Change], stream: BinaryIO, only: bool = False) -> None:
        kept = {*new, *self.label_keys()}
        folders = {key[:at] for key in kept for at, letter in enumerate(key) if letter == "/"}

        def wanted(path: str) -> bool:
            return not only or path in kept or path in folders or path.rpartition("/")[0] in new

        def make(key: str, parent: Node, name: str, old: Node) -> Node:
            (own, first), *others = new[key].arrays().items()
            for part, array in others:
                parent[part.rpartition("/")[2]] = array
            return self.encode(first, parent, name if own == key else own.rpartition("/")[2], old)

        makers = {key: partial(make, key) for key in new}
        with self.source.open() as original:
            user_block = original.read(self.file.userblock_size)
        with open_to_write(stream, user_block) as file, self._reading():
            copy_file(self.file, file, makers, wanted)
            self.tidy(file, new)

    def tidy(self, file: Node, new: Collection[str]) -> None:
        """Remove from a rewritten file whatever was copied and is no longer true."""

    @contextmanager
    def _reading(self) -> Iterator[None]:
        with damage_reported(self.source.name, "HDF5 file"):
            yield


def write(matrices: Sequence[Tensor], step: Fraction, stream: BinaryIO) -> list[str]:
    with open_to_write(stream) as file:
        for matrix in matrices:
            write_values(file, key_of(matrix), matrix.values)
            write_labels(file, matrix)
    return []


def key_of(matrix: Tensor) -> str:
    return readable(matrix.key or "").strip("/.") or "matrix"


def write_labels(file: Node, matrix: Tensor) -> None:
    for ending, labels in zip(_LABEL_ENDINGS, matrix.labels, strict=False):
        if labels is not None:
            write_texts(file, key_of(matrix) + ending, labels, len(labels))


def write_values(parent: Node, name: str, values: Values) -> Node:
    """A sparse matrix is stored as AnnData stores it, the nearest thing to a standard."""
    if convert.is_dense(values):
        return arrays.write_dense(parent, name, convert.to_dense(values))
    matrix = convert.as_two_axes(convert.to_sparse(values))
    matrix = matrix if matrix.format in ("csr", "csc") else matrix.tocsr()
    group = parent.create_group(name)
    encoding = {"encoding-type": f"{matrix.format}_matrix", "encoding-version": "0.1.0"}
    group.attrs.update(encoding, shape=matrix.shape)
    arrays.write_sparse_parts(group, matrix)
    return group


def write_texts(parent: Node, name: str, texts: Iterable[str], count: int) -> Node:
    dataset, rest = parent.create_dataset(name, (count,), h5py.string_dtype()), iter(texts)
    for first in range(0, count, arrays.LABELS_AT_ONCE):
        some = islice(rest, arrays.LABELS_AT_ONCE)
        encoded = [readable(text).encode().replace(b"\0", b"") for text in some]
        dataset[first : first + len(encoded)] = np.array(encoded, dataset.dtype)
    return dataset
