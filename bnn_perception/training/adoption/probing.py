"""Finding out what a network's output means, from its answers on a few familiar frames."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pydantic
import torch
from torch import Tensor

from bnn_perception.classes import SemanticClass, TypedClasses
from bnn_perception.errors import ConfigError, one_line
from bnn_perception.model.adopted_manifest import Holds, ListeningSpec, NetworkSpec, OutputSpec, StoredAngles
from bnn_perception.model.angles import AngleOutput
from bnn_perception.model.manifest import AngleSpec, DistanceTermChoice, MaskSpec
from bnn_perception.model.onnx_network import OnnxNetwork
from bnn_perception.schema import Schema, explain
from bnn_perception.sources.images import Rgb
from bnn_perception.training.adoption.config import AdoptionConfig
from bnn_perception.training.adoption.imported import Imported, network_input
from bnn_perception.training.adoption.outputs import DETECTORS, check_is_map, check_is_soft
from bnn_perception.training.adoption.plausibility import check_angles, check_mask

_PER_SPREAD = 8.0
"""The distance term's deviation, for each radian by which the angle varies on familiar frames."""
_LEAST_SPREAD = 0.005
_ONE_CLASS = 0.995
_MOST_NOISE = 0.5
"""In radians at the wheels. A number that would mean a larger deviation is no log variance."""
_MOST_VALUES = 1 << 22
"""A larger map is thinned, so that those of all the frames fit in memory."""


class Probed(NamedTuple):
    network: NetworkSpec
    task: dict[str, Schema]
    """Its part of the manifest."""
    classes: list[SemanticClass]
    deviation: float
    notes: list[str]
    listening: ListeningSpec | None = None


def probe(imported: Imported, config: AdoptionConfig, frames: Sequence[Rgb]) -> Probed:
    network = OnnxNetwork(imported.graphs, imported.dropout)
    outputs = _outputs(network, imported, frames)
    if angles := config.steering or imported.stated.angles:
        probed = probe_steering(torch.stack([output.flatten() for output in outputs]), angles, imported, config)
        if config.check_mask:
            check_angles(network, probed.network, frames)
        return probed

    named = config.classes or imported.stated.classes
    output, values = _segmentation_output(outputs, imported, config, len(named))
    logits = output.model_copy(update={"layout": "nchw"}).class_logits(values)
    classes = named_classes(named, logits.shape[1], config.drivable)
    spec = NetworkSpec(input=imported.input, dropout=imported.dropout, output=output)
    if config.check_mask:
        check_mask(network, spec, frames)
    counts, notes = logits.argmax(dim=1).flatten().bincount(), []
    if counts.max() > _ONE_CLASS * counts.sum():
        notes.append(f"The network calls nearly every familiar pixel {classes[counts.argmax()].name}. Check `input`.")
    if not any(entry.drivable for entry in classes):
        notes.append("No class is drivable, so fusion and planning cannot use this bundle. Name one under `drivable`.")
    return Probed(
        spec,
        {"segmentation": MaskSpec(classes=classes)},
        classes,
        config.deviation or DistanceTermChoice().deviation,
        notes,
    )


def _outputs(network: OnnxNetwork, imported: Imported, frames: Sequence[Rgb]) -> Iterator[Tensor]:
    shape = None
    for rgb in frames:
        pixels = network_input(imported.input, rgb)
        try:
            output = next(network(pixels))
        except Exception as error:  # ONNX Runtime's errors have no common base class.
            raise ConfigError(f"The network fails on its input: {one_line(error)}. Check `input`.") from error
        if not output.isfinite().all():
            raise ConfigError(f"{imported.output} is not finite on a familiar frame. Check input.scale, mean and std.")
        if shape not in (None, output.shape) or not output.numel():
            raise ConfigError(f"{imported.output} is a list whose length varies, as a detector's does. {DETECTORS}.")
        shape = output.shape
        yield output


def probe_steering(values: Tensor, angles: AngleOutput, imported: Imported, config: AdoptionConfig) -> Probed:
    """`values` is `frames x numbers`."""
    output = OutputSpec(name=imported.output, holds=_holds(values, config.output.holds) if angles.bins else "logits")
    means, variances = angles.in_radians(output.logits(values)[None])[0]
    gives, notes = [] if angles.bins else angles.meanings(values.shape[1]), []
    if config.steering and not angles.gives and len(gives) == 2:
        could_be_throttle = values[:, 1].abs().max() <= 1 or variances.median() > _MOST_NOISE**2
        if "log_variance" in gives and could_be_throttle:
            raise ConfigError(
                f"The network's second number goes from {values[:, 1].min():.3g} to {values[:, 1].max():.3g}, like a "
                "throttle or a speed. Set steering.gives to [angle, throttle] or [angle, log_variance], in its order."
            )
        notes.append(f"The network gives two numbers. Without steering.gives, they are read as [{', '.join(gives)}].")
    if (most := float(means.abs().max())) > math.pi / 2:
        raise ConfigError(
            f"The network turns the wheels by {math.degrees(most):.0f} degrees on a familiar frame. Check "
            "steering.unit and ratio, and input.scale, mean and std."
        )
    if (
        gives
        and "log_variance" not in gives
        and not angles.noise_variance
        and not any(entry.steering for entry in config.familiar)
    ):
        notes.append("With no steering.noise_variance, the interval leaves out all noise, and is too narrow.")
    stored = StoredAngles.model_validate(angles.model_dump() | {"gives": gives})
    spec = NetworkSpec(input=imported.input, dropout=imported.dropout, output=output, angles=stored)
    spread = float(means.std(correction=0))
    return Probed(
        spec,
        {"steering": AngleSpec(wheelbase=angles.wheelbase)},
        [],
        config.deviation or _PER_SPREAD * max(spread, _LEAST_SPREAD),
        notes,
    )


def _segmentation_output(
    outputs: Iterator[Tensor], imported: Imported, config: AdoptionConfig, classes: int
) -> tuple[OutputSpec, Tensor]:
    """Also give the values, as `frames x channels x h x w`. What one output can show is checked on the first."""
    first, name, choice = next(outputs), imported.output, config.output
    shape = list(first.shape)
    if len(shape) not in (3, 4) or shape[0] != 1 or sorted(shape)[-2] < 2:
        raise ConfigError(
            f"{name} is {shape}, which is no map of 1 x classes x height x width. Choose another `output`, or, if the "
            f"network steers, describe its angle under `steering`. {DETECTORS}."
        )
    fitting = [axis for axis in (1, -1) if shape[axis] == classes or (shape[axis], classes) == (1, 2)]
    misfits = [_misfit(sides, imported) for sides in (shape[1:3], shape[2:])]
    is_last = fitting == [-1] or (len(fitting) != 1 and (misfits[0], shape[-1]) < (misfits[1], shape[1]))
    layout = choice.layout or ("nhwc" if len(shape) == 4 and is_last else "nchw")

    def channels_first(output: Tensor) -> Tensor:
        return output[:, None] if len(shape) == 3 else output.movedim(1 if layout == "nchw" else -1, 1)

    check_is_map(channels_first(first), name, shape, imported.input.shape, classes)
    step = math.ceil(math.sqrt(first.numel() / _MOST_VALUES))
    values = torch.cat(
        [channels_first(each)[..., ::step, ::step].clone() for each in itertools.chain([first], outputs)]
    )
    check_is_soft(values, name, is_stated=choice.holds is not None)
    holds = _holds(values, choice.holds)
    return OutputSpec(name=name, holds=holds, layout=layout, enlarge=choice.enlarge, argmax_at=choice.argmax_at), values


def _misfit(sides: Sequence[int], imported: Imported) -> float:
    """Measure how far these two sides are from the shape of the network's input."""
    height, width = imported.input.shape
    return abs(math.log(sides[0] / sides[-1] * width / height))


def _holds(values: Tensor, stated: Holds | None) -> Holds:
    """`values` has its channels on the second axis."""
    is_share, is_single = bool(values.min() >= 0 and values.max() <= 1 + 1e-3), values.shape[1] == 1
    if stated == "sigmoid" and is_single and not is_share:
        return "logits"  # The sigmoid is left to the caller, as it is in most training code.
    if stated not in (None, "logits") and not is_share:
        raise ConfigError(f"output.holds is {stated}, but it goes from {values.min():.3g} to {values.max():.3g}.")
    rounding = 0.01 + values.shape[1] / 512  # Each may have been quantised to a byte.
    sums_to_one = not is_single and bool((values.sum(dim=1) - 1).abs().max() < rounding)
    if stated == "logits" or not is_share:
        return "logits"
    return "probabilities" if sums_to_one or (stated == "probabilities" and not is_single) else "sigmoid"


def named_classes(named: Sequence[object], count: int, drivable: Sequence[str]) -> list[SemanticClass]:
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
