"""Views of a dense array on disk, for readers that take a few rows from here and there."""

from collections.abc import Sequence

from drcli.arrays import Array
from drcli.formats.stored import BLOCK_BYTES, Block, Cached, StoredArray


class ByRows(StoredArray):
    """An array stored by columns. What is read piecemeal is transposed into scratch."""

    fortran_order = True  # as `load` gives it

    def __init__(self, base: StoredArray) -> None:
        super().__init__(base.shape, base.dtype, base.name)
        self._transposed = Cached(base, (1, *base.shape[1:]))
        self.working_bytes = self._transposed.working_bytes

    def load(self) -> Array:
        return self._transposed.load()

    def read(self, key: slice | Block, out: Array | None = None) -> Array:
        return self._transposed.read(key, out)

    def fill(self, block: Block, out: Array) -> None:
        self.read(block, out)


class Columns(StoredArray):
    """Some columns of a matrix, in any order."""

    def __init__(self, base: StoredArray, columns: Sequence[int]) -> None:
        super().__init__((len(base), len(columns)), base.dtype, base.name)
        self._base, self._columns = base, columns
        self.working_bytes = base.working_bytes + 2 * BLOCK_BYTES

    def fill(self, block: Block, out: Array) -> None:
        rows, columns = block
        step = max(BLOCK_BYTES * len(self._base) // self._base.nbytes, 1)
        for done in range(0, len(out), step):
            part = slice(rows.start + done, min(rows.start + done + step, rows.stop))
            out[done : done + step] = self._base[part][:, self._columns[columns]]
