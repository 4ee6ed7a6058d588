"""Fusion's grids, as messages."""

import numpy as np

from bnn_perception.decision.grid import BLOCKED_FROM, NOVEL, Grid
from bnn_perception.decision.poses import Pose
from bnn_perception.messages.standard import Fields

_FLOAT32 = 7
_POINT_HEIGHT = 0.5


def occupancy_grid(header: Fields, grid: Grid) -> Fields:
    x, y, yaw = grid.origin
    origin = {"position": {"x": x, "y": y}, "orientation": {"z": float(np.sin(yaw / 2)), "w": float(np.cos(yaw / 2))}}
    height, width = grid.cells.shape
    info = {"resolution": grid.resolution, "width": width, "height": height, "origin": origin}
    return {"header": header, "info": info | {"map_load_time": header["stamp"]}, "data": grid.cells.ravel()}


def obstacle_cloud(header: Fields, grid: Grid, pose: Pose) -> Fields:
    """Return a point over each blocked or novel cell, in the frame of a vehicle at `pose`.

    `intensity` is 1 if it is novel.

    Nav2 measures a point's range from the origin of the cloud's frame, so that cannot be the odometry's.
    """
    blocked = grid.cells >= BLOCKED_FROM
    places = (grid.centres(blocked) - pose[:2]) @ pose.matrix[:2, :2]
    points = np.column_stack([places, np.full(len(places), _POINT_HEIGHT), grid.cells[blocked] == NOVEL])
    names = "x", "y", "z", "intensity"
    return {
        "header": header,
        "height": 1,
        "width": len(points),
        "fields": [{"name": name, "offset": 4 * n, "datatype": _FLOAT32, "count": 1} for n, name in enumerate(names)],
        "point_step": 16,
        "row_step": 16 * len(points),
        "data": np.ascontiguousarray(points, "<f4").view(np.uint8).ravel(),
        "is_dense": True,
    }
