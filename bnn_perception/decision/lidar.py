"""Scoring the camera's grid against a lidar, which needs no labels."""

import itertools
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from bnn_perception.decision.grid import BLOCKED_FROM, FREE_UP_TO, Grid
from bnn_perception.decision.hazards import Body
from bnn_perception.decision.poses import Pose

_OBSTACLE_HEIGHTS = 0.3, 2.0
"""Metres above the ground nearby. Anything higher, such as a branch, can be driven under."""
_FLAT = 0.1
_GROUND_SURROUNDINGS = 3.0
"""Metres across the square whose lowest point is taken as the ground, so that a slope is no obstacle."""
_RANGES = (0, 10, 20, 30, 50, 100)
_NEAR = 20


class LidarScore:
    """It counts cells over all scans. Cells that the camera's grid does not know are counted apart."""

    def __init__(self, body: Body) -> None:
        """Points over `body` are left out, since a lidar on the roof sees its own bonnet."""
        self._body = body
        self.scans = 0
        self._counts = np.zeros((len(_RANGES) - 1, 5), np.int64)

    def add(self, points: NDArray[np.float64], grid: Grid, pose: Pose) -> None:
        """`points` are `N x 3` in the frame of the vehicle, which is at `pose`."""
        is_obstacle, is_ground = _classify(points[~self._body.contains(*points.T[:2])], grid, pose)
        is_known, is_free = grid.cells >= 0, (grid.cells >= 0) & (grid.cells <= FREE_UP_TO)
        kinds = (
            is_obstacle & is_known,
            is_obstacle & is_free,
            is_obstacle & ~is_known,
            is_ground & is_known,
            is_ground & (grid.cells >= BLOCKED_FROM),
        )
        for column, chosen in enumerate(kinds):
            self._counts[:, column] += np.histogram(np.hypot(*(grid.centres(chosen) - pose[:2]).T), _RANGES)[0]
        self.scans += 1

    def summary(self) -> dict[str, Any]:
        bands = zip(itertools.pairwise(_RANGES), self._counts, strict=True)
        return {
            "scans": self.scans,
            "by_range": [_band(*ends, counts) for ends, counts in bands if counts[[0, 3]].any()],
            "within_20_m": _band(0, _NEAR, self._counts[: _RANGES.index(_NEAR)].sum(axis=0)),
        }


def _band(start: int, end: int, counts: NDArray[np.int64]) -> dict[str, Any]:
    obstacles, missed, unknown, free, false_alarms = counts.tolist()
    return {
        "from": start,
        "to": end,
        "obstacle_cells": obstacles,
        "obstacle_cells_called_free": missed / obstacles if obstacles else None,
        "obstacle_cells_unknown": unknown,
        "free_cells": free,
        "free_cells_called_blocked": false_alarms / free if free else None,
    }


def _classify(points: NDArray[np.float64], grid: Grid, pose: Pose) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Say which cells hold an obstacle, and which hold only flat ground."""
    to_cells = (np.linalg.inv(grid.origin.matrix) @ pose.matrix)[:2] / grid.resolution
    places = points[:, :2] @ to_cells[:, :2].T + to_cells[:, 2]
    inside = ((places >= 0) & (places < grid.cells.shape[::-1])).all(axis=1)
    (column, row), z = places[inside].astype(int).T, points[inside, 2].astype(np.float32)
    lowest = np.full(grid.cells.shape, np.finfo(np.float32).max, np.float32)
    np.minimum.at(lowest, (row, column), z)
    side = 2 * round(_GROUND_SURROUNDINGS / grid.resolution / 2) + 1
    height = z - np.asarray(cv2.erode(lowest, np.ones((side, side), np.uint8)))[row, column]

    def cells_with(chosen: NDArray[np.bool_]) -> NDArray[np.bool_]:
        found = np.zeros(grid.cells.shape, bool)
        found[row[chosen], column[chosen]] = True
        return found

    is_low = height <= _OBSTACLE_HEIGHTS[1]
    return cells_with(is_low & (height >= _OBSTACLE_HEIGHTS[0])), cells_with(height <= _FLAT) & ~cells_with(
        is_low & (height > _FLAT)
    )
