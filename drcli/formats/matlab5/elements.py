"""The tagged elements of a MAT-file, after MathWorks' "MAT-File Format", chapter 1."""

import math
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from drcli.arrays import Array, Values
from drcli.errors import InputError
from drcli.formats import convert, matlab

MATRIX, COMPRESSED, _UTF8 = 14, 15, 16
_TYPE_NUMBERS = {
    **{"i1": 1, "u1": 2, "i2": 3, "u2": 4, "i4": 5, "u4": 6},
    **{"f4": 7, "f8": 9, "i8": 12, "u8": 13},
}
_TYPES = {**{number: code for code, number in _TYPE_NUMBERS.items()}, 17: "u2", 18: "u4"}
_CLASSES = dict(enumerate(["cell", "struct", "object", "char", "sparse", *matlab.CLASSES], 1))
_CLASS_NUMBERS = {kind: number for number, kind in _CLASSES.items()}
_OPAQUE, _COMPLEX = 17, 0x800

# What is to be written: bytes as they are, and arrays in C order.
Pieces = list[bytes | memoryview | Array]


@dataclass(frozen=True)
class Element:
    type: int
    data: memoryview
    whole: memoryview  # with its tag and padding
    order: str  # "<" or ">"

    def numbers(self) -> Array:
        return np.frombuffer(self.data, self.order + _TYPES[self.type])


def split(data: memoryview, order: str) -> Iterator[Element]:
    while len(data) >= 8:
        type, size = struct.unpack_from(order + "II", data)
        start = 8
        if type >> 16:  # up to four bytes share the tag's eight
            type, size, start = type & 0xFFFF, type >> 16, 4
        if start + size > len(data):
            raise ValueError("an element runs past the end of its variable")
        end = (start + size + 7) // 8 * 8
        yield Element(type, data[start : start + size], data[:end], order)
        data = data[end:]


class Variable:
    """A matrix element. Its start is enough for all but `fields` and `values`."""

    def __init__(self, data: memoryview, order: str) -> None:
        self._data, self._order = data, order
        self.kind, self.name, self.is_complex = "double", "", False
        self.shape: tuple[int, ...] = (0, 0)
        if not data:  # as an empty field is stored
            return
        # Then come the shape and the name, but an opaque object has no shape.
        flags, second, third = islice(split(data, order), 3)
        bits = int(flags.numbers()[0])
        opaque = bits & 0xFF == _OPAQUE
        self.kind, self.is_complex = _CLASSES.get(bits & 0xFF, "object"), bool(bits & _COMPLEX)
        self.name = bytes((second if opaque else third).data).decode("latin-1")
        self.shape = (1, 1) if opaque else tuple(map(int, second.numbers()[:64]))
        if len(self.shape) < 2 or min(self.shape) < 0:
            raise ValueError(f"{self.name} has the shape {self.shape}")

    @property
    def is_single_struct(self) -> bool:
        return self.kind == "struct" and math.prod(self.shape) == 1

    def elements(self) -> list[Element]:
        return list(split(self._data, self._order))

    def fields(self) -> dict[str, "Variable"]:
        width, names, *values = self.elements()[3:]
        texts = np.frombuffer(names.data, f"S{int(width.numbers()[0])}") if names.data else ()
        return {
            text.partition(b"\0")[0].decode("latin-1"): Variable(value.data, self._order)
            for text, value in zip(texts, values, strict=True)
        }

    def values(self, name: str) -> Values:
        parts = self.elements()[3:]
        if self.kind == "cell":
            cells = [Variable(part.data, self._order) for part in parts]
            if all(cell.kind == "char" for cell in cells):
                return convert.texts("".join(cell._texts()) for cell in cells)
        if self.kind == "char":
            return self._texts()
        if self.kind not in (*matlab.CLASSES, "sparse"):
            raise matlab.not_an_array(name, self.kind)
        if not self._data:
            return np.zeros(self.shape)
        if self.is_complex:
            convert.require_real(np.zeros(0, complex), name)
        if self.kind != "sparse":
            # The stored type may be narrower than the class, and holds the same values.
            return parts[0].numbers().reshape(self.shape, order="F")
        rows, pointers = parts[0].numbers(), parts[1].numbers()
        count = int(pointers[-1])
        # MATLAB calls the bytes of a sparse logical matrix doubles.
        logical = parts[2].type == _TYPE_NUMBERS["f8"] and len(parts[2].data) < 8 * count
        data = np.frombuffer(parts[2].data, np.uint8) if logical else parts[2].numbers()
        convert.require_sparse_shape(self.shape, name)
        return convert.compressed("csc", data[:count], rows[:count], pointers, self.shape)

    def _texts(self) -> Array:
        stored = self.elements()[3]
        if stored.type == _UTF8:
            codes = np.frombuffer(bytes(stored.data).decode().encode("utf-16-le"), "<u2")
        else:
            codes = stored.numbers()
        return matlab.texts_of(codes.reshape(self.shape, order="F"))


def tagged(type: int, pieces: Pieces, order: str) -> Pieces:
    size = sum(len(piece) if isinstance(piece, bytes) else piece.nbytes for piece in pieces)
    if size >= 2**31:
        raise InputError("a MAT-file variable holds at most 2 GiB; write h5, which MATLAB reads")
    padding = bytes(-size % 8)
    return [struct.pack(order + "II", type, size), *pieces, padding]


def encode(name: str, values: Values, order: str) -> Pieces:
    """The matrix element for these values."""

    def numbers(array: Array | Sequence[int], code: str) -> Pieces:
        return tagged(_TYPE_NUMBERS[code], [np.asarray(array, order + code)], order)

    if isinstance(values := convert.storable(values), np.ndarray):
        dense, kind = matlab.dense_form(values)
        shape, room, body = dense.shape, 0, numbers(dense.T, dense.dtype.str[1:])
    else:
        matrix, kind = matlab.sparse_form(values), "sparse"
        shape, room = matrix.shape, max(matrix.nnz, 1)
        body = numbers(matrix.indices, "i4") + numbers(matrix.indptr, "i4")
        body += numbers(matrix.data, "f8")
    if max(shape) >= 2**31:
        raise InputError("a MAT-file variable has under 2^31 rows and columns; write h5")
    flags = numbers([_CLASS_NUMBERS[kind], room], "u4")
    title = tagged(_TYPE_NUMBERS["i1"], [name.encode("latin-1")], order)
    return tagged(MATRIX, flags + numbers(shape, "i4") + title + body, order)
