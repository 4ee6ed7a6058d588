"""Objects to report: those that a detector misses or imagines, and those that are novel."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from bnn_perception.answers import Detection
from bnn_perception.inference.prediction import Map, ReportedObject
from bnn_perception.model.manifest import DetectionSpec
from bnn_perception.ood.novelty import NoveltySpec

Mask = NDArray[np.bool_]
LEAST_AREA = 0.003
"""The smallest share of the frame that is reported, or doubted. The second opinion is too coarse for less."""
_HALO = 3
"""Map pixels. The second opinion's outline may pass a box by so many, and that is still the same object."""
_LIKELY, _OUTLINE, _EMPTY = 0.5, 1 / 6, 0.1
"""An object reaches the first probability somewhere, and ends at the second. Under the third, a box is empty."""
_MOST_NOVEL = 0.4
"""If more of the frame than this is novel, it is the scene that is strange, and no thing in it."""


class _Region(NamedTuple):
    pixels: Mask
    box: tuple[float, float, float, float]
    """In the camera's pixels: x, y, width and height."""


def painted(box: Detection, camera: tuple[int, int], size: tuple[int, ...]) -> NDArray[np.float32]:
    """Give the share of each pixel of a map of this size that the box covers."""

    def along(start: float, length: float, axis: int) -> NDArray[np.float32]:
        low, high = (edge * size[axis] / camera[axis] for edge in (start, start + length))
        places = np.arange(size[axis], dtype=np.float32)
        return (np.minimum(places + 1, high) - np.maximum(places, low)).clip(0, 1)

    return np.outer(along(box.y, box.height, 0), along(box.x, box.width, 1)).astype(np.float32)


def _presence(probabilities: NDArray[np.float32], task: DetectionSpec) -> NDArray[np.float32]:
    """The head learned where boxes lie, and a weak detector boxes only some objects (Elkan and Noto, 2008)."""
    return np.minimum(1, (1 - probabilities[0]) / task.recall, dtype=np.float32)


def missed_objects(
    probabilities: NDArray[np.float32],
    boxes: Sequence[Detection],
    task: DetectionSpec,
    camera: tuple[int, int],
    counted: Mask,
) -> tuple[list[ReportedObject], float]:
    """Give the regions in which an object is likely and no box lies, and the share of the frame that they cover.

    `probabilities` is `classes x h x w`, with the background first. Any class of box counts, since a truck that is
    called a car has not been missed.
    """
    present, covered = _presence(probabilities, task), np.zeros(probabilities.shape[1:], np.uint8)
    for box in boxes:
        covered |= painted(box, camera, covered.shape) > 0.5
    near = cv2.dilate(covered, np.ones((2 * _HALO + 1, 2 * _HALO + 1), np.uint8)) > 0
    objects, area = [], 0.0
    for pixels, place in _regions((present > _OUTLINE) & ~near & counted, camera):
        if (probability := float(present[pixels].max())) > _LIKELY:
            name = task.classes[1 + int(probabilities[1:, pixels].sum(axis=1).argmax())].name
            objects.append(ReportedObject(name, probability, *place, kind="missed"))
            area += float(pixels.mean())
    return objects, area


def doubted_objects(
    probabilities: NDArray[np.float32],
    boxes: Sequence[Detection],
    task: DetectionSpec,
    camera: tuple[int, int],
    counted: Mask,
) -> Iterator[ReportedObject]:
    """Give the boxes in which no pixel is likely to be of an object. The probability is that the box is empty."""
    presence = _presence(probabilities, task)
    for box in boxes:
        inside = (painted(box, camera, counted.shape) > 0.5) & counted
        if inside.mean() >= LEAST_AREA and (present := float(presence[inside].max())) < _EMPTY:
            yield ReportedObject(box.name, 1 - present, box.x, box.y, box.width, box.height, kind="doubted")


def unknown_objects(
    novelty: Map, spec: NoveltySpec, camera: tuple[int, int], counted: Mask
) -> Iterator[ReportedObject]:
    """Give the regions that are more novel than familiar footage ever is.

    The probability is not calibrated. It is a half at the threshold, and 1 at twice its distance from the usual.
    """
    is_novel, usual = (novelty > spec.obstacle_threshold) & counted, spec.display_range[0]
    if 0 < is_novel.sum() <= _MOST_NOVEL * counted.sum():
        for pixels, place in _regions(is_novel, camera):
            excess = (float(novelty[pixels].max()) - usual) / max(spec.obstacle_threshold - usual, 1e-6)
            yield ReportedObject("unknown", min(1.0, excess / 2), *place, kind="unknown")


def _regions(mask: Mask, camera: tuple[int, int]) -> Iterator[_Region]:
    count, numbers, statistics, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8), connectivity=4)
    down, across = camera[0] / mask.shape[0], camera[1] / mask.shape[1]
    for number in range(1, count):
        x, y, width, height, area = statistics[number].tolist()
        if area >= LEAST_AREA * mask.size:
            yield _Region(numbers == number, (across * x, down * y, across * width, down * height))
