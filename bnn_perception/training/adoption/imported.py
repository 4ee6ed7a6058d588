"""A network as it was read from its file or its code, before anything is fitted."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnx
import pydantic
import torch

from bnn_perception.errors import ConfigError, one_line
from bnn_perception.model.adopted_manifest import DropoutSite
from bnn_perception.model.angles import AngleOutput
from bnn_perception.model.framing import InputChoice, InputSpec
from bnn_perception.schema import explain
from bnn_perception.sources.images import Rgb
from bnn_perception.training.adoption.config import AdoptionConfig
from bnn_perception.training.adoption.graph import (
    dequantised,
    dropout_rates,
    output_shape,
    part,
    random_operators,
    split_at_dropout,
    true_inputs,
    with_mask_inputs,
)
from bnn_perception.training.adoption.outputs import check_class_count

MAX_NETWORK_BYTES = 2000 << 20
"""That is about the most that one ONNX file can hold."""
_IN_BYTES = 2
"""A mean or a deviation above this is not one of pixels from 0 to 1."""
_TYPES = {onnx.TensorProto.FLOAT: "float32", onnx.TensorProto.FLOAT16: "float16", onnx.TensorProto.UINT8: "uint8"}


@dataclass(frozen=True)
class Stated:
    """This is what the network's own files or code say about it."""

    classes: list[Any] = field(default_factory=list)
    angles: AngleOutput | None = None
    licence: str = "Not stated."
    trained_on: str = "Not stated."


@dataclass(frozen=True)
class Imported:
    graphs: dict[str, bytes]
    input: InputSpec
    output: str
    dropout: list[DropoutSite]
    notes: list[str]
    stated: Stated = field(default_factory=Stated)


def completed_input(choice: InputChoice, known: dict[str, Any]) -> InputSpec:
    """What was typed wins over what is `known` from the network."""
    mean, std = (max(map(abs, values or [0])) for values in (choice.mean, choice.std))
    if choice.scale is None and max(mean, std) > _IN_BYTES:
        known = known | {"scale": 1.0}
    elif choice.scale is not None and mean > _IN_BYTES * 255 * abs(choice.scale):
        raise ConfigError(
            f"input.mean is {mean:g}, but input.scale makes the brightest pixel {255 * choice.scale:.3g}, so the "
            "network would see next to nothing. For a mean and a deviation in bytes, set input.scale to 1."
        )
    if not (fields := known | choice.model_dump(exclude_none=True)).get("size"):
        raise ConfigError("The network takes pictures of any size. Give the one that you run it at, as input.size.")
    try:
        return InputSpec.model_validate(fields)
    except pydantic.ValidationError as error:
        raise ConfigError(f"input: {explain(error)}.") from error


def network_input(spec: InputSpec, rgb: Rgb) -> torch.Tensor:
    return spec.of(torch.from_numpy(rgb.copy())[None])


def input_shape(shape: list[int], layout: str | None) -> dict[str, Any]:
    """Read the layout, the size and any greyness from an input's shape, in which 0 stands for any length."""
    if len(shape) != 4 or shape[0] > 1 or not {shape[1], shape[3]} & {0, 1, 3}:
        raise ConfigError(
            f"The network's input is {[side or 'any' for side in shape]}, but must be one picture, as 1 x 3 x height "
            "x width or 1 x height x width x 3. Export it so."
        )
    layout = layout or ("nhwc" if shape[3] in (1, 3) and shape[1] not in (1, 3) else "nchw")
    channels, height, width = shape[1:] if layout == "nchw" else (shape[3], *shape[1:3])
    size = (width, height) if width and height else None
    return {"layout": layout, "size": size} | ({"order": "grey"} if channels == 1 else {})


def from_onnx(path: Path, config: AdoptionConfig, rgb: Rgb) -> Imported:
    if path.stat().st_size > MAX_NETWORK_BYTES:
        raise ConfigError(f"{path} is over the limit of {MAX_NETWORK_BYTES >> 20} MiB.")
    try:
        model = onnx.load(path, format="protobuf")
    except Exception as error:  # Protobuf's, or that of a missing file of weights.
        raise ConfigError(f"{path} cannot be read as ONNX: {one_line(error)}. Copy or export it again.") from error
    output = _chosen([entry.name for entry in model.graph.output], config.output.name, path)
    inputs = part(model, true_inputs(model), [output]).graph.input
    if len(inputs) != 1:
        names = ", ".join(entry.name for entry in inputs) or "none"
        raise ConfigError(f"{output} must depend on one input, the picture, but it depends on: {names}.")
    tensor = inputs[0].type.tensor_type
    if tensor.elem_type not in _TYPES:
        raise ConfigError(f"The network's input must be {', '.join(_TYPES.values())}. Export it so.")
    known = input_shape([max(0, side.dim_value) for side in tensor.shape.dim], config.input.layout)
    if known["size"] and config.input.size not in (None, known["size"]):
        raise ConfigError(f"input.size is width and then height, and {path.name} takes {list(known['size'])}.")
    known |= {"type": _TYPES[tensor.elem_type]} | ({"scale": 1.0} if tensor.elem_type == onnx.TensorProto.UINT8 else {})
    known["interpolation"] = "opencv_linear"
    spec, had_dropout = completed_input(config.input, known), any(dropout_rates(model).values())
    real = dequantised(model, output)
    model, example = part(model, inputs, [real]), {inputs[0].name: network_input(spec, rgb).numpy()}
    if operators := random_operators(model, real):
        raise ConfigError(f"{path} draws random numbers ({', '.join(operators)}). Export it in evaluation mode.")
    try:
        check_class_count(output_shape(model, example))
        sites = with_mask_inputs(model, example, sample=config.sample_dropout)
        graphs, sites = split_at_dropout(model, real, sites, example)
    except ConfigError:
        raise
    except Exception as error:  # ONNX Runtime's errors have no common base class.
        raise ConfigError(f"ONNX Runtime cannot run {path}: {one_line(error)}.") from error
    notes = [unreached(output)] if had_dropout and config.sample_dropout and not sites else []
    if config.input.scale is None and spec.type != "uint8":
        assumed = f"Without input.scale, they go from 0 to {255 * spec.scale:g}"
        notes.append(f"An ONNX file does not say how its pixels are scaled. {assumed}.")
    return Imported(graphs, spec, output, sites, notes)


def unreached(output: str) -> str:
    return f"The network's dropout does not reach {output}, so its spread comes from the watching backbone alone."


def _chosen(names: list[str], choice: str | int | None, path: Path) -> str:
    if not names:
        raise ConfigError(f"{path} holds no network. Copy or export it again.")
    if choice is None and len(names) == 1:
        return names[0]
    if str(choice) in names:
        return str(choice)
    if isinstance(choice, int) and 0 <= choice < len(names):
        return names[choice]
    wanted = "several outputs" if choice is None else f"no output {choice!r}"
    raise ConfigError(f"{path} has {wanted}. Set `output` to one of: {', '.join(names)}.")
