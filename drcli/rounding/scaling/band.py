"""Newton's equations for a long, thin pattern, on which iterating takes a step for each line."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csgraph, csr_array

from drcli.arrays import Array
from drcli.binding.scaling import Weights, solve_band
from drcli.sums import Sums

_MAX_WIDTH = 128
_MAX_CELLS_PER_ENTRY = 16


@dataclass(frozen=True)
class Band:
    """Rows and columns together, in an order that keeps every entry near the diagonal."""

    order: Array
    entries: Array  # flat indices into the weights
    ends: tuple[Array, Array]  # each entry's earlier and later place in the order
    width: int

    @staticmethod
    def of(weights: Weights, families: Sequence[Sums]) -> "Band | None":
        kinds = [(sums.by[0].axis, sums.by[0].codes is None) for sums in families]
        if kinds != [(0, True), (1, True)]:
            return None
        size = sum(weights.shape)
        if np.count_nonzero(weights.values) > size * _MAX_WIDTH:
            return None
        entries, rows, cols = weights.nonzero()
        cols = cols + weights.shape[0]
        graph = csr_array((np.ones(len(entries), bool), (rows, cols)), (size, size))
        order = _breadth_first(graph + graph.T)
        places = np.argsort(order)
        ends = np.minimum(places[rows], places[cols]), np.maximum(places[rows], places[cols])
        width = int((ends[1] - ends[0]).max(initial=0)) + 1
        if width > _MAX_WIDTH or size * width > _MAX_CELLS_PER_ENTRY * len(entries):
            return None
        return Band(order, entries, ends, width)

    def solve(self, weights: Weights, diagonal: Array, held: Array, wanted: Array) -> Array:
        """The moves of rows and columns that change their sums as `wanted`; 0 for the `held`."""
        first, second = self.ends
        values, held = weights.values.ravel()[self.entries], held[self.order]
        values[held[first] | held[second]] = 0
        cells = np.bincount(first * self.width + second - first, values, len(held) * self.width)
        band = cells.reshape(-1, self.width)
        band[:, 0] = np.where(held, 1, diagonal[self.order])
        moves = np.empty(len(held))
        moves[self.order] = solve_band(band, np.where(held, 0, wanted[self.order]))
        return moves


def _breadth_first(graph: csr_array) -> Array:
    """Each connected part in turn, by distance from its first line.

    SciPy's Cuthill-McKee order would do, but it breaks ties by an unstable sort.
    """
    _, parts = csgraph.connected_components(graph, directed=False)
    starts = np.unique(parts, return_index=True)[1]
    distances = csgraph.dijkstra(graph, indices=starts, unweighted=True, min_only=True)
    return np.lexsort((distances, parts))
