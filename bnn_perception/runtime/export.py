"""`bnn export`: the whole predictor as one ONNX graph, from an 8-bit frame to every measure."""

import functools
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import onnx
import torch
from torch import Tensor

from bnn_perception.errors import BnnError, ConfigError, one_line
from bnn_perception.heads.reduction import reduce_whole
from bnn_perception.model.adopted import AdoptedModel
from bnn_perception.model.onnx_network import SHARED
from bnn_perception.model.sessions import OPSET, new_session
from bnn_perception.model.stored import StoredModel
from bnn_perception.runtime.checked import check_agreement
from bnn_perception.runtime.onnx import simplified, trace
from bnn_perception.runtime.perception import Perception
from bnn_perception.staging import flush_to_disk, new_folder
from bnn_perception.uncertainty.tensors import Tensors, dummy_image

GRAPH, DESCRIPTION = "model.onnx", "model.json"
_INTERNAL = ("embedding", "unfamiliar")
_TENSORRT = frozenset(
    """
    Abs Add And ArgMax ArgMin AveragePool BatchNormalization Cast Ceil Clip Concat Constant ConstantOfShape Conv
    ConvTranspose Cos CumSum DepthToSpace Div Einsum Elu Equal Erf Exp Expand Flatten Floor Gather GatherElements
    GatherND Gemm GlobalAveragePool GlobalMaxPool Greater GreaterOrEqual HardSigmoid HardSwish Identity
    InstanceNormalization LayerNormalization LeakyRelu Less LessOrEqual Log LogSoftmax MatMul Max MaxPool Mean Min Mul
    Neg Not Or Pad Pow PRelu Range Reciprocal ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum Relu
    Reshape Resize Round ScatterElements ScatterND Selu Shape Sigmoid Sign Sin Slice Softmax Softplus SpaceToDepth
    Split Sqrt Squeeze Sub Sum Tanh Tile TopK Transpose Unsqueeze Where
    """.split()  # noqa: SIM905
)
"""Of the operators in the support table of onnx-tensorrt 8.6, these are the ones that vision networks use."""


def export(perception: Perception, out: Path, *, width: int, height: int) -> list[str]:
    """Write the graph and its description. Returns the operators in it that TensorRT does not support."""
    model = perception.model
    if not isinstance(model, StoredModel):
        raise ConfigError(f"{model.description.name} is a network of your own. Make a bundle of it with `bnn adopt`.")
    if perception.draw.masks:
        raise ConfigError("The network's own dropout cannot be folded in. Adopt it with `sample_dropout: false`.")
    traced, tried = (_inputs(perception, height, width, seed) for seed in range(2))
    with new_folder(out) as folder:
        try:
            graph = trace(lambda: _outputs(perception, traced), traced)
            if isinstance(model, AdoptedModel) and model.bundle.graphs:
                graph = _with_network(graph, model, traced["image"])
            session = new_session(graph := simplified(graph))
            check_agreement(found := session(tried), _outputs(perception, tried))
        except Exception as error:  # The exporter and the runtime raise errors of many kinds.
            cause = str(error) if isinstance(error, BnnError) else one_line(error)
            raise ConfigError(f"{model.description.name} cannot be exported: {cause}.") from error
        (folder / GRAPH).write_bytes(graph)
        description = _description(perception, {name: tried[name] for name in session.inputs}, found)
        (folder / DESCRIPTION).write_text(json.dumps(description, indent=2) + "\n", encoding="utf-8")
        flush_to_disk(folder)
    return unsupported_operators(onnx.load_from_string(graph))


def unsupported_operators(model: onnx.ModelProto) -> list[str]:
    return sorted({node.op_type for node in model.graph.node if node.domain or node.op_type not in _TENSORRT})


def _inputs(perception: Perception, height: int, width: int, seed: int) -> Tensors:
    frame = dummy_image(height, width, seed).permute(0, 2, 3, 1).contiguous()
    said = perception.model.ask(frame, perception.model.any_answer((height, width)), perception.draw)
    return {"image": frame} | dict(zip(["answer"], said, strict=False))


@torch.no_grad()
def _outputs(perception: Perception, inputs: Tensors) -> Tensors:
    predictor, said = perception.predictor, [inputs["answer"]] if "answer" in inputs else []
    predict = functools.partial(predictor.predict, reduce=reduce_whole)
    # Tracing makes this a cast to float32, since TensorRT takes 8-bit values only as a graph's input.
    frame = inputs["image"].to(torch.uint8)
    outputs = predictor(frame, [said], perception.draw.networks, perception.runtime.plain.encode, predict)
    return {name: each.int() if name == "labels" else each for name, each in outputs.items() if name not in _INTERNAL}


def _with_network(predictor: bytes, model: AdoptedModel, frame: Tensor) -> bytes:
    """Put the adopted network and its preprocessing before the predictor, whose `answer` they give."""
    spec, network = model.bundle.manifest.network, onnx.load_from_string(model.bundle.graphs[SHARED])
    if next(entry.version for entry in network.opset_import if entry.domain in ("", "ai.onnx")) != OPSET:
        network = onnx.version_converter.convert_version(network, OPSET)
    framing = onnx.load_from_string(trace(lambda: {"pixels": spec.input.of(frame.to(torch.uint8))}, {"image": frame}))
    first = onnx.compose.add_prefix(framing, "framing/").graph
    second, last = onnx.compose.add_prefix(network, "network/").graph, onnx.load_from_string(predictor)

    def joined(source: onnx.GraphProto, target: onnx.ValueInfoProto) -> Iterable[onnx.NodeProto]:
        kind = target.type.tensor_type.elem_type
        return [*source.node, onnx.helper.make_node("Cast", [source.output[0].name], [target.name], to=kind)]

    image, answer = last.graph.input
    given = onnx.helper.make_node("Identity", [image.name], [first.input[0].name])
    nodes = [given, *joined(first, second.input[0]), *joined(second, answer), *last.graph.node]
    weights = [*first.initializer, *second.initializer, *last.graph.initializer]
    graph = onnx.helper.make_graph(nodes, "predictor", [image], last.graph.output, weights)
    whole = onnx.helper.make_model(graph, ir_version=last.ir_version, opset_imports=last.opset_import)
    return bytes(whole.SerializeToString())


def _description(perception: Perception, inputs: Tensors, outputs: Tensors) -> dict[str, Any]:
    def described(tensors: Tensors) -> dict[str, Any]:
        return {
            name: {"type": str(tensor.dtype).removeprefix("torch."), "shape": list(tensor.shape)}
            for name, tensor in tensors.items()
        }

    manifest = perception.manifest
    assert manifest.novelty
    return manifest.model_dump(mode="json", include={"name", "licence", "trained_on"}) | {
        "sha256": perception.model.fingerprint,
        "samples": perception.samples,
        "seed": perception.seed,
        "classes": [entry.model_dump() for entry in manifest.classes],
        "obstacle_threshold": manifest.novelty.obstacle_threshold,
        "inputs": described(inputs),
        "outputs": described(outputs),
    }
