"""The one calibration of the alarm, with which `bnn train`, `bnn adopt` and `bnn calibrate` all end."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from bnn_perception.model.manifest import Description, DetectionSpec
from bnn_perception.ood.fitting import fit_novelty, with_labelled_footage
from bnn_perception.ood.masks import IgnoreMask
from bnn_perception.ood.novelty import NoveltyDetector
from bnn_perception.ood.risk import RISK_SHARE, RiskSpec
from bnn_perception.training.features import load_features
from bnn_perception.training.risk import fit_limit, harmful_on_familiar

_MOST_MISSED = 0.05
"""Missed objects that cover more of a frame flag it, however often the detector does that on familiar footage."""


@dataclass(frozen=True)
class FrameFeatures:
    files: Sequence[Path]
    groups: NDArray[np.int64]
    """Frames of one group may be near copies, so they never vouch for each other."""
    channels: int = 0
    """Only so many of the last are used. With 0, all are."""

    def __call__(self, index: int) -> Tensor:
        return load_features(self.files[index], self.channels)


@dataclass(frozen=True)
class ExpectedErrors:
    """These are of familiar frames that the head has not learned."""

    values: Sequence[float]
    blocks: NDArray[np.int64]
    least_limit: float = 0.0


@dataclass(frozen=True)
class AlarmSettings:
    centres: int
    false_alarm_rate: float
    has_limit: bool
    """Whether a limit on the expected error, or on missed objects, flags frames too."""
    own_limit_rate: float | None = None

    @property
    def limit_rate(self) -> float:
        return self.own_limit_rate or RISK_SHARE * self.false_alarm_rate

    @property
    def novelty_share(self) -> float:
        """Novelty has what the limit leaves of the rate. A limit whose rate is as high comes on top of it."""
        rest = round(1 - self.limit_rate / self.false_alarm_rate, 6)
        return rest if self.has_limit and rest > 0 else 1


def with_missed_limit(
    spec: DetectionSpec, areas: Sequence[float], settings: AlarmSettings, warn: Callable[[str], None]
) -> DetectionSpec:
    """Fit a detector's limit to the areas of its missed objects, on familiar frames that the head has not learned."""
    if (share := float(np.mean(np.array(areas) > _MOST_MISSED))) > settings.limit_rate:
        warn(
            f"On {share:.0%} of the familiar frames, objects that the detector missed cover more than "
            f"{_MOST_MISSED:.0%} of the frame, so such footage will be flagged that often. Improve the detector."
        )
    return spec.model_copy(update={"limit": min(_MOST_MISSED, float(np.quantile(areas, 1 - settings.limit_rate)))})


def limit_sentences(model: Description, accuracy: float | None) -> list[str]:
    """Say what was fitted. `accuracy` is there if the risk has just been fitted to labels."""
    if model.detection:
        return [f"A frame is flagged if missed objects cover more than {model.detection.limit:.1%} of it."]
    if not (risk := model.risk):
        return []
    sentences = []
    if accuracy is not None:
        sentences.append(f"The mask's accuracy on the labelled pixels is {accuracy:.1%}.")
        sentences.append(
            f"Fitted the expected error to {risk.calibrated_on}, at a temperature of {risk.temperature:.2f}."
        )
    sentences.append(f"A frame's expected error is flagged above {risk.limit:.1%}.")
    if risk.frame.bound is None:
        return [*sentences, "No error bound is claimed, since none was fitted to enough labels from this footage."]
    return [
        *sentences,
        f"The {risk.confidence:.0%} error bound is claimed only on frames like the labelled ones that set it.",
    ]


def calibrate_alarm(
    familiar: FrameFeatures,
    settings: AlarmSettings,
    risk: RiskSpec | None,
    errors: ExpectedErrors | None,
    *,
    labelled: FrameFeatures | NoveltyDetector | None,
    warn: Callable[[str], None],
    known: NoveltyDetector | None = None,
    ignore: IgnoreMask | None = None,
) -> tuple[NoveltyDetector, RiskSpec | None]:
    """Fit what is familiar, where the error bound holds, and the limit. Without `errors`, the risk keeps its limit.

    `labelled` is the footage that set the risk's bound, or an earlier detector that knows it. If neither does, the
    bound is given up. What is familiar to a `known` detector stays so.
    """
    detector = fit_novelty(
        familiar,
        familiar.groups,
        centres=settings.centres,
        false_alarm_rate=settings.false_alarm_rate,
        share=settings.novelty_share,
        ignore=ignore,
        known=known,
    )
    if isinstance(labelled, FrameFeatures):
        detector = with_labelled_footage(detector, labelled, labelled.groups, ignore)
    else:
        detector = detector.with_labelled_of(labelled)
    if risk and not detector.spec.labelled:
        risk = risk.without_bounds()
    if risk and errors:
        for warning in harmful_on_familiar(risk, errors.values, settings.limit_rate):
            warn(warning)
        risk = fit_limit(risk, errors.values, errors.blocks, settings.limit_rate, least=errors.least_limit)
    return detector, risk
