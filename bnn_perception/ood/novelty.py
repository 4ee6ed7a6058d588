"""Novelty: how far each cell's features lie from those seen in training."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from bnn_perception.schema import Schema
from bnn_perception.uncertainty.tensors import Tensors, frame_mean

FalseAlarmRate = Annotated[float, Field(gt=0, le=0.5, strict=True)]


@dataclass(frozen=True)
class OutOfDistribution:
    score: float
    """Higher is stranger. It does not depend on the number of samples."""
    p_value: float
    flagged: bool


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
    def flagged_ranks(self) -> int:
        """Count the p-values that lie below `least_p_value`, so that no runtime's rounding can move the flag."""
        return int(
            (np.arange(1, self.calibration_frames + 2) / (self.calibration_frames + 1) < self.least_p_value).sum()
        )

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


def conformal_rank(scores: Tensor, calibration: Tensor) -> Tensor:
    """Give 1 + the number of calibration scores that are at least as high. Over n + 1, it is the p-value."""
    return 1 + (calibration >= scores[:, None]).float().sum(dim=1)


@dataclass(frozen=True)
class NoveltyDetector:
    spec: NoveltySpec
    reference: NoveltyReference

    @property
    def channels(self) -> int:
        return self.reference.centres.shape[1]

    def measures(self, features: Tensor, counted: Tensor) -> Tensors:
        """Judge `batch x channels x rows x columns` features. The maps have the size of `counted`, `1 x h x w`.

        `unfamiliar` marks a frame that is flagged, or is unlike the labelled footage.
        """
        cells, calibration = self.reference(features), self.reference.calibration
        maps = functional.interpolate(cells, counted.shape[1:], mode="bilinear")
        score = frame_mean(maps[:, 0], counted)
        rank = conformal_rank(score, calibration)
        unfamiliar = flagged = rank <= self.spec.flagged_ranks
        if self.spec.labelled:
            unfamiliar = flagged | (frame_mean(maps[:, 1], counted) > self.spec.labelled.limit)
        directions = functional.normalize(features[:, -self.channels :].float(), dim=1)
        return {
            "novelty": maps[:, 0],
            "ood_score": score,
            "ood_p_value": rank / (self.spec.calibration_frames + 1),
            "ood_flagged": flagged.int(),
            "unfamiliar": unfamiliar.int(),
            "embedding": (directions * cells[:, :1]).mean(dim=(2, 3)),
        }

    def with_labelled(self, centres: Tensor, limit: float) -> "NoveltyDetector":
        spec = self.spec.model_copy(update={"labelled": LabelledSpec(centres=len(centres), limit=limit)})
        reference = NoveltyReference(spec, self.channels)
        reference.load_state_dict(self.reference.state_dict() | {"labelled": centres})
        return NoveltyDetector(spec, reference)

    def with_labelled_of(self, other: "NoveltyDetector | None") -> "NoveltyDetector":
        """Take over what another detector of the same features knows of the labelled footage."""
        if other and other.spec.labelled and other.reference.labelled is not None:
            return self.with_labelled(other.reference.labelled, other.spec.labelled.limit)
        return self
