"""A network that another node runs, as a model. Its answer comes with each frame."""

import dataclasses
import functools
import math
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from bnn_perception.answers import Answer, Detection
from bnn_perception.classes import SemanticClass
from bnn_perception.errors import FrameError
from bnn_perception.heads.reduction import resized_labels
from bnn_perception.heads.second_opinion import SegmentationOpinion
from bnn_perception.model.adopted import AdoptedAngles, AdoptedMasks, AdoptedModel
from bnn_perception.model.adopted_manifest import ListeningSpec
from bnn_perception.model.interface import Draw, Samples
from bnn_perception.posterior.networks import Networks
from bnn_perception.uncertainty.tensors import Tensors

_DOUBT = 0.05
"""A mask states no doubt, so this much probability is spread over all the classes."""
_UNKNOWN = 255
_COLOUR_STEP = 4
_NEAR_COLOUR = 24
_MOST_OFF_COLOUR = 0.2
"""JPEG blurs a mask's edges. If more of its pixels than this are near no class's colour, it is no mask."""


class MaskReader:
    """This turns their mask, of values or of colours, into the bundle's class indices."""

    def __init__(self, spec: ListeningSpec, classes: Sequence[SemanticClass]) -> None:
        self._spec, self._colours = spec, np.array([entry.colour for entry in classes], np.int32)
        self._classes = np.full(max([255, *map(int, spec.values)]) + 1, _UNKNOWN, np.uint8)
        for value, index in spec.values.items():
            self._classes[int(value)] = index

    def __call__(self, mask: Answer | None) -> NDArray[np.uint8]:
        if not isinstance(mask, np.ndarray) or mask.dtype.kind not in "uib" or not mask.size:
            raise FrameError(f"The answer must be a mask, as an array of whole numbers, but is {_described(mask)}.")
        if mask.ndim == 3 and mask.shape[2] == 3 and mask.dtype == np.uint8:
            if self._spec.has_colours:
                return self._of_colours(np.ascontiguousarray(mask))
            if not is_grey(mask):
                raise FrameError("The mask has colours, but the bundle was adopted on class indices.")
            mask = mask[:, :, 0]
        if mask.ndim != 2:
            raise FrameError(f"A mask must be height x width, or RGB, but is {_described(mask)}.")
        return self._of_values(np.ascontiguousarray(mask.view(np.uint8) if mask.dtype == bool else mask))

    def _of_values(self, mask: NDArray[Any]) -> NDArray[np.uint8]:
        if mask.dtype == np.uint8:
            labels = np.asarray(cv2.LUT(mask, self._classes[:256]), np.uint8)
        else:
            is_known = (mask >= 0) & (mask < len(self._classes))
            labels = np.where(is_known, self._classes.take(mask, mode="clip"), np.uint8(_UNKNOWN))
        if labels.max() == _UNKNOWN:
            raise FrameError(
                f"The mask has the value {mask[labels == _UNKNOWN][0]}, which stands for none of the "
                f"{len(self._colours)} classes. Adopt it with every class, or say which one under network.values."
            )
        return labels

    def _of_colours(self, mask: NDArray[np.uint8]) -> NDArray[np.uint8]:
        coarse = mask // _COLOUR_STEP
        labels = self._nearest[coarse[:, :, 0], coarse[:, :, 1], coarse[:, :, 2]]
        some = mask[::7, ::7].reshape(-1, 3)
        is_off = np.abs(some - self._colours[labels[::7, ::7].ravel()]).max(axis=1) > _NEAR_COLOUR
        if is_off.mean() > _MOST_OFF_COLOUR:
            colours, counts = np.unique(some[is_off], axis=0, return_counts=True)
            raise FrameError(
                f"{is_off.mean():.0%} of the mask is in colours of no class, such as "
                f"{', '.join(str(each) for each in colours[counts.argsort()[::-1][:3]].tolist())}. Give each class the "
                "RGB `colour` that it has there. A picture with the mask blended over it cannot be read."
            )
        return np.asarray(labels, np.uint8)

    @functools.cached_property
    def _nearest(self) -> NDArray[np.uint8]:
        """Return the class with the nearest colour, for each small cube of colours."""
        levels = torch.arange(0, 256, _COLOUR_STEP) + (_COLOUR_STEP - 1) / 2
        distances = torch.cdist(torch.cartesian_prod(levels, levels, levels), torch.from_numpy(self._colours).float())
        return distances.argmin(dim=1).to(torch.uint8).view(3 * [len(levels)]).numpy()


def is_grey(mask: NDArray[Any]) -> bool:
    some = mask[::3, ::3]
    return bool((some == some[:, :, :1]).all())


class ListeningModel(AdoptedModel):
    @functools.cached_property
    def listening(self) -> ListeningSpec:
        assert self.bundle.manifest.listening
        return self.bundle.manifest.listening

    def ask(self, frame: Tensor, answer: Answer | None, draw: Draw) -> Iterable[Tensor]:
        if answer is None:
            assert self.description.answers
            raise FrameError(
                f"{self.description.name} monitors {self.description.answers.topic}, so each frame needs that node's "
                "answer. In Python, call perception(rgb, answer)."
            )
        return self._heard(answer)

    @abstractmethod
    def _heard(self, answer: Answer) -> Iterable[Tensor]: ...


class HeardMasks(ListeningModel, AdoptedMasks):
    @functools.cached_property
    def _read_mask(self) -> MaskReader:
        return MaskReader(self.listening, self.description.classes)

    def any_answer(self, camera: tuple[int, int] = (48, 64)) -> Answer:
        if self.listening.has_colours:
            return np.full((*camera, 3), self.description.classes[0].colour, np.uint8)
        return np.full(camera, min(map(int, self.listening.values)))

    def _heard(self, answer: Answer) -> Iterable[Tensor]:
        return [torch.from_numpy(self._read_mask(answer))[None].to(self.device)]

    def _mask_and_logits(self, outputs: Iterable[Tensor], camera: tuple[int, int]) -> tuple[Tensor, Iterable[Tensor]]:
        """Each logit is that of the share of a map's pixel that the mask gives to the class."""
        (mask,), given, count = outputs, self._spec.input, len(self.description.classes)
        if given.letterbox:
            mask = given.filled(camera).scaled(given.shape, (mask.shape[1], mask.shape[2])).of(mask)
        seen = given.seen(camera)
        box = seen.scaled(camera, self.map_size(camera))
        fine = resized_labels(mask, (2 * box.height, 2 * box.width))[:, None].float()
        shares = functional.avg_pool2d((fine == torch.arange(count, device=fine.device).view(-1, 1, 1)).float(), 2)
        return resized_labels(mask, (seen.height, seen.width)), [((1 - _DOUBT) * shares + _DOUBT / count).log()]


class HeardAngles(ListeningModel, AdoptedAngles):
    def any_answer(self, camera: tuple[int, int] = (48, 64)) -> Answer:
        return 0.0

    def _heard(self, answer: Answer) -> Iterable[Tensor]:
        if not isinstance(answer, Real) or not math.isfinite(answer):
            raise FrameError(f"The answer must be a finite steering angle, but is {_described(answer)}.")
        return [torch.tensor([float(answer)], device=self.device)]


class HeardBoxes(ListeningModel):
    def any_answer(self, camera: tuple[int, int] = (48, 64)) -> Answer:
        return []

    def _heard(self, answer: Answer) -> Iterable[Tensor]:
        """The boxes are no input of the samples, and meet them only in the result."""
        return ()

    def boxes(self, answer: Answer | None, camera: tuple[int, int]) -> list[Detection]:
        if not isinstance(answer, list | tuple) or not all(isinstance(box, Detection) for box in answer):
            raise FrameError(f"The answer must be a list of bnn_perception.Detection, but is {_described(answer)}.")
        if not all(math.isfinite(box.probability + box.x + box.y + box.width + box.height) for box in answer):
            raise FrameError("A box has a score, place or size that is not a number.")
        classes, names = self.description.classes, self.listening.values
        return [
            dataclasses.replace(self._on_camera(box, camera), name=classes[names[box.name]].name)
            for box in answer
            if names.get(box.name) and box.probability >= self.listening.min_score
        ]

    def sample(self, inputs: Tensors, networks: list[Networks], *, deterministic: bool = False) -> Samples:
        """The distance term is left out: it would put objects wherever the scene is strange."""
        opinion = self.bundle.uncertainty_head.opinion
        assert isinstance(opinion, SegmentationOpinion)
        return {"detection": opinion.sample_alone(inputs["features"], networks[1])}

    def _on_camera(self, box: Detection, camera: tuple[int, int]) -> Detection:
        if not self.listening.has_input_pixels:
            return box
        seen, filled = self._spec.input.seen(camera), self._spec.input.filled(camera)
        across, down = seen.width / filled.width, seen.height / filled.height
        x, y = seen.left + across * (box.x - filled.left), seen.top + down * (box.y - filled.top)
        return dataclasses.replace(box, x=x, y=y, width=across * box.width, height=down * box.height)


def _described(answer: object) -> str:
    if isinstance(answer, np.ndarray):
        return f"{answer.dtype} of shape {answer.shape}"
    return repr(answer) if isinstance(answer, Real) else f"a {type(answer).__name__}"
