"""One file of a checkpoint, and what may take a tensor's place in its copy."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from drcli.arrays import Array
from drcli.formats.container import Container


class Part(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any] | None = None  # None keeps the type of the tensor of this name


class Change(NamedTuple):
    """`make` is called once, when its turn comes, and gives an array for each part."""

    parts: Sequence[Part]  # the first has the tensor's own name
    make: Callable[[], Sequence[Array]]


class Shard(Container):
    def as_stored(self, name: str, values: Array) -> Array:
        """What reading would give after writing `values`, which have the type that reading gave."""
        return values

    @abstractmethod
    def itemsize(self, name: str) -> int:
        """As the tensor is stored."""

    @abstractmethod
    def write(self, changes: Mapping[str, Change], stream: BinaryIO) -> None:
        """Copy the file to a seekable stream, with these tensors replaced."""
