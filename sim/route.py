"""The road's centre line, and the expert that follows it."""

import numpy as np
from numpy.typing import NDArray

from sim.protocol import WHEELBASE

LANES = 2
LANE_WIDTH = 3.5
_LOOK_AHEAD = 8.0


class Route:
    """The leftmost lane's centre. Lane n lies n lane widths to its right."""

    def __init__(self, points: NDArray[np.float64]) -> None:
        """`points` is `N x 2`, in metres, a metre or less apart."""
        steps = np.diff(points, axis=0)
        self._points = points
        self._distances = np.concatenate([[0], np.linalg.norm(steps, axis=1).cumsum()])
        directions = np.gradient(points, axis=0)
        self._headings = np.unwrap(np.arctan2(directions[:, 1], directions[:, 0]))
        self.length = float(self._distances[-1])

    def place(self, distance: float, left: float) -> tuple[float, float, float]:
        """The x, y and heading at `distance` along the route and `left` of it."""
        x, y, heading = (np.interp(distance, self._distances, values) for values in (*self._points.T, self._headings))
        return float(x - left * np.sin(heading)), float(y + left * np.cos(heading)), float(heading)

    def locate(self, x: float, y: float) -> tuple[float, float]:
        """The inverse of `place`: distance along, and distance left."""
        nearest = int(np.square(self._points - (x, y)).sum(axis=1).argmin())
        along, left = _seen_from((*self._points[nearest], self._headings[nearest]), x, y)
        return float(self._distances[nearest] + along), left

    def lane_centre(self, left: float) -> float:
        """How far left of the route the centre of the nearest lane is."""
        return -LANE_WIDTH * min(max(round(-left / LANE_WIDTH), 0), LANES - 1)

    def expert_angle(self, pose: tuple[float, float, float], centre: float) -> float:
        """Pure pursuit of the line `centre` left of the route. It has no memory, and does not depend on speed."""
        distance, _ = self.locate(*pose[:2])
        ahead, left = _seen_from(pose, *self.place(distance + _LOOK_AHEAD, centre)[:2])
        return float(np.arctan2(2 * WHEELBASE * left, ahead**2 + left**2))


def _seen_from(pose: tuple[float, ...], x: float, y: float) -> tuple[float, float]:
    east, north, cos, sin = x - pose[0], y - pose[1], np.cos(pose[2]), np.sin(pose[2])
    return float(cos * east + sin * north), float(cos * north - sin * east)
