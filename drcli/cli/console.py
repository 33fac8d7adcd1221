"""Everything that goes to standard error: progress, the summary and errors."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

BAR_DELAY_SECONDS = 0.5
BAR_REFRESH_SECONDS = 0.1
LOG_INTERVAL_SECONDS = 10.0
_BOLD, _DIM, _RED, _YELLOW = "1", "2", "1;31", "1;33"

Rows = Sequence[tuple[str, str]]


class Meter:
    """Call it with the share of the work that is done, and perhaps a few words."""

    def __init__(self, title: str) -> None:
        self.title = title
        self.share: float | None = None
        self.detail = ""
        self._start = time.monotonic()

    def __call__(self, share: float, detail: str = "") -> None:
        self.share, self.detail = share, detail

    @property
    def elapsed(self) -> str:
        return f"{time.monotonic() - self._start:.0f} s"


def say(line: str) -> None:
    """A closed or full log must not cost the user a result."""
    if sys.stderr is not None:
        with suppress(OSError):
            print(line, file=sys.stderr, flush=True)


def error(message: str) -> None:
    say(f"{_styled('drcli: error:', _RED)} {printable(message)}")


def warning(message: str) -> None:
    say(f"{_styled('drcli: warning:', _YELLOW)} {printable(message)}")


def question(problem: str, details: Rows, commands: Rows) -> None:
    """Each command stands alone on its line, and is never wrapped, so that it can be pasted."""
    error(problem)
    lines = _aligned(details)
    for meaning, command in commands:
        lines += [f"If {printable(meaning)}:", f"  {_styled(printable(command), _BOLD)}"]
    say("\n".join(lines))


def summary(title: str, rows: Rows) -> None:
    say("\n".join([_styled(printable(title), _BOLD), *_aligned(rows)]))


def _aligned(rows: Rows) -> list[str]:
    width = max((len(label) for label, _ in rows), default=0)
    return [
        f"  {_styled(printable(label).ljust(width), _DIM)}  {_wrapped(printable(text), width + 4)}"
        for label, text in rows
    ]


def printable(text: str) -> str:
    """Labels come from files: keep their line breaks and escape codes off the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def show_seconds(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 0.9995 else f"{seconds:.1f} s"


@contextmanager
def progress(title: str, *, quiet: bool) -> Iterator[Meter]:
    """Short work shows nothing. Long work gets a bar on a terminal, and plain lines in a log."""
    meter, finished = Meter(printable(title)), threading.Event()
    show: Callable[[Meter, threading.Event], None] = _draw_bar if _is_terminal() else _log_lines
    display = threading.Thread(target=show, args=(meter, finished), daemon=True)
    if not quiet:
        with suppress(RuntimeError):  # the process may start no more threads
            display.start()
    try:
        yield meter
    finally:
        finished.set()
        if display.is_alive():
            display.join()


def _log_lines(meter: Meter, finished: threading.Event) -> None:
    while not finished.wait(LOG_INTERVAL_SECONDS):
        share = "" if meter.share is None else f"{meter.share:.0%}"
        say(f"{meter.title}: {', '.join(filter(None, (share, meter.elapsed, meter.detail)))}")


def _draw_bar(meter: Meter, finished: threading.Event) -> None:
    if finished.wait(BAR_DELAY_SECONDS):
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TextColumn("{task.fields[detail]}", style="dim", markup=False),
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(meter.title, total=None, detail="")
        while not finished.is_set():
            total = None if meter.share is None else 1
            detail = f"{meter.elapsed}  {meter.detail}"
            bar.update(task, total=total, completed=meter.share, detail=detail, refresh=True)
            finished.wait(BAR_REFRESH_SECONDS)


def _is_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty() and os.environ.get("TERM") != "dumb"


def _wrapped(text: str, indent: int) -> str:
    """A log keeps each row on one line, for grep."""
    room = 0
    with suppress(OSError):
        room = os.get_terminal_size(2).columns - indent
    if room < 20 or len(text) <= room:
        return text
    from textwrap import wrap

    lines = wrap(text, room, break_long_words=False, break_on_hyphens=False)
    return ("\n" + " " * indent).join(lines)


def _styled(text: str, code: str) -> str:
    # Not through Rich, whose import would take longer than a small job.
    return f"\x1b[{code}m{text}\x1b[0m" if _is_terminal() and not os.getenv("NO_COLOR") else text
