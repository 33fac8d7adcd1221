"""Read a rounded copy, in any format, and line its tensors up with the original's."""

import glob
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from drcli.arrays import Array, Coordinates, SparseArray, Stored, Values, is_sparse
from drcli.errors import InputError
from drcli.formats import convert, draws, reading, registry
from drcli.formats.archive import Archive
from drcli.formats.document import Document
from drcli.formats.source import Location, Source, open_source
from drcli.formats.stored import StoredArray
from drcli.labels import comparable, find_labels
from drcli.resources import require_memory
from drcli.selection import Selection
from drcli.tensor import Tensor

if TYPE_CHECKING:
    from drcli.tables.rounded import Rounded

_LABEL_BYTES = 350  # in both files, as Python's strings and in a dictionary


@dataclass(frozen=True)
class RoundedCopy:
    values: Sequence[Values]  # for each of the original's tensors, in the order of its labels
    # The totals that a table states, which must be the sums of its cells.
    wrong_total_count: int = 0
    wrong_totals: Sequence[str] = ()  # the worst few, one line each
    draw: int | None = None  # its number, if it is one of several
    # What to check `values` against, where that is not the document's own tensors.
    originals: Sequence[Tensor] | None = None


def read_copies(
    location: Location, original: Document, selection: Selection, threads: int = 1
) -> Iterator[RoundedCopy]:
    """Every draw in a file, or in the files that `{draw}` in its name stands for."""
    for number, file in _numbered_files(location):
        source = open_source(replace(location, file=file), threads)
        own = replace(selection, key=location.key)
        shown = replace(original, tensors=original.shown)
        if registry.recognise(source).is_table and len(shown.tensors) == 1:
            copies = _from_table(source, own, shown.tensors[0])
        else:
            copies = _from_arrays(source, location, shown)
            if registry.named(original.format).is_table:
                copies = (
                    _in_layout(copy.values[0], shown.tensors[0], copy.draw) for copy in copies
                )
        for copy in copies:
            yield _restored(copy if number is None else replace(copy, draw=number), original)


def _restored(copy: RoundedCopy, original: Document) -> RoundedCopy:
    if not original.restored:
        return copy
    values, faults = original.restored(copy.values)
    count = copy.wrong_total_count + len(faults)
    return RoundedCopy(values, count, [*copy.wrong_totals, *faults], copy.draw)


def _numbered_files(location: Location) -> Sequence[tuple[int | None, str]]:
    parts = location.file.split(draws.PLACEHOLDER)
    if len(parts) == 1 or location.status():
        return [(None, location.file)]
    pattern = re.compile("([0-9]+)".join(map(re.escape, parts)))
    found = map(pattern.fullmatch, glob.glob("*".join(map(glob.escape, parts))))
    if files := sorted((int(match[1]), match[0]) for match in found if match):
        return files
    raise InputError(
        f"no file is named like {location.file}, with a number for {draws.PLACEHOLDER}"
    )


def _from_table(source: Source, selection: Selection, original: Tensor) -> Iterator[RoundedCopy]:
    from drcli.formats.table.document import read_rounded

    for number, copy in read_rounded(source, selection, original):
        aligned = _aligned(copy, original, source.name) if isinstance(copy, Tensor) else copy
        yield _in_layout(aligned, original, number)


def _in_layout(copy: "Rounded | Values", original: Tensor, draw: int | None) -> RoundedCopy:
    """What a table publishes is not what was rounded, if it has remainders or differences."""
    from drcli.formats.table.document import layout_of
    from drcli.tables.rounded import Rounded, read_tensor

    if (layout := layout_of(original)) is None:
        if isinstance(copy, Rounded):
            return RoundedCopy([copy.values], copy.violation_count, copy.violations, draw)
        return RoundedCopy([copy], draw=draw)
    rounded = copy if isinstance(copy, Rounded) else read_tensor(layout, copy)
    originals = None if rounded.original is layout.tensor else [rounded.original]
    return RoundedCopy(
        [rounded.values], rounded.violation_count, rounded.violations, draw, originals
    )


def _from_arrays(source: Source, location: Location, original: Document) -> Iterator[RoundedCopy]:
    count = len(original.tensors)
    if archive := registry.open_archive(source):
        keys = archive.choose(location.key) if location.key else _counterparts(archive, original)
        tensors = [archive.open(key, stored=True) for key in keys]
    else:
        tensors = list(reading.read_source(source, Selection(location.key, stored=True)).tensors)
    if len(tensors) != count:
        raise InputError(
            f"{count} of the matrices in {original.name} were chosen, and {len(tensors)} in "
            f"{source.name}; name the same number in each, as FILE::KEY"
        )
    by_key = {tensor.key: tensor for tensor in tensors}
    if by_key.keys() == {tensor.key for tensor in original.tensors}:
        tensors = [by_key[tensor.key] for tensor in original.tensors]
    pairs = list(zip(tensors, original.tensors, strict=True))
    lengths = {_count_draws(copy.values, tensor.values) for copy, tensor in pairs}
    if len(lengths) > 1:
        raise InputError(f"the matrices in {source.name} hold different numbers of draws; name one")
    length = lengths.pop()
    if not length:
        yield RoundedCopy([_aligned(copy, tensor, source.name) for copy, tensor in pairs])
    for number in range(length):
        yield RoundedCopy(
            [_draw(copy.values, number, tensor.values) for copy, tensor in pairs], draw=number
        )


def _draw(stacked: Any, number: int, original: Values) -> Values:
    own = stacked.layer(number) if isinstance(stacked, StoredArray) else stacked[number, ...]
    return own if isinstance(original, Stored) else convert.loaded(own)


def _count_draws(copy: Values, original: Values) -> int:
    """The length of a leading axis that the original lacks, or 0."""
    stacked = convert.is_dense(copy) and copy.shape and copy.shape[1:] == original.shape
    return copy.shape[0] if stacked else 0


def _counterparts(archive: Archive, original: Document) -> list[str]:
    """The arrays that are named as the original's are, or else the file's main one."""
    keys = [archive.counterpart(tensor.key) for tensor in original.tensors if tensor.key]
    found = [key for key in keys if key is not None]
    return found if len(found) == len(original.tensors) else archive.choose(None)


def _aligned(copy: Tensor, original: Tensor, name: str) -> Values:
    """The copy's values, with its axes and labels in the original's order."""
    convert.require_real(copy.values, name)
    if copy.axes != original.axes and sorted(copy.axes) == sorted(set(original.axes)):
        if len(copy.axes) > 2:
            copy = replace(copy, values=convert.loaded(copy.values))
        copy = copy.transposed([*map(copy.axes.index, original.axes)])
    values, shape = copy.values, original.values.shape
    if _at_least_two_axes(values.shape) != _at_least_two_axes(shape):
        raise InputError(
            f"{name} is {convert.show_shape(values.shape)} and the original is "
            f"{convert.show_shape(shape)}; check that they belong together"
        )
    if not isinstance(original.values, Stored):
        values = convert.loaded(values)
    if isinstance(original.values, Coordinates) and _lists_the_same_pairs(values, original.values):
        return replace(original.values, data=np.asarray(values.data))
    if values.shape != shape:  # a vector, from a format that knows only matrices or the reverse
        values = convert.to_dense(convert.loaded(values)).reshape(shape)
    for axis, (own, theirs) in enumerate(zip(copy.labels, original.labels, strict=False)):
        if own is not None and theirs is not None and own is not theirs:
            order = _order(own, theirs, name, original.axes[axis], _reordering_bytes(values))
            values = values if order is None else _take(convert.loaded(values), order, axis)
    return values


def _at_least_two_axes(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (*shape, 1, 1)[: max(len(shape), 2)]


def _lists_the_same_pairs(values: SparseArray, edges: Coordinates) -> bool:
    """As a Matrix Market file that was written from these edges does, repeated pairs and all."""
    if not is_sparse(values) or values.format != "coo":
        return False
    return all(map(np.array_equal, values.coords, edges.coords))


def _reordering_bytes(values: Values) -> int:
    """To hold the copy, and two more while its labels are put in order."""
    stored, itemsize = convert.stored_count(values), convert.dtype_of(values).itemsize
    return 3 * (math.prod(values.shape) * itemsize if stored is None else stored * (itemsize + 8))


def _order(
    own: Sequence[str], theirs: Sequence[str], name: str, axis: str, reordering: int
) -> Array | None:
    """Where the copy has each of the original's labels. None if in the same place."""
    if all(a == b or comparable(a) == comparable(b) for a, b in zip(own, theirs, strict=True)):
        return None
    what, cure = f"{name}, whose {axis} are in another order,", "put them in the original's order"
    require_memory(_LABEL_BYTES * len(own) + reordering, what, f"{cure}, or give it more memory")
    return find_labels(theirs, own, noun="the label", source=name)


def _take(values: Values, order: Array, axis: int) -> Values:
    if isinstance(values, np.ndarray):
        return values.take(order, axis)
    if isinstance(values, Coordinates):
        ends = list(values.coords)
        ends[axis] = np.argsort(order)[ends[axis]]
        return replace(values, coords=tuple(ends))
    return values.tocsc()[:, order] if axis else values.tocsr()[order]
