"""Round and check matrices that stay on disk, a panel at a time, on one rank or many.

Within this package a matrix is turned as the C library wants it: its rows are the shorter side.
"""

from dataclasses import replace
from typing import Any

from drcli.binding.job import Progress
from drcli.streaming.checker import StreamedChecker
from drcli.streaming.dense_draws import DenseRounder
from drcli.streaming.memory import resting_bytes
from drcli.streaming.rounder import Request, StreamedRounder, dismiss, serve
from drcli.streaming.scaling import scale
from drcli.streaming.sparse_draws import SparseRounder
from drcli.streaming.stream import Settings

__all__ = ["Request", "Settings", "checker_for", "dismiss", "resting_bytes", "rounder_for", "serve"]


def rounder_for(
    values: Any,
    settings: Settings,
    request: Request,
    progress: Progress | None = None,
    **totals: Any,
) -> StreamedRounder:
    """Survey a StoredArray or a StoredSparse. `totals` are keywords of `drcli.round`."""
    values, scaled_up = scale(values, settings, progress, **totals)
    kind = DenseRounder if values.is_dense else SparseRounder
    return kind(values, settings, replace(request, scaled_up=scaled_up), progress)


def checker_for(
    values: Any, settings: Settings, progress: Progress | None = None, **totals: Any
) -> StreamedChecker:
    return StreamedChecker(scale(values, settings, progress, **totals).values, settings, progress)
