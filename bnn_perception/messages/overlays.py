"""The camera's picture with a map over it. Scales are fixed, so a colour means the same in every frame."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from bnn_perception.answers import Detection
from bnn_perception.datasets.labels import resized
from bnn_perception.inference.prediction import Map, Result, Steering
from bnn_perception.messages import legend
from bnn_perception.messages.legend import Colour, Picture

_HEAT = np.asarray(cv2.applyColorMap(np.arange(256, dtype=np.uint8), cv2.COLORMAP_INFERNO), np.uint8).reshape(256, 3)
_HEAT = _HEAT[:, ::-1]
_KEY_WIDTH = 320
_MISTAKES = {"wrong": (90, 190, 255), "wrong and sure": (255, 40, 30)}
BOXES = {"their box": (80, 255, 120), "missed": legend.RED, "doubted": (255, 200, 40), "unknown": (200, 60, 220)}


class Drawn(NamedTuple):
    picture: Picture
    title: str
    key: list[Picture]
    """Its lines."""


def fit_width(picture: Picture, limit: int) -> Picture:
    """Return a copy, at most `limit` wide and twice that high. A small one is enlarged, so that its key fits."""
    height, width = picture.shape[:2]
    scale = min(max(1, _KEY_WIDTH / width), limit / width, 2 * limit / height)
    size = max(1, round(width * scale)), max(1, round(height * scale))
    return np.asarray(cv2.resize(picture, size, interpolation=cv2.INTER_AREA), np.uint8)


def draw_steering(result: Result, *, width: int, truth: float | None = None) -> Picture:
    """Draw the steering gauge below the camera's picture. `truth` is the true angle, in radians."""
    picture, steering = fit_width(result.rgb, width), result.prediction.steering
    assert steering
    title, line = gauge(picture.shape[1], steering, truth)
    return legend.with_key(picture, title, [line], alarm=result.alarm)


def draw_mistakes(rgb: Picture, wrong: NDArray[np.bool_], sure: NDArray[np.bool_], *, width: int) -> Picture:
    """Wrong pixels over the camera's picture. The two masks may have any one size."""
    camera = fit_width(rgb, width)
    kinds = cv2.resize(wrong.astype(np.uint8) + (wrong & sure), camera.shape[1::-1], interpolation=cv2.INTER_NEAREST)
    picture = _blend(_grey(camera), np.array([(0, 0, 0), *_MISTAKES.values()], np.uint8)[kinds.astype(int)], 0.6)
    return legend.with_key(picture, "mistakes", legend.swatches(camera.shape[1], _MISTAKES))


def painted(camera: Picture, labels: NDArray[np.uint8], colours: Sequence[Colour]) -> Picture:
    """Lay the colour of each label over the picture. The labels may have any size."""
    small = resized(labels, camera.shape)
    return _blend(camera, np.array(colours, np.uint8)[small.astype(int)], 0.55)


def objects(camera: Picture, result: Result, *, kinds: Sequence[str]) -> Drawn:
    """Outline their detector's boxes and the reported objects. The key names these `kinds` of `BOXES`."""
    prediction, camera_width = result.prediction, result.rgb.shape[1]
    height, width = camera.shape[:2]

    def outline(box: Detection, colour: Colour, thickness: int) -> tuple[int, int]:
        corners = np.array([[box.x, box.y], [box.x + box.width, box.y + box.height]]) * width / camera_width
        (left, top), end = np.rint(corners.clip(0, [width - 1, height - 1])).astype(int).tolist()
        cv2.rectangle(camera, (left, top), end, colour, thickness)
        return left, top

    for box in prediction.detections.boxes if prediction.detections else ():
        outline(box, BOXES["their box"], 1)
    for found in prediction.objects:
        left, top = outline(found, BOXES[found.kind], 2)
        words = found.kind if found.kind == "unknown" else f"{found.kind} {found.name}"
        legend.tag(camera, f"{words} {found.probability:.0%}", left, top - legend.LINE + 2, BOXES[found.kind])
    reported = [found.kind for found in prediction.objects]
    counts = ", ".join(f"{reported.count(kind)} {kind}" for kind in BOXES if kind in reported)
    key = legend.swatches(width, {kind: BOXES[kind] for kind in kinds})
    return Drawn(camera, f"objects: {counts or 'none reported'}", key)


def gauge(width: int, steering: Steering, truth: float | None = None) -> tuple[str, Picture]:
    low, high = steering.interval
    title = f"steering {math.degrees(steering.mean):+.1f} +/- {math.degrees(high - low) / 2:.1f} deg (90%)"
    title += "" if truth is None else f", true {math.degrees(truth):+.1f} (orange)"
    return title, legend.steering_gauge(width, mean=steering.mean, low=low, high=high, truth=truth)


def heat(camera: Picture, values: Map, title: str, ends: dict[str, float]) -> Drawn:
    """`ends` are the scale's low and high value, by their words."""
    low, high = ends.values()
    share = (cv2.resize(values, camera.shape[1::-1], interpolation=cv2.INTER_LINEAR) - low) / max(high - low, 1e-6)
    picture = _blend(_grey(camera), _HEAT[np.clip(share * 255, 0, 255).astype(np.uint8)], 0.75)
    return Drawn(picture, title, [legend.colour_bar(camera.shape[1], _HEAT, *ends)])


def _grey(camera: Picture) -> Picture:
    return np.repeat(cv2.cvtColor(camera, cv2.COLOR_RGB2GRAY)[:, :, None], 3, axis=2).astype(np.uint8)


def _blend(under: Picture, over: Picture, opacity: float) -> Picture:
    return np.asarray(cv2.addWeighted(under, 1 - opacity, over, opacity, 0), np.uint8)
