"""What this job may use of the machine."""

import math
import os
import re
import resource
import threading
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from fractions import Fraction
from functools import cache
from importlib import import_module
from pathlib import Path

import numpy as np

from drcli import slurm
from drcli.errors import InputError

CGROUP_ROOT = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")
# Past memory.high a job is not killed, but is slowed to a crawl.
_CGROUP_LIMITS = ("memory.max", "memory.high", "memory.limit_in_bytes")
MIB = 2**20
_ALWAYS_FITS = MIB
_RESERVE = 16 * MIB  # for buffers that nobody counts, and for code that is yet to be paged in
_LIBRARIES = 48 * MIB  # SciPy, h5py and openpyxl, which a job may come to load
_LEAST_SPARE = 24 * MIB  # that --memory must leave for the work itself
_CODE_RESERVE = 10 * MIB  # kept out of an enforced limit, which does not count code

# Under --mpi: how many ranks of this node have each of the `holdings`.
sharers: Counter[int | Path | str] = Counter()


def holdings() -> list[int | Path | str]:
    """What other processes may be using too: the node, CPUs and cgroups."""
    return ["node", *_cpus(), *{*_cgroup_folders("cpu"), *_cgroup_folders("memory")}]


def available_cpus() -> int:
    """The CPUs in the affinity mask, or fewer under a cgroup quota."""
    cpus = _cpus()
    count = int(sum(Fraction(1, sharers[cpu] or 1) for cpu in cpus)) if sharers else len(cpus)
    return max(min([count, *(_share(quota, folder) for quota, folder in _cpu_quotas())]), 1)


def _cpus() -> Collection[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return range(os.cpu_count() or 1)


def _share(amount: int, holding: Path | str) -> int:
    return amount // (sharers[holding] or 1)


@cache  # reading the files takes longer than rounding a small matrix
def _cpu_quotas() -> list[tuple[int, Path]]:
    limits = []
    for folder in _cgroup_folders("cpu"):
        version_2 = _numbers(folder, "cpu.max")
        match version_2 or _numbers(folder, "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period] if quota > 0 and period > 0:
                limits.append((math.ceil(quota / period), folder))
    return limits


_promised: list[int] = []  # the size that --memory gave, if any
_data_ulimits: list[tuple[int, int]] = []  # the process's own, while `enforced_limit` sets another


def limit_memory(size: str | None) -> None:
    """Promise to stay under `--memory`, for the rest of the process."""
    _promised[:] = [] if size is None else [parse_size(size)]
    if not _promised:
        return
    least = _status("VmRSS") + _RESERVE + _LEAST_SPARE
    if _promised[0] < least:
        raise InputError(
            f"--memory {size} is less than drcli needs to start; "
            f"give at least --memory {_as_option(least + 2 * MIB)}"
        )


def parse_size(text: str) -> int:
    """Units are powers of 1024, as schedulers take them. A bare number counts bytes."""
    match = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*([KMGT]?)(?:i?B)?\s*", text, re.IGNORECASE)
    if not match or len(text) > 40:
        raise InputError(f"--memory {text[:40]}: not a size; give one such as 512M or 2G")
    size = int(Fraction(match[1]) * 1024 ** "BKMGT".index(match[2].upper() or "B"))
    if not match[2] and size < MIB:  # Slurm would take it for megabytes
        raise InputError(f"--memory {text}: add a unit, as in {match[1]}M or {match[1]}G")
    return size


def spare_memory() -> int:
    """The bytes that may still be allocated and touched."""
    return available_memory() - _status("VmRSS") - _RESERVE


def available_memory() -> int:
    """Bytes: the machine's memory, or less under --memory, a cgroup, Slurm or a ulimit."""
    limits = [_share(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), "node"), *_promised]
    limits += [resource.getrlimit(resource.RLIMIT_AS)[0], _data_ulimit()[0]]
    limits.append(_share(slurm.granted_megabytes() * MIB, "node"))  # no cgroup may enforce it
    limits += [_share(size, folder) for size, folder in _memory_limits()]
    return min(limit for limit in limits if limit > 0)


@cache  # as for the CPUs
def _memory_limits() -> list[tuple[int, Path]]:
    return [
        (size, folder)
        for folder in _cgroup_folders("memory")
        for name in _CGROUP_LIMITS
        for size in _numbers(folder, name)
    ]


def require_memory(
    size: int, what: str, cure: str = "run the job with more memory", *, at_worst: int = 0
) -> None:
    """Refuse `size` more bytes that cannot fit, before the kernel kills the job for touching them.

    The refusal names a limit for the whole job. It allows for `at_worst`, where what follows is
    not known well enough to refuse for it.
    """
    if size > _ALWAYS_FITS and size > spare_memory():
        needed = max(size, at_worst)
        enough = _as_option(_status("VmRSS") + _RESERVE + _LIBRARIES + needed + needed // 16)
        raise InputError(
            f"{what} needs up to {enough} of memory and this job may use "
            f"{show_size(available_memory())}; {cure} (--memory {enough})"
        )
    if _data_ulimits:
        _cap_allocations()


@contextmanager
def enforced_limit() -> Iterator[None]:
    """Under `--memory`, make an allocation fail that an estimate missed and that would pass it.

    The system counts what is allocated, not what is touched. So this suits work that fits with
    some room, and not buffers that are sized to fill `spare_memory`.
    """
    if not _promised or _data_ulimits or not _status("VmData"):
        yield
        return
    # BLAS maps its buffer on first use, and would end the process if it could not.
    np.ones((64, 512)) @ np.ones(512)
    usual_stack = threading.stack_size(MIB)
    _data_ulimits.append(_data_ulimit())
    try:
        try:
            _cap_allocations()
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_DATA, _data_ulimits.pop())
            threading.stack_size(usual_stack)
    except MemoryError:
        raise InputError(
            f"this job turned out to need more than the {show_size(available_memory())} of memory "
            f"that it may use; try --memory {_as_option(2 * available_memory())}"
        ) from None


def import_library(name: str) -> None:
    """Import a module that brings a BLAS of its own, which maps far more than it touches."""
    if _data_ulimits:
        resource.setrlimit(resource.RLIMIT_DATA, _data_ulimit())
    import_module(name)
    if _data_ulimits:
        _cap_allocations()


def _cap_allocations() -> None:
    """Stacks and BLAS buffers are mapped but hardly touched, so go by what is resident."""
    room = max(available_memory() - _status("VmRSS") - _CODE_RESERVE, 0)
    cap, (soft, hard) = _status("VmData") + room, _data_ulimit()
    resource.setrlimit(resource.RLIMIT_DATA, (min(cap, soft) if soft > 0 else cap, hard))


def _data_ulimit() -> tuple[int, int]:
    return _data_ulimits[0] if _data_ulimits else resource.getrlimit(resource.RLIMIT_DATA)


def peak_memory() -> int:
    """The most bytes that were resident at once."""
    # Unlike getrusage, this does not count what the parent process held before exec.
    return _status("VmHWM")


def _status(field: str) -> int:
    """A size that Linux keeps for the process. Elsewhere the peak has to stand in."""
    try:
        status = Path("/proc/self/status").read_bytes()
        return int(status.split(f"{field}:".encode())[1].split()[0]) * 1024
    except (OSError, IndexError):
        peak = 0 if field == "VmData" else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return peak if os.uname().sysname == "Darwin" else peak * 1024


def _as_option(size: int) -> str:
    """Rounded up, as `--memory` and schedulers take it."""
    power = next((power for power in (2, 3) if size < 10_000 * 1024**power), 4)
    return f"{-(-size // 1024**power)}{'BKMGT'[power]}"


def show_size(size: int) -> str:
    units = ("bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB")
    power = max(size.bit_length() - 1, 0) // 10
    if power >= len(units):
        return "over 1024 EiB"
    return f"{size / 1024**power:.{1 if power else 0}f} {units[power]}"


def _cgroup_folders(controller: str) -> Iterator[Path]:
    """This process's cgroup and its ancestors, of version 1 or 2: each may set a limit."""
    try:
        lines = os.fsdecode(OWN_CGROUPS.read_bytes()).splitlines()
    except OSError:
        lines = ["0::/"]
    for line in lines:
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            yield from (CGROUP_ROOT / controllers / group for group in (own, *own.parents))


def _numbers(folder: Path, *names: str) -> list[int]:
    """The numbers in these files. Empty where one is missing, or says "max"."""
    try:
        return [int(word) for name in names for word in (folder / name).read_bytes().split()]
    except (OSError, ValueError):
        return []
