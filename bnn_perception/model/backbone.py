"""The frozen, pretrained part of the network: any Hugging Face backbone, or a distilled one, run once a frame."""

import itertools
import json
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
from torch import Tensor, nn
from torch.nn import functional

from bnn_perception.cache import checksum
from bnn_perception.errors import BundleError, InstallError, explaining_failed_imports, one_line
from bnn_perception.model.mobile import PRETRAINED, is_mobile, read_mobile

_PATTERNS = ["config.json", "preprocessor_config.json", "*.safetensors", "*.safetensors.index.json"]
_KNOWN_FILES = {
    "facebook/dinov2-small": ["config.json", "preprocessor_config.json", "model.safetensors"],
    PRETRAINED: ["config.json", "model.safetensors"],
}
"""Our own backbones are fetched by name, since not every mirror of the hub can list files. The weights come last, so a
download that broke off is not taken for a whole backbone."""
IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
_USUAL_STRIDE = 16
_PROBE_SIZE = 448
"""Pixels, which every usual stride divides."""


def backbone_files(folder: Path) -> list[Path]:
    """Return the files that make up a backbone. Pickled weights and code are never among them."""
    return sorted(path for pattern in _PATTERNS for path in folder.glob(pattern))


def backbone_checksum(folder: Path) -> str:
    """SHA-256 of the weight files, in order of name."""
    return checksum(sorted(folder.glob("*.safetensors")))


def format_1_stride(folder: Path) -> int:
    """Give the stride with which a bundle of format 1 was trained on this backbone, whether or not that suits it."""
    import transformers

    with loading(lambda cause: f"{folder} has no configuration that transformers can read: {cause}."):
        config = transformers.AutoConfig.from_pretrained(folder, local_files_only=True, trust_remote_code=False)
    return int(getattr(config, "patch_size", _USUAL_STRIDE))


def find_backbone(name: str) -> Path | None:
    """Return the folder of a backbone that is already on this machine."""
    if Path(name).is_dir():
        return Path(name)
    with suppress(ValueError):  # It is not a name that the hub could have.
        config = huggingface_hub.try_to_load_from_cache(name, "config.json")
        if isinstance(config, str) and any(Path(config).parent.glob("*.safetensors")):
            return Path(config).parent
    return None


def locate_backbone(name: str) -> Path:
    """Return the folder of a backbone given by folder or hub name. The network is used only if it is not cached."""
    with loading(
        lambda cause: (
            f"The backbone {name!r} is no folder, is not cached and could not be downloaded ({cause}). "
            "On a machine with a network, run `bnn pack MODEL --out BUNDLE` and use that bundle here."
        )
    ):
        return download(name)


def download(name: str) -> Path:
    """Give the folder of a model's settings and safetensors weights, which are downloaded unless they are here."""
    if folder := find_backbone(name):
        return folder
    if name in _KNOWN_FILES:
        paths = [huggingface_hub.hf_hub_download(name, file) for file in _KNOWN_FILES[name]]
        return Path(paths[-1]).parent
    return Path(huggingface_hub.snapshot_download(name, allow_patterns=_PATTERNS))


@contextmanager
def loading(complaint: Callable[[str], str]) -> Iterator[None]:
    """Neither the hub nor transformers has a base class for its errors, and both import their parts on first use."""
    try:
        with explaining_failed_imports():
            yield
    except InstallError:
        raise
    except Exception as error:
        raise BundleError(complaint(one_line(error))) from error


class Backbone(nn.Module):
    """Its chosen layers come out stacked on one grid of cells, each `stride` pixels across."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, folder: Path, layers: Sequence[int], stride: int | None = None, network: Any = None) -> None:
        """Without a `stride`, it is measured: the one nearest to 16 within the range of the chosen layers.

        A `network` that is given stands in for the weights in the folder.
        """
        super().__init__()
        if network is None:
            network = read_mobile(folder) if is_mobile(folder) else _read_network(folder, layers)
        self.network: nn.Module = network
        preprocessor = folder / "preprocessor_config.json"
        statistics = IMAGENET | (json.loads(preprocessor.read_bytes()) if preprocessor.exists() else {})
        self.register_buffer("mean", 255 * torch.tensor(statistics["image_mean"]).view(3, 1, 1))
        self.register_buffer("deviation", 255 * torch.tensor(statistics["image_std"]).view(3, 1, 1))
        self.channels: list[int] = list(network.channels)
        self.float().eval().requires_grad_(False)
        self.stride = stride or self._measure_stride()

    def _measure_stride(self) -> int:
        maps = self.network(torch.zeros(1, 3, _PROBE_SIZE, _PROBE_SIZE)).feature_maps
        strides = [round(_PROBE_SIZE / layer.shape[-1]) for layer in maps]
        return int(min(max(_USUAL_STRIDE, min(strides)), max(strides)))

    def input_size(self, height: int, width: int, pixels: int) -> tuple[int, int]:
        return input_size(height, width, pixels, self.stride)

    def forward(self, images: Tensor) -> Tensor:
        """uint8 RGB `batch x 3 x H x W`, in whole cells, to features `batch x channels x rows x columns`."""
        grid = (images.shape[-2] // self.stride, images.shape[-1] // self.stride)
        maps = self.network((images.to(self.mean.dtype) - self.mean) / self.deviation).feature_maps
        layers = [_on_grid(layer, grid) for layer in maps]
        return (layers[0] if len(layers) == 1 else torch.cat(layers, dim=1)).float()


def _read_network(folder: Path, layers: Sequence[int]) -> nn.Module:
    import transformers  # It takes a second, and a backbone that has been converted does without.

    if not transformers.is_torch_available():
        raise InstallError(
            f"transformers {transformers.__version__} does not work with torch {torch.__version__}. "
            "Run scripts/install-deps, which installs a version that does."
        )
    transformers.utils.logging.disable_progress_bar()
    complaint = f"{folder} is not a backbone with layers {list(layers)} that transformers can load"
    with loading(lambda cause: f"{complaint}: {cause}."):
        config = transformers.AutoConfig.from_pretrained(folder, local_files_only=True, trust_remote_code=False)
        # AutoBackbone.from_pretrained asks the hub even about a local folder, so pick the class here.
        backbone, report = transformers.MODEL_FOR_BACKBONE_MAPPING[type(config)].from_pretrained(
            folder,
            out_indices=list(layers),
            local_files_only=True,
            use_safetensors=True,
            use_kernels=False,  # By default, transformers may swap layers for code that it downloads.
            output_loading_info=True,
        )
    if report["missing_keys"]:
        raise BundleError(f"The backbone in {folder} lacks weights, such as {min(report['missing_keys'])}.")
    return backbone


def _on_grid(layer: Tensor, grid: tuple[int, int]) -> Tensor:
    if layer.shape[-2:] == grid:
        return layer
    if layer.shape[-1] > grid[1]:
        return functional.adaptive_avg_pool2d(layer, grid)
    return functional.interpolate(layer, grid, mode="bilinear")


def input_size(height: int, width: int, pixels: int, stride: int) -> tuple[int, int]:
    """Give whole cells, as near the camera's aspect ratio as a budget of `pixels` allows."""
    cells = max(1, pixels // stride**2)
    ideal = math.sqrt(cells * height / width), math.sqrt(cells * width / height)
    near = ({min(cells, max(1, rounding(side))) for rounding in (math.floor, math.ceil)} for side in ideal)
    rows, columns = max(
        (grid for grid in itertools.product(*near) if grid[0] * grid[1] <= cells),
        key=lambda grid: (grid[0] * grid[1], grid),
    )
    return rows * stride, columns * stride
