"""`nav_msgs/Odometry`, checked."""

from typing import Any

from bnn_perception.decision.poses import Pose
from bnn_perception.errors import InputError


def odometry_pose(message: Any, *, odom_frame: str, base_frame: str) -> Pose:
    found = message.header.frame_id.lstrip("/"), message.child_frame_id.lstrip("/") or base_frame
    if found != (odom_frame, base_frame):
        raise InputError(
            f"The odometry gives {found[1]!r} in {found[0]!r}, not {base_frame!r} in {odom_frame!r}. "
            "Set base_frame and odom_frame."
        )
    try:
        return Pose.of(message.pose.pose)
    except InputError as error:
        raise InputError(f"The odometry cannot be used. {error}") from error
