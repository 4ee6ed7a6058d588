"""A fast backbone: MobileNetV3-Large (Howard and others, 2019) with a small neck, which distillation trains.

It gives two layers on a grid of 16 pixels: general features for the heads, and then those that imitate the teacher's.
"""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

from bnn_perception.errors import BundleError, one_line

MODEL_TYPE = "bnn_mobile"
PRETRAINED = "timm/mobilenetv3_large_100.ra_in1k"
STRIDE = 16
WIDTH = 128


class FeatureMaps(NamedTuple):
    feature_maps: list[Tensor]


class _Shape(NamedTuple):
    kernel: int
    expanded: int
    outputs: int
    squeezed: int = 0
    stride: int = 1


# Table 1 of the paper, cut where the neck reads it: at strides of 8, 16 and 32.
_TO_8 = [(3, 16, 16), (3, 64, 24, 0, 2), (3, 72, 24), (5, 72, 40, 24, 2), (5, 120, 40, 32), (5, 120, 40, 32)]
_TO_16 = [(3, 240, 80, 0, 2), (3, 200, 80), (3, 184, 80), (3, 184, 80), (3, 480, 112, 120), (3, 672, 112, 168)]
_TO_32 = [(5, 672, 160, 168, 2), (5, 960, 160, 240), (5, 960, 160, 240)]


class _Unit(nn.Sequential):
    """This is a convolution with batch normalisation, and an activation."""

    def __init__(
        self, inputs: int, outputs: int, activation: type[nn.Module], kernel: int = 1, stride: int = 1, groups: int = 1
    ) -> None:
        convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
        super().__init__(convolution, nn.BatchNorm2d(outputs), activation())

    def fold(self) -> None:
        convolution, normalisation, _ = self.eval()
        assert isinstance(convolution, nn.Conv2d)
        assert isinstance(normalisation, nn.BatchNorm2d)
        self[0], self[1] = fuse_conv_bn_eval(convolution, normalisation), nn.Identity()


class _Excite(nn.Module):
    def __init__(self, channels: int, squeezed: int) -> None:
        super().__init__()
        self.reduce, self.expand = nn.Conv2d(channels, squeezed, 1), nn.Conv2d(squeezed, channels, 1)

    def forward(self, maps: Tensor) -> Tensor:
        return maps * functional.hardsigmoid(self.expand(self.reduce(functional.adaptive_avg_pool2d(maps, 1)).relu()))


class _Bottleneck(nn.Module):
    def __init__(self, inputs: int, shape: _Shape, activation: type[nn.Module]) -> None:
        super().__init__()
        wide = shape.expanded
        self.expand = _Unit(inputs, wide, activation) if wide != inputs else nn.Identity()
        self.depthwise = _Unit(wide, wide, activation, shape.kernel, shape.stride, groups=wide)
        self.excite = _Excite(wide, shape.squeezed) if shape.squeezed else nn.Identity()
        self.project = _Unit(wide, shape.outputs, nn.Identity)
        self._is_residual = shape.stride == 1 and inputs == shape.outputs

    def forward(self, maps: Tensor) -> Tensor:
        changed = self.project(self.excite(self.depthwise(self.expand(maps))))
        return maps + changed if self._is_residual else changed


def _stage(inputs: int, rows: list[tuple[int, ...]], activation: type[nn.Module]) -> list[nn.Module]:
    shapes = [_Shape(*row) for row in rows]
    widths = [inputs, *(shape.outputs for shape in shapes)]
    return [_Bottleneck(width, shape, activation) for width, shape in zip(widths, shapes, strict=False)]


class MobileBackbone(nn.Module):
    channels = (WIDTH, WIDTH)

    def __init__(self) -> None:
        super().__init__()
        self.body = nn.ModuleList(
            [
                nn.Sequential(_Unit(3, 16, nn.Hardswish, 3, 2), *_stage(16, _TO_8, nn.ReLU)),
                nn.Sequential(*_stage(40, _TO_16, nn.Hardswish)),
                nn.Sequential(*_stage(112, _TO_32, nn.Hardswish), _Unit(160, 960, nn.Hardswish)),
            ]
        )
        self.from_8 = _Unit(40, WIDTH, nn.Identity, 3, 2)
        self.from_16 = _Unit(112, WIDTH, nn.Identity)
        self.from_32 = _Unit(960, WIDTH, nn.Identity)
        self.mix = nn.Sequential(*_stage(WIDTH, [(5, 3 * WIDTH, WIDTH)] * 2, nn.ReLU))
        self.imitate = nn.Sequential(_Unit(WIDTH, 3 * WIDTH, nn.ReLU), nn.Conv2d(3 * WIDTH, WIDTH, 1))

    def forward(self, pixels: Tensor) -> FeatureMaps:
        """`pixels` are `batch x 3 x H x W`, normalised as for ImageNet."""
        fine = self.body[0](pixels)
        middle = self.body[1](fine)
        coarse = functional.interpolate(self.from_32(self.body[2](middle)), middle.shape[-2:], mode="bilinear")
        general = self.mix(self.from_8(fine) + self.from_16(middle) + coarse)
        return FeatureMaps([general, self.imitate(general)])

    def folded(self) -> "MobileBackbone":
        """Fold each batch normalisation into its convolution, in place."""
        for unit in [module for module in self.modules() if isinstance(module, _Unit)]:
            unit.fold()
        return self


def is_mobile(folder: Path) -> bool:
    """Tell whether the folder holds a backbone that distillation wrote."""
    config = folder / "config.json"
    return config.is_file() and f'"{MODEL_TYPE}"'.encode() in config.read_bytes()


def write_mobile(backbone: MobileBackbone, folder: Path) -> None:
    """`backbone` must be folded."""
    (folder / "config.json").write_text(json.dumps({"model_type": MODEL_TYPE}) + "\n", encoding="utf-8")
    tensors = {name: tensor.half().contiguous().cpu() for name, tensor in backbone.state_dict().items()}
    (folder / "model.safetensors").write_bytes(safetensors.torch.save(tensors))


def read_mobile(folder: Path) -> MobileBackbone:
    with torch.random.fork_rng(devices=[]):
        backbone = MobileBackbone().folded()
    _fill(backbone, folder, lambda tensors: tensors)
    return backbone


def read_pretrained(folder: Path) -> MobileBackbone:
    """Take the body from a MobileNetV3-Large in timm's format. The neck is random."""
    backbone = MobileBackbone()
    _fill(backbone.body, folder, lambda tensors: {ours: tensors[theirs] for ours, theirs in _timm_names(backbone)})
    return backbone


def _fill(module: nn.Module, folder: Path, rename: Callable[[dict[str, Tensor]], dict[str, Tensor]]) -> None:
    try:
        module.load_state_dict(rename(safetensors.torch.load_file(folder / "model.safetensors")))
    except (OSError, KeyError, RuntimeError, safetensors.SafetensorError) as error:
        raise BundleError(f"{folder} holds no MobileNetV3-Large such as {PRETRAINED}: {one_line(error)}.") from error


def _timm_names(backbone: MobileBackbone) -> Iterator[tuple[str, str]]:
    """Pair each tensor of the body with its name in timm's file."""
    blocks = [f"blocks.{stage}.{n}" for stage, count in enumerate((1, 2, 3, 4, 2, 3)) for n in range(count)]
    ours = [name for name, module in backbone.body.named_modules() if isinstance(module, _Bottleneck)]
    layers = {"0.0.0": "conv_stem", "0.0.1": "bn1", "2.3.0": "blocks.6.0.conv", "2.3.1": "blocks.6.0.bn1"}
    for name, block in zip(ours, blocks, strict=True):
        units = {"expand": "conv_pw", "depthwise": "conv_dw", "project": "conv_pwl"}
        if block == blocks[0]:
            units = {"depthwise": "conv_dw", "project": "conv_pw"}
        for number, (unit, convolution) in enumerate(units.items(), 1):
            layers |= {f"{name}.{unit}.0": f"{block}.{convolution}", f"{name}.{unit}.1": f"{block}.bn{number}"}
        layers |= {f"{name}.excite.{part}": f"{block}.se.conv_{part}" for part in ("reduce", "expand")}
    for name in backbone.body.state_dict():
        layer, _, tensor = name.rpartition(".")
        yield name, f"{layers[layer]}.{tensor}"
