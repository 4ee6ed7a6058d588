"""A decision, as our own messages and as other stacks' commands."""

import math
import textwrap
from typing import Any

import numpy as np

from bnn_perception.decision.hazards import tracks
from bnn_perception.decision.planner import Action, Decision
from bnn_perception.messages.standard import Fields, time

_LINE_LIST, _TEXT = 5, 9
_ADD, _DELETE = 0, 2
_COLOURS = {Action.DRIVE: (0.25, 0.8, 0.4), Action.SLOW: (1.0, 0.75, 0.2), Action.STOP: (0.9, 0.2, 0.15)}
_EVERY = 4
_PATHS_SHOWN = 32
_TEXT_COLUMNS = 34
_BRAKING_TIME = 0.1
"""Seconds."""
_ROLLING = 0.1
"""Metres a second."""


def decision_fields(header: Fields, decision: Decision) -> Fields:
    names = "speed", "angle", "confidence", "confidence_bound", "free_distance"
    numbers = {name: float(getattr(decision, name)) for name in names}
    return {"header": header, "action": int(decision.action), "reason": decision.reason, **numbers}


def twist(decision: Decision, wheelbase: float) -> Fields:
    speed = float(decision.speed)
    yaw_rate = speed * math.tan(decision.angle) / wheelbase if decision.yaw_rate is None else decision.yaw_rate
    return {"linear": {"x": speed}, "angular": {"z": float(yaw_rate)}}


def nav2_speed_limit(header: Fields, decision: Decision, *, speed: float, cruise_speed: float, other: Any) -> Fields:
    """`nav2_msgs/SpeedLimit`, in per cent of the controller's own maximum: one in m/s would replace that maximum.

    The controller obeys the last message, so this is no higher than `other`, the last from anyone else. It is lower
    still while the present `speed` is over the limit, as when the controller's maximum is over `cruise_speed`. To Nav2,
    0 means no limit, so a stop is a little more.
    """
    limit = float(decision.speed_limit)
    percent = 100 * limit / max(cruise_speed, abs(speed)) * (limit / abs(speed) if abs(speed) > limit else 1)
    if other is not None and other.speed_limit > 0:
        percent = min(percent, other.speed_limit if other.percentage else 100 * other.speed_limit / cruise_speed)
    return {"header": header, "percentage": True, "speed_limit": max(percent, 0.001)}


def autoware_velocity_limit(
    header: Fields, decision: Decision, *, sender: str, speed: float, deceleration: float
) -> Fields:
    """Autoware keeps the newest `VelocityLimit` of each sender, and obeys the lowest.

    It brakes for one gently unless told otherwise. It would apply our constraints to every sender's limit, so they are
    sent only while the present `speed` is over ours.
    """
    limit, jerk = float(decision.speed_limit), deceleration / _BRAKING_TIME
    return {
        "stamp": header["stamp"],
        "max_velocity": limit,
        "use_constraints": not limit or abs(speed) > limit,
        "constraints": {"min_acceleration": -deceleration, "min_jerk": -jerk, "max_jerk": jerk},
        "sender": sender,
    }


def ackermann(header: Fields, decision: Decision) -> Fields:
    """`ackermann_msgs/AckermannDriveStamped`. Its zero rates mean "as fast as possible"."""
    return {"header": header, "drive": {"steering_angle": decision.angle, "speed": float(decision.speed)}}


def autoware_control(header: Fields, decision: Decision, *, speed: float, deceleration: float) -> Fields:
    """`autoware_control_msgs/Control`. Many vehicle interfaces follow the acceleration alone, so it is filled in.

    It gains speed over a second. Before an obstacle the limit falls as fast as the brakes allow, so any excess of the
    present `speed` is shed at once. A stop, or a change of direction, is full braking.
    """
    gap = abs(decision.speed) - abs(speed)
    must_stand = not decision.speed or speed * math.copysign(1, decision.speed) < -_ROLLING
    change = -deceleration if must_stand else gap if gap > 0 else gap / _BRAKING_TIME
    stamp = {"stamp": header["stamp"]}
    return stamp | {
        "lateral": stamp | {"steering_tire_angle": decision.angle},
        "longitudinal": stamp
        | {
            "velocity": float(decision.speed),
            "acceleration": float(np.clip(change, -deceleration, deceleration / 2)),
            "is_defined_acceleration": True,
        },
    }


def fan_markers(header: Fields, decision: Decision) -> Fields:
    """Return the paths in the decision's colour as far as they are free and grey beyond, and the reason as text.

    Where things may move is drawn in blue.
    """
    parts: dict[str, list[Fields]] = {"free": [], "beyond": []}
    shown = np.linspace(0, len(decision.paths) - 1, min(len(decision.paths), _PATHS_SHOWN)).round().astype(int)
    for path, free in zip(decision.paths[shown], decision.free_points[shown], strict=True):
        for name, points in (("free", path[:free]), ("beyond", path[max(0, free - 1) :])):
            corners = np.concatenate([points[:-1:_EVERY], points[-1:]])
            parts[name] += [{"x": x, "y": y, "z": 0.1} for x, y in corners.repeat(2, axis=0)[1:-1].tolist()]

    parts["movers"] = [{"x": x, "y": y, "z": 0.3} for x, y in tracks(decision.movers).reshape(-1, 2).tolist()]

    def marker(name: str, kind: int, colour: tuple[float, ...], size: float, **more: object) -> Fields:
        return {
            "header": header,
            "ns": name,
            "type": kind,
            "pose": {"position": {"z": 2.5 if kind == _TEXT else 0.0}, "orientation": {"w": 1.0}},
            # RViz takes a text's x as the width of a space.
            "scale": {"x": size / 4, "z": size} if kind == _TEXT else {"x": size},
            "color": dict(zip("rgba", (*colour, 0.9), strict=True)),
            "lifetime": time(10**9),
            **more,
        }

    colours = {"free": _COLOURS[decision.action], "beyond": (0.5, 0.5, 0.5), "movers": (0.0, 0.75, 1.0)}
    lines = [
        marker(name, _LINE_LIST, colours[name], 0.04, points=points, action=_ADD if points else _DELETE)
        for name, points in parts.items()
    ]
    text = textwrap.fill(f"{decision.action.name}: {decision.reason}", _TEXT_COLUMNS)
    return {"markers": [*lines, marker("decision", _TEXT, colours["free"], 0.55, text=text)]}
