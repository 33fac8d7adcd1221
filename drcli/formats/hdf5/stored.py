"""HDF5 arrays that stay on disk."""

import math
from collections.abc import Sequence
from pathlib import Path

import h5py

from drcli.edges import Array
from drcli.formats.hdf5 import arrays
from drcli.formats.hdf5.files import Node
from drcli.formats.source import damage_reported
from drcli.formats.stored import Block, RawArray, StoredArray, Unpacked
from drcli.formats.stored_sparse import StoredSparse

_CHUNK_CACHE_BYTES = 2**23  # HDF5's default, at its largest
_LONG_CHUNK = 2048  # a longer one would be read again for every tile that crosses it


class _Dataset(StoredArray):
    def __init__(self, dataset: Node, name: str) -> None:
        super().__init__(dataset.shape, dataset.dtype, name)
        self._dataset = dataset
        chunk = math.prod(dataset.chunks or (0,)) * self.dtype.itemsize
        self.working_bytes = _CHUNK_CACHE_BYTES + 3 * chunk

    def fill(self, block: Block, out: Array) -> None:
        with damage_reported(self.name, "HDF5 file"):
            self._dataset.read_direct(out, block)


def dense(dataset: Node, path: Path, name: str) -> StoredArray:
    """`path` is the dataset's file."""
    arrays.require_readable(dataset, name)
    offset, properties = dataset.id.get_offset(), dataset.id.get_create_plist()
    is_usual_type = dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype)
    if offset is not None and is_usual_type and dataset.id.get_storage_size() == dataset.nbytes:
        return RawArray(path.open("rb"), offset, dataset.shape, dataset.dtype, name)
    array = _Dataset(dataset, name)
    is_long = dataset.ndim > 1 and max(dataset.chunks or (0,)) > _LONG_CHUNK
    return Unpacked(array, dataset.chunks) if properties.get_nfilters() or is_long else array


def sparse(group: Node, layout: str, shape: Sequence[int], path: Path, name: str) -> StoredSparse:
    data, indices = (dense(group[part], path, name) for part in ("data", "indices"))
    return StoredSparse(layout, shape, (data, indices, _Dataset(group["indptr"], name)), name)


def can_stay(node: Node) -> bool:
    """Whether a dataset, or a sparse matrix's group, holds plain numbers."""
    if not isinstance(node, h5py.Dataset):
        return arrays.sparse_layout(node) is not None and all(
            can_stay(node[part]) and node[part].ndim == 1 for part in arrays.SPARSE_PARTS
        )
    is_number = arrays.describe(node).is_real and node.dtype.itemsize <= 8 and not node.dtype.shape
    return bool(is_number and node.ndim and node.size)
