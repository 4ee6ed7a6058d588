"""From clips to what the heads are fitted on, through the cache of features."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from bnn_perception.datasets.clips import Clip
from bnn_perception.datasets.labels import VOID, check_cover
from bnn_perception.datasets.truth import PixelReader
from bnn_perception.model.manifest import SteeringSpec
from bnn_perception.progress import track
from bnn_perception.sources.images import Rgb
from bnn_perception.training.crops import SegmentationExample
from bnn_perception.training.features import FeatureCache
from bnn_perception.training.steering import SteeringData

T = TypeVar("T")


def labelled(clips: Sequence[Clip[PixelReader]], cache: FeatureCache, *, mirror: bool) -> list[SegmentationExample]:
    examples = []
    merging = (clip.merged for clip in clips for _ in clip.truths)
    for (rgb, read), merged in zip(_decoded(clips), merging, strict=True):
        labels = read()
        check_cover(labels.shape, rgb.shape)
        for view, truth in zip(_views(rgb, mirror), _views(labels, mirror), strict=True):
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


def _decoded(clips: Sequence[Clip[T]]) -> Iterator[tuple[Rgb, T]]:
    pairs = (pair for clip in clips for pair in zip(clip.frames(), clip.truths, strict=True))
    for frame, truth in track(pairs, "features", sum(len(clip.truths) for clip in clips)):
        yield frame.decode(), truth
