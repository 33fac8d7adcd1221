"""The stretch of a file in which every rank writes its own part of a result."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from drcli.errors import InputError
from drcli.formats import unfinished
from drcli.formats.extents import Extent


class Address(NamedTuple):
    path: str
    offset: int
    name: str

    @staticmethod
    def of(target: Extent) -> "Address":
        return Address(target.file.name, target.offset, target.name)


@contextmanager
def entered(address: Address) -> Iterator[Extent]:
    """Rank 0's target, from another rank."""
    with unfinished.adopt(address.path), ExitStack() as stack:
        try:
            file = stack.enter_context(open(address.path, "r+b"))
        except OSError as error:
            raise InputError(
                f"cannot write {address.name} from every rank: {error.strerror}; "
                "put the output on a file system that they share"
            ) from None
        yield Extent(file, address.name, address.offset)


def see_others_writes(target: Extent) -> None:
    """A network file system may serve a stale cache until the file is opened again."""
    with open(target.file.name, "rb"):
        pass
