"""Refitting the expected error and its bound to the labelled frames of some footage."""

import functools
import itertools
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bnn_perception.answers import Answer
from bnn_perception.datasets.clips import evenly_spaced
from bnn_perception.datasets.description import Input
from bnn_perception.datasets.labels import VOID, PixelReader, check_cover, resized
from bnn_perception.datasets.truth import TruthFinder
from bnn_perception.errors import ConfigError, FrameError, InputError
from bnn_perception.heads.reduction import judging_probabilities
from bnn_perception.heads.segmentation import SampledLogits
from bnn_perception.model.manifest import Description
from bnn_perception.ood.masks import IgnoreMask
from bnn_perception.ood.risk import RiskSpec
from bnn_perception.progress import track
from bnn_perception.runtime.loop import answer_of, usable_picture
from bnn_perception.runtime.perception import Perception
from bnn_perception.sources import Frame
from bnn_perception.sources.images import Rgb
from bnn_perception.sources.source import Clock
from bnn_perception.training.blocks import BLOCK_SECONDS, Split, Still
from bnn_perception.training.risk import Observation, doubts_of, fit_risk
from bnn_perception.training.temperature import LabelledPixels

LEAST_FRAMES = 4
_LEAST_ACCURACY = 0.25
_TEMPERATURES = torch.logspace(-0.6, 1, 49)
Example = tuple[Rgb, Answer | None, NDArray[np.uint8]]
"""A frame, any answer that was heard for it, and its labels."""


class SampledFrame(NamedTuple):
    """This is what a model says of one frame."""

    logits: SampledLogits
    mask: NDArray[np.uint8] | None = None
    """Of any size. It is there if a second opinion judges it."""

    def expected_error(self, risk: RiskSpec, drivable: Sequence[bool], ignore: IgnoreMask) -> float:
        doubts, _ = doubts_of(judging_probabilities(self.logits, risk.temperature), drivable, ignore, self.mask)
        return float(risk.frame.expected_error(doubts))


@dataclass(frozen=True)
class LabelFit:
    risk: RiskSpec
    """It has no limit yet."""
    accuracy: float
    """The share of the labelled pixels that the published mask has right, as a mean over the frames."""


class LabelledFrames:
    """These are the frames of some footage that have labels. Making it checks them, and runs no network."""

    def __init__(
        self, inputs: Sequence[Input], model: Description, msg_path: Sequence[Path], *, confidence: float, most: int
    ) -> None:
        if not model.drivable:
            raise ConfigError(f"--labels are for segmentation, and {model.name} does not segment.")
        self._inputs, self._model, self._msg_path = inputs, model, msg_path
        self._merged: Sequence[int] = ()
        self.warnings: list[str] = []
        found = [(drive, time) for drive, time, _, _ in self._matched()]
        self._chosen = set(np.flatnonzero(evenly_spaced(len(found), most)).tolist())
        examples = ((index, _example(frame, read)) for index, frame, read in self._numbered())
        stills = {index: Still.of(found[index][1], example[0]) for index, example in examples if example}
        self._chosen = set(stills)
        if len(self._chosen) < LEAST_FRAMES:
            labels = inputs[0].contents.labels
            assert labels
            where = labels.topic or inputs[0].root / (labels.folder or "")
            raise InputError(
                f"Only {len(self._chosen)} usable frames have labels in {where}, and calibrating needs "
                f"{LEAST_FRAMES}. A label image must have its frame's name or stamp, and not be all void."
            )
        by_drive = itertools.groupby(stills, key=lambda index: found[index][0])
        drives = [[stills[index] for index in indices] for _, indices in by_drive]
        self.split = Split.of(drives, block_seconds=BLOCK_SECONDS, confidence=confidence)
        self.warnings += self.split.warnings

    def fit(self, perception: Perception) -> LabelFit:
        def answers(label: str) -> Iterator[tuple[SampledFrame, NDArray[np.uint8]]]:
            for rgb, heard, labels in self.examples(label):
                yield sampled_frame(perception, rgb, heard)[0], labels

        return fit_to_labels(answers, self.split, perception.manifest.drivable, self._merged, perception.ignore)

    def examples(self, label: str) -> Iterator[Example]:
        examples = (_example(frame, read) for _, frame, read in self._numbered())
        return filter(None, track(examples, label, len(self._chosen)))

    def _numbered(self) -> Iterator[tuple[int, Frame, PixelReader]]:
        return (
            (index, frame, read) for index, (*_, frame, read) in enumerate(self._matched()) if index in self._chosen
        )

    def _matched(self) -> Iterator[tuple[int, float, Frame, PixelReader]]:
        """Give the drive, the time and the labels of each frame that has some."""
        for number, drive in enumerate(self._inputs):
            assert drive.contents.labels
            with drive.open(self._msg_path) as source:
                find = (finder := TruthFinder(source, drive)).labels(drive.contents.labels, self._model.classes)
                self._merged, clock = finder.merged, Clock()
                for frame in drive.frames(source, self._model.answers):
                    time = clock.advance(frame)
                    if read := find(frame):
                        yield number, time, frame, read
            self.warnings = list(dict.fromkeys([*self.warnings, *source.warnings]))


def sampled_frame(perception: Perception, rgb: Rgb, heard: Answer | None) -> tuple[SampledFrame, Tensor | None]:
    inputs, samples = perception.sample(rgb, heard)
    logits = samples["segmentation"]
    mask = inputs["labels"][0].cpu().numpy() if logits.opinion else None
    return SampledFrame(logits, mask), inputs["features"][0].cpu() if "features" in inputs else None


@torch.no_grad()
def fit_to_labels(
    frames: Callable[[str], Iterator[tuple[SampledFrame, NDArray[np.uint8]]]],
    split: Split,
    drivable: Sequence[bool],
    merged: Sequence[int],
    ignore: IgnoreMask,
) -> LabelFit:
    """Fit the temperature, and then the expected error. The frames that set the bound fit nothing else.

    `frames` gives the answer and the labels of each anew at each call, under the name of a progress bar.
    """
    parts = []
    for (logits, _), labels in itertools.compress(frames("temperature"), split.is_fitted):
        height, width = logits.map_size
        small = resized(labels, (height, width))
        small[~ignore.counted((height, width))] = VOID
        parts.append(LabelledPixels.of(logits, torch.from_numpy(small), frames=int(split.is_fitted.sum())))
    pixels = LabelledPixels.joined(parts)
    temperature = pixels.best_temperature(_TEMPERATURES, merged) if len(pixels.truth) else 1.0
    observe = functools.partial(Observation.of, drivable=drivable, merged=merged, ignore=ignore)
    observations = [
        observe(judging_probabilities(answer.logits, temperature), labels, mask=answer.mask)
        for answer, labels in frames("expected error")
    ]
    if not any(observations):
        raise InputError("Every labelled pixel is void, or lies under the ignore mask.")
    accuracy = 1 - statistics.fmean(each.frame.error for each in observations if each)
    if accuracy < max(_LEAST_ACCURACY, 0.9 / len(set(merged) or drivable)):
        raise InputError(
            f"The mask has an accuracy of only {accuracy:.0%} on the labelled pixels, which is too low to fit an "
            "expected error to. Check that the labels number the classes as the model does, and that it suits this "
            "footage. For an adopted network, check `input` too."
        )
    risk = fit_risk(observations, split, classes=len(drivable))
    description = f"{len(observations)} labelled frames in {split.count} block{'s' if split.count > 1 else ''}"
    return LabelFit(risk.model_copy(update={"temperature": temperature, "calibrated_on": description}), accuracy)


def _example(frame: Frame, read: PixelReader) -> Example | None:
    try:
        rgb, heard = usable_picture(frame), answer_of(frame)
    except FrameError:
        return None
    check_cover((labels := read()).shape, rgb.shape)
    return (rgb, heard, labels) if (labels != VOID).any() else None
