"""Altered views of a frame, so that a student meets more of the teacher's behaviour than a few drives show."""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from bnn_perception.sources.images import Rgb

_PLAIN_SHARE = 0.3
_OBJECT_SHARE = 0.5
Picture = NDArray[np.float32]


def altered(rgb: Rgb, size: tuple[int, int], another: Callable[[], Rgb], random: Generator) -> Rgb:
    """Give a view of `size` (height, width): zoomed, mirrored, recoloured, and perhaps with made-up objects in it.

    Without those objects, a student would learn to call everything on a road by the name of something familiar.
    """
    is_plain = random.random() < _PLAIN_SHARE
    view = _zoomed(rgb, size, random.uniform(0.85 if is_plain else 0.45, 1), random)
    if not is_plain:
        view = _recoloured(view, random.uniform(0, 1), random)
    for _ in range(random.integers(1, 4) if random.random() < _OBJECT_SHARE else 0):
        _paste_object(view, another, random)
    return view.clip(0, 255).astype(np.uint8)


def _zoomed(rgb: Rgb, size: tuple[int, int], share: float, random: Generator) -> Picture:
    height, width = (max(1, round(side * share)) for side in rgb.shape[:2])
    top, left = random.integers(len(rgb) - height + 1), random.integers(rgb.shape[1] - width + 1)
    part = rgb[top : top + height, left : left + width][:, :: random.choice([-1, 1])]
    method = cv2.INTER_AREA if height > size[0] else cv2.INTER_CUBIC
    return cv2.resize(np.ascontiguousarray(part), size[::-1], interpolation=method).astype(np.float32)


def _recoloured(picture: Picture, strength: float, random: Generator) -> Picture:
    def factor(spread: float, count: int | None = None) -> NDArray[np.float32]:
        return np.exp(random.normal(0, strength * spread, count), dtype=np.float32)

    picture = 255 * (picture.clip(0, 255) / 255) ** (factor(0.4) * 0.8**strength)
    grey, level = picture.mean(axis=2, keepdims=True), picture.mean()
    picture = (grey + (picture - grey) * factor(0.6) * 1.5**strength) * factor(0.12, 3)
    return np.asarray(level + (picture - level) * factor(0.35), np.float32)


def _paste_object(view: Picture, another: Callable[[], Rgb], random: Generator) -> None:
    height, width = view.shape[:2]
    side = max(8, round(min(height, width) * np.exp(random.uniform(np.log(0.12), np.log(0.8)))))
    top, left = random.integers((height - side) // 3, height - side + 1), random.integers(width - side + 1)
    cover, place = _silhouette(side, random), view[top : top + side, left : left + side]
    rounded = cv2.GaussianBlur(cover, (0, 0), side / 14)
    light = 1 + 1.5 * (rounded - np.roll(rounded, random.integers(-side // 12, side // 12 + 1, 2), (0, 1)))
    place *= 1 - random.uniform(0, 0.6) * np.roll(rounded, side // 12, 0)[:, :, None]
    edge = cv2.GaussianBlur(cover, (0, 0), 0.7)[:, :, None]
    place += edge * (_texture(side, another, random) * light[:, :, None] - place)


def _silhouette(side: int, random: Generator) -> Picture:
    """Give a body with limbs, or a solid with corners: 1 inside it."""
    cover = np.zeros((side, side), np.uint8)
    if random.random() < 0.3:
        corners = (side * random.uniform(0.08, 0.92, (random.integers(4, 10), 2))).astype(np.int32)
        return cv2.fillConvexPoly(cover, cv2.convexHull(corners), (1,)).astype(np.float32)
    for _ in range(random.integers(1, 5)):
        centre, axes = side * random.uniform(0.35, 0.65, 2), side * random.uniform(0.08, 0.3, 2)
        cv2.ellipse(
            cover, centre.astype(int).tolist(), axes.astype(int).tolist(), random.uniform(0, 180), 0, 360, 1, -1
        )
    for _ in range(random.integers(0, 5)):
        across = side * (random.uniform(0.3, 0.7) + random.uniform(-0.08, 0.08, 2))
        ends = (int(across[0]), side // 2), (int(across[1]), int(0.92 * side))
        cv2.line(cover, *ends, (1,), max(1, round(side * random.uniform(0.03, 0.09))))
    return cover.astype(np.float32)


def _texture(side: int, another: Callable[[], Rgb], random: Generator) -> Picture:
    """Give a turned part of another frame, or noise at several scales, in the colours of paint, fur or stone."""
    if random.random() < 0.4:
        part = np.rot90(_zoomed(another(), (side, side), random.uniform(0.08, 0.4), random), int(random.integers(1, 4)))
        pattern = (part.mean(axis=2) - part.mean()) / (part.std() + 4)
    else:
        grids = [random.standard_normal(random.integers(cells, 2 * cells, 2), np.float32) for cells in (2, 6, 18, 54)]
        pattern = sum(random.random() * cv2.resize(grid, (side, side), interpolation=cv2.INTER_CUBIC) for grid in grids)
    earth = np.array([1, 0.8, 0.6]) ** random.uniform(0, 1.5, (2, 1)) * random.uniform(10, 240, (2, 1))
    first, second = earth if random.random() < 0.65 else random.uniform(0, 255, (2, 3))
    share = 0.5 + 0.5 * np.tanh(np.exp(random.uniform(-1, 1.5)) * pattern)[:, :, None]
    return np.asarray(first + share * (second - first) + 6 * np.asarray(pattern)[:, :, None], np.float32)
