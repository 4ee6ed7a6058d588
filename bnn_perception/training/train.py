"""`bnn train`: from a config to a bundle."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from bnn_perception.inference.cuda import choose_device
from bnn_perception.network.bundle import Bundle, new_segmentation_head, write_bundle
from bnn_perception.network.manifest import Manifest, SegmentationSpec, SteeringSpec, TrunkSpec
from bnn_perception.network.trunk import Trunk, locate_trunk, trunk_checksum
from bnn_perception.progress import track
from bnn_perception.sources.images import Rgb
from bnn_perception.sources.labels import check_cover
from bnn_perception.staging import new_folder
from bnn_perception.training.config import TrainingConfig
from bnn_perception.training.features import FeatureCache, default_cache
from bnn_perception.training.folds import time_folds
from bnn_perception.training.footage import Clip, LabelReader, labelled_clips, steered_clips
from bnn_perception.training.novelty import check_enough_frames, fit_novelty
from bnn_perception.training.segmentation import SegmentationExample, fit_segmentation
from bnn_perception.training.steering import SteeringData, fit_steering

T = TypeVar("T")


def train_bundle(
    config: TrainingConfig, out: Path, *, cache: Path | None = None, msg_path: Sequence[Path] = (), device: str = "auto"
) -> Manifest:
    """`device` runs the trunk; the heads are small, and train on the CPU."""
    with new_folder(out) as folder, torch.random.fork_rng(devices=[]):
        torch.manual_seed(config.seed)
        bundle = _fit_bundle(config, cache or default_cache(), choose_device(device), msg_path)
        write_bundle(bundle, folder)
    return bundle.manifest


def _fit_bundle(config: TrainingConfig, cache_folder: Path, device: torch.device, msg_path: Sequence[Path]) -> Bundle:
    segmentation, steering = config.segmentation, config.steering
    train = labelled_clips(segmentation.train, segmentation) if segmentation else []
    val = labelled_clips(segmentation.val, segmentation) if segmentation else []
    steered = steered_clips(steering.drives, msg_path) if steering else []
    # Footage that both tasks use counts once, or one copy would vouch for the other across folds.
    clips: list[Clip[Any]] = [*train, *val, *steered]
    familiar = list({clip.path.resolve(): clip for clip in clips}.values())

    def folds(clips: Sequence[Clip[Any]]) -> NDArray[np.int64]:
        return time_folds([clip.times_ns for clip in clips], folds=config.folds, block_seconds=config.block_seconds)

    familiar_folds, steering_folds = folds(familiar), folds(steered) if steered else None
    check_enough_frames(len(familiar_folds), config.novelty.false_alarm_rate)

    trunk_folder = locate_trunk(config.trunk.name)
    trunk = Trunk(trunk_folder, config.trunk.layers).to(device)
    trunk_spec = TrunkSpec(**config.trunk.model_dump(), sha256=trunk_checksum(trunk_folder), channels=trunk.channels)
    identity = f"{trunk_spec.sha256} {trunk_spec.layers}"
    cache = FeatureCache(trunk, identity=identity, pixels=trunk_spec.pixels, folder=cache_folder)

    figures: dict[str, float] = {}
    segmentation_spec = segmentation_head = steering_spec = steering_head = None
    if segmentation:
        segmentation_spec = SegmentationSpec(**segmentation.model_dump(include={"classes", "width", "dropout"}))
        segmentation_head = new_segmentation_head(segmentation_spec, trunk_spec)
        examples = _labelled(train, cache, trunk.cell, segmentation.mirror), _labelled(val, cache, trunk.cell, False)
        figures |= fit_segmentation(segmentation_head, *examples, segmentation)
    if steering and steering_folds is not None:
        shape = steering.model_dump(include={"skip_top", "width", "dropout", "linear_spread", "wheelbase"})
        steering_spec = SteeringSpec(channels=sum(trunk.channels[-steering.layers :]), **shape)
        views = [[cache.add(view) for view in _views(rgb, steering.mirror)] for rgb, _ in _decoded(steered)]
        data = SteeringData.load(views, [angle for clip in steered for angle in clip.truths], steering_spec)
        steering_head, steering_figures = fit_steering(data, steering_folds, steering_spec, steering)
        figures |= steering_figures
    frames = [cache.add(rgb) for rgb, _ in _decoded(familiar)]
    novelty_spec, reference = fit_novelty(frames, familiar_folds, config.novelty, channels=trunk.channels[-1])

    manifest = Manifest(
        **config.model_dump(include={"name", "licence", "trained_on"}),
        trunk=trunk_spec,
        segmentation=segmentation_spec,
        steering=steering_spec,
        novelty=novelty_spec,
        training=figures,
    )
    return Bundle(manifest, segmentation_head, steering_head, reference)


def _labelled(
    clips: Sequence[Clip[LabelReader]], cache: FeatureCache, cell: int, mirror: bool
) -> list[SegmentationExample]:
    examples = []
    for rgb, read in _decoded(clips):
        labels = read()
        check_cover(labels.shape, rgb.shape)
        for view, truth in zip(_views(rgb, mirror), _views(labels, mirror), strict=True):
            examples.append(SegmentationExample.of(cache.add(view), cache.network_input(view), truth, cell=cell))
    return examples


def _views(pixels: Rgb, mirror: bool) -> list[Rgb]:
    return [pixels, pixels[:, ::-1]] if mirror else [pixels]


def _decoded(clips: Sequence[Clip[T]]) -> Iterator[tuple[Rgb, T]]:
    pairs = (pair for clip in clips for pair in zip(clip.frames(), clip.truths, strict=True))
    for frame, truth in track(pairs, "features", sum(len(clip.truths) for clip in clips)):
        yield frame.decode(), truth
