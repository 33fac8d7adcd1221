"""Stop at once on Ctrl-C or SIGTERM, and leave no unfinished file.

Python runs a handler only between its own instructions, and one call into HDF5 or SciPy can take
minutes. So a second thread hears of each signal too, and whichever is first ends the process.
"""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from drcli.formats import unfinished

TERMINATED = 128 + signal.SIGTERM
_CLEAR_LINE_AND_SHOW_CURSOR = "\r\x1b[2K\x1b[?25h"

_sigterm_catchers: list[threading.Event] = []
_diversions: list[Callable[[int, str], None]] = []


def install() -> None:
    signal.signal(signal.SIGINT, _handle)
    signal.signal(signal.SIGTERM, _handle)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
        signal.signal(signal.SIGHUP, _handle)
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    with suppress(RuntimeError):  # the process may start no more threads
        threading.Thread(target=_listen, args=(reader,), daemon=True).start()


def divert(stop: Callable[[int, str], None]) -> None:
    """Leave the ending to `stop`, which takes an exit status and a message."""
    _diversions.append(stop)


@contextmanager
def catching_sigterm() -> Iterator[threading.Event]:
    """Within this block SIGTERM only sets the event, so that a command can save its work.

    Poll the event, write the output inside the block, and end with `typer.Exit(TERMINATED)`.
    """
    caught = threading.Event()
    _sigterm_catchers.append(caught)
    try:
        yield caught
    finally:
        # Once caught, always caught: the other thread may have yet to hear of the same signal.
        if not caught.is_set():
            _sigterm_catchers.remove(caught)


def _listen(reader: int) -> None:
    while numbers := os.read(reader, 1):
        _handle(numbers[0], None)


def _handle(number: int, _frame: object) -> None:
    if number == signal.SIGTERM and _sigterm_catchers:
        _sigterm_catchers[-1].set()
        return
    message = f"stopped by {signal.Signals(number).name}"
    if _diversions:
        _diversions[-1](128 + number, message)
        return
    unfinished.abandon()
    with suppress(OSError):
        tidy = _CLEAR_LINE_AND_SHOW_CURSOR if os.isatty(2) else ""
        os.write(2, f"{tidy}drcli: {message}\n".encode())
    os._exit(128 + number)
