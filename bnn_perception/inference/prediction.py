"""What the network says about one frame. Nothing here is overwritten by a later call."""

import enum
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from bnn_perception.answers import Detection
from bnn_perception.errors import FrameError
from bnn_perception.ood.novelty import OutOfDistribution
from bnn_perception.ood.risk import Risk
from bnn_perception.uncertainty.regression import Z_90

Map = NDArray[np.float32]
"""`h x w`. Maps cover the whole frame and may be coarser than it."""


@dataclass(frozen=True)
class Segmentation:
    labels: NDArray[np.uint8]
    """Class indices, at the camera's size."""
    probabilities: NDArray[np.float32]
    """`classes x h x w`: the predictive mean."""
    entropy: Map
    """Total uncertainty, in nats."""
    mutual_information: Map
    """The epistemic part of the entropy, in nats."""
    variation_ratio: Map
    """The share of samples that do not vote for the commonest class."""
    error_probability: Map
    """The chance that the published label is wrong."""


@dataclass(frozen=True)
class Steering:
    mean: float
    """Front-wheel angle in radians, left positive."""
    aleatoric_variance: float
    epistemic_variance: float
    samples: NDArray[np.float32]
    """Each network's mean."""
    sample_variances: NDArray[np.float32]
    """Each network's noise."""

    @property
    def interval(self) -> tuple[float, float]:
        """Return the central 90% interval of a Gaussian with the mean and the total variance, in radians."""
        reach = Z_90 * (self.aleatoric_variance + self.epistemic_variance) ** 0.5
        return self.mean - reach, self.mean + reach


@dataclass(frozen=True)
class ReportedObject(Detection):
    kind: Literal["missed", "doubted", "unknown"]
    """One of their classes where they have no box, a box of theirs with nothing in it, or a novel thing."""


@dataclass(frozen=True)
class Detections:
    boxes: tuple[Detection, ...]
    """Their detector's own, of the bundle's classes and under those names."""
    probabilities: NDArray[np.float32]
    """`classes x h x w`: the second opinion on where boxes belong. The first class is the background."""
    missed_area: float
    """The share of the frame that missed objects cover."""
    flagged: bool


@dataclass(frozen=True)
class FrameMeans:
    """These are the segmentation's means over the pixels that are not ignored, or the measures of binned steering."""

    entropy: float
    mutual_information: float
    variation_ratio: float


@dataclass(frozen=True)
class Deterministic:
    """This is what one ordinary pass of the same network says: the baseline that sampling has to beat."""

    probabilities: NDArray[np.float32] | None
    """`classes x h x w`."""
    doubt: float | None
    """1 less the top probability, averaged over the pixels that are not ignored."""
    steering: Steering | None


@dataclass(frozen=True)
class Prediction:
    """A task that the bundle lacks, or that is switched off, is `None`."""

    segmentation: Segmentation | None
    steering: Steering | None
    novelty: Map | None
    """`None` only for the user's own network with no feature layer. `ood` is then NaN, and not flagged."""
    ood: OutOfDistribution
    means: FrameMeans | None
    deterministic: Deterministic | None = None
    """Only if `Perception` was asked for it."""
    risk: Risk | None = None
    """How wrong the segmentation is expected to be."""
    embedding: NDArray[np.float32] | None = None
    """A vector that points the same way for frames that are novel in the same way."""
    detections: Detections | None = None
    objects: tuple[ReportedObject, ...] = ()


class State(enum.IntEnum):
    """These are the constants of `bnn_msgs/Status`."""

    OK = 0
    BLANK = 1
    FROZEN = 2
    REJECTED = 3
    FAILED = 4
    NO_INPUT = 5
    STALLED = 6
    NO_MODEL = 7

    @property
    def answers_a_frame(self) -> bool:
        return self <= State.FAILED

    @classmethod
    def of(cls, error: Exception) -> "State":
        """Return the state of a frame that raised `error`."""
        return cls.REJECTED if isinstance(error, FrameError) else cls.FAILED


@dataclass(frozen=True)
class Result:
    stamp_ns: int
    frame_id: str
    rgb: NDArray[np.uint8]
    prediction: Prediction
    alarm: bool
    state: State
    samples: int
    inference_time: float
    """Seconds."""
    change: str = ""
    """How the camera's clock or mode broke with the frame before, if it did."""
    flagged_by: tuple[str, ...] = ()
    """The tasks' flags that count this frame towards the alarm."""
    detail: str = ""
    """Why the state is not OK."""

    @property
    def flagged(self) -> bool:
        return bool(self.flagged_by)
