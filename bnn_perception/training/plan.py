"""Which frames are fitted and which held out. Planning is quick, so mistakes show before the backbone runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from bnn_perception.datasets.clips import (
    Clip,
    common_merging,
    frame_count,
    labelled_clips,
    only,
    steered_clips,
    warnings_of,
)
from bnn_perception.datasets.labels import PixelReader
from bnn_perception.errors import InputError
from bnn_perception.ood.fitting import check_enough_frames
from bnn_perception.training.blocks import Split, drive_folds, time_folds
from bnn_perception.training.config import DistilConfig, RiskConfig, TrainingConfig

T = TypeVar("T")
_RUNS_IN_A_FOLD = 4
"""Each fold takes several stretches of a drive, so that no head is trained without a whole kind of scene."""


@dataclass(frozen=True)
class RiskPlan:
    split: Split
    """It is of the `val` frames, or with folds, of the `train` frames."""
    labels: list[PixelReader]
    folds: NDArray[np.int64] | None


@dataclass(frozen=True)
class Plan:
    train: list[Clip[PixelReader]]
    val: list[Clip[PixelReader]]
    steered: list[Clip[float]]
    steering_splits: list[tuple[NDArray[np.int64], NDArray[np.int64]]]
    """The frames of `steered` to fit and to hold out: once with `val`, and else for each fold."""
    familiar: list[Clip[Any]]
    familiar_folds: NDArray[np.int64]
    risk: RiskPlan | None
    old_val: list[Clip[PixelReader]]
    warnings: list[str]


Teaching = Callable[[DistilConfig], tuple[list[Clip[PixelReader]], list[Clip[float]]]]


def make_plan(config: TrainingConfig, msg_path: Sequence[Path] = (), teach: Teaching | None = None) -> Plan:
    """`teach` labels the frames of `distil`, for a task that has no footage of its own."""

    def folds(clips: Sequence[Clip[Any]]) -> NDArray[np.int64]:
        stamps = [clip.times_ns for clip in clips]
        if config.split == "drive":
            return drive_folds(stamps, folds=config.folds)
        return time_folds(stamps, folds=config.folds, block_seconds=config.block_seconds)

    segmentation, steering = config.segmentation, config.steering
    train = labelled_clips(segmentation.train, segmentation.classes, segmentation.void) if segmentation else []
    val = labelled_clips(segmentation.val, segmentation.classes, segmentation.void) if segmentation else []
    steered = steered_clips(steering.drives, msg_path) if steering else []
    steered_val = steered_clips(steering.val, msg_path) if steering else []
    old_val = labelled_clips(segmentation.old_val, segmentation.classes, segmentation.void) if segmentation else []
    warnings, is_taught = [], bool(segmentation and not train)
    if config.distil and teach and (is_taught or (steering and not steered)):
        taught_labels, taught_angles = teach(config.distil)
        train, steered = train or taught_labels, steered or taught_angles
        warnings.append(
            "A task without footage learns from the teacher, so its held-out figures say only how well it agrees with "
            "that. For segmentation's error bound, run `bnn calibrate --labels`."
        )
    _check_apart(train, [*val, *old_val])
    _check_apart(steered, steered_val)
    # Footage that both tasks use counts once, or one copy would vouch for the other across folds.
    clips: list[Clip[Any]] = [*train, *val, *steered, *steered_val]
    familiar = list({clip.path.resolve(): clip for clip in clips}.values())
    familiar_folds = folds(familiar)
    warnings += warnings_of(clips)
    if not (config.start_from and config.keep):  # Otherwise the old bundle's calibration frames count too.
        check_enough_frames(len(familiar_folds), config.novelty.false_alarm_rate)

    if train and not val:
        last = (fold := folds(train)) == fold.max()
        train, val = only(train, ~last), only(train, last)
    held_out = []
    if steered_val:
        held_out = [np.repeat([False, True], [frame_count(part) for part in (steered, steered_val)])]
    elif steered:
        fold = folds(steered)
        held_out = [fold == number for number in np.unique(fold)]
    splits = [(np.flatnonzero(~unseen), np.flatnonzero(unseen)) for unseen in held_out]
    risk = None
    if segmentation and not is_taught:
        common_merging(val)
        risk = _plan_risk(config, segmentation.risk, train if segmentation.risk.folds else val)
        warnings += [f"{text} Add frames to `val`, or set segmentation.risk.folds." for text in risk.split.warnings]
    return Plan(train, val, steered + steered_val, splits, familiar, familiar_folds, risk, old_val, warnings)


def _plan_risk(config: TrainingConfig, risk: RiskConfig, clips: Sequence[Clip[PixelReader]]) -> RiskPlan:
    stamps, folds = [clip.times_ns for clip in clips], None
    if risk.folds and config.split == "drive":
        folds = drive_folds(stamps, folds=risk.folds)
    elif risk.folds:
        folds = time_folds(stamps, folds=_RUNS_IN_A_FOLD * risk.folds, block_seconds=config.block_seconds) % risk.folds
    split = Split.of_clips(clips, block_seconds=config.block_seconds, confidence=risk.confidence)
    return RiskPlan(split, [read for clip in clips for read in clip.truths], folds)


def _check_apart(fitted: Sequence[Clip[T]], held_out: Sequence[Clip[T]]) -> None:
    if both := {clip.path.resolve() for clip in fitted} & {clip.path.resolve() for clip in held_out}:
        raise InputError(f"{min(both)} is both trained on and under `val`. Leave `val` out to have it split.")
