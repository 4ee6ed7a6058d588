"""The expected error of a new segmentation head, from frames that it, or a head trained like it, has not seen."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from bnn_perception.datasets.clips import thinned
from bnn_perception.datasets.labels import PixelReader
from bnn_perception.heads.reduction import mean_probabilities
from bnn_perception.heads.segmentation import SegmentationHead
from bnn_perception.ood.masks import IgnoreMask
from bnn_perception.ood.risk import HARMFUL_ERROR, RiskSpec
from bnn_perception.progress import track
from bnn_perception.training import examples
from bnn_perception.training.blocks import time_blocks
from bnn_perception.training.calibration import ExpectedErrors
from bnn_perception.training.config import SegmentationConfig, TrainingConfig
from bnn_perception.training.crops import SegmentationExample
from bnn_perception.training.features import FeatureCache
from bnn_perception.training.plan import Plan, RiskPlan
from bnn_perception.training.risk import Observation, doubts_of, fit_risk

_SAMPLES = 32
_UNLABELLED_FRAMES = 200
Examples = Sequence[SegmentationExample]


@dataclass(frozen=True)
class HeldOut:
    risk: RiskSpec
    """It has no limit yet."""
    frames: Examples
    """The labelled frames that it was fitted on."""
    observations: list[Observation | None]


def held_out_risk(
    head: SegmentationHead,
    train: Examples,
    val: Examples,
    plan: RiskPlan,
    config: SegmentationConfig,
    fit: Callable[[Examples, str], SegmentationHead],
) -> HeldOut:
    """`fit` trains another head on some examples, under a label. In `train`, a frame's other views follow it."""
    observe = functools.partial(_observe, drivable=[entry.drivable for entry in config.classes])
    if plan.folds is None:
        frames, observations = val, observe(head, list(zip(val, plan.labels, strict=True)))
    else:
        views, folds = len(train) // len(plan.folds), np.unique(plan.folds).tolist()
        frames, observations = train[::views], [None] * len(plan.folds)
        for fold in folds:
            seen = [example for index, example in enumerate(train) if plan.folds[index // views] != fold]
            other, unseen = fit(seen, f"fold {fold + 1} of {len(folds)}"), np.flatnonzero(plan.folds == fold).tolist()
            judged = observe(other, [(frames[index], plan.labels[index]) for index in unseen])
            for index, observation in zip(unseen, judged, strict=True):
                observations[index] = observation
    return HeldOut(fit_risk(observations, plan.split), frames, observations)


def familiar_errors(
    held_out: HeldOut,
    head: SegmentationHead,
    plan: Plan,
    config: TrainingConfig,
    cache: FeatureCache,
    old: RiskSpec | None,
) -> tuple[RiskSpec, ExpectedErrors]:
    """Give the risk, and its expected errors on the held-out labelled frames and on the drives that only steer."""
    assert config.segmentation
    assert plan.risk
    settings, drivable = config.segmentation.risk, [entry.drivable for entry in config.segmentation.classes]
    harmful = settings.harmful_error or (old.harmful_error if old else HARMFUL_ERROR)
    on_road = (held_out.risk if settings.drivable_bound else held_out.risk.without_bounds()).drivable
    risk = held_out.risk.model_copy(update={"harmful_error": harmful, "drivable": on_road})
    expected = [float(risk.frame.expected_error(each.frame.doubts)) for each in held_out.observations if each]
    blocks = plan.risk.split.blocks[[each is not None for each in held_out.observations]]

    labelled = {clip.path.resolve() for clip in (*plan.train, *plan.val)}
    if others := [clip for clip in plan.familiar if clip.path.resolve() not in labelled]:
        others, networks = thinned(others, _UNLABELLED_FRAMES), head.draw(0, _SAMPLES)
        for example in examples.without_labels(others, cache):
            doubts, _ = doubts_of(mean_probabilities(example.sampled(head, networks)), drivable, IgnoreMask())
            expected.append(float(risk.frame.expected_error(doubts)))
        seconds = [clip.seconds for clip in others]
        blocks = np.concatenate([blocks, blocks.max() + 1 + time_blocks(seconds, config.block_seconds)])

    return risk, ExpectedErrors(expected, blocks, old.limit or 0 if old and config.keep else 0)


def _observe(
    head: SegmentationHead, frames: Sequence[tuple[SegmentationExample, PixelReader]], drivable: Sequence[bool]
) -> list[Observation | None]:
    """Errors are counted at the labels' own size. At that of the maps, many along the boundaries would be missed."""
    networks, observations = head.draw(0, _SAMPLES), []
    for example, read in track(frames, "expected error"):
        probabilities = mean_probabilities(example.sampled(head, networks))
        observations.append(Observation.of(probabilities, read(), drivable, merged=example.merged))
    return observations
