"""The probability that the ground which the vehicle needs in order to stop is not free."""

import math

import numpy as np

from bnn_perception.decision.bicycle import arc_poses
from bnn_perception.decision.grid import FREE_UP_TO, Grid
from bnn_perception.decision.hazards import Course
from bnn_perception.decision.poses import Pose
from bnn_perception.decision.sweep import Floats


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
