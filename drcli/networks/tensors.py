"""What quantising and pruning share: checked weights, and their random streams."""

import hashlib
from collections.abc import Mapping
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


def replaced(tensors: Mapping[str, Array], new: Mapping[str, Array]) -> dict[str, Array]:
    """A copy of `tensors` with the `new` ones put in. It shares no memory with them."""
    return {name: new[name] if name in new else tensors[name].copy() for name in {**tensors, **new}}


def filters_of(layer: Layer, tensor: Array) -> Array:
    """Outputs × inputs × positions, in float32 or float64."""
    working = np.asarray(tensor, np.float64 if tensor.itemsize > 4 else np.float32, order="C")
    if not (finite := np.isfinite(working)).all():
        place = [int(i) for i in np.unravel_index(finite.argmin(), tensor.shape)]
        what = "NaN" if np.isnan(working[tuple(place)]) else "infinite"
        raise InputError(
            f"{layer.name}{place} is {what}; use a checkpoint from before training diverged, "
            "or --exclude the tensor"
        )
    return layer.to_filters(working)


def narrowed(layer: Layer, filters: Array, dtype: np.dtype[Any]) -> Array:
    """Back in the tensor's own shape and type."""
    try:
        with np.errstate(over="raise"):
            return layer.from_filters(filters).astype(dtype, order="C", copy=False)
    except FloatingPointError:
        raise InputError(
            f"{layer.name} would overflow {dtype.name}; save the network in a wider type"
        ) from None


def seed_for(seed: int, *path: object) -> int:
    """By name, so that a tensor's draw depends neither on its shard nor on the others chosen."""
    return int.from_bytes(hashlib.blake2b(repr((seed, *path)).encode(), digest_size=8).digest())
