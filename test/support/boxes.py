"""A world of boxes on flat ground, with a camera that segments it perfectly and a vehicle that obeys its orders."""

import math
from dataclasses import dataclass, field

import numpy as np

from bnn_perception.decision.evidence import Evidence
from bnn_perception.decision.fusion import Fusion, FusionSettings
from bnn_perception.decision.lens import Lens
from bnn_perception.decision.planner import Planner, PlannerSettings
from bnn_perception.decision.poses import Mounting, Pose
from support.ground import FOCAL, HEIGHT, MOUNTING, WIDTH, info

LENS, PERIOD = Lens.of(info()), 0.1
_RIGHT, _DOWN = np.meshgrid(np.arange(WIDTH) - (WIDTH - 1) / 2, np.arange(HEIGHT) - (HEIGHT - 1) / 2)
_RAYS = np.stack([_RIGHT, _DOWN, np.full_like(_DOWN, FOCAL)]).reshape(3, -1)


def box(x, y, side, height=1.0):
    """Its lowest and its highest corner."""
    return np.array([[x - side / 2, y - side / 2, 0], [x + side / 2, y + side / 2, height]])


def along_arc(curvature, metres, left=0.0):
    turn = curvature * metres
    x, y = (math.sin(turn) / curvature, (1 - math.cos(turn)) / curvature) if curvature else (metres, 0)
    return x - left * math.sin(turn), y + left * math.cos(turn)


@dataclass
class World:
    boxes: list = field(default_factory=list)
    angle: float = 0.0
    speed: float = 0.0
    noise: float = 0.002
    mounting: tuple = MOUNTING
    fusion_settings: dict = field(default_factory=dict)
    planner_settings: dict = field(default_factory=dict)

    def __post_init__(self):
        self.fusion, self.planner = (
            Fusion(FusionSettings(**self.fusion_settings)),
            Planner(PlannerSettings(**self.planner_settings)),
        )
        self.camera, self.pose, self.ticks, self.driven = Mounting.of_angles(self.mounting), Pose(0.0, 0.0, 0.0), 0, 0.0
        self.orders, self.touched = [], False

    def picture(self):
        """Whether each pixel shows the ground."""
        turn = np.eye(3)
        turn[:2, :2] = self.pose.matrix[:2, :2]
        rays, eye = turn @ self.camera.axes @ _RAYS + 1e-9, turn @ self.camera.position + [*self.pose[:2], 0]
        is_ground = rays[2] < 0
        for corners in self.boxes:
            first, second = (corners - eye)[:, :, None] / rays
            enters, leaves = np.minimum(first, second).max(axis=0), np.maximum(first, second).min(axis=0)
            is_ground &= (enters > leaves) | (leaves < 0)
        return is_ground.reshape(HEIGHT, WIDTH)

    def look(self, **uncertainty):
        is_ground = self.picture()
        evidence = Evidence.of(np.stack([is_ground, ~is_ground]).astype(np.float32), [True, False], **uncertainty)
        self.ticks += 1
        self.fusion.add(evidence, LENS, self.camera, pose=self.pose, stamp_ns=self.ticks * 10**8)
        return self.fusion.occupancy()

    def drive(self, seconds, decide=None):
        settings = self.planner.settings
        for _ in range(round(seconds / PERIOD)):
            grid = self.look()
            if decide:
                order = decide(self.planner, grid, self.pose)
            else:
                order = self.planner.decide(np.full(32, self.angle), np.full(32, self.noise**2), grid, pose=self.pose)
            self.orders.append(order)
            self.speed = float(
                np.clip(order.speed, self.speed - settings.deceleration * PERIOD, self.speed + 2 * PERIOD)
            )
            for _ in range(4):
                self._move(self.speed * PERIOD / 4, math.tan(order.angle) / settings.wheelbase)
        return self

    def _move(self, metres, curvature):
        x, y, _ = self.pose.matrix @ [*along_arc(curvature, metres), 1]
        self.pose, self.driven = Pose(x, y, self.pose.yaw + curvature * metres), self.driven + metres
        for low, high in self.boxes:
            sides = [np.linspace(low[axis], high[axis], 9) for axis in (0, 1)]
            x, y, _ = np.linalg.inv(self.pose.matrix) @ np.stack(np.meshgrid(*sides, [1])).reshape(3, -1)
            self.touched |= bool(self.planner.settings.body.contains(x, y).any())
