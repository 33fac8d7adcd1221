"""NumPy's npz: a zip of named arrays, or of the parts of one SciPy sparse matrix."""

import math
import shutil
import weakref
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from fractions import Fraction
from typing import IO, BinaryIO

import numpy as np

from drcli.arrays import Array, SparseArray, Values
from drcli.errors import InputError
from drcli.formats import convert, npy
from drcli.formats.archive import Archive, Change, Entry
from drcli.formats.room import Load, require_room
from drcli.formats.source import Source, damage_reported
from drcli.tensor import Tensor

SPARSE_KEY = "matrix"
_MOST_DEFLATED = 1032  # bytes that one byte can stand for
_INDEX_PARTS = {"indptr", "row", "coords", "offsets"}
_SPARSE_PARTS = {"format", "shape", "data", "indices", "col", "_is_array", *_INDEX_PARTS}


class Npz(Archive):
    format = "npz"

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._headers, self._parts = {}, set[str]()
        with self._reading():
            # Opened once, since each opening reads the whole directory.
            self._zip = zipfile.ZipFile(file := source.open())
            weakref.finalize(self, file.close)
            for member in self._zip.namelist():
                if member.endswith(".npy"):
                    with self._zip.open(member) as stream:
                        self._headers[member.removesuffix(".npy")] = npy.read_header(stream)
            self._total_bytes = sum(header.nbytes for header in self._headers.values())
            keys = self._headers.keys()
            if {"format", "shape", "data"} <= keys and _INDEX_PARTS & keys:
                self._parts, self.main_key = _SPARSE_PARTS & keys, SPARSE_KEY
            entries = {
                key: Entry(header.shape, header.dtype.kind, header.dtype.itemsize)
                for key, header in self._headers.items()
                if key not in self._parts
            }
            if self._parts:
                self._require_room("shape", (2,), ["shape"])
                shape = tuple(self._array("shape").tolist())
                entries[SPARSE_KEY] = Entry(shape, self._headers["data"].dtype.kind)
        self.entries = entries

    def load(self, key: str) -> Values:
        is_sparse = key == self.main_key
        with self._reading():
            self._require_room(key, self.entries[key].shape, [*self._parts] if is_sparse else [key])
            return self._sparse() if is_sparse else self._array(key)

    def rewrite(self, changes: Mapping[str, Change], stream: BinaryIO, only: bool = False) -> None:
        is_compressed = any(member.compress_type for member in self._zip.infolist())
        replaces_sparse = self.main_key in changes
        with zipfile.ZipFile(stream, "w") as archive:
            for member in dict.fromkeys(self._zip.namelist()):
                key = member.removesuffix(".npy")
                if member.endswith(".npy") and key in changes and key != self.main_key:
                    _add_arrays(archive, changes[key].arrays(), is_compressed)
                elif not only and not (replaces_sparse and key in self._parts):
                    with _create_member(archive, member, is_compressed) as target:
                        self._copy(member, target)
            if replaces_sparse:
                parts = _sparse_parts(changes[SPARSE_KEY].make()[0], "_is_array" in self._parts)
                _add_arrays(archive, parts, is_compressed)

    def _require_room(self, key: str, shape: tuple[int, ...], parts: Sequence[str]) -> None:
        for part in parts:
            header = self._headers[part]
            header.refuse_pickle(self.full_name(part))
            held = self._zip.getinfo(f"{part}.npy").file_size
            if header.nbytes > min(held, _MOST_DEFLATED * self.source.size):
                raise ValueError(f"{part} is too short for its shape {header.shape}")
        size, is_sparse = sum(self._headers[part].nbytes for part in parts), key == self.main_key
        data = self._headers["data" if is_sparse else key]
        stored = math.prod(data.shape) if is_sparse else None
        listed = "indptr" not in self._parts
        share = size / max(self._total_bytes, 1)
        load = Load(self.format, shape, stored, data.dtype.itemsize, listed, share=share)
        require_room(self.full_name(key), load, size)

    def _copy(self, member: str, target: IO[bytes]) -> None:
        try:
            with self._zip.open(member) as stream:
                shutil.copyfileobj(stream, target)
        except OSError:
            raise  # it may be the output that failed
        except Exception:
            with self._reading():
                raise

    def _reading(self) -> AbstractContextManager[None]:
        return damage_reported(self.source.name, "npz file", zipfile.BadZipFile, *npy.HEADER_ERRORS)

    def _array(self, key: str) -> Array:
        with self._zip.open(f"{key}.npy") as stream:
            return convert.decoded(np.lib.format.read_array(stream, allow_pickle=False))

    def _sparse(self) -> SparseArray:
        from scipy import sparse

        layout, shape = self._array("format").item(), self.entries[SPARSE_KEY].shape
        data = convert.sparse_data(self._array("data"))
        convert.require_sparse_shape(shape, self.source.name)
        if layout in ("csr", "csc", "bsr"):
            indices, pointers = self._array("indices"), self._array("indptr")
            matrix = convert.compressed(layout, data, indices, pointers, shape)
            return matrix.tocsr() if layout == "bsr" else matrix
        if layout == "dia":
            return sparse.dia_array((data, self._array("offsets")), shape=shape).tocsr()
        if layout != "coo":
            raise ValueError(f"its sparse format is {layout!r}")
        if "coords" in self._parts:
            return sparse.coo_array((data, tuple(self._array("coords"))), shape=shape)
        return sparse.coo_array((data, (self._array("row"), self._array("col"))), shape=shape)


def write(tensors: Sequence[Tensor], step: Fraction, stream: BinaryIO) -> list[str]:
    if all(convert.is_dense(own.values) or len(own.shape) > 2 for own in tensors):
        write_arrays({tensor.key or "matrix": tensor.values for tensor in tensors}, stream)
    elif len(tensors) == 1:
        write_arrays(_sparse_parts(convert.to_sparse(tensors[0].values), is_array=True), stream)
    else:
        raise InputError("npz holds only one sparse matrix; choose one, or write h5")
    return []


def write_arrays(arrays: Mapping[str, Values], stream: BinaryIO) -> None:
    """Like `np.savez`, but the same arrays always give the same bytes."""
    with zipfile.ZipFile(stream, "w") as archive:
        _add_arrays(archive, arrays, is_compressed=False)


def write_new(changes: Mapping[str, Change], stream: BinaryIO) -> None:
    """A compressed file of just these arrays."""
    with zipfile.ZipFile(stream, "w") as archive:
        for change in changes.values():
            _add_arrays(archive, change.arrays(), is_compressed=True)


def _add_arrays(
    archive: zipfile.ZipFile, arrays: Mapping[str, Values], is_compressed: bool
) -> None:
    for key, values in arrays.items():
        with _create_member(archive, f"{key}.npy", is_compressed) as target:
            npy.write_array(convert.to_dense(values), target)


def _create_member(archive: zipfile.ZipFile, member: str, is_compressed: bool) -> IO[bytes]:
    info = zipfile.ZipInfo(member)  # with a fixed date
    info.compress_type = zipfile.ZIP_DEFLATED if is_compressed else zipfile.ZIP_STORED
    return archive.open(info, "w", force_zip64=True)


def _sparse_parts(matrix: SparseArray, is_array: bool) -> dict[str, Array]:
    """The members that `scipy.sparse.load_npz` expects."""
    if matrix.format in ("csr", "csc"):
        parts = {"indices": matrix.indices, "indptr": matrix.indptr}
    else:
        matrix = matrix.tocoo()
        is_matrix = matrix.ndim == 2
        parts = {"row": matrix.row, "col": matrix.col} if is_matrix else {"coords": matrix.coords}
    parts |= {"format": matrix.format.encode(), "shape": matrix.shape, "data": matrix.data}
    if is_array:
        parts["_is_array"] = True
    return {key: np.asarray(part) for key, part in parts.items()}
