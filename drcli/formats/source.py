"""An input, wherever it comes from: a file, standard input or a pipe, compressed or not."""

import codecs
import io
import math
import os
import stat
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any, BinaryIO

import numpy as np

from drcli.arrays import Array
from drcli.errors import InputError
from drcli.formats import compression
from drcli.formats.scratch import spool
from drcli.resources import require_memory, show_size

STANDARD_STREAM = "-"
# The parser of command lines takes `-::KEY` for an option, so it is given this instead.
KEYED_STREAM, KEYED_STREAM_STAND_IN = "-::", "\0::"
HEAD_BYTES = 4096
_CHUNK_BYTES = 2**20
_SAMPLES, _SAMPLE_BYTES = 64, 2**12
_WIDE_ENCODINGS = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
_DAMAGE = (
    OSError,
    EOFError,
    ValueError,
    TypeError,
    LookupError,
    ArithmeticError,
    RuntimeError,
    zlib.error,
)


@dataclass(frozen=True)
class Location:
    """What the user typed: `FILE` or `FILE::KEY`."""

    file: str
    key: str | None = None

    @staticmethod
    def parse(text: str) -> "Location":
        """A file's own name may hold `::`, so the longest start that exists is the file."""
        parts = text.replace(KEYED_STREAM_STAND_IN, KEYED_STREAM).split("::")
        counts = range(len(parts), 1, -1)
        count = next((n for n in counts if os.path.exists("::".join(parts[:n]))), 1)
        return Location("::".join(parts[:count]), "::".join(parts[count:]) or None)

    @property
    def name(self) -> str:
        return "standard input" if self.file == STANDARD_STREAM else self.file

    def is_same_file(self, other: "Location") -> bool:
        own, theirs = self.status(), other.status()
        return own is not None and theirs is not None and os.path.samestat(own, theirs)

    @property
    def is_anonymous(self) -> bool:
        """Standard input or `<(...)`: there is no folder in which to put an output beside it."""
        return self.file in (STANDARD_STREAM, "/dev/stdin") or is_descriptor(self.file)

    @property
    def is_folder(self) -> bool:
        return self.file != STANDARD_STREAM and os.path.isdir(self.file)

    def require(self) -> None:
        """Name a missing input before anything that follows from it, such as its output."""
        try:
            if self.file != STANDARD_STREAM:
                os.stat(self.file)
        except OSError as error:
            raise _unreadable(self.name, error) from None

    def status(self) -> os.stat_result | None:
        try:
            return os.fstat(0) if self.file == STANDARD_STREAM else os.stat(self.file)
        except OSError:
            return None


def is_descriptor(file: str) -> bool:
    return file.startswith(("/dev/fd/", "/proc/self/fd/"))


@dataclass(frozen=True)
class Source:
    """Decompressed bytes, to read any number of times.

    A plain file stays on disk, and a large pipe or compressed file goes there.
    """

    name: str  # as messages show it
    content: Path | bytes
    threads: int = 1  # that a reader may use
    folder: Path | None = None  # a 10x folder, whose matrix is the content

    @property
    def size(self) -> int:
        return len(self.content) if isinstance(self.content, bytes) else self.content.stat().st_size

    @property
    def suffix(self) -> str:
        """The extension in lower case, without `.gz` or `.bz2`. Only a hint: content decides."""
        return compression.split_name(os.path.basename(self.name))[1].lower()

    def open(self) -> BinaryIO:
        """A new seekable stream, at the start."""
        if isinstance(self.content, bytes):
            return io.BytesIO(self.content)
        return self.content.open("rb")

    def head(self) -> bytes:
        with self.open() as stream:
            return stream.read(HEAD_BYTES)

    @property
    def wide_encoding(self) -> str | None:
        """Of text that is marked as UTF-16, as PowerShell's `>` and Excel's Unicode text are."""
        return _WIDE_ENCODINGS.get(self.head()[:2])

    def text_head(self) -> bytes:
        """The first bytes as a reader of text will see them, without a byte order mark."""
        head = self.head()
        if self.wide_encoding:
            head = head.decode(self.wide_encoding, "replace").encode()
        return head.removeprefix(codecs.BOM_UTF8)

    def as_utf8(self) -> "Source":
        """For readers of text. A byte order mark stays one."""
        if not (encoding := self.wide_encoding):
            return self

        def chunks() -> Iterator[bytes]:
            with damage_reported(self.name, "UTF-16 file"), self.open() as stream:
                yield from map(str.encode, codecs.iterdecode(_chunks(stream), encoding))

        return replace(self, content=spool(chunks(), self.name))

    def estimate_counts(self, *marks: bytes) -> list[int]:
        """How often each mark occurs, judging by a few pieces from all over."""
        size, pieces = self.size, []
        with self.open() as stream:
            for start in range(0, size, max(size // _SAMPLES, _SAMPLE_BYTES)):
                stream.seek(start)
                pieces.append(stream.read(_SAMPLE_BYTES))
        sample = b"".join(pieces)
        return [sample.count(mark) * size // max(len(sample), 1) for mark in marks]

    def copy_to(self, target: IO[bytes], offset: int = 0, size: int | None = None) -> None:
        end = self.size if size is None else offset + size
        for start in range(offset, end, _CHUNK_BYTES):
            shape = (min(_CHUNK_BYTES, end - start),)
            target.write(self.read_array(start, np.dtype(np.uint8), shape).data)

    def read_bytes(self) -> bytes:
        if isinstance(self.content, bytes):
            return self.content
        require_memory(self.size, f"{self.name}: the file")
        return self.content.read_bytes()

    def read_array(self, offset: int, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
        """The array stored at `offset`, in C order. It may be a read-only view of the content."""
        count = math.prod(shape)
        needed, held = count * dtype.itemsize, max(self.size - offset, 0)
        if needed > held:
            raise InputError(
                f"{self.name} is cut short: its header promises {show_size(needed)} of values and "
                f"{show_size(held)} follow; copy or save it again"
            )
        if isinstance(self.content, bytes):
            flat = np.require(np.frombuffer(self.content, dtype, count, offset), requirements="A")
        else:
            require_memory(needed, f"{self.name}: an array of shape {shape}")
            flat = np.fromfile(self.content, dtype, count, offset=offset)
        return flat.reshape(shape)


def open_source(location: Location, threads: int = 1) -> Source:
    name = location.name
    if location.is_folder:
        matrix = open_source(Location(str(member(Path(name), "matrix.mtx"))), threads)
        return replace(matrix, folder=Path(name))
    try:
        source = Source(name, _content(location), threads)
        if suffix := compression.recognise(source.head()):
            source = replace(source, content=spool(_decompressed(source, suffix), name))
    except OSError as error:
        raise _unreadable(name, error) from None
    if source.size == 0:
        raise InputError(f"{name} is empty; check the step that made it")
    return source


def member(folder: Path, *endings: str) -> Path:
    """The file of a 10x folder whose name ends so, but for `.gz`. GEO's names have a prefix."""
    files = [file for ending in endings for file in sorted(folder.glob(f"*{ending}*"))]
    files = [file for file in files if file.name[0] != "." and file.is_file()]
    plain = {file.name.removesuffix(".gz"): file for file in files}
    found = [file for name, file in plain.items() if name.endswith(endings)]
    if len(found) != 1:
        problem = f"both {found[0].name} and {found[1].name}" if found else f"no {endings[0]}"
        raise InputError(
            f"{folder} is a folder with {problem}; name a file, or a 10x folder of one matrix.mtx, "
            "barcodes.tsv and features.tsv"
        )
    return found[0]


@contextmanager
def damage_reported(name: str, kind: str, *also: type[Exception]) -> Iterator[None]:
    """Turn what a library raises on a broken file into one line for the user."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        if not isinstance(error, _DAMAGE + also):
            raise
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise InputError(
            f"{name} is a damaged or cut-short {kind} ({cause}); copy or save it again"
        ) from error


def _unreadable(name: str, error: OSError) -> InputError:
    return InputError(f"cannot read {name}: {error.strerror or error}")


def _content(location: Location) -> Path | bytes:
    if location.file == STANDARD_STREAM:
        if sys.stdin is None or sys.stdin.isatty():
            raise InputError("nothing is piped to standard input; pipe a file in, or name one")
        return spool(_chunks(sys.stdin.buffer), location.name)
    with open(location.file, "rb") as stream:
        if stat.S_ISREG(os.fstat(stream.fileno()).st_mode) and not location.is_anonymous:
            return Path(location.file)
        return spool(_chunks(stream), location.name)


def _decompressed(source: Source, suffix: str) -> Iterator[bytes]:
    with (
        damage_reported(source.name, f"{suffix} file"),
        source.open() as compressed,
        compression.decompressing(compressed, suffix) as stream,
    ):
        yield from _chunks(stream)


def _chunks(stream: BinaryIO) -> Iterator[bytes]:
    return iter(lambda: stream.read(_CHUNK_BYTES), b"")
