"""One array in an HDF5 file: a dataset, or a group that holds a sparse matrix's parts."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from drcli.arrays import Array, SparseArray
from drcli.errors import InputError
from drcli.formats import convert
from drcli.formats.archive import Entry
from drcli.formats.hdf5.files import Node, is_ordered, text_attribute
from drcli.formats.source import damage_reported
from drcli.formats.stored import Block, block_shape, blocks_of, within
from drcli.labels import readable
from drcli.resources import require_memory

SPARSE_PARTS = ("data", "indices", "indptr")
_LABELS_AT_ONCE = 2**15
_CHUNK_CACHE_BYTES = 2**23
_WIDEST_PADDED = 256


def describe(dataset: Node) -> Entry:
    try:
        dtype = dataset.dtype
    except TypeError:  # NumPy has no such type
        return Entry(dataset.shape or (), "O")
    if dataset.shape is None:
        return Entry((0,), "O")
    if h5py.check_string_dtype(dtype):
        return Entry(dataset.shape, "U")
    return Entry(dataset.shape + dtype.shape, dtype.base.kind, dtype.base.itemsize)


def read_dense(dataset: Node, name: str) -> Array:
    if dataset.shape is None:
        raise InputError(f"{name} holds no values; choose another array")
    size = math.prod(dataset.shape) * dataset.dtype.itemsize
    require_memory(size, f"{name}: an array of shape {dataset.shape}")
    require_readable(dataset, name)
    if describe(dataset).is_real and dataset.chunks and dataset.size and not dataset.dtype.shape:
        array = np.empty(dataset.shape, dataset.dtype)
        read_block(dataset, tuple(slice(0, length) for length in array.shape), array)
        return array
    array = np.asarray(dataset[()])
    return convert.decoded(array) if h5py.check_string_dtype(dataset.dtype) else array


def read_block(dataset: Node, block: Block, out: Array) -> None:
    """A few hundred chunks at a time."""
    lengths = dataset.chunks and block_shape(dataset.shape, dataset.chunks, dataset.dtype.itemsize)
    for own in blocks_of(out.shape, lengths or out.shape):
        dataset.read_direct(out, within(block, own), own)


def chunk_bytes(dataset: Node) -> int:
    return int(math.prod(dataset.chunks or (0,)) * dataset.id.get_type().get_size())


def cache_bytes(dataset: Node) -> int:
    """The memory that HDF5 fills with chunks and their index, to read or to copy a dataset."""
    if not dataset.chunks:
        return _CHUNK_CACHE_BYTES if dataset.is_virtual else 0
    count = dataset.size // math.prod(dataset.chunks) + 1
    return int(min(count * chunk_bytes(dataset), _CHUNK_CACHE_BYTES) + min(count * 200, 2**25))


def require_readable(dataset: Node, name: str) -> None:
    properties = dataset.id.get_create_plist()
    for position in range(properties.get_nfilters()):
        number, _, _, title = properties.get_filter(position)
        if not h5py.h5z.filter_avail(number):
            with suppress(ImportError):
                import_module("hdf5plugin")  # registers its filters
        if not h5py.h5z.filter_avail(number):
            raise InputError(
                f"{name} is compressed with the HDF5 filter {convert.text_of(title)[:40]} "
                f"({number}), which is not installed; pip install hdf5plugin"
            )
    if missing := missing_source(dataset):
        raise InputError(
            f"{name} takes its values from {missing}, which cannot be found; "
            "keep the files together, and give this one by its path"
        )


def missing_source(dataset: Node) -> str | None:
    """A source of its values that cannot be found, for which HDF5 would quietly read zeros."""
    for name, source in sources(dataset):
        if source is None:
            return name
    return next((name for name, _, _ in dataset.external or () if not Path(name).exists()), None)


def sources(dataset: Node) -> Iterator[tuple[str, Node]]:
    """What a virtual dataset is made of, by name. None for what cannot be opened."""
    mappings = dataset.virtual_sources() if dataset.is_virtual else ()
    for file_name, key in dict.fromkeys((own.file_name, own.dset_name) for own in mappings):
        path = Path(dataset.file.filename).parent / file_name
        if file_name == ".":
            yield key, dataset.file.get(key)
        elif dataset.file.driver != "fileobj" and h5py.is_hdf5(path):
            with h5py.File(path, "r", locking=False) as file:
                yield f"{file_name}::{key}", file.get(key)
        else:
            yield file_name, None


def sparse_layout(group: Node) -> tuple[str, tuple[int, ...]] | None:
    """The layout (csr or csc) and shape of a sparse matrix of AnnData, h5sparse or 10x."""
    if not all(isinstance(group.get(part), h5py.Dataset) for part in SPARSE_PARTS):
        return None
    stated = group.attrs.get("shape", group.attrs.get("h5sparse_shape", group.get("shape")))
    if getattr(stated, "shape", None) != (2,):
        return None
    shape = tuple(map(int, stated))
    for attribute in ("encoding-type", "h5sparse_format", "format"):
        if (layout := text_attribute(group, attribute)[:3]) in ("csr", "csc"):
            return layout, shape
    if "barcodes" in group:
        return "csc", shape
    if shape[0] == shape[1]:  # nothing tells its rows from its columns
        return None
    return "csr" if group["indptr"].size == shape[0] + 1 else "csc", shape


def read_sparse(group: Node, layout: str, shape: tuple[int, ...], name: str) -> SparseArray:
    data, indices, pointers = (read_dense(group[part], name) for part in SPARSE_PARTS)
    convert.require_real(data, name)
    convert.require_sparse_shape(shape, name)
    return convert.compressed(layout, data, indices, pointers, shape)


def write_dense(
    parent: Node, name: str, array: Any, like: Node = None, dtype: Any = None, **storage: Any
) -> Node:
    """Stored as `like` is: chunked, compressed, extendable. `array` may be on disk."""
    if like is not None and like.chunks and array.ndim == like.ndim:
        ends = zip(like.maxshape, array.shape, strict=True)
        limits = [None if limit is None or not length else length for limit, length in ends]
        chunks = zip(like.chunks, limits, strict=True)
        # Other filters may be missing where it is read, and LZF's bytes differ from run to run.
        known = like.compression in (None, "gzip")
        storage |= {
            "chunks": tuple(min(chunk, limit or chunk) for chunk, limit in chunks),
            "maxshape": tuple(limits),
            "compression": like.compression if known else "gzip",
            "compression_opts": like.compression_opts if known else 1,
            "shuffle": like.shuffle,
            "fletcher32": like.fletcher32,
        }
    ordered = like is not None and is_ordered(like)
    dataset = parent.create_dataset(
        name, array.shape, dtype or array.dtype, track_order=ordered, **storage
    )
    fill(dataset, array)
    return dataset


def fill(dataset: Node, array: Array, draw: tuple[int, ...] = ()) -> None:
    """In whole chunks, and in the same order whether or not the array is in memory."""
    if array.size:
        chunk = dataset.chunks and dataset.chunks[len(draw) :]
        lengths = block_shape(array.shape, chunk, dataset.dtype.itemsize)
        for block in blocks_of(array.shape, lengths):
            dataset[(*draw, *block)] = np.asarray(array[block], dataset.dtype)


def write_sparse_parts(group: Node, matrix: SparseArray, like: Node = None) -> None:
    index_type = convert.index_type(matrix.shape, matrix.nnz)
    for part in SPARSE_PARTS:
        old = None if like is None else like[part]
        part_index_type = index_type if old is None else old.dtype
        dtype = None if part == "data" else part_index_type
        write_dense(group, part, getattr(matrix, part), old, dtype)


def write_texts(parent: Node, name: str, texts: Iterable[str], count: int) -> Node:
    dataset, rest = parent.create_dataset(name, (count,), h5py.string_dtype()), iter(texts)
    for first in range(0, count, _LABELS_AT_ONCE):
        some = islice(rest, _LABELS_AT_ONCE)
        encoded = [readable(text).encode().replace(b"\0", b"") for text in some]
        dataset[first : first + len(encoded)] = np.array(encoded, dataset.dtype)
    return dataset


def write_padded_texts(parent: Node, name: str, texts: Sequence[str]) -> Node:
    """All of one width, which PyTables needs, unless a long one would multiply their size."""
    if max(map(len, texts), default=0) > _WIDEST_PADDED:
        return write_texts(parent, name, texts, len(texts))
    return parent.create_dataset(
        name, data=np.array([readable(text).encode() for text in texts], "S")
    )


class _LazyLabels(Sequence[str]):
    """Read a stretch at a time: a million cells' names would take more memory than streaming."""

    def __init__(self, dataset: Node, name: str, field: str | None = None) -> None:
        self._dataset, self._name, self._field = dataset, name, field
        self._looked_up: dict[int, list[str]] = {}

    def _texts(self, number: int) -> list[str]:
        with damage_reported(self._name, "HDF5 file"):
            require_readable(self._dataset, self._name)
            array = self._dataset[number * _LABELS_AT_ONCE : (number + 1) * _LABELS_AT_ONCE]
        array = convert.decoded(array[self._field] if self._field else array)
        if array.dtype.kind == "f":  # in its type's own digits; and zone 7.0 is still "7"
            return [str(label).removesuffix(".0") for label in array]
        return [str(label) for label in array.tolist()]

    @cached_property
    def _length(self) -> int:
        return len(self._dataset)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, position: Any) -> Any:
        if isinstance(position, slice):
            return [self[at] for at in range(len(self))[position]]
        number, at = divmod(range(len(self))[position], _LABELS_AT_ONCE)
        if number not in self._looked_up:
            self._looked_up[number] = self._texts(number)
        return self._looked_up[number][at]

    def __iter__(self) -> Iterator[str]:
        for number in range(math.ceil(len(self) / _LABELS_AT_ONCE)):
            yield from self._texts(number)


def labels(node: Node, length: int, name: str, field: str | None = None) -> Sequence[str] | None:
    fits = isinstance(node, h5py.Dataset) and node.shape == (length,)
    return _LazyLabels(node, name, field) if fits else None


def as_whole_numbers(labels: Sequence[str]) -> Array | None:
    """Labels such as zones and years, if they would read back the same."""
    if all(re.fullmatch("0|[1-9][0-9]{0,8}", label) for label in labels):
        return np.array([int(label) for label in labels], np.int32)
    return None
