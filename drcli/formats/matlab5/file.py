"""A MAT-file's variables, and the fields of its single structs as `name/field`."""

import io
import math
import struct
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, BinaryIO, cast

import numpy as np

from drcli.arrays import Values
from drcli.errors import InputError
from drcli.formats import matlab, npy
from drcli.formats.archive import Archive, Change, Entry
from drcli.formats.matlab5.elements import COMPRESSED, MATRIX, Pieces, Variable, encode, tagged
from drcli.formats.room import Load, require_room
from drcli.formats.source import Source, damage_reported
from drcli.resources import require_memory
from drcli.tensor import Tensor

_HEADER = b"MATLAB 5.0 MAT-file, written by drcli".ljust(116) + bytes(8) + b"\0\1IM"
_OBJECTS_OFFSET = slice(116, 124)  # of the nameless variable that holds every object's data
_START_BYTES, _CHUNK_BYTES = 2**12, 2**16


@dataclass(frozen=True)
class _Place:
    offset: int  # of the tag
    size: int  # after the tag
    compressed: bool


class Matlab5(Archive):
    format = "mat"

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._header = source.head()[: len(_HEADER)]
        self._order = "<" if self._header.endswith(b"IM") else ">"
        self._places: list[tuple[str, _Place]] = []
        entries: dict[str, Entry] = {}
        with self._reading():
            for place in self._scan():
                variable = self._variable(place, _START_BYTES)
                self._places.append((variable.name, place))
                if variable.name:
                    whole = self._variable(place) if variable.is_single_struct else variable
                    entries.update(_entries(variable.name, whole))
        self.entries, self._place_of = entries, dict(self._places)

    def load(self, key: str) -> Values:
        name, *path = key.split("/")
        with self._reading():
            place = self._place_of[name]
            self._require_room(key, place)
            variable = self._variable(place)
            for field in path:
                variable = variable.fields()[field]
            return variable.values(self.full_name(key))

    def rewrite(self, changes: Mapping[str, Change], stream: BinaryIO, only: bool = False) -> None:
        new = {key: change.make()[0] for key, change in changes.items()}
        if only:
            return _write_variables(new, stream)
        header, changed = bytearray(self._header), {key.partition("/")[0] for key in new}
        (objects,) = struct.unpack(self._order + "Q", header[_OBJECTS_OFFSET])
        stream.write(header)
        for name, place in self._places:
            if place.offset == objects:
                header[_OBJECTS_OFFSET] = struct.pack(self._order + "Q", stream.tell())
            if name in changed:
                with self._reading():
                    start = self._variable(place, _START_BYTES)
                    variable = self._variable(place) if start.is_single_struct else start
                    pieces = self._replaced(name, variable, new)
                emit = self._emit_compressed if place.compressed else _emit
                emit(pieces, stream)
            else:
                self.source.copy_to(stream, place.offset, 8 + place.size)
        stream.seek(0)
        stream.write(header)

    def _replaced(self, key: str, variable: Variable, new: Mapping[str, Values]) -> Pieces:
        if key in new:
            return encode(variable.name, new[key], self._order)
        elements = variable.elements()
        # A struct's fields follow its flags, shape, name, width of field names, and field names.
        pieces: Pieces = [element.whole for element in elements[:5]]
        for (field, child), element in zip(variable.fields().items(), elements[5:], strict=True):
            changed = any(f"{other}/".startswith(f"{key}/{field}/") for other in new)
            pieces += self._replaced(f"{key}/{field}", child, new) if changed else [element.whole]
        return tagged(MATRIX, pieces, self._order)

    def _emit_compressed(self, pieces: Pieces, stream: BinaryIO) -> None:
        """The tag holds the size, so it is written last."""
        start = stream.tell()
        stream.write(bytes(8))
        deflating = _Deflating(stream)
        _emit(pieces, cast(BinaryIO, deflating))
        deflating.finish()
        end = stream.tell()
        stream.seek(start)
        stream.write(struct.pack(self._order + "II", COMPRESSED, end - start - 8))
        stream.seek(end)

    def _require_room(self, key: str, place: _Place) -> None:
        """A variable is held whole, so a field keeps its struct in memory."""
        start, size = self._variable(place, _START_BYTES), self._inflated_size(place)
        shape, is_field = self.entries[key].shape, "/" in key
        count = math.prod(shape)
        is_sparse = start.kind == "sparse" or count > size
        stored = size // 12 if is_sparse else None
        itemsize = 8 if is_sparse else min(size // max(count, 1), 8)
        share = place.size / self.source.size
        kept = 2 * size if is_field else 0
        load = Load(self.format, shape, stored, itemsize, kept=kept, share=share)
        reading = size + place.size if place.compressed else size
        require_room(self.full_name(key), load, reading, guessed=is_field)

    def _reading(self) -> AbstractContextManager[None]:
        return damage_reported(self.source.name, "MAT-file", struct.error)

    def _bytes(self, offset: int, size: int) -> memoryview:
        return self.source.read_array(offset, np.dtype(np.uint8), (size,)).data

    def _scan(self) -> Iterator[_Place]:
        offset, end = len(_HEADER), self.source.size
        while offset < end:
            type, size = struct.unpack(self._order + "II", self._bytes(offset, 8))
            if type not in (MATRIX, COMPRESSED) or offset + 8 + size > end:
                raise ValueError(f"no whole variable starts at byte {offset}")
            yield _Place(offset, size, type == COMPRESSED)
            offset += 8 + size

    def _variable(self, place: _Place, limit: int = 2**32) -> Variable:
        if not place.compressed:
            return Variable(self._bytes(place.offset + 8, min(place.size, limit)), self._order)
        if limit <= _START_BYTES:
            return Variable(memoryview(self._inflated_start(place))[8:], self._order)
        size = self._inflated_size(place)
        require_memory(size + place.size, f"{self.source.name}: a variable", at_worst=8 * size)
        return Variable(_inflate(self._bytes(place.offset + 8, place.size), size)[8:], self._order)

    def _inflated_start(self, place: _Place) -> bytes:
        stored = self._bytes(place.offset + 8, min(place.size, _START_BYTES))
        return zlib.decompressobj().decompress(stored, _START_BYTES)

    def _inflated_size(self, place: _Place) -> int:
        if not place.compressed:
            return place.size
        return 8 + int(struct.unpack_from(self._order + "II", self._inflated_start(place))[1])


def _inflate(stored: memoryview, size: int) -> memoryview:
    inflater, whole, filled = zlib.decompressobj(), np.empty(size, np.uint8).data, 0
    for start in range(0, len(stored), _CHUNK_BYTES):
        chunk = inflater.decompress(stored[start : start + _CHUNK_BYTES])
        if filled + len(chunk) > size:
            raise ValueError("a variable is longer than it claims")
        whole[filled : filled + len(chunk)] = chunk
        filled += len(chunk)
    if not inflater.eof:
        raise ValueError("a variable is shorter than it claims")
    return whole[:filled]


def _entries(key: str, variable: Variable) -> Iterator[tuple[str, Entry]]:
    if variable.is_single_struct:
        for field, child in variable.fields().items():
            yield from _entries(f"{key}/{field}", child)
    elif variable.kind in (*matlab.CLASSES, "sparse"):
        kind = matlab.CLASSES.get(variable.kind, np.dtype(float)).kind
        yield key, Entry(variable.shape, "c" if variable.is_complex else kind)
    elif variable.kind == "char":
        yield key, Entry(variable.shape[:1], "U")
    else:
        yield key, Entry(variable.shape, "O")


class _Deflating(io.RawIOBase):
    def __init__(self, stream: BinaryIO) -> None:
        self._deflater, self._stream = zlib.compressobj(), stream

    def write(self, data: Any) -> int:
        for start in range(0, len(data), _CHUNK_BYTES):
            self._stream.write(self._deflater.compress(data[start : start + _CHUNK_BYTES]))
        return len(data)

    def finish(self) -> None:
        self._stream.write(self._deflater.flush())


def _emit(pieces: Pieces, stream: BinaryIO) -> None:
    for piece in pieces:
        if isinstance(piece, np.ndarray):
            npy.write_values(piece, stream)
        else:
            stream.write(piece)


def write(tensors: Sequence[Tensor], step: Fraction, stream: BinaryIO) -> list[str]:
    _write_variables({tensor.key or "matrix": tensor.values for tensor in tensors}, stream)
    return []


def _write_variables(arrays: Mapping[str, Values], stream: BinaryIO) -> None:
    named = {matlab.variable_name(key): values for key, values in arrays.items()}
    if len(named) < len(arrays):
        raise InputError("two of the keys would be one name in MATLAB; choose fewer, or write h5")
    stream.write(_HEADER)
    for name, values in named.items():
        _emit(encode(name, values, "<"), stream)
