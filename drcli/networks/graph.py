"""Find the weights of an ONNX graph, and store them as integers behind DequantizeLinear."""

from collections import ChainMap
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from drcli.arrays import Array
from drcli.binding.networks import Quantized
from drcli.errors import InputError
from drcli.networks import opsets
from drcli.networks.layers import ChosenLayers, Layer, Patterns, pick

_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE)
_AXIS_OPSET = 13  # from which DequantizeLinear takes a scale for each output
_BLOCK_OPSET = 21  # from which it takes groups and int4


@dataclass
class _Constant:
    key: str  # its name, numbered if several subgraphs use that name
    name: str
    tensor: TensorProto
    graph: GraphProto
    layer: Layer | None = None  # as its first use sees it
    roles: set[str] = field(default_factory=set)
    nodes: list[NodeProto] = field(default_factory=list)  # that will take its place


# For each name that stands for a constant: that, and the order of its axes after any Transpose.
_Scope = ChainMap[str, tuple[_Constant, Sequence[int]]]


class Graph:
    """The weights of a model, which is changed in place: `choose`, `store` each, and `finish`."""

    def __init__(self, model: ModelProto, bits: int, group_size: int | None) -> None:
        self._model, self._bits, self._group_size = model, bits, group_size
        opsets.inline_functions(model)
        self._scan_model()
        stacked = (c for c in self._constants.values() if c.layer and len(c.layer.output_axes) > 1)
        in_blocks = group_size or any(not _is_split(constant) for constant in stacked)
        if opsets.raise_to(model, _BLOCK_OPSET if bits <= 4 or in_blocks else _AXIS_OPSET):
            self._scan_model()

    def choose(self, include: Patterns, exclude: Patterns) -> ChosenLayers:
        # A weight that has other uses too is left alone: those must compute what they did, and a
        # second copy would save nothing.
        layers = {key: c.layer for key, c in self._constants.items() if c.layer}
        uses = {key: self._constants[key].roles for key in layers}
        roles = {key: min(own) if len(own) == 1 else "shared tensor" for key, own in uses.items()}
        if not include and not any("weight" in own for own in uses.values()):
            raise InputError(
                "no Conv, ConvTranspose, Gemm or MatMul has float weights; "
                "use the model as it was exported, before any quantising"
            )
        chosen = {key: layers[key] for key in pick(roles, include, exclude)}
        return ChosenLayers(chosen, {key: role for key, role in roles.items() if key not in chosen})

    def load(self, layer: Layer) -> Array:
        try:
            return numpy_helper.to_array(self._constants[layer.name].tensor).reshape(layer.shape)
        except ValueError as error:
            raise InputError(f"{layer.name} is damaged ({error}); export it again") from None

    def store(self, layer: Layer, result: Quantized) -> None:
        constant = self._constants[layer.name]
        nodes, tensor = constant.nodes, constant.tensor

        def add_tensor(suffix: str, part: TensorProto) -> str:
            part.name = self._new_name(f"{constant.name}_{suffix}")
            constant.graph.initializer.append(part)
            return str(part.name)

        def add_node(operator: str, *operands: str, **settings: Any) -> None:
            inputs = [*nodes[-1].output, *operands] if nodes else operands
            output = self._new_name(f"{constant.name}_{operator}")
            nodes.append(helper.make_node(operator, inputs, [output], **settings))

        (codes, scales, zero_points), settings = self._arranged(layer, result, _is_split(constant))
        operands = [add_tensor("codes", _integers(codes, self._bits))]
        operands.append(add_tensor("scale", numpy_helper.from_array(scales)))
        if zero_points.any():
            operands.append(add_tensor("zero_point", _integers(zero_points, self._bits)))
        add_node("DequantizeLinear", *operands, **settings)
        if _is_split(constant):
            groups, inputs, outputs = layer.shape[:3]
            by_output = np.array([groups, outputs, inputs, -1], np.int64)
            add_node("Reshape", add_tensor("by_output", numpy_helper.from_array(by_output)))
            add_node("Transpose", perm=[0, 2, 1, 3])
        # ONNX Runtime fuses DequantizeLinear with a MatMul that rounds its input to 8 bits too.
        # That loses more than groups of 8-bit weights gain, and a Reshape between them prevents it.
        is_fine = self._bits == 8 and self._group_size and layer.kind == "linear"
        if _is_split(constant) or is_fine:
            add_node(
                "Reshape",
                add_tensor("shape", numpy_helper.from_array(np.array(tensor.dims, np.int64))),
            )
        if tensor.data_type != TensorProto.FLOAT:  # scales stay float32, where none underflows
            add_node("Cast", to=tensor.data_type)
        nodes[-1].output[0] = constant.name

    def finish(self) -> None:
        for graph in opsets.graphs_in(self._model.graph):
            stored = [c for c in self._constants.values() if c.graph is graph and c.nodes]
            names = {constant.name for constant in stored}
            for items in (graph.initializer, graph.input):
                opsets.remove(items, lambda item, names=names: item.name in names)
            opsets.remove(graph.node, lambda node, names=names: names.intersection(node.output))
            for place, node in enumerate(node for c in stored for node in c.nodes):
                graph.node.insert(place, node)

    def _arranged(
        self, layer: Layer, result: Quantized, is_split: bool
    ) -> tuple[list[Array], dict[str, int]]:
        """The codes, scales and zero points as DequantizeLinear wants them, and its attributes."""
        codes, levels = result.codes, [result.scales, result.zero_points]
        outputs, inputs, _ = layer.filters_shape
        output_axes, input_axis = layer.output_axes, layer.input_axes[0]
        if is_split:
            codes, output_axes, input_axis = layer.to_filters(codes), (0,), 1
            levels = [part.swapaxes(1, 2).reshape(outputs, part.shape[1], -1) for part in levels]
        if len(output_axes) == 1 and result.scales.size == outputs:
            return [codes, *(part.ravel() for part in levels)], {"axis": output_axes[0]}
        block_size = min(self._group_size or inputs, inputs)
        return [codes, *levels], {"axis": input_axis, "block_size": block_size}

    def _scan_model(self) -> None:
        self._constants: dict[str, _Constant] = {}
        self._names: set[str] = set()
        self._scan(self._model.graph, ChainMap())

    def _scan(self, graph: GraphProto, scope: _Scope) -> None:
        def define(name: str, tensor: TensorProto) -> None:
            if tensor.data_type in _FLOATS and len(tensor.dims) > 1 and min(tensor.dims) > 0:
                key = f"{name}#{len(self._constants)}" if name in self._constants else name
                self._constants[key] = constant = _Constant(key, name, tensor, graph)
                scope[name] = constant, range(len(tensor.dims))

        self._names.update(item.name for item in (*graph.input, *graph.initializer))
        for tensor in graph.initializer:
            define(tensor.name, tensor)
        for node in graph.node:
            self._names.update(node.output)
            operator = node.op_type if node.domain in opsets.STANDARD else None
            if operator == "Constant" and "value" in opsets.attributes(node):
                define(node.output[0], opsets.attributes(node)["value"])
            for place, name in enumerate(node.input):
                if name not in scope:
                    continue
                constant, axes = scope[name]
                if operator in ("Identity", "Transpose"):
                    order = opsets.attributes(node).get("perm", range(len(axes))[::-1])
                    moved = axes if operator == "Identity" else [axes[axis] for axis in order]
                    scope[node.output[0]] = constant, moved
                    continue
                layer = _layer(constant, axes, node, place) if operator else None
                role = "embedding" if operator == "Gather" else "weight"
                constant.roles.add(role if layer else "other")
                constant.layer = constant.layer or layer
            for subgraph in opsets.subgraphs_of(node):
                self._scan(subgraph, scope.new_child())
        for output in graph.output:
            if output.name in scope:
                scope[output.name][0].roles.add("other")

    def _new_name(self, name: str) -> str:
        while name in self._names:
            name += "_"
        self._names.add(name)
        return name


def _layer(constant: _Constant, axes: Sequence[int], node: NodeProto, place: int) -> Layer | None:
    """What a node takes the constant for, which is its input number `place`."""
    shape, settings = tuple(constant.tensor.dims), opsets.attributes(node)
    groups = settings.get("group", 1)
    match node.op_type, place:
        case "ConvTranspose", 1 if groups > 1 and axes[0] == 0 and shape[0] % groups == 0:
            # Its first axis is groups × inputs, and its second the outputs of one group.
            shape = (groups, shape[0] // groups, *shape[1:])
            return Layer(constant.key, shape, (0, 2), (1,), node.op_type)
        case "ConvTranspose", 1:
            outputs, inputs = [axes[1]], axes[0]
        case "Conv", 1:
            outputs, inputs = [axes[0]], axes[1]
        case ("Gemm" | "MatMul", 0 | 1) | ("Gather", 0):
            is_transposed = bool(settings.get("transB" if place else "transA"))
            inputs = axes[-2] if bool(place) != is_transposed else axes[-1]
            outputs = sorted(set(axes) - {inputs})
        case _:
            return None
    return Layer(constant.key, shape, tuple(outputs), (inputs,), node.op_type)


def _is_split(constant: _Constant) -> bool:
    """No one axis holds a grouped ConvTranspose's outputs, so it is stored as filters."""
    return bool(constant.layer and len(constant.layer.shape) > len(constant.tensor.dims))


def _integers(codes: Array, bits: int) -> TensorProto:
    content = codes.astype(np.uint8, order="C").ravel()
    if bits <= 4:  # two to a byte, the first in the low half
        pairs = np.pad(content, (0, content.size % 2)).view("<u2")
        content = (pairs & 0x0F | pairs >> 4 & 0xF0).astype(np.uint8)
    data_type = TensorProto.INT4 if bits <= 4 else TensorProto.INT8
    return TensorProto(data_type=data_type, dims=codes.shape, raw_data=content.tobytes())
