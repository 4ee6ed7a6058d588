"""The frames that adoption fits to, each with the trunk's features and the network's answer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bnn_perception.datasets.clips import Clip, only
from bnn_perception.errors import FrameError
from bnn_perception.inference.loop import usable_picture
from bnn_perception.model.adopted import AdoptedModel, Drawn
from bnn_perception.model.interface import ModelOutputs
from bnn_perception.ood.detector import nearest
from bnn_perception.progress import track
from bnn_perception.sources.images import Rgb
from bnn_perception.training.features import FeatureCache, load_features

T = TypeVar("T")


@dataclass(frozen=True)
class Watched:
    features: Path
    own: Tensor
    """The network's ordinary pass: `classes x h x w` logits in half precision, or its numbers if it steers."""
    seen: Tensor
    """`1 x h x w`, and 1 within the network's crop."""
    mask: NDArray[np.uint8] | None
    """The network's own, if it segments."""

    @classmethod
    @torch.no_grad()
    def of(cls, model: AdoptedModel, rgb: Rgb, features: Path, *, whole_mask: bool = False) -> "Watched":
        """The mask has the camera's size with `whole_mask`, and otherwise that of the maps."""
        camera, size = (rgb.shape[0], rgb.shape[1]), model.map_size(load_features(features, 1).shape[1:])
        logits, (own,) = model.answer(torch.from_numpy(rgb.copy())[None], size)
        seen = model.seen(camera, size)[0].bool()
        if model.description.steering:
            return cls(features, own, seen, None)
        mask = model.own_mask(logits, camera)[0].numpy()
        return cls(features, own.clamp(-1e4, 1e4).half(), seen, mask if whole_mask else nearest(mask, size))

    @torch.no_grad()
    def judged(self, model: AdoptedModel, networks: Drawn) -> ModelOutputs:
        """Sample the posterior, with the network's own dropout off."""
        features, own, seen = load_features(self.features)[None], self.own[None, None].float(), self.seen[None].float()
        return model.judge(features, own, seen, networks._replace(masks=[]))


def usable_features(
    clips: Sequence[Clip[T]], cache: FeatureCache, warn: Callable[[str], None]
) -> tuple[list[Clip[T]], list[Path]]:
    """Give the clips without their bad frames, and the file of each other frame's features."""
    files, usable = [], np.ones(sum(len(clip.truths) for clip in clips), bool)
    for index, frame in enumerate(track((frame for clip in clips for frame in clip.frames()), "features", len(usable))):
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
    frames = track((frame for clip in clips for frame in clip.frames()), "the network's answers", len(files))
    pairs = zip(frames, files, strict=True)
    return [Watched.of(model, frame.decode(), file, whole_mask=whole_mask) for frame, file in pairs]
