"""Novelty: how far each cell's features lie from those seen in training."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from bnn_perception.errors import ConfigError


class NoveltyReference(nn.Module):
    """Unit-length `centres` of the familiar features, and the scores of familiar frames held out from them."""

    centres: Tensor
    calibration: Tensor

    def __init__(self, *, channels: int, centres: int, calibration_frames: int) -> None:
        super().__init__()
        self.register_buffer("centres", torch.zeros(centres, channels))
        self.register_buffer("calibration", torch.zeros(calibration_frames))

    def forward(self, features: Tensor) -> Tensor:
        return cell_novelty(features[:, -self.centres.shape[1] :], self.centres)


def cell_novelty(features: Tensor, centres: Tensor) -> Tensor:
    """1 less the best cosine similarity: `batch x channels x rows x columns` to `batch x 1 x rows x columns`."""
    directions = functional.normalize(features.float().flatten(2), dim=1)
    return (1 - (centres @ directions).amax(dim=1)).clamp_min(0).view(len(features), 1, *features.shape[-2:])


def frame_score(novelty: NDArray[np.float32]) -> float:
    """A frame's strangeness, from the novelty of the pixels that count. It uses no samples."""
    return float(novelty.mean(dtype=np.float64))


class IgnoreMask:
    """Pixels that stay out of a frame's scores, such as the bonnet: not zero in a mask of any size."""

    def __init__(self, mask: NDArray[np.generic] | None = None) -> None:
        if mask is not None and (mask.ndim != 2 or np.mean(mask != 0) > 0.9):
            raise ConfigError("The ignore mask must be height x width, and zero on at least a tenth of its pixels.")
        self._mask = torch.zeros(1, 1) if mask is None else torch.from_numpy(mask != 0).float()
        self._counted: NDArray[np.bool_] = np.ones((0, 0), bool)

    def counted(self, shape: tuple[int, ...]) -> NDArray[np.bool_]:
        """The other pixels, of a map of this shape."""
        if self._counted.shape != shape:
            share = functional.adaptive_avg_pool2d(self._mask[None], (shape[0], shape[1]))[0].numpy()
            self._counted = share <= max(0.5, float(share.min()))
        return self._counted
