"""All the samples of a run, wherever they are: in memory or on disk, on one rank or on several.

The stages of training see only blocks of this rank's rows. Rows in memory are a single block.
"""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import tee
from typing import Any

import numpy as np

from drcli.arrays import Array
from drcli.binding.training import Samples, row_work
from drcli.errors import EntryError
from drcli.training.ranks import Ranks
from drcli.training.samples import as_samples, copy_rows, dense_rows, first_unusable
from drcli.training.stored import Reader, Selection, is_stored

BLOCK_BYTES = 1 << 21  # unless a plan finds room for more
BLOCK_SCORES = 1 << 17


@dataclass(frozen=True)
class SampleRows:
    """A place counts this rank's rows from 0; a number counts the rows of the whole input."""

    source: Samples | Reader  # this rank's rows in memory, or else the whole input on disk
    count: int  # on all ranks together
    row_entries: float
    dtype: np.dtype[Any]
    numbers: Array | None = None  # of this rank's rows, unless it has all
    block_rows: int = 1  # for reading from disk
    ranks: Ranks = field(default_factory=Ranks)

    @staticmethod
    def of(x: Any) -> SampleRows:
        if isinstance(x, SampleRows):
            return x
        if is_stored(x):
            reader = Reader(x)
            block_rows = max(BLOCK_BYTES // reader.row_bytes, 1)
            return SampleRows(
                reader, reader.count, reader.features, reader.dtype, block_rows=block_rows
            )
        return SampleRows._holding(as_samples(x))

    @staticmethod
    def _holding(samples: Samples) -> SampleRows:
        return SampleRows(samples, samples.count, samples.row_entries, samples.values.dtype)

    @property
    def features(self) -> int:
        return self.source.features

    @property
    def sparse(self) -> bool:
        return isinstance(self.source, Samples) and self.source.sparse

    @property
    def compressed(self) -> bool:
        """Stored as compressed sparse rows. Rows with category codes are only `sparse`."""
        return isinstance(self.source, Samples) and self.source.starts is not None

    @property
    def stored_features(self) -> int:
        """How many features have values. Any others are the levels that codes stand for."""
        if isinstance(self.source, Samples) and self.source.codes is not None:
            return int(self.source.values.shape[1])
        return self.features

    @property
    def streamed(self) -> bool:
        return isinstance(self.source, Reader)

    @property
    def own_count(self) -> int:
        return self.count if self.numbers is None else len(self.numbers)

    def row_work(self, outputs: int) -> float:
        return row_work(self.row_entries, self.dtype, self.sparse, outputs)

    def own(self, values: Array) -> Array:
        """Of one value for each row of the input, those of this rank."""
        return values if self.numbers is None else values[self.numbers]

    def share(self, numbers: Array, ranks: Ranks) -> SampleRows:
        source = self.source
        own = copy_rows(source, numbers) if isinstance(source, Samples) else source
        return replace(self, source=own, numbers=numbers, ranks=ranks)

    def load(self) -> SampleRows:
        if isinstance(self.source, Samples):
            return self
        if self.numbers is None:
            return SampleRows._holding(self.source.load())
        return replace(self, source=self.source.read(self.numbers))

    def take(self, places: Selection) -> Samples:
        """A few rows, in rising order."""
        if isinstance(self.source, Reader):
            return self.source.read(self._numbers_at(places))
        return self.source.part(places) if isinstance(places, slice) else self.source.pick(places)

    def dense(self, places: Array, features: Array | None = None) -> Array:
        if isinstance(self.source, Reader):
            return dense_rows(self.take(places), np.arange(len(places)), features)
        return dense_rows(self.source, places, features)

    def fetch(self, blocks: Iterable[Selection]) -> Generator[tuple[Any, Samples]]:
        """Each block with its rows. From disk, at most `block_rows`, valid until the next block."""
        if isinstance(self.source, Samples):
            yield from ((places, self.take(places)) for places in blocks)
            return
        now, ahead = tee(blocks)
        most = min(self.block_rows, self.own_count)
        with closing(self.source.read_ahead(map(self._numbers_at, ahead), most)) as read:
            yield from zip(now, read, strict=True)

    def gather(self, places: Array) -> Iterator[Samples]:
        """Any number of rows, in rising order, a block at a time."""
        size = self.block_rows if self.streamed else len(places)
        parts = (places[at : at + size] for at in range(0, len(places), size))
        return (samples for _, samples in self.fetch(parts))

    def blocks(self, width: int = 0) -> Iterator[tuple[slice, Samples]]:
        """This rank's rows in order; few at a time, if each is to yield `width` numbers."""
        count = self.own_count
        size = self.block_rows if self.streamed else count
        if width:
            size = min(size, BLOCK_SCORES // width)
        if isinstance(self.source, Samples) and 0 < count <= size:
            return iter([(slice(0, count), self.source)])
        size = max(size, 1)
        return self.fetch(slice(at, min(at + size, count)) for at in range(0, count, size))

    def require_finite(self) -> None:
        """Name the first entry, on any rank, that is not a usable number.

        This reads all the data, so callers leave it until a result has come out as NaN or infinite.
        """
        if self.dtype.kind != "f":
            return
        faults = [fault for fault in self.ranks.world.gather_all(self._first_fault()) if fault]
        if faults:
            raise EntryError(*min(faults))

    def _first_fault(self) -> tuple[tuple[int, int], str] | None:
        for places, samples in self.blocks():
            if found := first_unusable(samples):
                row, column, problem = found
                row += places.start
                return (row if self.numbers is None else int(self.numbers[row]), column), problem
        return None

    def _numbers_at(self, places: Selection) -> Selection:
        return places if self.numbers is None else self.numbers[places]
