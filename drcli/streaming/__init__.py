"""Round and check matrices that stay on disk, a panel at a time, on one rank or many.

Within this package a matrix is turned as the C library wants it: its rows are the shorter side.
"""

from typing import Any

from drcli.binding.job import Progress
from drcli.streaming.checker import StreamedChecker
from drcli.streaming.dense_draws import DenseRounder
from drcli.streaming.rounder import Request, StreamedRounder, dismiss, serve
from drcli.streaming.sparse_draws import SparseRounder
from drcli.streaming.stream import Settings

__all__ = ["Request", "Settings", "StreamedChecker", "dismiss", "rounder_for", "serve"]


def rounder_for(
    values: Any, settings: Settings, request: Request, progress: Progress | None = None
) -> StreamedRounder:
    """Survey a StoredArray or a StoredSparse."""
    return (DenseRounder if values.is_dense else SparseRounder)(values, settings, request, progress)
