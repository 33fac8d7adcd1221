"""An output that appears whole or not at all, and never takes the place of an input."""

import io
import os
import shutil
import stat
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO, cast

from drcli.errors import InputError
from drcli.formats import compression, unfinished
from drcli.formats.scratch import scratch_file
from drcli.formats.source import STANDARD_STREAM, Location, is_descriptor


class WriteError(Exception):
    """The system refused a write, as on a full disk."""


class ReaderGoneError(Exception):
    """The other end of the pipe has closed, as `head` does."""


class Output:
    """Making one checks that it can be written, so make it before the work starts."""

    def __init__(self, file: str, *, force: bool = False, inputs: Sequence[Location] = ()) -> None:
        self.file = file
        self.name = "standard output" if file == STANDARD_STREAM else file
        self._force = force
        _, suffix, self._compression = compression.split_name(os.path.basename(file))
        self.suffix = suffix.lower()
        self._status = self._find_status()
        regular = self._status is None or stat.S_ISREG(self._status.st_mode)
        inherited = file in (STANDARD_STREAM, "/dev/stdout", "/dev/stderr") or is_descriptor(file)
        self.is_stream = inherited or not regular
        self._path = Path(os.path.realpath(file))
        self._check(inputs)

    @property
    def is_terminal(self) -> bool:
        return self.file == STANDARD_STREAM and sys.stdout.isatty()

    def clashes_with(self, other: "Output") -> bool:
        if self.is_stream or other.is_stream:
            return self.file == other.file != os.devnull
        return self._path == other._path

    @contextmanager
    def open(self, *, seekable: bool = False) -> Iterator[BinaryIO]:
        """The file gets its name when the block ends well. A `.gz` or `.bz2` name compresses it.

        With `seekable`, the stream can seek and read even if it leads to a pipe.
        """
        try:
            with ExitStack() as stack:
                stream = stack.enter_context(self._direct() if self.is_stream else self._atomic())
                if self._compression:
                    stream = stack.enter_context(compression.compressing(stream, self._compression))
                if self.is_stream or self._compression:
                    stream = stack.enter_context(_spooled(stream) if seekable else _forward(stream))
                yield stream
        except BrokenPipeError:
            raise ReaderGoneError from None
        except OSError as error:
            raise WriteError(f"cannot write {self.name}: {error.strerror or error}") from error

    def _find_status(self) -> os.stat_result | None:
        try:
            return os.fstat(1) if self.file == STANDARD_STREAM else os.stat(self.file)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise InputError(f"cannot write {self.name}: {error.strerror}") from None

    def _check(self, inputs: Sequence[Location]) -> None:
        if self.file.endswith(os.sep) or (self.file != STANDARD_STREAM and self._path.is_dir()):
            raise InputError(f"{self.name or '.'} is a folder; name a file to write")
        if self._status and stat.S_ISREG(self._status.st_mode):
            for status in filter(None, (location.status() for location in inputs)):
                in_input_folder = os.path.samestat(status, self._path.parent.stat())
                is_10x_member = in_input_folder and self.suffix in (".mtx", ".tsv")
                if is_10x_member or os.path.samestat(status, self._status):
                    raise InputError(f"{self.name} is also an input; write to another file")
        if self.is_stream:
            return
        if self._status and not self._force:
            raise self._exists()
        if not self._path.parent.is_dir():
            folder = os.path.dirname(self.file) or self._path.parent
            raise InputError(f"cannot write {self.name}: no folder {folder}; create it first")
        try:
            with unfinished.beside(self._path):
                pass
        except OSError as error:
            raise InputError(
                f"cannot write {self.name}: {error.strerror}; choose another folder"
            ) from None

    def _exists(self) -> InputError:
        return InputError(f"{self.name} exists; add --force to replace it, or -o to name another")

    @contextmanager
    def _direct(self) -> Iterator[BinaryIO]:
        # Not sys.stdout.buffer itself: after a failed write, Python would try it again at exit.
        standard = self.file == STANDARD_STREAM
        with open(1 if standard else self.file, "ab", closefd=not standard) as stream:
            yield stream

    @contextmanager
    def _atomic(self) -> Iterator[BinaryIO]:
        with unfinished.beside(self._path) as (path, stream):
            if self._status:
                path.chmod(stat.S_IMODE(self._status.st_mode))
            yield stream
            stream.close()  # a network file system reports a full disk only now
            if self._force:
                path.replace(self._path)
                return
            try:
                # Unlike a rename, this fails if another job has taken the name meanwhile.
                os.link(path, self._path)
            except OSError:
                if self._path.exists():
                    raise self._exists() from None
                path.replace(self._path)  # the file system has no hard links


class _Forward(io.BufferedIOBase):
    """Hides a stream's `seek`, which gzip and files opened to append offer but cannot honour."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        return self._stream.write(data)


@contextmanager
def _forward(stream: BinaryIO) -> Iterator[BinaryIO]:
    yield cast(BinaryIO, _Forward(stream))


@contextmanager
def _spooled(stream: BinaryIO) -> Iterator[BinaryIO]:
    with scratch_file(0, "the output") as spool:
        yield spool
        spool.seek(0)
        shutil.copyfileobj(spool, stream)


def name_beside(location: Location, tag: str, suffix: str | None = None) -> str:
    """The default output: `a.npy` gives `a.TAG.npy`, or `a.TAG` with another `suffix`."""
    if location.is_anonymous:
        return STANDARD_STREAM
    if location.is_folder:  # a 10x folder comes back as 10x's own HDF5
        path = Path(location.file)
        return f"{path.resolve() if path.name in ('', '..') else path}.{tag}{suffix or '.h5'}"
    folder, name = os.path.split(location.file)
    stem, own_suffix, ending = compression.split_name(name)
    return os.path.join(folder, f"{stem}.{tag}{suffix or own_suffix + ending}")
