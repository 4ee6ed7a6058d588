"""The interface of a model. Nothing above this package asks which kind it has."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bnn_perception.model.manifest import Description
from bnn_perception.ood.detector import Detector
from bnn_perception.ood.novelty import NoveltyDetector
from bnn_perception.ood.risk import RiskSpec
from bnn_perception.samples import MAX_SAMPLES
from bnn_perception.tasks.reduction import labels_of
from bnn_perception.tasks.segmentation import SampledLogits

Lap = Callable[[str], None]
"""Called with the name of each stage as it ends, so that stages can be timed."""


def no_timing(stage: str) -> None:
    """This is the `Lap` of a run that is not timed."""


class Inputs(NamedTuple):
    """This is what a model makes of a batch of frames on the host, before its graph takes over."""

    tensors: list[Tensor]
    mask_logits: Tensor | None = None
    """`batch x classes x h x w`, if the mask comes from these and not from the predictive mean."""


class ModelOutputs(NamedTuple):
    """This holds what T networks say about a batch of frames. A model leaves out what it does not have."""

    features: Tensor | None = None
    """`batch x channels x rows x columns`, for the detector."""
    segmentation: SampledLogits | None = None
    steering: Tensor | None = None
    """`batch x 2 x T`: the means in radians, and then the noise variances."""
    bin_logits: Tensor | None = None
    """`batch x T x bins`, if the steering angle is classified."""


class Model(ABC):
    """Frames are uint8 RGB, `batch x H x W x 3`, on the model's device."""

    device = torch.device("cpu")
    most_samples = MAX_SAMPLES
    """How many different networks it can draw."""
    can_be_captured = False
    """Whether it runs in float16 and never waits for the host, so that a CUDA graph can hold it."""
    can_be_traced = False
    """Whether `run` can be an ONNX graph. What `draw` gives must then list its weights in `tensors()`."""
    is_light = False
    """Whether its layers are so small that torch would spend most of a CPU's time between them."""

    @property
    @abstractmethod
    def description(self) -> Description: ...

    @property
    def fingerprint(self) -> str:
        """This changes with anything in the model that could change a result."""
        return self.description.checksum()

    @property
    @abstractmethod
    def detector(self) -> Detector | None: ...

    @property
    @abstractmethod
    def execution(self) -> str:
        """Return a few words on how it is run, for the name of the backend."""

    @property
    def fallbacks(self) -> list[str]:
        """Why each faster way of running it was given up."""
        return []

    @abstractmethod
    def to(self, device: torch.device, precision: str = "float32") -> "Model":
        """Give the model ready to run. In float32 that is this one, moved; in another precision it is a copy."""

    def fastest_on_cpu(self) -> "Model":
        """Give the model as the backend `auto` runs it on a CPU in float32. It may be a copy that cannot be traced."""
        return self.to(torch.device("cpu"))

    @abstractmethod
    def features(self, frames: Tensor) -> Tensor:
        """Give the features that a detector is fitted to, without sampling."""

    @abstractmethod
    def draw(self, seed: int, samples: int, *, deterministic: bool = False) -> Any:
        """Draw the networks to give to `outputs`. `deterministic` adds the ordinary pass as one more, at the end."""

    def outputs(self, frames: Tensor, networks: Any, lap: Lap = no_timing) -> ModelOutputs:
        return self.run(self.prepare(frames, networks, lap), networks, lap)

    @abstractmethod
    def prepare(self, frames: Tensor, networks: Any, lap: Lap) -> Inputs: ...

    @abstractmethod
    def run(self, inputs: Inputs, networks: Any, lap: Lap) -> ModelOutputs: ...

    def labels(self, scores: Tensor, camera: tuple[int, int]) -> Tensor:
        """Give the mask at the camera's size, from `mask_logits` if there are any, and else the mean probabilities."""
        return labels_of(scores, *camera)

    def uncalibrated(self) -> "tuple[str, Model] | None":
        """Give the model that cameras with different calibrations can share, and a key that is equal if they can."""
        return None

    @abstractmethod
    def write_calibration(self, detector: NoveltyDetector, risk: RiskSpec | None, folder: Path) -> str:
        """Fill an empty folder with the model's new calibration. Returns what the folder is called in messages."""
