"""Fit a run into the job's memory: hold the rows if there is room, and else read them in blocks."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from drcli.resources import require_memory, spare_memory
from drcli.training import groups, hessian
from drcli.training.problem import FitProblem
from drcli.training.ranks import Ranks
from drcli.training.request import Settings
from drcli.training.rows import BLOCK_BYTES, BLOCK_SCORES, SampleRows
from drcli.training.samples import converting_bytes
from drcli.training.scaling import MEASURED_ROWS
from drcli.training.stored import Reader

MOST_BLOCK_BYTES, LEAST_BLOCK_ROWS = 1 << 26, 32
INDEX_BYTES = 64  # for each row of a block: its number, target and group, and their copies
# The finishing stage holds this many arrays the size of the weights, and each thread a few more.
WEIGHT_COPIES, L1_WEIGHT_COPIES, THREAD_COPIES = 40, 40, 4
SEARCH_WEIGHT_COPIES, SEARCH_BYTES = 60, 1 << 22  # for the folds of a small problem
CURVATURE_COPIES = 6  # arrays with a number for each sample, in the finishing stage
SCORE_BYTES = 6 * 8 * BLOCK_SCORES
UNWATCHED_BYTES = 1 << 27  # a smaller need is checked only if the caller asks


@dataclass(frozen=True)
class RowPlan:
    block_rows: int | None = None  # None holds the rows in memory
    matrix_bytes: float = math.inf  # what is left for approximations of the Hessian

    def apply(self, rows: SampleRows) -> SampleRows:
        return rows.load() if self.block_rows is None else replace(rows, block_rows=self.block_rows)


class Demand(NamedTuple):
    """What a run will do, as far as that decides its memory."""

    threads: int
    settings: Settings
    parts: int  # of a correlated partition
    finishes: bool  # by whole passes
    searches: bool  # for a penalty


def require_room_to_open(tables: Iterable[Any]) -> None:
    require_memory(sum(map(converting_bytes, tables)), "preparing the samples")


def plan_training(
    problem: FitProblem, tables: Sequence[SampleRows], demand: Demand, ranks: Ranks, watch: bool
) -> RowPlan:
    """One plan for all ranks. Unless told to `watch`, it is lenient with rows in memory."""
    samples, need = problem.samples, _weight_bytes(problem, demand)
    if not (watch or need > UNWATCHED_BYTES or any(rows.streamed for rows in tables)):
        return RowPlan()
    what = (
        f"training {problem.outputs:,} × {samples.features:,} weights on {samples.count:,} samples"
    )
    matrices = hessian.least_bytes(problem) if demand.finishes else 0
    need += _sample_bytes(problem, demand, ranks.size, matrices)
    # Scoring for a target reads two blocks, while the stochastic steps hold on to their own two.
    own = plan(tables, need, what, ranks.size, blocks=4 if demand.settings.targeted else 2)
    plans = ranks.world.gather_all(own)
    block_rows = min((each.block_rows for each in plans if each.block_rows), default=None)
    return RowPlan(block_rows, matrices + max(min(each.matrix_bytes for each in plans), 0))


def _weight_bytes(problem: FitProblem, demand: Demand) -> int:
    features, threads = problem.samples.features, demand.threads
    copies = WEIGHT_COPIES + THREAD_COPIES * threads
    if problem.l1:
        copies += L1_WEIGHT_COPIES
    if demand.searches:
        copies += SEARCH_WEIGHT_COPIES
    batch_row = problem.outputs + (0 if problem.samples.sparse else features + 64)
    batch_rows = min(max(demand.settings.batch or 0, 32), problem.samples.count)
    moments = 4 * (threads + 3) * features
    return 8 * (copies * problem.weight_count + moments + threads * batch_rows * batch_row)


def _sample_bytes(problem: FitProblem, demand: Demand, ranks: int, matrices: int) -> int:
    """The arrays that last, and those of the stage that takes most."""
    rows, correlated = problem.samples, demand.parts > 1
    own = -(-rows.count // ranks)
    lasting = own * (16 * (ranks > 1) + 16 * correlated)
    measuring = 0 if rows.sparse else MEASURED_ROWS * rows.features * (rows.dtype.itemsize + 4)
    stages = [measuring, groups.working_bytes(rows, demand.parts) if correlated else 8 * own]
    if demand.finishes:
        each = CURVATURE_COPIES + problem.outputs * (problem.loss == "hinge")
        stages.append(8 * each * own + matrices + SEARCH_BYTES * demand.searches)
    return SCORE_BYTES + lasting + max(stages)


def plan(
    tables: Sequence[SampleRows], need: int, what: str, ranks: int = 1, blocks: int = 2
) -> RowPlan:
    """`need` is what the work takes besides the rows, of which it uses `blocks` at once."""
    readers = [rows.source for rows in tables if isinstance(rows.source, Reader)]
    need += sum(_copying_bytes(rows, ranks) for rows in tables if not rows.streamed)
    held = sum(_holding_bytes(reader, ranks) for reader in readers)
    spare = spare_memory()
    if not readers or need + held <= spare:
        require_memory(need + held, what)
        return RowPlan(None, spare - need - held)
    need += sum(reader.working_bytes for reader in readers)
    row_bytes = max(reader.row_bytes for reader in readers) + INDEX_BYTES
    least = max(BLOCK_BYTES, LEAST_BLOCK_ROWS * row_bytes)
    require_memory(need + blocks * least, what)
    room = spare - need
    size = max(min(room // (2 * blocks), MOST_BLOCK_BYTES), least)
    return RowPlan(size // row_bytes, room - blocks * size)


def open_rows(x: Any, what: str) -> SampleRows:
    require_memory(converting_bytes(x), what)
    return SampleRows.of(x)


def scoring_bytes(rows: SampleRows, weights: int, threads: int) -> int:
    """What scoring block by block takes, for a model with so many `weights`."""
    reading = 0
    if isinstance(rows.source, Reader):
        reading = rows.source.working_bytes + 2 * rows.block_rows * rows.source.row_bytes
    batch = 0 if rows.sparse else 32 * (rows.features + 64)
    return SCORE_BYTES + reading + 8 * (4 * weights + threads * batch)


def hold(rows: SampleRows, need: int, what: str) -> SampleRows:
    """For work that cannot go block by block."""
    held = _holding_bytes(rows.source, 1) if isinstance(rows.source, Reader) else 0
    require_memory(need + held, what)
    return rows.load()


def _holding_bytes(reader: Reader, ranks: int) -> int:
    if ranks == 1:
        return reader.working_bytes + reader.loading_bytes
    share = (reader.count // ranks + 1) * (reader.row_bytes + INDEX_BYTES // 2)
    return reader.working_bytes + share + 2 * BLOCK_BYTES  # the partition reads in blocks


def _copying_bytes(rows: SampleRows, ranks: int) -> int:
    """A rank copies its share of rows that it was given in memory."""
    row_bytes = rows.row_entries * (rows.dtype.itemsize + 20 * rows.sparse) + INDEX_BYTES
    return int(rows.count / ranks * row_bytes) if ranks > 1 else 0
