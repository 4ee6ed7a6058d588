"""From a distribution over steering and a grid to one decision: drive, slow or stop.

Decision confidence is that of Michelmore and others, Uncertainty Quantification with Statistical Guarantees in
End-to-End Autonomous Driving Control (2020).
"""

import dataclasses
import enum
import math
from dataclasses import dataclass, field
from statistics import NormalDist
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field

from bnn_perception.decision.grid import Grid
from bnn_perception.decision.hazards import (
    Body,
    Braking,
    Course,
    Hazards,
    blind_range_of,
    chance_of_blockage,
    hidden_ground,
    in_vehicle_frame,
    looks_that_way,
    name_of,
    speed_before,
)
from bnn_perception.decision.poses import Pose
from bnn_perception.geometry import Floats
from bnn_perception.schema import Schema

GAMMA = 0.05
"""The chance that a share is further from its probability than its Chernoff bound."""
_CREEP = 0.5
"""Metres a second. Below it, or below a quarter of a slow vehicle's cruise speed, a stop is ordered."""
_STANDING, _TURNING = 0.05, 0.1
"""Odometry under this share of the creeping speed, and under these rad/s, is taken as noise."""
_STOP_FOR_MOVERS = 8.0
"""Metres. For a thing that is further off, and so less certain, the vehicle creeps."""
_ARCS_PAST_THE_LOCK = 8
_RISK_QUANTILES = 0.1, 0.3, 0.5, 0.7, 0.9
_NEARLY_CRUISING = 0.85
"""Above this share of the cruise speed, easing off for a bend still counts as driving."""
_FAN_OFFSETS = np.concatenate([np.arange(1, 16) * 0.0025, 0.04 * 1.12 ** np.arange(39)])
"""Radians either side of the commanded angle. They are fixed, so a wider fan holds every arc of a narrower one."""
_WIDEST_FAN = 3.0
"""Standard deviations."""
_LONGEST_PATH = 150.0
_SHARPEST_TURN = 1e3
"""The curvature, in 1 / m, that stands for turning on the spot."""


class PlannerSettings(Schema):
    wheelbase: float = Field(2.7, gt=0, le=20, description="Metres.")
    vehicle_width: float = Field(1.8, gt=0, le=5, description="Metres.")
    vehicle_front: float = Field(3.6, ge=0, le=25, description="Metres from the rear axle to the front bumper.")
    vehicle_rear: float = Field(0.9, ge=0, le=25, description="Metres from the rear axle to the rear bumper.")
    blind_range: float = Field(
        6.0, ge=0, le=30, description="Metres from the rear axle in which unknown is passed, if the cameras need less."
    )
    max_blind_range: float = Field(12.0, ge=0, le=30, description="The longest blind zone to take from the cameras.")
    max_angle: float = Field(0.6, gt=0, le=1.4, description="The front wheels' limit, in radians.")
    cruise_speed: float = Field(8.0, ge=0.05, le=40, description="The most metres a second.")
    slow_speed: float = Field(3.0, ge=0.05, le=40, description="The most metres a second while in doubt.")
    deceleration: float = Field(4.0, ge=0.5, le=12, description="The braking to plan with, in m/s^2.")
    max_lateral_acceleration: float = Field(3.0, gt=0, le=20, description="The most in a bend, in m/s^2.")
    reaction_time: float = Field(0.4, ge=0, le=5, description="Seconds from an image to the brakes biting.")
    margin: float = Field(2.5, ge=0, le=30, description="Metres to leave before the end of the free road.")
    risk: float = Field(0.25, ge=0, le=0.5, description="The share of steering angles that is not checked.")
    epsilon: float = Field(0.03, gt=0, le=1, description="Radians within which a sample agrees with the chosen angle.")
    slow_confidence: float = Field(0.7, ge=0, le=1, description="Slow below this share of agreeing samples.")
    stop_confidence: float = Field(0.4, ge=0, le=1, description="Stop below this share.")
    on_alarm: Literal["slow", "stop", "ignore"] = Field(
        "slow", description="What the out-of-distribution alarm orders."
    )

    @property
    def body(self) -> Body:
        return Body(self.vehicle_front, self.vehicle_rear, self.vehicle_width / 2)


class Action(enum.IntEnum):
    """These are the constants of `bnn_msgs/Decision`."""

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
    """Metres that every checked path runs free, to the near end of an obstacle's range."""
    paths: NDArray[np.float64] = field(default_factory=lambda: np.zeros((0, 0, 2)))
    """`paths x points x 2`: where the middle of the front bumper would go, in the vehicle's frame."""
    free_points: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, int))
    """How many points of each path are free."""
    speed_limit: float = 0.0
    """The highest safe speed on this path. `speed` is lower if a command asks for less, and negative in reverse."""
    yaw_rate: float | None = None
    """Radians a second, for a command that was given so. Otherwise it follows from the speed and the angle."""
    movers: NDArray[np.float64] = field(default_factory=lambda: np.zeros((0, 5)))
    """Those of the grid, in the vehicle's frame."""


def chernoff_bound(samples: int, gamma: float = GAMMA) -> float:
    """A share of this many independent samples is within so much of its probability, with confidence 1 - gamma."""
    return min(1.0, math.sqrt(math.log(2 / gamma) / (2 * samples)))


class _Limit(NamedTuple):
    speed: float
    reason: str
    is_doubt: bool = False
    """Whether the action is SLOW under it, whatever the speed."""


class Planner:
    def __init__(self, settings: PlannerSettings | None = None) -> None:
        self.settings = settings = settings or PlannerSettings()
        self._creep = min(_CREEP, settings.cruise_speed / 4, settings.slow_speed)
        self._last_angle = 0.0

    def decide(
        self, samples: ArrayLike, variances: ArrayLike, grid: Grid, *, pose: Pose, alarm: bool = False
    ) -> Decision:
        """`samples` and `variances` are each network's steering and noise. `pose` is the vehicle's in the grid."""
        settings, means, noises = self.settings, np.asarray(samples, float), np.asarray(variances, float)
        if not means.size or means.shape != noises.shape or not np.isfinite([means, noises]).all() or noises.min() < 0:
            return self.stop("The steering is missing or not finite.")
        angle = float(np.clip(means.mean(), -settings.max_angle, settings.max_angle))
        deviations = min(_WIDEST_FAN, NormalDist().inv_cdf(1 - max(settings.risk, 1e-9) / 2))
        offsets = _FAN_OFFSETS[deviations * math.sqrt(means.var() + noises.mean()) >= _FAN_OFFSETS]
        angles = np.concatenate([[angle], angle - offsets, angle + offsets]).clip(
            -settings.max_angle, settings.max_angle
        )

        confidence, limits = float(np.mean(np.abs(means - angle) <= settings.epsilon)), []
        if confidence < max(settings.slow_confidence, settings.stop_confidence):
            speed = 0 if confidence < settings.stop_confidence else settings.slow_speed
            limits.append(_Limit(speed, f"Only {confidence:.0%} of the steering samples agree.", is_doubt=True))
        decision = self._check(angles, grid, pose, alarm, limits, wanted=settings.cruise_speed)
        return dataclasses.replace(decision, confidence=confidence, confidence_bound=chernoff_bound(means.size))

    def guard(self, speed: float, yaw_rate: float, grid: Grid, *, pose: Pose, alarm: bool = False) -> Decision:
        """Cap another planner's command, in m/s and rad/s. Both are scaled alike, so its path stays the same."""
        if not math.isfinite(speed) or not math.isfinite(yaw_rate):
            return self.stop("The command is not finite.")
        curvature = yaw_rate / speed if speed else _SHARPEST_TURN * np.sign(yaw_rate)
        angle = math.atan(self.settings.wheelbase * np.clip(curvature, -_SHARPEST_TURN, _SHARPEST_TURN))
        decision = self.guard_angle(speed, angle, grid, pose=pose, alarm=alarm)
        share = 0.0 if decision.action == Action.STOP else decision.speed / speed if speed else 1.0
        if share * abs(yaw_rate) > (fastest := self._fastest_turn(alarm)):
            share, reason = fastest / abs(yaw_rate), "The turn is too fast for the vehicle's corners."
            decision = dataclasses.replace(decision, action=Action.SLOW, reason=reason, speed=share * speed)
        return dataclasses.replace(decision, yaw_rate=share * yaw_rate)

    def guard_angle(self, speed: float, angle: float, grid: Grid, *, pose: Pose, alarm: bool = False) -> Decision:
        """Cap a command that gives the angle of the front wheels in radians.

        Wheels cannot follow one past `max_angle`, so the arcs from there to the commanded one are all checked.
        """
        if not math.isfinite(speed) or not abs(angle) < math.pi / 2:
            return self.stop("The command is not finite, or its angle is not in radians.")
        settings, angles = self.settings, np.array([angle])
        has_front_axle = settings.vehicle_front >= settings.wheelbase  # Otherwise it is skid-steered.
        if has_front_axle and speed and abs(angle) > settings.max_angle:
            angles = np.linspace(angle, math.copysign(settings.max_angle, angle), _ARCS_PAST_THE_LOCK)
        return self._check(angles, grid, pose, alarm, [], wanted=speed, is_command=True)

    def follow(self, speed: float, yaw_rate: float, grid: Grid, *, pose: Pose, alarm: bool = False) -> Decision:
        """Find the safe speed on the arc that the odometry shows, from its m/s and rad/s."""
        if not math.isfinite(speed) or not math.isfinite(yaw_rate):
            return self.stop("The odometry's speed or yaw rate is not finite.")
        # Near standstill, the noise of the two would give any curvature and either direction.
        if abs(speed) < _STANDING * self._creep:
            speed = self._creep if abs(yaw_rate) < _TURNING else 1 / _SHARPEST_TURN
        angle, wanted = math.atan(self.settings.wheelbase * yaw_rate / speed), self.settings.cruise_speed
        return self._check(np.array([angle]), grid, pose, alarm, [], wanted=math.copysign(wanted, speed))

    def corridor_risk(self, speed: float, angles: ArrayLike, grid: Grid, *, pose: Pose) -> float:
        """Give the probability that the ground which a stop from `speed` needs, with the margin, is not free.

        `angles` are samples of the steering, or the one angle that is driven.
        """
        course, settings = self._course(grid, reverse=speed < 0), self.settings
        curvatures = np.tan(np.quantile(np.asarray(angles, float), _RISK_QUANTILES)) / settings.wheelbase
        needed = self._stopping_distance(abs(speed)) + course.margin
        return chance_of_blockage(grid, pose, course, curvatures, min(needed, _LONGEST_PATH))

    def stop(self, reason: str) -> Decision:
        """Stop for a fault. The wheels keep their last angle: straightening them in a bend would leave the road."""
        return Decision(Action.STOP, reason, angle=self._last_angle)

    def _fastest_turn(self, alarm: bool) -> float:
        """Give the rad/s at which the furthest corner reaches the vehicle's limits of speed and acceleration."""
        settings, (front, rear, half_width) = self.settings, self.settings.body
        reach, speed = math.hypot(max(front, rear), half_width), settings.cruise_speed
        if alarm and settings.on_alarm == "slow":
            speed = min(speed, settings.slow_speed)
        return min(speed / reach, math.sqrt(settings.max_lateral_acceleration / reach))

    def _check(
        self,
        angles: Floats,
        grid: Grid,
        pose: Pose,
        alarm: bool,
        limits: list[_Limit],
        *,
        wanted: float,
        is_command: bool = False,
    ) -> Decision:
        """The first of `angles` is the commanded one. `wanted` is the speed to drive if that is safe."""
        settings, self._last_angle = self.settings, float(angles[0])
        if not grid.covers(pose):
            return self.stop("The vehicle is outside the grid.")
        course = self._course(grid, reverse=wanted < 0)
        if grid.view and not looks_that_way(grid.view, course.body, reverse=course.reverse):
            return self.stop(grid.fault or f"No camera sees the ground {course.direction}. Check the mounting.")
        if course.blind_range > max(settings.max_blind_range, settings.blind_range):
            return self.stop(
                f"The cameras see the ground only from {course.blind_range:.1f} m. "
                "Check the mounting, or raise max_blind_range."
            )
        curvatures = np.tan(angles) / settings.wheelbase
        runs, ground_limits = self._ground_limits(curvatures, grid, pose, course)
        limits = [_Limit(settings.cruise_speed, "The way is free."), *ground_limits, *limits]
        movers = in_vehicle_frame(grid.movers, pose)
        braking = Braking(settings.cruise_speed, settings.reaction_time, settings.deceleration)
        if meeting := speed_before(movers, course, curvatures[0], braking):
            speed = max(meeting[0], self._creep) if meeting[1] > _STOP_FOR_MOVERS else meeting[0]
            limits.append(_Limit(speed, f"Something {meeting[1]:.1f} m away may move into the path."))
        if curvatures[0]:
            speed = max(self._creep, math.sqrt(settings.max_lateral_acceleration / abs(curvatures[0])))
            limits.append(_Limit(speed, "The bend limits the speed."))
        if alarm and settings.on_alarm != "ignore":
            speed = settings.slow_speed if settings.on_alarm == "slow" else 0.0
            limits.append(
                _Limit(speed, "The scene is unlike the training data, or likely to be misread.", is_doubt=True)
            )

        limit, reason, _ = min(limits, key=lambda each: each.speed)
        is_slow = any(each.is_doubt for each in limits) or limit < (1 if is_command else _NEARLY_CRUISING) * abs(wanted)
        action = Action.STOP if limit < self._creep else Action.SLOW if is_slow else Action.DRIVE
        limit = 0.0 if action == Action.STOP else float(limit)
        along, order = (
            np.arange(0, min(course.horizon, _LONGEST_PATH) + 0.25, 0.25, dtype=np.float64),
            np.argsort(angles),
        )
        return Decision(
            action,
            reason,
            math.copysign(min(limit, abs(wanted)), wanted) if limit else 0.0,
            self._last_angle,
            free_distance=min(float(runs.min()), course.horizon),
            paths=course.bumper_paths(curvatures[order], along),
            free_points=np.searchsorted(along, runs[order], "right"),
            speed_limit=limit,
            movers=movers,
        )

    def _course(self, grid: Grid, *, reverse: bool) -> Course:
        settings, (front, rear, half_width) = self.settings, self.settings.body
        body = Body(rear, front, half_width) if reverse else settings.body
        seen_from = (blind_range_of(grid.view, body, reverse=reverse) if grid.view else None) or 0.0
        # The vehicle stops while an obstacle's foot is still in sight, and so can see it leave.
        margin = max(settings.margin, seen_from - body.front)
        stopping = self._stopping_distance(settings.cruise_speed)
        return Course(
            body, reverse, seen_from if reverse else max(settings.blind_range, seen_from), margin, stopping + margin
        )

    def _ground_limits(self, curvatures: Floats, grid: Grid, pose: Pose, course: Course) -> tuple[Floats, list[_Limit]]:
        """Give the metres that each arc runs free, and the limits that what lies on the ground sets."""
        hazards, limits = Hazards(grid, pose, course, metres=min(course.horizon, _LONGEST_PATH)), []
        drawn = hazards.distances(hazards.obstacles, curvatures)
        # The worst range is taken for the commanded arc alone. With the worst steering too, every bend would be slow.
        is_commanded = np.arange(len(curvatures))[:, None] == 0
        distances = (drawn - is_commanded * hazards.nearer_by(hazards.obstacles)).clip(0)
        runs = distances.min(axis=1, initial=_LONGEST_PATH)
        if (free := float(runs.min())) < course.horizon:
            are_nearest = distances.min(axis=0) <= free + 2 * grid.resolution
            metres = float(drawn[:, are_nearest].min())
            reason = f"{name_of(hazards.obstacles.values[are_nearest])} {metres:.1f} m {course.direction}"
            reason += f", and perhaps only {free:.1f} m." if metres - free > grid.resolution else "."
            limits.append(_Limit(self._stoppable(free - course.margin), reason))
        doubts = hazards.distances(hazards.lone_doubts, curvatures)
        doubts -= is_commanded * hazards.nearer_by(hazards.lone_doubts)
        if (doubt := float(doubts.clip(0).min(initial=np.inf))) < course.horizon:
            speed = max(self.settings.slow_speed, self._stoppable(doubt - course.margin))
            limits.append(_Limit(speed, f"A doubtful spot {doubt:.1f} m {course.direction}."))
        if hidden := hidden_ground(grid, pose, course, curvatures[0]):
            limits.append(_Limit(0.0, hidden))
        return runs, limits

    def _stopping_distance(self, speed: float) -> float:
        return speed * self.settings.reaction_time + speed**2 / (2 * self.settings.deceleration)

    def _stoppable(self, metres: float) -> float:
        """Give the highest speed from which the vehicle stops within this distance."""
        lag = self.settings.deceleration * self.settings.reaction_time
        return math.sqrt(lag**2 + 2 * self.settings.deceleration * max(0, metres)) - lag
