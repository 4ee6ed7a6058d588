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
from bnn_perception.evaluation.drive import Clock
from bnn_perception.inference.cuda import choose_device
from bnn_perception.inference.int8 import INT8, quantise
from bnn_perception.inference.stream import is_blank
from bnn_perception.network.bundle import Bundle, load_bundle, write_bundle
from bnn_perception.network.novelty import IgnoreMask
from bnn_perception.network.reference import check_enough_frames, fit_reference
from bnn_perception.network.trunk import Trunk
from bnn_perception.progress import track
from bnn_perception.sources import Source, Topic
from bnn_perception.staging import new_folder
from bnn_perception.training.features import FeatureCache, load_features
from bnn_perception.training.folds import time_folds

BLOCK_SECONDS = 10.0
_FOLDS = 5
_DENSEST = 4.0
"""Frames a second. Closer ones are near copies."""


@dataclass(frozen=True)
class Footage:
    source: Source
    camera: Topic
    rate: float | None = None
    limit: int | None = None

    def times(self) -> list[float]:
        clock = Clock()
        return [clock.advance(frame) for frame in self.source.frames(self.camera, rate=self.rate, limit=self.limit)]


@dataclass(frozen=True)
class Calibration:
    description: str
    warnings: list[str]


def calibrate_bundle(
    model: str | Path,
    footage: Sequence[Footage],
    out: Path,
    *,
    false_alarm_rate: float = 0.05,
    frames: int = 600,
    ignore: IgnoreMask | None = None,
    device: str = "auto",
) -> Calibration:
    """Write a copy of the bundle with a new novelty reference, from about `frames` evenly spaced frames."""
    if len({(each.source.path.resolve(), each.camera) for each in footage}) < len(footage):
        raise InputError("An input is given twice, so held-out frames would have copies among the fitted ones.")
    bundle, times = load_bundle(model), [each.times() for each in footage]
    total, seconds = sum(map(len, times)), sum(drive[-1] for drive in times if drive)
    check_enough_frames(total, false_alarm_rate)
    wanted = min(total, max(math.ceil(2 / false_alarm_rate), min(frames, math.ceil(_DENSEST * seconds))))
    with new_folder(out) as folder, tempfile.TemporaryDirectory() as scratch, torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        chosen = set(np.linspace(0, total - 1, wanted).round().astype(int).tolist())
        features, drives, skipped = _features(bundle, footage, times, chosen, Path(scratch), device)
        check_enough_frames(len(features), false_alarm_rate)
        # Whole drives are held out if there are enough. A single short one is cut into shorter blocks.
        longest = max(drive[-1] - drive[0] for drive in drives)
        block = longest + 1 if len(drives) >= _FOLDS else max(1e-3, min(BLOCK_SECONDS, longest / _FOLDS))
        folds = time_folds([[round(t * 1e9) for t in drive] for drive in drives], folds=_FOLDS, block_seconds=block)
        spec, reference = fit_reference(
            lambda index: load_features(features[index]),
            folds,
            centres=bundle.manifest.novelty.centres,
            false_alarm_rate=false_alarm_rate,
            ignore=ignore,
        )
        description = f"{len(features)} frames from {seconds:.0f} s of {len(drives)} drive{'s' * (len(drives) > 1)}"
        manifest = bundle.manifest.model_copy(
            update={"novelty": spec.model_copy(update={"calibrated_on": description})}
        )
        write_bundle(dataclasses.replace(bundle, manifest=manifest, novelty=reference), folder, packed=bundle.packed)

    warnings = [warning for each in footage for warning in each.source.warnings]
    if skipped:
        warnings.append(f"{skipped} of the chosen frames were blank or could not be decoded, and were left out.")
    blocks = sum(len({t // BLOCK_SECONDS for t in drive}) for drive in drives)
    if blocks < (needed := math.ceil(1 / false_alarm_rate)):
        warnings.append(
            f"{seconds:.0f} s of footage is too short to support a false-alarm rate of {100 * false_alarm_rate:g}%. "
            f"Neighbouring frames are near copies, so that takes at least {needed} blocks of {BLOCK_SECONDS:g} s, and "
            f"it has {blocks}. Expect more false alarms on other drives."
        )
    return Calibration(description, warnings)


def _features(
    bundle: Bundle,
    footage: Sequence[Footage],
    times: Sequence[list[float]],
    chosen: set[int],
    scratch: Path,
    device: str,
) -> tuple[list[Path], list[list[float]], int]:
    """The usable frames' files of features, their times in each drive, and how many were not usable."""
    spec = bundle.manifest.trunk
    trunk = Trunk(bundle.trunk_folder(), spec.layers[-1:])
    trunk = quantise(trunk) if device == INT8 else trunk.to(choose_device(device))
    cache = FeatureCache(trunk, identity="", pixels=spec.pixels, folder=scratch)
    everything = (
        (number, time, frame)
        for number, each in enumerate(footage)
        for time, frame in zip(
            times[number], each.source.frames(each.camera, rate=each.rate, limit=each.limit), strict=False
        )
    )
    features, drives = [], dict[int, list[float]]()
    picked = itertools.compress(everything, (index in chosen for index in itertools.count()))
    for number, time, frame in track(picked, "features", len(chosen)):
        try:
            rgb = frame.decode()
        except FrameError:
            continue
        if not is_blank(rgb):
            features.append(cache.add(rgb))
            drives.setdefault(number, []).append(time)
    return features, list(drives.values()), len(chosen) - len(features)
