"""Round each weight to one of a few levels: a whole code times a scale."""

import math
from collections.abc import Container, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from drcli import rounding
from drcli.arrays import Array
from drcli.binding.networks import Quantized, quantize_filters
from drcli.errors import InputError
from drcli.networks import layers, levels, tensors
from drcli.networks.layers import Layer, OutputAxis, Patterns, Shape
from drcli.options import resolve_seed, resolve_threads, whole_number
from drcli.rounding import StepLike, parse_step

BALANCING_METHODS = ("correlated", "balanced")
METHODS = (*BALANCING_METHODS, *rounding.METHODS)
_NATIVE_METHODS = (*BALANCING_METHODS, "nearest")  # those that native/networks does whole
RANDOM_METHODS = tuple(m for m in rounding.METHODS if m not in rounding.METHODS_WITHOUT_CHANCE)
DEFAULT_METHODS = {"convolution": "correlated", "linear": "nearest"}
DEFAULT_BITS, MOST_BITS, MOST_ONNX_BITS = 8, 16, 8

# The correlation taken for the values under two neighbouring positions of a kernel.
NEIGHBOUR_CORRELATION = 0.8
# The search in a kernel costs the cube of its size; larger ones are only balanced.
_MOST_CORRELATED_POSITIONS = 128
_MOST_STEPS = 2**31 - 2


@dataclass(frozen=True)
class Quantizer:
    """Checked settings, to apply to one tensor at a time."""

    bits: int | None
    step: float | None
    method: str | None
    layout: str
    group_size: int | None
    zero_points: bool

    @staticmethod
    def of(
        bits: int | None,
        step: StepLike | None,
        *,
        method: str | None,
        layout: str,
        group_size: int | None,
        zero_points: bool | None,
        for_onnx: bool = False,
    ) -> "Quantizer":
        if method not in (None, *METHODS):
            raise InputError(f"unknown method {method!r}; use one of {', '.join(METHODS)}")
        if layout not in levels.LAYOUTS:
            raise InputError(f"unknown layout {layout!r}; use one of {', '.join(levels.LAYOUTS)}")
        if step is not None:
            if for_onnx:
                raise InputError("ONNX stores levels as int8 or int4; give --bits, not --step")
            if bits is not None or group_size is not None or zero_points:
                other = "--bits" if bits else "--zero-points" if zero_points else "--group-size"
                raise InputError(f"{other} and --step both set the levels; give only one")
            return Quantizer(None, float(parse_step(step)), method, layout, None, False)
        option, most = ("--bits for ONNX", MOST_ONNX_BITS) if for_onnx else ("--bits", MOST_BITS)
        bits = whole_number(option, DEFAULT_BITS if bits is None else bits, 2, most)
        if group_size is not None:
            group_size = whole_number("--group-size", group_size, 1, 2**31 - 1)
        if zero_points is None:
            zero_points = for_onnx and group_size is not None
        return Quantizer(bits, None, method, layout, group_size, zero_points)

    def method_for(self, layer: Layer) -> str:
        return self.method or DEFAULT_METHODS[layer.kind]

    def parts(self, layer: Layer, taken: Container[str]) -> list[tuple[str, Shape, np.dtype[Any]]]:
        """The name, shape and type of the codes, the scales and any zero points."""
        codes = np.dtype(np.int32 if self.bits is None else np.int8 if self.bits <= 8 else np.int16)
        shape = layer.scale_shape(self.group_size) if self.bits else (1,) * len(layer.shape)
        added = [(f"{layer.name}_scale", shape, np.dtype(np.float32 if self.bits else np.float64))]
        if self.zero_points:  # in a type that also holds a code less its zero point
            wide = np.min_scalar_type(-(2 ** (self.bits or 0)))
            added.append((f"{layer.name}_zero_point", shape, wide))
        for name, _, _ in added:
            if name in taken:
                cure = f"--exclude {layer.name}, or rename that"
                raise InputError(f"--codes would replace {name}; {cure}")
        return [(layer.name, layer.shape, codes), *added]

    def peak_bytes(self, layer: Layer, itemsize: int, threads: int) -> int:
        """The memory for one tensor, the tensor included."""
        method, (outputs, inputs, positions) = self.method_for(layer), layer.filters_shape
        per_weight = 3 * max(itemsize, 4) + 4 + (8 if itemsize != 4 else 0)
        # Each thread holds 16 filters, their errors and their kernels' cheapest flips.
        size = min(threads, outputs // 32 + 1) * 64 * inputs * (2 * positions + 4)
        if self.step or method not in _NATIVE_METHODS:
            per_weight += 24
            size += levels.working_bytes(layer, method, self.layout, threads)
        return size + layer.size * per_weight + 12 * math.prod(layer.scale_shape(self.group_size))

    def apply(self, layer: Layer, tensor: Array, seed: int, threads: int) -> Quantized:
        """The values have the tensor's type, and all parts its order of axes."""
        filters = tensors.filters_of(layer, tensor)
        round_all = self._to_step if self.step else self._to_bits
        with np.errstate(all="ignore"):
            result, top = round_all(layer, filters, tensors.seed_for(seed, layer.name), threads)
        if not np.isfinite(result.values).all():
            raise InputError(f"the scale of {layer.name} overflows float32; --exclude the tensor")
        _require_survivors(layer, filters, result.values, top)
        _, shape, _ = self.parts(layer, ())[1]
        return Quantized(
            layer.from_filters(result.codes),
            tensors.narrowed(layer, result.values, tensor.dtype),
            layer.from_filters(result.scales, shape),
            layer.from_filters(result.zero_points, shape),
        )

    def _to_bits(
        self, layer: Layer, filters: Array, seed: int, threads: int
    ) -> tuple[Quantized, float]:
        assert self.bits
        method, top = self.method_for(layer), 2 ** (self.bits - 1) - 1
        is_native = method in _NATIVE_METHODS
        rule = "symmetric" if not self.zero_points else "fitted" if is_native else "covering"
        result = self._in_c(layer, filters, rule, top, threads)
        if is_native or not np.isfinite(result.values).all():
            return result, top
        group_of = np.arange(filters.shape[1]) // (self.group_size or filters.shape[1])
        scales, zeros = (
            part[:, group_of] if part.shape[1] > 1 else part
            for part in (result.scales, result.zero_points)
        )
        lowest = -top - 1 if self.zero_points else -top
        in_steps = np.divide(filters, scales, where=scales > 0, out=np.zeros_like(filters))
        shifts = zeros.astype(np.float32)
        np.clip(in_steps, lowest - shifts, top - shifts, out=in_steps)
        steps = levels.round_filters(
            in_steps, layer, method=method, layout=self.layout, seed=seed, threads=threads
        )
        values = np.multiply(steps, scales, dtype=np.float32)
        return result._replace(codes=steps + zeros, values=values), top

    def _to_step(
        self, layer: Layer, filters: Array, seed: int, threads: int
    ) -> tuple[Quantized, float]:
        assert self.step
        method, in_steps = self.method_for(layer), np.divide(filters, self.step, dtype=np.float64)
        top = max(in_steps.max(), -in_steps.min())
        if top > _MOST_STEPS:
            raise InputError(f"{layer.name} has weights of over 2^31 steps; raise --step")
        if method in BALANCING_METHODS:  # only the fractions fit single precision
            codes = np.rint(in_steps)
            codes += self._in_c(layer, in_steps - codes, "whole", 1, threads).codes
        else:
            codes = levels.round_filters(
                in_steps, layer, method=method, layout=self.layout, seed=seed, threads=threads
            )
        return Quantized(codes, codes * self.step, np.array(self.step), np.array(0)), top

    def _in_c(self, layer: Layer, filters: Array, rule: str, top: int, threads: int) -> Quantized:
        method = self.method_for(layer)
        modelled = method == "correlated" and 1 < filters.shape[2] <= _MOST_CORRELATED_POSITIONS
        return quantize_filters(
            filters,
            rule,
            top,
            group_size=self.group_size or filters.shape[1],
            by_position=layer.is_grouped(self.group_size),
            balance=method in BALANCING_METHODS,
            correlation=position_correlation(layer.kernel_shape) if modelled else None,
            threads=threads,
        )


def position_correlation(kernel: Shape) -> Array:
    """Positions × positions: how alike the values under a kernel are taken to be."""
    places = np.indices(kernel).reshape(len(kernel), -1).T
    distances = np.linalg.norm(places[:, None] - places, axis=2)
    return np.asarray(NEIGHBOUR_CORRELATION**distances)


def _require_survivors(layer: Layer, filters: Array, values: Array, top: float) -> None:
    """Half must stay nonzero; or fewer, where so few levels would zero most of any layer."""
    least_share, survivors = min(0.5, max(top, 1) / 32), np.count_nonzero(values != 0)
    if survivors < least_share * layer.size:
        before = np.count_nonzero(filters != 0)
        if survivors < least_share * before:
            raise InputError(
                f"{1 - survivors / before:.0%} of the weights of {layer.name} would become zero; "
                "use finer levels or --group-size, check its --output-axis, or --exclude it"
            )


def quantize(
    weights: Mapping[str, ArrayLike] | ArrayLike,
    bits: int | None = None,
    *,
    step: StepLike | None = None,
    group_size: int | None = None,
    zero_points: bool = False,
    method: str | None = None,
    layout: str = "filter",
    include: Patterns = None,
    exclude: Patterns = None,
    output_axis: OutputAxis = None,
    codes: bool = False,
    seed: int | None = None,
    threads: int | None = None,
) -> dict[str, Array] | Array:
    """Round a network's weights to a few levels, without any data.

    Parameters
    ----------
    weights : mapping of names to arrays, or array
        A checkpoint's tensors, or one layer's.
    bits : int, optional
        From 2 to 16, and 8 by default. Each output has its own scale.
    step : number or str, optional
        Round to multiples of this instead, such as "1/64".
    group_size : int, optional
        One scale for each so many inputs of an output, at each position of a kernel.
    zero_points : bool
        Shift the levels under each scale to fit its weights.
    method : str, optional
        "correlated", "balanced" or a method of `round`. By default "correlated" for convolutions,
        and "nearest" for linear layers.
    layout : {"filter", "kernel", "position", "flat"}
        The matrices in a convolution whose sums the methods of `round` keep.
    include, exclude : str or list of str, optional
        Shell-style patterns of the names to work on, and to leave alone.
    output_axis : int, or mapping of patterns to ints, optional
        The axis of the outputs. By default it is found from names and biases.
    codes : bool
        Always return a dict, with integers under each weight's NAME, beside NAME_scale and any
        NAME_zero_point.
    seed : int, optional
        For the random methods. By default a fresh one.
    threads : int, optional
        By default all that are available. The result does not depend on it.

    Returns
    -------
    dict of arrays, or array
        A copy in the form, shapes and types of `weights`.

    Examples
    --------
    >>> import drcli
    >>> drcli.quantize([[7.0, 2.2, -0.7, 0.2]], bits=4, group_size=2).round(2).tolist()
    [[7.0, 2.0, -0.7, 0.2]]
    """
    quantizer = Quantizer.of(
        bits, step, method=method, layout=layout, group_size=group_size, zero_points=zero_points
    )
    seed, threads = resolve_seed(seed), resolve_threads(threads)
    named = tensors.named(weights)
    chosen = layers.choose(tensors.float_shapes(named), include, exclude, output_axis).layers
    new: dict[str, Array] = {}
    for name, layer in chosen.items():
        result = quantizer.apply(layer, named[name], seed, threads)
        new |= coded(quantizer.parts(layer, named), result) if codes else {name: result.values}
    if codes or isinstance(weights, Mapping):
        return tensors.replaced(named, new)
    return new[tensors.LONE_NAME]


def coded(parts: list[tuple[str, Shape, np.dtype[Any]]], result: Quantized) -> dict[str, Array]:
    """The arrays of `Quantizer.parts`, by name."""
    arrays = zip(parts, (result.codes, result.scales, result.zero_points), strict=False)
    return {name: np.asarray(a, dtype, "C").reshape(shape) for (name, shape, dtype), a in arrays}
