"""Finding upright things where the drivable ground ends, and following each with a Kalman filter of constant velocity.

The filter takes the bearing and the depression of a thing's foot. So it knows that a distant thing's range, and with it
its speed towards us, is far less certain than its direction.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from bnn_perception.decision.evidence import Map
from bnn_perception.decision.poses import Pose
from bnn_perception.decision.projection import HIGHEST, Directions, Projection
from bnn_perception.geometry import Floats

_NARROWEST_ROAD = 0.03
"""Radians. A thinner streak of drivable pixels is no sign of where the road goes."""
_FACE_DEPTH = 0.1
"""A thing's near face is what lies within this share of its range."""
_LOWEST_THING, _WIDEST_THING = 0.5, 15.0
"""Metres."""
_SURE = 0.85
_MOST_THINGS = 16
_SPEED_ALONG, _SPEED_ACROSS = 10.0, 2.0
"""The standard deviations of a new thing's m/s, along the vehicle's heading and across it."""
_WANDER_ALONG, _WANDER_ACROSS = 0.5, 0.2
"""By how many m/s those may change in a second."""
_WANDER_BY_RANGE = 0.2
"""More for each metre of range. Slopes and coarse pixels bend a distant thing's range for many frames together."""
_PIXEL_NOISE, _PITCH_NOISE, _SHAPE_NOISE = np.array([0.4, 0.9]), 0.003, 0.15
"""Of a sighting: in pixels across and down, in radians of depression, and as a share of its half width."""
_GATE = 16.0
"""The greatest squared Mahalanobis distance of a sighting from its thing."""
_FURTHEST = 200.0
_CONFIRMED, _WELL_KNOWN = 3, 6
"""Sightings."""
_MISSED, _LOST_IN_SIGHT, _LOST_OUT_OF_SIGHT = 0.15, 0.45, 2.5
"""Seconds."""
_DEVIATIONS = 1.5
"""A speed of so many standard deviations is taken as real."""
_REACH = np.array([0, 1.5, 1.5, 2.0])
"""Standard deviations to allow for on each axis. The widest is mostly the speed towards us."""
_WIDEST_WALKER, _NEAREST_MISJUDGED = 0.5, 12.0
"""Metres of radius, and of range."""
_NEAR = 8.5
"""Metres from the camera. Within them, a rise of 6% hides little more than half of a thing's speed."""
_CLEAR_RISE = 0.01
"""Radians. Ground that is seen further above the horizon than this is no effect of coarse pixels."""
_DRIFT = 1.0
"""Metres a second, for each metre of radius beyond a walker's."""
_STANDING = 3.0
"""The m/s to which a speed must be known before it is taken as zero."""
_TIME_SCALE = np.array([1, 1, 2.0, 2.0])
"""Velocities are weighed against positions by what they do in two seconds."""


class Sighting(NamedTuple):
    """This is the foot of an upright thing, in radians."""

    bearing: float
    depression: float
    half_width: float
    below_road: float
    """How far it is below the furthest ground beside it, and so the least that it can be below the horizon."""


class Outline:
    """This says where the drivable ground ends in each direction, and what that tells of the tilt and of things."""

    def __init__(self, drivable: Map, projection: Projection) -> None:
        self._projection, self.pixel = projection, projection.pixel_angle(*drivable.shape)
        seen, rows = projection.panorama.seen, np.arange(len(projection.depressions), dtype=np.int16)[:, None]
        self._drivable = projection.panorama.sample(drivable)
        self._rows = ((seen & (self._drivable < 0.5)) * rows).max(axis=0)
        columns = np.arange(seen.shape[1])
        self.is_known = (self._rows > 0) & seen[np.minimum(self._rows + 1, len(rows) - 1), columns]
        """For each bearing, whether the ground ends within the picture."""
        self.feet = np.where(self._rows > 0, projection.depressions[self._rows], np.float32(HIGHEST))
        """For each bearing, the depression of the nearest thing that is not drivable."""

    def least_tilt(self) -> float:
        """Ground cannot be seen above its own horizon. So the road's far end gives the least that the tilt can be."""
        bearings = self._projection.bearings
        is_ahead = self.is_known & (np.abs(bearings) < 1)
        tilts = np.where(is_ahead, -(self.feet + self.pixel / 2) / np.cos(bearings), -math.pi)
        span = math.ceil(_NARROWEST_ROAD / (bearings[1] - bearings[0]))
        return float(cv2.erode(tilts.astype(np.float32)[None], np.ones((1, span), np.uint8)).max())

    def sightings(self, tilt: float) -> list[Sighting]:
        """Find the upright things that have ground beyond them on both sides, nearest first."""
        projection, feet = self._projection, np.where(self.is_known, self.feet, np.inf)
        bearings, step = projection.bearings, float(projection.bearings[1] - projection.bearings[0])
        ranges = projection.ranges(Directions(bearings, self.feet), tilt)
        peaks = 1 + np.flatnonzero(self.is_known[1:-1] & (feet[1:-1] > feet[:-2]) & (feet[1:-1] >= feet[2:]))
        found, taken = [], np.zeros(len(feet), bool)
        for peak in peaks[np.argsort(-feet[peaks], kind="stable")]:
            beyond = np.flatnonzero(feet < feet[peak] - max(0.9 * self.pixel, _FACE_DEPTH * (feet[peak] + tilt)))
            if taken[peak] or not 0 < (place := int(np.searchsorted(beyond, peak))) < len(beyond):
                continue
            face = slice(beyond[place - 1] + 1, beyond[place])
            taken[face], half_width = True, (face.stop - face.start) * step / 2
            if feet[face].max() > feet[peak] or 2 * half_width * ranges[peak] > _WIDEST_THING:
                continue
            top = np.searchsorted(projection.depressions, feet[peak] - max(self.pixel, _LOWEST_THING / ranges[peak]))
            beside = math.ceil(3 * self.pixel / step)
            if self._stands_out(slice(top, self._rows[peak] - (self._rows[peak] - top) // 4 + 1), face, beside):
                furthest = feet[max(0, face.start - beside) : face.stop + beside].min() - self.pixel / 4
                foot = float(feet[peak])
                found.append(Sighting(float(bearings[face].mean()), foot, half_width, foot - float(furthest)))
        return found[:_MOST_THINGS]

    def _stands_out(self, rows: slice, face: slice, beside: int) -> bool:
        """Tell whether it is surely an obstacle up to the first row, and surely has ground on both sides."""
        band = self._drivable[rows]
        sides = band[:, max(0, face.start - beside) : face.start], band[:, face.stop : face.stop + beside]
        return bool(
            band[: len(band) // 2 + 1, face].max(axis=0).min() < 1 - _SURE and min(side.max() for side in sides) > _SURE
        )


@dataclass(eq=False)
class Thing:
    number: int
    mean: Floats
    """x, y and their rates, in the odometry's frame."""
    covariance: Floats
    radius: float
    offset: Floats
    """From the camera, in the odometry's axes."""
    sightings: int = 1
    unseen_for: float = 0.0
    sighting: Sighting | None = None
    """In the newest frame."""

    @property
    def stands(self) -> bool:
        """Tell whether it is known to stand still, and so is left to the grid."""
        velocity, spread = self.mean[2:], self.covariance[2:, 2:]
        return bool(np.trace(spread) < _STANDING**2 and velocity @ np.linalg.solve(spread, velocity) < _DEVIATIONS**2)

    def may_be_misjudged(self, least_tilt: float) -> bool:
        """A rise draws a distant thing nearer, narrower and slower than it is, so a car can pass for a bystander."""
        rise = max(least_tilt, self.sighting.below_road - self.sighting.depression) if self.sighting else least_tilt
        return rise > (0 if self.radius > _WIDEST_WALKER else _CLEAR_RISE) and math.hypot(*self.offset) > _NEAR

    def courses(self, left: Floats) -> Floats:
        """Give `N x 5`: its likeliest x, y, their rates and radius, then both ends of its three widest uncertainties.

        Most things keep to their side, so it moves along the unit vector `left` only once it has been seen to.
        """
        variances, axes = np.linalg.eigh(self.covariance * np.outer(_TIME_SCALE, _TIME_SCALE))
        steps = (axes * _REACH * np.sqrt(variances.clip(0))).T[1:] / _TIME_SCALE
        metres = max(0.01, math.hypot(*self.offset))
        # The error is really one of inverse range, so no course can start at the vehicle.
        steps[:, :2] /= 1 + np.linalg.norm(steps[:, :2], axis=1, keepdims=True) / metres
        states = self.mean + np.concatenate([np.zeros((1, 4)), steps, -steps])
        # The middle of a wide thing seems to drift as its side comes into view.
        drift = _DRIFT * max(0, self.radius - _WIDEST_WALKER)
        if abs(self.mean[2:] @ left) < drift + _DEVIATIONS * math.sqrt(left @ self.covariance[2:, 2:] @ left):
            states[:, 2:] -= np.outer(states[:, 2:] @ left, left)
        # Before a rise, a person who crosses seems nearer, and to move away along the line of sight.
        ahead = np.array([left[1], -left[0]])
        speed, distance = self.mean[2:] @ ahead, self.offset @ ahead
        if self.radius < _WIDEST_WALKER and speed > 0 and distance > _NEAREST_MISJUDGED:
            states = np.vstack([states, [*self.mean[:2], *self.mean[2:] - self.offset * speed / distance]])
        return np.column_stack([states, np.full(len(states), self.radius)])


class Tracker:
    """This follows what one camera sees."""

    def __init__(self, projection: Projection, numbers: Iterator[int]) -> None:
        self._projection, self._numbers = projection, numbers
        self._things: list[Thing] = []

    def movers(self, least_tilt: float) -> list[Thing]:
        """Give those that may move, and that have been seen often enough to say how."""
        return [
            thing
            for thing in self._things
            if thing.sightings >= (_WELL_KNOWN if thing.unseen_for > _MISSED else _CONFIRMED)
            and (not thing.stands or thing.may_be_misjudged(least_tilt))
        ]

    @property
    def in_sight(self) -> list[Thing]:
        return [thing for thing in self._things if thing.sighting]

    def add(self, sightings: list[Sighting], pose: Pose, *, seconds: float, tilt: float, pixel: float) -> None:
        """`seconds` have passed since the last frame, and `pixel` is the radians across one."""
        projection, turn = self._projection, pose.matrix[:2, :2]
        eye, heading = (pose.matrix @ [projection.x, projection.y, 1])[:2], pose.yaw + projection.heading
        sightings = [each for each in sightings if _depression(each, tilt) > projection.height / _FURTHEST]
        angles = np.array([(heading + each.bearing, _depression(each, tilt)) for each in sightings]).reshape(-1, 2)
        noises = np.array([_noise(each, pixel) for each in sightings]).reshape(-1, 2, 2)
        step = np.eye(4) + seconds * np.eye(4, k=2)
        drift = np.array([[seconds**3 / 3, seconds**2 / 2], [seconds**2 / 2, seconds]])
        left = np.ones(len(sightings), bool)
        for thing in sorted(self._things, key=lambda each: -each.sightings):
            along = _WANDER_ALONG + _WANDER_BY_RANGE * min(math.dist(thing.mean[:2], eye), _FURTHEST / 4)
            wander = np.kron(drift, _spread(turn, along, _WANDER_ACROSS))
            thing.mean, thing.covariance = step @ thing.mean, step @ thing.covariance @ step.T + wander
            thing.unseen_for, thing.sighting = thing.unseen_for + seconds, None
            if (match := self._correct(thing, eye, angles, noises, left)) is not None:
                left[match], thing.sighting = False, sightings[match]
                thing.sightings, thing.unseen_for = thing.sightings + 1, 0.0
                thing.radius += (thing.sighting.half_width * math.dist(thing.mean[:2], eye) - thing.radius) / 3
            thing.offset = thing.mean[:2] - eye
        self._things = [thing for thing in self._things if not self._is_lost(thing, pose, tilt)]
        for sighting, (azimuth, depression), noise in itertools.compress(
            zip(sightings, angles, noises, strict=True), left
        ):
            metres = projection.height / math.tan(depression)
            offset, covariance = metres * np.array([math.cos(azimuth), math.sin(azimuth)]), np.zeros((4, 4))
            to_ground = np.linalg.inv(self._expected(offset)[1][:, :2])
            covariance[:2, :2] = to_ground @ noise @ to_ground.T
            covariance[2:, 2:] = _spread(turn, _SPEED_ALONG, _SPEED_ACROSS)
            mean, radius = np.array([*eye + offset, 0, 0]), sighting.half_width * metres
            self._things.append(Thing(next(self._numbers), mean, covariance, radius, offset, sighting=sighting))

    def _correct(self, thing: Thing, eye: Floats, angles: Floats, noises: Floats, left: Floats) -> int | None:
        """Update the thing by the likeliest of the sightings that are `left`, and say which that was."""
        if not left.any():
            return None
        expected, slopes = self._expected(thing.mean[:2] - eye)
        errors, spreads = (
            (angles - expected + math.pi) % math.tau - math.pi,
            slopes @ thing.covariance @ slopes.T + noises,
        )
        weights = np.linalg.inv(spreads)
        distances = np.where(left, np.einsum("ni,nij,nj->n", errors, weights, errors), np.inf)
        if distances[match := int(distances.argmin())] > _GATE:
            return None
        gain = thing.covariance @ slopes.T @ weights[match]
        thing.mean, thing.covariance = (
            thing.mean + gain @ errors[match],
            thing.covariance - gain @ spreads[match] @ gain.T,
        )
        return match

    def _expected(self, offset: Floats) -> tuple[Floats, Floats]:
        """Give the azimuth and depression of ground so far from the camera, and their `2 x 4` slopes by the state."""
        (x, y), height = offset.tolist(), self._projection.height
        metres = max(math.hypot(x, y), 0.01)
        fall = -height / (metres**2 + height**2) / metres
        slopes = [[-y / metres**2, x / metres**2, 0, 0], [fall * x, fall * y, 0, 0]]
        return np.array([math.atan2(y, x), math.atan2(height, metres)]), np.array(slopes)

    def _is_lost(self, thing: Thing, pose: Pose, tilt: float) -> bool:
        """One that has left the picture may still walk into the vehicle's side, so it is followed for longer."""
        if thing.unseen_for <= (_LOST_IN_SIGHT if thing.sightings > 1 else 0):
            return False
        x, y, _ = np.linalg.solve(pose.matrix, [*thing.mean[:2], 1]).astype(np.float32).reshape(3, 1, 1)
        is_in_sight = self._projection.places(self._projection.directions(x, y, tilt)).seen.any()
        return bool(is_in_sight or thing.sightings < _WELL_KNOWN or thing.unseen_for > _LOST_OUT_OF_SIGHT)


def _depression(sighting: Sighting, tilt: float) -> float:
    """A distant car hides most of the road's far end, from which `tilt` comes. The ground beside it still tells."""
    return max(sighting.depression + tilt * math.cos(sighting.bearing), sighting.below_road)


def _noise(sighting: Sighting, pixel: float) -> Floats:
    return np.diag((_PIXEL_NOISE * pixel) ** 2 + np.square([_SHAPE_NOISE * sighting.half_width, _PITCH_NOISE]))


def _spread(turn: Floats, along: float, across: float) -> Floats:
    return turn @ np.diag([along**2, across**2]) @ turn.T
