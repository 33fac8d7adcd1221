"""The Cholesky factor of a Gram matrix, which may be singular.

SciPy's would cost more to import than most runs take, and NumPy has no triangular solver. So the
factor is a list of panels, each some rows as far as the diagonal, and all work is matrix products.
"""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from drcli.arrays import Array

PANEL_ROWS = 96
LEAST_RIDGE = 1e-12
NULL_RATIO = 30  # an eigenvalue below this many times the ridge counts as zero


class Cholesky:
    """Of `matrix` + diag(`extra`), scaled to a unit diagonal that is then raised by `ridge`.

    Only the lower triangle is read. A variable that is not `usable` is held at zero.
    """

    def __init__(self, matrix: Array, extra: Array, usable: Array, ridge: float) -> None:
        diagonal = np.diagonal(matrix) + extra
        self.scale = np.where(usable & (diagonal > 0), np.abs(diagonal) ** -0.5, 0)[:, None]
        self.ridge = ridge
        # The factor, but with each block on the diagonal replaced by its inverse.
        self._panels: list[Array] = []
        while self.ridge < len(matrix):
            with suppress(np.linalg.LinAlgError):
                self._factorise(matrix)
                return
            self.ridge *= 100
        self._panels = []  # which leaves the diagonal

    def _factorise(self, matrix: Array) -> None:
        self._panels = []
        for first in range(0, len(matrix), PANEL_ROWS):
            last = min(first + PANEL_ROWS, len(matrix))
            panel = matrix[first:last, :last] * self.scale[first:last]
            panel *= self.scale[:last, 0]
            corner = panel[:, first:]
            np.fill_diagonal(corner, 1 + self.ridge)
            for start, end, above in self._spans():
                rest = panel[:, start:end] - panel[:, :start] @ above[:, :start].T
                panel[:, start:end] = rest @ above[:, start:].T
            corner -= panel[:, :first] @ panel[:, :first].T
            corner[...] = np.linalg.inv(np.linalg.cholesky(corner))
            self._panels.append(panel)

    def _spans(self) -> Iterator[tuple[int, int, Array]]:
        return ((panel.shape[1] - len(panel), panel.shape[1], panel) for panel in self._panels)

    def solve(self, columns: Array) -> Array:
        return np.asarray(self._solve_scaled(columns * self.scale) * self.scale)

    def _solve_scaled(self, found: Array) -> Array:
        for first, end, panel in self._spans():
            rest = found[first:end] - panel[:, :first] @ found[:first]
            found[first:end] = panel[:, first:] @ rest
        for first, end, panel in reversed(list(self._spans())):
            found[first:end] = panel[:, first:].T @ found[first:end]
            found[:first] -= panel[:, :first].T @ found[first:end]
        return found

    def null_space(self, most: int) -> Array:
        """Up to `most` independent columns that the matrix takes to zero, by inverse iteration."""
        side = len(self.scale)
        block = np.sin(np.arange(1.0, side * min(most, side) + 1) ** 2).reshape(side, -1)
        for _ in range(2):
            block = self._solve_scaled(np.linalg.qr(block)[0])
        vectors, gains, _ = np.linalg.svd(block, full_matrices=False)
        vectors = vectors[:, gains * self.ridge * NULL_RATIO > 1]
        vectors[np.linalg.norm(vectors, axis=1) < 1e-8] = 0  # scaling would magnify this noise
        return np.asarray(vectors * self.scale)
