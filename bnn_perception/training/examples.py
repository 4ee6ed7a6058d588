"""From clips to what the heads are fitted on, through the cache of features."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import cv2
import numpy as np

from bnn_perception.datasets.clips import Clip, frames_of
from bnn_perception.datasets.labels import VOID, PixelReader, Pixels, check_cover
from bnn_perception.model.manifest import SteeringSpec
from bnn_perception.sources.images import Rgb
from bnn_perception.training.crops import SegmentationExample
from bnn_perception.training.features import FeatureCache
from bnn_perception.training.steering import SteeringData

T = TypeVar("T")
_ZOOM_SHARES = 0.6, 0.98
"""Of the frame's width and height."""


def labelled(
    clips: Sequence[Clip[PixelReader]], cache: FeatureCache, *, mirror: bool, zooms: int = 0, seed: int = 0
) -> list[SegmentationExample]:
    examples, random = [], np.random.default_rng(seed)
    merging = (clip.merged for clip in clips for _ in clip.truths)
    for (rgb, read), merged in zip(_decoded(clips), merging, strict=True):
        labels = read()
        check_cover(labels.shape, rgb.shape)
        views = list(zip(_views(rgb, mirror), _views(labels, mirror), strict=True))
        views += [_zoomed(*views[number % len(views)], random) for number in range(zooms)]
        for view, truth in views:
            image = cache.network_input(view)
            examples.append(SegmentationExample.of(cache.add(view), image, truth, cell=cache.stride, merged=merged))
    return examples


def without_labels(clips: Sequence[Clip[Any]], cache: FeatureCache) -> Iterator[SegmentationExample]:
    for rgb, _ in _decoded(clips):
        void = np.full((1, 1), VOID, np.uint8)
        yield SegmentationExample.of(cache.add(rgb), cache.network_input(rgb), void, cell=cache.stride)


def steered(clips: Sequence[Clip[float]], cache: FeatureCache, spec: SteeringSpec, *, mirror: bool) -> SteeringData:
    views = [[cache.add(view) for view in _views(rgb, mirror)] for rgb, _ in _decoded(clips)]
    return SteeringData.load(views, [angle for clip in clips for angle in clip.truths], spec)


def unlabelled(clips: Sequence[Clip[Any]], cache: FeatureCache) -> list[Path]:
    return [cache.add(rgb) for rgb, _ in _decoded(clips)]


def _views(pixels: Rgb, mirror: bool) -> list[Rgb]:
    return [pixels, pixels[:, ::-1]] if mirror else [pixels]


def _zoomed(rgb: Rgb, labels: Pixels, random: np.random.Generator) -> tuple[Rgb, Pixels]:
    """Enlarge a random part of the frame to the frame's size, and the same part of its labels to theirs."""
    shares = np.minimum(1, random.uniform(*_ZOOM_SHARES) * random.uniform(0.95, 1.05, 2))
    corner = random.uniform(0, 1 - shares)

    def part(pixels: Pixels, interpolation: int) -> Pixels:
        size = pixels.shape[1::-1]
        to_old = np.column_stack([np.diag(shares), corner * size + (shares - 1) / 2])
        flags = interpolation | cv2.WARP_INVERSE_MAP
        return np.asarray(cv2.warpAffine(pixels, to_old, size, flags=flags, borderMode=cv2.BORDER_REPLICATE), np.uint8)

    return part(rgb, cv2.INTER_CUBIC), part(labels, cv2.INTER_NEAREST)


def _decoded(clips: Sequence[Clip[T]]) -> Iterator[tuple[Rgb, T]]:
    return ((frame.decode(), truth) for frame, truth in frames_of(clips, "features"))
