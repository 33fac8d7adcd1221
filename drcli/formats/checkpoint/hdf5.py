"""Write a Keras file, or any HDF5, whose datasets are made one after another."""

from collections.abc import Mapping
from functools import partial
from typing import BinaryIO

import numpy as np

from drcli.formats.checkpoint.shard import Change, Shard
from drcli.formats.hdf5.arrays import write_dense
from drcli.formats.hdf5.copying import copy_file
from drcli.formats.hdf5.files import Node, open_to_read, open_to_write
from drcli.formats.hdf5.plain import Hdf5
from drcli.formats.source import Source, damage_reported


class Hdf5Shard(Hdf5, Shard):
    def __init__(self, source: Source) -> None:
        with damage_reported(source.name, "HDF5 file"):
            super().__init__(source, open_to_read(source))
            # Tied weights are one object with several names. The copy links all to the first.
            firsts = {self.file[path].id: path for path in reversed(list(self.entries))}
            self.entries = {path: self.entries[path] for path in reversed(firsts.values())}

    def itemsize(self, name: str) -> int:
        with self._reading():
            return int(getattr(self.file[name], "dtype", np.dtype(float)).itemsize)

    def write(self, changes: Mapping[str, Change], stream: BinaryIO) -> None:
        makers = {name: partial(_make, change) for name, change in changes.items()}
        user_block = self.source.head()[: self.file.userblock_size]
        with open_to_write(stream, user_block) as file, self._reading():
            copy_file(self.file, file, makers, lambda path: True)


def _make(change: Change, parent: Node, name: str, old: Node) -> Node:
    first, *others = change.make()
    for part, array in zip(change.parts[1:], others, strict=True):
        parent[part.name.rpartition("/")[2]] = array
    return write_dense(parent, name, first, old)
