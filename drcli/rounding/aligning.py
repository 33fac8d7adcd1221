"""Line up a rounding with its input entry by entry, whatever the kind of each."""

import math

import numpy as np

from drcli.arrays import Array, Coordinates, Values
from drcli.binding.rounding import find_entries
from drcli.errors import InputError
from drcli.rounding.entries import Entries, as_coordinates, entries_of, listed_entries, matrix_shape


def align(before: Entries, rounded: Values) -> tuple[Entries, Array]:
    """The input's entries, and the rounded value of each. An entry that one side lacks is 0."""
    after = entries_of(rounded)
    shapes = [_with_two_axes(entries.input_shape) for entries in (before, after)]
    if shapes[0] != shapes[1]:
        # Tables and Matrix Market have no 1-D form, so a vector may come back as a column.
        has_vector = min(len(before.input_shape), len(after.input_shape)) == 1
        if has_vector and shapes[0] == shapes[1][::-1]:
            return _union(before, _transposed(as_coordinates(after)))
        sizes = [" × ".join(map(str, shape)) for shape in shapes]
        raise InputError(
            f"the input is {sizes[0]} but the rounding is {sizes[1]}; give a matching pair"
        )
    if before.lines is None and after.lines is None:
        return before, after.values
    if (results := _from_subset(before, after)) is not None:
        return before, results
    return _union(before, as_coordinates(after))


def _with_two_axes(shape: tuple[int, ...]) -> tuple[int, ...]:
    return shape if len(shape) > 1 else matrix_shape(shape)


def _from_subset(before: Entries, after: Entries) -> Array | None:
    """A sparse rounding nearly always stores some of its input's entries, in the same order."""
    if not (before.distinct and before.lines and after.lines):
        return None
    if before.line_numbers or after.line_numbers or before.coords:
        return None
    if (places := find_entries(before.lines, after.lines)) is None:
        return None
    results = np.zeros(before.values.shape, after.values.dtype)
    results[0, places] = after.values[0]
    return results


def _transposed(edges: Coordinates) -> Coordinates:
    return Coordinates(edges.coords[::-1], edges.data, edges.shape[::-1])


def _union(entries: Entries, after: Coordinates) -> tuple[Entries, Array]:
    before = as_coordinates(entries)
    if all(map(np.array_equal, before.coords, after.coords)):
        same = entries if entries.lines else listed_entries(before, entries.input_shape)
        return same, after.data.reshape(1, -1)

    coords = [np.concatenate(pair) for pair in zip(before.coords, after.coords, strict=True)]
    order = _by_place(coords, before.shape)
    data = np.concatenate([before.data, np.zeros(len(after.data), before.data.dtype)])[order]
    results = np.concatenate([np.zeros(len(before.data), after.data.dtype), after.data])[order]
    both = Coordinates(tuple(axis[order] for axis in coords), data, before.shape)
    is_new, is_original = np.ones(len(order), bool), order < len(before.data)
    is_new[1:] = np.any([axis[1:] != axis[:-1] for axis in both.coords], axis=0)
    starts = np.flatnonzero(is_new)
    originals = np.add.reduceat(is_original, starts, dtype=np.int64)
    if (originals > 1).any():
        both, results = _with_repeats(both, results, starts, is_original)
    else:
        merged = np.add.reduceat(data, starts, dtype=data.dtype.newbyteorder("="))
        both = Coordinates(tuple(axis[starts] for axis in both.coords), merged, before.shape)
        results = np.add.reduceat(results, starts, dtype=results.dtype.newbyteorder("="))
    return listed_entries(both, entries.input_shape), results.reshape(1, -1)


def _by_place(coords: list[Array], shape: tuple[int, ...]) -> Array:
    if math.prod(shape) >= 2**63:
        return np.lexsort(coords[::-1])
    # A stable sort merges lists that are in order already, as these mostly are.
    return np.argsort(np.ravel_multi_index(coords, shape), kind="stable")


def _with_repeats(
    both: Coordinates, results: Array, starts: Array, is_original: Array
) -> tuple[Coordinates, Array]:
    """Match the entries of a repeated place in the order in which each side lists them."""
    sizes = np.diff(starts, append=len(results))
    originals = np.add.reduceat(is_original, starts, dtype=np.int64)
    is_short = (originals > 1) & (sizes != 2 * originals)
    unmatched = is_short | (sizes > originals + np.maximum(originals, 1))
    if unmatched.any():
        place = [int(axis[starts[unmatched.argmax()]]) for axis in both.coords]
        raise InputError(
            f"the place {place} is repeated, and the rounding lists it a different number of "
            "times; round to a format that keeps repeats, such as CSV"
        )
    moved = np.flatnonzero(~is_original & np.repeat(originals > 0, sizes))
    results[moved - np.repeat(originals, sizes)[moved]] = results[moved]
    coords = tuple(np.delete(axis, moved) for axis in both.coords)
    return Coordinates(coords, np.delete(both.data, moved), both.shape), np.delete(results, moved)
