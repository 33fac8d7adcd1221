"""Defaults and validation of the options that every job shares."""

import os
from numbers import Integral

from drcli.errors import InputError
from drcli.resources import available_cpus

MAX_THREADS = 1024


def resolve_seed(seed: int | None) -> int:
    if seed is None:
        return int.from_bytes(os.urandom(8))
    if not isinstance(seed, Integral) or not 0 <= int(seed) < 2**64:
        raise InputError(f"the seed must be a whole number from 0 to 2^64-1, not {seed!r}")
    return int(seed)


def resolve_threads(threads: int | None) -> int:
    if threads is None:
        return min(available_cpus(), MAX_THREADS)
    if not isinstance(threads, Integral) or not 1 <= int(threads) <= MAX_THREADS:
        raise InputError(f"threads must be a whole number from 1 to {MAX_THREADS}, not {threads!r}")
    return int(threads)
