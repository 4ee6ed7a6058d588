"""Trunk features of training images, computed once and kept on disk."""

import hashlib
import io
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bnn_perception.cache import is_intact, write_entry
from bnn_perception.model.bundle import AnyBundle
from bnn_perception.model.manifest import TrunkChoice, TrunkSpec
from bnn_perception.model.onnx_trunk import onnx_trunk
from bnn_perception.model.runtime import cache_folder
from bnn_perception.model.trunk import Trunk, locate_trunk, trunk_checksum
from bnn_perception.tasks.images import resize


def default_cache() -> Path:
    return cache_folder() / "features"


def measured_trunk(origin: TrunkChoice | AnyBundle) -> tuple[Trunk, TrunkSpec]:
    """Load a backbone, or a bundle's trunk, and describe it for a new bundle."""
    if isinstance(origin, TrunkChoice):
        choice, folder, stride = origin, locate_trunk(origin.name), origin.stride
    else:
        choice, folder, stride = origin.manifest.trunk, origin.trunk_folder(), origin.stride()
    trunk = Trunk(folder, choice.layers, stride)
    measured = {"stride": trunk.stride, "sha256": trunk_checksum(folder), "channels": trunk.channels}
    spec = TrunkSpec(**choice.model_dump() | measured)
    return onnx_trunk(folder, spec, trunk.stride, int8=True) if spec.precision == "int8" else trunk, spec


class FeatureCache:
    """This holds one half-precision file per picture, named by the trunk and the pixels, so no entry can go stale."""

    def __init__(self, trunk: Trunk, spec: TrunkSpec, folder: Path) -> None:
        self._trunk = trunk
        self.stride = trunk.stride
        self._pixels = spec.pixels
        identity = f"{spec.weights} {spec.layers} {trunk.stride}"
        self._folder = folder / hashlib.sha256(identity.encode()).hexdigest()[:16]
        self._folder.mkdir(parents=True, exist_ok=True)

    def network_input(self, rgb: NDArray[np.uint8]) -> Tensor:
        """Return a camera frame, `H x W x 3`, as the trunk sees it: uint8, `3 x height x width`."""
        frame = torch.from_numpy(rgb.copy())[None].permute(0, 3, 1, 2)
        return resize(frame, self._trunk.input_size(rgb.shape[0], rgb.shape[1], self._pixels))[0]

    def add(self, rgb: NDArray[np.uint8]) -> Path:
        """Cache this frame's features, and return their file for `load_features`."""
        image = self.network_input(rgb)
        path = self._folder / f"{hashlib.sha256(str(image.shape).encode() + image.numpy().tobytes()).hexdigest()}.npy"
        if not is_intact(path):
            device = self._trunk.mean.device
            with torch.inference_mode():
                features = self._trunk(image[None].to(device))[0].half().cpu()
            np.save(contents := io.BytesIO(), features.numpy())
            write_entry(path, contents.getvalue())
        return path


def load_features(path: Path, last: int = 0, window: tuple[slice, slice] = (slice(None), slice(None))) -> Tensor:
    """float32 `channels x rows x columns`: only the `last` channels, and the rows and columns in `window`, if given."""
    return torch.from_numpy(np.array(np.load(path, mmap_mode="r")[-last:, window[0], window[1]])).float()
