"""Backbone features of training images, computed once and kept on disk."""

import hashlib
import io
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bnn_perception.cache import cache_folder, is_intact, write_entry
from bnn_perception.model.backbone import Backbone, backbone_checksum, locate_backbone
from bnn_perception.model.bundle import AnyBundle
from bnn_perception.model.manifest import BackboneChoice, BackboneSpec
from bnn_perception.model.onnx_backbone import onnx_backbone
from bnn_perception.uncertainty.tensors import resize


def default_cache() -> Path:
    return cache_folder() / "features"


def measured_backbone(origin: BackboneChoice | AnyBundle) -> tuple[Backbone, BackboneSpec]:
    """Load a backbone, by name or from a bundle, and describe it for a new bundle."""
    if isinstance(origin, BackboneChoice):
        choice, folder, stride = origin, locate_backbone(origin.name), origin.stride
    else:
        choice, folder, stride = origin.manifest.trunk, origin.backbone_folder(), origin.stride()
    backbone = Backbone(folder, choice.layers, stride)
    measured = {"stride": backbone.stride, "sha256": backbone_checksum(folder), "channels": backbone.channels}
    spec = BackboneSpec(**choice.model_dump() | measured)
    return onnx_backbone(folder, spec, backbone.stride, int8=True) if spec.precision == "int8" else backbone, spec


class FeatureCache:
    """This holds a half-precision file per picture, named by the backbone and the pixels, so none can go stale."""

    def __init__(self, backbone: Backbone, spec: BackboneSpec, folder: Path) -> None:
        self._backbone = backbone
        self.stride = backbone.stride
        self._pixels = spec.pixels
        identity = f"{spec.weights} {spec.layers} {backbone.stride}"
        self._folder = folder / hashlib.sha256(identity.encode()).hexdigest()[:16]
        self._folder.mkdir(parents=True, exist_ok=True)

    def network_input(self, rgb: NDArray[np.uint8]) -> Tensor:
        """Return a camera frame, `H x W x 3`, as the backbone sees it: uint8, `3 x height x width`."""
        frame = torch.from_numpy(rgb.copy())[None].permute(0, 3, 1, 2)
        return resize(frame, self._backbone.input_size(rgb.shape[0], rgb.shape[1], self._pixels))[0]

    def add(self, rgb: NDArray[np.uint8]) -> Path:
        """Cache this frame's features, and return their file for `load_features`."""
        image = self.network_input(rgb)
        path = self._folder / f"{hashlib.sha256(str(image.shape).encode() + image.numpy().tobytes()).hexdigest()}.npy"
        if not is_intact(path):
            device = self._backbone.mean.device
            with torch.inference_mode():
                features = self._backbone(image[None].to(device))[0].half().cpu()
            np.save(contents := io.BytesIO(), features.numpy())
            write_entry(path, contents.getvalue())
        return path


def load_features(path: Path, last: int = 0, window: tuple[slice, slice] = (slice(None), slice(None))) -> Tensor:
    """float32 `channels x rows x columns`: only the `last` channels, and the rows and columns in `window`, if given."""
    return torch.from_numpy(np.array(np.load(path, mmap_mode="r")[-last:, window[0], window[1]])).float()
