"""The kinds of matrix that readers produce and algorithms accept."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
SparseArray: TypeAlias = Any  # SciPy ships no types


@dataclass(frozen=True)
class Edges:
    """A weighted bipartite graph. Unlike in SciPy, order is kept and a repeated pair stays two."""

    rows: Array
    cols: Array
    data: Array
    shape: tuple[int, int]


class Stored(ABC):
    """A matrix that stays on disk: see formats/stored.py and formats/stored_sparse.py."""

    is_dense: bool

    @abstractmethod
    def load(self) -> Array | SparseArray: ...


Values: TypeAlias = "Array | SparseArray | Edges"


def is_sparse(values: object) -> bool:
    """Tell a SciPy sparse array or matrix, without paying for SciPy's import."""
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(values))
