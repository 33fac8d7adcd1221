"""Raise an ONNX model's opset in place, so that it computes what it did."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from onnx import GraphProto, ModelProto, NodeProto, helper, inliner, numpy_helper, version_converter

from drcli.errors import InputError

STANDARD = ("", "ai.onnx")
_LARGEST_COPIED = 256  # entries of a constant that the converter may need to read


def attributes(node: NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def subgraphs_of(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def graphs_in(graph: GraphProto) -> Iterator[GraphProto]:
    """Inner ones first, and `graph` last."""
    for node in graph.node:
        for subgraph in subgraphs_of(node):
            yield from graphs_in(subgraph)
    yield graph


def remove(items: Any, is_unwanted: Callable[..., object]) -> None:
    """Remove items from a repeated field, without copying the rest."""
    for place in reversed(range(len(items))):
        if is_unwanted(items[place]):
            del items[place]


def inline_functions(model: ModelProto) -> None:
    """Local functions would hide the uses of weights, and keep an opset of their own."""
    if model.functions:
        try:
            model.CopyFrom(inliner.inline_local_functions(model, convert_version=True))
        except Exception as error:
            cure = "export it without local functions"
            raise InputError(f"its functions cannot be inlined ({_cause(error)}); {cure}") from None


def raise_to(model: ModelProto, version: int) -> bool:
    """Raise the model's opset to `version`. Returns whether it was lower."""
    graph = model.graph
    imports = [entry for entry in model.opset_import if entry.domain in STANDARD]
    old = max((entry.version for entry in imports), default=version)
    if old >= version:
        return False
    try:
        _refuse_mistranslated(model, old, version)
        converted = version_converter.convert_version(_without_weights(model), version).graph
    except Exception as error:  # its C++ exceptions share no narrower class
        raise InputError(
            f"its opset cannot be raised from {old} to {version} ({_cause(error)}); "
            f"export it with opset {version}"
        ) from None
    names = {tensor.name for tensor in graph.initializer}
    graph.initializer.extend(tensor for tensor in converted.initializer if tensor.name not in names)
    del graph.node[:]
    graph.node.extend(converted.node)
    if model.ir_version < 4:  # which listed constants as inputs; later, that makes them variables
        remove(graph.input, lambda item: item.name in names)
    for entry in imports:
        entry.version = version
    model.ir_version = max(model.ir_version, helper.find_min_ir_version_for(imports))
    return True


def _cause(error: Exception) -> str:
    return " ".join(str(error).rpartition("failed: ")[2].split())[:200]


def _refuse_mistranslated(model: ModelProto, old: int, version: int) -> None:
    """The converter accepts these, but they would compute something else."""
    nodes = [node for graph in graphs_in(model.graph) for node in graph.node]
    constants = {n.output[0]: attributes(n).get("value") for n in nodes if n.op_type == "Constant"}
    constants |= {tensor.name: tensor for tensor in model.graph.initializer}
    for node in (node for node in nodes if node.domain in STANDARD):
        if node.op_type == "GroupNormalization" and version >= 21:
            raise ValueError("GroupNormalization has changed")
        if node.op_type == "Resize" and old == 10 and attributes(node).get("mode") != b"linear":
            scales = constants.get(node.input[1])
            if scales is None or numpy_helper.to_array(scales).min() < 1:
                raise ValueError("a Resize that may shrink has changed")


def _without_weights(model: ModelProto) -> ModelProto:
    """Large constants become inputs: the converter copies a model, and only up to 2 GiB."""
    graph = model.graph
    inputs, small = {item.name: item for item in graph.input}, []
    for tensor in graph.initializer:
        if math.prod(tensor.dims) <= _LARGEST_COPIED:
            small.append(tensor)
        else:
            typed = helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            inputs[tensor.name] = typed
    outline = helper.make_graph(graph.node, "outline", list(inputs.values()), graph.output, small)
    outline.value_info.extend(graph.value_info)
    return helper.make_model(outline, opset_imports=model.opset_import, ir_version=model.ir_version)
