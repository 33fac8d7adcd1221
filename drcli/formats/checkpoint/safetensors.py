"""Write safetensors whose tensors are made one after another."""

import math
from collections.abc import Mapping
from typing import BinaryIO

import numpy as np

from drcli.arrays import Array
from drcli.formats import npy
from drcli.formats.checkpoint.shard import Change, Shard
from drcli.formats.safetensors import Safetensors, Stored, describe_tensor, write_header


class SafetensorsShard(Safetensors, Shard):
    def itemsize(self, name: str) -> int:
        return self._tensors[name].itemsize

    def as_stored(self, name: str, values: Array) -> Array:
        if self._tensors[name].type != "BF16":
            return values
        bits = values.view(np.uint32)
        nearest = (bits + np.uint32(0x7FFF) + (bits >> 16 & 1)) & np.uint32(0xFFFF0000)
        return np.asarray(nearest).view(np.float32)

    def write(self, changes: Mapping[str, Change], stream: BinaryIO) -> None:
        placed = write_header(self._tensors | _new_tensors(changes), self._metadata, stream)
        for name, place in placed.items():
            if name in changes:
                _write_parts(changes[name], placed, stream)
            elif name in self._tensors:
                stream.seek(place.offset)
                self.source.copy_to(stream, self._tensors[name].offset, place.size)


def write_new(changes: Mapping[str, Change], stream: BinaryIO) -> None:
    placed = write_header(_new_tensors(changes), None, stream)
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


def _write_parts(change: Change, placed: Mapping[str, Stored], stream: BinaryIO) -> None:
    for part, array in zip(change.parts, change.make(), strict=True):
        if placed[part.name].type == "BF16":
            array = np.asarray(array.view(np.uint32) >> 16, np.uint16)
        stream.seek(placed[part.name].offset)
        npy.write_values(np.asarray(array, array.dtype.newbyteorder("<"), order="C"), stream)
