"""safetensors: a JSON header, then each tensor's bytes in C order, little-endian.

The safetensors package is not used: it reads only paths, and would load every tensor to copy one.
"""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, BinaryIO

import numpy as np

from drcli.arrays import Array, Values
from drcli.errors import InputError
from drcli.formats import npy
from drcli.formats.container import Container, Entry
from drcli.formats.convert import to_dense
from drcli.formats.room import Load, require_room
from drcli.formats.source import Source, damage_reported
from drcli.tensor import Tensor

METADATA = "__metadata__"
_LONGEST_HEADER = 100_000_000  # the format's own limit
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

    @property
    def itemsize(self) -> int:
        return self.size // max(math.prod(self.shape), 1)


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
        widened = tensor.type == "BF16"
        itemsize, share = tensor.itemsize * (1 + widened), tensor.size / self.source.size
        load = Load(self.format, tensor.shape, None, itemsize, share=share)
        require_room(f"{self.source.name}::{key}", load, tensor.size * (1 + 2 * widened))
        with damage_reported(self.source.name, "safetensors file"):
            array = self.source.read_array(tensor.offset, _STORED_AS[tensor.type], tensor.shape)
        if widened:  # the upper half of a float32
            array = array.astype(np.uint32)
            array <<= 16
            return array.view(np.float32)
        return array

    def rewrite(self, new: Mapping[str, Values], only: bool, stream: BinaryIO) -> None:
        tensors: dict[str, Array | Stored] = {} if only else {**self._tensors}
        tensors.update((key, to_dense(values)) for key, values in new.items())
        _write(tensors, None if only else self._metadata, self.source, stream)


def write(matrices: Sequence[Tensor], step: Fraction, stream: BinaryIO) -> list[str]:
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
    for key in write_header(described, metadata, stream):
        if isinstance(tensor := tensors[key], Stored):
            assert source
            source.copy_to(stream, tensor.offset, tensor.size)
        else:
            npy.write_values(tensor.astype(tensor.dtype.newbyteorder("<"), copy=False), stream)


def write_header(
    tensors: Mapping[str, Stored], metadata: Any, stream: BinaryIO
) -> dict[str, Stored]:
    """Returns each tensor's place in the new file, in the file's order."""
    header, offset, starts = {} if metadata is None else {METADATA: metadata}, 0, {}
    # No gaps are allowed, so the widest types go first to keep every tensor aligned.
    for key, tensor in sorted(tensors.items(), key=lambda item: -item[1].itemsize):
        starts[key], offset = offset, offset + tensor.size
        span = [starts[key], offset]
        header[key] = {"dtype": tensor.type, "shape": tensor.shape, "data_offsets": span}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    stream.write(len(text).to_bytes(8, "little") + text)
    base = 8 + len(text)
    return {key: replace(tensors[key], offset=base + start) for key, start in starts.items()}


def describe_tensor(tensor: Array | Stored) -> Stored:
    if isinstance(tensor, Stored):
        return tensor
    for name, dtype in _TYPES.items():
        if dtype == tensor.dtype.newbyteorder("<"):
            return Stored(name, tensor.shape, 0, tensor.nbytes)
    raise InputError(f"safetensors cannot hold {tensor.dtype}; choose another --dtype")
