"""Line up a rounding with its input entry by entry, whatever the kind of each."""

import numpy as np

from drcli.arrays import Array, Coordinates, Values
from drcli.binding.rounding import find_entries
from drcli.errors import InputError
from drcli.rounding.entries import Entries, as_edges, entries_of, stored_entries


def align(before: Entries, rounded: Values) -> tuple[Entries, Array]:
    """The input's entries, and the rounded value of each. An entry that one side lacks is 0."""
    after = entries_of(rounded)
    shapes = [(1, 1, *entries.input_shape)[-2:] for entries in (before, after)]
    if shapes[0] != shapes[1]:
        # Tables and Matrix Market have no 1-D form, so a vector may come back as a column.
        if (
            min(len(before.input_shape), len(after.input_shape)) == 1
            and shapes[0] == shapes[1][::-1]
        ):
            return _union(before, _transposed(as_edges(after)))
        sizes = [" × ".join(map(str, shape)) for shape in shapes]
        raise InputError(
            f"the input is {sizes[0]} but the rounding is {sizes[1]}; give a matching pair"
        )
    if before.lines is None and after.lines is None:
        return before, after.values
    if (results := _from_subset(before, after)) is not None:
        return before, results
    return _union(before, as_edges(after))


def _from_subset(before: Entries, after: Entries) -> Array | None:
    """A sparse rounding nearly always stores some of its input's entries, in the same order."""
    if not (before.distinct and before.lines and after.lines):
        return None
    if before.line_numbers or after.line_numbers:
        return None
    if (places := find_entries(before.lines, after.lines)) is None:
        return None
    results = np.zeros(before.values.shape, after.values.dtype)
    results[0, places] = after.values[0]
    return results


def _transposed(edges: Coordinates) -> Coordinates:
    return Coordinates(edges.coords[::-1], edges.data, edges.shape[::-1])


def _union(entries: Entries, after: Coordinates) -> tuple[Entries, Array]:
    before = as_edges(entries)
    rows, cols = before.coords
    if np.array_equal(rows, after.coords[0]) and np.array_equal(cols, after.coords[1]):
        same = entries if entries.lines else stored_entries(before, entries.input_shape)
        return same, after.data.reshape(1, -1)

    rows, cols = np.concatenate([rows, after.coords[0]]), np.concatenate([cols, after.coords[1]])
    order = _by_place(rows, cols, before.shape)
    rows, cols = rows[order], cols[order]
    data = np.concatenate([before.data, np.zeros(len(after.data), before.data.dtype)])[order]
    results = np.concatenate([np.zeros(len(before.data), after.data.dtype), after.data])[order]
    new = np.ones(len(order), bool)
    new[1:] = (rows[1:] != rows[:-1]) | (cols[1:] != cols[:-1])
    starts = np.flatnonzero(new)
    originals = np.add.reduceat(order < len(before.data), starts, dtype=np.int64)
    if (originals > 1).any():
        kept = order < len(before.data)
        return _with_repeats(
            Coordinates((rows, cols), data, before.shape), results, starts, kept, entries
        )
    merged = np.add.reduceat(data, starts, dtype=data.dtype.newbyteorder("="))
    union = Coordinates((rows[starts], cols[starts]), merged, before.shape)
    results = np.add.reduceat(results, starts, dtype=results.dtype.newbyteorder("="))
    return stored_entries(union, entries.input_shape), results.reshape(1, -1)


def _by_place(rows: Array, cols: Array, shape: tuple[int, ...]) -> Array:
    if shape[0] * shape[1] >= 2**63:
        return np.lexsort((cols, rows))
    # A stable sort merges lists that are in order already, as these mostly are.
    return np.argsort(rows.astype(np.int64) * shape[1] + cols, kind="stable")


def _with_repeats(
    both: Coordinates, results: Array, starts: Array, is_original: Array, entries: Entries
) -> tuple[Entries, Array]:
    """Match the edges of a repeated pair in the order in which each side lists them."""
    sizes = np.diff(starts, append=len(results))
    originals = np.add.reduceat(is_original, starts, dtype=np.int64)
    unmatched = (originals > 1) & (sizes != 2 * originals) | (
        sizes > originals + np.maximum(originals, 1)
    )
    if unmatched.any():
        at = starts[unmatched.argmax()]
        raise InputError(
            f"the pair {[int(axis[at]) for axis in both.coords]} is repeated, and the rounding "
            "lists it a different number of times; round to a format that keeps repeats, as CSV"
        )
    moved = np.flatnonzero(~is_original & np.repeat(originals > 0, sizes))
    results[moved - np.repeat(originals, sizes)[moved]] = results[moved]
    rows, cols, data = (
        np.delete(part, moved) for part in (both.coords[0], both.coords[1], both.data)
    )
    union = stored_entries(Coordinates((rows, cols), data, both.shape), entries.input_shape)
    return union, np.delete(results, moved).reshape(1, -1)
