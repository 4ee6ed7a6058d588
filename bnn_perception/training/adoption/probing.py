"""Finding out what a network's output means, from its answers on a few familiar frames."""

from collections.abc import Sequence
from typing import NamedTuple

import pydantic
import torch
from torch import Tensor

from bnn_perception.errors import ConfigError, one_line
from bnn_perception.model.adopted_manifest import Holds, NetworkSpec, OutputSpec
from bnn_perception.model.manifest import MAX_CLASSES, SemanticClass, TypedClasses
from bnn_perception.model.onnx_network import OnnxNetwork
from bnn_perception.schema import explain
from bnn_perception.sources.images import Rgb
from bnn_perception.training.adoption.config import AdoptionConfig
from bnn_perception.training.adoption.imported import Imported, network_input

_LEAST_DEVIATION = 1.0
_PER_MARGIN = 1.0
"""The distance term's deviation, for each unit by which the top logit usually leads the next."""
_PER_SPREAD = 8.0
"""Likewise for steering, for each radian by which the angle varies on familiar frames."""
_LEAST_SPREAD = 0.005
_ONE_CLASS = 0.995


class Probed(NamedTuple):
    network: NetworkSpec
    classes: list[SemanticClass]
    deviation: float
    notes: list[str]


def probe(imported: Imported, config: AdoptionConfig, frames: Sequence[Rgb]) -> Probed:
    network = OnnxNetwork(imported.graphs, imported.dropout)
    try:
        outputs = [next(network(network_input(imported.input, rgb))) for rgb in frames]
    except ConfigError:
        raise
    except Exception as error:  # ONNX Runtime's errors have no common base class.
        raise ConfigError(f"The network fails on its input: {one_line(error)}. Check `input`.") from error
    if not all(output.isfinite().all() for output in outputs):
        raise ConfigError(f"{imported.output} is not finite on a familiar frame. Check input.scale, mean and std.")
    known = {"input": imported.input, "dropout": imported.dropout}
    if angles := config.steering or imported.stated.angles:
        values = torch.stack([output.flatten() for output in outputs])
        output = OutputSpec(
            name=imported.output, holds=_holds(values, config.output.holds) if angles.bins else "logits"
        )
        spread = float(angles.in_radians(output.logits(values)[None])[0, 0].std(correction=0))
        is_silent = values.shape[1] == 1 and not angles.noise_variance
        notes = ["With no steering.noise_variance, the interval leaves out all noise, and is too narrow."] * is_silent
        spec = NetworkSpec(**known, output=output, angles=angles)
        return Probed(spec, [], config.deviation or _PER_SPREAD * max(spread, _LEAST_SPREAD), notes)

    named = config.classes or imported.stated.classes
    output = _segmentation_output(outputs, imported.output, config, len(named))
    top = [output.class_logits(each).topk(2, dim=1) for each in outputs]
    classes = _classes(named, output.class_logits(outputs[0]).shape[1], config.drivable)
    margin = float(torch.cat([(each.values[:, 0] - each.values[:, 1]).flatten() for each in top]).median())
    counts = torch.cat([each.indices[:, 0].flatten() for each in top]).bincount()
    notes = []
    if counts.max() > _ONE_CLASS * counts.sum():
        notes.append(f"The network calls nearly every familiar pixel {classes[counts.argmax()].name}. Check `input`.")
    if not any(entry.drivable for entry in classes):
        notes.append("No class is drivable, so fusion and planning cannot use this bundle. Name one under `drivable`.")
    deviation = config.deviation or min(100, max(_LEAST_DEVIATION, round(_PER_MARGIN * margin, 2)))
    return Probed(NetworkSpec(**known, output=output), classes, deviation, notes)


def _segmentation_output(outputs: list[Tensor], name: str, config: AdoptionConfig, classes: int) -> OutputSpec:
    shape = list(outputs[0].shape)
    if len(shape) not in (3, 4) or shape[0] != 1 or sorted(shape)[-2] < 2:
        raise ConfigError(
            f"{name} is {shape}, which is no map of 1 x classes x height x width. Choose another `output`, or, if the "
            "network steers, describe its angle under `steering`."
        )
    if all(torch.equal(output, output.round()) for output in outputs) and config.output.holds is None:
        raise ConfigError(f"{name} holds labels, which say nothing of doubt. Export the logits before the argmax.")
    fitting = [axis for axis in (1, -1) if shape[axis] == classes or (shape[axis], classes) == (1, 2)]
    axis = -1 if len(shape) == 4 and (fitting == [-1] or (len(fitting) != 1 and shape[-1] < min(shape[1:3]))) else 1
    layout = config.output.layout or ("nchw" if axis == 1 else "nhwc")
    values = torch.cat(outputs)
    values = values[:, None] if len(shape) == 3 else values.movedim(1 if layout == "nchw" else -1, 1)
    return OutputSpec(name=name, holds=_holds(values, config.output.holds), layout=layout)


def _holds(values: Tensor, stated: Holds | None) -> Holds:
    """`values` has its channels on the second axis."""
    is_share, is_single = bool(values.min() >= 0 and values.max() <= 1 + 1e-3), values.shape[1] == 1
    if stated == "sigmoid" and is_single and not is_share:
        return "logits"  # The sigmoid is left to the caller, as it is in most training code.
    if stated not in (None, "logits") and not is_share:
        raise ConfigError(f"output.holds is {stated}, but it goes from {values.min():.3g} to {values.max():.3g}.")
    sums_to_one = not is_single and bool((values.sum(dim=1) - 1).abs().max() < 0.01)
    if stated == "logits" or not is_share:
        return "logits"
    return "probabilities" if sums_to_one or (stated == "probabilities" and not is_single) else "sigmoid"


def _classes(named: Sequence[object], count: int, drivable: Sequence[str]) -> list[SemanticClass]:
    if count > MAX_CLASSES:
        raise ConfigError(f"The network has {count} classes, and the limit is {MAX_CLASSES}.")
    if named and len(named) != count:
        raise ConfigError(f"The network gives {count} classes, but `classes` lists {len(named)}.")
    try:
        classes = pydantic.TypeAdapter(TypedClasses).validate_python(
            list(named) or [f"class {n}" for n in range(count)]
        )
    except pydantic.ValidationError as error:
        raise ConfigError(f"The network's own classes cannot be used: {explain(error)}. Give `classes`.") from error
    names = [entry.name for entry in classes]
    if unknown := [name for name in drivable if name not in names]:
        raise ConfigError(f"`drivable` has {unknown[0]!r}, but the classes are {', '.join(names)}.")
    return [entry.model_copy(update={"drivable": True}) if entry.name in drivable else entry for entry in classes]
