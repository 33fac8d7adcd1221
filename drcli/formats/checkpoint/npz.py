"""Write an npz whose arrays are made one after another."""

import zipfile
from collections.abc import Mapping
from typing import BinaryIO

from drcli.formats.checkpoint.shard import Change, Shard
from drcli.formats.npz import Npz, add_arrays, create_member


class NpzShard(Npz, Shard):
    def write(self, changes: Mapping[str, Change], stream: BinaryIO) -> None:
        with (
            self.source.open() as file,
            zipfile.ZipFile(file) as old,
            zipfile.ZipFile(stream, "w") as archive,
        ):
            packed = any(member.compress_type for member in old.infolist())
            for member in dict.fromkeys(old.namelist()):
                if member.endswith(".npy") and member[:-4] in changes:
                    _add(archive, changes[member[:-4]], packed)
                else:
                    with create_member(archive, member, packed) as target:
                        self._copy(old, member, target)


def write_new(changes: Mapping[str, Change], stream: BinaryIO) -> None:
    with zipfile.ZipFile(stream, "w") as archive:
        for change in changes.values():
            _add(archive, change, packed=True)


def _add(archive: zipfile.ZipFile, change: Change, packed: bool) -> None:
    names = (part.name for part in change.parts)
    add_arrays(archive, dict(zip(names, change.make(), strict=True)), packed)
