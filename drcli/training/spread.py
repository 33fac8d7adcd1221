"""The features' means and spreads, with each sample weighted by its curvature."""

from typing import NamedTuple

import numpy as np

from drcli.arrays import Array
from drcli.binding import training as native
from drcli.training.problem import Problem
from drcli.training.rows import Rows

RARE_SHARE = 0.02


class Spread(NamedTuple):
    mean: Array
    squares: Array  # mean squares about the mean, and then the intercept's
    rare: Array


def weighted_spread(problem: Problem, curvature: Array, threads: int) -> Spread:
    samples = problem.samples
    total = samples.ranks.total(float(curvature.sum()))
    sums, raw_squares, largest = _moments(problem, curvature, threads)
    mean = sums / total * bool(problem.intercept_scale)
    squares = raw_squares - total * mean * mean
    # Sparse rows are not centred, so a date or a time stamp loses its spread in that difference.
    doubtful = (squares <= 1e-9 * raw_squares) & (raw_squares > 0)
    squares[squares <= 1e-12 * raw_squares] = 0
    if samples.sparse and doubtful.any():
        exact = _sparse_squares_about(samples, mean, curvature, total, doubtful)
        squares[doubtful] = np.where(exact > 1e-24 * raw_squares, exact, 0)[doubtful]
    rare = squares < RARE_SHARE * total * largest**2
    if problem.centre is not None:
        mean += problem.centre
    return Spread(mean, np.append(squares, total) / samples.count, rare)


def _moments(problem: Problem, curvature: Array, threads: int) -> tuple[Array, Array, Array]:
    samples = problem.samples
    sums, largest = np.zeros((2, samples.features)), np.zeros(samples.features)
    for places, block in samples.blocks():
        found = native.moments(block, problem.centre, threads, curvature[places])
        sums[0] += found.sum
        sums[1] += found.squares
        np.maximum(largest, found.largest, out=largest)
    samples.ranks.add_curvature(sums)
    return sums[0], sums[1], samples.ranks.largest(largest)


def _sparse_squares_about(
    samples: Rows, mean: Array, curvature: Array, total: float, chosen: Array
) -> Array:
    sums = np.zeros((3, len(mean)))
    for places, block in samples.blocks(int(samples.row_entries) + 1):
        assert block.starts is not None and block.columns is not None
        first, end = block.starts[[0, -1]]
        entries = first + np.flatnonzero(chosen[block.columns[first:end]])
        columns = block.columns[entries]
        weights = curvature[places][np.searchsorted(block.starts, entries, "right") - 1]
        gaps = block.values[entries] - mean[columns]
        for row, terms in zip(sums, (weights * gaps * gaps, weights, 1.0), strict=True):
            np.add.at(row, columns, terms)
    samples.ranks.add_curvature(sums)
    stored, present, counts = sums
    absent = np.maximum(total - present, 0) * (counts < samples.count)
    return np.asarray(stored + absent * mean * mean)
