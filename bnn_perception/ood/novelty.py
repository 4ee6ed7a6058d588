"""Novelty: how far each cell's features lie from those seen in training."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from bnn_perception.ood.alarm import p_value
from bnn_perception.ood.detector import Detector, IgnoreMask, OutOfDistribution
from bnn_perception.schema import Schema

FalseAlarmRate = Annotated[float, Field(gt=0, le=0.5, strict=True)]
FRAME_SCORES: dict[str, Callable[[NDArray[np.float32]], float]] = {
    "mean": lambda novelty: float(novelty.mean(dtype=np.float64)),
}
"""The ways to score a frame from the novelty of its pixels."""


class LabelledSpec(Schema):
    """This describes the labelled footage that the error bound was fitted on, which has centres of its own."""

    centres: Annotated[int, Field(ge=1, le=65536)]
    limit: Annotated[float, Field(ge=0)]
    """A frame whose mean novelty against those centres is higher gets no bound."""


class NoveltySpec(Schema):
    centres: Annotated[int, Field(ge=1, le=65536)]
    calibration_frames: Annotated[int, Field(ge=1, le=10**7)]
    false_alarm_rate: FalseAlarmRate
    share: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The part of that rate that novelty may use. Expected error has the rest."""
    frame_score: Literal["mean"]
    """The score that the alarm uses, and that the calibration frames were given."""
    obstacle_threshold: Annotated[float, Field(gt=0)]
    """Fusion takes a pixel with this novelty as an obstacle. Familiar footage hardly ever reaches it."""
    display_range: tuple[float, float]
    """The fixed ends of the novelty overlay's colour scale."""
    calibrated_on: str = ""
    """What `bnn calibrate` refitted it to. It is empty if that is still the training data."""
    labelled: LabelledSpec | None = None

    @property
    def least_p_value(self) -> float:
        """Return the p-value below which a frame is flagged."""
        return self.share * self.false_alarm_rate

    @property
    def limit(self) -> float:
        """Return the obstacle threshold, under the name that `Evidence.of` and the messages give it."""
        return self.obstacle_threshold


class NoveltyReference(nn.Module):
    """This holds unit-length `centres` of the familiar features, and the scores of familiar frames held out."""

    centres: Tensor
    calibration: Tensor
    labelled: Tensor | None
    """The centres of the labelled footage alone."""

    def __init__(self, spec: NoveltySpec, channels: int) -> None:
        super().__init__()
        self.register_buffer("centres", torch.zeros(spec.centres, channels))
        self.register_buffer("calibration", torch.zeros(spec.calibration_frames))
        self.register_buffer("labelled", torch.zeros(spec.labelled.centres, channels) if spec.labelled else None)

    def forward(self, features: Tensor) -> Tensor:
        features = features[:, -self.centres.shape[1] :]
        return torch.cat(
            [cell_novelty(features, each) for each in (self.centres, self.labelled) if each is not None], 1
        )


def cell_novelty(features: Tensor, centres: Tensor) -> Tensor:
    """1 less the best cosine similarity: `batch x channels x rows x columns` to `batch x 1 x rows x columns`."""
    directions = functional.normalize(features.float().flatten(2), dim=1)
    return (1 - (centres @ directions).amax(dim=1)).clamp_min(0).view(len(features), 1, *features.shape[-2:])


@dataclass(frozen=True)
class NoveltyDetector:
    spec: NoveltySpec
    reference: NoveltyReference

    @property
    def channels(self) -> int:
        return self.reference.centres.shape[1]

    def map(self, features: Tensor) -> Tensor:
        return self.reference(features)

    def assess(self, values: NDArray[np.float32], ignore: IgnoreMask) -> OutOfDistribution:
        score = FRAME_SCORES[self.spec.frame_score](values[ignore.counted(values.shape)])
        p = p_value(score, self._calibration)
        return OutOfDistribution(score, p, p < self.spec.least_p_value)

    def with_labelled(self, centres: Tensor, limit: float) -> "NoveltyDetector":
        spec = self.spec.model_copy(update={"labelled": LabelledSpec(centres=len(centres), limit=limit)})
        reference = NoveltyReference(spec, self.channels)
        reference.load_state_dict(self.reference.state_dict() | {"labelled": centres})
        return NoveltyDetector(spec, reference)

    def with_labelled_of(self, other: Detector | None) -> "NoveltyDetector":
        """Take over what another detector of the same features knows of the labelled footage."""
        if isinstance(other, NoveltyDetector) and other.spec.labelled and other.reference.labelled is not None:
            return self.with_labelled(other.reference.labelled, other.spec.labelled.limit)
        return self

    @functools.cached_property
    def _calibration(self) -> NDArray[np.float32]:
        return self.reference.calibration.cpu().numpy()
