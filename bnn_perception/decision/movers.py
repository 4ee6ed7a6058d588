"""How fast the vehicle may go so that it stands before anything that moves can reach it."""

from typing import NamedTuple

import numpy as np

from bnn_perception.decision.bicycle import arc_poses
from bnn_perception.decision.hazards import Course
from bnn_perception.decision.poses import Pose
from bnn_perception.decision.sweep import Floats

_SPEEDS, _MOMENTS = 32, 24
_SPARE_TIME, _SPARE_WIDTH = 0.7, 0.2
"""Seconds that it must have stood by then, and metres to keep beside it."""


class Braking(NamedTuple):
    top_speed: float
    reaction_time: float
    deceleration: float


def in_vehicle_frame(movers: Floats, pose: Pose) -> Floats:
    """`movers` are the rows of `Grid.movers`."""
    turn = pose.matrix[:2, :2]
    return np.column_stack([(movers[:, :2] - pose[:2]) @ turn, movers[:, 2:4] @ turn, movers[:, 4]])


def tracks(movers: Floats) -> Floats:
    """Give `N x 2 x 2`, to be drawn: where each course starts, and where it is after two seconds."""
    return np.stack([movers[:, :2], movers[:, :2] + 2 * movers[:, 2:4]], axis=1)


def speed_before(movers: Floats, course: Course, curvature: float, braking: Braking) -> tuple[float, float] | None:
    """Give the speed up to which every stop on this arc is clear, and the metres to any thing that sets it.

    `movers` are in the vehicle's frame. Those behind it are left out, since braking is no help against them.
    """
    movers, body = movers * ([-1, 1, -1, 1, 1] if course.reverse else 1), course.body
    if not len(movers := movers[movers[:, 0] > -body.rear].astype(np.float32)):
        return None
    speeds = np.linspace(0, braking.top_speed, _SPEEDS + 1)[:, None]
    brake_time = speeds / braking.deceleration
    times = (braking.reaction_time + brake_time + _SPARE_TIME) * np.linspace(0, 1, _MOMENTS)
    braked = (times - braking.reaction_time).clip(0, brake_time)
    along = speeds * (np.minimum(times, braking.reaction_time) + braked) - braking.deceleration * braked**2 / 2
    x, y, yaw = arc_poses(np.arctan(curvature), wheelbase=1, distances=along.ravel()).T.astype(np.float32)[..., None]
    moments, (start_x, start_y, rate_x, rate_y, radius) = times.reshape(-1, 1).astype(np.float32), movers.T
    x, y, cos, sin = start_x + moments * rate_x - x, start_y + moments * rate_y - y, np.cos(yaw), np.sin(yaw)
    ahead, beside = cos * x + sin * y, np.abs(cos * y - sin * x) - radius
    meets = (ahead < body.front + course.margin) & (ahead > -body.rear) & (beside < body.half_width + _SPARE_WIDTH)
    meets = meets.reshape(_SPEEDS + 1, _MOMENTS, -1).any(axis=1)[1:]
    if not meets.any():
        return None
    first = int(meets.any(axis=1).argmax())
    return float(speeds[first, 0]), float(np.hypot(start_x - body.front, start_y)[meets[first]].min())
