"""Resizing pictures and scores exactly as a network's own code does, since one grey level can change its labels.

Sizes are (height, width).
"""

from typing import Literal

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

INTERPOLATIONS = {
    "opencv_linear": cv2.INTER_LINEAR,
    "opencv_area": cv2.INTER_AREA,
    "opencv_cubic": cv2.INTER_CUBIC,
    "opencv_nearest": cv2.INTER_NEAREST,
}
_ONE_WEIGHT, _ONE_COLOUR = 1 << 11, 1 << 14
"""What stands for 1 in OpenCV's fixed-point weights for resizing, and for colours."""


def resize(images: Tensor, size: tuple[int, int], interpolation: int) -> Tensor:
    """Resize uint8 `batch x 3 x H x W` to `size` (height, width) with `cv2.resize`, or in a trace with `in_torch`."""
    if torch.jit.is_tracing():  # type: ignore[attr-defined,no-untyped-call]
        return in_torch(images, size, interpolation)
    pictures = images.permute(0, 2, 3, 1).cpu().numpy()
    resized = np.stack([cv2.resize(each, size[::-1], interpolation=interpolation) for each in pictures])
    return torch.from_numpy(resized).to(images.device).permute(0, 3, 1, 2)


def in_torch(images: Tensor, size: tuple[int, int], interpolation: int) -> Tensor:
    """Do as `resize`, in operators that can be exported. Area and cubic can be one grey level off on a few pixels."""
    if interpolation == cv2.INTER_NEAREST:
        return nearest(images, size)
    values, (height, width) = images.float(), map(int, images.shape[2:])
    if interpolation == cv2.INTER_LINEAR:
        return _linear(values, size).to(torch.uint8)
    enlarges = size[0] > height or size[1] > width
    for length, wanted in ((height, size[0]), (width, size[1])):
        # Resizing an identity matrix shows the weights. INTER_AREA has others if either axis is enlarged.
        shape = (2 if enlarges and interpolation == cv2.INTER_AREA else 1) * length, wanted
        matrix = cv2.resize(np.eye(length, dtype=np.float32), shape, interpolation=interpolation)
        matrix = matrix[:, :: shape[0] // length]
        taps = np.argsort(-np.abs(matrix), axis=1)[:, : np.count_nonzero(matrix, axis=1).max()]
        weights = np.take_along_axis(matrix, taps, axis=1)
        first, *others = (_rows(values, rows) * _column(weight) for rows, weight in zip(taps.T, weights.T, strict=True))
        values = sum(others, first).transpose(2, 3)
    return (values + 0.5).floor().clamp(0, 255).to(torch.uint8)


def nearest(maps: Tensor, size: tuple[int, int]) -> Tensor:
    """Resize the last two axes as `cv2.INTER_NEAREST` does."""
    for axis, wanted in zip((maps.ndim - 1, maps.ndim - 2), size[::-1], strict=True):
        if (length := int(maps.shape[axis])) != wanted:
            places = (np.arange(wanted) * (1 / (wanted / length))).astype(np.int64)
            maps = maps.index_select(axis, torch.from_numpy(places).to(maps.device))
    return maps


def to_yuv(pixels: Tensor) -> Tensor:
    """Convert `batch x 3 x H x W` floats from 0 to 255 as `cv2.COLOR_RGB2YUV` converts bytes."""

    def rounded(fixed: Tensor) -> Tensor:
        return (fixed / _ONE_COLOUR + 0.5).floor()

    red, green, blue = pixels[:, :1], pixels[:, 1:2], pixels[:, 2:]
    luma = rounded(4899 * red + 9617 * green + 1868 * blue)
    chroma = [rounded(8061 * (blue - luma)) + 128, rounded(14369 * (red - luma)) + 128]
    return torch.cat([luma, *chroma], dim=1).clamp(0, 255)


def _linear(values: Tensor, size: tuple[int, int]) -> Tensor:
    """OpenCV's fixed-point sums: along each row, less 4 bits, and then down, less 16 and 2 bits."""
    height, width = map(int, values.shape[2:])
    columns = values.transpose(2, 3)
    left, right = (_rows(columns, at) * _column(weight) for at, weight in _linear_taps(width, size[1], clamp=True))
    wide, terms = ((left + right) / 16).floor().transpose(2, 3), []
    for at, weight in _linear_taps(height, size[0], clamp=False):
        # The product is taken a byte at a time, since float32 holds whole numbers only up to 2^24.
        rows, high, low = _rows(wide, at), _column(weight // 256), _column(weight % 256)
        terms.append(((rows * high + (rows * low / 256).floor()) / 256).floor())
    return ((terms[0] + terms[1] + 2) / 4).floor()


def _linear_taps(length: int, wanted: int, *, clamp: bool) -> list[tuple[NDArray[np.int64], NDArray[np.float32]]]:
    """Give the two places that each new one mixes, with their weights. OpenCV clamps those weights only across."""
    places = ((np.arange(wanted) + 0.5) * (1 / (wanted / length)) - 0.5).astype(np.float32)
    places = places.clip(0, length - 1) if clamp else places
    first, share = np.floor(places).astype(np.int64), places - np.floor(places)
    taps = (first, 1 - share), (first + 1, share)
    return [(at.clip(0, length - 1), np.rint(weight * _ONE_WEIGHT)) for at, weight in taps]


def _rows(values: Tensor, places: NDArray[np.int64]) -> Tensor:
    return values.index_select(2, torch.from_numpy(places.copy()))


def _column(weights: NDArray[np.float32]) -> Tensor:
    return torch.from_numpy(weights.astype(np.float32)[:, None])


Enlarge = Literal["linear", "align_corners", "nearest"]
"""`linear` is torch's bilinear with `align_corners=False`, which is also OpenCV's."""
_AT_ONCE = 16
"""How many classes are enlarged together. A hundred would take 0.8 GB at 1080p."""


def enlarged(scores: Tensor, size: tuple[int, int], way: Enlarge) -> Tensor:
    if way == "nearest":
        return nearest(scores, size)
    scores = scores.contiguous(memory_format=torch.channels_last)
    return functional.interpolate(scores, size, mode="bilinear", align_corners=way == "align_corners")


def top_classes(scores: Tensor, size: tuple[int, int], way: Enlarge) -> Tensor:
    """Give the top class of the enlarged scores, as uint8 `N x height x width`."""
    if way == "nearest" or scores.shape[2:] == size:
        labels = scores.contiguous(memory_format=torch.channels_last).max(dim=1).indices
        return nearest(labels.to(torch.uint8), size)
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
