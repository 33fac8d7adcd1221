"""Round filters (outputs × inputs × positions, in steps) to whole levels, by each method."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from drcli import rounding
from drcli.arrays import Array, Coordinates
from drcli.binding.networks import balancing_moves
from drcli.networks.layers import Shape
from drcli.networks.tensors import seed_for

METHODS = ("correlated", "balanced", *rounding.METHODS)
RANDOM_METHODS = tuple(m for m in rounding.METHODS if m not in rounding.METHODS_WITHOUT_CHANCE)
LAYOUTS = ("filter", "kernel", "position", "flat")

# The correlation taken for the values under two neighbouring positions of a kernel.
NEIGHBOUR_CORRELATION = 0.8
# The search in a kernel costs the cube of its size; larger ones are only balanced.
MOST_CORRELATED_POSITIONS = 128
ENTRIES_AT_ONCE = 2**20


def round_filters(
    filters: Array,
    kernel: Shape,
    method: str,
    layout: str,
    dtype: np.dtype[Any],
    seed: int,
    threads: int,
) -> Array:
    if method == "nearest":
        return np.asarray(np.rint(filters), dtype)
    if method in ("balanced", "correlated"):
        nearest = np.rint(filters)
        modelled = method == "correlated" and 1 < filters.shape[2] <= MOST_CORRELATED_POSITIONS
        correlation = position_correlation(kernel) if modelled else None
        moves = balancing_moves(nearest - filters, correlation, threads)
        return np.asarray(nearest.astype(dtype) + moves)
    round_matrix = partial(rounding.round, method=method, threads=threads, dtype=dtype)
    if method == "stochastic" or layout == "flat" or filters.shape[2] == 1:
        flat = filters.reshape(len(filters), -1)
        if flat.flags.c_contiguous:
            return np.asarray(round_matrix(flat, seed=seed)).reshape(filters.shape)
        # Outputs are stored last. Rounding in that order spares two slow transposed passes.
        return np.asarray(round_matrix(flat.T, seed=seed)).T.reshape(filters.shape)
    if layout == "kernel":
        kernels = filters.reshape(-1, filters.shape[2] // kernel[-1], kernel[-1])
        return _round_small(kernels, round_matrix, seed).reshape(filters.shape)
    axis = 0 if layout == "filter" else 2
    matrices = enumerate(np.moveaxis(filters, axis, 0))
    return np.stack([round_matrix(m, seed=seed_for(seed, index)) for index, m in matrices], axis)


def position_correlation(kernel: Shape) -> Array:
    places = np.indices(kernel).reshape(len(kernel), -1).T
    distances = np.linalg.norm(places[:, None] - places, axis=2)
    return np.asarray(NEIGHBOUR_CORRELATION**distances)


def _round_small(matrices: Array, round_matrix: Callable[..., Any], seed: int) -> Array:
    """Many at once, as the blocks of one sparse matrix.

    Each gets a last row and column that make its sums whole, which keeps its own total too.
    """
    rounded = []
    count = max(1, ENTRIES_AT_ONCE // matrices[0].size)
    for first in range(0, len(matrices), count):
        blocks = matrices[first : first + count].astype(np.float64)
        for axis in (1, 2):
            blocks = np.concatenate([blocks, -blocks.sum(axis, keepdims=True) % 1], axis)
        number, height, width = blocks.shape
        block, row, col = np.indices(blocks.shape, np.int32).reshape(3, -1)
        shape = (number * height, number * width)
        edges = Coordinates((block * height + row, block * width + col), blocks.ravel(), shape)
        values = round_matrix(edges, seed=seed_for(seed, first)).data
        rounded.append(values.reshape(blocks.shape)[:, :-1, :-1])
    return np.concatenate(rounded)
