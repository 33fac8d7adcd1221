"""Round each weight to one of a few levels: a whole code times a scale."""

from collections.abc import Container, Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from drcli.arrays import Array
from drcli.errors import InputError
from drcli.networks import layers, levels, tensors
from drcli.networks.layers import Layer, OutputAxis, Patterns, Shape
from drcli.options import resolve_seed, resolve_threads
from drcli.rounding import StepLike, parse_step

DEFAULT_BITS, MOST_BITS = 8, 16
DEFAULT_METHODS = {"convolution": "correlated", "linear": "nearest"}
SCALE_ENDING = "_scale"
_MOST_STEPS = 2**31 - 2


class Quantized(NamedTuple):
    codes: Array  # in the tensor's shape
    scale: Array  # broadcasts against the codes
    values: Array  # their product, in the tensor's type


@dataclass(frozen=True)
class Quantizer:
    """Checked settings, to apply to one tensor at a time."""

    bits: int | None
    step: float | None
    method: str | None
    layout: str

    @staticmethod
    def of(bits: int | None, step: StepLike | None, method: str | None, layout: str) -> "Quantizer":
        if bits is not None and step is not None:
            raise InputError("--bits and --step both set the levels; give only one")
        if bits is not None and not (isinstance(bits, Integral) and 2 <= bits <= MOST_BITS):
            raise InputError(f"--bits must be a whole number from 2 to {MOST_BITS}, not {bits!r}")
        if method not in (None, *levels.METHODS):
            raise InputError(f"unknown method {method!r}; use one of {', '.join(levels.METHODS)}")
        if layout not in levels.LAYOUTS:
            raise InputError(f"unknown layout {layout!r}; use one of {', '.join(levels.LAYOUTS)}")
        if step is None:
            return Quantizer(int(bits or DEFAULT_BITS), None, method, layout)
        return Quantizer(None, float(parse_step(step)), method, layout)

    @property
    def code_type(self) -> np.dtype[Any]:
        return np.dtype(np.int32 if self.bits is None else np.int8 if self.bits <= 8 else np.int16)

    @property
    def scale_type(self) -> np.dtype[Any]:
        return np.dtype(np.float32 if self.bits else np.float64)

    def method_for(self, layer: Layer) -> str:
        return self.method or DEFAULT_METHODS[layer.kind]

    def scale_shape(self, layer: Layer) -> Shape:
        return layer.scale_shape if self.bits else (1,) * len(layer.shape)

    def apply(self, layer: Layer, tensor: Array, seed: int, threads: int) -> Quantized:
        filters, largest = tensors.filters_of(layer, tensor)
        in_steps, scale = self._in_steps(layer, filters, largest)
        codes = levels.round_filters(
            in_steps,
            layer.kernel_shape,
            self.method_for(layer),
            self.layout,
            self.code_type,
            tensors.seed_for(seed, layer.name),
            threads,
        )
        values = tensors.narrowed(layer, np.multiply(codes, scale, out=in_steps), tensor.dtype)
        scale = scale.reshape(self.scale_shape(layer)).astype(self.scale_type)
        return Quantized(layer.from_filters(codes), scale, values)

    def _in_steps(self, layer: Layer, filters: Array, largest: Array) -> tuple[Array, Array]:
        if self.step is not None:
            if float(largest.max()) > _MOST_STEPS * self.step:
                raise InputError(f"{layer.name} has weights of over 2^31 steps; raise --step")
            return np.divide(filters, self.step, dtype=np.float64), np.array(self.step)
        assert self.bits
        top = 2 ** (self.bits - 1) - 1
        largest[largest == 0] = 1
        # In this order the largest weight lands on the top level exactly, and none beyond it.
        in_steps = filters / largest
        in_steps *= top
        return in_steps, largest / top


def quantize(
    weights: Any,
    bits: int | None = None,
    *,
    step: StepLike | None = None,
    method: str | None = None,
    layout: str = "filter",
    include: Patterns = None,
    exclude: Patterns = None,
    output_axis: OutputAxis = None,
    codes: bool = False,
    seed: int | None = None,
    threads: int | None = None,
) -> Any:
    """Round a network's weights to `bits` (8 by default) or to multiples of `step`.

    `weights` maps names to arrays, as a checkpoint does, or is one layer's array; the result has
    the same form, shapes and types. With `codes` it is always a dict, in which each weight holds
    integers and NAME_scale holds their scales. `output_axis` is an axis, or a mapping from patterns
    to axes. The other keywords are the options of `drcli quantize`.
    """
    quantizer = Quantizer.of(bits, step, method, layout)
    seed, threads = resolve_seed(seed), resolve_threads(threads)
    named = tensors.named(weights)
    chosen = layers.choose(tensors.float_shapes(named), include, exclude, output_axis).layers
    if codes:
        require_free_names(chosen, named)
    scales = {}

    def new(name: str) -> Array | None:
        if name not in chosen:
            return None
        result = quantizer.apply(chosen[name], named[name], seed, threads)
        scales[name + SCALE_ENDING] = result.scale
        return result.codes if codes else result.values

    results = tensors.replaced(named if codes else weights, named, new)
    return results | scales if codes else results


def require_free_names(chosen: Iterable[str], names: Container[str]) -> None:
    for name in chosen:
        if name + SCALE_ENDING in names:
            raise InputError(
                f"--codes would replace {name}{SCALE_ENDING}; --exclude {name}, or rename that"
            )
