"""Novelty: how far each cell's features lie from those seen in training."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional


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
