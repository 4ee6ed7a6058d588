"""What a set of cameras can see of the ground round the vehicle, and how far off its range may be."""

import functools
import math

import cv2
import numpy as np
from numpy.typing import NDArray

from bnn_perception.decision.grid import UNKNOWN, Grid
from bnn_perception.decision.poses import Pose
from bnn_perception.decision.projection import Projection, no_ground


class Views:
    def __init__(self, resolution: float, max_range: float, pitch_uncertainty: float) -> None:
        self._size, self._max_range, self._uncertainty = resolution, max_range, pitch_uncertainty
        self._reach = math.ceil(max_range / resolution)
        self.of = functools.lru_cache(maxsize=32)(self._of)

    def require_ground(self, projection: Projection) -> None:
        if (self.of((projection,))[0].cells == UNKNOWN).all():
            raise no_ground()

    def in_sight(
        self, cameras: tuple[Projection, ...], to_vehicle: NDArray[np.float64], side: int
    ) -> NDArray[np.bool_]:
        """Give the view on a square of other cells. `to_vehicle` is from their column, row and 1."""
        to_view, flags = to_vehicle[:2] / self._size + [0, 0, self._reach], cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
        seen = (self.of(cameras)[0].cells != UNKNOWN).astype(np.uint8)
        return np.asarray(cv2.warpAffine(seen, to_view, (side, side), flags=flags), bool)

    def _of(self, cameras: tuple[Projection, ...]) -> tuple[Grid, Grid]:
        """Give `Grid.view` and `Grid.range_error`."""
        x, y = np.meshgrid(*2 * [np.arange(-self._reach, self._reach + 1, dtype=np.float32) * self._size])
        distance = np.hypot(x, y).clip(self._size)
        in_sight, error = np.zeros(x.shape, bool), np.zeros_like(x)
        for camera in cameras:
            directions = camera.directions(x, y)
            seen = camera.places(directions).seen
            in_sight |= seen & (distance <= self._max_range)
            nearer = camera.ranges(directions) - camera.ranges(directions, self._uncertainty)
            error = np.maximum(error, seen * 100 * nearer / distance)
        corner = -(self._reach + 0.5) * self._size
        view, error = (each.astype(np.int8) for each in (np.where(in_sight, 0, UNKNOWN), np.ceil(error).clip(0, 100)))
        return Grid(view, Pose(corner, corner, 0.0), self._size), Grid(error, Pose(corner, corner, 0.0), self._size)
