"""An undirected graph: each edge is rounded once, and counts in the sums of both its ends."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from drcli.arrays import Array, Coordinates
from drcli.errors import EntryError, InputError
from drcli.labels import comparable
from drcli.rounding.entries import Entries, as_coordinates
from drcli.tensor import Tensor


@dataclass(frozen=True)
class Triangle:
    """The edges of a symmetric matrix, or of a long table that lists each once or both ways."""

    graph: Tensor  # each edge once, between nodes that are numbered alike on both axes
    places: Array  # in the flat entries, of all that belong to an edge
    edge_of: Array  # for each of those
    firsts: Array  # for each edge, the place that gave its value

    @staticmethod
    def of(tensor: Tensor, entries: Entries, tolerance: float) -> "Triangle":
        """Mirror images may differ by `tolerance`, in the data's units."""
        listed, flat = as_coordinates(entries), entries.values.ravel()
        nodes, numbers = _nodes(tensor)
        is_edge = listed.data != 0
        rows, cols = (own[axis[is_edge]] for own, axis in zip(numbers, listed.coords, strict=True))
        places, size = np.flatnonzero(flat), len(nodes) if nodes else tensor.shape[0]
        keys = np.minimum(rows, cols).astype(np.int64) * size + np.maximum(rows, cols)
        keys, firsts, edge_of, counts = np.unique_all(keys)
        values = flat[places]
        graph = Coordinates(np.divmod(keys, size), values[firsts], (size, size))

        def refuse(bad: Array, problem: str) -> None:
            if bad.any():
                place = divmod(int(places[bad.argmax()]), entries.values.shape[1])
                raise EntryError(entries.position(*place), problem)

        upward = np.bincount(edge_of, rows <= cols)[edge_of]
        downward = counts[edge_of] - upward
        refuse((upward > 1) | (downward > 1), "is listed twice; list each edge once, or both ways")
        differs = np.abs(values.astype(float) - graph.data[edge_of]) > tolerance
        if counts.max(initial=0) > 1 or not isinstance(tensor.values, Coordinates):
            differs |= (counts[edge_of] == 1) & (rows != cols) & (np.abs(values) > tolerance)
        refuse(differs, "is unlike its mirror image; make the matrix symmetric first")
        labels = (nodes, nodes) if nodes else tensor.labels
        own = Tensor(graph, tensor.key, tensor.axes, labels, tensor.groupings)
        return Triangle(own, places, edge_of, places[firsts])

    @property
    def is_one_way(self) -> bool:
        """Whether it has edges between different nodes, and lists each just once."""
        rows, cols = cast(Coordinates, self.graph.values).coords
        return len(self.firsts) == len(self.places) and bool((rows != cols).any())

    def mirrored(self, by_edge: Array, size: int) -> Array:
        """From draws × edges to draws × flat entries."""
        results = np.zeros((len(by_edge), size), by_edge.dtype)
        results[:, self.places] = by_edge[:, self.edge_of]
        return results


def is_symmetric(tensor: Tensor, entries: Entries) -> bool:
    """Whether a matrix has edges, and lists each both ways. Most are told by a few entries."""
    if len(tensor.shape) != 2 or tensor.shape[0] != tensor.shape[1] or not entries.values.size:
        return False
    values = entries.values
    if not entries.lines:
        middle = len(values) // 2
        if not all(np.array_equal(values[at], values[:, at]) for at in (0, middle, -1)):
            return False
        return len(values) > 1 and np.array_equal(values, values.T)
    rows, cols = entries.lines
    degrees = [np.sort(np.bincount(own, minlength=max(entries.shape))) for own in (rows, cols)]
    if not np.array_equal(degrees[0], degrees[1]):
        return False
    try:
        triangle = Triangle.of(tensor, entries, 0)
    except InputError:
        return False
    return len(triangle.firsts) < len(triangle.places)


def _nodes(tensor: Tensor) -> tuple[list[str], list[Array]]:
    """The nodes' labels where the axes' differ, and the node of each row and of each column."""
    if len(tensor.shape) != 2 or any(tensor.hidden) or tensor.sums:
        raise InputError(
            "only a plain matrix can be symmetric; leave that out, or add --totals none"
        )
    rows, cols = (None if own is None else [*map(comparable, own)] for own in tensor.labels)
    is_list = isinstance(tensor.values, Coordinates)
    if rows is None or cols is None or rows == cols or (not is_list and set(rows).isdisjoint(cols)):
        if tensor.shape[0] != tensor.shape[1]:
            raise InputError("it is not square, so it cannot be symmetric; leave that option out")
        return [], [np.arange(tensor.shape[0])] * 2
    if tensor.groupings:
        raise InputError("a symmetric matrix with groups needs its rows and columns in one order")
    number = {label: at for at, label in enumerate(dict.fromkeys([*rows, *cols]))}
    return list(number), [np.array([number[label] for label in own]) for own in (rows, cols)]
