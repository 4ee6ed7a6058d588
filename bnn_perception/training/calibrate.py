"""`bnn calibrate`: make a camera's ordinary drives the familiar ones, and set the alarm's threshold on them."""

import math
import tempfile
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from bnn_perception.answers import answer_topic_of
from bnn_perception.datasets.clips import Clip, frame_count, frames_of, only, thinned, unlabelled_clips, warnings_of
from bnn_perception.datasets.description import Input
from bnn_perception.errors import FrameError, InputError
from bnn_perception.inference.parameters import LoopParameters
from bnn_perception.ood.fitting import CENTRES, check_enough_frames
from bnn_perception.ood.novelty import NoveltyDetector
from bnn_perception.ood.risk import RiskSpec
from bnn_perception.runtime.loop import FrameLoop, answer_of, usable_picture
from bnn_perception.runtime.perception import Perception
from bnn_perception.staging import new_folder
from bnn_perception.training.blocks import BLOCK_SECONDS, calibration_folds, time_blocks, too_short
from bnn_perception.training.calibration import (
    AlarmSettings,
    ExpectedErrors,
    FrameFeatures,
    calibrate_alarm,
    limit_sentences,
    with_missed_limit,
)
from bnn_perception.training.labelled import LabelledFrames, sampled_frame

_LARGEST_HALF = 65504
_DENSEST = 4.0
"""Frames a second. Closer ones are near copies."""


@dataclass(frozen=True)
class Calibration:
    sentences: list[str]
    """What was fitted, and to what."""
    warnings: list[str]
    kind: str
    """What the folder that was written is called."""


@dataclass
class _Measured:
    """This holds what is kept of each frame."""

    is_usable: list[bool] = field(default_factory=list)
    features: list[Path] = field(default_factory=list)
    expected_errors: list[float] = field(default_factory=list)
    missed_areas: list[float] = field(default_factory=list)


def calibrate_model(
    parameters: LoopParameters,
    inputs: Sequence[Input],
    out: Path,
    *,
    msg_path: Sequence[Path] = (),
    false_alarm_rate: float = 0.05,
    frames: int = 600,
    confidence: float = 0.9,
    harmful_error: float | None = None,
) -> Calibration:
    """Write a new novelty reference and limit for the model into `out`, from about `frames` evenly spaced frames.

    If the inputs have labels, the temperature, the expected error and its bound are refitted too. Otherwise the model
    keeps its own, and claims its bound only on frames like the labelled ones that set it.
    """
    if len({each.path.resolve() for each in inputs}) < len(inputs):
        raise InputError("An input is given twice, so held-out frames would have copies among the fitted ones.")
    clips = unlabelled_clips(inputs, answer_topic_of(parameters.model), msg_path)
    check_enough_frames(frame_count(clips), false_alarm_rate)
    seconds, warnings = sum(clip.seconds[-1] for clip in clips), warnings_of(clips)
    clips = thinned(clips, max(math.ceil(4 / false_alarm_rate), min(frames, math.ceil(_DENSEST * seconds))))
    with new_folder(out) as folder, tempfile.TemporaryDirectory() as scratch, torch.random.fork_rng(devices=[]):
        # An alarm that needs this calibration must not keep it from being made.
        parameters = parameters.model_copy(update={"calibration": "", "alarm_on": "novelty"})
        perception = FrameLoop.load(parameters).perception
        manifest, labelled = perception.manifest, None
        if inputs[0].contents.labels:
            labelled = LabelledFrames(inputs, manifest, msg_path, confidence=confidence, most=frames)
        torch.manual_seed(0)
        fit = labelled.fit(perception) if labelled else None
        risk = fit.risk if fit else manifest.valid_risk if manifest.drivable else None

        measured = _measure(perception, risk, clips, Path(scratch))
        check_enough_frames(len(measured.features), false_alarm_rate)
        drives = [clip.seconds for clip in only(clips, np.array(measured.is_usable))]
        of_bound: FrameFeatures | NoveltyDetector | None = None if labelled else perception.model.detector
        if labelled and labelled.split.has_bound:
            pictures = (rgb for rgb, *_ in labelled.examples("labelled footage"))
            files = [_saved(perception.features(rgb), Path(scratch)) for rgb in pictures]
            of_bound = FrameFeatures(files, labelled.split.blocks)
        centres = manifest.novelty.centres if manifest.novelty else CENTRES
        settings = AlarmSettings(centres, false_alarm_rate, has_limit=bool(manifest.classes))
        detector, risk = calibrate_alarm(
            FrameFeatures(measured.features, calibration_folds(drives)),
            settings,
            risk and risk.model_copy(update={"harmful_error": harmful_error or manifest.valid_risk.harmful_error}),
            ExpectedErrors(measured.expected_errors, time_blocks(drives, BLOCK_SECONDS)),
            labelled=of_bound,
            warn=warnings.append,
            ignore=perception.ignore,
        )
        count, plural = len(measured.features), "s" if len(drives) > 1 else ""
        footage = f"{count} frames from {seconds:.0f} s of {len(drives)} drive{plural}"
        fitted: dict[str, object] = {
            "novelty": detector.spec.model_copy(update={"calibrated_on": footage}),
            "risk": risk,
        }
        if manifest.detection:
            fitted["detection"] = with_missed_limit(
                manifest.detection, measured.missed_areas, settings, warnings.append
            )
        calibrated = manifest.model_copy(update=fitted)
        kind = perception.model.write_calibration(calibrated, detector.reference, folder)

    if skipped := measured.is_usable.count(False):
        warnings.append(f"{skipped} of the chosen frames were blank or could not be decoded, and were left out.")
    warnings += too_short(drives, false_alarm_rate) + (labelled.warnings if labelled else [])
    sentences = [f"Calibrated for a false-alarm rate of {100 * false_alarm_rate:g}%, on {footage}."]
    sentences += limit_sentences(calibrated, fit.accuracy if fit else None)
    return Calibration(sentences, list(dict.fromkeys(warnings)), kind)


def _measure(perception: Perception, risk: RiskSpec | None, clips: Sequence[Clip[bool]], scratch: Path) -> _Measured:
    manifest, detector, measured = perception.manifest, perception.model.detector, _Measured()
    for frame, _ in frames_of(clips, "features"):
        try:
            rgb, features = usable_picture(frame), None
        except FrameError:
            measured.is_usable.append(False)
            continue
        if risk:
            answer, features = sampled_frame(perception, rgb, answer_of(frame))
            measured.expected_errors.append(answer.expected_error(risk, manifest.drivable, perception.ignore))
        if manifest.detection and (found := perception(rgb, answer_of(frame)).detections):
            measured.missed_areas.append(found.missed_area)
        features = features[-detector.channels :] if detector and features is not None else perception.features(rgb)
        measured.features.append(_saved(features, scratch))
        measured.is_usable.append(True)
    return measured


def _saved(features: Tensor, scratch: Path) -> Path:
    path = scratch / f"{uuid.uuid4()}.npy"
    np.save(path, features.numpy().clip(-_LARGEST_HALF, _LARGEST_HALF).astype(np.float16))
    return path
