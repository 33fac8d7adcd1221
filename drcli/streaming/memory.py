"""How much of the job's memory streaming may plan with."""

from typing import Any

from drcli.formats import convert
from drcli.resources import require_memory, spare_memory

SPARSE_COLUMN_BYTES = 48
_USABLE = 0.85  # of the spare memory, since the allocator keeps some of what is freed


def fitting_workers(threads: int, fixed: int, each: int, at_worst: int = 0) -> int:
    """As many of the threads as there is memory for. Refuses the job if not even one fits."""
    what, cure = "streaming it", "run the job with more memory"
    require_memory(int((fixed + each) / _USABLE), what, cure, at_worst=int(at_worst / _USABLE))
    return max(min(threads, (usable_memory() - fixed) // each), 1)


def resting_bytes(values: Any) -> int:
    """What a surveyed matrix keeps while others are worked on."""
    rows, cols = sorted((1, *values.shape)[-2:])
    for_columns = 0 if convert.is_dense(values) else SPARSE_COLUMN_BYTES * cols
    return 2**16 + 32 * rows + for_columns


def usable_memory() -> int:
    return int(spare_memory() * _USABLE)


def merge_bytes(rows: int, strips: int, workers: int) -> int:
    """For the forests that wait for their siblings, and for joining them."""
    forest, levels = 2 * rows, max(strips - 1, 1).bit_length() // 3 + 1
    waiting, joining = min(strips, 7 * levels + 1), min(strips, 8) * min(workers, strips // 7 + 1)
    return forest * (24 * waiting + 50 * joining)
