"""Open an HDF5 file to read or to write, and walk its links."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, TypeAlias

import h5py

from drcli.formats.convert import text_of
from drcli.formats.scratch import Spooled
from drcli.formats.source import Source

Node: TypeAlias = Any  # a file, group or dataset; h5py ships no types


def open_to_read(source: Source) -> Node:
    if isinstance(source.content, bytes):
        return h5py.File(source.open(), "r")
    # The usual driver insists on a file with a name.
    driver = "stdio" if isinstance(source.content, Spooled) else None
    # Many cluster file systems have no locks, and a reader needs none.
    return h5py.File(source.content, "r", locking=False, driver=driver)


@contextmanager
def open_to_write(
    stream: BinaryIO, user_block: bytes = b"", ordered: bool = False
) -> Iterator[Node]:
    """`user_block` goes before the HDF5 signature: it is how MATLAB knows its own files."""
    # MATLAB writes the oldest layout; others may hold attributes that are too large for it.
    versions = ("earliest" if user_block.startswith(b"MATLAB") else "v108", "latest")
    with (
        guarded(stream) as target,
        h5py.File(
            target, "w", libver=versions, userblock_size=len(user_block), track_order=ordered
        ) as file,
    ):
        yield file
    stream.seek(0)
    stream.write(user_block)


@contextmanager
def guarded(stream: BinaryIO) -> Iterator[io.RawIOBase]:
    """Keeps a failed write from HDF5, which could then neither close the file nor exit cleanly."""
    target = _Guarded(stream)
    try:
        yield target
    finally:
        if target.failure:
            raise target.failure


class _Guarded(io.RawIOBase):
    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self.failure: OSError | None = None

    def _attempt(self, method: str, *arguments: Any) -> int:
        if self.failure is None:
            try:
                return int(getattr(self._stream, method)(*arguments))
            except OSError as error:
                self.failure = error
        return 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._attempt("seek", offset, whence)

    def tell(self) -> int:
        return self._attempt("tell")

    def readinto(self, buffer: Any) -> int:
        return self._attempt("readinto", buffer)

    def write(self, data: Any) -> int:
        self._attempt("write", data)
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        # A file grows when it is truncated past its end, and a BytesIO does not.
        if size is not None and (missing := size - self.seek(0, io.SEEK_END)) > 0:
            self.write(bytes(missing))
        return self._attempt("truncate", size)


def address(node: Node) -> int:
    """The same for every name of one object."""
    return int(h5py.h5o.get_info(node.id).addr)


def is_ordered(node: Node) -> bool:
    """Whether it keeps members and attributes in the order of their making, as netCDF needs."""
    properties = node.id.get_create_plist()
    is_group = isinstance(node, h5py.Group)
    return bool(
        properties.get_link_creation_order() if is_group else properties.get_attr_creation_order()
    )


def walk(file: Node) -> Iterator[tuple[str, Node, Any]]:
    """Each link's path, object (None unless the link is hard) and link; parents come first."""
    pending, entered = [("", file)], {address(file)}
    while pending:
        prefix, group = pending.pop()
        for name in group:
            link = group.get(name, getlink=True)
            node = group[name] if isinstance(link, h5py.HardLink) else None
            yield prefix + name, node, link
            if isinstance(node, h5py.Group) and address(node) not in entered:
                entered.add(address(node))
                pending.append((f"{prefix}{name}/", node))


def text_attribute(node: Node, name: str) -> str:
    value = node.attrs.get(name, "")
    if getattr(value, "shape", None) == (1,):  # as R writes them
        value = value[0]
    return text_of(value)
