"""Write an npz whose arrays are made one after another."""

import zipfile
from collections.abc import Mapping
from functools import partial
from typing import BinaryIO

from drcli.arrays import Array
from drcli.formats.checkpoint.shard import Change, Shard
from drcli.formats.npz import Npz, add_arrays


class NpzShard(Npz, Shard):
    def itemsize(self, name: str) -> int:
        return self._headers[name].dtype.itemsize if name in self._headers else 8

    def write(self, changes: Mapping[str, Change], stream: BinaryIO) -> None:
        makers = {name: partial(_arrays, change) for name, change in changes.items()}
        self._write_copy(makers, lambda name: True, stream)


def write_new(changes: Mapping[str, Change], stream: BinaryIO) -> None:
    with zipfile.ZipFile(stream, "w") as archive:
        for change in changes.values():
            add_arrays(archive, _arrays(change), packed=True)


def _arrays(change: Change) -> dict[str, Array]:
    return dict(zip((part.name for part in change.parts), change.make(), strict=True))
