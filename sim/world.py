"""One car on a seeded map. Poses are Panda3D's, which are right-handed; MetaDrive's own y axis is mirrored."""

import itertools
import math
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sim.camera import Camera
from sim.headless import MAPS, start_metadrive
from sim.protocol import PERIOD, Command, Observation, Shift, Start
from sim.route import LANE_WIDTH, LANES, Route
from sim.scenery import TRACK_HALF_WIDTH, Scenery

_SETTLING_STEPS = 8
_LATEST_START = 120.0
_FINISH_MARGIN = 15.0
_SPEED_GAIN = 0.6
_STANDING = 0.2
"""Metres a second. A braked car that is slower is held, since MetaDrive's would creep for ever."""
_SAME_POSE = (1e-3, 1e-3, 1e-4)
"""Metres, metres and radians: under a tenth of a pixel on the nearest ground."""
_Picture = tuple[NDArray[np.uint8], NDArray[np.uint8]]


class World:
    def __init__(self) -> None:
        self._environment = start_metadrive()
        self._camera = Camera(self._environment.engine)
        self._scenery: Scenery | None = None
        self._track: float | None = None
        self._start: Start | None = None
        self._drawn: deque[tuple[Shift, NDArray[np.float64], _Picture]] = deque(maxlen=256)

    def reset(self, start: Start) -> Observation:
        if self._scenery:
            self._scenery.clear()
        if start != self._start:
            self._start = start
            self._drawn.clear()
        np.random.seed(start.seed)  # MetaDrive draws the height of each piece of road from the global generator.
        self._environment.reset(force_seed=start.seed % MAPS)
        self._car = self._environment.vehicle
        self._route = _route_of(self._environment)
        self._scenery = Scenery(self._environment, self._route)
        generator = np.random.default_rng(start.seed)
        self._variety = tuple(generator.random(4).tolist())
        lane = -LANE_WIDTH * int(generator.integers(LANES))
        x, y, heading = self._route.place(generator.uniform(10, _LATEST_START), lane + start.offset)
        heading += start.heading

        self._car.origin.setPosHpr((x, y, self._car.origin.getZ()), (math.degrees(heading) - 90, 0, 0))
        for _ in range(_SETTLING_STEPS):  # The car is dropped onto its suspension.
            self._environment.step([0, 0])
        self._car.body.setLinearVelocity((start.speed * math.cos(heading), start.speed * math.sin(heading), 0))
        self._shift, self._track, self._steps, self._crashed = Shift("highway"), None, 0, False
        self._shifted_at = self._pose()
        return self._observe()

    def shift(self, shift: Shift) -> Observation:
        """The same moment, seen under the new condition."""
        assert self._scenery is not None
        self._scenery.clear()
        self._shifted_at = self._pose()
        distance, left = self._route.locate(*self._shifted_at[:2])
        lane = self._route.lane_centre(left)
        self._shift, self._track = shift, lane if (shift.condition, shift.severity) == ("dirt", 1) else None
        if self._track is not None:
            self._scenery.lay_track(lane)
        elif shift.condition == "obstacle":
            beside = lane + LANE_WIDTH if lane else -LANE_WIDTH
            self._scenery.add_obstacle(shift.obstacle, distance + shift.distance, lane if shift.blocking else beside)
        return self._observe()

    def step(self, command: Command) -> Observation:
        self._steps += 1
        if command.speed <= 0 and abs(self._speed()) < _STANDING:
            self._car.body.setLinearVelocity((0, 0, 0))
            self._car.body.setAngularVelocity((0, 0, 0))
            return self._observe()
        steer = math.degrees(command.angle) / self._car.max_steering
        pedal = _SPEED_GAIN * (command.speed - self._speed()) if command.speed > 0 else -1
        *_, info = self._environment.step(np.clip([steer, pedal], -1, 1))
        self._crashed |= bool(info["crash_object"] or info["crash_vehicle"])
        return self._observe()

    def _pose(self) -> tuple[float, float, float]:
        axle = self._environment.engine.render.getRelativePoint(self._car.origin, (0, -self._car.REAR_WHEELBASE, 0))
        return axle.x, axle.y, math.remainder(math.radians(self._car.origin.getH() + 90), math.tau)

    def _speed(self) -> float:
        return float(self._car.body.getLinearVelocity().dot(self._car.origin.getQuat().getForward()))

    def _picture(self, pose: tuple[float, float, float]) -> _Picture:
        """A view that was drawn since this start is given again, since the physics repeats only up to rounding.

        So two drives from one start see the very same frames until they really differ, and so does a standing car.
        """
        view = np.array([self._shifted_at, pose])
        for shift, earlier, picture in self._drawn:
            if shift == self._shift and (np.abs(view - earlier) < _SAME_POSE).all():
                return picture
        strengths = tuple(
            self._shift.severity if self._shift.condition == name else 0.0 for name in ("dirt", "night", "fog")
        )
        picture = self._camera.draw(pose, variety=self._variety, shift=strengths)
        self._drawn.append((self._shift, view, picture))
        return picture

    def _observe(self) -> Observation:
        pose, shift = self._pose(), self._shift
        rgb, labels = self._picture(pose)
        distance, left = self._route.locate(*pose[:2])
        centre = self._route.lane_centre(left) if self._track is None else self._track
        return Observation(
            time=self._steps * PERIOD,
            condition=shift.condition,
            rgb=rgb,
            labels=labels,
            pose=pose,
            speed=self._speed(),
            yaw_rate=float(self._car.body.getAngularVelocity().z),
            steering_label=self._route.expert_angle(pose, centre),
            offset=left - centre,
            off_road=abs(left - centre) > (LANE_WIDTH / 2 if self._track is None else TRACK_HALF_WIDTH),
            crashed=self._crashed,
            arrived=distance > self._route.length - _FINISH_MARGIN,
        )


def _route_of(environment: Any) -> Route:
    graph = environment.current_map.road_network.graph
    lanes = [graph[start][end][0] for start, end in itertools.pairwise(environment.vehicle.navigation.checkpoints)]
    along = (np.linspace(0, lane.length, math.ceil(2 * lane.length), endpoint=False) for lane in lanes)
    points = [tuple(lane.position(s, 0)) for lane, distances in zip(lanes, along, strict=True) for s in distances]
    return Route(np.array(points) * (1, -1))
