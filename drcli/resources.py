"""What this job may use of the machine."""

import math
import os
import re
import resource
from collections import Counter
from collections.abc import Collection, Iterator
from fractions import Fraction
from functools import cache
from pathlib import Path

from drcli.errors import InputError

CGROUP_ROOT = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")
_ALWAYS_FITS = 2**24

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
    return (
        os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    )


def _share(amount: int, holding: Path | str) -> int:
    return amount // (sharers[holding] or 1)


@cache  # reading the files takes longer than rounding a small matrix
def _cpu_quotas() -> list[tuple[int, Path]]:
    limits = []
    for folder in _cgroup_folders("cpu"):
        match _numbers(folder, "cpu.max") or _numbers(
            folder, "cpu.cfs_quota_us", "cpu.cfs_period_us"
        ):
            case [quota, period] if quota > 0 and period > 0:
                limits.append((math.ceil(quota / period), folder))
    return limits


_promised: list[int] = []  # the size that --memory gave, if any


def limit_memory(size: str | None) -> None:
    """Promise to stay under `--memory`, for the rest of the process."""
    _promised[:] = [] if size is None else [parse_size(size)]


def parse_size(text: str) -> int:
    match = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*([KMGT]?)(?:i?B)?\s*", text, re.IGNORECASE)
    if not match:
        raise InputError(f"--memory {text}: not a size; give one such as 512M or 2G")
    return int(Fraction(match[1]) * 1024 ** "BKMGT".index(match[2].upper() or "B"))


def spare_memory() -> int:
    """The bytes that may still be allocated and touched."""
    return available_memory() - peak_memory() - _ALWAYS_FITS


def available_memory() -> int:
    """Bytes: the machine's memory, or less under a cgroup limit or a ulimit."""
    limits = [_share(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), "node"), *_promised]
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    for folder in _cgroup_folders("memory"):
        sizes = _numbers(folder, "memory.max") + _numbers(folder, "memory.limit_in_bytes")
        limits += [_share(size, folder) for size in sizes]
    return min(limit for limit in limits if limit > 0)


def require_memory(size: int, what: str, cure: str = "run the job with more memory") -> None:
    """Refuse `size` bytes that cannot fit, before the kernel kills the job for touching them."""
    if size > _ALWAYS_FITS and size > (limit := available_memory()):
        raise InputError(
            f"{what} needs {show_size(size)} of memory and this job may use {show_size(limit)}; "
            + cure
        )


def peak_memory() -> int:
    """The most bytes that were resident at once."""
    try:
        # Unlike getrusage, this does not count what the parent process held before exec.
        status = Path("/proc/self/status").read_bytes()
        return int(status.split(b"VmHWM:")[1].split()[0]) * 1024
    except (OSError, IndexError):
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return peak if os.uname().sysname == "Darwin" else peak * 1024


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
