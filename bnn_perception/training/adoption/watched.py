"""What a second opinion is fitted to, whatever its task, and what comes of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bnn_perception.datasets.clips import Clip, common_merging, frame_count, frames_of, only
from bnn_perception.datasets.labels import PixelReader
from bnn_perception.errors import FrameError, InputError
from bnn_perception.model.adopted import AdoptedModel
from bnn_perception.model.interface import Draw, Samples
from bnn_perception.ood.risk import RiskSpec
from bnn_perception.runtime.loop import answer_of, usable_picture
from bnn_perception.schema import Schema
from bnn_perception.sources import Frame
from bnn_perception.training.adoption.config import AdoptionConfig
from bnn_perception.training.blocks import BLOCK_SECONDS, Split
from bnn_perception.training.calibration import AlarmSettings, ExpectedErrors
from bnn_perception.training.features import FeatureCache, load_features
from bnn_perception.training.labelled import LEAST_FRAMES
from bnn_perception.training.optimise import Stage
from bnn_perception.uncertainty.tensors import Tensors

T = TypeVar("T")


@dataclass(frozen=True)
class Watched:
    features: Path
    inputs: Tensors
    """The model's `answers` for the network's ordinary pass. Logits are in half precision."""
    mask: NDArray[np.uint8] | None
    """The network's own, if it segments."""

    @classmethod
    @torch.no_grad()
    def of(cls, model: AdoptedModel, frame: Frame, features: Path, *, whole_mask: bool = False) -> "Watched":
        """The mask has the camera's size with `whole_mask`, and otherwise that of the maps."""
        rgb = frame.decode()
        said = model.ask(torch.from_numpy(rgb.copy())[None], answer_of(frame), Draw(0, 0, False))
        inputs = model.answers([said], (rgb.shape[0], rgb.shape[1]))
        if (labels := inputs.pop("labels", None)) is None:
            return cls(features, inputs, None)
        inputs |= {"passes": inputs["passes"].clamp(-1e4, 1e4).half(), "seen": inputs["seen"].bool()}
        return cls(features, inputs, (labels if whole_mask else inputs["mask"])[0].numpy())

    @property
    def own(self) -> Tensor:
        """Return the network's `classes x h x w` logits, or its numbers if it steers."""
        return self.inputs["passes"][0, 0]

    @property
    def seen(self) -> Tensor:
        """Return a `1 x h x w` map that is true within the network's crop."""
        return self.inputs["seen"][0]

    @torch.no_grad()
    def judged(self, model: AdoptedModel, draw: Draw) -> Samples:
        """Sample the posterior, with the network's own dropout off."""
        inputs = {name: tensor.float() for name, tensor in self.inputs.items()}
        return model.sample(inputs | {"features": load_features(self.features)[None]}, draw.networks)


@dataclass(frozen=True)
class LabelledPlan:
    clips: list[Clip[PixelReader]]
    split: Split

    @classmethod
    def of(cls, clips: list[Clip[PixelReader]], confidence: float) -> "LabelledPlan":
        if (count := frame_count(clips)) < LEAST_FRAMES:
            raise InputError(f"`labels` has {count} labelled frames, and at least {LEAST_FRAMES} are needed.")
        common_merging(clips)
        return cls(clips, Split.of_clips(clips, block_seconds=BLOCK_SECONDS, confidence=confidence))


@dataclass(frozen=True)
class OpinionData:
    model: AdoptedModel
    """Its head is trained in place."""
    clips: Sequence[Clip[float | None]]
    """The familiar frames, with any angles of the driver's."""
    files: Sequence[Path]
    """Their features."""
    folds: NDArray[np.int64]
    plan: LabelledPlan | None
    config: AdoptionConfig
    alarm: AlarmSettings
    cache: FeatureCache
    stage: Stage
    warn: Callable[[str], None]


@dataclass(frozen=True)
class OpinionFit:
    sentences: list[str]
    """How well it does on frames that it has not learned."""
    changes: dict[str, Schema] = field(default_factory=dict)
    """Parts of the manifest that were fitted."""
    risk: RiskSpec | None = None
    """It has no limit yet."""
    errors: ExpectedErrors | None = None
    accuracy: float | None = None
    """That of the published mask on the labelled frames, if there are any."""


def usable_features(
    clips: Sequence[Clip[T]], cache: FeatureCache, warn: Callable[[str], None]
) -> tuple[list[Clip[T]], list[Path]]:
    """Give the clips without their bad frames, and the file of each other frame's features."""
    files, usable = [], np.ones(frame_count(clips), bool)
    for index, (frame, _) in enumerate(frames_of(clips, "features")):
        try:
            files.append(cache.add(usable_picture(frame)))
        except FrameError:
            usable[index] = False
    if bad := len(usable) - len(files):
        warn(f"{bad} of the familiar frames were blank or could not be decoded, and were left out.")
    return only(clips, usable), files


def watch(
    model: AdoptedModel, clips: Sequence[Clip[T]], files: Sequence[Path], *, whole_mask: bool = False
) -> list[Watched]:
    pairs = zip(frames_of(clips, "the network's answers"), files, strict=True)
    return [Watched.of(model, frame, file, whole_mask=whole_mask) for (frame, _), file in pairs]
