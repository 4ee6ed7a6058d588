"""Masks of any size, and the pixels that stay out of a frame's scores."""

import hashlib
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from bnn_perception.errors import ConfigError

_Value = TypeVar("_Value", bound=np.generic)


class IgnoreMask:
    """These are pixels that stay out of a frame's scores, such as the bonnet: not zero in a mask of any size."""

    def __init__(self, mask: NDArray[np.generic] | None = None) -> None:
        if mask is not None and (mask.ndim != 2 or np.mean(mask != 0) > 0.9):
            raise ConfigError("The ignore mask must be height x width, and zero on at least a tenth of its pixels.")
        self._mask = torch.zeros(1, 1) if mask is None else torch.from_numpy(mask != 0).float()
        self._counted: dict[tuple[int, ...], NDArray[np.bool_]] = {}
        self._weights: dict[tuple[tuple[int, ...], torch.device], Tensor] = {}

    def checksum(self) -> str:
        return hashlib.sha256(str(self._mask.shape).encode() + self._mask.numpy().tobytes()).hexdigest()

    def counted(self, shape: tuple[int, ...]) -> NDArray[np.bool_]:
        """Say which pixels of a map of this shape are not ignored."""
        if shape not in self._counted:
            share = functional.adaptive_avg_pool2d(self._mask[None], (shape[0], shape[1]))[0].numpy()
            self._counted[shape] = share <= max(0.5, float(share.min()))
        return self._counted[shape]

    def weights(self, shape: tuple[int, ...], device: torch.device) -> Tensor:
        """Give the same as ones and zeros, `1 x h x w`. They stay on the device, where a CUDA graph reads them."""
        if (shape, device) not in self._weights:
            self._weights[shape, device] = torch.from_numpy(self.counted(shape))[None].to(device, torch.float32)
        return self._weights[shape, device]

    def counted_at(self, shape: tuple[int, ...]) -> NDArray[np.bool_]:
        """Say the same of a large image, such as a frame's labels, by the nearest pixel of the mask."""
        return nearest(self._mask.numpy() == 0, shape)


def nearest(values: NDArray[_Value], shape: tuple[int, ...]) -> NDArray[_Value]:
    """Resize a mask, by the old pixel that lies under the middle of each new one."""
    rows, columns = ((2 * np.arange(new) + 1) * old // (2 * new) for new, old in zip(shape, values.shape, strict=True))
    return np.asarray(values[rows][:, columns])
