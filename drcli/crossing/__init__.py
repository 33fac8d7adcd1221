"""Rounding that keeps any family of sums, even sums that cross: see docs/crossing.md."""

from drcli.crossing.solver import CrossingSums, Outcome, SumErrors, Verdict, bytes_needed

__all__ = ["CrossingSums", "Outcome", "SumErrors", "Verdict", "bytes_needed"]
