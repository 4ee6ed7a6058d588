"""How far a rectangular body can follow a circular arc before it touches a point. The result is exact, not sampled."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
_LEAST_CURVATURE = 1e-6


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
