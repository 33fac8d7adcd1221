"""A large Gram matrix and its Cholesky factor, of which only the lower triangles are stored.

A triangle is a list of panels, each some rows as far as the diagonal. So all work is in matrix
products, at a sixth of the arithmetic of an inverse and with no copy of the whole.
"""

from collections.abc import Iterator

import numpy as np

from drcli.arrays import Array

PANEL_ROWS = 256


def triangle_entries(side: int) -> int:
    return side * (side + min(side, PANEL_ROWS)) // 2


def _spans(panels: list[Array]) -> Iterator[tuple[int, int, Array]]:
    return ((panel.shape[1] - len(panel), panel.shape[1], panel) for panel in panels)


class Gram:
    def __init__(self, side: int) -> None:
        ends = ((first, min(first + PANEL_ROWS, side)) for first in range(0, side, PANEL_ROWS))
        self.panels = [np.zeros((end - first, end)) for first, end in ends]

    def add_rows(self, rows: Array) -> None:
        """The products have the type of `rows`, and their sums are float64."""
        for first, end, panel in _spans(self.panels):
            panel += rows[:, first:end].T @ rows[:, :end]

    def add_diagonal(self, values: Array) -> None:
        for first, end, panel in _spans(self.panels):
            panel[:, first:][np.diag_indices(end - first)] += values[first:end]


class Cholesky:
    """Of a Gram matrix with its diagonal raised by a share `ridge`. It may raise LinAlgError."""

    def __init__(self, gram: Gram, ridge: float) -> None:
        # The factor, but with each block on the diagonal replaced by its inverse.
        self._panels: list[Array] = []
        for first, _, panel in _spans(gram.panels):
            panel = panel.copy()
            for start, end, above in _spans(self._panels):
                rest = panel[:, start:end] - panel[:, :start] @ above[:, :start].T
                panel[:, start:end] = rest @ above[:, start:].T
            corner = panel[:, first:]
            corner[np.diag_indices(len(corner))] *= 1 + ridge
            corner -= panel[:, :first] @ panel[:, :first].T
            corner[...] = np.linalg.inv(np.linalg.cholesky(corner))
            self._panels.append(panel)

    def solve(self, columns: Array) -> Array:
        found = columns.copy()
        for first, end, panel in _spans(self._panels):
            rest = found[first:end] - panel[:, :first] @ found[:first]
            found[first:end] = panel[:, first:] @ rest
        for first, end, panel in _spans(self._panels[::-1]):
            found[first:end] = panel[:, first:].T @ found[first:end]
            found[:first] -= panel[:, :first].T @ found[first:end]
        return found

    def least_eigenvalue(self) -> float:
        """Roughly, and from above, by inverse iteration."""
        vector = np.sin(np.arange(1.0, self._panels[-1].shape[1] + 1) ** 2)
        for _ in range(3):
            vector = self.solve(vector / np.linalg.norm(vector))
        return float(1 / np.linalg.norm(vector))
