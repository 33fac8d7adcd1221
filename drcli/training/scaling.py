"""The preconditioner of the Hogwild stage, estimated from a few rows.

It has only to be roughly right: a step that would overshoot is cut short, and the finishing stage
measures the features afresh on all rows.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from drcli.arrays import Array
from drcli.binding import training as native
from drcli.training.dealing import spread_rows
from drcli.training.problem import FitProblem, dot
from drcli.training.rows import SampleRows

MEASURED_ROWS = 512
WIDE_FEATURES = 2048  # above this, half as many rows are measured
MEASURED_ENTRIES = 25_000  # of sparse rows, where that is fewer
SPECTRUM_ROWS = 128  # for the largest eigenvalue
POWER_ITERATIONS = 3
# A feature's spread counts its largest value too, or rare ones would be blown up into noise.
PEAK_WEIGHT = 0.125
FEW_VALUES = 16  # too few to judge a feature's size by
SPARSE_TOLERATED_RATIO = 4.0  # of a feature's size to the usual one
SMALLEST_SPREAD = {4: 1e-30, 8: 1e-100}  # by the bytes in a number


class Geometry(NamedTuple):
    """Second moments of the scaled rows."""

    trace: float  # a row's mean squared length
    steepest: float  # the largest eigenvalue
    typical_scale: float


class _Scaling(NamedTuple):
    centre: Array | None
    scale: Array | None
    intercept_scale: float
    geometry: Geometry


def precondition(problem: FitProblem, whole: SampleRows) -> tuple[FitProblem, Geometry]:
    """`whole` has every rank's rows."""
    found = (_scale_sparse if whole.sparse else _scale_dense)(problem, whole)
    centre, scale, constant, geometry = problem.ranks.world.broadcast(found)
    return replace(problem, centre=centre, scale=scale, intercept_scale=constant), geometry


def _scale_dense(problem: FitProblem, samples: SampleRows) -> _Scaling:
    thinning = 2 if samples.features > WIDE_FEATURES else 1
    rows = spread_rows(samples.count, MEASURED_ROWS // thinning)
    origin = np.zeros(samples.features)
    few = samples.dense(rows[:: -(-len(rows) * thinning // SPECTRUM_ROWS)])
    if problem.intercept_scale:
        # By way of one row, so that a constant feature's centre is exactly its value.
        origin = few[0].astype(np.float64) if samples.dtype.kind == "f" else origin
        origin += native.moments(native.Samples(few, samples.features), origin, 1).sum / len(few)
    found = _finite_moments(samples, rows, origin)
    shift = found.sum / len(rows) * bool(problem.intercept_scale)
    variance = np.maximum(found.squares / len(rows) - shift * shift, 0)
    spread = np.sqrt(variance + PEAK_WEIGHT * found.largest**2)
    typical = _median(spread[spread > 0])
    # The variance of a feature that few of these rows have says little of the other rows.
    rare = variance * len(rows) <= FEW_VALUES * found.largest**2
    spread = np.where(rare & (len(rows) < samples.count), np.maximum(spread, typical), spread)
    spread[spread < SMALLEST_SPREAD[8 if problem.precise else 4]] = typical
    scale, centre = 1 / spread, origin + shift
    trace = dot(variance, scale * scale)
    steepest = _largest_eigenvalue(few, centre, scale)
    constant = problem.intercept_scale * max(min(steepest, 1.0), 0.01) ** 0.5
    geometry = Geometry(trace + constant**2 or 1.0, max(steepest, constant**2), 1 / typical)
    return _Scaling(centre, scale, constant, geometry)


def _scale_sparse(problem: FitProblem, samples: SampleRows) -> _Scaling:
    """Features of about the usual size share one scale, which spares a lookup for each entry."""
    wanted = int(MEASURED_ENTRIES / max(samples.row_entries, 1))
    rows = spread_rows(samples.count, min(max(wanted, SPECTRUM_ROWS), MEASURED_ROWS))
    found = _finite_moments(
        samples, rows, None if samples.compressed else np.zeros(samples.features)
    )
    seen = np.flatnonzero(found.largest > SMALLEST_SPREAD[8])
    squares, nonzeros = found.squares.take(seen), found.nonzeros.take(seen)
    size = np.sqrt(squares / nonzeros)
    typical = _median(size) if samples.compressed else 1.0
    ratio = size / typical
    too_large = ratio > SPARSE_TOLERATED_RATIO
    too_small = ratio < 1 / SPARSE_TOLERATED_RATIO**2
    odd = (too_large | too_small) & (nonzeros >= min(FEW_VALUES, len(rows) / 4))
    seen_scale = np.where(odd, 1 / ratio, 1.0)
    scale = None
    if odd.any():
        scale = np.ones(samples.features)
        scale[seen] = seen_scale
    trace = dot(squares, seen_scale**2) / len(rows)
    mean = found.sum[seen] * seen_scale / len(rows)
    constant = problem.intercept_scale * (0.05 * trace or 1.0) ** 0.5
    geometry = Geometry(trace + constant**2 or 1.0, dot(mean, mean) + constant**2, 1.0)
    return _Scaling(None, scale, constant, geometry)


def _finite_moments(samples: SampleRows, rows: Array, origin: Array | None) -> native.Moments:
    found = native.moments(samples.take(rows), origin, threads=1)
    if not found.squares.max() < 1e60:
        samples.require_finite()
    return found


def _median(values: Array) -> float:
    middle = len(values) // 2
    return float(np.partition(values, middle)[middle]) if len(values) else 1.0


def _largest_eigenvalue(rows: Array, centre: Array, scale: Array) -> float:
    """It overwrites `rows`: fresh memory would cost a small fit more than the arithmetic."""
    scaled = rows if rows.dtype.kind == "f" else rows.astype(np.float32)
    scaled -= centre.astype(scaled.dtype)
    scaled *= scale.astype(scaled.dtype)
    direction, value = scaled[::2].sum(axis=0) + scaled[0], 0.0
    for _ in range(POWER_ITERATIONS):
        length = dot(direction, direction) ** 0.5
        if not length:
            break
        direction = np.einsum("i,ij", np.einsum("ij,j", scaled, direction / length), scaled)
        value = dot(direction, direction) ** 0.5 / len(rows)
    return value
