"""The geometry that the perception node shares with fusion and planning: the vehicle's arcs and the camera's image.

Arcs are those of the kinematic bicycle model, about the rear axle. Frames follow REP 103: x forward, y left.
"""

from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
DISTORTION_MODELS = {"plumb_bob": (4, 5), "rational_polynomial": (8, 12, 14), "equidistant": (4,)}
"""The numbers of coefficients that each may have."""
_PICTURE_WIDTH = 128


def arc(angle: float, *, wheelbase: float, distances: NDArray[np.float64]) -> NDArray[np.float64]:
    """`N x 2` positions in metres, after driving `distances` metres with the front wheels at `angle` radians."""
    return arc_poses(angle, wheelbase=wheelbase, distances=distances)[:, :2]


def arc_poses(angles: ArrayLike, *, wheelbase: float, distances: NDArray[np.float64]) -> NDArray[np.float64]:
    """`... x N x 3`: x, y and yaw along the arc of each angle."""
    turn = np.multiply.outer(np.tan(angles) / wheelbase, distances)
    chord = distances * np.sinc(turn / (2 * np.pi))
    return np.stack([chord * np.cos(turn / 2), chord * np.sin(turn / 2), turn], axis=-1)


def window(info: Any, *, rectified: bool) -> tuple[float, float, float, float]:
    """Return the region of interest. With `do_rectify`, a rectified image shows the box round its rectified corners."""
    roi = info.roi
    left, top, width, height = roi.x_offset, roi.y_offset, roi.width or info.width, roi.height or info.height
    distorts = len(info.d) in DISTORTION_MODELS.get(info.distortion_model, ()) and np.any(info.d)
    if not (rectified and roi.do_rectify and roi.width and distorts and np.any(info.k) and np.any(info.p)):
        return left, top, width, height
    corners = np.array([[[left + width * across, top + height * down]] for across in (0, 1) for down in (0, 1)], float)
    undistort = cv2.fisheye.undistortPoints if info.distortion_model == "equidistant" else cv2.undistortPoints
    k, p = np.reshape(info.k, (3, 3)), np.reshape(info.p, (3, 4))[:, :3].copy()
    moved = undistort(corners, k, np.array(info.d, float), R=rectification(info), P=p).reshape(2, 2, 2)
    left, top = np.ceil(moved[0, :, 0].min()), np.ceil(moved[:, 0, 1].min())
    return left, top, np.floor(moved[1, :, 0].max()) - left, np.floor(moved[:, 1, 1].max()) - top


def rectification(info: Any) -> Floats:
    """Drivers of single cameras often leave it zero."""
    return np.array(info.r, float).reshape(3, 3) if np.any(info.r) else np.eye(3)


def small_grey(picture: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Give as much of a frame as fusion needs. Averaging its pixels takes out most of the sensor's noise."""
    grey = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY) if picture.ndim == 3 else picture
    width = min(grey.shape[1], _PICTURE_WIDTH)
    size = width, max(1, round(width * grey.shape[0] / grey.shape[1]))
    return np.asarray(cv2.resize(grey, size, interpolation=cv2.INTER_AREA), np.uint8)
