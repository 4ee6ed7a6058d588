"""`bnn calibrate`: make a camera's ordinary drives the familiar ones, and set the alarm's threshold on them."""

import dataclasses
import itertools
import math
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from bnn_perception.errors import FrameError, InputError
from bnn_perception.inference.loop import FrameLoop
from bnn_perception.inference.parameters import LoopParameters
from bnn_perception.ood.fitting import CENTRES, check_enough_frames, fit_novelty
from bnn_perception.ood.risk import RiskSpec
from bnn_perception.progress import track
from bnn_perception.staging import new_folder
from bnn_perception.training.features import load_features
from bnn_perception.training.folds import calibration_folds, too_short
from bnn_perception.training.footage import Footage
from bnn_perception.training.labelled import LabelChoice, LabelledFrames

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
    """It is there if it was refitted to labels."""


def calibrate_model(
    parameters: LoopParameters,
    footage: Sequence[Footage],
    out: Path,
    *,
    false_alarm_rate: float = 0.05,
    frames: int = 600,
    labels: LabelChoice | None = None,
) -> Calibration:
    """Write a new novelty reference for the model into `out`, from about `frames` evenly spaced frames.

    With `labels`, the temperature and the expected error are refitted too. Otherwise the model keeps its own.
    """
    if len({(each.source.path.resolve(), each.camera) for each in footage}) < len(footage):
        raise InputError("An input is given twice, so held-out frames would have copies among the fitted ones.")
    times = [each.times() for each in footage]
    total, seconds = sum(map(len, times)), sum(drive[-1] for drive in times if drive)
    check_enough_frames(total, false_alarm_rate)
    wanted = min(total, max(math.ceil(2 / false_alarm_rate), min(frames, math.ceil(_DENSEST * seconds))))
    with new_folder(out) as folder, tempfile.TemporaryDirectory() as scratch, torch.random.fork_rng(devices=[]):
        # An alarm that needs this calibration must not keep it from being made.
        parameters = parameters.model_copy(update={"calibration": "", "alarm_on": "novelty"})
        perception = (loop := FrameLoop.load(parameters)).perception
        labelled = LabelledFrames(footage, labels, perception.manifest, most=frames) if labels else None
        torch.manual_seed(0)
        chosen = set(np.linspace(0, total - 1, wanted).round().astype(int).tolist())
        features, drives, skipped = _features(loop, footage, times, chosen, Path(scratch))
        check_enough_frames(len(features), false_alarm_rate)
        detector = fit_novelty(
            lambda index: load_features(features[index]),
            calibration_folds(drives),
            centres=perception.manifest.novelty.centres if perception.manifest.novelty else CENTRES,
            false_alarm_rate=false_alarm_rate,
            ignore=perception.ignore,
        )
        description = (
            f"{len(features)} frames from {seconds:.0f} s of {len(drives)} drive{'s' if len(drives) > 1 else ''}"
        )
        detector = dataclasses.replace(detector, spec=detector.spec.model_copy(update={"calibrated_on": description}))
        risk = labelled.fit(perception, false_alarm_rate) if labelled else None
        kind = perception.model.write_calibration(detector, risk or perception.manifest.risk, folder)

    warnings = [warning for each in footage for warning in each.source.warnings]
    if skipped:
        warnings.append(f"{skipped} of the chosen frames were blank or could not be decoded, and were left out.")
    warnings += too_short(drives, false_alarm_rate)
    return Calibration(description, warnings + (labelled.split.warnings if labelled else []), kind, risk)


def _features(
    loop: FrameLoop,
    footage: Sequence[Footage],
    times: Sequence[list[float]],
    chosen: set[int],
    scratch: Path,
) -> tuple[list[Path], list[list[float]], int]:
    """Return the usable frames' files of features, their times in each drive, and how many were not usable."""
    everything = (
        (number, time, frame)
        for number, each in enumerate(footage)
        for time, frame in zip(times[number], each.frames(), strict=False)
    )
    features, drives = list[Path](), dict[int, list[float]]()
    picked = itertools.compress(everything, (index in chosen for index in itertools.count()))
    for number, time, frame in track(picked, "features", len(chosen)):
        try:
            found = loop.features(frame)
        except FrameError:
            continue
        features.append(scratch / f"{len(features)}.npy")
        np.save(features[-1], found.numpy().clip(-_LARGEST_HALF, _LARGEST_HALF).astype(np.float16))
        drives.setdefault(number, []).append(time)
    return features, list(drives.values()), len(chosen) - len(features)
