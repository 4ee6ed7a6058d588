"""What lies or may move in the vehicle's way, in its frame, and how far the body can follow an arc before that."""

import math
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from bnn_perception.decision.grid import BLOCKED_FROM, FREE_UP_TO, NOVEL, UNKNOWN, Grid
from bnn_perception.decision.poses import Pose
from bnn_perception.geometry import Floats, arc_poses

_LEAST_CURVATURE = 1e-6
_DOUBT_SURROUNDINGS = 1.25
"""Metres across the square round a doubtful cell that decides whether it stands alone."""
_MOST_DOUBT = 0.2
"""A doubtful cell is an obstacle once this share of its square is not free."""
_SPEEDS, _MOMENTS = 32, 24
_SPARE_TIME, _SPARE_WIDTH = 0.7, 0.2
"""Seconds that it must have stood by then, and metres to keep beside it."""


class Body(NamedTuple):
    """This is the vehicle's outline, in metres from the rear axle's centre, about which it turns."""

    front: float
    rear: float
    half_width: float

    def grown(self, metres: float) -> "Body":
        return Body(self.front + metres, self.rear + metres, self.half_width + metres)

    def contains(self, x: Floats, y: Floats) -> NDArray[np.bool_]:
        return (x <= self.front) & (x >= -self.rear) & (np.abs(y) <= self.half_width)


def distances_to_contact(body: Body, curvatures: Floats, x: Floats, y: Floats) -> Floats:
    """Give `arcs x points`: the metres that the axle travels before the body touches each point, or infinity.

    The points are outside the body, in its frame. A positive curvature, in 1 / m, turns left. Seen from the vehicle,
    each point circles the centre of the turn, so contact is where its circle first meets the body's outline.
    """
    radius = 1 / np.maximum(np.abs(curvatures), _LEAST_CURVATURE)[:, None]
    outward = radius - np.where(curvatures[:, None] < 0, -y, y)
    circle, inner, outer = np.sqrt(x**2 + outward**2).clip(1e-9), radius - body.half_width, radius + body.half_width
    is_swept = (circle >= inner) & (circle <= np.hypot(outer, max(body.front, body.rear)))
    distances = np.full(circle.shape, np.inf)
    x, outward, circle, inner, outer, radius = (
        np.broadcast_to(each, circle.shape)[is_swept] for each in (x, outward, circle, inner, outer, radius)
    )

    # Angles are measured round the centre, forwards from the axle. The circle enters by the bumper or the inner side.
    angle = np.arctan2(x, outward)
    along_inner_side = np.sqrt(circle**2 - np.maximum(inner, 0) ** 2)
    entry = np.arcsin(np.minimum(body.front, along_inner_side) / circle)
    # A circle beyond the outer side meets the front corner, and then the tail, which swings out.
    beside = np.sqrt(np.maximum(circle**2 - outer**2, 0))
    tail_entry = -np.arcsin(beside / circle)
    by_front = np.where(beside <= body.front, (angle - entry) % (2 * np.pi), np.inf)
    by_tail = np.where((beside > 0) & (beside <= body.rear), (angle - tail_entry) % (2 * np.pi), np.inf)
    # In a turn about a point under the body, as when skid steering spins, anything within reach counts as touched.
    distances[is_swept] = np.where(inner > 0, radius * np.minimum(by_front, by_tail), 0)
    return distances


class Cells(NamedTuple):
    x: Floats
    y: Floats
    values: NDArray[np.int8]


class Course(NamedTuple):
    """This says how the vehicle meets the ground in its direction of travel. All lengths are metres."""

    body: Body
    """Its `front` is the leading end."""
    reverse: bool
    blind_range: float
    """Unknown cells within this distance of the rear axle are passed."""
    margin: float
    horizon: float
    """Nothing further than this along an arc can limit the speed."""

    @property
    def direction(self) -> str:
        return "behind" if self.reverse else "ahead"

    def bumper_paths(self, curvatures: Floats, along: Floats) -> Floats:
        """Give `arcs x points x 2`: where the middle of the leading bumper goes."""
        x, y, yaw = np.moveaxis(arc_poses(np.arctan(curvatures), wheelbase=1, distances=along), -1, 0)
        x, y = x + self.body.front * np.cos(yaw), y + self.body.front * np.sin(yaw)
        return np.stack([-x if self.reverse else x, y], axis=-1)


class Hazards:
    def __init__(self, grid: Grid, pose: Pose, course: Course, *, metres: float) -> None:
        """It finds those that the body could reach by driving so many metres, if they are as near as they may be."""
        self._range_error, most = grid.range_error, grid.range_error.cells.max() if grid.range_error else 0
        metres = metres + math.hypot(*course.body)
        metres, self._sign = metres / max(0.1, 1 - most / 100), -1 if course.reverse else 1
        self._body, self._half_diagonal = course.body, grid.resolution / math.sqrt(2)
        x, y, values = _cells_round(grid, pose, metres + 2 * grid.resolution)
        x = -x if course.reverse else x
        is_passed = course.body.contains(x, y) | ((values < 0) & (x**2 + y**2 < course.blind_range**2))
        is_not_free = ((values < 0) | (values > FREE_UP_TO)) & ~is_passed
        is_doubtful = is_not_free & (values > FREE_UP_TO) & (values < BLOCKED_FROM)
        side = max(5, 2 * round(_DOUBT_SURROUNDINGS / grid.resolution / 2 - 0.5) + 1)
        is_alone = is_doubtful & (cv2.blur(is_not_free.astype(np.float32), (side, side)) < _MOST_DOUBT - 1e-6)
        is_obstacle = is_not_free & ~is_alone
        # The body can reach the inside of a region only through its edge.
        is_edge = is_obstacle & (cv2.erode(is_obstacle.astype(np.uint8), np.ones((3, 3), np.uint8)) == 0)
        self.obstacles = Cells(x[is_edge], y[is_edge], values[is_edge])
        self.lone_doubts = Cells(x[is_alone], y[is_alone], values[is_alone])

    def nearer_by(self, cells: Cells) -> Floats:
        """Give the metres by which each cell may be nearer than it is drawn. Unknown ground ends where it is drawn."""
        if self._range_error is None:
            return np.zeros(len(cells.x))
        error = self._range_error.at(np.column_stack([self._sign * cells.x, cells.y]), Pose(0.0, 0.0, 0.0))
        return np.where(cells.values < 0, 0, error.clip(0) / 100 * np.hypot(cells.x, cells.y))

    def distances(self, cells: Cells, curvatures: Floats) -> Floats:
        """Give `arcs x cells`: the metres along each arc before the body could touch any part of each cell."""
        body, grown = self._body, self._body.grown(self._half_diagonal)
        distances = distances_to_contact(grown, curvatures, cells.x, cells.y)
        # A cell that the body already grazes counts only if it is ahead, or the body moves over its centre.
        if (grazed := grown.contains(cells.x, cells.y)).any():
            x, y = cells.x[grazed], cells.y[grazed]
            distances[:, grazed] = np.where(x > body.front, 0, distances_to_contact(body, curvatures, x, y))
        return distances


def hidden_ground(grid: Grid, pose: Pose, course: Course, curvature: float) -> str:
    """Say why the blind zone cannot be crossed on this arc, if it cannot.

    Unknown ground is passed only if free ground shows beyond it, since whatever hides that could stand anywhere on it.
    """
    if abs(curvature) * course.body.half_width >= 1:  # It turns on the spot, and crosses nothing.
        return ""
    end = max(0, course.blind_range - course.body.front) + 2
    along = np.arange(grid.resolution, end, grid.resolution / 2, dtype=np.float64)
    values = grid.at(course.bumper_paths(np.array([curvature]), along)[0], pose)
    if not len(values) or values[0] >= 0:
        return ""
    if not len(known := values[values >= 0]):
        return "Unknown ground lies in the way, as far as the cameras can tell."
    return (
        f"{name_of(known[:1])} where the ground comes into sight, and perhaps nearer."
        if known[0] >= BLOCKED_FROM
        else ""
    )


def name_of(values: NDArray[np.int8]) -> str:
    """Name the worst of these cells, to begin a sentence."""
    worst = values.max(initial=UNKNOWN)
    if worst >= BLOCKED_FROM:
        return "A novel object" if worst == NOVEL else "Blocked"
    return "Unknown ground" if worst < 0 else "Unknown or doubtful ground"


def blind_range_of(view: Grid, body: Body, *, reverse: bool) -> float | None:
    """Give the metres from the rear axle at which the cameras see the vehicle's whole width, if they ever do."""
    size = view.resolution
    ahead = np.arange(math.floor(body.front / size), view.cells.shape[1] / 2) * size
    across = np.linspace(-1, 1, 2 * math.ceil(body.half_width / size) + 3) * (body.half_width + size)
    points = np.stack(np.meshgrid(-ahead if reverse else ahead, across, indexing="ij"), axis=-1)
    rows = np.flatnonzero((view.at(points, Pose(0.0, 0.0, 0.0)) != UNKNOWN).all(axis=1))
    return math.hypot(ahead[rows[0]] + size, across[-1]) if len(rows) else None


def looks_that_way(view: Grid, body: Body, *, reverse: bool) -> bool:
    """Tell whether a working camera sees any of the ground straight ahead of the leading end."""
    ahead = np.arange(body.front, view.cells.shape[1] * view.resolution / 2, view.resolution)
    points = np.column_stack([-ahead if reverse else ahead, 0 * ahead])
    return bool((view.at(points, Pose(0.0, 0.0, 0.0)) != UNKNOWN).any())


def _cells_round(grid: Grid, pose: Pose, metres: float) -> Cells:
    """Give a square of cells round the vehicle as maps. It ends one unknown cell past the grid's edge."""
    to_vehicle = np.linalg.inv(pose.matrix) @ grid.origin.matrix
    centre, cells = np.linalg.inv(to_vehicle)[:2, 2] / grid.resolution, metres / grid.resolution
    columns, rows = (
        np.arange(max(-1, math.floor(middle - cells)), min(count, math.ceil(middle + cells)) + 1)
        for middle, count in zip(centre, grid.cells.shape[::-1], strict=True)
    )
    padded = np.pad(grid.cells, 1, constant_values=UNKNOWN)
    along, up = (columns + 0.5) * grid.resolution, (rows[:, None] + 0.5) * grid.resolution
    x, y = (a * along + (b * up + c) for a, b, c in to_vehicle[:2])
    return Cells(x, y, padded[rows[0] + 1 : rows[-1] + 2, columns[0] + 1 : columns[-1] + 2])


def chance_of_blockage(grid: Grid, pose: Pose, course: Course, curvatures: Floats, metres: float) -> float:
    """Give the mean, over the arcs, of the chance of the worst cell that the bumper sweeps in so many metres.

    The networks err alike on neighbouring cells, so their chances are not added up. A cell counts by the share of its
    range that lies within the corridor. Unknown ground is an even chance, outside the blind zone.
    """
    size, body = grid.resolution, course.body
    along = np.arange(0, max(metres, grid.cells.shape[1] * size / 2), size, dtype=np.float64)[:, None]
    across = np.linspace(-body.half_width, body.half_width, math.ceil(2 * body.half_width / size) + 1)
    x, y, yaw = np.moveaxis(arc_poses(np.arctan(curvatures), wheelbase=1, distances=along[:, 0]), -1, 0)[..., None]
    x, y = x + body.front * np.cos(yaw) - across * np.sin(yaw), y + body.front * np.sin(yaw) + across * np.cos(yaw)
    points, distance = np.stack([-x if course.reverse else x, y], axis=-1), np.hypot(x, y)
    values = grid.at(points, pose)
    chances = np.where(values < 0, 0.5 * (distance > course.blind_range), (values > FREE_UP_TO) * values / 100)
    error = grid.range_error.at(points, Pose(0.0, 0.0, 0.0)).clip(0) * (values >= 0) if grid.range_error else 0
    within = (1 - (along - metres) / np.maximum(error / 100 * distance, 1e-6)).clip(0, 1)
    return float((chances * within).max(axis=(1, 2)).mean())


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
