"""The peak memory of work that holds a whole matrix, beyond that of the idle process.

The input is included, and so is writing npy or HDF5. The figures are bytes, measured as peak
resident memory and rounded up. `stored` counts a sparse matrix's entries, and is None for a dense
one. `grouped` is the number of narrowest groups among the rows and among the columns, or True for
a guess.
"""

import math
from collections.abc import Sequence

from drcli.binding import sparse
from drcli.rounding.entries import matrix_shape
from drcli.rounding.families import MIN_BLOCK_ENTRIES
from drcli.rounding.margins import two_chains
from drcli.rounding.problem import Constraints, balanced_sums, is_matrix_problem, kept_sums
from drcli.tensor import Tensor

Grouped = bool | tuple[int, int]

_USUAL_GROUPS = (10, 10)
_BATCH_ENTRIES = 2**22  # small draws are made this many entries at a time
_RAKING_BYTES, _LISTING_BYTES = 48, 200  # for each entry
_THREAD_BYTES = 2**21
_ALIGNMENT_BYTES = 40 * 2**20  # the graph has some twenty arrays, each aligned to a huge page


def input_bytes(shape: Sequence[int], stored: int | None, itemsize: int) -> int:
    """The matrix alone, as a reader leaves it."""
    if stored is None:
        return math.prod(shape) * itemsize
    return stored * (itemsize + 4) + 4 * max(shape)


def rounding_bytes(
    shape: Sequence[int],
    stored: int | None,
    itemsize: int,
    *,
    threads: int,
    method: str = "dependent",
    grouped: Grouped = False,
    scaled: bool = False,
    draws: int = 1,
    result_itemsize: int = 8,
) -> int:
    """`result_itemsize` is 4 for the usual result of a whole step."""
    rows, cols, entries = _sizes(shape, stored)
    lines, parts = rows + cols, _line_parts(rows, cols, entries, grouped)
    # Up to three batches are alive at once: the first, the one being written, and the next.
    results = min(draws * entries, 3 * max(entries, _BATCH_ENTRIES))
    if method == "gandhi":
        work = 620 * (entries + parts + lines) + 240 * lines
    elif method in ("stochastic", "nearest"):
        work = 0 if stored is None else 16 * entries + 40 * lines
    elif method == "closest":
        work = 84 * entries + 160 * lines + (50 * entries + 220 * parts if grouped else 0)
    elif grouped and stored is not None:
        work = 120 * entries + 220 * parts + 170 * lines
    elif grouped:
        are_tiny = entries < MIN_BLOCK_ENTRIES * _block_count(grouped)
        work = (2 * (itemsize + result_itemsize) + (30 if are_tiny else 0)) * entries + 170 * lines
        work += (160 if are_tiny else 220) * parts  # regions of many blocks leave little
    elif stored is None:
        work = entries // 8 + min(rows, cols) * (100 + 200 * threads)
    else:
        work = _sparse_work(rows, cols, entries, threads)
    if stored is not None:  # the result's indices are made once the graph is freed
        work = max(work, 28 * entries + 40 * lines) + (results - entries) * (4 + result_itemsize)
    elif grouped:  # the subtotals' errors are measured once the solver is done
        work = max(work, 64 * entries)
    return (
        _shared_bytes(shape, stored, itemsize, threads, scaled) + work + results * result_itemsize
    )


def checking_bytes(
    shape: Sequence[int],
    stored: int | None,
    itemsize: int,
    *,
    threads: int,
    grouped: Grouped = False,
    scaled: bool = False,
    result_itemsize: int = 8,
) -> int:
    """With one rounded copy, of the input's kind."""
    rows, cols, entries = _sizes(shape, stored)
    work = (30 if stored is None else 65) * (rows + cols) + (stored or 0) * 108
    if grouped:
        work += 24 * entries + 105 * _line_parts(rows, cols, entries, grouped) + 20 * (rows + cols)
    return (
        _shared_bytes(shape, stored, itemsize, threads, scaled) + work + entries * result_itemsize
    )


def margins_bytes(
    tensor: Tensor, constraints: Constraints, stored: int | None, threads: int
) -> int:
    """What sums other than a matrix's own add."""
    if is_matrix_problem(tensor, constraints):
        return 0
    entries = math.prod(tensor.shape) if stored is None else stored
    sums = kept_sums(tensor, constraints)
    needed = _RAKING_BYTES * entries if constraints.scales else 0
    if two_chains(sums) and not constraints.symmetric and not constraints.balance:
        return needed + _LISTING_BYTES * entries
    from drcli.crossing import bytes_needed

    is_listed = stored is not None or constraints.symmetric
    balanced = balanced_sums(tensor, constraints)
    needed += bytes_needed(entries, sums, balanced, stored=is_listed, workers=threads)
    return needed + (_LISTING_BYTES * entries if constraints.symmetric else 0)


def hard_fit_bytes(entries: int, positive: int, lines: int) -> int:
    """What scaling adds where it needs a maximum flow and Newton's method."""
    return max(56 * entries, 96 * positive) + 240 * lines


def _sizes(shape: Sequence[int], stored: int | None) -> tuple[int, int, int]:
    rows, cols = matrix_shape(tuple(shape))
    return rows, cols, math.prod(shape) if stored is None else stored


def _shared_bytes(
    shape: Sequence[int], stored: int | None, itemsize: int, threads: int, scaled: bool
) -> int:
    rows, cols, entries = _sizes(shape, stored)
    team = min(threads * _THREAD_BYTES, 16 * entries)
    scaling = 8 * entries + 80 * (rows + cols) if scaled else 0
    return input_bytes(shape, stored, itemsize) + team + scaling


def _block_count(grouped: Grouped) -> int:
    return math.prod(max(count, 1) for count in _group_counts(grouped))


def _group_counts(grouped: Grouped) -> tuple[int, int]:
    if isinstance(grouped, tuple):
        return grouped
    return _USUAL_GROUPS if grouped else (0, 0)


def _line_parts(rows: int, cols: int, entries: int, grouped: Grouped) -> int:
    """How many subtotals of a single line there are."""
    down, across = _group_counts(grouped)
    return min(rows * min(across, cols), entries) + min(cols * min(down, rows), entries)


def graph_bytes(rows: int, cols: int, edges: int) -> int:
    """For rounding bit by bit."""
    return 64 * edges + 100 * (rows + min(cols, edges)) + min(48 * edges, _ALIGNMENT_BYTES)


def block_edges(rows: int) -> int:
    return max(sparse.MIN_BLOCK_EDGES, sparse.BLOCK_EDGES_PER_ROW * rows)


def most_graph_edges(rows: int) -> int:
    """The most that are rounded as one graph, where the rows are few enough for blocks."""
    return sparse.MIN_EDGES_PER_ROW * rows if rows > sparse.FEW_ROWS else 0


def _sparse_work(rows: int, cols: int, entries: int, threads: int) -> int:
    listed, crowded = 17 * entries, most_graph_edges(rows)
    if rows > sparse.MAX_BLOCK_ROWS or entries < crowded:
        return listed + graph_bytes(rows, cols, entries)
    in_blocks = min(entries, threads * block_edges(rows))
    # Whole entries do not count as edges, so a crowded matrix may yet go as one graph.
    return listed + max(48 * in_blocks + 20 * cols, graph_bytes(rows, cols, crowded))
