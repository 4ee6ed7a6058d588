"""Reading a network from a factory or from `transformers`."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, get_args

import numpy as np
import torch
import transformers
from torch import Tensor, nn

from bnn_perception.errors import ConfigError, one_line
from bnn_perception.model.angles import AngleOutput
from bnn_perception.model.framing import InputChoice, InputSpec, Interpolation
from bnn_perception.model.network import Network, call_factory
from bnn_perception.model.trunk import download, loading
from bnn_perception.posterior.outputs import MAIN
from bnn_perception.sources.images import Rgb
from bnn_perception.training.adoption.config import AdoptionConfig
from bnn_perception.training.adoption.exporting import OUTPUT, export_module
from bnn_perception.training.adoption.imported import Imported, Stated, completed_input, input_shape, network_input

_MOST_LEVELS = 1.5
"""The mean difference, in grey levels, up to which two ways of preprocessing count as the same."""


def from_factory(factory: str, config: AdoptionConfig, frames: Sequence[Rgb]) -> Imported:
    """The factory returns a `Network`, or a bare module whose input the config describes."""
    built, output = call_factory(factory), config.output.name
    if isinstance(built, Network):
        module, spec = built.module, _like_preprocess(built.preprocess, config.input, frames[0])
        output = built.output if output is None else output
        angles = AngleOutput(**built.model_dump(include=set(AngleOutput.model_fields))) if built.unit else None
        stated = Stated(list(built.classes), angles, built.licence, built.trained_on)
    elif isinstance(built, nn.Module):
        module, spec, stated = built, completed_input(config.input, {}), Stated()
    else:
        raise ConfigError(f"{factory} must return a torch module or a Network, but returned {type(built).__name__}.")
    otherwise = f"With dropout, it still runs in the node, replay, evaluate and calibrate as --model {factory}."
    return _exported(module, output, spec, stated, config, frames, otherwise)


def from_transformers(name: str, config: AdoptionConfig, frames: Sequence[Rgb]) -> Imported:
    transformers.utils.logging.disable_progress_bar()
    with loading(lambda cause: f"{name} is no segmentation model that transformers can load: {cause}."):
        folder = download(name)
        module, report = transformers.AutoModelForSemanticSegmentation.from_pretrained(
            folder, local_files_only=True, use_safetensors=True, use_kernels=False, output_loading_info=True
        )
        known = _preprocessor(folder / "preprocessor_config.json")
    if report["missing_keys"]:
        raise ConfigError(f"{name} lacks weights, such as {min(report['missing_keys'])}. Is it trained to segment?")
    labels = [label for _, label in sorted(module.config.id2label.items())]
    stated = Stated([{"name": label, "drivable": label == "road"} for label in labels])
    otherwise = "A factory that returns it as a Network still runs in the node, replay, evaluate and calibrate."
    return _exported(
        module, config.output.name, completed_input(config.input, known), stated, config, frames, otherwise
    )


def _exported(
    module: nn.Module,
    output: str | int | None,
    spec: InputSpec,
    stated: Stated,
    config: AdoptionConfig,
    frames: Sequence[Rgb],
    otherwise: str,
) -> Imported:
    examples = [network_input(spec, rgb) for rgb in frames]
    graphs, sites, notes = export_module(
        module, MAIN if output is None else output, examples, sample=config.sample_dropout, otherwise=otherwise
    )
    return Imported(graphs, spec, OUTPUT, sites, notes, stated)


def _preprocessor(path: Path) -> dict[str, Any]:
    settings = json.loads(path.read_bytes()) if path.exists() else {}
    size = settings.get("size")
    size = {"width": size, "height": size} if isinstance(size, int) else size or {}
    known: dict[str, Any] = {
        "interpolation": "antialias",
        "order": "bgr" if settings.get("do_flip_channel_order") else "rgb",
    }
    if "width" in size and settings.get("do_resize", True) and not settings.get("do_center_crop"):
        known["size"] = size["width"], size["height"]
    known["scale"] = settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale", True) else 1.0
    if settings.get("do_normalize", True) and "image_mean" in settings:
        known |= {"mean": settings["image_mean"], "std": settings["image_std"]}
    return known


def _like_preprocess(preprocess: Callable[[Rgb], Tensor], choice: InputChoice, rgb: Rgb) -> InputSpec:
    """A bundle holds no code, so find the settings that do what the factory's `preprocess` does."""

    def of_flat(*colour: int) -> Tensor:
        found = preprocess(np.full_like(rgb, colour))[0].float()
        found = found if known["layout"] == "nchw" else found.permute(2, 0, 1)
        return found[:, found.shape[1] // 2, found.shape[2] // 2]

    try:
        wanted = preprocess(rgb.copy())
    except Exception as error:  # It is the user's code.
        raise ConfigError(f"The network's preprocess failed with {type(error).__name__}: {one_line(error)}.") from error
    known = input_shape(list(wanted.shape), choice.layout) | {"type": str(wanted.dtype).removeprefix("torch.")}
    black = of_flat(0, 0, 0)
    reach, red = of_flat(255, 255, 255) - black, of_flat(255, 0, 0) - black
    known.setdefault("order", "rgb" if red[0].abs() >= red[-1].abs() else "bgr")
    if wanted.dtype == torch.uint8:
        known["scale"] = 1.0
    elif choice.scale is None and choice.mean is None and choice.std is None and reach.all():
        known |= {"mean": (-black / reach).tolist(), "std": (1 / reach).tolist()}

    def levels(spec: InputSpec) -> float:
        ours = network_input(spec, rgb).float()
        return float(255 * (ours - wanted).abs().mean() / reach.abs().mean()) if ours.shape == wanted.shape else 255

    best = min((completed_input(choice, known | {"interpolation": way}) for way in get_args(Interpolation)), key=levels)
    if not levels(best) <= _MOST_LEVELS:
        raise ConfigError(
            f"A bundle holds no code, and `input` differs from the factory's preprocess by {levels(best):.0f} grey "
            "levels. Give its crop or letterbox under `input`, and move any other step into the module. Until then, a "
            "network with dropout still runs with its factory as the --model."
        )
    return best
