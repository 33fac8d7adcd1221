"""Refuse an array that will not fit, before it is read."""

import math
from dataclasses import dataclass

from drcli.errors import InputError
from drcli.formats.convert import show_shape
from drcli.resources import require_memory

LABEL_BYTES = 220  # as Python's string, and the copies that writing or comparing it makes


@dataclass(frozen=True)
class Load:
    """What a reader is about to hold."""

    format: str
    shape: tuple[int, ...]
    stored: int | None  # None if it is dense
    itemsize: int = 8
    listed: bool = False  # each stored entry has its row and its column beside it
    labelled: bool = False
    kept: int = 0  # bytes held besides the matrix, such as a table's cells
    share: float = 1  # of the bytes of all the arrays in its file

    @property
    def entries(self) -> int:
        return math.prod(self.shape) if self.stored is None else self.stored


class NoRoomError(InputError):
    """A caller who knows the work that follows can name a limit that is enough for that too."""

    def __init__(self, message: str, what: str, load: Load, reading: int) -> None:
        super().__init__(message)
        self.what, self.load, self.reading = what, load, reading


def require_room(name: str, load: Load, reading: int, *, guessed: bool = False) -> None:
    """`reading` is the reader's own peak. The shape of a `guessed` load is not shown."""
    what = name if guessed else f"{name}: an array of {show_shape(load.shape)}"
    try:
        require_memory(reading, what)
    except InputError as error:
        raise NoRoomError(str(error), what, load, reading) from None
