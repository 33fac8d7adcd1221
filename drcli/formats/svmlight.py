"""svmlight and LIBSVM text: a label and index:value pairs on each line.

The reader is our own because scikit-learn's would be a heavy dependency, runs on one thread,
refuses pairs that are out of order, and names no line in its errors.
"""

import codecs
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from drcli.arrays import Array, SparseArray
from drcli.binding import svmlight as native
from drcli.errors import InputError
from drcli.formats.convert import require_sparse_shape
from drcli.formats.document import Document
from drcli.formats.room import Load, require_room
from drcli.formats.source import Source
from drcli.selection import Selection
from drcli.tensor import Tensor

PIECE_BYTES = 1 << 22
_LINE_END = re.compile(rb"[\r\n]|\Z")
_FIELD = re.compile(rb"\S{0,40}")
_PROBLEMS = {
    native.LineFault.BAD_LABEL: "is not a label; start each line with one number",
    native.LineFault.BAD_PAIR: "is not index:value with an index of 0 to 2,147,483,645; correct it",
    native.LineFault.BAD_VALUE: "has no finite number after its colon; correct it or leave it out",
}


@dataclass(frozen=True)
class Labelled:
    features: SparseArray
    labels: Array | None  # NaN where a line has none
    index_base: int


def read(source: Source, selection: Selection) -> Document:
    notes = ["the labels are left out"]
    features = read_labelled(source, threads=source.threads).features
    return Document(source.name, "svmlight", [Tensor(features)], notes)


def read_labelled(source: Source, index_base: int | None = None, threads: int = 1) -> Labelled:
    """Unless `index_base` is given, indices count from 0 if any is 0, and else from 1."""
    from scipy import sparse

    labels, lengths, indices, values = _parse(source, threads)
    lowest, highest = int(indices.min(initial=1)), int(indices.max(initial=1))
    base = min(lowest, 1) if index_base is None else index_base
    if lowest < base:
        raise InputError(
            f"{source.name} has a feature 0, but the training data counted from 1; "
            "number the features of both files the same way"
        )
    shape = len(labels), highest + 1 - base
    require_sparse_shape(shape, source.name)
    indices -= base
    starts = np.zeros(len(labels) + 1, np.int32 if len(values) < 2**31 else np.int64)
    np.cumsum(lengths, out=starts[1:])
    features = sparse.csr_array((values, indices, starts), shape=shape)
    if not features.has_canonical_format:
        features.sort_indices()
        _refuse_repeats(source, features, base)
    if np.isnan(labels).all():
        return Labelled(features, None, base)
    whole = (labels == np.rint(labels)).all() and np.abs(labels).max() <= 2**53
    return Labelled(features, labels.astype(np.int64) if whole else labels, base)


def _parse(source: Source, threads: int) -> list[Array]:
    source = source.as_utf8()
    _require_room(source)
    text = source.read_bytes()
    spans = list(_pieces(text))
    views = [memoryview(text)[start:end] for start, end in spans]
    if threads > 1 and len(views) > 1:
        with ThreadPoolExecutor(threads) as pool:
            pieces = list(pool.map(native.parse, views))
    else:
        pieces = [native.parse(view) for view in views]
    for (start, _), piece in zip(spans, pieces, strict=True):
        if piece.fault:
            at = start + piece.offset
            line = 1 + max(text.count(b"\n", 0, at), text.count(b"\r", 0, at))
            field = _FIELD.findall(text, at, at + 40)[0].decode(errors="replace")
            raise InputError(f"{source.name}, line {line:,}: {field!r} {_PROBLEMS[piece.fault]}")
    return [np.concatenate(parts) for parts in zip(*(piece[:4] for piece in pieces), strict=True)]


def _require_room(source: Source) -> None:
    """The pieces and their concatenation are held beside the text."""
    feeds, returns, entries = source.estimate_counts(b"\n", b"\r", b":")
    lines = max(feeds, returns) + 1
    load = Load("svmlight", (lines, min(entries, 8 * lines + 2**20)), entries)
    require_room(source.name, load, source.size + 24 * entries + 40 * lines, guessed=True)


def _pieces(text: bytes) -> Iterator[tuple[int, int]]:
    start = len(codecs.BOM_UTF8) if text.startswith(codecs.BOM_UTF8) else 0
    while start < len(text):
        end = next(_LINE_END.finditer(text, min(start + PIECE_BYTES, len(text)))).end()
        yield start, end
        start = end


def _refuse_repeats(source: Source, features: SparseArray, base: int) -> None:
    rows = np.repeat(np.arange(features.shape[0]), np.diff(features.indptr))
    repeated = np.flatnonzero((np.diff(features.indices) == 0) & (np.diff(rows) == 0))
    if len(repeated):
        sample, feature = rows[repeated[0]] + 1, features.indices[repeated[0]] + base
        raise InputError(
            f"{source.name}: sample {sample:,} lists feature {feature} twice; keep one of them"
        )
