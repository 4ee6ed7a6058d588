"""The steering prediction as RViz markers: the arc of the mean, and the ground swept by its 90% interval."""

import numpy as np
from numpy.typing import NDArray

from bnn_perception.geometry import arc
from bnn_perception.inference.prediction import Steering
from bnn_perception.messages.standard import Fields, time

_DISTANCES = np.linspace(0, 20, 21)
_MAX_ANGLE = 1.0
_LIFETIME_NS = 2 * 10**9
_LINE_STRIP, _TRIANGLE_LIST = 4, 11


def steering_markers(header: Fields, steering: Steering, *, wheelbase: float, alarm: bool) -> Fields:
    right, middle, left = (
        arc(float(np.clip(angle, -_MAX_ANGLE, _MAX_ANGLE)), wheelbase=wheelbase, distances=_DISTANCES)
        for angle in (steering.interval[0], steering.mean, steering.interval[1])
    )
    band = np.stack([left[:-1], right[:-1], right[1:], left[:-1], right[1:], left[1:]], axis=1).reshape(-1, 2)
    colour = {"r": 0.9, "g": 0.2, "b": 0.15} if alarm else {"r": 0.25, "g": 0.6, "b": 1.0}

    def marker(name: str, kind: int, points: NDArray[np.float64], *, size: float, opacity: float, z: float) -> Fields:
        return {
            "header": header,
            "ns": name,
            "type": kind,
            "pose": {"orientation": {"w": 1.0}},
            "scale": dict.fromkeys("xyz", size),
            "color": colour | {"a": opacity},
            "lifetime": time(_LIFETIME_NS),
            "points": [{"x": x, "y": y, "z": z} for x, y in points.tolist()],
        }

    return {
        "markers": [
            marker("steering", _LINE_STRIP, middle, size=0.12, opacity=1.0, z=0.05),
            marker("spread", _TRIANGLE_LIST, band, size=1.0, opacity=0.35, z=0.02),
        ]
    }
