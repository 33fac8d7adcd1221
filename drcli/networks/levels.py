"""Round filters (outputs × inputs × positions, in steps) by the methods of `drcli.round`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from drcli import rounding
from drcli.arrays import Array, Coordinates
from drcli.networks.layers import Layer
from drcli.networks.tensors import seed_for
from drcli.rounding.footprint import rounding_bytes

LAYOUTS = ("filter", "kernel", "position", "flat")
_ENTRIES_AT_ONCE = 2**20


def round_filters(
    filters: Array, layer: Layer, *, method: str, layout: str, seed: int, threads: int
) -> Array:
    round_matrix = partial(rounding.round_values, method=method, threads=threads, dtype=np.int32)
    if method == "stochastic" or layout == "flat" or filters.shape[2] == 1:
        flat = filters.reshape(len(filters), -1)
        if flat.flags.c_contiguous:
            return np.asarray(round_matrix(flat, seed=seed)).reshape(filters.shape)
        # Outputs are stored last. Rounding in that order spares two slow transposed passes.
        return np.asarray(round_matrix(flat.T, seed=seed)).T.reshape(filters.shape)
    if layout == "kernel":
        width = layer.kernel_shape[-1]
        kernels = filters.reshape(-1, filters.shape[2] // width, width)
        return _round_small(kernels, round_matrix, seed).reshape(filters.shape)
    axis = 0 if layout == "filter" else 2
    matrices = enumerate(np.moveaxis(filters, axis, 0))
    rounded = [np.asarray(round_matrix(m, seed=seed_for(seed, index))) for index, m in matrices]
    return np.stack(rounded, axis)


def working_bytes(layer: Layer, method: str, layout: str, threads: int) -> int:
    """The most that `round_filters` needs. No layout's matrix is larger than the flat one."""
    outputs, inputs, positions = layer.filters_shape
    shape, stored = (outputs, inputs * positions), None
    if positions > 1 and layout == "filter":
        shape = (inputs, positions)
    elif positions > 1 and layout == "kernel":
        stored = 4 * min(layer.size, _ENTRIES_AT_ONCE)
        shape = (stored // 3, stored // 3)
    return rounding_bytes(shape, stored, 0, threads=threads, method=method, result_itemsize=0)


def _round_small(matrices: Array, round_matrix: Callable[..., Any], seed: int) -> Array:
    """Many at once, as the blocks of one sparse matrix.

    Each gets a last row and column that make its sums whole, which keeps its own total too.
    """
    rounded = []
    count = max(1, _ENTRIES_AT_ONCE // matrices[0].size)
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
