"""Stretches of open files. Many share one file, since a job may stream hundreds of matrices."""

import threading
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

from drcli.formats import unfinished
from drcli.formats.scratch import require_scratch, scratch_file, scratch_folder

_PAGE = 4096


class Extent:
    """A file from `offset` on. `name` is for messages; `release` is called once it is unused."""

    def __init__(
        self,
        file: BinaryIO,
        name: str,
        offset: int = 0,
        release: Callable[[], object] | None = None,
    ) -> None:
        self.file, self.name, self.offset = file, name, offset
        if release:
            weakref.finalize(self, release)

    @staticmethod
    def reading(path: Path, name: str) -> "Extent":
        file = path.open("rb")
        return Extent(file, name, 0, file.close)


class _Pool:
    """One temporary file, which lasts as long as any of its extents."""

    def __init__(self, beside: Path | None) -> None:
        stack = ExitStack()
        if beside:
            self._file = stack.enter_context(unfinished.beside(beside))[1]
            self._name = f"a scratch file in {beside.parent}"
        else:
            self._file = stack.enter_context(scratch_file(0, "streaming"))
            self._name = f"a scratch file in {scratch_folder()} (TMPDIR names another folder)"
        weakref.finalize(self, stack.close)
        self._taken: set[range] = set()

    def take(self, size: int) -> Extent:
        """The first gap that is long enough."""
        start, size = 0, (size // _PAGE + 1) * _PAGE
        for taken in sorted(self._taken.copy(), key=lambda own: own.start):
            if taken.start - start >= size:
                break
            start = taken.stop
        own = range(start, start + size)
        self._taken.add(own)
        return Extent(self._file, self._name, start, lambda: self._taken.discard(own))


_pools = weakref.WeakValueDictionary[Path | str, _Pool]()
_lock = threading.Lock()


def temporary(size: int, what: str, beside: Path | None = None) -> Extent:
    """In scratch space, or in a hidden file `beside` a name, where other ranks can open it."""
    if not beside:
        require_scratch(size, what)
    with _lock:
        key = beside or scratch_folder()
        pool = _pools[key] = _pools.get(key) or _Pool(beside)
        return pool.take(size)
