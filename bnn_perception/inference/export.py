"""`bnn export`: the whole predictor as one ONNX graph, from an 8-bit frame to every measure."""

import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor

from bnn_perception.backends.checked import check_agreement
from bnn_perception.backends.interface import Measures
from bnn_perception.backends.plain import TorchBackend
from bnn_perception.backends.tracing import simplified, trace
from bnn_perception.errors import BnnError, ConfigError, one_line
from bnn_perception.inference.perception import Perception
from bnn_perception.inference.tensorrt import unsupported_operators
from bnn_perception.model.adopted import AdoptedModel
from bnn_perception.model.onnx_network import SHARED
from bnn_perception.model.runtime import OPSET, new_session
from bnn_perception.model.stored import StoredModel
from bnn_perception.ood.detector import nearest
from bnn_perception.ood.novelty import NoveltyDetector
from bnn_perception.ood.risk import ERROR_FLOOR, LEAST_DOUBT, ErrorModel, RiskSpec
from bnn_perception.staging import flush_to_disk, new_folder
from bnn_perception.tasks.images import blotches
from bnn_perception.tasks.reduction import reduce_in_one_piece

GRAPH, DESCRIPTION = "model.onnx", "model.json"
_MAPS = ("entropy", "mutual_information", "variation_ratio")
_PLACEHOLDER = "bnn_perception"
"""The domain of the operator that stands for an adopted network until that is copied in."""


def export(perception: Perception, out: Path, *, width: int, height: int) -> list[str]:
    """Write the graph and its description. Returns the operators in it that TensorRT does not support."""
    model = perception.model
    if not isinstance(model, StoredModel):
        raise ConfigError(f"{model.description.name} is a network of your own. Make a bundle of it with `bnn adopt`.")
    if isinstance(model, AdoptedModel) and model.bundle.manifest.network.dropout:
        raise ConfigError("The network's own dropout cannot be folded in. Adopt it with `sample_dropout: false`.")
    backend = TorchBackend(model, reduce=reduce_in_one_piece)
    backend.resample(perception.seed, perception.samples)
    frame, other = (blotches(height, width, seed).permute(0, 2, 3, 1).contiguous() for seed in range(2))
    with new_folder(out) as folder:
        expected = backend(other)
        try:
            graph = _graph(perception, backend, frame)
            session = new_session(graph)
            names = [entry.name for entry in session.get_outputs()]
            found = dict(zip(names, map(torch.from_numpy, session.run(None, {"image": other.numpy()})), strict=True))
            check_agreement(_as_measures(found), expected)
        except Exception as error:  # The exporter and the runtime raise errors of many kinds.
            cause = str(error) if isinstance(error, BnnError) else one_line(error)
            raise ConfigError(f"{model.description.name} cannot be exported: {cause}.") from error
        (folder / GRAPH).write_bytes(graph)
        description = json.dumps(_description(perception, frame, found), indent=2)
        (folder / DESCRIPTION).write_text(description + "\n", encoding="utf-8")
        flush_to_disk(folder)
    return unsupported_operators(onnx.load_from_string(graph))


def _graph(perception: Perception, backend: TorchBackend, frame: Tensor) -> bytes:
    def outputs() -> dict[str, Tensor]:
        # Tracing makes this a cast to float32, since TensorRT takes 8-bit values only as a graph's input.
        return dict(_outputs(backend.measure(frame.to(torch.uint8)), perception))

    if not isinstance(model := perception.model, AdoptedModel):
        return simplified(trace(outputs, {"image": frame}))
    network = model.network
    example = next(network(model.bundle.manifest.network.input.normalised(_framed(model, frame))))

    class Placeholder(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, pixels: Tensor) -> Tensor:
            return example.clone()

        @staticmethod
        def symbolic(graph: Any, pixels: Any) -> Any:
            typed = pixels.type().with_dtype(torch.float32).with_sizes(list(example.shape))
            return graph.op(f"{_PLACEHOLDER}::Network", pixels).setType(typed)

    model.network = _StandIn(Placeholder.apply)  # type: ignore[assignment]
    try:
        whole = onnx.load_from_string(trace(outputs, {"image": frame}))
    finally:
        model.network = network
    return simplified(_with_network(whole, onnx.load_from_string(model.bundle.graphs[SHARED])).SerializeToString())


def _framed(model: AdoptedModel, frame: Tensor) -> Tensor:
    return model.bundle.manifest.network.input.framed(frame.permute(0, 3, 1, 2))


class _StandIn:
    def __init__(self, run: Any) -> None:
        self._run = run

    def __call__(self, pixels: Tensor, drawn: object) -> Iterator[Tensor]:
        yield self._run(pixels)


def _with_network(whole: onnx.ModelProto, network: onnx.ModelProto) -> onnx.ModelProto:
    """Copy the adopted network's graph into the place of its placeholder."""
    if next(entry.version for entry in network.opset_import if entry.domain in ("", "ai.onnx")) != OPSET:
        network = onnx.version_converter.convert_version(network, OPSET)
    inner, nodes = onnx.compose.add_prefix(network, "network/").graph, []
    for node in whole.graph.node:
        if node.domain != _PLACEHOLDER:
            nodes.append(node)
            continue
        (given,), (result,) = inner.input, inner.output
        nodes += [
            onnx.helper.make_node("Cast", node.input, [given.name], to=given.type.tensor_type.elem_type),
            *inner.node,
        ]
        nodes.append(onnx.helper.make_node("Cast", [result.name], node.output, to=onnx.TensorProto.FLOAT))
    weights = [*whole.graph.initializer, *inner.initializer]
    graph = onnx.helper.make_graph(nodes, "predictor", whole.graph.input, whole.graph.output, weights)
    return onnx.helper.make_model(
        graph, ir_version=whole.ir_version, opset_imports=[onnx.helper.make_opsetid("", OPSET)]
    )


def _outputs(measures: Measures, perception: Perception) -> Iterator[tuple[str, Tensor]]:
    """This is `Perception`'s own last step, in torch. A test holds the two equal."""
    manifest, detector = perception.manifest, perception.model.detector
    assert measures.novelty is not None
    assert isinstance(detector, NoveltyDetector)
    counted = torch.from_numpy(perception.ignore.counted(tuple(measures.novelty.shape[1:])).astype(np.float32))[None]
    score, calibration = _mean(measures.novelty, counted), detector.reference.calibration
    p = (1 + (calibration >= score[:, None]).float().sum(dim=1)) / (len(calibration) + 1)
    is_novel = p < detector.spec.least_p_value
    if measures.maps is not None and measures.labels is not None:
        yield "labels", measures.labels.to(torch.int32)
        yield "probabilities", measures.maps[:, :-3]
        for name, place in zip(_MAPS, range(-3, 0), strict=True):
            yield name, measures.maps[:, place]
            yield f"mean_{name}", _mean(measures.maps[:, place], counted)
        has_no_bound = is_novel
        if detector.spec.labelled and measures.labelled_novelty is not None:
            has_no_bound = is_novel | (_mean(measures.labelled_novelty, counted) > detector.spec.labelled.limit)
        yield from _risk(measures, manifest.valid_risk, manifest.drivable, counted, has_no_bound)
    if measures.steering is not None:
        means, noise = measures.steering[:, 0], measures.steering[:, 1]
        yield "steering_mean", means.mean(dim=1)
        yield "steering_aleatoric_variance", noise.mean(dim=1)
        yield "steering_epistemic_variance", (means - means.mean(dim=1, keepdim=True)).square().mean(dim=1)
        yield from (("steering_samples", means), ("steering_sample_variances", noise))
    yield from (("novelty", measures.novelty), ("ood_score", score), ("ood_p_value", p))
    yield "ood_flagged", is_novel.to(torch.int32)


def _risk(
    measures: Measures, spec: RiskSpec, drivable: Sequence[bool], counted: Tensor, has_no_bound: Tensor
) -> Iterator[tuple[str, Tensor]]:
    assert measures.maps is not None
    assert measures.labels is not None
    if (probabilities := measures.opinion) is None:
        top, classes = (probabilities := measures.maps[:, :-3]).max(dim=1)
    else:
        seen = (probabilities.sum(dim=1) > 0.5).float()
        probabilities, counted = probabilities + (1 - seen[:, None]) / len(drivable), counted * seen
        places = np.arange(math.prod(camera := measures.labels.shape[1:])).reshape(camera)
        classes = measures.labels.flatten(1)[:, torch.from_numpy(nearest(places, tuple(seen.shape[1:])))].long()
        top = probabilities.gather(1, classes[:, None])[:, 0]

    def chances(model: ErrorModel, confidence: Tensor) -> Tensor:
        doubt = (1 - confidence).clamp(LEAST_DOUBT, 1 - LEAST_DOUBT)
        offsets = torch.tensor(model.offsets)[classes] if len(model.offsets) > 1 else model.offsets[0]
        return torch.sigmoid(model.slope * (doubt / (1 - doubt)).log() + offsets)

    def bound(model: ErrorModel, expected: Tensor) -> Tensor:
        stated = model.bound * (expected + ERROR_FLOOR) - ERROR_FLOOR if model.bound else expected + 1
        return (stated.maximum(expected) + has_no_bound.float()).clamp(0, 1)

    yield "error_probability", (wrong := chances(spec.frame, top))
    yield "expected_error", (expected := _mean(wrong, counted))
    yield "error_bound", bound(spec.frame, expected)
    if any(drivable):
        flags = torch.tensor(drivable).float()
        wrong = chances(spec.drivable, (probabilities * flags[:, None, None]).sum(dim=1))
        yield "drivable_expected_error", (on_road := _mean(wrong, counted * flags[classes]))
        yield "drivable_error_bound", bound(spec.drivable, on_road)
    if spec.limit is not None:
        yield "risk_flagged", (expected > spec.limit).to(torch.int32)


def _mean(values: Tensor, counted: Tensor) -> Tensor:
    return (values * counted).sum(dim=(1, 2)) / counted.sum(dim=(1, 2)).clamp_min(1)


def _as_measures(found: dict[str, Tensor]) -> Measures:
    maps = steering = None
    if "labels" in found:
        maps = torch.cat([found["probabilities"], torch.stack([found[name] for name in _MAPS], dim=1)], dim=1)
    if "steering_samples" in found:
        steering = torch.stack([found["steering_samples"], found["steering_sample_variances"]], dim=1)
    return Measures(found["novelty"], maps, found.get("labels"), steering)


def _description(perception: Perception, frame: Tensor, outputs: dict[str, Tensor]) -> dict[str, Any]:
    def described(tensor: Tensor) -> dict[str, Any]:
        return {"type": str(tensor.dtype).removeprefix("torch."), "shape": list(tensor.shape)}

    manifest = perception.manifest
    assert manifest.novelty
    return manifest.model_dump(mode="json", include={"name", "licence", "trained_on"}) | {
        "sha256": perception.model.fingerprint,
        "samples": perception.samples,
        "seed": perception.seed,
        "classes": [entry.model_dump() for entry in manifest.segmentation.classes] if manifest.segmentation else [],
        "obstacle_threshold": manifest.novelty.obstacle_threshold,
        "inputs": {"image": described(frame)},
        "outputs": {name: described(tensor) for name, tensor in outputs.items()},
    }
