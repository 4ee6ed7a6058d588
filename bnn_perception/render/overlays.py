"""The camera's picture with a map over it. Scales are fixed, so a colour means the same in every frame."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from bnn_perception.inference.loop import Result
from bnn_perception.inference.prediction import Map, Steering
from bnn_perception.model.manifest import Description, SemanticClass
from bnn_perception.render import legend
from bnn_perception.render.legend import Picture

_HEAT = np.asarray(cv2.applyColorMap(np.arange(256, dtype=np.uint8), cv2.COLORMAP_INFERNO), np.uint8).reshape(256, 3)
_HEAT = _HEAT[:, ::-1]
_MISTAKES = [
    SemanticClass(name="wrong", colour=(90, 190, 255)),
    SemanticClass(name="wrong and sure", colour=(255, 40, 30)),
]


def overlay_names(manifest: Description) -> tuple[str, ...]:
    names = ("segmentation", "error_probability", "uncertainty") if manifest.segmentation else ()
    return (*names, "novelty") if manifest.novelty else names


def fit_width(picture: Picture, limit: int) -> Picture:
    """Return a copy, at most `limit` wide and twice that high."""
    height, width = picture.shape[:2]
    scale = min(1, limit / width, 2 * limit / height)
    size = max(1, round(width * scale)), max(1, round(height * scale))
    return np.asarray(cv2.resize(picture, size, interpolation=cv2.INTER_AREA), np.uint8)


def draw_overlay(name: str, result: Result, manifest: Description, *, width: int) -> Picture:
    """Draw one of `overlay_names`, as RGB, at most `width` wide."""
    camera = fit_width(result.rgb, width)
    prediction = result.prediction
    if name == "novelty":
        if prediction.novelty is None or manifest.novelty is None:
            raise ValueError("The novelty overlay needs a feature layer.")
        picture = _heat(camera, prediction.novelty, *manifest.novelty.display_range, unit="")
        title = f"novelty   frame p = {prediction.ood.p_value:.3f}"
    elif prediction.segmentation is None or manifest.segmentation is None:
        raise ValueError(f"The {name} overlay needs a segmentation.")
    elif name == "error_probability":
        picture, title = _heat(camera, prediction.segmentation.error_probability, 0, 1, unit=""), "error probability"
        if prediction.risk:
            title += f"   expected error {prediction.risk.expected_error:.1%}"
    elif name == "uncertainty":
        most = math.log(len(manifest.segmentation.classes))
        picture, title = _heat(camera, prediction.segmentation.entropy, 0, most, unit=" nat"), "uncertainty: entropy"
    else:
        classes = manifest.segmentation.classes
        labels = cv2.resize(prediction.segmentation.labels, camera.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        picture = _blend(camera, np.array([entry.colour for entry in classes], np.uint8)[labels.astype(int)], 0.55)
        key_top, title = legend.class_key(picture, classes), "segmentation"
        if prediction.steering:
            title = _draw_gauge(picture, key_top, prediction.steering)
    legend.caption(picture, title, alarm=result.alarm)
    return picture


def draw_steering(result: Result, *, width: int, truth: float | None = None) -> Picture:
    """Draw the steering gauge on the camera's picture. `truth` is the true angle, in radians."""
    picture, steering = fit_width(result.rgb, width), result.prediction.steering
    assert steering
    legend.caption(picture, _draw_gauge(picture, len(picture), steering, truth), alarm=result.alarm)
    return picture


def _draw_gauge(picture: Picture, bottom: int, steering: Steering, truth: float | None = None) -> str:
    """Returns its caption."""
    low, high = steering.interval
    legend.steering_gauge(picture, bottom, mean=steering.mean, low=low, high=high, truth=truth)
    title = f"steering {math.degrees(steering.mean):+.1f} +/- {math.degrees(high - low) / 2:.1f} deg (90%)"
    return title if truth is None else f"{title}, true {math.degrees(truth):+.1f} (orange)"


def draw_mistakes(rgb: Picture, wrong: NDArray[np.bool_], sure: NDArray[np.bool_], *, width: int) -> Picture:
    """Wrong pixels over the camera's picture. The two masks may have any one size."""
    camera = fit_width(rgb, width)
    kinds = cv2.resize(wrong.astype(np.uint8) + (wrong & sure), camera.shape[1::-1], interpolation=cv2.INTER_NEAREST)
    colours = np.array([(0, 0, 0), *(entry.colour for entry in _MISTAKES)], np.uint8)
    picture = _blend(_grey(camera), colours[kinds.astype(int)], 0.6)
    legend.class_key(picture, _MISTAKES)
    legend.caption(picture, "mistakes", alarm=False)
    return picture


def _grey(camera: Picture) -> Picture:
    return np.repeat(cv2.cvtColor(camera, cv2.COLOR_RGB2GRAY)[:, :, None], 3, axis=2).astype(np.uint8)


def _heat(camera: Picture, values: Map, low: float, high: float, *, unit: str) -> Picture:
    share = (cv2.resize(values, camera.shape[1::-1], interpolation=cv2.INTER_LINEAR) - low) / max(high - low, 1e-6)
    picture = _blend(_grey(camera), _HEAT[np.clip(share * 255, 0, 255).astype(np.uint8)], 0.75)
    legend.colour_bar(picture, _HEAT, f"{low:.2f}", f"{high:.2f}{unit}")
    return picture


def _blend(under: Picture, over: Picture, opacity: float) -> Picture:
    return np.asarray(cv2.addWeighted(under, 1 - opacity, over, opacity, 0), np.uint8)
