"""Cutting an ONNX graph down to one output, and in two where its dropout begins."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import onnx
import torch
from onnx import ModelProto, NodeProto, ValueInfoProto, helper, numpy_helper

from bnn_perception.model.adopted_manifest import DropoutSite
from bnn_perception.model.onnx_network import SAMPLED, SHARED
from bnn_perception.model.sessions import new_session

_DEFAULT_RATE = 0.5
_QUANTISERS = {"QuantizeLinear": slice(1, 3), "QLinearConv": slice(6, 8), "QLinearMatMul": slice(6, 8)}
"""Which of each one's inputs are the step and the zero of its output."""
_MOVERS = {"Identity", "Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Slice", "Resize", "DepthToSpace"}
_RANDOM = {"RandomUniform", "RandomUniformLike", "RandomNormal", "RandomNormalLike", "Bernoulli", "Multinomial"}


def true_inputs(model: ModelProto) -> list[ValueInfoProto]:
    """Older exporters list the weights as inputs too."""
    weights = {tensor.name for tensor in model.graph.initializer}
    return [entry for entry in model.graph.input if entry.name not in weights]


def part(model: ModelProto, inputs: Sequence[ValueInfoProto], outputs: Sequence[str]) -> ModelProto:
    """Give the graph that computes `outputs`, with only the inputs, nodes and weights that they need."""
    needed, given, nodes = set(outputs), {entry.name for entry in inputs}, []
    for node in reversed(model.graph.node):
        if needed.intersection(node.output) - given:
            nodes.append(node)
            needed.update(_reads(node))
    graph = helper.make_graph(
        nodes[::-1],
        model.graph.name or "network",
        [entry for entry in inputs if entry.name in needed],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [tensor for tensor in model.graph.initializer if tensor.name in needed],
    )
    return helper.make_model(
        graph, ir_version=max(4, model.ir_version), opset_imports=model.opset_import, functions=model.functions
    )


def dequantised(model: ModelProto, output: str) -> str:
    """Give the name of `output` as real numbers. If the graph ends by quantising it, this adds a node to undo that."""
    makers = {name: node for node in model.graph.node for name in node.output}
    node = makers.get(output)
    while node and node.op_type in _MOVERS:
        node = makers.get(node.input[0])
    if node is None or node.op_type not in _QUANTISERS:
        return output
    undoing = helper.make_node("DequantizeLinear", [output, *node.input[_QUANTISERS[node.op_type]]], [f"{output}.real"])
    if output in node.output:  # The step may then differ along an axis.
        undoing.attribute.extend(attribute for attribute in node.attribute if attribute.name == "axis")
    model.graph.node.append(undoing)
    return str(undoing.output[0])


def output_shape(model: ModelProto, example: dict[str, Any]) -> list[int]:
    """Infer the shape of a `part`'s one output without running it. A length that cannot be inferred is 0."""
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
        for name, value in example.items()
    ]
    inferred = onnx.shape_inference.infer_shapes(part(model, inputs, [model.graph.output[0].name]), data_prop=True)
    return [side.dim_value for side in inferred.graph.output[0].type.tensor_type.shape.dim]


def dropout_rates(model: ModelProto) -> dict[str, float]:
    """Give the rate of each Dropout node, by the name of its output."""
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    constants |= {node.output[0]: node.attribute[0].t for node in model.graph.node if node.op_type == "Constant"}
    rates = {}
    for node in (node for node in model.graph.node if node.op_type == "Dropout"):
        rate = next((attribute.f for attribute in node.attribute if attribute.name == "ratio"), _DEFAULT_RATE)
        if len(node.input) > 1 and node.input[1]:
            rate = numpy_helper.to_array(constants[node.input[1]]).item() if node.input[1] in constants else 0
        rates[node.output[0]] = rate
    return rates


def with_mask_inputs(model: ModelProto, example: dict[str, Any], *, sample: bool) -> list[DropoutSite]:
    """Turn each Dropout node, in place, into a product with a new input. Without `sample`, switch it off."""
    if not (rates := dropout_rates(model)):
        return []
    values = dict(zip(rates, _values(model, list(rates), example), strict=True))
    sites = []
    for node in (node for node in model.graph.node if node.op_type == "Dropout"):
        source, name = node.input[0], node.output[0]
        if sample and 0 < rates[name] < 1 and values[name].dtype == "float32":
            sites.append(site := DropoutSite(name=f"{name}.mask", shape=list(values[name].shape), rate=rates[name]))
            model.graph.input.append(helper.make_tensor_value_info(site.name, onnx.TensorProto.FLOAT, site.shape))
            node.CopyFrom(helper.make_node("Mul", [source, site.name], [name]))
        else:
            node.CopyFrom(helper.make_node("Identity", [source], [name]))
    return sites


def split_at_dropout(
    model: ModelProto, output: str, sites: Sequence[DropoutSite], example: dict[str, Any]
) -> tuple[dict[str, bytes], list[DropoutSite]]:
    """Give the bundle's graphs, and those of the sites that reach this output."""
    model = part(model, true_inputs(model), [output])
    masks = [entry for entry in model.graph.input if entry.name not in example]
    if not masks:
        return {SHARED: model.SerializeToString()}, []
    sampled = _downstream(model, {entry.name for entry in masks})
    shared = _downstream(model, example) - sampled
    reads = (name for node in model.graph.node if sampled.intersection(node.output) for name in _reads(node))
    handed = [name for name in dict.fromkeys(reads) if name in shared]
    types = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
        for name, value in zip(handed, _values(model, handed, example), strict=True)
    ]
    graphs = {SHARED: part(model, true_inputs(model), handed), SAMPLED: part(model, [*types, *masks], [output])}
    reaching = [site for site in sites if site.name in sampled]
    return {name: graph.SerializeToString() for name, graph in graphs.items()}, reaching


def random_operators(model: ModelProto, output: str) -> list[str]:
    return sorted({node.op_type for node in part(model, true_inputs(model), [output]).graph.node} & _RANDOM)


def _values(model: ModelProto, names: list[str], example: dict[str, Any]) -> list[Any]:
    session = new_session(part(model, true_inputs(model), names).SerializeToString())
    return [
        each.numpy() for each in session({name: torch.from_numpy(value) for name, value in example.items()}).values()
    ]


def _downstream(model: ModelProto, names: Collection[str]) -> set[str]:
    reached = set(names)
    for node in model.graph.node:
        if reached.intersection(_reads(node)):
            reached.update(node.output)
    return reached


def _reads(node: NodeProto) -> Iterator[str]:
    """The branches of If and the bodies of Loop may read tensors from outside."""
    yield from filter(None, node.input)
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _reads(inner)
