"""Enlarging a network's `N x classes x h x w` scores in the way that its own code does. Sizes are (height, width)."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from bnn_perception.model import opencv

Enlarge = Literal["linear", "align_corners", "nearest"]
"""`linear` is torch's bilinear with `align_corners=False`, which is also OpenCV's."""
_AT_ONCE = 16
"""How many classes are enlarged together. A hundred would take 0.8 GB at 1080p."""


def enlarged(scores: Tensor, size: tuple[int, int], way: Enlarge) -> Tensor:
    if way == "nearest":
        return opencv.nearest(scores, size)
    scores = scores.contiguous(memory_format=torch.channels_last)
    return functional.interpolate(scores, size, mode="bilinear", align_corners=way == "align_corners")


def top_classes(scores: Tensor, size: tuple[int, int], way: Enlarge) -> Tensor:
    """Give the top class of the enlarged scores, as uint8 `N x height x width`."""
    if way == "nearest" or scores.shape[2:] == size:
        labels = scores.contiguous(memory_format=torch.channels_last).max(dim=1).indices
        return opencv.nearest(labels.to(torch.uint8), size)
    if scores.shape[1] <= _AT_ONCE:
        return enlarged(scores, size, way).max(dim=1).indices.to(torch.uint8)
    best = labels = scores.new_tensor(-torch.inf)
    for classes in _contenders(scores).split(_AT_ONCE):
        top, places = enlarged(scores[:, classes], size, way).max(dim=1)
        labels, best = torch.where(top > best, classes.to(top.dtype)[places], labels), top.maximum(best)
    return labels.to(torch.uint8)


def _contenders(scores: Tensor) -> Tensor:
    """Give the classes that could be on top between some four neighbouring cells. An exported graph keeps them all."""
    if torch.jit.is_tracing():  # type: ignore[attr-defined,no-untyped-call]
        return torch.arange(int(scores.shape[1]))
    highest, lowest = (sign * functional.max_pool2d(sign * scores, 2, stride=1, padding=1) for sign in (1, -1))
    return (~(highest < lowest.amax(dim=1, keepdim=True))).any(dim=(0, 2, 3)).nonzero()[:, 0]
