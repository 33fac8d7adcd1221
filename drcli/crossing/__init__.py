"""Rounding that keeps any family of sums, even sums that cross: see docs/crossing.md."""

from drcli.crossing.solver import (
    CrossingCheck,
    CrossingOutcome,
    CrossingSums,
    SumErrors,
    bytes_needed,
)

__all__ = ["CrossingCheck", "CrossingOutcome", "CrossingSums", "SumErrors", "bytes_needed"]
