"""Hidden files that are still being written, so that a dying process can remove them."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_paths: set[Path] = set()
_lock = threading.RLock()


@contextmanager
def beside(target: Path) -> Iterator[tuple[Path, BinaryIO]]:
    """Open a new file in the target's folder. It is removed at the end, unless it was renamed."""
    path = target.with_name(f".{target.name[:40]}.{os.urandom(8).hex()}.partial")
    try:
        with _lock:
            _paths.add(path)
            stream = path.open("x+b")
        with stream:
            yield path, stream
    finally:
        _remove(path)


def abandon() -> None:
    """Remove them all, and let no other thread make more. The caller must end the process."""
    _lock.acquire()
    for path in list(_paths):
        _remove(path)


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
    _paths.discard(path)
