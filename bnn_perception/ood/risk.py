"""Expected error: the share of a frame's pixels that the segmentation is likely to have wrong, and a bound on it.

A pixel is wrong with the chance sigmoid(slope * logit(doubt) + offset of its class), where its doubt is the model's own
probability that its label is wrong (Platt, 1999). The frame's expected error is the mean of those chances.
"""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from bnn_perception.ood.detector import nearest
from bnn_perception.schema import Schema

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
    """These arrays have one shape, with a value for each pixel of an area."""

    wrong: NDArray[np.float32]
    """The model's own probability that the pixel's label is wrong."""
    classes: NDArray[np.uint8]

    @property
    def log_odds(self) -> NDArray[np.float32]:
        doubt = self.wrong.clip(LEAST_DOUBT, 1 - LEAST_DOUBT)
        return np.log(doubt / (1 - doubt), dtype=np.float32)


class PixelDoubts(NamedTuple):
    """These arrays have one shape, with a value for each pixel of a frame."""

    classes: NDArray[np.uint8]
    wrong: NDArray[np.float32]
    undrivable: NDArray[np.float32]
    """The model's own probability that the pixel cannot be driven on."""
    seen: NDArray[np.bool_]
    """It is false where an adopted network's crop cuts the frame away."""

    @classmethod
    def of(
        cls, probabilities: NDArray[np.float32], drivable: Sequence[bool], mask: NDArray[np.uint8] | None = None
    ) -> "PixelDoubts":
        """Give the doubts about a `mask` of any size, or else about the top class of `classes x h x w` probabilities.

        Where those are all 0, nothing was seen, and any class is as likely as another.
        """
        if not (seen := probabilities.any(axis=0)).all():
            probabilities = np.where(seen, probabilities, np.float32(1 / len(probabilities)))
        classes = probabilities.argmax(0).astype(np.uint8) if mask is None else nearest(mask, probabilities.shape[1:])
        on_road = probabilities[np.array(drivable, bool)].sum(axis=0)
        return cls(
            classes, 1 - np.take_along_axis(probabilities, classes[None], axis=0)[0], 1 - on_road, np.asarray(seen)
        )

    def areas(self, counted: NDArray[np.bool_], drivable: Sequence[bool]) -> tuple[NDArray[np.bool_], Doubts, Doubts]:
        """Say which `counted` pixels are called drivable, and give the doubts of all of them, and then of those."""
        called = counted & np.array(drivable, bool)[self.classes]
        whole = Doubts(self.wrong[counted], self.classes[counted])
        return called, whole, Doubts(self.undrivable[called], self.classes[called])


class ErrorModel(Schema):
    """With its defaults, this takes the model's doubts as they are."""

    slope: float = 1.0
    offsets: Annotated[list[float], Field(min_length=1, max_length=128)] = Field(default=[0.0])
    """There is one for each class, or one for all."""
    bound: Annotated[float, Field(gt=0)] | None = None
    """The ratio of true to expected error that is seldom passed."""

    def chances(self, doubts: Doubts) -> NDArray[np.float32]:
        offsets = np.take(np.array(self.offsets, np.float32), doubts.classes, mode="clip")
        return np.asarray(0.5 + 0.5 * np.tanh(0.5 * (self.slope * doubts.log_odds + offsets)), np.float32)

    def expected_error(self, doubts: Doubts) -> float:
        return float(self.chances(doubts).mean(dtype=np.float64)) if doubts.wrong.size else 0.0

    def error_bound(self, expected: float) -> float:
        if self.bound is None:
            return 1.0
        return min(1.0, max(expected, self.bound * (expected + ERROR_FLOOR) - ERROR_FLOOR))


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

    def error_probability(self, doubts: PixelDoubts) -> NDArray[np.float32]:
        return self.frame.chances(Doubts(doubts.wrong, doubts.classes))

    def assess(
        self, doubts: PixelDoubts, drivable: Sequence[bool], counted: NDArray[np.bool_], *, why_no_bound: str = ""
    ) -> Risk:
        """`drivable` has a flag for each class. `why_no_bound` withholds the bounds from this frame."""
        why_no_bound = NOT_FITTED if self.frame.bound is None else why_no_bound
        spec = self.without_bounds() if why_no_bound else self
        _, of_frame, of_drivable = doubts.areas(counted & doubts.seen, drivable)
        expected, on_road = spec.frame.expected_error(of_frame), spec.drivable.expected_error(of_drivable)
        road = (on_road, spec.drivable.error_bound(on_road)) if any(drivable) else (math.nan, math.nan)
        bound, limit = spec.frame.error_bound(expected), math.nan if self.limit is None else self.limit
        return Risk(expected, bound, *road, self.confidence, limit, expected > limit, why_no_bound)
