"""Hidden files that are still being written, so that a dying process can remove them."""

import atexit
import fcntl
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

# Its standard input ends without a line only if this process dies.
_SWEEPER = ("/bin/sh", "-c", 'trap "" HUP INT TERM; read -r done || rm -f -- "$0"')

_paths: set[Path] = set()
_lock = threading.RLock()
_sweeping = threading.Event()


@contextmanager
def beside(target: Path) -> Iterator[tuple[Path, BinaryIO]]:
    """Open a new file in the target's folder. It is removed at the end, unless it was renamed."""
    path = target.with_name(f".{target.name[:40]}.{os.urandom(8).hex()}.partial")
    with _swept(path):
        try:
            with _lock:
                _paths.add(path)
                stream = path.open("x+b")
            with stream:
                yield path, stream
        finally:
            _remove(path)


@contextmanager
def adopt(path: str | Path) -> Iterator[None]:
    """Remove another rank's unfinished file too, if the job ends badly within this block.

    After an exception it stays until `abandon`, lest other ranks fail first for want of it.
    """
    path = Path(path)
    if path in _paths:  # it is this rank's own
        yield
        return
    _paths.add(path)
    with _swept(path):
        yield
    _paths.discard(path)


def claim(target: str) -> bool:
    """Lock a name until this process ends. False if another process holds it."""
    folder, name = os.path.split(target)
    path = Path(folder, f".{name[-200:]}.lock")
    try:
        with _lock:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                os.close(descriptor)
                return False
            except OSError:
                pass  # a file system without locks; each output is still written whole
            _paths.add(path)
    except OSError:
        return True
    atexit.register(_remove, path)
    return True


def abandon() -> None:
    """Remove them all, and let no other thread make more. The caller must end the process."""
    _lock.acquire()
    for path in list(_paths):
        _remove(path)


def outlive_sigkill() -> None:
    """Give each file from now on a small process that removes it if this one is killed.

    When one rank dies, launchers end the others with SIGKILL.
    """
    _sweeping.set()


@contextmanager
def _swept(path: Path) -> Iterator[None]:
    with ExitStack() as stack:
        if _sweeping.is_set():
            from subprocess import PIPE, Popen

            with suppress(OSError):
                # In a session of its own, because launchers kill a rank's whole process group.
                sweeper = Popen([*_SWEEPER, path], stdin=PIPE, start_new_session=True)
                stack.callback(sweeper.communicate, b"\n")
        yield


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
    _paths.discard(path)
