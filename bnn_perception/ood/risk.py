"""Expected error: the share of a frame's pixels that the segmentation is likely to have wrong, and a bound on it.

A pixel is wrong with the chance sigmoid(slope * logit(doubt) + offset of its class), where its doubt is 1 less its top
probability (Platt, 1999). The frame's expected error is the mean of those chances.
"""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from bnn_perception.schema import Schema

Confidence = Annotated[float, Field(ge=0.5, le=0.999, strict=True)]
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


@dataclass(frozen=True)
class Risk:
    """All errors are shares of pixels, without the ignore mask. These are the fields of `bnn_msgs/Risk`."""

    expected_error: float
    error_bound: float
    """The true error is at most this, with `confidence`. It is 1 if the model has no calibrated bound."""
    drivable_expected_error: float
    """Of the pixels that are called drivable, the share that are not. It is NaN if no class is drivable."""
    drivable_error_bound: float
    confidence: float
    limit: float
    """The expected error above which a frame is flagged, or NaN if there is none."""
    flagged: bool

    def with_limit(self, limit: float) -> "Risk":
        return dataclasses.replace(self, limit=limit, flagged=self.expected_error > limit)


class Doubts(NamedTuple):
    """These are flat arrays, with a value for each pixel of an area."""

    log_odds: NDArray[np.float32]
    """That the pixel is wrong, by the network's own probabilities."""
    classes: NDArray[np.uint8]


class ErrorModel(Schema):
    """With its defaults, this takes the network's probabilities as they are."""

    slope: float = 1.0
    offsets: Annotated[list[float], Field(min_length=1, max_length=128)] = Field(default=[0.0])
    """There is one for each class, or one for all."""
    bound: Annotated[float, Field(gt=0)] | None = None
    """The ratio of true to expected error that is seldom passed."""

    def expected_error(self, doubts: Doubts) -> float:
        offsets = np.take(np.array(self.offsets, np.float32), doubts.classes, mode="clip")
        chances = 0.5 + 0.5 * np.tanh(0.5 * (self.slope * doubts.log_odds + offsets))
        return float(chances.mean(dtype=np.float64)) if len(chances) else 0.0

    def error_bound(self, expected: float) -> float:
        if self.bound is None:
            return 1.0
        return min(1.0, max(expected, self.bound * (expected + ERROR_FLOOR) - ERROR_FLOOR))


class RiskSpec(Schema):
    confidence: Confidence = 0.9
    frame: ErrorModel = ErrorModel()
    drivable: ErrorModel = ErrorModel()
    limit: Annotated[float, Field(ge=0, le=1)] | None = None
    temperature: Annotated[float, Field(ge=0.01, le=100)] = 1.0
    """It divides the learned logits, after any temperature that training folded into the weights."""
    calibrated_on: str = ""
    """What `bnn calibrate --labels` refitted it to. It is empty if that is still the training data."""

    def fits(self, classes: int) -> bool:
        return all(len(model.offsets) in (1, classes) for model in (self.frame, self.drivable))

    def assess(self, probabilities: NDArray[np.float32], drivable: Sequence[bool]) -> Risk:
        """`probabilities` is `classes x pixels`, and `drivable` has a flag for each class."""
        of_frame, of_drivable, _ = pixel_doubts(probabilities, drivable)
        expected, on_road = self.frame.expected_error(of_frame), self.drivable.expected_error(of_drivable)
        road = (on_road, self.drivable.error_bound(on_road)) if any(drivable) else (math.nan, math.nan)
        limit = math.nan if self.limit is None else self.limit
        return Risk(expected, self.frame.error_bound(expected), *road, self.confidence, limit, expected > limit)


def pixel_doubts(
    probabilities: NDArray[np.float32], drivable: Sequence[bool]
) -> tuple[Doubts, Doubts, NDArray[np.bool_]]:
    """Give the doubts of all of `classes x pixels`, then of those that are called drivable, and which those are."""
    is_drivable, classes = np.array(drivable, bool), probabilities.argmax(axis=0).astype(np.uint8)
    called = is_drivable[classes]
    top, share = probabilities.max(axis=0), probabilities[is_drivable].sum(axis=0)[called]
    return Doubts(_log_odds_against(top), classes), Doubts(_log_odds_against(share), classes[called]), called


def _log_odds_against(probability: NDArray[np.float32]) -> NDArray[np.float32]:
    doubt = (1 - probability).clip(LEAST_DOUBT, 1 - LEAST_DOUBT)
    return np.log(doubt / (1 - doubt), dtype=np.float32)
