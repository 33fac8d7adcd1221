"""Write a changed checkpoint in the form in which it came: a file, or a folder."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from drcli.errors import InputError
from drcli.formats import compression, registry
from drcli.formats.archive import Change
from drcli.formats.checkpoint.onnx import OnnxFile
from drcli.formats.checkpoint.reading import Checkpoint, is_folder_like
from drcli.formats.output import Output, name_beside
from drcli.formats.source import STANDARD_STREAM, Location, open_source

_KERAS_ENDING = ".weights.h5"  # by which Keras 3 knows its own layout


class CheckpointOutput:
    """Making one checks that it can be written, so make it before the work starts."""

    def __init__(self, model: Location, given: str | None, tag: str, force: bool) -> None:
        self.force = force
        self.file: Output | None = None
        if is_folder_like(model):
            self.name = given or _folder_beside(Path(model.file), tag)
            self._check_folder(Path(model.file))
            return
        self.file = Output(given or _file_beside(model, tag), force=force, inputs=[model])
        self.name = self.file.name
        if self.file.is_terminal:
            raise InputError("a checkpoint cannot go to a terminal; name a file with -o")

    def require_format(self, checkpoint: Checkpoint | OnnxFile) -> None:
        """Refuse a name that promises a conversion."""
        if self.file is None:
            return
        own: tuple[str, ...] = (".onnx",)
        if isinstance(checkpoint, Checkpoint):
            own = registry.named(checkpoint.shards[""].format).extensions
        suffix = self.file.suffix
        if suffix not in own and (suffix == ".onnx" or registry.for_extension(suffix)):
            raise InputError(f"a checkpoint keeps its format; end {self.name} in {own[0]}")

    def write(self, checkpoint: Checkpoint, changes: Mapping[str, Change]) -> int:
        """Returns the shards' bytes. No file gets its name until all are written."""
        with self._removed_on_failure(), ExitStack() as pending:

            def create(file: str) -> BinaryIO:
                return pending.enter_context((self.file or self._inside(file)).open(seekable=True))

            size = headers = 0
            for file, shard in checkpoint.shards.items():
                own = {name: changes[name] for name in shard.entries if name in changes}
                shard.rewrite(own, stream := create(file))
                size += stream.seek(0, os.SEEK_END)
                if checkpoint.index:  # its total_size leaves out each safetensors header
                    stream.seek(0)
                    headers += 8 + int.from_bytes(stream.read(8), "little")
            if checkpoint.index:
                text = _index_text(checkpoint.index[1], changes, size - headers)
                create(checkpoint.index[0]).write(text)
            for file in checkpoint.companions:
                assert checkpoint.folder
                if compression.split_name(file)[2]:  # the output will compress it again
                    open_source(Location(str(checkpoint.folder / file))).copy_to(create(file))
                    continue
                with (checkpoint.folder / file).open("rb") as original:
                    shutil.copyfileobj(original, create(file))
        return size

    def _check_folder(self, model: Path) -> None:
        folder, source = Path(self.name), model if model.is_dir() else model.parent
        is_file = folder.exists() and not folder.is_dir()
        if self.name == STANDARD_STREAM or is_file or registry.for_extension(folder.suffix):
            raise InputError(f"{model} stands for several files; name a folder with -o")
        if not folder.exists():
            Output(str(folder))
        elif folder.samefile(source):
            raise InputError(f"{folder} is also the input; write to another folder")
        elif any(folder.iterdir()) and not self.force:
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
        return Output(str(path), force=self.force)


def _file_beside(model: Location, tag: str) -> str:
    if model.file.endswith(_KERAS_ENDING):
        return f"{model.file.removesuffix(_KERAS_ENDING)}.{tag}{_KERAS_ENDING}"
    return name_beside(model, tag)


def _folder_beside(model: Path, tag: str) -> str:
    if model.is_dir():
        return f"{model.resolve() if model.name in ('', '..') else model}.{tag}"
    return str(model.with_name(f"{model.name.partition('.')[0]}.{tag}"))


def _index_text(index: dict[str, Any], changes: Mapping[str, Change], size: int) -> bytes:
    homes = index["weight_map"]
    listed = homes.keys() & changes.keys()
    added = {part.name: homes[name] for name in sorted(listed) for part in changes[name].parts[1:]}
    if added:
        metadata = {**(index.get("metadata") or {}), "total_size": size}
        index = {**index, "weight_map": homes | added, "metadata": metadata}
    return json.dumps(index, indent=2).encode() + b"\n"
