"""NumPy's npy: one dense array. Nothing is ever unpickled."""

import io
import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, BinaryIO, cast

import numpy as np
from numpy.lib import format as npy_format

from drcli.arrays import Array
from drcli.binding import files
from drcli.errors import InputError
from drcli.formats.convert import REAL_KINDS, sole_tensor, to_dense
from drcli.formats.document import Document
from drcli.formats.extents import Extent
from drcli.formats.source import Source, damage_reported
from drcli.formats.stored import RawArray, StoredArray
from drcli.selection import Selection
from drcli.tensor import Tensor

HEADER_ERRORS = (SyntaxError, TokenError)
_BLOCK_BYTES = 2**20


@dataclass(frozen=True)
class Header:
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype[Any]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def refuse_pickle(self, name: str) -> None:
        if self.dtype.hasobject:
            raise InputError(
                f"{name} holds pickled Python objects, which are unsafe to load; "
                "save an array of numbers (for a sparse matrix, use scipy.sparse.save_npz)"
            )


def read_header(stream: IO[bytes]) -> Header:
    major, _ = npy_format.read_magic(stream)
    reader = npy_format.read_array_header_1_0 if major == 1 else npy_format.read_array_header_2_0
    with warnings.catch_warnings(action="ignore"):  # that Python 2 wrote the header
        header = Header(*reader(stream))
    if any(length < 0 for length in header.shape):
        raise ValueError(f"its shape is {header.shape}")
    return header


def read(source: Source, selection: Selection) -> Document:
    values = stored(source)
    if isinstance(values, StoredArray) and not selection.stored:
        values = values.load()
    return Document(source.name, "npy", [Tensor(values)])


def stored(source: Source) -> Array | StoredArray:
    """Plain numbers in a file stay on disk."""
    with damage_reported(source.name, "npy file", *HEADER_ERRORS), source.open() as stream:
        header = read_header(stream)
        header.refuse_pickle(source.name)
        offset, dtype = stream.tell(), header.dtype
        shape = header.shape[::-1] if header.fortran_order else header.shape
        is_plain = shape and dtype.kind in REAL_KINDS and dtype.itemsize <= 8
        values: Array | StoredArray
        is_whole = 0 < header.nbytes <= source.size - offset
        if is_plain and is_whole and isinstance(source.content, Path):
            values = RawArray(Extent.reading(source.content, source.name), shape, dtype, offset)
        else:
            values = source.read_array(offset, dtype, shape)
    return values.T if header.fortran_order else values


def write(tensors: Sequence[Tensor], step: Fraction, stream: BinaryIO) -> list[str]:
    write_array(to_dense(sole_tensor(tensors, "npy").values), stream)
    return []


def write_array(array: Array, stream: IO[bytes]) -> None:
    """Always in C order, so that the bytes do not depend on the input's memory order."""
    write_header(array.dtype, array.shape, stream)
    write_values(array, stream)


def write_header(dtype: np.dtype[Any], shape: tuple[int, ...], stream: IO[bytes]) -> None:
    header = {"descr": npy_format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    npy_format.write_array_header_1_0(stream, header)


def write_values(array: Array | StoredArray, stream: IO[bytes]) -> None:
    """The bare values in C order, with no copy of the whole."""
    if array.nbytes > _BLOCK_BYTES and isinstance(stream, io.BufferedRandom):
        files.reserve(stream.fileno(), stream.tell(), array.nbytes)
    if isinstance(array, StoredArray):
        return array.write_to(cast(BinaryIO, stream))
    if array.size == 0:
        return
    rows = array.reshape(-1) if array.flags.c_contiguous else array
    count = max(_BLOCK_BYTES * len(rows) // rows.nbytes, 1)
    for start in range(0, len(rows), count):
        block = np.ascontiguousarray(rows[start : start + count])
        stream.write(block.reshape(-1).view(np.uint8).data)
