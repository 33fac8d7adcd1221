"""Run a call into the C library: instruction set, progress, interruption and status codes."""

import os
import threading
from collections.abc import Callable
from typing import Any

from drcli._native import ffi, lib
from drcli.arrays import Array
from drcli.errors import InputError

Progress = Callable[[float], None]

ISA_NAMES = ("baseline", "avx2", "avx512")
SUPPORTED_ISAS = ISA_NAMES[: lib.dr_best_isa() + 1]
POLL_SECONDS = 0.1
_JOB = ffi.typeof("dr_job *")


def current_isa() -> str:
    name = os.environ.get("DRCLI_ISA") or SUPPORTED_ISAS[-1]
    if name not in SUPPORTED_ISAS:
        choices = ", ".join(SUPPORTED_ISAS)
        raise InputError(f"DRCLI_ISA is {name!r}; unset it, or use one this CPU has: {choices}")
    return name


def pointer(array: Array | None, c_type: str = "void") -> Any:
    """Address an array's first element. The caller keeps the array alive."""
    if array is None:
        return ffi.NULL
    # The buffer protocol is several times quicker than ctypes, but takes only C order.
    address = ffi.from_buffer(array) if array.flags.c_contiguous else array.ctypes.data
    return ffi.cast(f"{c_type} *", address)


def run(
    function: Callable[..., int],
    *arguments: Any,
    threads: int,
    brief: bool,
    progress: Progress | None = None,
) -> None:
    """Call `function(job, *arguments)` without the GIL, and raise what its status means.

    Python handles signals only between its own instructions, so a call that is not `brief` runs
    on another thread while this one waits. An exception from a signal handler or from `progress`
    cancels the call, and is raised once the call has returned.
    """
    job = ffi.new(_JOB, (threads, ISA_NAMES.index(current_isa())))
    if brief:
        status = function(job, *arguments)
    else:
        status = _run_watched(lambda: function(job, *arguments), job, progress)
    if status == lib.DR_NO_MEMORY:
        raise MemoryError("out of memory")


def _run_watched(call: Callable[[], int], job: Any, progress: Progress | None) -> int:
    outcome: list[int | Exception] = []
    finished = threading.Event()

    def work() -> None:
        try:
            outcome.append(call())
        except Exception as error:
            outcome.append(error)
        finally:
            finished.set()

    try:
        threading.Thread(target=work).start()
    except RuntimeError:  # the process may start no more threads
        return call()
    try:
        while not finished.wait(POLL_SECONDS):
            if progress:
                progress(lib.dr_job_progress(job))
    except BaseException:
        lib.dr_job_cancel(job)
        finished.wait()
        raise
    if isinstance(outcome[0], Exception):
        raise outcome[0]
    return outcome[0]
