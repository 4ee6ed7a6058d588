"""`nav_msgs/Odometry`, moved to `base_frame` and checked against itself."""

import math
from collections import deque
from typing import Any, NamedTuple

import numpy as np

from bnn_perception.decision.poses import Pose, Transforms, pose_matrix
from bnn_perception.errors import InputError
from bnn_perception.sources.source import stamp_ns

_SHORTEST_NS, _WINDOW_NS, _LONGEST_NS = 5 * 10**7, 3 * 10**8, 10**9
"""Poses and twist are compared over about the window."""
_SPEED_TOLERANCE, _TURN_TOLERANCE, _SHARE_TOLERANCE = 0.05, 0.02, 0.2
"""They agree to within so many m/s and rad/s, and this share."""
_FASTEST, _MOVING = 70.0, 0.2
"""Metres a second."""


class Reading(NamedTuple):
    stamp_ns: int
    pose: Pose
    pitch: float
    """Radians that the nose points down."""
    speed: float
    yaw_rate: float


def read_odometry(message: Any, transforms: Transforms, *, odom_frame: str, base_frame: str) -> Reading:
    """The odometry may be that of any frame that TF links to `base_frame`."""
    parent, child = message.header.frame_id.lstrip("/"), message.child_frame_id.lstrip("/") or base_frame
    if parent != odom_frame or (child != base_frame and child not in transforms.linked(base_frame)):
        raise InputError(
            f"The odometry gives {child!r} in {parent!r}, not {base_frame!r} in {odom_frame!r}. "
            "Set base_frame and odom_frame, or link the vehicle's frames on /tf_static."
        )
    to_child, twist = transforms.matrix(base_frame, child), message.twist.twist
    try:
        matrix = pose_matrix(message.pose.pose) @ to_child
    except InputError as error:
        raise InputError(f"The odometry cannot be used. {error}") from error
    linear, angular = (np.array([each.x, each.y, each.z], float) for each in (twist.linear, twist.angular))
    speed, yaw_rate = to_child[:3, 0] @ (linear + np.cross(angular, to_child[:3, 3])), to_child[:3, 2] @ angular
    pitch = math.atan2(-matrix[2, 0], math.hypot(*matrix[:2, 0]))
    return Reading(stamp_ns(message.header), Pose.of_matrix(matrix), pitch, float(speed), float(yaw_rate))


class Motion:
    """Poses and twist both say how the vehicle moves. The grid rests on the poses, so those decide."""

    def __init__(self) -> None:
        self._readings: deque[Reading] = deque(maxlen=1000)

    def add(self, reading: Reading) -> None:
        readings = self._readings
        while readings and not 0 < reading.stamp_ns - readings[-1].stamp_ns <= _LONGEST_NS:
            readings.pop()
        readings.append(reading)
        while len(readings) > 2 and reading.stamp_ns - readings[1].stamp_ns >= _WINDOW_NS:
            readings.popleft()

    def now(self) -> Reading:
        """Give the newest reading, with the poses' speed and yaw rate if its twist disagrees with them.

        Raises `InputError` if the poses cannot be right.
        """
        first, last = self._readings[0], self._readings[-1]
        if not math.isfinite(last.speed):
            raise InputError("The odometry's speed is not finite.")
        if last.stamp_ns - first.stamp_ns < _SHORTEST_NS:
            return last
        seconds, turn = (last.stamp_ns - first.stamp_ns) / 1e9, math.remainder(last.pose.yaw - first.pose.yaw, math.tau)
        midway = Pose(first.pose.x, first.pose.y, first.pose.yaw + turn / 2)
        speed, sideways, _ = (np.linalg.solve(midway.matrix, [*last.pose[:2], 1]) / seconds).tolist()
        told_speed, told_turn = np.mean([(each.speed, each.yaw_rate) for each in self._readings], axis=0).tolist()
        if (travel := math.hypot(speed, sideways)) > _FASTEST:
            raise InputError(f"The odometry's position jumped by {travel * seconds:.0f} m.")
        if abs(sideways) > 1 + abs(speed) / 4:
            raise InputError("The odometry's positions move sideways to its orientation. Check that, and base_frame.")
        if abs(told_speed) > _MOVING and travel < abs(told_speed) / 10:
            raise InputError(f"The odometry's position stands still, while its twist says {told_speed:.1f} m/s.")
        pairs = (told_speed, speed, _SPEED_TOLERANCE), (told_turn, turn / seconds, _TURN_TOLERANCE)
        if all(abs(told - found) <= least + _SHARE_TOLERANCE * abs(found) for told, found, least in pairs):
            return last
        return last._replace(speed=speed, yaw_rate=turn / seconds)
