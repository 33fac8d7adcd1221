"""Tell from names and shapes which tensors are weights, and which way round each is stored."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from numbers import Integral
from typing import TypeAlias

import numpy as np

from drcli.arrays import Array
from drcli.errors import InputError

Shape: TypeAlias = tuple[int, ...]
Shapes: TypeAlias = Mapping[str, Shape]
Patterns: TypeAlias = str | Sequence[str] | None
OutputAxis: TypeAlias = int | Mapping[str, int] | None

_NAMED_WEIGHT = re.compile(r"(weight|kernel|vars/0)(:\d+)?$")
_KERAS = re.compile(r"((^|[/._])kernel(:\d+)?|/vars/\d+)$")
_GPT2 = re.compile(r"(^|\.)(c_attn|q_attn|c_fc|c_proj)\.weight$")
_OPTIMIZER = re.compile(r"(^|[/.])(optimizer(_weights)?[/.]|exp_avg|momentum_buffer)")
_EMBEDDING = re.compile(r"embed|(^|[/._])(emb|wte|wpe|lm_head)($|[/._])|(^|\.)shared\.weight")
_BUFFER = re.compile(r"(^|[._])(pe|pos_enc\w*|positional_encoding|freqs_ci?s|cached)$|mask$")
_NORM = re.compile(r"norm|(^|[/._])(ln|bn)\d*($|[/._])")
_EXPERTS = re.compile(r"(experts|moe)[./](?!\d|.*experts[./]\d)")
_ROUTER = re.compile(r"(.*[./])?(gate|router)([./](layer|classifier))?[./](weight|kernel)")
# A part of a weight's name, and what replaces it in the name of its bias.
_BIAS_NAMES = (
    (r"weight(?=[^./]*$)", "bias"),
    (r"(\w+_)?kernel(?=(:\d+)?$)", "bias"),
    (r"(?<=/vars/)0$", "1"),
    (r"(?<![a-z])[wW](?=_?\d*$)", "b"),
    (r"coef", "intercept"),
)


@dataclass(frozen=True)
class Layer:
    """A tensor to work on. Axes that are neither outputs nor inputs are positions in a kernel."""

    name: str
    shape: Shape
    output_axes: Shape
    input_axes: Shape
    evidence: str  # for the choice of the output axes

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def kernel_shape(self) -> Shape:
        return tuple(self.shape[axis] for axis in self._position_axes)

    @property
    def kind(self) -> str:
        return "convolution" if self._position_axes else "linear"

    @property
    def filters_shape(self) -> tuple[int, int, int]:
        """Outputs × inputs × positions."""
        outputs = math.prod(self.shape[axis] for axis in self.output_axes)
        positions = math.prod(self.kernel_shape)
        return outputs, self.size // outputs // positions, positions

    def is_grouped(self, group_size: int | None) -> bool:
        """Not if it has few inputs, as a depthwise kernel has: the scales would outweigh it."""
        return bool(group_size and self.input_axes and 2 * self.filters_shape[1] >= group_size)

    def scale_shape(self, group_size: int | None) -> Shape:
        """Of one number for each output, or for each group of its inputs at each position."""
        if not (group_size and self.is_grouped(group_size)):
            return tuple(n if axis in self.output_axes else 1 for axis, n in enumerate(self.shape))
        shape = [1 if axis in self.input_axes else n for axis, n in enumerate(self.shape)]
        shape[self.input_axes[0]] = -(-self.filters_shape[1] // group_size)
        return tuple(shape)

    def to_filters(self, tensor: Array) -> Array:
        return tensor.transpose(self._order).reshape(self.filters_shape)

    def from_filters(self, filters: Array, shape: Shape | None = None) -> Array:
        """Back in the tensor's order of axes, and in its shape unless another is given."""
        ordered = filters.reshape([(shape or self.shape)[axis] for axis in self._order])
        return ordered.transpose(np.argsort(self._order).tolist())

    @property
    def _position_axes(self) -> Shape:
        taken = self.output_axes + self.input_axes
        return tuple(axis for axis in range(len(self.shape)) if axis not in taken)

    @property
    def _order(self) -> Shape:
        return self.output_axes + self.input_axes + self._position_axes


@dataclass(frozen=True)
class ChosenLayers:
    layers: Mapping[str, Layer]
    left_alone: Mapping[str, str]  # what each other floating-point tensor was taken for


def choose(
    shapes: Shapes, include: Patterns, exclude: Patterns, output_axis: OutputAxis
) -> ChosenLayers:
    """`shapes` are those of the floating-point tensors."""
    shapes = {name: shape for name, shape in shapes.items() if math.prod(shape)}
    roles = {name: _role(name, shape) for name, shape in shapes.items()}
    routers = _routers(shapes)
    roles |= dict.fromkeys(routers, "router")
    picked, given = pick(roles, include, exclude), _given_axes(output_axis, shapes)
    conventions = _Conventions(
        shapes, [name for name in shapes if roles[name] == "weight"], routers
    )
    layers = {
        name: _layer(name, shapes, roles[name], given.get(name), conventions) for name in picked
    }
    return ChosenLayers(layers, {name: role for name, role in roles.items() if name not in layers})


def pick(roles: Mapping[str, str], include: Patterns, exclude: Patterns) -> list[str]:
    """The names to work on: by default, the weights.

    A pattern in `include` picks the weights that it matches or, if it matches none, whatever it
    does match: "layer1.*" spares that layer's norms, and "*embed*" reaches the embeddings.
    """
    picked = set() if include else {name for name in roles if roles[name] == "weight"}
    for pattern in _listed(include):
        matches = _matches(pattern, roles, "--include")
        picked.update([name for name in matches if roles[name] == "weight"] or matches)
    for pattern in _listed(exclude):
        picked.difference_update(_matches(pattern, roles, "--exclude"))
    if not picked:
        cure = "loosen --exclude" if exclude else "name tensors with --include"
        raise InputError(f"no floating-point weights are left to work on; {cure}")
    return [name for name in roles if name in picked]


def _listed(patterns: Patterns) -> Sequence[str]:
    return [patterns] if isinstance(patterns, str) else patterns or ()


def _matches(pattern: str, names: Collection[str], option: str) -> list[str]:
    matches = [name for name in names if name == pattern or fnmatchcase(name, pattern)]
    if not matches:
        near = [name for name in names if pattern.strip("*") in name] or list(names)
        raise InputError(
            f"{option} {pattern!r} matches no floating-point tensor; a pattern must match a "
            f"whole name, such as {', '.join(near[:3]) or '(there are none)'}"
        )
    return matches


def _given_axes(output_axis: OutputAxis, shapes: Shapes) -> dict[str, int]:
    if output_axis is None:
        return {}
    rules = output_axis if isinstance(output_axis, Mapping) else {"*": output_axis}
    if not all(isinstance(axis, Integral) for axis in rules.values()):
        raise InputError(f"--output-axis must be a whole number, not {output_axis!r}")
    return {
        name: int(axis)
        for pattern, axis in rules.items()
        for name in _matches(pattern, shapes, "--output-axis")
    }


def _role(name: str, shape: Shape) -> str:
    name = name.lower()
    parts = [part for part in re.split(r"[/.]", name) if part != "vars" and not part.isdigit()]
    is_named = bool(_NAMED_WEIGHT.search(name))
    # A name such as "weight" says nothing of the layer, so the part before it counts too.
    owner = ".".join(parts[-2:] if is_named and "/vars/" not in name else parts[-1:])
    if _OPTIMIZER.search(name):
        return "optimizer state"
    if "bias" in owner or re.search(r"(dense(_\d+)?/vars/1|cell/vars/2)$", name):
        return "bias"
    if _NORM.search(owner):
        return "norm"
    if len(shape) < 2 or (not is_named and sum(length > 1 for length in shape) < 2):
        return "vector"
    if not is_named and _BUFFER.search(owner):
        return "buffer"
    if _EMBEDDING.search(owner) and not (is_named and len(shape) > 2):
        return "embedding"
    return "weight"


def _routers(shapes: Shapes) -> list[str]:
    """The gates of mixtures of experts, in which a small error sends a token to another expert."""
    found = filter(None, map(_ROUTER.fullmatch, shapes))
    mixtures = {name.partition("experts")[0] for name in shapes if "experts" in name}
    gates = (gate for gate in found if gate[2] == "router" or (gate[1] or "") in mixtures)
    return [gate[0] for gate in gates if len(shapes[gate[0]]) == 2]


def _is_fused_experts(name: str, shape: Shape) -> bool:
    return len(shape) == 3 and bool(_EXPERTS.search(name))


def _bias_shape(name: str, shapes: Shapes) -> Shape | None:
    siblings = [re.sub(pattern, word, name) for pattern, word in _BIAS_NAMES]
    if numbered := re.fullmatch(r"arr_(\d+)", name):  # np.savez(file, *model.get_weights())
        following = f"arr_{int(numbered[1]) + 1}"
        siblings += [following] if len(shapes.get(following, ())) == 1 else []
    return next((shapes[other] for other in siblings if other != name and other in shapes), None)


def _axis_by_bias(name: str, shapes: Shapes) -> int | None:
    """The one axis that is as long as the layer's bias."""
    shape, bias = shapes[name], _bias_shape(name, shapes)
    last = len(shape) - 1
    possible = {0, 1} if name.endswith("weight") else {0, last}
    axes = [axis for axis in possible if axis <= last and bias and shape[axis] == math.prod(bias)]
    return axes[0] if len(axes) == 1 else None


class _Conventions:
    """The orders of axes that the file's other tensors show, for those that are square."""

    def __init__(self, shapes: Shapes, weights: Sequence[str], routers: Sequence[str]) -> None:
        # Some models share GPT-2's names but not its order. These two layers always widen.
        widening = [shapes[name] for name in weights if re.search(r"c_(attn|fc)\.weight$", name)]
        self.gpt2_order = any(len(shape) == 2 and shape[1] > shape[0] for shape in widening)
        axes = {name: _axis_by_bias(name, shapes) for name in weights if not _GPT2.search(name)}
        at_the_end = sum(axis == len(shapes[name]) - 1 for name, axis in axes.items())
        self.outputs_last = at_the_end > list(axes.values()).count(0)
        # A router is as wide as each expert's input, and as the output of its down projection.
        widths = {shapes[name][1] for name in routers}
        self.experts_inputs_first = False
        for name in (name for name in weights if _is_fused_experts(name, shapes[name])):
            _, first, last = shapes[name]
            wide, other = (last, first) if re.search(r"down|output|w2", name) else (first, last)
            self.experts_inputs_first |= wide in widths and other not in widths


def _layer(
    name: str, shapes: Shapes, role: str, given: int | None, conventions: _Conventions
) -> Layer:
    shape = shapes[name]
    last = len(shape) - 1
    if last < 1:
        return Layer(name, shape, (), tuple(range(len(shape))), "one scale")
    if given is not None and not -len(shape) <= given <= last:
        raise InputError(f"--output-axis {given}: {name} has only the axes 0 to {last}")
    if _is_fused_experts(name, shape) and given not in (0, -3):
        outputs_last = conventions.experts_inputs_first or _KERAS.search(name)
        axis = given % 3 if given else 2 if outputs_last else 1
        return Layer(name, shape, (0, axis), (3 - axis,), "given" if given else "fused experts")
    if given is not None:
        axis, evidence = given % len(shape), "given"
    elif role == "embedding":
        axis, evidence = 0, "embedding"
    elif _KERAS.search(name):
        return Layer(name, shape, *_keras_axes(name, shapes), "Keras names")
    elif _GPT2.search(name) and conventions.gpt2_order:
        axis, evidence = last, "GPT-2 names"
    elif (found := _axis_by_bias(name, shapes)) is not None:
        axis, evidence = found, "bias length"
    elif conventions.outputs_last and (last == 1 or not name.endswith("weight")):
        axis, evidence = last, "other layers"
    else:
        axis, evidence = 0, "PyTorch names" if "weight" in name else "assumed"
    # Channels stand side by side, at the front or at the back.
    beside = last - 1 if axis == last else {0: 1, 1: 0}.get(axis, axis + 1)
    return Layer(name, shape, (axis,), (beside,), evidence)


def _keras_axes(name: str, shapes: Shapes) -> tuple[Shape, Shape]:
    """The output axes and the input axes."""
    last, lower = len(shapes[name]) - 1, name.lower()
    separable = "separable" in lower and lower.endswith("/vars/0")
    if last > 1 and ("depthwise" in lower or separable):
        return (last - 1, last), ()
    if last > 1 and "transpose" in lower:
        return (last - 1,), (last,)
    if last == 2 and re.search(r"(query|key|value)(_dense)?[/.]", lower):
        return (1, 2), (0,)
    if last == 2 and "attention" in lower:
        return (2,), (0, 1)
    return (last,), (last - 1,)
