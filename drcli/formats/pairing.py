"""Read a rounded copy, in any format, and line its matrices up with the original's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from drcli.edges import Array, Edges, SparseArray, Values, is_sparse
from drcli.errors import InputError
from drcli.formats import convert, reading, registry
from drcli.formats.container import Container
from drcli.formats.document import Document, Matrix, Selection
from drcli.formats.source import Location, open_source


@dataclass(frozen=True)
class RoundedCopy:
    values: Sequence[Values]  # for each of the original's matrices, with its lines in that order
    # The totals that a table states, which must be the sums of its cells.
    wrong_total_count: int = 0
    wrong_totals: Sequence[str] = ()  # the worst few, one line each


def read_copy(
    location: Location, original: Document, selection: Selection, threads: int = 1
) -> RoundedCopy:
    source = open_source(location, threads)
    count = len(original.matrices)
    if registry.recognise(source).is_table and count == 1:
        read_table = registry.load("table.rounded:read_rounded")
        table = read_table(source, replace(selection, key=location.key), original.matrices[0])
        values = _aligned(table.document.matrices[0], original.matrices[0], source.name)
        return RoundedCopy([values], table.wrong_total_count, table.wrong_totals)
    if container := reading.open_container(source):
        keys = (
            container.choose(location.key) if location.key else _counterparts(container, original)
        )
        matrices = [container.matrix(key) for key in keys]
    else:
        matrices = list(reading.read_source(source, Selection(location.key)).matrices)
    if len(matrices) != count:
        raise InputError(
            f"{count} of the matrices in {original.name} were chosen, and {len(matrices)} in "
            f"{source.name}; name the same number in each, as FILE::KEY"
        )
    by_key = {matrix.key: matrix for matrix in matrices}
    if by_key.keys() == {matrix.key for matrix in original.matrices}:
        matrices = [by_key[matrix.key] for matrix in original.matrices]
    pairs = zip(matrices, original.matrices, strict=True)
    return RoundedCopy([_aligned(copy, matrix, source.name) for copy, matrix in pairs])


def _counterparts(container: Container, original: Document) -> list[str]:
    """The arrays that are named as the original's are, or else the file's main one."""
    keys = [container.counterpart(matrix.key) for matrix in original.matrices if matrix.key]
    found = [key for key in keys if key is not None]
    return found if len(found) == len(original.matrices) else container.choose(None)


def _aligned(copy: Matrix, original: Matrix, name: str) -> Values:
    convert.require_matrix(copy.values, name)
    if copy.axes == original.axes[::-1] != original.axes:
        copy = convert.transposed(copy)
    values, shape = copy.values, original.values.shape
    if (*values.shape, 1, 1)[:2] != (*shape, 1, 1)[:2]:
        raise InputError(
            f"{name} is {convert.show_shape(values.shape)} and the original is "
            f"{convert.show_shape(shape)}; check that they belong together"
        )
    if isinstance(original.values, Edges) and _lists_the_same_pairs(values, original.values):
        return replace(original.values, data=np.asarray(values.data))
    if values.shape != shape:  # a vector, from a format that knows only matrices or the reverse
        values = convert.to_dense(values).reshape(shape)
    sides = ((copy.row_labels, original.row_labels), (copy.col_labels, original.col_labels))
    for axis, (own, theirs) in enumerate(sides[: len(shape)]):
        if own is not None and theirs is not None and own is not theirs:
            order = _order(own, theirs, name)
            values = values if order is None else _take(values, order, axis)
    return values


def _lists_the_same_pairs(values: SparseArray, edges: Edges) -> bool:
    """As a Matrix Market file that was written from these edges does, repeated pairs and all."""
    if not is_sparse(values) or values.format != "coo":
        return False
    return np.array_equal(values.row, edges.rows) and np.array_equal(values.col, edges.cols)


def _order(own: Sequence[str], theirs: Sequence[str], name: str) -> Array | None:
    """Where the copy has each of the original's lines. None if in the same place."""
    own, theirs = ([convert.readable(label) for label in side] for side in (own, theirs))
    if own == theirs:
        return None
    places = {label: place for place, label in enumerate(own)}
    missing = next((label for label in theirs if label not in places), None)
    if missing is not None:
        raise InputError(
            f"{name} has no line labelled {missing[:80]!r}, which the original has; "
            "check that they belong together"
        )
    if len(set(theirs)) < len(theirs):
        raise InputError(
            f"{name} has its lines in another order, and a label is repeated; "
            "put the lines in the original's order"
        )
    return np.array([places[label] for label in theirs])


def _take(values: Values, order: Array, axis: int) -> Values:
    if isinstance(values, np.ndarray):
        return values.take(order, axis)
    if isinstance(values, Edges):
        ends = [values.rows, values.cols]
        ends[axis] = np.argsort(order)[ends[axis]]
        return replace(values, rows=ends[0], cols=ends[1])
    return values.tocsc()[:, order] if axis else values.tocsr()[order]
