"""The peak memory of the work on one tensor, the tensor included. Measured, and rounded up."""

import math

from drcli.networks import budget, levels
from drcli.networks.layers import Layer
from drcli.networks.pruning import Pruner
from drcli.networks.quantizing import Quantizer
from drcli.rounding.footprint import chances_bytes, rounding_bytes


def quantizing_bytes(quantizer: Quantizer, layer: Layer, itemsize: int, threads: int) -> int:
    """`itemsize` is the tensor's in its file."""
    method, working = quantizer.method_for(layer), max(itemsize, 4)
    steps = working if quantizer.bits else 8
    copies = layer.size * (working + 2 * steps + 2 * quantizer.code_type.itemsize)
    copies += _widening_bytes(layer, itemsize)
    if method in ("balanced", "correlated"):
        return copies + layer.size * (steps + 2)
    if method == "nearest":
        return copies
    outputs, positions = math.prod(layer.scale_shape), math.prod(layer.kernel_shape)
    layout = quantizer.layout if positions > 1 and method != "stochastic" else "flat"
    shape, stored = (outputs, layer.size // outputs), None
    if layout == "filter":
        shape = (layer.size // outputs // positions, positions)
    elif layout == "position":
        shape = (outputs, layer.size // outputs // positions)
    elif layout == "kernel":
        width = layer.kernel_shape[-1]
        count = max(min(layer.size, levels.ENTRIES_AT_ONCE) // positions, 1)
        shape = (count * (positions // width + 1), count * (width + 1))
        stored = shape[0] * (width + 1)
        copies += 40 * stored
    work = rounding_bytes(shape, stored, 0, threads=threads, method=method, result_itemsize=0)
    return copies + work


def pruning_bytes(pruner: Pruner, layer: Layer, itemsize: int) -> int:
    working = max(itemsize, 4)
    weighing = layer.size * (4 * working + 2) + 24 * min(layer.size, budget.ENTRIES_AT_ONCE)
    applying = layer.size * (4 * working + 6 + 16 * pruner.rescale)
    if pruner.method != "magnitude":
        outputs = math.prod(layer.scale_shape)
        applying += chances_bytes((outputs, layer.size // outputs), None, False, False) // 2
    return max(weighing, applying) + _widening_bytes(layer, itemsize)


def _widening_bytes(layer: Layer, itemsize: int) -> int:
    """A 16-bit tensor is worked on as float32, and narrowed again."""
    return 10 * layer.size * (itemsize < 4)
