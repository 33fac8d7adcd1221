"""The life of a rank: it joins the others, and ends with them, whether well or badly.

Left to itself, MPI answers a failure with a hang or with pages of text from every rank. Here a
thread in each rank keeps watch. A rank that fails tells rank 0, which announces the first failure
that it hears of and tells all to stop. They remove their unfinished files, leave MPI in good
order, and exit with the same status.
"""

import atexit
import ctypes
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import chain
from typing import NamedTuple, NoReturn

from drcli import resources
from drcli.cluster.mpi import MPI, MpiWorld
from drcli.cluster.waiting import CALLING

WATCH_SECONDS = 0.05
SAME_FAILURE_SECONDS = 0.3  # for rank 0 to meet an error that another rank has reported
# How long to wait for ranks that cannot answer, being dead or in a call that holds Python's lock.
PATIENCE_SECONDS = 5.0
LONGEST_MESSAGE = 2000  # short enough for MPI to deliver without the sender's help


class Failure(NamedTuple):
    status: int
    message: str
    where: str = ""  # the rank and its node, unless rank 0 failed in the same way


class Usage(NamedTuple):
    peak_memory: int  # of the largest rank
    bytes_sent: int  # by all


class Session:
    """Every rank makes one, once.

    When a failure ends the job, every rank calls `clean_up`, and one shows it with `announce`.
    """

    def __init__(self, announce: Callable[[Failure], None], clean_up: Callable[[], None]) -> None:
        everyone = MPI.COMM_WORLD
        self.world = MpiWorld(everyone.Dup())
        self._closing = MpiWorld(everyone.Dup())  # whose bytes do not count as the work's
        self._alarms = everyone.Dup()
        self._announce, self._clean_up = announce, clean_up
        self._place = f"rank {everyone.rank} on {MPI.Get_processor_name()}"
        self._failure: Failure | None = None
        self._usage: Usage | None = None
        self._left = threading.Event()
        node = everyone.Split_type(MPI.COMM_TYPE_SHARED)
        resources.sharers.update(chain.from_iterable(node.allgather(resources.holdings())))
        # The work is split evenly, so threads beyond those of the poorest rank would gain nothing.
        self.cpus: int = everyone.allreduce(resources.available_cpus(), MPI.MIN)
        self._watch = threading.Thread(target=self._keep_watch, daemon=True)
        self._watch.start()
        atexit.register(self._leave)

    def usage(self) -> Usage:
        """Wait until every rank has done its work. A rank that never asks does so as it exits."""
        if self._usage is None:
            own = resources.peak_memory(), self.world.bytes_sent
            peaks, sent = zip(*self._closing.gather_all(own), strict=True)
            self._usage = Usage(max(peaks), sum(sent))
        return self._usage

    def raise_alarm(self, status: int, message: str) -> None:
        """Have the job ended within moments. It takes no lock, so a signal handler may call it."""
        self._failure = self._failure or Failure(status, message[:LONGEST_MESSAGE])

    def fail(self, status: int, message: str) -> NoReturn:
        self.raise_alarm(status, message)
        self._watch.join()
        os._exit(status)

    def _leave(self) -> None:
        if uncaught := getattr(sys, "last_value", None):
            self.fail(1, f"unexpected {type(uncaught).__name__}: {uncaught}")
        self.usage()
        self._closing.gather_all(None)  # rank 0 can still fail while it writes the report
        self._left.set()
        self._watch.join()
        MPI.Finalize()

    def _keep_watch(self) -> None:
        while not self._left.wait(WATCH_SECONDS):
            with CALLING:
                if self._failure or self._alarms.Iprobe():
                    self._clean_up()
                    self._end(self._stop_all() if self.world.rank == 0 else self._await_stop())

    def _stop_all(self) -> int:
        """At rank 0: announce the failure and tell the others to stop. Returns the exit status."""
        failure = self._failure or self._hear(PATIENCE_SECONDS)
        assert failure
        if not self._failure:
            # The place is noise if it is only the first to meet an error that all will meet.
            time.sleep(SAME_FAILURE_SECONDS)
            if self._failure == (placeless := failure._replace(where="")):
                failure = placeless
        self._announce(failure)
        for rank in range(1, self.world.size):
            self._alarms.send(failure._replace(message=""), rank)
        return failure.status

    def _await_stop(self) -> int:
        """At any other rank: report its failure, if any, and wait for rank 0's exit status."""
        own = self._failure and self._failure._replace(where=self._place)
        if own and not self._alarms.Iprobe():
            self._alarms.send(own, 0)
        # Staggered, so that one rank speaks for many that have failed.
        if order := self._hear(PATIENCE_SECONDS + self.world.rank / 4):
            return order.status
        assert own
        self._announce(own)
        self._abort(own.status)

    def _hear(self, seconds: float) -> Failure | None:
        deadline = time.monotonic() + seconds
        while not self._alarms.Iprobe():
            if time.monotonic() > deadline:
                return None
            time.sleep(WATCH_SECONDS / 10)
        failure: Failure = self._alarms.recv()
        return failure

    def _end(self, status: int) -> NoReturn:
        """Exit together: a launcher complains of a rank that exits before all have left MPI."""
        with suppress(MPI.Exception):
            deadline = time.monotonic() + PATIENCE_SECONDS
            all_stopped = self._alarms.Ibarrier()
            while not all_stopped.Test():
                self._hear(0)  # the alarms of other ranks
                if time.monotonic() > deadline + self.world.rank / 4:
                    self._abort(status)
                time.sleep(WATCH_SECONDS / 10)
            _silence()  # MPI would list the messages that were under way
            signal.alarm(math.ceil(PATIENCE_SECONDS))  # kills the process if the rest hangs
            MPI.Finalize()
            # MPICH takes leave of its launcher in an exit handler of C, which os._exit would skip.
            ctypes.PyDLL(None).exit(status)
        os._exit(status)

    def _abort(self, status: int) -> NoReturn:
        _silence()
        MPI.COMM_WORLD.Abort(status)


def _silence() -> None:
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 1)
    os.dup2(nowhere, 2)
