"""A Table of columns that are held in memory."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from drcli.arrays import Array
from drcli.table.base import LARGEST_EXACT, Coded, Kind, Positions, Table, as_slice
from drcli.table.parts import Part, Texts, rows_of

_BLOCK = 1 << 15  # values


class MemoryTable(Table):
    """Its `parts` side by side: `[Texts("zone", codes, levels), Numbers(["a", "b"], values)]`."""

    def __init__(self, name: str, parts: Sequence[Part], *, header: bool = True) -> None:
        self.name, self.parts = name, parts
        self._coded: dict[int, Coded] = {}
        self._rows: Array | None = None  # of the table that these were taken from
        names = [[part.name] if isinstance(part, Texts) else part.names for part in parts]
        self.starts = np.cumsum([0, *map(len, names)])  # each part's first column, then the width
        self.width = int(self.starts[-1])
        self.height = min(
            (len(p.codes if isinstance(p, Texts) else p.values) for p in parts), default=0
        )
        self.headings = [[name for group in names for name in group]] if header else []
        self._last_numbers: tuple[Array, Array] = np.zeros(0), np.zeros((self.height, 0))

    def pieces(self, columns: Positions) -> Iterator[Texts | Array]:
        """The columns in order: each of text alone, and neighbouring numbers in their own type."""
        chosen = np.asarray(columns, np.int64)
        owners = np.searchsorted(self.starts, chosen, "right") - 1
        starts = np.flatnonzero(np.diff(owners, prepend=-1))
        for start, end in zip(starts, [*starts[1:], len(chosen)], strict=False):
            part = self.parts[owners[start]]
            if isinstance(part, Texts):
                yield from [part] * (end - start)
            else:
                yield part.values[:, as_slice(chosen[start:end] - self.starts[owners[start]])]

    def kinds(self, columns: Positions) -> Array:
        blocks = [
            _parsed(piece)[0][piece.codes, None] if isinstance(piece, Texts) else _kinds_of(piece)
            for piece in self.pieces(columns)
        ]
        return self._joined(blocks, np.uint8)

    def numbers(self, columns: Positions) -> Array:
        if np.array_equal(columns, self._last_numbers[0]):
            return self._last_numbers[1]
        blocks = [
            _parsed(piece)[1][piece.codes, None] if isinstance(piece, Texts) else piece
            for piece in self.pieces(columns)
        ]
        numbers = self._joined(blocks, np.float64)
        if len(columns) > 1:  # the data is asked for again, and joining it is a copy
            self._last_numbers = np.array(columns), numbers
        return numbers

    def _count_kinds(self) -> Array:
        return np.concatenate([np.zeros((0, len(Kind)), int), *map(_count_kinds, self.parts)])

    def take(self, rows: Positions) -> Table:
        chosen = np.asarray(rows, np.int64)
        taken = MemoryTable(self.name, [rows_of(part, chosen) for part in self.parts])
        taken.headings, taken.declared = self.headings, self.declared
        taken.first_position = self.first_position
        taken._rows = chosen if self._rows is None else self._rows[chosen]
        return taken

    def row_number(self, row: int) -> int:
        return 1 + (row if self._rows is None else int(self._rows[row]))

    def _joined(self, blocks: list[Array], dtype: type) -> Array:
        if len(blocks) == 1:
            return blocks[0].astype(dtype, copy=False)
        joined = np.empty((self.height, sum(block.shape[1] for block in blocks)), dtype, "F")
        return np.concatenate(blocks, axis=1, out=joined) if blocks else joined

    def coded(self, column: int) -> Coded:
        if column not in self._coded:
            self._coded[column] = self._code(column)
        return self._coded[column]

    def _code(self, column: int) -> Coded:
        (piece,) = self.pieces([column])
        keys = piece.codes if isinstance(piece, Texts) else piece[:, 0]
        codes, firsts = by_appearance(keys)
        levels = self.texts(column, firsts)
        if len(set(levels)) < len(levels):
            merged = {level: code for code, level in enumerate(dict.fromkeys(levels))}
            return Coded(np.array([merged[level] for level in levels])[codes], list(merged))
        return Coded(codes, levels)

    def texts(self, column: int, rows: Positions) -> list[str]:
        (piece,) = self.pieces([column])
        chosen = np.asarray(rows, np.int64)
        if isinstance(piece, Texts):
            return [piece.levels[code] for code in piece.codes[chosen].tolist()]
        return [
            str(value).removesuffix(".0") if value == value else "" for value in piece[chosen, 0]
        ]


def _count_kinds(part: Part) -> Array:
    if isinstance(part, Texts):
        uses = np.bincount(part.codes, minlength=len(part.levels))
        return np.bincount(_parsed(part)[0], uses, len(Kind)).astype(int)[None]
    values = part.values
    counts = np.zeros((values.shape[1], len(Kind)), int)
    # In blocks that stay in the cache, along whichever axis lies together in memory.
    height = _BLOCK // max(1, values.shape[1]) + 1 if values.flags.c_contiguous else _BLOCK
    width = _BLOCK // max(1, min(height, len(values))) + 1
    for top, left in product(range(0, len(values), height), range(0, len(counts), width)):
        block = values[top : top + height, left : left + width]
        if block.dtype.kind == "f" and (np.floor(block) < block).all():
            counts[left : left + width, Kind.DECIMAL] += len(block)
            continue
        kinds = _kinds_of(block)
        for kind in range(kinds.min(), kinds.max() + 1):
            found = kinds == kind
            if found.any():
                counts[left : left + width, kind] += len(found) if found.all() else found.sum(0)
    return counts


def _parsed(texts: Texts) -> tuple[Array, Array]:
    """Each level's Kind and number."""
    if texts.parsed:
        return texts.parsed
    kinds = np.array([Kind.TEXT if level else Kind.BLANK for level in texts.levels], np.uint8)
    return kinds, np.full(len(kinds), np.nan)


def _kinds_of(values: Array) -> Array:
    kinds = np.full_like(values, Kind.INTEGER, np.uint8)
    if values.dtype.kind == "f":
        kinds += (values != np.rint(values)) * np.uint8(Kind.DECIMAL - Kind.INTEGER)
        if not np.isfinite(values).all():
            kinds[np.isinf(values)] = Kind.NONFINITE
            kinds[np.isnan(values)] = Kind.BLANK
    elif values.itemsize == 8:
        kinds[(values > LARGEST_EXACT) | (values < -LARGEST_EXACT)] = Kind.LONG
    return kinds


def by_appearance(keys: Array) -> tuple[Array, Array]:
    """Number the distinct keys as they appear: each one's number, and each number's first place."""
    count = len(keys)
    if not (count and keys.dtype.kind == "i" and keys.min() >= 0 and keys.max() <= 4 * count):
        keys = np.unique(keys, return_inverse=True)[1]
    firsts = np.full(int(keys.max(initial=0)) + 1, count)
    np.minimum.at(firsts, keys, np.arange(count))
    firsts = np.sort(firsts[firsts < count])
    codes = np.empty(int(keys.max(initial=0)) + 1, np.int32)
    codes[keys[firsts]] = np.arange(len(firsts))
    return codes[keys], firsts
