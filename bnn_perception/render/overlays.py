"""The camera's picture with a map over it. Scales are fixed, so a colour means the same in every frame."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from bnn_perception.answers import Detection
from bnn_perception.inference.loop import Result
from bnn_perception.inference.prediction import Map, Prediction, Steering
from bnn_perception.model.manifest import Description
from bnn_perception.render import legend
from bnn_perception.render.legend import Colour, Picture

_HEAT = np.asarray(cv2.applyColorMap(np.arange(256, dtype=np.uint8), cv2.COLORMAP_INFERNO), np.uint8).reshape(256, 3)
_HEAT = _HEAT[:, ::-1]
_MISTAKES = {"wrong": (90, 190, 255), "wrong and sure": (255, 40, 30)}
_BOXES = {"their box": (80, 255, 120), "missed": legend.RED, "doubted": (255, 200, 40), "unknown": (200, 60, 220)}

_Drawn = tuple[Picture, str, list[Picture]]
"""A picture, its title and the lines of its key."""


def overlay_names(manifest: Description) -> tuple[str, ...]:
    names = ["segmentation", "error_probability", "uncertainty"] if manifest.segmentation else []
    if manifest.novelty:
        names.append("novelty")
    if manifest.detection or (manifest.segmentation and manifest.novelty):
        names.append("objects")
    return tuple(names)


def fit_width(picture: Picture, limit: int) -> Picture:
    """Return a copy, at most `limit` wide and twice that high."""
    height, width = picture.shape[:2]
    scale = min(1, limit / width, 2 * limit / height)
    size = max(1, round(width * scale)), max(1, round(height * scale))
    return np.asarray(cv2.resize(picture, size, interpolation=cv2.INTER_AREA), np.uint8)


def key_height(manifest: Description, width: int) -> int:
    """Give the rows below the camera's picture. All of a bundle's overlays have as many, and so share a calibration."""
    lines = len(legend.swatches(width, _class_colours(manifest))) + bool(manifest.segmentation and manifest.steering)
    return legend.LINE * (1 + max(lines, len(legend.swatches(width, _box_colours(manifest)))))


def draw_overlay(name: str, result: Result, manifest: Description, *, width: int) -> Picture:
    """Draw one of `overlay_names`, as RGB, at most `width` wide."""
    camera, prediction = fit_width(result.rgb, width), result.prediction
    if name == "objects":
        drawn = _objects(camera, prediction, manifest, result.rgb.shape[1])
    elif name == "novelty":
        if prediction.novelty is None or manifest.novelty is None:
            raise ValueError("The novelty overlay needs a feature layer.")
        low, high = manifest.novelty.display_range
        title = f"novelty   frame p = {prediction.ood.p_value:.3f}"
        drawn = _heat(camera, prediction.novelty, title, {f"familiar {low:.2f}": low, f"{high:.2f} novel": high})
    else:
        drawn = _segmentation(name, camera, prediction, manifest)
    return legend.with_key(*drawn, alarm=result.alarm, height=key_height(manifest, camera.shape[1]))


def draw_steering(result: Result, *, width: int, truth: float | None = None) -> Picture:
    """Draw the steering gauge below the camera's picture. `truth` is the true angle, in radians."""
    picture, steering = fit_width(result.rgb, width), result.prediction.steering
    assert steering
    title, gauge = _gauge(picture.shape[1], steering, truth)
    return legend.with_key(picture, title, [gauge], alarm=result.alarm)


def draw_mistakes(rgb: Picture, wrong: NDArray[np.bool_], sure: NDArray[np.bool_], *, width: int) -> Picture:
    """Wrong pixels over the camera's picture. The two masks may have any one size."""
    camera = fit_width(rgb, width)
    kinds = cv2.resize(wrong.astype(np.uint8) + (wrong & sure), camera.shape[1::-1], interpolation=cv2.INTER_NEAREST)
    picture = _blend(_grey(camera), np.array([(0, 0, 0), *_MISTAKES.values()], np.uint8)[kinds.astype(int)], 0.6)
    return legend.with_key(picture, "mistakes", legend.swatches(camera.shape[1], _MISTAKES))


def _segmentation(name: str, camera: Picture, prediction: Prediction, manifest: Description) -> _Drawn:
    if (segmentation := prediction.segmentation) is None or manifest.segmentation is None:
        raise ValueError(f"The {name} overlay needs a segmentation.")
    classes = manifest.segmentation.classes
    if name == "error_probability":
        expected = f"   expected error {prediction.risk.expected_error:.1%}" if prediction.risk else ""
        ends = {"surely right 0": 0.0, "1 surely wrong": 1.0}
        return _heat(camera, segmentation.error_probability, f"error probability{expected}", ends)
    if name == "uncertainty":
        most = math.log(len(classes))
        return _heat(
            camera, segmentation.entropy, "uncertainty: entropy", {"sure 0": 0, f"{most:.2f} nat unsure": most}
        )
    labels = cv2.resize(segmentation.labels, camera.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    picture = _blend(camera, np.array([entry.colour for entry in classes], np.uint8)[labels.astype(int)], 0.55)
    key = legend.swatches(camera.shape[1], _class_colours(manifest))
    if not prediction.steering:
        return picture, "segmentation", key
    title, gauge = _gauge(camera.shape[1], prediction.steering)
    return picture, title, [gauge, *key]


def _objects(camera: Picture, prediction: Prediction, manifest: Description, camera_width: int) -> _Drawn:
    height, width = camera.shape[:2]

    def outline(box: Detection, colour: Colour, thickness: int) -> tuple[int, int]:
        corners = np.array([[box.x, box.y], [box.x + box.width, box.y + box.height]]) * width / camera_width
        (left, top), end = np.rint(corners.clip(0, [width - 1, height - 1])).astype(int).tolist()
        cv2.rectangle(camera, (left, top), end, colour, thickness)
        return left, top

    for box in prediction.detections.boxes if prediction.detections else ():
        outline(box, _BOXES["their box"], 1)
    for found in prediction.objects:
        left, top = outline(found, _BOXES[found.kind], 2)
        words = found.kind if found.kind == "unknown" else f"{found.kind} {found.name}"
        legend.tag(camera, f"{words} {found.probability:.0%}", left, top - legend.LINE + 2, _BOXES[found.kind])
    kinds = [found.kind for found in prediction.objects]
    counts = ", ".join(f"{kinds.count(kind)} {kind}" for kind in _BOXES if kind in kinds)
    return camera, f"objects: {counts or 'none reported'}", legend.swatches(width, _box_colours(manifest))


def _class_colours(manifest: Description) -> dict[str, Colour]:
    return {entry.name: entry.colour for entry in manifest.segmentation.classes} if manifest.segmentation else {}


def _box_colours(manifest: Description) -> dict[str, Colour]:
    return {"unknown": _BOXES["unknown"]} if manifest.segmentation else _BOXES


def _gauge(width: int, steering: Steering, truth: float | None = None) -> tuple[str, Picture]:
    low, high = steering.interval
    title = f"steering {math.degrees(steering.mean):+.1f} +/- {math.degrees(high - low) / 2:.1f} deg (90%)"
    title += "" if truth is None else f", true {math.degrees(truth):+.1f} (orange)"
    return title, legend.steering_gauge(width, mean=steering.mean, low=low, high=high, truth=truth)


def _heat(camera: Picture, values: Map, title: str, ends: dict[str, float]) -> _Drawn:
    """`ends` are the scale's low and high value, by their words."""
    low, high = ends.values()
    share = (cv2.resize(values, camera.shape[1::-1], interpolation=cv2.INTER_LINEAR) - low) / max(high - low, 1e-6)
    picture = _blend(_grey(camera), _HEAT[np.clip(share * 255, 0, 255).astype(np.uint8)], 0.75)
    return picture, title, [legend.colour_bar(camera.shape[1], _HEAT, *ends)]


def _grey(camera: Picture) -> Picture:
    return np.repeat(cv2.cvtColor(camera, cv2.COLOR_RGB2GRAY)[:, :, None], 3, axis=2).astype(np.uint8)


def _blend(under: Picture, over: Picture, opacity: float) -> Picture:
    return np.asarray(cv2.addWeighted(under, 1 - opacity, over, opacity, 0), np.uint8)
