"""From a distribution over steering and a grid to one decision: drive, slow or stop.

Decision confidence is that of Michelmore and others, Uncertainty Quantification with Statistical Guarantees in
End-to-End Autonomous Driving Control (2020).
"""

import enum
import math
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field

from bnn_perception.decision.bicycle import arc_poses
from bnn_perception.decision.grid import BLOCKED_FROM, FREE_UP_TO, NOVEL, UNKNOWN, Grid
from bnn_perception.decision.poses import Pose
from bnn_perception.schema import Schema

GAMMA = 0.05
"""The chance that a share is further from its probability than its Chernoff bound."""
_CREEP = 0.5
"""Metres a second. Below it, a stop is ordered."""
_NEARLY_CRUISING = 0.85
"""Above this share of the cruise speed, easing off for a bend still counts as driving."""
_LEAST_PATHS, _LONGEST_PATH = 32, 150.0


class PlannerSettings(Schema):
    wheelbase: float = Field(2.7, gt=0, le=20, description="Metres.")
    vehicle_width: float = Field(1.8, gt=0, le=5, description="Metres.")
    vehicle_front: float = Field(3.6, ge=0, le=25, description="Metres from the rear axle to the front bumper.")
    blind_range: float = Field(6.0, ge=0, le=30, description="Metres from the rear axle in which unknown is passed.")
    max_angle: float = Field(0.6, gt=0, le=1.4, description="The front wheels' limit, in radians.")
    cruise_speed: float = Field(8.0, ge=_CREEP, le=40, description="The most metres a second.")
    slow_speed: float = Field(3.0, ge=_CREEP, le=40, description="The most metres a second while in doubt.")
    deceleration: float = Field(4.0, ge=0.5, le=12, description="The braking to plan with, in m/s^2.")
    reaction_time: float = Field(0.4, ge=0, le=5, description="Seconds from an image to the brakes biting.")
    margin: float = Field(2.5, ge=0, le=30, description="Metres to leave before the end of the free road.")
    risk: float = Field(0.25, ge=0, le=0.5, description="The share of paths that may end short of a stop.")
    epsilon: float = Field(0.03, gt=0, le=1, description="Radians within which a sample agrees with the chosen angle.")
    slow_confidence: float = Field(0.7, ge=0, le=1, description="Slow below this share of agreeing samples.")
    stop_confidence: float = Field(0.4, ge=0, le=1, description="Stop below this share.")
    on_alarm: Literal["slow", "stop"] = Field("slow", description="What the out-of-distribution alarm orders.")


class Action(enum.IntEnum):
    """The constants of `bnn_msgs/Decision`."""

    STOP = 0
    SLOW = 1
    DRIVE = 2


@dataclass(frozen=True, eq=False)
class Decision:
    action: Action
    reason: str
    speed: float = 0.0
    angle: float = 0.0
    """Front-wheel radians, left positive. It holds while braking too."""
    confidence: float = math.nan
    """The share of samples within `epsilon` of the angle."""
    confidence_bound: float = math.nan
    """How far that share may be from its probability."""
    free_distance: float = math.nan
    """Metres that all but `risk` of the paths run free."""
    paths: NDArray[np.float64] = field(default_factory=lambda: np.zeros((0, 0, 2)))
    """`paths x points x 2`: where the middle of the front bumper would go, in the vehicle's frame."""
    free_points: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, int))
    """How many points of each path are free."""


def chernoff_bound(samples: int, gamma: float = GAMMA) -> float:
    """A share of this many independent samples is within so much of its probability, with confidence 1 - gamma."""
    return min(1.0, math.sqrt(math.log(2 / gamma) / (2 * samples)))


class Planner:
    def __init__(self, settings: PlannerSettings | None = None) -> None:
        self.settings = settings = settings or PlannerSettings()
        self._horizon = (
            settings.cruise_speed * settings.reaction_time
            + settings.cruise_speed**2 / (2 * settings.deceleration)
            + settings.margin
        )

    def decide(
        self, samples: ArrayLike, variances: ArrayLike, grid: Grid, *, pose: Pose, alarm: bool = False
    ) -> Decision:
        """`samples` and `variances` are each network's steering and noise. `pose` is the vehicle's in the grid."""
        settings, means, noises = self.settings, np.asarray(samples, float), np.asarray(variances, float)
        if not means.size or means.shape != noises.shape or not np.isfinite([means, noises]).all() or noises.min() < 0:
            return Decision(Action.STOP, "The steering is missing or not finite.")
        angle = float(np.clip(means.mean(), -settings.max_angle, settings.max_angle))
        confidence = float(np.mean(np.abs(means - angle) <= settings.epsilon))
        paths, free_points, free, obstacle = self._fan(means, noises, grid, pose)

        limits = [(settings.cruise_speed, "The way is free.")]
        if free < self._horizon:
            limits.append((self._stoppable(free), f"{obstacle} {free:.1f} m ahead."))
        if confidence < max(settings.slow_confidence, settings.stop_confidence):
            speed = 0 if confidence < settings.stop_confidence else settings.slow_speed
            limits.append((speed, f"Only {confidence:.0%} of the steering samples agree."))
        if alarm:
            limits.append(
                (settings.slow_speed if settings.on_alarm == "slow" else 0.0, "The scene is unlike the training data.")
            )
        speed, reason = min(limits, key=lambda limit: limit[0])
        slow = alarm or confidence < settings.slow_confidence or speed < _NEARLY_CRUISING * settings.cruise_speed
        action = Action.STOP if speed < _CREEP else Action.SLOW if slow else Action.DRIVE
        speed = 0.0 if action == Action.STOP else speed
        return Decision(action, reason, speed, angle, confidence, chernoff_bound(means.size), free, paths, free_points)

    def _fan(
        self, means: NDArray[np.float64], noises: NDArray[np.float64], grid: Grid, pose: Pose
    ) -> tuple[NDArray[np.float64], NDArray[np.int64], float, str]:
        """The paths and their free points; then how far the one that counts runs free, and what ends it."""
        settings, step = self.settings, min(max(grid.resolution, 0.05), 0.25)
        # The same draws of noise every time, so that a decision does not flicker.
        draws = np.random.default_rng(0).standard_normal((math.ceil(_LEAST_PATHS / means.size), means.size))
        angles = (means + np.sqrt(noises) * draws).ravel().clip(-settings.max_angle, settings.max_angle)
        distances = np.arange(0, min(self._horizon, _LONGEST_PATH) + step, step, dtype=np.float64)
        x, y, yaw = np.moveaxis(arc_poses(angles, wheelbase=settings.wheelbase, distances=distances), -1, 0)[..., None]
        sides = np.linspace(-0.5, 0.5, 2 * math.ceil(settings.vehicle_width / step / 2) + 1) * settings.vehicle_width
        cos, sin = np.cos(yaw), np.sin(yaw)
        bumper = np.stack(
            [x + settings.vehicle_front * cos - sides * sin, y + settings.vehicle_front * sin + sides * cos], -1
        )

        cells = grid.at(bumper, pose)
        passed = (cells == UNKNOWN) & (distances + settings.vehicle_front < settings.blind_range)[:, None]
        ends = (((cells < 0) | (cells > FREE_UP_TO)) & ~passed).any(axis=2)
        free_points = np.where(ends.any(axis=1), ends.argmax(axis=1), len(distances))
        counts = np.argsort(free_points, kind="stable")[int(settings.risk * len(angles))]
        worst = cells[counts, free_points[counts] :][: math.ceil(1 / step)].max(initial=UNKNOWN)
        obstacle = "A novel object" if worst == NOVEL else "Blocked" if worst >= BLOCKED_FROM else "Unknown ground"
        free = min(float(step * free_points[counts]), self._horizon)
        return bumper[:, :, len(sides) // 2], free_points, free, obstacle

    def _stoppable(self, free: float) -> float:
        """The highest speed from which the vehicle stops `margin` short of `free` metres."""
        settings = self.settings
        lag = settings.deceleration * settings.reaction_time
        return math.sqrt(lag**2 + 2 * settings.deceleration * max(0, free - settings.margin)) - lag
