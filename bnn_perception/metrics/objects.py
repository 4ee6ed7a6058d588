"""Reported objects against label images, whose connected groups of pixels stand for the true objects."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from bnn_perception.answers import Detection
from bnn_perception.datasets.labels import VOID
from bnn_perception.inference.prediction import Prediction
from bnn_perception.metrics.histogram import Accumulator, Scores

LEAST_AREA = 0.005
"""The share of the frame that a group must cover to count as an object."""
Mask = NDArray[np.bool_]
Window = tuple[slice, slice]


class ObjectCounts(NamedTuple):
    objects: int
    missed: int
    """The objects that their detector missed."""
    reported: int
    """The missed objects that were reported."""
    false_reports: int
    doubted: int
    """Their boxes that were doubted, less those that lie wholly on void."""
    empty: int
    """The doubted boxes that are truly empty."""


class UnknownCounts(NamedTuple):
    objects: int
    reported: int
    false_reports: int


def count_objects(
    prediction: Prediction, labels: NDArray[np.uint8], class_names: Sequence[str], merged: Sequence[int] = ()
) -> ObjectCounts:
    """`labels` has the camera's size, and holds `VOID` or indices of `class_names`, whose first is the background.

    Their detector misses an object if its boxes of that class cover under half of it. `merged` is the label of each
    class, if some share one.
    """
    assert prediction.detections is not None
    reports, doubted = _windows_of(prediction, "missed"), _windows_of(prediction, "doubted")
    objects = missed = reported = 0
    label_of = dict(zip(class_names, merged or range(len(class_names)), strict=True))
    for index in range(1, len(class_names)):
        theirs = (box for box in prediction.detections.boxes if label_of.get(box.name) == index)
        covered = _painted(map(_window, theirs), labels.shape)
        for group in _groups(labels == index):
            objects += 1
            if 2 * np.count_nonzero(group & covered) < np.count_nonzero(group):
                missed += 1
                reported += _is_reported(group, group & ~covered, reports)
    empty = _are_empty(doubted, labels)
    return ObjectCounts(objects, missed, reported, sum(_are_empty(reports, labels)), len(empty), sum(empty))


def count_unknown(prediction: Prediction, anomalies: NDArray[np.uint8]) -> UnknownCounts:
    """`anomalies` has the camera's size, and is 1 on an anomaly, 0 elsewhere and `VOID` where it is not known."""
    reports = _windows_of(prediction, "unknown")
    found = [_is_reported(group, group, reports) for group in _groups(anomalies == 1)]
    return UnknownCounts(len(found), sum(found), sum(_are_empty(reports, anomalies)))


def object_scores(accumulator: Accumulator) -> Scores:
    return {name: part / whole for name, (part, whole, _) in _ratios(accumulator).items() if whole}


def object_notes(accumulator: Accumulator) -> dict[str, str]:
    """Say how many objects each score rests on, since they are often few."""
    return {name: text.format(int(part), int(whole)) for name, (part, whole, text) in _ratios(accumulator).items()}


def _ratios(accumulator: Accumulator) -> dict[str, tuple[float, float, str]]:
    """The accumulator holds the number of frames and the sums of their counts, under `detector` or `unknown`."""
    ratios: dict[str, tuple[float, float, str]] = {}
    share, rate = "{} of {}", "{} in {} frames"
    if "detector" in accumulator:
        frames, objects, missed, reported, false, doubted, empty = accumulator["detector"].totals()
        ratios |= {"detector.miss_rate": (missed, objects, share), "missed.reported": (reported, missed, share)}
        ratios |= {"missed.false_per_frame": (false, frames, rate), "doubted.empty": (empty, doubted, share)}
    if "unknown" in accumulator:
        frames, objects, reported, false = accumulator["unknown"].totals()
        ratios |= {"reported": (reported, objects, share), "false_per_frame": (false, frames, rate)}
    return ratios


def _groups(mask: Mask) -> Iterator[Mask]:
    count, numbers, statistics, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8), connectivity=8)
    return (numbers == n for n in range(1, count) if statistics[n, cv2.CC_STAT_AREA] >= LEAST_AREA * mask.size)


def _is_reported(group: Mask, uncovered: Mask, reports: Sequence[Window]) -> bool:
    """The reports must cover a third of what is `uncovered`, or one must lie half within the group's bounding box."""
    if 3 * np.count_nonzero(uncovered & _painted(reports, group.shape)) >= np.count_nonzero(uncovered):
        return True
    x, y, width, height = cv2.boundingRect(group.astype(np.uint8))
    bounds = _painted([(slice(y, y + height), slice(x, x + width))], group.shape)
    return any(0 < bounds[report].size <= 2 * np.count_nonzero(bounds[report]) for report in reports)


def _are_empty(windows: Iterable[Window], labels: NDArray[np.uint8]) -> list[bool]:
    """Say of each box whether under a tenth of its labelled pixels are of an object. One with none is left out."""
    labelled = (labels[window][labels[window] != VOID] for window in windows)
    return [bool(10 * np.count_nonzero(pixels) < pixels.size) for pixels in labelled if pixels.size]


def _windows_of(prediction: Prediction, kind: str) -> list[Window]:
    return [_window(each) for each in prediction.objects if each.kind == kind]


def _window(box: Detection) -> Window:
    edges = box.y, box.y + box.height, box.x, box.x + box.width
    top, bottom, left, right = (max(0, round(edge)) for edge in edges)
    return slice(top, bottom), slice(left, right)


def _painted(windows: Iterable[Window], shape: tuple[int, ...]) -> Mask:
    mask = np.zeros(shape, bool)
    for window in windows:
        mask[window] = True
    return mask
