"""Defaults and validation of the options that every job shares."""

import os
from numbers import Integral
from typing import Any

from drcli.errors import InputError
from drcli.resources import available_cpus

MAX_THREADS = 1024


def whole_number(name: str, value: Any, least: int, most: int) -> int:
    if not (type(value) is int or isinstance(value, Integral)) or not least <= int(value) <= most:
        top = f"2^{most.bit_length()}-1" if most > 2**32 else most
        raise InputError(f"{name} must be a whole number from {least} to {top}, not {value!r}")
    return int(value)


def resolve_seed(seed: int | None) -> int:
    if seed is None:
        return int.from_bytes(os.urandom(8))
    return whole_number("the seed", seed, 0, 2**64 - 1)


def resolve_threads(threads: int | None) -> int:
    if threads is None:
        return min(available_cpus(), MAX_THREADS)
    return whole_number("threads", threads, 1, MAX_THREADS)
