"""Write a changed checkpoint in the form in which it came: a file, or a folder."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from drcli.errors import InputError
from drcli.formats import compression, registry
from drcli.formats.checkpoint.reading import Checkpoint, is_folder_like
from drcli.formats.checkpoint.shard import Change
from drcli.formats.output import Output, name_beside
from drcli.formats.source import STANDARD_STREAM, Location, open_source

_KERAS_ENDING = ".weights.h5"  # by which Keras 3 knows its own layout


class Destination:
    """Making one checks that it can be written, so make it before the work starts."""

    def __init__(self, model: Location, given: str | None, tag: str, force: bool) -> None:
        self._force = force
        self.file: Output | None = None
        if is_folder_like(model):
            self.name = given or _folder_beside(Path(model.file), tag)
            self._check_folder(Path(model.file))
            return
        self.file = Output(given or _file_beside(model, tag), force=force, inputs=[model])
        self.name = self.file.name
        if self.file.is_terminal:
            raise InputError("a checkpoint cannot go to a terminal; name a file with -o")

    def require_format(self, checkpoint: Checkpoint) -> None:
        """Refuse a name that promises a conversion."""
        claimed = self.file and registry.for_extension(self.file.suffix)
        for shard in checkpoint.shards.values():
            if claimed and claimed.name != shard.format:
                wanted = registry.named(shard.format).extensions[0]
                raise InputError(f"a checkpoint keeps its format; end {self.name} in {wanted}")

    def write(self, checkpoint: Checkpoint, changes: Mapping[str, Change]) -> None:
        """No file gets its name until all are written."""
        with self._removed_on_failure(), ExitStack() as pending:

            def create(file: str) -> BinaryIO:
                return pending.enter_context((self.file or self._inside(file)).open(seekable=True))

            size = 0
            for file, shard in checkpoint.shards.items():
                own = {name: changes[name] for name in shard.entries if name in changes}
                shard.write(own, stream := create(file))
                size += _data_bytes(stream) if checkpoint.index else 0
            if checkpoint.index:
                create(checkpoint.index[0]).write(_index_text(checkpoint, changes, size))
            for file in checkpoint.companions:
                assert checkpoint.folder
                if compression.split_name(file)[2]:
                    _copy_packed(checkpoint.folder / file, create(file))
                    continue
                with (checkpoint.folder / file).open("rb") as original:
                    shutil.copyfileobj(original, create(file))

    def _check_folder(self, model: Path) -> None:
        folder, source = Path(self.name), model if model.is_dir() else model.parent
        is_file = folder.exists() and not folder.is_dir()
        if self.name == STANDARD_STREAM or is_file or registry.for_extension(folder.suffix):
            raise InputError(f"{model} stands for several files; name a folder with -o")
        if not folder.exists():
            Output(str(folder))
        elif folder.samefile(source):
            raise InputError(f"{folder} is also the input; write to another folder")
        elif any(folder.iterdir()) and not self._force:
            raise InputError(f"{folder} exists; add --force to write in it, or -o to name another")

    @contextmanager
    def _removed_on_failure(self) -> Iterator[None]:
        is_new = self.file is None and not os.path.exists(self.name)
        try:
            yield
        except BaseException:
            for folder, _, _ in os.walk(self.name, topdown=False) if is_new else ():
                with suppress(OSError):
                    os.rmdir(folder)
            raise

    def _inside(self, file: str) -> Output:
        path = Path(self.name, file)
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_symlink():  # as in a download cache, where it may lead to the input
            raise InputError(f"{path} is a link; remove it, or write to another folder")
        return Output(str(path), force=self._force)


def _copy_packed(original: Path, stream: BinaryIO) -> None:
    """An output with such a name packs what it is given."""
    open_source(Location(str(original))).copy_to(stream)


def _file_beside(model: Location, tag: str) -> str:
    if model.file.endswith(_KERAS_ENDING):
        return f"{model.file.removesuffix(_KERAS_ENDING)}.{tag}{_KERAS_ENDING}"
    return name_beside(model, tag)


def _folder_beside(model: Path, tag: str) -> str:
    if model.is_dir():
        return f"{model.resolve() if model.name in ('', '..') else model}.{tag}"
    return str(model.with_name(f"{model.name.partition('.')[0]}.{tag}"))


def _data_bytes(safetensors: BinaryIO) -> int:
    safetensors.seek(0)
    header = 8 + int.from_bytes(safetensors.read(8), "little")
    return safetensors.seek(0, os.SEEK_END) - header


def _index_text(checkpoint: Checkpoint, changes: Mapping[str, Change], size: int) -> bytes:
    assert checkpoint.index
    index = dict(checkpoint.index[1])
    added = {
        part.name: file
        for file, shard in checkpoint.shards.items()
        for name in shard.entries
        if name in changes
        for part in changes[name].parts[1:]
    }
    if added:
        index["weight_map"] = index["weight_map"] | added
        index["metadata"] = {**(index.get("metadata") or {}), "total_size": size}
    return json.dumps(index, indent=2).encode() + b"\n"
