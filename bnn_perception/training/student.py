"""`distil:` in a training config: the student's settings, its backbone, and the teacher's answers as its labels."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bnn_perception.datasets.clips import Clip, thinned, unlabelled_clips
from bnn_perception.datasets.labels import resized
from bnn_perception.datasets.truth import PixelReader
from bnn_perception.errors import ConfigError
from bnn_perception.heads.segmentation import SegmentationHead
from bnn_perception.model.backbone import Backbone, backbone_checksum, locate_backbone
from bnn_perception.model.manifest import BackboneSpec, SegmentationSpec
from bnn_perception.model.mobile import PRETRAINED, STRIDE, MobileBackbone, write_mobile
from bnn_perception.progress import track
from bnn_perception.training.config import DistilConfig, SegmentationConfig, SteeringConfig, TrainingConfig
from bnn_perception.training.distil import Teacher, distil
from bnn_perception.training.optimise import Stage
from bnn_perception.training.start import Origin

_HEAD = {"width": 96, "dropout": 0.2, "steps": 1000, "learning_rate": 1e-3}
"""A student's segmentation head is smaller, and has already been trained with the backbone."""
_STEERING = {"layers": 2}
_CENTRES = 1024
_MOST_TAUGHT = 600


def as_student(config: TrainingConfig, teacher: Teacher) -> TrainingConfig:
    """Give the config with the mobile backbone, and with each of the teacher's tasks that it leaves out."""
    old, segmentation, steering = teacher.manifest, config.segmentation, config.steering
    if {"layers", "stride", "precision"} & config.trunk.model_fields_set:
        raise ConfigError(
            "With `distil`, the backbone is the mobile one. Leave out trunk.layers, .stride and .precision."
        )
    if old.segmentation and not segmentation:
        segmentation = SegmentationConfig.model_construct(train=[], classes=old.segmentation.classes)
    if old.steering and not steering:
        steering = SteeringConfig.model_construct(drives=[], wheelbase=old.steering.wheelbase)
    backbone = config.trunk.unless_given({"name": PRETRAINED}).model_copy(update={"layers": [0, 1], "stride": STRIDE})
    return config.model_copy(
        update={
            "trunk": backbone,
            "segmentation": segmentation and segmentation.unless_given(_HEAD),
            "steering": steering and steering.unless_given(_STEERING),
            "novelty": config.novelty.unless_given({"centres": _CENTRES}),
            "licence": f"{config.licence} It was distilled from {old.name}: {old.licence}",
            "trained_on": f"{config.trained_on} It was distilled from {old.name}: {old.trained_on}",
        }
    )


def taught_clips(
    teacher: Teacher | None, settings: DistilConfig, seed: int
) -> tuple[list[Clip[PixelReader]], list[Clip[float]]]:
    """Label the frames, for the tasks that have no truth.

    Each label is drawn from the teacher's predictive distribution, so that the student learns its doubt too.
    """
    assert teacher
    random, labelled, steered = np.random.default_rng(seed), list[Clip[Any]](), list[Clip[Any]]()
    for clip in thinned([clip for entry in settings.frames for clip in unlabelled_clips(entry.inputs())], _MOST_TAUGHT):
        labels, angles = [], []
        for frame in track(clip.frames(), "the teacher's labels", len(clip.truths)):
            answer = teacher(rgb := frame.decode())
            if (shares := answer.probabilities) is not None:
                drawn = (shares.numpy().cumsum(axis=0)[:-1] < random.random(shares.shape[1:])).sum(
                    axis=0, dtype=np.uint8
                )
                labels.append(functools.partial(resized, drawn, rgb.shape))
            if answer.steering:
                angles.append(random.normal(answer.steering[0], answer.steering[1] ** 0.5))
        labelled += [dataclasses.replace(clip, truths=labels)] if labels else []  # type: ignore[arg-type]
        steered += [dataclasses.replace(clip, truths=angles)] if angles else []
    return labelled, steered


def distil_backbone(
    config: TrainingConfig, settings: DistilConfig, teacher: Teacher, stage: Stage, folder: Path
) -> tuple[Backbone, BackboneSpec, Origin | None]:
    """Write the backbone into `folder`. The origin holds the segmentation head that was trained with it."""
    origin, channels = None, MobileBackbone.channels
    stage.seed()
    if (task := config.segmentation) and teacher.manifest.segmentation:
        spec = SegmentationSpec(classes=teacher.manifest.segmentation.classes, width=task.width, dropout=task.dropout)
        head = SegmentationHead(
            channels=sum(channels), classes=len(spec.classes), width=spec.width, dropout=spec.dropout
        )
        origin = Origin(head, spec, keep=0.0)
    entries: Sequence[list[Clip[bool]]] = [unlabelled_clips(entry.inputs()) for entry in settings.frames]
    pretrained, pixels = locate_backbone(config.trunk.name), config.trunk.pixels
    network = distil(
        teacher, entries, settings, pretrained, origin.head if origin else None, pixels=pixels, stage=stage
    )
    folder.mkdir()
    write_mobile(network, folder)
    backbone = BackboneSpec(**config.trunk.model_dump(), sha256=backbone_checksum(folder), channels=list(channels))
    return Backbone(folder, backbone.layers, backbone.stride), backbone, origin
