"""Named tensors, and the few operations on them that must work in eager torch, a CUDA graph and ONNX alike."""

import functools

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

Tensors = dict[str, Tensor]
"""Each has the batch as its first axis."""


@functools.cache
def constant(values: tuple[float, ...], device: torch.device) -> Tensor:
    """Give these numbers on the device. They are copied there once, since a CUDA graph can hold no such copy."""
    with torch.inference_mode(False):
        return torch.tensor(values, dtype=torch.float32, device=device)


def frame_mean(values: Tensor, counted: Tensor) -> Tensor:
    """Average `batch x ...` values over the pixels at which `counted` is 1. With none, it is 0."""
    return (values * counted).flatten(1).sum(dim=1) / counted.flatten(1).sum(dim=1).clamp_min(1)


def resize(images: Tensor, size: tuple[int, int]) -> Tensor:
    """Resize uint8 `batch x 3 x H x W` to `size` (height, width) with antialiasing, on its own device."""
    if images.shape[-2:] == size:
        return images
    if images.device.type == "cpu":
        return functional.interpolate(images, size, mode="bilinear", antialias=True)
    # Only the CPU has an 8-bit kernel. Rounding keeps the two within one grey level.
    return functional.interpolate(images.float(), size, mode="bilinear", antialias=True).round().to(torch.uint8)


def dummy_image(height: int, width: int, seed: int = 0) -> Tensor:
    """Return a picture to warm up, check or time on: uint8 `1 x 3 x height x width`."""
    return resize(
        torch.from_numpy(np.random.default_rng(seed).integers(0, 256, (1, 3, 6, 8), np.uint8)), (height, width)
    )
