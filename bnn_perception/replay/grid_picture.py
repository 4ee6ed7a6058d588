"""The grid and the decision as a picture from above, with the vehicle heading up."""

import cv2
import numpy as np

from bnn_perception.decision.grid import BLOCKED_FROM, FREE_UP_TO, NOVEL, Grid
from bnn_perception.decision.movers import tracks
from bnn_perception.decision.planner import Action, Decision, PlannerSettings
from bnn_perception.decision.poses import Pose
from bnn_perception.model.manifest import SemanticClass
from bnn_perception.render import legend
from bnn_perception.render.legend import Picture

_KINDS = [
    SemanticClass(name="unknown", colour=(70, 76, 86)),
    SemanticClass(name="free", colour=(235, 238, 240)),
    SemanticClass(name="doubtful", colour=(190, 175, 120)),
    SemanticClass(name="blocked", colour=(135, 50, 45)),
    SemanticClass(name="novel", colour=(190, 70, 200)),
]
_MOVER = SemanticClass(name="in 2 s", colour=(0, 190, 255))
_ACTION_COLOURS = {Action.DRIVE: (30, 160, 70), Action.SLOW: (240, 150, 0), Action.STOP: (230, 50, 40)}
_VEHICLE, _BEYOND = (40, 120, 230), (140, 140, 140)


def draw_ground(
    grid: Grid, pose: Pose, decision: Decision, vehicle: PlannerSettings, *, metres: float, width: int
) -> Picture:
    """Draw the grid from above, to `metres` ahead of the rear axle."""
    height = 3 * width // 4
    scale, axle = 0.8 * height / metres, np.array([width / 2, 0.85 * height])
    across, down = np.meshgrid(np.arange(width) + 0.5, np.arange(height) + 0.5)
    cells = grid.at(np.stack([axle[1] - down, axle[0] - across], axis=-1) / scale, pose)
    kinds = np.digitize(cells, [0, FREE_UP_TO + 1, BLOCKED_FROM, NOVEL])
    picture = np.array([kind.colour for kind in _KINDS], np.uint8)[kinds]

    def line(points: np.ndarray, colour: tuple[int, int, int], *, closed: bool = False) -> None:
        pixels = np.rint(axle - scale * points[:, ::-1]).astype(np.int32)
        cv2.polylines(picture, [pixels], closed, colour, 2, cv2.LINE_AA)

    for path, free in zip(decision.paths, decision.free_points, strict=True):
        line(path[max(0, free - 1) :], _BEYOND)
        line(path[:free], _ACTION_COLOURS[decision.action])
    for track, radius in zip(tracks(decision.movers), decision.movers[:, 4], strict=True):
        line(track, _MOVER.colour)
        end = np.rint(axle - scale * track[1, ::-1]).astype(int).tolist()
        cv2.circle(picture, end, max(2, round(scale * radius)), _MOVER.colour, 1, cv2.LINE_AA)
    front, rear, side = vehicle.vehicle_front, -vehicle.vehicle_rear, vehicle.vehicle_width / 2
    line(np.array([[front, side], [front, -side], [rear, -side], [rear, side]]), _VEHICLE, closed=True)
    legend.class_key(picture, [*_KINDS, _MOVER] if len(decision.movers) else _KINDS)
    legend.caption(
        picture, f"{decision.action.name} {decision.speed:.1f} m/s   from above, to {metres:g} m", alarm=False
    )
    return picture
