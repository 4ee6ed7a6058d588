"""Labelled frames as a segmentation head is trained on them: random crops, and their loss."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from bnn_perception.datasets.labels import VOID, resized
from bnn_perception.heads.segmentation import MAP_SCALE, SampledLogits, SegmentationHead
from bnn_perception.posterior.networks import Networks
from bnn_perception.training.features import load_features
from bnn_perception.uncertainty.tensors import resize

CROP = 16
"""Cells along each side."""
_FEATURE_DROPOUT = 0.15


@dataclass(frozen=True)
class SegmentationExample:
    features: Path
    image: Tensor
    """uint8, `3 x 2h x 2w`: as much of the picture as the head reads."""
    labels: Tensor
    """uint8, `h x w`."""
    merged: list[int] = field(default_factory=list)
    """The label of each class, if these labels cannot tell some classes apart."""

    @classmethod
    def of(
        cls, features: Path, image: Tensor, labels: NDArray[np.uint8], *, cell: int, merged: Sequence[int] = ()
    ) -> "SegmentationExample":
        """`image` is the backbone's input; `labels` may have any size."""
        height, width = (MAP_SCALE * side // cell for side in image.shape[1:])
        small = resized(np.ascontiguousarray(labels), (height, width))
        return cls(features, resize(image[None], (2 * height, 2 * width))[0], torch.from_numpy(small), [*merged])

    def sampled(self, head: SegmentationHead, networks: list[Networks]) -> SampledLogits:
        return head.sample(load_features(self.features)[None], self.image[None], networks)


class Crops(NamedTuple):
    features: Tensor
    images: Tensor
    labels: Tensor
    merged: list[list[int]]


def crop_size(examples: Sequence[SegmentationExample]) -> tuple[int, int]:
    rows, columns = (min(CROP, *(example.labels.shape[axis] // MAP_SCALE for example in examples)) for axis in (0, 1))
    return rows, columns


def batch_of_crops(examples: Sequence[SegmentationExample], count: int, size: tuple[int, int]) -> Crops:
    chosen = [examples[index] for index in torch.randint(len(examples), (count,)).tolist()]
    features, images, labels = map(torch.stack, zip(*(_crop(each, *size) for each in chosen), strict=True))
    features = functional.dropout2d(features, _FEATURE_DROPOUT).contiguous(memory_format=torch.channels_last)
    images = images.contiguous(memory_format=torch.channels_last)
    return Crops(features, images, labels.long(), [each.merged for each in chosen])


def crop_start(side: int, size: int) -> int:
    """It is drawn from beyond the ends, since a uniform draw would seldom include the frame's edges."""
    return int(torch.randint(-size // 4, side - size + size // 4 + 1, ()).clamp(0, side - size))


def _crop(example: SegmentationExample, rows: int, columns: int) -> tuple[Tensor, Tensor, Tensor]:
    top = crop_start(example.labels.shape[0] // MAP_SCALE, rows)
    left = crop_start(example.labels.shape[1] // MAP_SCALE, columns)

    def window(scale: int) -> tuple[slice, slice]:
        return slice(scale * top, scale * (top + rows)), slice(scale * left, scale * (left + columns))

    image = example.image[(slice(None), *window(2 * MAP_SCALE))] * torch.empty(()).uniform_(0.6, 1.4)
    features, labels = load_features(example.features, window=window(1)), example.labels[window(MAP_SCALE)]
    return features, image.clamp(0, 255).to(torch.uint8), labels


def segmentation_loss(logits: Tensor, labels: Tensor, merged: Sequence[Sequence[int]] = ()) -> Tensor:
    """Cross-entropy, plus a soft IoU that keeps thin and rare classes from being given up.

    Where a frame's labels cannot tell some classes apart, only the sum of their probabilities is judged.
    """
    known, log_shares = labels != VOID, merged_log_shares(logits, merged)
    truth = torch.zeros_like(logits).scatter_(1, (labels * known)[:, None], known[:, None].float())
    cross_entropy = functional.nll_loss(log_shares, labels, ignore_index=VOID, reduction="sum")
    return cross_entropy / known.sum().clamp_min(1) - soft_iou(log_shares.exp() * known[:, None], truth)


def merged_log_shares(logits: Tensor, merged: Sequence[Sequence[int]]) -> Tensor:
    """Give the log probability of each label. `merged` has each frame's label of each class, if some share one."""
    log_shares = logits.log_softmax(dim=1)
    if not any(merged):
        return log_shares
    summed = [
        torch.zeros_like(frame).index_add(0, torch.tensor(groups), frame) if groups else frame
        for frame, groups in zip(log_shares.exp(), merged, strict=True)
    ]
    return torch.stack(summed).clamp_min(1e-12).log()


def soft_iou(shares: Tensor, truth: Tensor) -> Tensor:
    """Give the mean over the classes that occur. Both are `batch x classes x h x w`."""
    overlap, size = (shares * truth).sum(dim=(0, 2, 3)), truth.sum(dim=(0, 2, 3))
    iou = overlap / (shares.sum(dim=(0, 2, 3)) + size - overlap).clamp_min(1)
    return iou.sum() / (size > 0).sum().clamp_min(1)
