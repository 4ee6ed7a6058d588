"""The expected error of a new segmentation head, from frames that it, or a head trained like it, has not seen."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from bnn_perception.datasets.truth import PixelReader
from bnn_perception.ood.risk import RiskSpec
from bnn_perception.progress import track
from bnn_perception.tasks.reduction import mean_probabilities
from bnn_perception.tasks.segmentation import SegmentationHead
from bnn_perception.training.config import SegmentationConfig
from bnn_perception.training.crops import SegmentationExample
from bnn_perception.training.plan import RiskPlan
from bnn_perception.training.risk import Observation, fit_risk

_SAMPLES = 32
Examples = Sequence[SegmentationExample]


def held_out_risk(
    head: SegmentationHead,
    train: Examples,
    val: Examples,
    plan: RiskPlan,
    config: SegmentationConfig,
    fit: Callable[[Examples, str], SegmentationHead],
) -> RiskSpec:
    """`fit` trains another head on some examples, under a label. With `mirror`, each frame is two in `train`."""
    observe = functools.partial(_observe, drivable=[entry.drivable for entry in config.classes])
    if plan.folds is None:
        observations = observe(head, list(zip(val, plan.labels, strict=True)))
    else:
        views, folds = len(train) // len(plan.folds), np.unique(plan.folds).tolist()
        observations = [None] * len(plan.folds)
        for fold in folds:
            seen = [example for index, example in enumerate(train) if plan.folds[index // views] != fold]
            other, unseen = fit(seen, f"fold {fold + 1} of {len(folds)}"), np.flatnonzero(plan.folds == fold).tolist()
            frames = [(train[views * index], plan.labels[index]) for index in unseen]
            for index, observation in zip(unseen, observe(other, frames), strict=True):
                observations[index] = observation
    return fit_risk(observations, plan.split, false_alarm_rate=config.risk.false_alarm_rate)


def _observe(
    head: SegmentationHead, frames: Sequence[tuple[SegmentationExample, PixelReader]], drivable: Sequence[bool]
) -> list[Observation | None]:
    """Errors are counted at the labels' own size. At that of the maps, many along the boundaries would be missed."""
    networks, observations = head.draw(0, _SAMPLES), []
    for example, read in track(frames, "expected error"):
        probabilities = mean_probabilities(example.sampled(head, networks))
        observations.append(Observation.of(probabilities, read(), drivable, merged=example.merged))
    return observations
