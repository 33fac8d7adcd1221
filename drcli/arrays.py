"""The kinds of array that readers produce and algorithms accept."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
SparseArray: TypeAlias = Any  # SciPy ships no types


@dataclass(frozen=True)
class Coordinates:
    """Entries with their position on each axis, as a long table lists them.

    Unlike in SciPy, order is kept and a repeated place stays two entries.
    """

    coords: tuple[Array, ...]
    data: Array
    shape: tuple[int, ...]


class Stored(ABC):
    """A matrix that stays on disk: see formats/stored.py and formats/stored_sparse.py."""

    is_dense: bool

    @abstractmethod
    def load(self) -> Array | SparseArray: ...


Values: TypeAlias = Array | SparseArray | Coordinates


def is_sparse(values: object) -> bool:
    """Tell a SciPy sparse array or matrix, without paying for SciPy's import."""
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(values))
