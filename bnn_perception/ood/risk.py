"""Expected error: the share of a frame's pixels that the segmentation is likely to have wrong, and a bound on it.

A pixel is wrong with the chance sigmoid(slope * logit(doubt) + offset of its class), where its doubt is the model's own
probability that its label is wrong (Platt, 1999). The frame's expected error is the mean of those chances.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import torch
from pydantic import Field
from torch import Tensor

from bnn_perception.schema import Schema
from bnn_perception.uncertainty.tensors import Tensors, constant, frame_mean

Confidence = Annotated[float, Field(ge=0.5, le=0.999, strict=True)]
HarmfulError = Annotated[float, Field(gt=0, lt=1, strict=True)]
HARMFUL_ERROR = 0.15
"""The share of wrong pixels from which a frame counts as badly segmented, unless the user states another."""
RISK_SHARE = 0.5
"""The part of a false-alarm rate that expected error may use. Novelty has the rest."""
HARM_CASES = {
    (False, False): "familiar_and_right",
    (False, True): "familiar_but_wrong",
    (True, False): "strange_but_right",
    (True, True): "strange_and_wrong",
}
"""The name for each answer to whether a frame is strange, and whether it is wrong."""
ERROR_FLOOR = 0.005
"""It is added to both errors before they are compared, so that a few pixels cannot make a large ratio."""
LEAST_DOUBT = 1e-4
NOT_FITTED = "No error bound was fitted to labels from this footage. `bnn calibrate --labels` fits one."
NOT_FAMILIAR = "The frame is unlike the labelled footage that the error bound was fitted on."


@dataclass(frozen=True)
class Risk:
    """All errors are shares of pixels, without the ignore mask."""

    expected_error: float
    error_bound: float
    """The true error is at most this, with `confidence`. It is 1 where no bound can be claimed."""
    drivable_expected_error: float
    """Of the pixels that are called drivable, the share that are not. It is NaN if no class is drivable."""
    drivable_error_bound: float
    confidence: float
    limit: float
    """The expected error above which a frame is flagged, or NaN if there is none."""
    flagged: bool
    why_no_bound: str = ""
    """It is empty where the bounds are claimed."""

    def with_limit(self, limit: float) -> "Risk":
        return dataclasses.replace(self, limit=limit, flagged=self.expected_error > limit)


class Doubts(NamedTuple):
    """These tensors are `batch x ...`, with a value for each pixel."""

    wrong: Tensor
    """The model's own probability that the pixel's label is wrong."""
    classes: Tensor
    counted: Tensor
    """It is 1 within the area that they are about, and else 0."""

    @property
    def log_odds(self) -> Tensor:
        doubt = self.wrong.clamp(LEAST_DOUBT, 1 - LEAST_DOUBT)
        return (doubt / (1 - doubt)).log()


def pixel_doubts(
    probabilities: Tensor, drivable: Sequence[bool], counted: Tensor, mask: Tensor | None = None
) -> tuple[Doubts, Doubts]:
    """Give the doubts about each label, and then about whether the pixels that are called drivable are so.

    The labels are the top classes of `batch x classes x h x w` probabilities, or else the `mask`, `batch x h x w`.
    Where a mask's probabilities are all 0, nothing was seen: any class is as likely as another, and none is counted.
    """
    if mask is None:
        top, classes = probabilities.max(dim=1)
    else:
        seen, classes = (probabilities.sum(dim=1) > 0.5).float(), mask.long()
        probabilities, counted = probabilities + (1 - seen[:, None]) / len(drivable), counted * seen
        top = probabilities.gather(1, classes[:, None])[:, 0]
    flags = constant(tuple(drivable), probabilities.device)
    on_road = (probabilities * flags[:, None, None]).sum(dim=1)
    return Doubts(1 - top, classes, counted), Doubts(1 - on_road, classes, counted * flags[classes])


class ErrorModel(Schema):
    """With its defaults, this takes the model's doubts as they are."""

    slope: float = 1.0
    offsets: Annotated[list[float], Field(min_length=1, max_length=128)] = Field(default=[0.0])
    """There is one for each class, or one for all."""
    bound: Annotated[float, Field(gt=0)] | None = None
    """The ratio of true to expected error that is seldom passed."""

    def chances(self, doubts: Doubts) -> Tensor:
        offsets = constant(tuple(self.offsets), doubts.wrong.device)
        return torch.sigmoid(
            self.slope * doubts.log_odds + (offsets[doubts.classes] if len(self.offsets) > 1 else offsets)
        )

    def expected_error(self, doubts: Doubts) -> Tensor:
        return frame_mean(self.chances(doubts), doubts.counted)

    def error_bound(self, expected: Tensor) -> Tensor:
        stated = self.bound * (expected + ERROR_FLOOR) - ERROR_FLOOR if self.bound else expected + 1
        return stated.maximum(expected).clamp(0, 1)


class RiskSpec(Schema):
    confidence: Confidence = 0.9
    frame: ErrorModel = ErrorModel()
    drivable: ErrorModel = ErrorModel()
    limit: Annotated[float, Field(ge=0, le=1)] | None = None
    harmful_error: HarmfulError = HARMFUL_ERROR
    """No limit is fitted above this."""
    temperature: Annotated[float, Field(ge=0.01, le=100)] = 1.0
    """It divides the learned logits, after any temperature that training folded into the weights."""
    calibrated_on: str = ""
    """What `bnn calibrate --labels` refitted it to. It is empty if that is still the training data."""

    def fits(self, classes: int) -> bool:
        return all(len(model.offsets) in (1, classes) for model in (self.frame, self.drivable))

    def without_bounds(self) -> "RiskSpec":
        models = {"frame": self.frame, "drivable": self.drivable}
        return self.model_copy(update={name: each.model_copy(update={"bound": None}) for name, each in models.items()})

    def measures(self, frame: Doubts, drivable: Doubts | None, unfamiliar: Tensor | float = 0) -> Tensors:
        """Take what `pixel_doubts` gives. The bounds are 1 for a frame whose `unfamiliar` is 1."""
        withheld, wrong = unfamiliar + float(self.frame.bound is None), self.frame.chances(frame)
        expected = frame_mean(wrong, frame.counted)
        found = {"error_probability": wrong, "expected_error": expected}
        found["error_bound"] = (self.frame.error_bound(expected) + withheld).clamp(0, 1)
        if drivable:
            found["drivable_expected_error"] = on_road = self.drivable.expected_error(drivable)
            found["drivable_error_bound"] = (self.drivable.error_bound(on_road) + withheld).clamp(0, 1)
        if self.limit is not None:
            found["risk_flagged"] = (expected > self.limit).int()
        return found

    def result(self, measures: Mapping[str, Any]) -> Risk:
        """Take one frame's `measures`, with any of its novelty."""
        errors = ("expected_error", "error_bound", "drivable_expected_error", "drivable_error_bound")
        withheld = NOT_FAMILIAR if measures.get("unfamiliar") else ""
        return Risk(
            **{name: float(measures.get(name, math.nan)) for name in errors},
            confidence=self.confidence,
            limit=math.nan if self.limit is None else self.limit,
            flagged=bool(measures.get("risk_flagged")),
            why_no_bound=NOT_FITTED if self.frame.bound is None else withheld,
        )
