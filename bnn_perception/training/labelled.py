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
from bnn_perception.ood.risk import RiskSpec
from bnn_perception.progress import track
from bnn_perception.replay.drive import Clock
from bnn_perception.sources import Frame
from bnn_perception.sources.images import Rgb
from bnn_perception.training.footage import BLOCK_SECONDS, Footage
from bnn_perception.training.risk import Observation, Split, fit_risk
from bnn_perception.training.temperature import SAMPLES, LabelledPixels

_LEAST_FRAMES = 4
_TEMPERATURES = torch.logspace(-0.6, 1, 49)
Example = tuple[Rgb, NDArray[np.uint8]]
"""A frame and its labels."""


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
        if len(self._chosen) < _LEAST_FRAMES:
            where = choice.labels.topic or choice.root / (choice.labels.folder or "")
            raise InputError(
                f"Only {len(self._chosen)} usable frames have labels in {where}, and calibrating needs "
                f"{_LEAST_FRAMES}. A label image must have its frame's name or stamp, and not be all void."
            )
        drives = itertools.groupby((found[index] for index in sorted(self._chosen)), key=lambda each: each[0])
        times = [[time for _, time in frames] for _, frames in drives]
        self.split = Split.of(times, block_seconds=BLOCK_SECONDS, confidence=choice.confidence)

    def fit(self, perception: Perception, load: Callable[[RiskSpec], Perception], false_alarm_rate: float) -> RiskSpec:
        """`load` gives the same model with another temperature. The frames that set the bound fit nothing else."""
        temperature = self._temperature(perception)
        tempered, observations = load(RiskSpec(temperature=temperature)), []
        for rgb, labels in self._examples("expected error"):
            segmentation, drivable = tempered(rgb).segmentation, tempered.manifest.drivable
            assert segmentation
            observations.append(
                Observation.of(
                    segmentation.probabilities, labels, drivable, merged=self._merged, ignore=tempered.ignore
                )
            )
        if not any(observations):
            raise InputError("Every labelled pixel lies under the ignore mask.")
        risk = fit_risk(observations, self.split, false_alarm_rate=false_alarm_rate, classes=len(self._classes))
        description = f"{len(self._chosen)} labelled frames in {self.split.blocks.max() + 1} blocks of time"
        return risk.model_copy(update={"temperature": temperature, "calibrated_on": description})

    @torch.no_grad()
    def _temperature(self, perception: Perception) -> float:
        model, is_fitted, parts = perception.model, self.split.is_fitted, []
        networks = model.draw(perception.seed, SAMPLES)
        for rgb, labels in itertools.compress(self._examples("temperature"), is_fitted):
            frames = torch.from_numpy(rgb.copy())[None].to(perception.device)
            logits = model.outputs(frames, networks, lambda stage: None).segmentation
            assert logits
            height, width = (logits.learned if logits.detail is None else logits.detail).shape[-2:]
            small = cv2.resize(labels, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
            small[~perception.ignore.counted((height, width))] = VOID
            parts.append(LabelledPixels.of(logits, torch.from_numpy(small), frames=int(is_fitted.sum())))
        pixels = LabelledPixels.joined(parts)
        return pixels.best_temperature(_TEMPERATURES, self._merged) if len(pixels.truth) else 1.0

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


def _example(frame: Frame, read: PixelReader) -> Example | None:
    try:
        rgb = usable_picture(frame)
    except FrameError:
        return None
    check_cover((labels := read()).shape, rgb.shape)
    return (rgb, labels) if (labels != VOID).any() else None
