"""The interface of a model: what is sampled for a frame."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from bnn_perception.answers import Answer, Detection
from bnn_perception.errors import FrameError
from bnn_perception.model.manifest import Description
from bnn_perception.model.sessions import Providers
from bnn_perception.ood.novelty import NoveltyDetector, NoveltyReference
from bnn_perception.posterior.networks import Networks
from bnn_perception.schema import MAX_SAMPLES
from bnn_perception.uncertainty.tensors import Tensors

Encode = Callable[[Tensor], Tensor]
"""The backbone, on any runtime: from uint8 `batch x 3 x H x W` images to `batch x channels x rows x columns`."""
Samples = dict[str, Any]
"""What T networks say about a batch of frames, by task: `SampledLogits`, or for steering `SampledAngles`."""


@dataclass(frozen=True)
class Draw:
    seed: int
    samples: int
    deterministic: bool
    """Whether the ordinary pass follows the samples, as one more network."""
    networks: list[Networks] = field(default_factory=list)
    """The weights of our own sampled layers."""
    masks: Sequence[Tensors] = ()
    """Each sample's masks for their network's own dropout, if it has any."""


class Model(ABC):
    """Frames are uint8 RGB, `batch x H x W x 3`, on the model's device."""

    device = torch.device("cpu")
    most_samples = MAX_SAMPLES
    """How many different networks it can draw."""
    has_own_mask = False
    """Whether their mask is published, and not the top class of the predictive mean."""

    @property
    @abstractmethod
    def description(self) -> Description: ...

    @property
    def fingerprint(self) -> str:
        """This changes with anything in the model that could change a result."""
        return self.description.checksum()

    @property
    @abstractmethod
    def detector(self) -> NoveltyDetector | None: ...

    @property
    def execution(self) -> str:
        """Return any words on how it is run, for the name of the backend."""
        return ""

    @property
    def fallbacks(self) -> list[str]:
        """Why each faster way of running it was given up."""
        return []

    @abstractmethod
    def to(self, device: torch.device, providers: Providers | None = None) -> None:
        """Move all but the backbone. An ONNX network of theirs runs on `providers`."""

    @abstractmethod
    def features(self, frames: Tensor, encode: Encode) -> Tensor:
        """Give the features that novelty is fitted to, without sampling."""

    @abstractmethod
    def draw(self, seed: int, samples: int, *, deterministic: bool = False) -> Draw: ...

    def ask(self, frame: Tensor, answer: Answer | None, draw: Draw) -> Iterable[Tensor]:
        """Give what their network says of a batch of one, by running it or from the `answer` that was heard."""
        if answer is not None:
            raise FrameError(f"{self.description.name} listens to no topic, so it takes a frame with no answer.")
        return ()

    def boxes(self, answer: Answer | None, camera: tuple[int, int]) -> list[Detection]:
        """Give their detector's boxes, of the model's classes and in the camera's pixels."""
        return []

    def any_answer(self, camera: tuple[int, int] = (48, 64)) -> Answer | None:
        """Give an answer to warm up or time with, if it needs one."""
        return None

    def images(self, frames: Tensor) -> Tensors:
        """Give the backbone's input, as `images`, if there is a backbone."""
        return {}

    def answers(self, said: Sequence[Iterable[Tensor]], camera: tuple[int, int]) -> Tensors:
        """Turn what `ask` gave for each frame into inputs of `sample`. Their own mask is `labels`."""
        return {}

    @abstractmethod
    def sample(self, inputs: Tensors, networks: list[Networks], *, deterministic: bool = False) -> Samples:
        """Take the `images`, the `answers` and the `features`. This neither reads from the host nor waits for it."""

    @abstractmethod
    def write_calibration(self, calibrated: Description, reference: NoveltyReference, folder: Path) -> str:
        """Fill an empty folder, from the model's description with new limits. Returns what messages call that."""
