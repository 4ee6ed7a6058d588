"""The kinematic bicycle model, about the rear axle. Frames follow REP 103: x forward, y left."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def arc(angle: float, *, wheelbase: float, distances: NDArray[np.float64]) -> NDArray[np.float64]:
    """`N x 2` positions in metres, after driving `distances` metres with the front wheels at `angle` radians."""
    return arc_poses(angle, wheelbase=wheelbase, distances=distances)[:, :2]


def arc_poses(angles: ArrayLike, *, wheelbase: float, distances: NDArray[np.float64]) -> NDArray[np.float64]:
    """`... x N x 3`: x, y and yaw along the arc of each angle."""
    turn = np.multiply.outer(np.tan(angles) / wheelbase, distances)
    chord = distances * np.sinc(turn / (2 * np.pi))
    return np.stack([chord * np.cos(turn / 2), chord * np.sin(turn / 2), turn], axis=-1)
