"""HDF5 arrays that stay on disk."""

import h5py

from drcli.arrays import Array
from drcli.formats.extents import Extent
from drcli.formats.hdf5 import arrays
from drcli.formats.hdf5.files import Node
from drcli.formats.source import damage_reported
from drcli.formats.stored import Block, Cached, RawArray, StoredArray
from drcli.formats.stored_sparse import StoredSparse

# A long chunk would be read for every tile that crosses it, and a tiny one is mostly overhead.
_LONG_CHUNK, _TINY_CHUNK_BYTES = 2048, 2**13


class _Dataset(StoredArray):
    def __init__(self, dataset: Node, name: str, chunk_bytes: int) -> None:
        super().__init__(dataset.shape, dataset.dtype, name)
        self._dataset, self.working_bytes = dataset, arrays.cache_bytes(dataset) + 2 * chunk_bytes

    def fill(self, block: Block, out: Array) -> None:
        with damage_reported(self.name, "HDF5 file"):
            arrays.read_block(self._dataset, block, out)


def dense(dataset: Node, file: Node, raw: Extent, name: str) -> StoredArray:
    """`raw` has the bytes of `file`, from which a link may have led to the dataset."""
    arrays.require_readable(dataset, name)
    offset = dataset.id.get_offset() if dataset.id.fileno == file.id.fileno else None
    is_usual_type = dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype)
    if offset is not None and is_usual_type and dataset.id.get_storage_size() == dataset.nbytes:
        bare = RawArray(raw, dataset.shape, dataset.dtype, offset)
        bare.name = name
        return bare
    parts = [_chunking(source) for _, source in arrays.sources(dataset)]
    size, chunk, is_slow = max(parts, default=_chunking(dataset))
    array = _Dataset(dataset, name, size)
    return Cached(array, chunk) if is_slow and len(chunk) == dataset.ndim else array


def sparse(group: Node, file: Node, raw: Extent, name: str) -> StoredSparse:
    layout = arrays.sparse_layout(group)
    assert layout
    data, indices = (dense(group[part], file, raw, name) for part in ("data", "indices"))
    arrays.require_readable(pointers := group["indptr"], name)
    parts = (data, indices, _Dataset(pointers, name, arrays.chunk_bytes(pointers)))
    return StoredSparse(*layout, parts, name)


def _chunking(dataset: Node) -> tuple[int, tuple[int, ...], bool]:
    """A chunk's bytes and shape, and whether reading the dataset by tiles would be slow."""
    size, chunk = arrays.chunk_bytes(dataset), dataset.chunks or ()
    is_long = len(chunk) > 1 and max(chunk) > _LONG_CHUNK
    is_compressed = dataset.id.get_create_plist().get_nfilters() > 0
    return size, chunk, is_compressed or is_long or 0 < size < _TINY_CHUNK_BYTES


def can_stay(node: Node) -> bool:
    """Whether a dataset, or a sparse matrix's group, holds plain numbers."""
    if not isinstance(node, h5py.Dataset):
        return arrays.sparse_layout(node) is not None and all(
            can_stay(node[part]) and node[part].ndim == 1 for part in arrays.SPARSE_PARTS
        )
    is_number = arrays.describe(node).is_real and node.dtype.itemsize <= 8 and not node.dtype.shape
    return bool(is_number and node.ndim and node.size)
