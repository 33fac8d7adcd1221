"""Round and check matrices that stay on disk, a panel at a time, on one rank or many.

Within this package a matrix is transposed as the C library wants it: its rows are the shorter side.
"""

from drcli.rounding import DrawSettings
from drcli.stopwatch import Stopwatch
from drcli.streaming.checker import StreamedChecker
from drcli.streaming.dense_draws import DenseRounder
from drcli.streaming.memory import resting_bytes
from drcli.streaming.problem import StreamedProblem
from drcli.streaming.rounder import ResultPlace, StreamedRounder, dismiss, serve
from drcli.streaming.sparse_draws import SparseRounder
from drcli.streaming.stream import StreamSettings

__all__ = [
    "ResultPlace",
    "StreamSettings",
    "StreamedChecker",
    "StreamedProblem",
    "StreamedRounder",
    "dismiss",
    "resting_bytes",
    "rounder_for",
    "serve",
]


def rounder_for(
    problem: StreamedProblem, settings: DrawSettings, place: ResultPlace, stopwatch: Stopwatch
) -> StreamedRounder:
    kind = SparseRounder if problem.blocks else DenseRounder
    return kind(problem, settings, place, stopwatch)
