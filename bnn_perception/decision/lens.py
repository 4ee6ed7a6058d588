"""A `sensor_msgs/CameraInfo` as a function from directions to places in the image."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from bnn_perception.errors import InputError
from bnn_perception.geometry import DISTORTION_MODELS, Floats, rectification, window

_RAY_TOLERANCE = 2e-3
"""As a share of the image."""
_SHORTEST_FOCAL, _CORNER = 0.1, 0.45
"""As shares of the image: no lens is wider, and none has its centre further from the middle along both axes."""
_WIDEST_BASELINE = 5.0
_PINHOLE_LIMIT, _FISHEYE_LIMIT = np.radians(85), np.radians(120)


@dataclass(frozen=True)
class Lens:
    """Lenses of the same calibration are equal."""

    matrix: tuple[float, ...]
    """From the optical frame, once distorted, to unbinned pixels."""
    model: str
    coefficients: tuple[float, ...]
    """Empty if there is no distortion."""
    window: tuple[float, float, float, float]
    """The left, top, width and height of the unbinned pixels that the image shows."""

    @classmethod
    def of(cls, info: Any, *, rectified: bool = False) -> "Lens":
        """`rectified` says that the image is the rectified one, which a `CameraInfo` cannot tell."""
        k, d = np.array(info.k, float).reshape(3, 3), np.array(info.d, float)
        has_k, p = np.isfinite(k).all() and k[0, 0] > 0 and k[1, 1] > 0, np.array(info.p, float).reshape(3, 4)[:, :3]
        has_p = np.isfinite(p).all() and np.linalg.det(p) > 0
        # Some drivers of rectified cameras fill in only P.
        if not (info.width and info.height and (has_k or (has_p and not k.any() and (rectified or not d.any())))):
            raise InputError("The camera is not calibrated: its CameraInfo has no focal length in K, or no size.")
        if rectified or not has_k:
            matrix = p @ rectification(info)
            if not np.isfinite(matrix).all() or not np.linalg.det(matrix) > 0:
                raise InputError("The image is said to be rectified, but its CameraInfo has no P.")
            _check_pixels(p, info)
            return cls(tuple(matrix.ravel()), "", (), window(info, rectified=True))
        _check_pixels(k, info)
        distorts = info.distortion_model == "equidistant" or d.any()
        if distorts and (len(d) not in DISTORTION_MODELS.get(info.distortion_model, ()) or not np.isfinite(d).all()):
            raise InputError(
                f"The distortion model {info.distortion_model!r} with {len(d)} coefficients cannot be used. "
                "Give plumb_bob with 5, rational_polynomial with 8 or equidistant with 4, or rectify the image."
            )
        return cls(tuple(k.ravel()), info.distortion_model, tuple(d) if distorts else (), window(info, rectified=False))

    def project(self, points: Floats) -> Floats:
        """`N x 3` points in the optical frame to `N x 2` shares of the image's width and height; NaN if unseen."""
        seen = _off_axis(points) < self._widest()
        pixels = np.pad(self._distort(points[seen]), ((0, 0), (0, 1)), constant_values=1)
        pixels = pixels @ np.reshape(self.matrix, (3, 3)).T
        # Pixel centres lie at whole coordinates, so the image's edge is at -0.5.
        shares = np.full((len(points), 2), np.nan)
        shares[seen] = (pixels[:, :2] / pixels[:, 2:] + 0.5 - self.window[:2]) / self.window[2:]
        shares[((shares < 0) | (shares > 1)).any(axis=1)] = np.nan
        return shares

    def rays(self, shares: Floats) -> Floats:
        """Undo `project`: give `N x 3` directions in the optical frame, with NaN where the lens has none."""
        pixels = np.column_stack([shares * self.window[2:] + self.window[:2] - 0.5, np.ones(len(shares))])
        rays = pixels @ np.linalg.inv(np.reshape(self.matrix, (3, 3))).T
        if not self.coefficients:
            return rays
        distorted = rays[:, :2] / rays[:, 2:]
        if self.model == "equidistant":
            angles, radius = np.linspace(0, self._widest(), 2000), np.hypot(*distorted.T).clip(1e-12)
            angle = np.interp(radius, angles * np.polyval([*self.coefficients[::-1], 1], angles**2), angles)
            rays = np.column_stack([distorted * (np.sin(angle) / radius)[:, None], np.cos(angle)])
        else:
            identity, until = np.eye(3), (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 100, 1e-7)
            coefficients = np.array(self.coefficients)
            rays[:, :2] = cv2.undistortPointsIter(
                distorted[:, None], identity, coefficients, identity, identity, until
            )[:, 0]
        rays[~(np.abs(self.project(rays) - shares).max(axis=1) < _RAY_TOLERANCE)] = np.nan
        return rays

    def _distort(self, points: Floats) -> Floats:
        if not self.coefficients or not len(points):
            return points[:, :2] / points[:, 2:]
        if self.model == "equidistant":  # OpenCV's own stops at 90 degrees.
            angle = _off_axis(points)
            radius = angle * np.polyval([*self.coefficients[::-1], 1], angle**2)
            return points[:, :2] * (radius / np.hypot(*points.T[:2]).clip(1e-12))[:, None]
        still = np.zeros(3)
        return np.array(cv2.projectPoints(points, still, still, np.eye(3), np.array(self.coefficients))[0][:, 0], float)

    def _widest(self) -> float:
        """Past some angle a distortion polynomial turns back, and would put ground beside the car in the image."""
        angles = np.linspace(0, _FISHEYE_LIMIT if self.model == "equidistant" else _PINHOLE_LIMIT, 500)
        radii = self._distort(np.stack([np.sin(angles), 0 * angles, np.cos(angles)], axis=1))[:, 0]
        return float(angles[np.argmax(np.append(np.diff(radii) <= 0, True))])


def stereo_offset(info: Any) -> Floats:
    """Give the metres from the first eye of a stereo pair to this one, in the optical frame. P holds that baseline."""
    p = np.array(info.p, float).reshape(3, 4)
    if not np.isfinite(p).all() or not np.linalg.det(p[:, :3]) > 0:
        return np.zeros(3)
    offset = -np.linalg.solve(p[:, :3] @ rectification(info), p[:, 3])
    if (baseline := np.linalg.norm(offset)) > _WIDEST_BASELINE:
        raise InputError(f"The P of the CameraInfo gives a stereo baseline of {baseline:.0f} m. Is that millimetres?")
    return np.asarray(offset, np.float64)


def _check_pixels(matrix: Floats, info: Any) -> None:
    """Refuse a K or P that is not in the pixels of this image, such as one in millimetres or for another size."""
    size = np.array([info.width, info.height])
    focal, centre = matrix.diagonal()[:2] / size, (matrix[:2, 2] + 0.5) / size
    if focal.max() < _SHORTEST_FOCAL or (np.abs(centre - 0.5) > _CORNER).all():
        raise InputError(
            f"The calibration cannot be right for {info.width}x{info.height} pixels: its focal length is "
            f"{matrix[0, 0]:.4g}, and its centre is at {matrix[0, 2]:.4g}, {matrix[1, 2]:.4g}. Calibrate at this size."
        )


def _off_axis(points: Floats) -> Floats:
    return np.arctan2(np.hypot(points[:, 0], points[:, 1]), points[:, 2])
