"""safetensors: a JSON header, then each tensor's bytes in C order, little-endian.

The safetensors package is not used: it reads only paths, and would load every tensor to copy one.
"""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, BinaryIO

import numpy as np

from drcli.edges import Array, Values
from drcli.errors import InputError
from drcli.formats import npy
from drcli.formats.container import Container, Entry
from drcli.formats.convert import to_dense
from drcli.formats.document import Matrix
from drcli.formats.source import Source, damage_reported

METADATA = "__metadata__"
_LONGEST_HEADER = 100_000_000  # the format's own limit
_COPY_BYTES = 2**22
_TYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(bool),
    "C64": np.dtype("<c8"),
    **{f"F{8 * size}": np.dtype(f"<f{size}") for size in (2, 4, 8)},
    **{f"I{8 * size}": np.dtype(f"<i{size}") for size in (1, 2, 4, 8)},
    **{f"U{8 * size}": np.dtype(f"<u{size}") for size in (1, 2, 4, 8)},
}
_STORED_AS = {**_TYPES, "BF16": np.dtype("<u2")}


@dataclass(frozen=True)
class Stored:
    """A tensor that is still in its file."""

    type: str
    shape: tuple[int, ...]
    offset: int
    size: int


class Safetensors(Container):
    format = "safetensors"

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        with damage_reported(source.name, "safetensors file"), source.open() as stream:
            length = int.from_bytes(stream.read(8), "little")
            if length > min(_LONGEST_HEADER, source.size - 8):
                raise ValueError(f"its header claims {length:,} bytes")
            header = json.loads(stream.read(length))
            self._metadata = header.pop(METADATA, None)
            self._tensors = {key: _locate(key, header[key], 8 + length, source) for key in header}
            if sum(tensor.size for tensor in self._tensors.values()) > source.size:
                raise ValueError("its tensors overlap")
        self.entries = {
            key: Entry(tensor.shape, _TYPES.get(tensor.type, np.dtype(float)).kind)
            for key, tensor in self._tensors.items()
        }

    def load(self, key: str) -> Array:
        tensor = self._tensors[key]
        if tensor.type not in _STORED_AS:
            raise InputError(
                f"{self.source.name}::{key} has the type {tensor.type}, which cannot be read; "
                "save it as F32, F16 or BF16"
            )
        with damage_reported(self.source.name, "safetensors file"):
            array = self.source.read_array(tensor.offset, _STORED_AS[tensor.type], tensor.shape)
        if tensor.type == "BF16":  # the upper half of a float32
            array = array.astype(np.uint32)
            array <<= 16
            return array.view(np.float32)
        return array

    def rewrite(self, new: Mapping[str, Values], only: bool, stream: BinaryIO) -> None:
        tensors: dict[str, Array | Stored] = {} if only else {**self._tensors}
        tensors.update((key, to_dense(values)) for key, values in new.items())
        _write(tensors, None if only else self._metadata, self.source, stream)


def write(matrices: Sequence[Matrix], step: Fraction, stream: BinaryIO) -> list[str]:
    _write({m.key or "matrix": to_dense(m.values) for m in matrices}, None, None, stream)
    return []


def _locate(key: str, fields: Any, base: int, source: Source) -> Stored:
    shape, (begin, end) = tuple(fields["shape"]), fields["data_offsets"]
    if not all(type(number) is int and 0 <= number < 2**63 for number in (*shape, begin, end)):
        raise ValueError(f"the shape or the offsets of {key} are not counts")
    if not begin <= end <= source.size - base:
        raise ValueError(f"{key} lies past the end of the file")
    stored = _STORED_AS.get(fields["dtype"])
    if len(shape) > 64 or (stored and math.prod(shape) * stored.itemsize != end - begin):
        raise ValueError(f"the shape of {key} does not match its bytes")
    return Stored(str(fields["dtype"]), shape, base + begin, end - begin)


def _write(
    tensors: Mapping[str, Array | Stored], metadata: Any, source: Source | None, stream: BinaryIO
) -> None:
    described = {key: describe_tensor(tensor) for key, tensor in tensors.items()}
    # No gaps are allowed, so the widest types go first to keep every tensor aligned.
    order = sorted(described, key=lambda key: -width_of(described[key]))
    header, offset = {} if metadata is None else {METADATA: metadata}, 0
    for key in order:
        entry = described[key]
        span = [offset, offset := offset + entry.size]
        header[key] = {"dtype": entry.type, "shape": entry.shape, "data_offsets": span}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    stream.write(len(text).to_bytes(8, "little") + text)
    for tensor in (tensors[key] for key in order):
        if isinstance(tensor, Stored):
            assert source
            copy_bytes(source, tensor, stream)
        else:
            npy.write_values(tensor.astype(tensor.dtype.newbyteorder("<"), copy=False), stream)


def describe_tensor(tensor: Array | Stored) -> Stored:
    if isinstance(tensor, Stored):
        return tensor
    for name, dtype in _TYPES.items():
        if dtype == tensor.dtype.newbyteorder("<"):
            return Stored(name, tensor.shape, 0, tensor.nbytes)
    raise InputError(f"safetensors cannot hold {tensor.dtype}; choose another --dtype")


def width_of(tensor: Stored) -> int:
    return tensor.size // max(math.prod(tensor.shape), 1)


def copy_bytes(source: Source, tensor: Stored, stream: BinaryIO) -> None:
    for start in range(0, tensor.size, _COPY_BYTES):
        shape = (min(_COPY_BYTES, tensor.size - start),)
        stream.write(source.read_array(tensor.offset + start, np.dtype(np.uint8), shape).data)
