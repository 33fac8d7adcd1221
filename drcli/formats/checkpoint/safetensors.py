"""Write safetensors whose tensors are made one after another."""

import json
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np

from drcli.edges import Array
from drcli.formats import npy
from drcli.formats.checkpoint.shard import Change, Shard
from drcli.formats.safetensors import (
    METADATA,
    Safetensors,
    Stored,
    copy_bytes,
    describe_tensor,
    width_of,
)


class SafetensorsShard(Safetensors, Shard):
    def as_stored(self, name: str, values: Array) -> Array:
        if self._tensors[name].type != "BF16":
            return values
        bits = values.view(np.uint32)
        nearest = (bits + np.uint32(0x7FFF) + (bits >> 16 & 1)) & np.uint32(0xFFFF0000)
        return np.asarray(nearest).view(np.float32)

    def write(self, changes: Mapping[str, Change], stream: BinaryIO) -> None:
        placed = _write_header(self._tensors | _new_tensors(changes), self._metadata, stream)
        for name, place in placed.items():
            if name in changes:
                _write_parts(changes[name], placed, stream)
            elif name in self._tensors:
                stream.seek(place.offset)
                copy_bytes(self.source, self._tensors[name], stream)


def write_new(changes: Mapping[str, Change], stream: BinaryIO) -> None:
    placed = _write_header(_new_tensors(changes), None, stream)
    for change in changes.values():
        _write_parts(change, placed, stream)


def _new_tensors(changes: Mapping[str, Change]) -> dict[str, Stored]:
    return {
        name: Stored(
            describe_tensor(np.empty(0, dtype)).type, shape, 0, math.prod(shape) * dtype.itemsize
        )
        for change in changes.values()
        for name, shape, dtype in change.parts
        if dtype is not None
    }


def _write_header(
    tensors: Mapping[str, Stored], metadata: Any, stream: BinaryIO
) -> dict[str, Stored]:
    """Give each tensor its place in the file: the widest types first, which keeps all aligned."""
    header, offset, starts = {} if metadata is None else {METADATA: metadata}, 0, {}
    for name, tensor in sorted(tensors.items(), key=lambda item: -width_of(item[1])):
        starts[name], offset = offset, offset + tensor.size
        span = [starts[name], offset]
        header[name] = {"dtype": tensor.type, "shape": tensor.shape, "data_offsets": span}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    base = stream.write(len(text).to_bytes(8, "little") + text)
    return {name: replace(tensors[name], offset=base + start) for name, start in starts.items()}


def _write_parts(change: Change, placed: Mapping[str, Stored], stream: BinaryIO) -> None:
    for part, array in zip(change.parts, change.make(), strict=True):
        if placed[part.name].type == "BF16":
            array = np.asarray(array.view(np.uint32) >> 16, np.uint16)
        stream.seek(placed[part.name].offset)
        npy.write_values(np.asarray(array, array.dtype.newbyteorder("<"), order="C"), stream)
