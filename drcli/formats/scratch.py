"""Room on disk for what does not fit in memory."""

import io
import os
import shutil
import sys
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path, PosixPath
from typing import Any, BinaryIO, cast

from drcli.errors import InputError
from drcli.formats import unfinished
from drcli.resources import show_size, spare_memory

_CURE = "set TMPDIR to a folder with more room"
_ALWAYS_HELD, _MOST_HELD = 2**20, 2**26  # bytes that `spool` keeps in memory
_SHARE = 32  # of the spare memory: what is made from these bytes takes many times as much


class ScratchError(OSError):
    """A scratch file could not be made or written."""


def scratch_folder() -> str:
    # /tmp is often memory in disguise, and counts against a job's limit.
    usual = "/var/tmp" if os.access("/var/tmp", os.W_OK) else tempfile.gettempdir()
    return os.environ.get("TMPDIR") or usual


def require_scratch(size: int, what: str) -> None:
    folder = scratch_folder()
    with _failure_explained():
        free = shutil.disk_usage(folder).free
    if size > free:
        raise InputError(
            f"{what} needs {show_size(size)} of scratch space and {folder} has "
            f"{show_size(free)} free; {_CURE}"
        )


def scratch_file(size: int, what: str) -> BinaryIO:
    """A file without a name, which goes when it is closed. `what` will put `size` bytes in it."""
    require_scratch(size, what)
    with _failure_explained(), tempfile.TemporaryFile(dir=scratch_folder()) as file:
        return cast(BinaryIO, io.BufferedRandom(_Explaining(os.dup(file.fileno()), "r+")))


def has_scratch(size: int) -> bool:
    try:
        scratch_file(size, "it").close()
    except (InputError, ScratchError):
        return False
    return True


class Spooled(PosixPath):
    """The path of a scratch file, which lasts as long as this object."""


def spool(chunks: Iterable[bytes], what: str) -> Path | bytes:
    """The bytes themselves if they are few, and else a file that holds them."""
    held, rest = io.BytesIO(), iter(chunks)
    for chunk in rest:
        held.write(chunk)
        if held.tell() > _ALWAYS_HELD and held.tell() > min(spare_memory() // _SHARE, _MOST_HELD):
            return _to_disk(held.getvalue(), rest, what)
    return held.getvalue()


def _to_disk(start: bytes, rest: Iterable[bytes], what: str) -> Path:
    with ExitStack() as stack:
        if sys.platform == "linux":  # only it can open a file without a name again
            file = stack.enter_context(scratch_file(0, what))
            path = Spooled(f"/proc/self/fd/{file.fileno()}")
        else:
            with _failure_explained():
                name, _ = stack.enter_context(unfinished.beside(Path(scratch_folder(), "drcli")))
                name.chmod(0o600)
            file = stack.enter_context(io.BufferedRandom(_Explaining(name, "r+")))
            path = Spooled(name)
        file.writelines(chain([start], rest))
        file.flush()
        weakref.finalize(path, stack.pop_all().close)
    return path


class _Explaining(io.FileIO):
    def write(self, data: Any) -> int:
        with _failure_explained():
            return super().write(data)


@contextmanager
def _failure_explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        folder = scratch_folder()
        raise ScratchError(f"scratch folder {folder}: {error.strerror}; {_CURE}") from error
