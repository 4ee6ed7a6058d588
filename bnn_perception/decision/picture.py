"""The grid and the decision as a picture from above, with the vehicle heading up."""

import cv2
import numpy as np

from bnn_perception.decision.grid import BLOCKED_FROM, FREE_UP_TO, NOVEL, Grid
from bnn_perception.decision.hazards import tracks
from bnn_perception.decision.planner import Action, Decision, PlannerSettings
from bnn_perception.decision.poses import Pose
from bnn_perception.messages import legend
from bnn_perception.messages.legend import Colour, Picture

_CELLS = {
    "unknown": (70, 76, 86),
    "free": (235, 238, 240),
    "doubtful": (190, 175, 120),
    "blocked": (135, 50, 45),
    "novel": (190, 70, 200),
}
_ACTIONS = {Action.DRIVE: (30, 160, 70), Action.SLOW: (240, 150, 0), Action.STOP: (230, 50, 40)}
_VEHICLE, _BEYOND, _MOVER, _RING = (40, 120, 230), (140, 140, 140), (0, 190, 255), (120, 128, 140)
_RING_STEPS = (1, 2, 5, 10, 25)
"""Metres."""


def draw_ground(
    grid: Grid, pose: Pose, decision: Decision, vehicle: PlannerSettings, *, metres: float, width: int
) -> Picture:
    """Draw the grid from above, to `metres` ahead of the rear axle."""
    height = 2 * width // 3
    scale, axle = 0.8 * height / metres, np.array([width / 2, 0.87 * height])
    across, down = np.meshgrid(np.arange(width) + 0.5, np.arange(height) + 0.5)
    cells = grid.at(np.stack([axle[1] - down, axle[0] - across], axis=-1) / scale, pose)
    picture = np.array(list(_CELLS.values()), np.uint8)[np.digitize(cells, [0, FREE_UP_TO + 1, BLOCKED_FROM, NOVEL])]

    def line(points: np.ndarray, colour: Colour, *, closed: bool = False) -> None:
        pixels = np.rint(axle - scale * points[:, ::-1]).astype(np.int32)
        cv2.polylines(picture, [pixels], closed, colour, 2, cv2.LINE_AA)

    (x, y), step = np.rint(axle).astype(int).tolist(), next(step for step in _RING_STEPS if 4 * step >= metres)
    for distance in range(step, int(metres) + 1, step):
        cv2.circle(picture, (x, y), round(scale * distance), _RING, 1, cv2.LINE_AA)
        legend.tag(picture, f"{distance} m", x - round(scale * distance) - 18, y, _CELLS["unknown"])
    for path, free in zip(decision.paths, decision.free_points, strict=True):
        line(path[max(0, free - 1) :], _BEYOND)
        line(path[:free], _ACTIONS[decision.action])
    for track, radius in zip(tracks(decision.movers), decision.movers[:, 4], strict=True):
        line(track, _MOVER)
        end = np.rint(axle - scale * track[1, ::-1]).astype(int).tolist()
        cv2.circle(picture, end, max(2, round(scale * radius)), _MOVER, 1, cv2.LINE_AA)
    front, rear, side = vehicle.vehicle_front, -vehicle.vehicle_rear, vehicle.vehicle_width / 2
    line(np.array([[front, side], [front, -side], [rear, -side], [rear, side]]), _VEHICLE, closed=True)
    lines = {"vehicle": _VEHICLE, "free path": _ACTIONS[decision.action], "path beyond": _BEYOND}
    key = [*legend.swatches(width, _CELLS), *legend.swatches(width, lines | {"a thing's next 2 s": _MOVER})]
    title = f"{decision.action.name} {decision.speed:.1f} m/s   the ground from above, in metres from the rear axle"
    return legend.with_key(picture, title, key)
