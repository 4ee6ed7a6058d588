"""Worked examples of `Network`, and the preprocessing that they share. Their weights are random until trained."""

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


def to_batch(pixels: NDArray[np.uint8], height: int, width: int) -> Tensor:
    """`H x W x 3` bytes to `1 x 3 x height x width`, from -1 to 1."""
    small = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA)
    return torch.from_numpy(small).permute(2, 0, 1)[None] / 127.5 - 1
