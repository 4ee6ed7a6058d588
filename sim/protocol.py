"""What crosses the bridge, and the constants that both sides share. Frames follow REP 103."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

PERIOD = 0.1
"""Seconds for each step."""
WHEELBASE, VEHICLE_WIDTH, VEHICLE_FRONT = 2.469, 1.852, 3.68
"""Metres. The front bumper is measured from the rear axle."""
WIDTH, HEIGHT = 384, 216
FIELD_OF_VIEW = math.radians(70)
FOCAL_LENGTH = WIDTH / 2 / math.tan(FIELD_OF_VIEW / 2)
INTRINSICS = np.array([[FOCAL_LENGTH, 0, (WIDTH - 1) / 2], [0, FOCAL_LENGTH, (HEIGHT - 1) / 2], [0, 0, 1]])
CAMERA_AHEAD, CAMERA_HEIGHT, CAMERA_PITCH = 1.8, 1.5, math.radians(6)
"""Metres ahead of the rear axle and above the ground, and radians down."""

CLASSES = ("sky", "ground", "road", "line", "kerb", "obstacle")
CONDITIONS = ("highway", "dirt", "night", "fog", "obstacle")
OBSTACLES = ("barrier", "cones", "truck")


@dataclass(frozen=True)
class Start:
    seed: int
    """Chooses the map, the place on it, the lane and the daylight."""
    offset: float = 0.0
    """Metres left of the lane's centre."""
    heading: float = 0.0
    """Radians left of the lane's direction."""
    speed: float = 8.0


@dataclass(frozen=True)
class Shift:
    """A change of condition, from the next frame on. It replaces the one before."""

    condition: str
    severity: float = 1.0
    """From 0 to 1, for night, fog and dirt. Below 1, dirt lies on the highway; at 1, a track replaces it."""
    obstacle: str = "barrier"
    distance: float = 30.0
    """Metres along the road to the obstacle."""
    blocking: bool = False
    """Whether the obstacle stands in the car's lane, rather than the next."""

    def __post_init__(self) -> None:
        if self.condition not in CONDITIONS or self.obstacle not in OBSTACLES or not 0 <= self.severity <= 1:
            raise ValueError(f"{self} needs a condition in {CONDITIONS}, an obstacle in {OBSTACLES}, severity 0 to 1.")


@dataclass(frozen=True)
class Command:
    angle: float
    """Front-wheel radians, left positive."""
    speed: float
    """Metres a second to hold."""


@dataclass(frozen=True)
class Observation:
    time: float
    condition: str
    rgb: NDArray[np.uint8]
    labels: NDArray[np.uint8]
    """Indices into `CLASSES`, pixel-aligned with `rgb`."""
    pose: tuple[float, float, float]
    """The rear axle's x, y and yaw on the map."""
    speed: float
    yaw_rate: float
    steering_label: float
    """The expert's angle for this pose."""
    offset: float
    """Metres left of the centre of the nearest lane, or of the dirt track."""
    off_road: bool
    crashed: bool
    arrived: bool
