"""`bnn calibrate --labels`: refit the temperature, the expected error and its bound to a few labelled frames."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from bnn_perception.datasets.description import Contents, Input, Labels
from bnn_perception.datasets.labels import VOID, check_cover
from bnn_perception.datasets.truth import PixelReader, TruthFinder
from bnn_perception.errors import ConfigError, FrameError, InputError
from bnn_perception.inference.loop import usable_picture
from bnn_perception.inference.perception import Perception
from bnn_perception.model.manifest import Description
from bnn_perception.ood.detector import IgnoreMask
from bnn_perception.ood.risk import RiskSpec
from bnn_perception.progress import track
from bnn_perception.replay.drive import Clock
from bnn_perception.sources import Frame
from bnn_perception.sources.images import Rgb
from bnn_perception.tasks.reduction import mean_probabilities
from bnn_perception.tasks.segmentation import SampledLogits
from bnn_perception.training.footage import BLOCK_SECONDS, Footage
from bnn_perception.training.risk import Observation, Split, fit_risk
from bnn_perception.training.temperature import LabelledPixels

LEAST_FRAMES = 4
_TEMPERATURES = torch.logspace(-0.6, 1, 49)
Example = tuple[Rgb, NDArray[np.uint8]]
"""A frame and its labels."""
Judgeable = tuple[SampledLogits, NDArray[np.uint8]]
"""What the networks say of one frame, and its labels."""


@dataclass(frozen=True)
class LabelChoice:
    labels: Labels
    root: Path
    """The folder at which a relative `labels.folder` starts."""
    confidence: float = 0.9


class LabelledFrames:
    """These are the frames of some footage that have labels. Making it checks them, and runs no network."""

    def __init__(self, footage: Sequence[Footage], choice: LabelChoice, model: Description, *, most: int) -> None:
        if not model.segmentation:
            raise ConfigError(f"--labels are for segmentation, and {model.name} does not segment.")
        self._footage, self._choice, self._classes = footage, choice, model.segmentation.classes
        self._merged = choice.labels.merged(self._classes)
        found = [(drive, time) for drive, time, _, _ in self._matched()]
        self._chosen = set(np.linspace(0, len(found) - 1, min(most, len(found))).round().astype(int).tolist())
        self._chosen = {index for index, frame, read in self._numbered() if _example(frame, read)}
        if len(self._chosen) < LEAST_FRAMES:
            where = choice.labels.topic or choice.root / (choice.labels.folder or "")
            raise InputError(
                f"Only {len(self._chosen)} usable frames have labels in {where}, and calibrating needs "
                f"{LEAST_FRAMES}. A label image must have its frame's name or stamp, and not be all void."
            )
        drives = itertools.groupby((found[index] for index in sorted(self._chosen)), key=lambda each: each[0])
        times = [[time for _, time in frames] for _, frames in drives]
        self.split = Split.of(times, block_seconds=BLOCK_SECONDS, confidence=choice.confidence)

    def fit(self, perception: Perception, false_alarm_rate: float) -> RiskSpec:
        model = perception.model
        networks = model.draw(perception.seed, perception.samples)

        def judgeable(label: str) -> Iterator[Judgeable]:
            for rgb, labels in self._examples(label):
                logits = model.outputs(torch.from_numpy(rgb.copy())[None].to(model.device), networks).segmentation
                assert logits
                yield logits, labels

        drivable = perception.manifest.drivable
        return fit_to_labels(judgeable, self.split, drivable, self._merged, perception.ignore, false_alarm_rate)

    def _examples(self, label: str) -> Iterator[Example]:
        examples = (_example(frame, read) for _, frame, read in self._numbered())
        return filter(None, track(examples, label, len(self._chosen)))

    def _numbered(self) -> Iterator[tuple[int, Frame, PixelReader]]:
        return (
            (index, frame, read) for index, (*_, frame, read) in enumerate(self._matched()) if index in self._chosen
        )

    def _matched(self) -> Iterator[tuple[int, float, Frame, PixelReader]]:
        """Give the drive, the time and the labels of each frame that has some."""
        for number, each in enumerate(self._footage):
            drive, clock = (
                Input(str(each.source.path), each.source.path.resolve(), self._choice.root, Contents()),
                Clock(),
            )
            find = TruthFinder(each.source, drive).labels(self._choice.labels, self._classes)
            for frame in each.frames():
                time = clock.advance(frame)
                if read := find(frame):
                    yield number, time, frame, read


@torch.no_grad()
def fit_to_labels(
    frames: Callable[[str], Iterator[Judgeable]],
    split: Split,
    drivable: Sequence[bool],
    merged: Sequence[int],
    ignore: IgnoreMask,
    false_alarm_rate: float,
) -> RiskSpec:
    """Fit the temperature, and then the expected error. The frames that set the bound fit nothing else.

    `frames` gives them anew at each call, under the name of a progress bar.
    """
    parts = []
    for logits, labels in itertools.compress(frames("temperature"), split.is_fitted):
        height, width = (logits.learned if logits.detail is None else logits.detail).shape[-2:]
        small = cv2.resize(labels, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
        small[~ignore.counted((height, width))] = VOID
        parts.append(LabelledPixels.of(logits, torch.from_numpy(small), frames=int(split.is_fitted.sum())))
    pixels = LabelledPixels.joined(parts)
    temperature = pixels.best_temperature(_TEMPERATURES, merged) if len(pixels.truth) else 1.0
    observations = [
        Observation.of(mean_probabilities(logits, temperature), labels, drivable, merged=merged, ignore=ignore)
        for logits, labels in frames("expected error")
    ]
    if not any(observations):
        raise InputError("Every labelled pixel is void, or lies under the ignore mask.")
    risk = fit_risk(observations, split, false_alarm_rate=false_alarm_rate, classes=len(drivable))
    description = f"{len(observations)} labelled frames in {split.blocks.max() + 1} blocks of time"
    return risk.model_copy(update={"temperature": temperature, "calibrated_on": description})


def _example(frame: Frame, read: PixelReader) -> Example | None:
    try:
        rgb = usable_picture(frame)
    except FrameError:
        return None
    check_cover((labels := read()).shape, rgb.shape)
    return (rgb, labels) if (labels != VOID).any() else None
