"""Open a checkpoint: one file, an index of shards, or a model's folder; or an ONNX file."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from drcli.arrays import Array
from drcli.errors import InputError
from drcli.formats import registry
from drcli.formats.archive import Archive
from drcli.formats.checkpoint.onnx import OnnxFile, is_onnx
from drcli.formats.source import Location, Source, damage_reported, open_source

INDEX_ENDING = ".index.json"
_FORMATS = ("safetensors", "npz", "hdf5")
# Other copies of the weights, which would stay as they were and might be loaded instead.
_OTHER_WEIGHTS = re.compile(
    r"\.(safetensors|bin|pt|pth|ckpt|h5|keras|npz|msgpack|onnx|tflite|ot|gguf)(\.index\.json)?$"
)
_PICKLE_CURE = "load it in PyTorch and save it with safetensors.torch.save_file"


@dataclass(frozen=True)
class Checkpoint:
    """Files go by their paths within `folder`. A lone file is the shard with an empty name."""

    shards: Mapping[str, Archive]
    folder: Path | None = None
    index: tuple[str, dict[str, Any]] | None = None  # its file and content
    companions: list[str] = field(default_factory=list)  # configuration, tokenizer and the like
    left_out: list[str] = field(default_factory=list)

    @cached_property
    def homes(self) -> dict[str, Archive]:
        """The shard of each tensor."""
        homes: dict[str, Archive] = {}
        for shard in self.shards.values():
            for name in shard.distinct_keys():
                if homes.setdefault(name, shard) is not shard:
                    files = f"{homes[name].source.name} and {shard.source.name}"
                    raise InputError(f"{name} is in both {files}; save the checkpoint again")
        return homes

    @property
    def float_shapes(self) -> dict[str, tuple[int, ...]]:
        entries = {name: shard.entries[name] for name, shard in self.homes.items()}
        return {name: entry.shape for name, entry in entries.items() if entry.kind == "f"}

    @property
    def size(self) -> int:
        return sum(shard.source.size for shard in self.shards.values())

    def itemsize(self, name: str) -> int:
        return self.homes[name].entries[name].itemsize

    def read(self, name: str) -> Array:
        tensor = self.homes[name].load(name)
        if not isinstance(tensor, np.ndarray):
            raise InputError(f"{name} is sparse; save it as a dense array")
        return tensor


def is_folder_like(location: Location) -> bool:
    return os.path.isdir(location.file) or location.file.endswith(INDEX_ENDING)


def open_checkpoint(location: Location) -> Checkpoint | OnnxFile:
    if not is_folder_like(location):
        source = open_source(location)
        if is_onnx(source.head()):
            return OnnxFile(source, os.path.dirname(location.file))
        return Checkpoint({"": _open_shard(source)})
    path = Path(location.file)
    if not path.is_dir():
        return Checkpoint(*_open_index(path))
    main, index = _main_file(path), None
    if main.name.endswith(INDEX_ENDING):
        shards, _, index = _open_index(main)
    else:
        shards = {main.name: _open_shard(open_source(Location(str(main))))}
    inside = (file.relative_to(path) for file in sorted(path.rglob("*")) if file.is_file())
    shown = (str(file) for file in inside if not any(part[0] == "." for part in file.parts))
    others = [file for file in shown if file not in shards and file != main.name]
    # A numbered subfolder holds a further module of a sentence-transformers model.
    stale = [file for file in others if _OTHER_WEIGHTS.search(file) and not re.match(r"\d+_", file)]
    return Checkpoint(shards, path, index, [file for file in others if file not in stale], stale)


def _main_file(folder: Path) -> Path:
    for pattern in ("model.safetensors", f"*.safetensors{INDEX_ENDING}", "*.safetensors", "*.h5"):
        found = sorted(file for file in folder.glob(pattern) if file.name[0] != ".")
        if len(found) > 1:
            raise InputError(f"{folder} holds {found[0].name} and {found[1].name}; name one file")
        if found:
            return found[0]
    if pickles := [*folder.glob("*model*.bin"), *folder.glob("*.pt"), *folder.glob("*.pth")]:
        raise _pickle_error(str(pickles[0]))
    raise InputError(f"{folder} holds no safetensors or HDF5 file; name the checkpoint itself")


def _open_index(path: Path) -> tuple[dict[str, Archive], Path, tuple[str, dict[str, Any]]]:
    text = open_source(Location(str(path))).read_bytes()
    with damage_reported(str(path), "index of shards", AttributeError):
        index = json.loads(text)
        homes = dict(index["weight_map"].items())
        files = sorted(set(homes.values()))
        strays = [file for file in files if os.path.basename(file) != file]
    if strays:
        raise InputError(f"{path} names {strays[0]}, in another folder; keep the shards beside it")
    shards = {file: _open_shard(open_source(Location(str(path.parent / file)))) for file in files}
    for name, file in homes.items():
        if name not in shards[file].entries:
            raise InputError(f"{path} puts {name} in {file}, which lacks it; copy the model again")
    return shards, path.parent, (path.name, index)


def _open_shard(source: Source) -> Archive:
    head = source.head()
    tests = (registry.named(name).recognise for name in _FORMATS)
    is_known = any(test and test(head) for test in tests) and not head.startswith(b"MATLAB")
    if is_known and (archive := registry.open_archive(source)):
        return archive
    raise _refusal(source, head)


def _refusal(source: Source, head: bytes) -> InputError:
    zipped = head.startswith(b"PK")
    if re.match(rb"\x80[\x02-\x05]", head) or (zipped and b".pkl" in head):
        return _pickle_error(source.name)
    if zipped and source.suffix == ".keras":
        cure = "save its weights with model.save_weights('model.weights.h5')"
        return InputError(f"{source.name} is a Keras archive; {cure}")
    if head.startswith(b"version https://git-lfs"):
        return InputError(f"{source.name} is only a Git LFS pointer; run git lfs pull")
    return InputError(
        f"{source.name} is not a checkpoint; use ONNX, safetensors, npz or Keras HDF5"
    )


def _pickle_error(name: str) -> InputError:
    return InputError(f"{name} is a pickle, which can run code when it is read; {_PICKLE_CURE}")
