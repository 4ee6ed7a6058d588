"""Batches of 8-bit images."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional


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
