"""What quantising and pruning share: checked weights, their random streams, and their errors."""

import hashlib
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from drcli.arrays import Array
from drcli.errors import InputError
from drcli.networks.layers import Layer, Shapes

LONE_NAME = "weight"


def named(weights: Any) -> dict[str, Array]:
    """A lone array stands for one layer."""
    if isinstance(weights, Mapping):
        if not all(isinstance(name, str) for name in weights):
            raise InputError("the names of the tensors must be text")
        return {name: np.asarray(tensor) for name, tensor in weights.items()}
    array = np.asarray(weights)
    if array.dtype.kind != "f" or array.ndim < 2:
        raise InputError(
            "the weights must be a floating-point array of two or more axes, "
            "or a mapping from names to arrays"
        )
    return {LONE_NAME: array}


def float_shapes(tensors: Mapping[str, Array]) -> Shapes:
    return {name: tensor.shape for name, tensor in tensors.items() if tensor.dtype.kind == "f"}


def replaced(weights: Any, tensors: Mapping[str, Array], new: Callable[[str], Array | None]) -> Any:
    """The result in the form in which `weights` came, sharing no memory with them."""
    results = {}
    for name, tensor in tensors.items():
        made = new(name)
        results[name] = tensor.copy() if made is None else np.asarray(made, order="C")
    return results if isinstance(weights, Mapping) else results[LONE_NAME]


def filters_of(layer: Layer, tensor: Array) -> tuple[Array, Array]:
    """Outputs × inputs × positions in float32 or float64, and each output's largest magnitude."""
    working = np.float64 if tensor.dtype.itemsize > 4 else np.float32
    filters = layer.to_filters(np.asarray(tensor, working, order="C"))
    largest = np.maximum(filters.max((1, 2), keepdims=True), -filters.min((1, 2), keepdims=True))
    if not np.isfinite(largest).all():
        place = [int(i) for i in np.unravel_index(np.isfinite(tensor).argmin(), tensor.shape)]
        what = "NaN" if np.isnan(tensor[tuple(place)]) else "infinite"
        raise InputError(
            f"{layer.name}{place} is {what}; use a checkpoint from before training diverged, "
            "or --exclude the tensor"
        )
    return filters, largest


def narrowed(layer: Layer, filters: Array, dtype: np.dtype[Any]) -> Array:
    """Back in the tensor's own shape and type."""
    try:
        with np.errstate(over="raise"):
            return layer.from_filters(filters).astype(dtype, copy=False)
    except FloatingPointError:
        raise InputError(
            f"{layer.name} would overflow {dtype.name}; save the network in a wider type"
        ) from None


def seed_for(seed: int, *path: object) -> int:
    """By name, so that a tensor's draw depends neither on its shard nor on the others chosen."""
    return int.from_bytes(hashlib.blake2b(repr((seed, *path)).encode(), digest_size=8).digest())


def squared_length(array: Array) -> float:
    flat = array.ravel("K")
    with np.errstate(all="ignore"):
        quick = float(np.dot(flat, flat)) if flat.dtype.itemsize >= 4 else math.inf
        return quick if 1e-20 < quick < math.inf else float(np.square(flat, dtype=float).sum())
