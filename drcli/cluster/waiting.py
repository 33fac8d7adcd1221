"""Waiting for other ranks. MPI's blocking calls spin, and are deaf to signals and to failures."""

import os
import threading
import time
from collections.abc import Callable

# One thread at a time may call MPI. A job that is ending takes this and never gives it back.
CALLING = threading.Lock()

EAGER_SECONDS = 0.002
NAP_SHARE = 1 / 32
LONGEST_NAP_SECONDS = 0.01


def wait_until(done: Callable[[], object], eager_seconds: float = EAGER_SECONDS) -> None:
    """Poll eagerly at first, and then with naps that add a small share to the wait so far."""
    start = time.monotonic()
    while True:
        with CALLING:
            if done():
                return
        waited = time.monotonic() - start
        if waited < eager_seconds:
            os.sched_yield()  # the rank that is awaited may need this very core
        else:
            time.sleep(min(waited * NAP_SHARE, LONGEST_NAP_SECONDS))
