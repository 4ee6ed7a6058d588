"""Where the vehicle is, by its odometry, and where a camera is on it. Frames follow REP 103."""

import bisect
import math
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bnn_perception.errors import ConfigError, InputError
from bnn_perception.sources.source import stamp_ns

_HISTORY = 2000
_LONGEST_GAP_NS = 5 * 10**8
_STEEPEST_VIEW = math.radians(45)
_OPTICAL_AXES = np.array([[0, 0, 1], [-1, 0, 0], [0, -1, 0]], float)
"""Right, down and ahead, as columns in a frame whose x is ahead and whose z is up."""


class Pose(NamedTuple):
    """This is the rear axle in the odometry's frame: metres and radians."""

    x: float
    y: float
    yaw: float

    @classmethod
    def of(cls, message: Any) -> "Pose":
        """Read a `geometry_msgs/Pose`."""
        return cls.of_matrix(pose_matrix(message))

    @classmethod
    def of_matrix(cls, matrix: NDArray[np.float64]) -> "Pose":
        """Read a `4 x 4` transform, as seen from above."""
        return cls(float(matrix[0, 3]), float(matrix[1, 3]), math.atan2(matrix[1, 0], matrix[0, 0]))

    @property
    def matrix(self) -> NDArray[np.float64]:
        """`3 x 3`: from the vehicle's x, y and 1 to the odometry's."""
        cos, sin = math.cos(self.yaw), math.sin(self.yaw)
        return np.array([[cos, -sin, self.x], [sin, cos, self.y], [0, 0, 1]])


class Track:
    """This holds recent odometry, to be read at an image's stamp."""

    def __init__(self) -> None:
        self._stamps: deque[int] = deque()
        self._poses: deque[tuple[float, float, float, float]] = deque()

    def add(self, stamp_ns: int, pose: Pose, pitch: float = 0.0) -> None:
        """If time starts again, as in a looping bag, the history is forgotten.

        A message that is only a little late takes its place in the history.
        """
        if self._stamps and stamp_ns < self._stamps[-1] - _LONGEST_GAP_NS:
            self._stamps.clear()
            self._poses.clear()
        if len(self._stamps) == _HISTORY:
            self._stamps.popleft()
            self._poses.popleft()
        place = bisect.bisect_right(self._stamps, stamp_ns)
        self._stamps.insert(place, stamp_ns)
        self._poses.insert(place, (*pose, pitch))

    @property
    def newest_ns(self) -> int | None:
        return self._stamps[-1] if self._stamps else None

    def at(self, stamp_ns: int) -> Pose | None:
        """Interpolated, never extrapolated. `None` outside the history, or in a gap of over half a second."""
        found = self._interpolated(stamp_ns)
        return None if found is None else Pose(*found[:3])

    def pitch_at(self, stamp_ns: int) -> float:
        """Give the radians that the nose points down, or 0 where there is no pose."""
        found = self._interpolated(stamp_ns)
        return 0.0 if found is None else found[3]

    def _interpolated(self, stamp_ns: int) -> Sequence[float] | None:
        after = bisect.bisect_left(self._stamps, stamp_ns)
        if after == len(self._stamps):
            return None
        if self._stamps[after] == stamp_ns:
            return self._poses[after]
        if not after or (gap := self._stamps[after] - self._stamps[after - 1]) > _LONGEST_GAP_NS:
            return None
        first, last, share = self._poses[after - 1], self._poses[after], (stamp_ns - self._stamps[after - 1]) / gap
        change = [end - start for start, end in zip(first, last, strict=True)]
        change[2] = math.remainder(change[2], math.tau)
        return [start + share * step for start, step in zip(first, change, strict=True)]


@dataclass(frozen=True, eq=False)
class Mounting:
    """This is a camera in the vehicle's frame, whose origin is on the ground under the rear axle."""

    position: NDArray[np.float64]
    axes: NDArray[np.float64]
    """`3 x 3`: the optical frame's right, down and ahead, as columns."""

    def __post_init__(self) -> None:
        if not np.isfinite(self.position).all() or not 0 < self.position[2] < 20:
            raise ConfigError(f"A camera must be 0 to 20 m above the ground, but is at {self.position.tolist()}.")
        if self.axes[2, 2] > math.sin(_STEEPEST_VIEW):
            raise ConfigError(
                "The camera would look at the sky. A positive pitch is down, and a TF frame must be the optical one, "
                "whose z axis points out of the lens."
            )

    @classmethod
    def of_angles(cls, values: Sequence[float]) -> "Mounting":
        """x, y, z, roll, pitch and yaw, as in a URDF. With no rotation it looks ahead, and a positive pitch is down."""
        if len(values) != 6 or not all(abs(angle) <= math.tau for angle in values[3:]):
            raise ConfigError("A mounting is six numbers: x y z in metres, then roll pitch yaw in radians.")
        if abs(values[4]) > math.pi / 2 + 0.01:
            raise ConfigError(
                f"A pitch of {values[4]:g} radians is past the vertical. If that is degrees, give "
                f"{math.radians(values[4]):.3f}."
            )
        (cr, cp, cy), (sr, sp, sy) = np.cos(values[3:]), np.sin(values[3:])
        roll = np.array([[1, 0, 0], [0, cr, -sr], [0, sr, cr]])
        pitch = np.array([[cp, 0, sp], [0, 1, 0], [-sp, 0, cp]])
        yaw = np.array([[cy, -sy, 0], [sy, cy, 0], [0, 0, 1]])
        return cls(np.array(values[:3], float), yaw @ pitch @ roll @ _OPTICAL_AXES)


class Transforms:
    """This is a tree of TF frames, in which a camera's mounting can be looked up.

    It keeps the newest transform of each.
    """

    def __init__(self) -> None:
        self._parents: dict[str, tuple[str, Any]] = {}

    def add(self, transforms: Iterable[Any]) -> None:
        """Each is a `geometry_msgs/TransformStamped`."""
        for entry in transforms:
            self._parents[entry.child_frame_id.lstrip("/")] = entry.header.frame_id.lstrip("/"), entry.transform

    def matrix(self, frame: str, base_frame: str) -> NDArray[np.float64]:
        """`4 x 4`: from points in `frame` to points in `base_frame`."""
        from_frame, from_base = self._ancestors(frame), self._ancestors(base_frame)
        if (common := next((name for name in from_frame if name in from_base), None)) is None:
            raise InputError(f"TF has no transform from {base_frame!r} to {frame!r}.")
        return np.linalg.inv(self._chain(from_base, common)) @ self._chain(from_frame, common)

    def mounting(self, optical_frame: str, base_frame: str, offset: ArrayLike = (0, 0, 0)) -> Mounting:
        """`offset` is from the first eye of a stereo pair to this one. Both carry the first one's frame, as a rule.

        Where TF has a `base_footprint`, that gives the height of the ground (REP 120).
        """
        matrix, linked = self.matrix(optical_frame, base_frame), self.linked(base_frame)
        position, shift = matrix[:3, 3], matrix[:3, :3] @ np.asarray(offset, float)
        # Some drivers give the second eye a frame of its own. TF then has the first eye one baseline before it.
        others = (self.matrix(name, base_frame)[:3, 3] for name in linked)
        if not any(np.linalg.norm(position - shift - other) < 0.1 * np.linalg.norm(shift) for other in others):
            position = position + shift
        footprint = base_frame.rpartition("/")[0] + "/base_footprint"
        ground = self.matrix(footprint, base_frame)[2, 3] if footprint.lstrip("/") in linked else 0.0
        return Mounting(position - [0, 0, ground], matrix[:3, :3])

    def linked(self, frame: str) -> set[str]:
        """Give the frames that have a transform to this one."""
        root = self._ancestors(frame)[-1]
        return {root} | {name for name in self._parents if root in self._ancestors(name)}

    def _ancestors(self, frame: str) -> list[str]:
        names = [frame.lstrip("/")]
        while names[-1] in self._parents and self._parents[names[-1]][0] not in names:
            names.append(self._parents[names[-1]][0])
        return names

    def _chain(self, ancestors: list[str], top: str) -> NDArray[np.float64]:
        matrix = np.eye(4)
        for name in ancestors[: ancestors.index(top)]:
            transform, step = self._parents[name][1], np.eye(4)
            step[:3, :3] = _rotation(transform.rotation)
            step[:3, 3] = transform.translation.x, transform.translation.y, transform.translation.z
            matrix = step @ matrix
        return matrix


def pose_matrix(message: Any) -> NDArray[np.float64]:
    """Give a `geometry_msgs/Pose` as `4 x 4`. Its height is left out."""
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:2, 3] = _rotation(message.orientation), (message.position.x, message.position.y)
    if not np.isfinite(matrix).all():
        raise InputError("A position is not finite.")
    return matrix


def _rotation(quaternion: Any) -> NDArray[np.float64]:
    values = np.array([quaternion.x, quaternion.y, quaternion.z, quaternion.w], float)
    if not 0.5 < (norm := np.linalg.norm(values)) < 2:
        raise InputError(f"An orientation is {values.tolist()}, which is no unit quaternion.")
    x, y, z, w = values / norm
    cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    return np.eye(3) + 2 * w * cross + 2 * cross @ cross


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
