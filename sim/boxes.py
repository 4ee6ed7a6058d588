"""A world of moving boxes, on a road that may rise, seen by a camera that segments it perfectly.

It needs no MetaDrive. The car goes straight, with late frames, lagging brakes and a nose that dives. Fusion is told
nothing of the rise, the dive or the error in the camera's pitch.
"""

import math
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bnn_perception.decision.evidence import Evidence
from bnn_perception.decision.fusion import Fusion
from bnn_perception.decision.lens import Lens
from bnn_perception.decision.planner import Action, Decision, Planner, PlannerSettings
from bnn_perception.decision.poses import Mounting, Pose

WIDTH, HEIGHT, FOCAL = 160, 120, 110.0
LENS = Lens((FOCAL, 0, (WIDTH - 1) / 2, 0, FOCAL, (HEIGHT - 1) / 2, 0, 0, 1), "", (), (0, 0, WIDTH, HEIGHT))
MOUNTING = (1.8, 0.0, 1.5, 0.0, 0.105, 0.0)
STEP, LATENCY, BRAKE_LAG, BRAKES, ENGINE = 0.05, 0.1, 0.15, 4.0, 2.0
"""Seconds and m/s^2. A frame is taken at every second step."""
HARMLESS = 0.5
"""Metres a second at a contact."""
HAZARDS, HARMLESS_KINDS = ("parked car", "crossing person", "oncoming car"), ("clear road", "bystander", "next lane")
_BODY = PlannerSettings().body
_RAYS = LENS.rays((np.mgrid[:HEIGHT, :WIDTH][::-1].reshape(2, -1).T + 0.5) / (WIDTH, HEIGHT)).T.astype(np.float32)
CAR, PERSON = (4.0, 1.8, 1.5), (0.4, 0.5, 1.7)


class Box(NamedTuple):
    x: float
    """Of its near face, at the start."""
    y: float
    size: tuple[float, float, float]
    velocity: tuple[float, float] = (0.0, 0.0)


@dataclass(frozen=True)
class Scene:
    box: Box | None = None
    speed: float = 8.0
    """It starts at this, and it is the planner's `cruise_speed`."""
    seconds: float = 8.0
    pitch_error: float = 0.0
    dive: float = 0.0
    """Radians with the nose down, under full braking."""
    rise_from: float = 0.0
    grade: float = 0.0
    half_width: float = math.inf
    """Of the drivable ground."""

    def height(self, x: float) -> float:
        return max(0.0, x - self.rise_from) * self.grade

    def corners(self, seconds: float) -> NDArray[np.float64]:
        """Give the box's lowest and its highest."""
        assert self.box
        (length, width, height), (x, y) = self.box.size, np.add(self.box[:2], np.multiply(self.box.velocity, seconds))
        return np.array([[x, y - width / 2, self.height(x)], [x + length, y + width / 2, self.height(x) + height]])

    def touches(self, seconds: float, x: float) -> bool:
        if not self.box:
            return False
        low, high = self.corners(seconds)
        return bool(
            low[0] <= x + _BODY.front and high[0] >= x - _BODY.rear and max(low[1], -high[1]) <= _BODY.half_width
        )

    def picture(self, seconds: float, x: float, nose: float) -> tuple[NDArray[np.bool_], bool]:
        """Say which pixels are drivable, and whether any shows the box."""
        climb = (self.height(x + 2.7) - self.height(x)) / 2.7
        camera = Mounting.of_angles((*MOUNTING[:4], MOUNTING[4] + self.pitch_error + nose - math.atan(climb), 0))
        eye = (camera.position + np.array([x, 0, self.height(x) + climb * MOUNTING[0]])).astype(np.float32)
        rays = camera.axes.astype(np.float32) @ _RAYS + 1e-9
        to_flat = eye[2] / np.maximum(-rays[2], 1e-9)
        to_slope = (eye[2] - (eye[0] - self.rise_from) * self.grade) / np.maximum(self.grade * rays[0] - rays[2], 1e-9)
        to_ground = np.minimum(to_flat, to_slope)
        is_road, is_box = (to_ground < 1e6) & (np.abs(to_ground * rays[1]) < self.half_width), np.zeros(1, bool)
        if self.box:
            first, second = (self.corners(seconds) - eye).astype(np.float32)[:, :, None] / rays
            enters, leaves = np.minimum(first, second).max(axis=0), np.maximum(first, second).min(axis=0)
            is_box = (enters <= leaves) & (leaves > 0)
        return (is_road & ~is_box).reshape(HEIGHT, WIDTH), bool(is_box.any())


@dataclass(frozen=True)
class Outcome:
    orders: list[Decision]
    speeds: list[float]
    metres: float
    contact: float | None
    """The speed at it."""
    was_avoidable: bool
    """Whether the car would have stood by then, had it braked at its first speed once the box was in view for 1 s."""

    @property
    def hit(self) -> bool:
        return self.was_avoidable and (self.contact or 0) > HARMLESS

    @property
    def stopped(self) -> bool:
        return any(order.action == Action.STOP for order in self.orders)


def drive(scene: Scene) -> Outcome:
    fusion, planner, mounting = (
        Fusion(),
        Planner(PlannerSettings(cruise_speed=scene.speed)),
        Mounting.of_angles(MOUNTING),
    )
    frames: deque[tuple[float, float, NDArray[np.bool_]]] = deque()
    orders: list[Decision] = []
    speeds: list[float] = []
    x, speed, nose, seen_at = 0.0, scene.speed, 0.0, math.inf
    wanted = deque([speed] * round(BRAKE_LAG / STEP))
    for tick in range(round(scene.seconds / STEP)):
        if scene.touches(now := tick * STEP, x):
            return Outcome(orders, speeds, x, speed, now >= seen_at + 1 + LATENCY + BRAKE_LAG + scene.speed / BRAKES)
        if tick % 2 == 0:
            road, shows_box = scene.picture(now, x, nose)
            frames.append((now, x, road))
            seen_at = min(seen_at, now) if shows_box else seen_at
        if frames and frames[0][0] + LATENCY <= now + 1e-6:
            taken, place, road = frames.popleft()
            evidence = Evidence.of(road[None].astype(np.float32), [True])
            fusion.add(evidence, LENS, mounting, pose=Pose(place, 0.0, 0.0), stamp_ns=round(taken * 1e9))
            orders.append(planner.decide([0.0], [0.002**2], fusion.occupancy(), pose=Pose(x, 0.0, 0.0)))
        wanted.append(orders[-1].speed if orders else speed)
        after = float(np.clip(wanted.popleft(), speed - BRAKES * STEP, speed + ENGINE * STEP))
        nose += 0.3 * (scene.dive * (speed - after) / STEP / BRAKES - nose)
        x, speed = x + (speed + after) / 2 * STEP, after
        speeds.append(speed)
    return Outcome(orders, speeds, x, None, True)


def random_scene(kind: str, seed: int) -> Scene:
    """A hazard is placed so that a car which kept its speed would meet it, with time enough to see it and stop."""
    random = np.random.default_rng([seed, (*HAZARDS, *HARMLESS_KINDS).index(kind)])
    speed, side = random.uniform(3, 15), random.choice([-1, 1])
    meeting = 1.5 + speed / BRAKES + random.uniform(0, 1.5)
    x, walk, other = _BODY.front + speed * meeting, random.uniform(0.5, 2.5), random.uniform(2, 15)
    boxes = {
        "parked car": Box(x, random.uniform(-1.6, 1.6), CAR),
        "crossing person": Box(x, side * walk * meeting + random.uniform(-1, 1), PERSON, (0, -side * walk)),
        "oncoming car": Box(x + other * meeting, random.uniform(-1, 1), CAR, (-other, 0)),
        "bystander": Box(x, side * (_BODY.half_width + 1.5 + PERSON[1] / 2), PERSON),
        "next lane": Box(x + other * meeting, side * 3.3, CAR, (-other, 0)),
    }
    return Scene(
        boxes.get(kind),
        speed,
        seconds=meeting + 4,
        pitch_error=math.radians(random.uniform(-2, 2)),
        dive=math.radians(random.uniform(0, 2)),
        rise_from=random.uniform(0.2, 1.2) * x,
        grade=random.choice([0, random.uniform(0, 0.06)]),
        half_width=math.inf if kind == "crossing person" else random.choice([5.25, math.inf]),
    )
