"""safetensors: a JSON header, then each tensor's bytes in C order, little-endian.

Ours, since the safetensors package reads only paths, would load every tensor to copy one, and
silently scrambles a transposed view.
"""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, BinaryIO

import numpy as np

from drcli.arrays import Array
from drcli.errors import InputError
from drcli.formats import npy
from drcli.formats.archive import Archive, Change, Entry
from drcli.formats.convert import to_dense
from drcli.formats.room import Load, require_room
from drcli.formats.source import Source, damage_reported
from drcli.tensor import Tensor

_METADATA = "__metadata__"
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
class _Slot:
    """Where a tensor lies in its file."""

    type: str
    shape: tuple[int, ...]
    offset: int
    size: int

    @property
    def itemsize(self) -> int:
        return self.size // max(math.prod(self.shape), 1)


class Safetensors(Archive):
    format = "safetensors"

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        with damage_reported(source.name, "safetensors file"), source.open() as stream:
            length = int.from_bytes(stream.read(8), "little")
            if length > min(_LONGEST_HEADER, source.size - 8):
                raise ValueError(f"its header claims {length:,} bytes")
            header = json.loads(stream.read(length))
            self._metadata = header.pop(_METADATA, None)
            self._tensors = {key: _locate(key, header[key], 8 + length, source) for key in header}
            if sum(tensor.size for tensor in self._tensors.values()) > source.size:
                raise ValueError("its tensors overlap")
        self.entries = {
            key: Entry(tensor.shape, _TYPES.get(tensor.type, np.dtype(float)).kind, tensor.itemsize)
            for key, tensor in self._tensors.items()
        }

    def load(self, key: str) -> Array:
        tensor = self._tensors[key]
        if tensor.type not in _STORED_AS:
            raise InputError(
                f"{self.full_name(key)} has the type {tensor.type}, which cannot be read; "
                "save it as F32, F16 or BF16"
            )
        widened = tensor.type == "BF16"
        itemsize = 2 * tensor.itemsize if widened else tensor.itemsize
        load = Load(self.format, tensor.shape, None, itemsize, share=tensor.size / self.source.size)
        require_room(self.full_name(key), load, 3 * tensor.size if widened else tensor.size)
        with damage_reported(self.source.name, "safetensors file"):
            array = self.source.read_array(tensor.offset, _STORED_AS[tensor.type], tensor.shape)
        if widened:  # the upper half of a float32
            array = array.astype(np.uint32)
            array <<= 16
            return array.view(np.float32)
        return array

    def as_stored(self, key: str, values: Array) -> Array:
        if self._tensors[key].type != "BF16":
            return values
        return np.asarray(_nearest_bfloat16(values) << 16).view(np.float32)

    def rewrite(self, changes: Mapping[str, Change], stream: BinaryIO, only: bool = False) -> None:
        kept = {key: tensor for key, tensor in self._tensors.items() if key in changes or not only}
        _write(kept, changes, None if only else self._metadata, self.source, stream)


def write(tensors: Sequence[Tensor], step: Fraction, stream: BinaryIO) -> list[str]:
    named = {tensor.key or "matrix": to_dense(tensor.values) for tensor in tensors}
    write_new({key: Change.to(key, values) for key, values in named.items()}, stream)
    return []


def write_new(changes: Mapping[str, Change], stream: BinaryIO) -> None:
    """A file of just these arrays."""
    _write({}, changes, None, None, stream)


def _locate(key: str, fields: Any, base: int, source: Source) -> _Slot:
    shape, (begin, end) = tuple(fields["shape"]), fields["data_offsets"]
    if not all(type(number) is int and 0 <= number < 2**63 for number in (*shape, begin, end)):
        raise ValueError(f"the shape or the offsets of {key} are not counts")
    if not begin <= end <= source.size - base:
        raise ValueError(f"{key} lies past the end of the file")
    stored = _STORED_AS.get(fields["dtype"])
    if len(shape) > 64 or (stored and math.prod(shape) * stored.itemsize != end - begin):
        raise ValueError(f"the shape of {key} does not match its bytes")
    return _Slot(str(fields["dtype"]), shape, base + begin, end - begin)


def _write(
    kept: Mapping[str, _Slot],
    changes: Mapping[str, Change],
    metadata: Any,
    source: Source | None,
    stream: BinaryIO,
) -> None:
    parts = [part for change in changes.values() for part in change.parts]
    new = {name: _describe(shape, dtype) for name, shape, dtype in parts if dtype is not None}
    placed = _write_header({**kept, **new}, metadata, stream)
    # Unless arrays are added, all come in the file's order, and the stream may be a pipe.
    seek = stream.seek if len(parts) > len(changes) else lambda offset: None
    for key, slot in placed.items():
        if key in changes:
            for name, values in changes[key].arrays().items():
                seek(placed[name].offset)
                npy.write_values(_encoded(to_dense(values), placed[name].type), stream)
        elif key in kept and source:
            seek(slot.offset)
            source.copy_to(stream, kept[key].offset, slot.size)


def _encoded(array: Array, type: str) -> Array:
    return np.asarray(_nearest_bfloat16(array) if type == "BF16" else array, _STORED_AS[type])


def _nearest_bfloat16(values: Array) -> Array:
    """The upper half of each float32, with ties to even."""
    bits = np.asarray(values, np.float32).view(np.uint32)
    return np.asarray((bits + np.uint32(0x7FFF) + (bits >> 16 & 1)) >> 16)


def _describe(shape: tuple[int, ...], dtype: np.dtype[Any]) -> _Slot:
    for name, known in _TYPES.items():
        if known == dtype.newbyteorder("<"):
            return _Slot(name, shape, 0, math.prod(shape) * dtype.itemsize)
    raise InputError(f"safetensors cannot hold {dtype}; choose another --dtype")


def _write_header(
    tensors: Mapping[str, _Slot], metadata: Any, stream: BinaryIO
) -> dict[str, _Slot]:
    """Returns each tensor's place in the new file, in the file's order."""
    header = {} if metadata is None else {_METADATA: metadata}
    offset, starts = 0, {}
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
