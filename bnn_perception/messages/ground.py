"""Fusion's grids, as messages."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bnn_perception.decision.grid import BLOCKED_FROM, NOVEL, Grid
from bnn_perception.decision.poses import Pose
from bnn_perception.errors import InputError
from bnn_perception.messages.standard import Fields

MOVER_FIELDS = "x", "y", "vx", "vy", "radius"
_FLOATS = {4: 7, 8: 8}
"""The datatype of a `PointField` of so many bytes."""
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
    heights, is_novel = np.full(len(places), _POINT_HEIGHT), grid.cells[blocked] == NOVEL
    return _cloud(header, ("x", "y", "z", "intensity"), np.column_stack([places, heights, is_novel]))


def mover_cloud(header: Fields, grid: Grid) -> Fields:
    """Return a point for each row of `Grid.movers`. They are doubles, since the odometry's frame may be UTM."""
    return _cloud(header, MOVER_FIELDS, grid.movers, size=8)


def read_movers(message: Any) -> NDArray[np.float64]:
    """Undo `mover_cloud`."""
    if tuple(field.name for field in message.fields) != MOVER_FIELDS or len(message.data) != 40 * message.width:
        raise InputError(f"The movers must be a cloud of the doubles {', '.join(MOVER_FIELDS)}.")
    return np.frombuffer(bytes(message.data), "<f8").reshape(-1, len(MOVER_FIELDS))


def _cloud(header: Fields, names: tuple[str, ...], points: NDArray[np.float64], size: int = 4) -> Fields:
    return {
        "header": header,
        "height": 1,
        "width": len(points),
        "fields": [
            {"name": name, "offset": size * n, "datatype": _FLOATS[size], "count": 1} for n, name in enumerate(names)
        ],
        "point_step": size * len(names),
        "row_step": size * points.size,
        "data": np.ascontiguousarray(points, f"<f{size}").ravel().view(np.uint8),
        "is_dense": True,
    }
