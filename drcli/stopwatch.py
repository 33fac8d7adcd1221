"""The seconds that each phase of a job takes."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager


class Stopwatch:
    """A phase that starts within another pauses it, so every second is counted once."""

    def __init__(self, *phases: str) -> None:
        self.seconds: dict[str, float] = defaultdict(float, dict.fromkeys(phases, 0.0))
        self._running: list[str] = []
        self._since = 0.0

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        self._count()
        self._running.append(name)
        try:
            yield
        finally:
            self._count()
            self._running.pop()

    def so_far(self, name: str) -> float:
        self._count()
        return self.seconds[name]

    def _count(self) -> None:
        now = time.perf_counter()
        if self._running:
            self.seconds[self._running[-1]] += now - self._since
        self._since = now
