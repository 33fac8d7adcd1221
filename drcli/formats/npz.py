"""NumPy's npz: a zip of named arrays, or of the parts of one SciPy sparse matrix."""

import math
import shutil
import weakref
import zipfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from fractions import Fraction
from functools import partial
from typing import IO, BinaryIO

import numpy as np

from drcli.arrays import Array, SparseArray, Values, is_sparse
from drcli.errors import InputError
from drcli.formats import convert, npy
from drcli.formats.archive import Archive, Change, Entry
from drcli.formats.room import Load, require_room
from drcli.formats.source import Source, damage_reported
from drcli.resources import require_memory
from drcli.tensor import Tensor

SPARSE_KEY = "matrix"
_MOST_DEFLATED = 1032  # bytes that one byte can stand for
_SPARSE_PARTS = {"format", "shape", "data", "indices", "indptr", "row", "col", "coords", "offsets"}


class Npz(Archive):
    format = "npz"

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._headers = {}
        with self._reading():
            # Opened once: each opening reads the whole directory.
            self._zip = zipfile.ZipFile(file := source.open())
            weakref.finalize(self, file.close)
            for member in self._zip.namelist():
                if member.endswith(".npy"):
                    with self._zip.open(member) as stream:
                        self._headers[member.removesuffix(".npy")] = npy.read_header(stream)
            self._sizes = {
                k: math.prod(h.shape) * h.dtype.itemsize for k, h in self._headers.items()
            }
            entries = {
                key: Entry(h.shape, h.dtype.kind, h.dtype.itemsize)
                for key, h in self._headers.items()
            }
            self._parts: set[str] = set()
            if self._holds_sparse(entries):
                self._parts = (_SPARSE_PARTS | {"_is_array"}) & entries.keys()
                whole = Entry(tuple(self._array("shape").tolist()), entries["data"].kind)
                entries = {key: entry for key, entry in entries.items() if key not in self._parts}
                entries[SPARSE_KEY] = whole
                self.main_key = SPARSE_KEY
        self.entries, self._total_size = entries, sum(self._sizes.values())

    def load(self, key: str) -> Values:
        self._require_room(key)
        if key == self.main_key:
            with damage_reported(self.source.name, "sparse npz file"):
                return self._sparse()
        return self._array(key)

    def rewrite(self, changes: Mapping[str, Change], stream: BinaryIO, only: bool = False) -> None:
        def members(key: str) -> Mapping[str, Array]:
            arrays = changes[key].arrays()
            if key == self.main_key:
                return _sparse_parts(arrays[key], is_array="_is_array" in self._parts)
            return {name: convert.to_dense(values) for name, values in arrays.items()}

        dropped = self._parts if self.main_key in changes else set()
        makers = {key: partial(members, key) for key in changes}
        self._write_copy(makers, lambda key: not only and key not in dropped, stream)

    def _write_copy(
        self,
        makers: Mapping[str, Callable[[], Mapping[str, Array]]],
        is_kept: Callable[[str], bool],
        stream: BinaryIO,
    ) -> None:
        """The arrays that a maker gives take its key's place, or else come last."""
        waiting = dict(makers)
        with (
            self.source.open() as file,
            zipfile.ZipFile(file) as old,
            zipfile.ZipFile(stream, "w") as archive,
        ):
            compressed = any(member.compress_type for member in old.infolist())
            for member in dict.fromkeys(old.namelist()):
                key = member.removesuffix(".npy")
                if member.endswith(".npy") and key in waiting:
                    add_arrays(archive, waiting.pop(key)(), compressed)
                elif is_kept(key):
                    with _create_member(archive, member, compressed) as target:
                        self._copy(old, member, target)
            for make in waiting.values():
                add_arrays(archive, make(), compressed)

    def _require_room(self, key: str) -> None:
        is_sparse = key == self.main_key
        size = sum(self._sizes[part] for part in (self._parts if is_sparse else [key]))
        if size > _MOST_DEFLATED * self.source.size:
            return  # reading will say that it is damaged
        data = self._headers["data" if is_sparse else key]
        stored, listed = math.prod(data.shape) if is_sparse else None, "indptr" not in self._parts
        shape, share = self.entries[key].shape, size / max(self._total_size, 1)
        load = Load(self.format, shape, stored, data.dtype.itemsize, listed, share=share)
        require_room(f"{self.source.name}::{key}", load, size)

    def _copy(self, archive: zipfile.ZipFile, member: str, target: IO[bytes]) -> None:
        try:
            with archive.open(member) as stream:
                shutil.copyfileobj(stream, target)
        except OSError:
            raise  # it may be the output that failed
        except Exception:
            with damage_reported(self.source.name, "npz file", zipfile.BadZipFile):
                raise

    @staticmethod
    def _holds_sparse(entries: Mapping[str, Entry]) -> bool:
        return {"format", "shape", "data"} <= entries.keys() and bool(
            {"indptr", "row", "coords", "offsets"} & entries.keys()
        )

    def _reading(self) -> AbstractContextManager[None]:
        return damage_reported(self.source.name, "npz file", zipfile.BadZipFile, *npy.HEADER_ERRORS)

    def _array(self, key: str) -> Array:
        header, name = self._headers[key], f"{self.source.name}::{key}"
        header.refuse_pickle(name)
        size = self._sizes[key]
        with self._reading(), self._zip.open(f"{key}.npy") as stream:
            if size > self._zip.getinfo(f"{key}.npy").file_size:
                raise ValueError(f"{key} is too short for its shape {header.shape}")
            require_memory(size, f"{name}: an array of shape {header.shape}")
            array: Array = np.lib.format.read_array(stream, allow_pickle=False)
        return convert.decoded(array)

    def _sparse(self) -> SparseArray:
        from scipy import sparse

        layout, shape = self._array("format").item(), self.entries[SPARSE_KEY].shape
        data = convert.sparse_data(self._array("data"))
        if layout in ("csr", "csc", "bsr"):
            indices, pointers = self._array("indices"), self._array("indptr")
            matrix = convert.compressed(layout, data, indices, pointers, shape, self.source.name)
            return matrix.tocsr() if layout == "bsr" else matrix
        convert.require_sparse_shape(shape, self.source.name)
        if layout == "dia":
            return sparse.dia_array((data, self._array("offsets")), shape=shape).tocsr()
        if layout != "coo":
            raise ValueError(f"its sparse format is {layout!r}")
        if "coords" in self._parts:
            return sparse.coo_array((data, tuple(self._array("coords"))), shape=shape)
        return sparse.coo_array((data, (self._array("row"), self._array("col"))), shape=shape)


def write(matrices: Sequence[Tensor], step: Fraction, stream: BinaryIO) -> list[str]:
    if all(convert.is_dense(own.values) or len(own.shape) > 2 for own in matrices):
        arrays = {matrix.key or "matrix": convert.to_dense(matrix.values) for matrix in matrices}
    elif len(matrices) == 1:
        arrays = _sparse_parts(convert.to_sparse(matrices[0].values), is_array=True)
    else:
        raise InputError("npz holds only one sparse matrix; choose one, or write h5")
    write_arrays(arrays, stream)
    return []


def write_arrays(arrays: Mapping[str, Array], stream: BinaryIO) -> None:
    """Like `np.savez`, but the same arrays always give the same bytes."""
    with zipfile.ZipFile(stream, "w") as archive:
        add_arrays(archive, arrays, packed=False)


def write_new(changes: Mapping[str, Change], stream: BinaryIO) -> None:
    """A compressed file of just these arrays."""
    with zipfile.ZipFile(stream, "w") as archive:
        for change in changes.values():
            add_arrays(archive, change.arrays(), packed=True)


def add_arrays(archive: zipfile.ZipFile, arrays: Mapping[str, Array], packed: bool) -> None:
    for key, array in arrays.items():
        with _create_member(archive, f"{key}.npy", packed) as target:
            npy.write_array(array, target)


def _create_member(archive: zipfile.ZipFile, member: str, compressed: bool) -> IO[bytes]:
    info = zipfile.ZipInfo(member)  # with a fixed date
    info.compress_type = zipfile.ZIP_DEFLATED if compressed else zipfile.ZIP_STORED
    return archive.open(info, "w", force_zip64=True)


def _sparse_parts(matrix: SparseArray, is_array: bool) -> dict[str, Array]:
    """The members that `scipy.sparse.load_npz` expects."""
    assert is_sparse(matrix)
    if matrix.format in ("csr", "csc"):
        parts = {"indices": matrix.indices, "indptr": matrix.indptr}
    else:
        matrix = matrix.tocoo()
        flat = matrix.ndim != 2
        parts = {"coords": matrix.coords} if flat else {"row": matrix.row, "col": matrix.col}
    parts |= {"format": matrix.format.encode(), "shape": matrix.shape, "data": matrix.data}
    if is_array:
        parts["_is_array"] = True
    return {key: np.asarray(part) for key, part in parts.items()}
