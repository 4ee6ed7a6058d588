"""`bnn calibrate`: make a camera's ordinary drives the familiar ones, and set the alarm's threshold on them."""

import dataclasses
import itertools
import math
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from bnn_perception.answers import Answer, answer_topic_of
from bnn_perception.errors import FrameError, InputError
from bnn_perception.inference.loop import FrameLoop, answer_of, usable_picture
from bnn_perception.inference.parameters import LoopParameters
from bnn_perception.inference.perception import Perception
from bnn_perception.ood.fitting import CENTRES, check_enough_frames
from bnn_perception.ood.novelty import NoveltyDetector
from bnn_perception.ood.risk import RiskSpec
from bnn_perception.progress import track
from bnn_perception.sources.images import Rgb
from bnn_perception.staging import new_folder
from bnn_perception.training.blocks import BLOCK_SECONDS, calibration_folds, too_short
from bnn_perception.training.calibration import AlarmSettings, ExpectedErrors, FrameFeatures, calibrate_alarm
from bnn_perception.training.conformal import time_blocks
from bnn_perception.training.labelled import Footage, LabelChoice, LabelledFrames, sampled_frame

_LARGEST_HALF = 65504
_DENSEST = 4.0
"""Frames a second. Closer ones are near copies."""


@dataclass(frozen=True)
class Calibration:
    description: str
    warnings: list[str]
    kind: str
    """What the folder that was written is called."""
    risk: RiskSpec | None
    accuracy: float | None
    """On the labelled frames, if there were any."""


@dataclass
class _Measured:
    """This holds what is kept of the usable frames."""

    features: list[Path] = field(default_factory=list)
    expected_errors: list[float] = field(default_factory=list)
    drives: dict[int, list[float]] = field(default_factory=dict)
    """Their seconds in each drive."""


def calibrate_model(
    parameters: LoopParameters,
    footage: Sequence[Footage],
    out: Path,
    *,
    false_alarm_rate: float = 0.05,
    frames: int = 600,
    labels: LabelChoice | None = None,
    harmful_error: float | None = None,
) -> Calibration:
    """Write a new novelty reference and limit for the model into `out`, from about `frames` evenly spaced frames.

    With `labels`, the temperature, the expected error and its bound are refitted too. Otherwise the model keeps its
    own, and claims its bound only on frames like the labelled ones that set it.
    """
    if len({(each.source.path.resolve(), each.camera) for each in footage}) < len(footage):
        raise InputError("An input is given twice, so held-out frames would have copies among the fitted ones.")
    answers = answer_topic_of(parameters.model)
    footage = [dataclasses.replace(each, answers=answers) for each in footage]
    times = [each.times() for each in footage]
    total, seconds = sum(map(len, times)), sum(drive[-1] for drive in times if drive)
    check_enough_frames(total, false_alarm_rate)
    wanted = min(total, max(math.ceil(4 / false_alarm_rate), min(frames, math.ceil(_DENSEST * seconds))))
    warnings: list[str] = []
    with new_folder(out) as folder, tempfile.TemporaryDirectory() as scratch, torch.random.fork_rng(devices=[]):
        # An alarm that needs this calibration must not keep it from being made.
        parameters = parameters.model_copy(update={"calibration": "", "alarm_on": "novelty"})
        perception = FrameLoop.load(parameters).perception
        manifest = perception.manifest
        labelled = LabelledFrames(footage, labels, manifest, most=frames) if labels else None
        torch.manual_seed(0)
        fit = labelled.fit(perception) if labelled else None
        risk = fit.risk if fit else manifest.valid_risk if manifest.segmentation else None

        chosen = set(np.linspace(0, total - 1, wanted).round().astype(int).tolist())
        measured = _measure(perception, risk, _chosen_pictures(footage, times, chosen), Path(scratch))
        features, drives = measured.features, list(measured.drives.values())
        check_enough_frames(len(features), false_alarm_rate)
        of_bound: FrameFeatures | NoveltyDetector | None = None if labelled else perception.model.detector
        if labelled and labelled.split.has_bound:
            pictures = (rgb for rgb, *_ in labelled.examples("labelled footage"))
            files = [_saved(perception.features(rgb), Path(scratch)) for rgb in pictures]
            of_bound = FrameFeatures(files, labelled.split.blocks)
        centres = manifest.novelty.centres if manifest.novelty else CENTRES
        detector, risk = calibrate_alarm(
            FrameFeatures(features, calibration_folds(drives)),
            AlarmSettings(centres, false_alarm_rate, has_limit=bool(manifest.classes)),
            risk and risk.model_copy(update={"harmful_error": harmful_error or manifest.valid_risk.harmful_error}),
            ExpectedErrors(measured.expected_errors, time_blocks(drives, BLOCK_SECONDS)),
            labelled=of_bound,
            warn=warnings.append,
            ignore=perception.ignore,
        )
        description = (
            f"{len(features)} frames from {seconds:.0f} s of {len(drives)} drive{'s' if len(drives) > 1 else ''}"
        )
        detector = dataclasses.replace(detector, spec=detector.spec.model_copy(update={"calibrated_on": description}))
        kind = perception.model.write_calibration(detector, risk, folder)

    warnings += [warning for each in footage for warning in each.source.warnings]
    if skipped := len(chosen) - len(features):
        warnings.append(f"{skipped} of the chosen frames were blank or could not be decoded, and were left out.")
    warnings += too_short(drives, false_alarm_rate) + (labelled.split.warnings if labelled else [])
    return Calibration(description, warnings, kind, risk, fit.accuracy if fit else None)


def _chosen_pictures(
    footage: Sequence[Footage], times: Sequence[list[float]], chosen: set[int]
) -> Iterator[tuple[int, float, Rgb, Answer | None]]:
    """Give the drive, the time, the picture and any answer of each chosen frame that is usable."""
    everything = (
        (number, time, frame)
        for number, each in enumerate(footage)
        for time, frame in zip(times[number], each.frames(), strict=False)
    )
    picked = itertools.compress(everything, (index in chosen for index in itertools.count()))
    for number, time, frame in track(picked, "features", len(chosen)):
        with suppress(FrameError):
            yield number, time, usable_picture(frame), answer_of(frame)


def _measure(
    perception: Perception,
    risk: RiskSpec | None,
    pictures: Iterable[tuple[int, float, Rgb, Answer | None]],
    scratch: Path,
) -> _Measured:
    model, measured = perception.model, _Measured()
    for number, time, rgb, heard in pictures:
        features = None
        if risk:
            answer, features = sampled_frame(perception, rgb, heard)
            measured.expected_errors.append(
                answer.expected_error(risk, perception.manifest.drivable, perception.ignore)
            )
        if features is None or not model.detector:
            features = perception.features(rgb)
        else:
            features = features[-model.detector.channels :]
        measured.features.append(_saved(features, scratch))
        measured.drives.setdefault(number, []).append(time)
    return measured


def _saved(features: Tensor, scratch: Path) -> Path:
    path = scratch / f"{uuid.uuid4()}.npy"
    np.save(path, features.numpy().clip(-_LARGEST_HALF, _LARGEST_HALF).astype(np.float16))
    return path
