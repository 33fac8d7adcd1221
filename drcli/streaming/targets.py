"""A stretch of a file in which every rank writes its own part of a result."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from drcli.cluster import World
from drcli.errors import InputError
from drcli.formats import unfinished
from drcli.formats.scratch import scratch_file
from drcli.formats.stored import RawArray, scratch_name


class Address(NamedTuple):
    path: str
    offset: int
    name: str  # for messages


class Target(NamedTuple):
    file: BinaryIO
    address: Address

    def array(self, shape: Sequence[int], dtype: np.dtype[Any], at: int = 0) -> RawArray:
        """It outlives the target."""
        file = open(os.dup(self.file.fileno()), "rb", buffering=0)  # noqa: SIM115
        return RawArray(file, self.address.offset + at, shape, dtype, self.address.name)


def within(stream: BinaryIO, name: str) -> Target:
    """Where a file that is being written has got to."""
    stream.flush()
    return Target(stream, Address(stream.name, stream.tell(), name))


@contextmanager
def spare(size: int, world: World, beside: Path) -> Iterator[Target]:
    """For a result that must be whole before it is written. Only the output's folder is sure to
    be one that other ranks can see.
    """
    if world.size == 1:
        with scratch_file(size, "the result") as file:
            yield Target(file, Address("", 0, scratch_name()))
    else:
        with unfinished.beside(beside) as (path, file):
            yield Target(file, Address(str(path), 0, f"a scratch file in {path.parent}"))


@contextmanager
def entered(address: Address) -> Iterator[Target]:
    """Rank 0's target, from another rank."""
    with unfinished.adopt(address.path), ExitStack() as stack:
        try:
            file = stack.enter_context(open(address.path, "r+b"))
        except OSError as error:
            raise InputError(
                f"cannot write {address.name} from every rank: {error.strerror}; "
                "put the output on a file system that they share"
            ) from None
        yield Target(file, address)
