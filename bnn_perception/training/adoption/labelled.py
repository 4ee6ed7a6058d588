"""What adoption fits to a few labelled frames: the correcting head, the temperature and the expected error."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from bnn_perception.datasets.clips import Clip, common_merging
from bnn_perception.datasets.truth import PixelReader
from bnn_perception.errors import InputError
from bnn_perception.model.adopted import AdoptedModel
from bnn_perception.ood.detector import IgnoreMask
from bnn_perception.ood.risk import RiskSpec
from bnn_perception.posterior.networks import drawn_networks
from bnn_perception.progress import track
from bnn_perception.tasks.surround import Surround
from bnn_perception.training import examples
from bnn_perception.training.adoption.config import AdoptionConfig
from bnn_perception.training.checkpoints import Stage
from bnn_perception.training.crops import SegmentationExample, batch_of_crops, crop_size, segmentation_loss
from bnn_perception.training.features import FeatureCache, load_features
from bnn_perception.training.footage import BLOCK_SECONDS
from bnn_perception.training.labelled import LEAST_FRAMES, Judgeable, fit_to_labels
from bnn_perception.training.optimise import optimise
from bnn_perception.training.risk import Split
from bnn_perception.training.temperature import SAMPLES

_FOLDS = 3
_BATCH = 8
_LEARNING_RATE = 3e-3


@dataclass(frozen=True)
class LabelledPlan:
    clips: list[Clip[PixelReader]]
    split: Split

    @classmethod
    def of(cls, clips: list[Clip[PixelReader]], confidence: float) -> "LabelledPlan":
        if (count := sum(len(clip.truths) for clip in clips)) < LEAST_FRAMES:
            raise InputError(f"`labels` has {count} labelled frames, and at least {LEAST_FRAMES} are needed.")
        common_merging(clips)
        seconds = [[(stamp - clip.times_ns[0]) / 1e9 for stamp in clip.times_ns] for clip in clips]
        return cls(clips, Split.of(seconds, block_seconds=BLOCK_SECONDS, confidence=confidence))


def fit_labels(
    model: AdoptedModel, plan: LabelledPlan, config: AdoptionConfig, cache: FeatureCache, stage: Stage
) -> RiskSpec:
    """Train the model's correcting head, if it has one. Each frame is then judged by a head that has not seen it."""
    surround, frames = model.bundle.surround, [frame for clip in plan.clips for frame in clip.frames()]
    reads = [read for clip in plan.clips for read in clip.truths]
    views = 2 if config.correct else 1
    shown = examples.labelled(plan.clips, cache, mirror=views == 2)
    judges, masks = [surround] * len(frames), model.network.draw(0, SAMPLES)

    def passes(number: int, *, mirror: bool = False, sampled: bool = False) -> Tensor:
        rgb = frames[number].decode()
        frame = torch.from_numpy((rgb[:, ::-1] if mirror else rgb).copy())[None]
        height, width = shown[views * number].labels.shape
        found = model.answer(frame, (height, width), masks if sampled else ())[1]
        return found[1:] if len(found) > 1 else found

    if config.correct:
        for place in track(range(len(shown)), "the network's answers"):
            shown[place] = replace(shown[place], logits=passes(place // 2, mirror=place % 2 == 1)[0])
        blocks = plan.split.blocks
        folds = blocks * _FOLDS // (blocks.max() + 1)
        for fold in np.unique(folds).tolist():
            seen = [example for place, example in enumerate(shown) if folds[place // 2] != fold]
            other = _corrected(copy.deepcopy(surround), seen, config.correct.steps, stage.within(f"fold {fold + 1}"))
            judges = [other if mine == fold else judge for mine, judge in zip(folds, judges, strict=True)]
        _corrected(surround, shown, config.correct.steps, stage)

    def judgeable(label: str) -> Iterator[Judgeable]:
        for number in track(range(len(frames)), label):
            example, networks = shown[views * number], drawn_networks(judges[number].posteriors(), 0, SAMPLES)
            features, logits = load_features(example.features)[None], passes(number, sampled=True)[None]
            yield judges[number].sample(features, example.image[None], logits, networks), reads[number]()

    drivable, merged = model.description.drivable, common_merging(plan.clips)
    return fit_to_labels(judgeable, plan.split, drivable, merged, IgnoreMask(), config.false_alarm_rate)


def _corrected(surround: Surround, seen: Sequence[SegmentationExample], steps: int, stage: Stage) -> Surround:
    correction, size = surround.correction, crop_size(seen)
    assert correction

    def loss() -> Tensor:
        crops = batch_of_crops(seen, _BATCH, size)
        return segmentation_loss(
            correction(crops.features, crops.images, crops.logits).contiguous(), crops.labels, crops.merged
        )

    stage = stage.within("correction", correction, seen, steps)
    optimise(correction.requires_grad_(), loss, None, steps=steps, learning_rate=_LEARNING_RATE, stage=stage)
    return surround
