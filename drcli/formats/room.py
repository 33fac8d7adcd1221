"""Refuse a matrix that will not fit before it is read, with the work on it counted in."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from drcli.formats.convert import show_shape
from drcli.resources import require_memory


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


# Gives the least that the whole job needs, matrix included, and the most that it is likely to.
Estimate = Callable[[Load], tuple[int, int]]

_estimate: ContextVar[Estimate | None] = ContextVar("estimate", default=None)


@contextmanager
def followed_by(estimate: Estimate) -> Iterator[None]:
    """Tell the readers within this block what will be done with their matrix."""
    token = _estimate.set(estimate)
    try:
        yield
    finally:
        _estimate.reset(token)


def require_room(name: str, load: Load, reading: int, *, guessed: bool = False) -> None:
    """`reading` is the reader's own peak. A `guessed` load never causes a refusal by itself."""
    estimate = _estimate.get()
    least, most = estimate(load) if estimate else (0, 0)
    needed = reading if guessed else max(reading, load.kept + least)
    what = name if guessed else f"{name}: a matrix of {show_shape(load.shape)}"
    require_memory(needed, what, at_worst=load.kept + most)
