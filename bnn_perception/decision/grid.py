"""The ground as cells: what fusion publishes and the planner reads, and its messages."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bnn_perception.decision.poses import Pose
from bnn_perception.errors import InputError
from bnn_perception.messages.standard import Fields

UNKNOWN, FREE_UP_TO, BLOCKED_FROM, NOVEL = -1, 25, 65, 100
"""Values of a cell. Between free and blocked it is doubtful."""
MOVER_FIELDS = "x", "y", "vx", "vy", "radius"
_FLOATS = {4: 7, 8: 8}
"""The datatype of a `PointField` of so many bytes."""
_POINT_HEIGHT = 0.5


@dataclass(frozen=True, eq=False)
class Grid:
    cells: NDArray[np.int8]
    """`rows x columns`, along y and x: per cent, or `UNKNOWN`."""
    origin: Pose
    """The outer corner of the first cell."""
    resolution: float
    """Metres across a cell."""
    view: "Grid | None" = None
    """The ground that the working cameras can see, in the vehicle's frame: 0 in sight, and `UNKNOWN` out of it."""
    range_error: "Grid | None" = None
    """In the vehicle's frame: by how many per cent of its distance a cell may be nearer than it is drawn."""
    movers: NDArray[np.float64] = field(default_factory=lambda: np.zeros((0, 5)))
    """Courses that upright things may take, several for each. A row is x, y, their rates and the thing's radius."""
    fault: str = ""
    """Why a camera gives no free ground, or nothing."""

    @classmethod
    def of(cls, message: Any) -> "Grid":
        """Read a `nav_msgs/OccupancyGrid`."""
        info = message.info
        if not 0 < len(message.data) == info.height * info.width or not 0 < info.resolution < np.inf:
            raise InputError("The grid has no cells or no resolution, or its data do not match its size.")
        cells = np.array(message.data, np.int8).reshape(info.height, info.width)
        return cls(cells, Pose.of(info.origin), info.resolution)

    def at(self, points: NDArray[np.float64], pose: Pose) -> NDArray[np.int8]:
        """Return the cells under `... x 2` points, given in metres from a vehicle at `pose`."""
        to_cells = (np.linalg.inv(self.origin.matrix) @ pose.matrix)[:2] / self.resolution
        column, row = (np.floor(a * points[..., 0] + b * points[..., 1] + c) for a, b, c in to_cells)
        inside = (row >= 0) & (row < self.cells.shape[0]) & (column >= 0) & (column < self.cells.shape[1])
        found = np.full(inside.shape, UNKNOWN, np.int8)
        found[inside] = self.cells[row[inside].astype(int), column[inside].astype(int)]
        return found

    def covers(self, pose: Pose) -> bool:
        column, row, _ = np.linalg.inv(self.origin.matrix) @ [pose.x, pose.y, 1] / self.resolution
        return bool(0 <= row <= self.cells.shape[0] and 0 <= column <= self.cells.shape[1])

    def centres(self, chosen: NDArray[np.bool_]) -> NDArray[np.float64]:
        """`N x 2`, in the odometry's frame."""
        matrix = self.origin.matrix
        return (np.argwhere(chosen)[:, ::-1] + 0.5) * self.resolution @ matrix[:2, :2].T + matrix[:2, 2]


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
