"""Where one camera's pixels lie on the ground, and the reverse.

A direction is a bearing, left of the camera's heading, and a depression below the horizontal. If the camera looks
`tilt` radians further down on the ground than its mounting says, true depressions are greater by tilt * cos(bearing).
"""

import functools
import math
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from bnn_perception.decision.evidence import Map
from bnn_perception.decision.grid import UNKNOWN, Grid
from bnn_perception.decision.lens import Lens
from bnn_perception.decision.poses import Mounting, Pose
from bnn_perception.errors import InputError

HIGHEST = -0.2
"""The least depression that is looked at. No road is seen so far above the horizon."""
_BEARINGS, _DEPRESSION_STEP = 256, 0.003


class Directions(NamedTuple):
    """These arrays have one shape. Angles are radians."""

    bearing: Map
    depression: Map


class Places(NamedTuple):
    """These arrays have one shape, and say where points of the ground are in the image."""

    seen: NDArray[np.bool_]
    across: Map
    down: Map
    """As shares of the image."""

    def sample(self, values: Map) -> Map:
        height, width = values.shape
        columns, rows = self.across * width - 0.5, self.down * height - 0.5
        return np.asarray(cv2.remap(values, columns, rows, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE), np.float32)


class Projection:
    """All lengths are metres in the vehicle's frame. The camera is fixed, so its table is worked out once."""

    def __init__(self, lens: Lens, mounting: Mounting, *, min_range: float):
        self._lens, self._axes, self._min_range = lens, mounting.axes, min_range
        self.x, self.y, self.height = mounting.position.tolist()
        self.heading = math.atan2(mounting.axes[1, 2], mounting.axes[0, 2])
        self.of_pixels = functools.lru_cache(maxsize=2)(self._of_pixels)
        coarse = self._directions(*np.meshgrid(*2 * [np.linspace(0.001, 0.999, 49)]))
        if not (is_low := coarse.depression > 0).any():
            raise no_ground()
        bearings, steepest = coarse.bearing[coarse.depression > HIGHEST], float(coarse.depression[is_low].max())
        self.bearings = np.linspace(bearings.min() - 0.07, bearings.max() + 0.07, _BEARINGS, dtype=np.float32)
        self.depressions = np.arange(HIGHEST, steepest + 0.05, _DEPRESSION_STEP, dtype=np.float32)
        azimuth, depression = np.meshgrid(self.bearings + self.heading, self.depressions)
        rays = np.stack(
            [np.cos(azimuth) * np.cos(depression), np.sin(azimuth) * np.cos(depression), -np.sin(depression)]
        )
        shares = lens.project(rays.reshape(3, -1).T @ mounting.axes)
        table = np.column_stack([shares, np.ones((len(shares), 2))])
        table[np.isnan(shares[:, 0]) | self._is_hidden(depression.ravel())] = 0
        self._table = table.reshape(*depression.shape, 4).astype(np.float32)
        self.panorama = _places(self._table)
        """`depressions x bearings`: the image, with upright things in its columns."""

    def directions(self, x: Map, y: Map, tilt: float = 0.0) -> Directions:
        """Say where these points of the ground appear."""
        cos, sin, x, y = math.cos(self.heading), math.sin(self.heading), x - self.x, y - self.y
        ahead, left = cos * x + sin * y, cos * y - sin * x
        distance = np.sqrt(ahead**2 + left**2) + 1e-6
        return Directions(np.arctan2(left, ahead), np.arctan(self.height / distance) - tilt * ahead / distance)

    def ranges(self, directions: Directions, tilt: float = 0.0) -> Map:
        """Give the metres from the camera to the ground in these directions. They are vast above the horizon."""
        depression = directions.depression + tilt * np.cos(directions.bearing)
        return np.asarray(self.height / np.tan(depression.clip(1e-5, math.pi / 2 - 1e-5)), np.float32)

    def ground(self, directions: Directions, tilt: float = 0.0) -> tuple[Map, Map]:
        """Undo `directions`."""
        ranges, azimuth = self.ranges(directions, tilt), directions.bearing + self.heading
        return self.x + ranges * np.cos(azimuth), self.y + ranges * np.sin(azimuth)

    def column(self, bearing: Map) -> Map:
        """Give the place of each bearing among `bearings`."""
        return (bearing - self.bearings[0]) * ((_BEARINGS - 1) / (self.bearings[-1] - self.bearings[0]))

    def places(self, directions: Directions) -> Places:
        """`directions` are 2-dimensional."""
        columns, rows = self.column(directions.bearing), (directions.depression - HIGHEST) / _DEPRESSION_STEP
        return _places(cv2.remap(self._table, columns.astype(np.float32), rows.astype(np.float32), cv2.INTER_LINEAR))

    def pixel_angle(self, height: int, width: int) -> float:
        """Give the radians across the middle pixel of a map, or across a step of the panorama if that is more."""
        matrix, window = self._lens.matrix, self._lens.window
        return max(_DEPRESSION_STEP, window[2] / width / abs(matrix[0]), window[3] / height / abs(matrix[4]))

    def _of_pixels(self, height: int, width: int) -> Directions:
        """Give the direction of each pixel of a map, in one row. It is NaN on the bonnet, and outside the lens."""
        found = self._directions(*np.meshgrid((np.arange(width) + 0.5) / width, (np.arange(height) + 0.5) / height))
        found.depression[self._is_hidden(found.depression)] = np.nan
        return found

    def _directions(self, across: NDArray[np.float64], down: NDArray[np.float64]) -> Directions:
        x, y, z = self._axes @ self._lens.rays(np.column_stack([across.ravel(), down.ravel()])).T
        bearing = (np.arctan2(y, x) - self.heading + math.pi) % math.tau - math.pi
        return Directions(bearing.astype(np.float32), np.arctan2(-z, np.hypot(x, y)).astype(np.float32))

    def _is_hidden(self, depression: Map) -> NDArray[np.bool_]:
        return depression > math.atan2(self.height, self._min_range)


def no_ground() -> InputError:
    return InputError(
        "The camera sees no ground between min_range and max_range. Check its mounting: angles are radians, a positive "
        "pitch is down, and a TF frame must be the optical one."
    )


def _places(table: NDArray[np.generic]) -> Places:
    across, down, sight, _ = (np.asarray(each, np.float32) for each in cv2.split(np.asarray(table, np.float32)))
    return Places(sight > 0.999, across, down)


class Views:
    """This says what a set of cameras can see of the ground round the vehicle, and how far off its range may be."""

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
