"""Reading a network from a factory or from `transformers`, as an ONNX graph whose dropout masks are inputs."""

import io
import json
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, get_args

import numpy as np
import onnx
import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from bnn_perception.errors import ConfigError, one_line
from bnn_perception.model.adopted_manifest import DropoutSite
from bnn_perception.model.angles import AngleOutput
from bnn_perception.model.backbone import download, loading
from bnn_perception.model.framing import InputChoice, InputSpec, Interpolation
from bnn_perception.model.network import Network, call_factory
from bnn_perception.model.onnx_network import OnnxNetwork
from bnn_perception.model.sessions import OPSET, write_onnx
from bnn_perception.posterior.switching import (
    MAIN,
    STOCHASTIC_DEPTH,
    chosen_output,
    ordinary_pass,
    sampling,
    unsampled_layers,
)
from bnn_perception.sources.images import Rgb
from bnn_perception.training.adoption.config import AdoptionConfig
from bnn_perception.training.adoption.graph import random_operators, split_at_dropout
from bnn_perception.training.adoption.imported import (
    Imported,
    Stated,
    completed_input,
    input_shape,
    network_input,
    unreached,
)
from bnn_perception.training.adoption.outputs import check_class_count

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


OUTPUT = "output"
_BY_ELEMENT = (functional.dropout, torch.dropout, torch.dropout_)
_BY_CHANNEL = (functional.dropout1d, functional.dropout2d, functional.dropout3d, torch.feature_dropout)
_TOLERANCE = 1e-3
Masking = Callable[[Tensor, tuple[int, ...], float], Tensor]
"""From a tensor, the shape of its mask and the rate to the masked tensor."""


class _Masks(TorchFunctionMode):
    def __init__(self, masking: Masking) -> None:
        super().__init__()
        self._masking = masking

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _BY_ELEMENT or func in _BY_CHANNEL:
            values, rate = args[0], args[1] if len(args) > 1 else kwargs.get("p", 0.5)
            shape = (*values.shape[:2], *[1] * (values.ndim - 2)) if func in _BY_CHANNEL else tuple(values.shape)
            return self._masking(values, shape, rate) if 0 < rate < 1 else values
        return func(*args, **kwargs)


class _Masked(nn.Module):
    """This is the module in evaluation mode, with each dropout and stochastic depth as a product with a given mask."""

    def __init__(self, module: nn.Module, output: str | int) -> None:
        super().__init__()
        self.module, self._output = module, output
        self.sites: list[DropoutSite] = []

    def forward(self, pixels: Tensor, *masks: Tensor) -> Tensor:
        """Without masks, it lists the `sites` that need one."""
        remaining = iter(masks)

        def masking(values: Tensor, shape: tuple[int, ...], rate: float) -> Tensor:
            if masks:
                return values * next(remaining)
            self.sites.append(DropoutSite(name=f"mask_{len(self.sites)}", shape=list(shape), rate=rate))
            return values

        def drop_path(layer: nn.Module, _: object, values: Tensor) -> Tensor:
            rate = getattr(layer, "drop_prob", None) or getattr(layer, "p", 0)
            return masking(values, (1,) * values.ndim, rate) if 0 < rate < 1 else values

        with ExitStack() as stack:
            stack.enter_context(sampling(self.module, dropout=False))
            stack.enter_context(_Masks(masking))
            for layer in self.module.modules():
                if STOCHASTIC_DEPTH.search(type(layer).__name__):
                    stack.enter_context(layer.register_forward_hook(drop_path))
            return chosen_output(self.module(pixels), self._output)


class _Plain(_Masked):
    def forward(self, pixels: Tensor, *masks: Tensor) -> Tensor:
        return chosen_output(ordinary_pass(self.module, pixels), self._output)


def export_module(
    module: nn.Module, output: str | int, examples: list[Tensor], *, sample: bool, otherwise: str
) -> tuple[dict[str, bytes], list[DropoutSite], list[str]]:
    """Give the graphs, their dropout and any notes. `otherwise` says what still works if it cannot be exported.

    It is traced on the first example, and must then give the module's own answer on all of them.
    """
    wrapped = (_Masked if sample else _Plain)(module.cpu(), output).eval()
    try:
        with torch.no_grad():
            check_class_count(wrapped(examples[0].clone()).shape)
            expected = [chosen_output(ordinary_pass(module, example.clone()), output) for example in examples]
    except ConfigError:
        raise
    except Exception as error:  # It is the user's code.
        shape = list(examples[0].shape)
        raise ConfigError(f"The network fails on an input of {shape}: {one_line(error)}. Check `input`.") from error
    sites, file = list(wrapped.sites), io.BytesIO()
    try:
        write_onnx(
            wrapped,
            (examples[0].clone(), *(torch.ones(site.shape) for site in sites)),
            file,
            input_names=["image", *(site.name for site in sites)],
            output_names=[OUTPUT],
            opset_version=OPSET,
        )
        model = onnx.load_from_string(file.getvalue())
        if operators := random_operators(model, OUTPUT):
            raise ValueError(f"it draws random numbers in evaluation mode ({', '.join(operators)})")
        graphs, reaching = split_at_dropout(model, OUTPUT, sites, {"image": examples[0].numpy()})
        network = OnnxNetwork(graphs, reaching)
        for example, wanted in zip(examples, expected, strict=True):
            if not (next(network(example)) - wanted).abs().max() <= _TOLERANCE * wanted.abs().max() + 1e-6:
                raise ValueError("the exported graph gives other answers, as when the code branches on a pixel's value")
    except Exception as error:  # The exporter and the runtime raise errors of many kinds.
        name = type(module).__name__
        raise ConfigError(f"{name} cannot be exported to ONNX: {one_line(error)}. {otherwise}") from error
    notes = [unreached("the chosen output")] if sites and not reaching else []
    if sample and (missed := _left_out(module, examples[0])):
        more = f" and {len(missed) - 3} more" if len(missed) > 3 else ""
        notes.append(f"These layers are random in training, but are not sampled: {', '.join(missed[:3])}{more}.")
    return graphs, reaching, notes


def _left_out(module: nn.Module, example: Tensor) -> list[str]:
    """Attention's dropout is inside one fused call, or behind `if self.training`, so it takes no mask."""

    def run(trial: nn.Module) -> None:
        for layer in trial.modules():
            layer.training = layer.training and not STOCHASTIC_DEPTH.search(type(layer).__name__)
        with _Masks(lambda values, *_: values):
            trial(example.clone())

    return unsampled_layers(module, run, sampled=False)
