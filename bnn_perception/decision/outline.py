"""Where the drivable ground ends in each direction, and what that tells of the camera's tilt and of things on it."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from bnn_perception.decision.evidence import Map
from bnn_perception.decision.projection import HIGHEST, Directions, Projection

_NARROWEST_ROAD = 0.03
"""Radians. A thinner streak of drivable pixels is no sign of where the road goes."""
_FACE_DEPTH = 0.1
"""A thing's near face is what lies within this share of its range."""
_LOWEST_THING, _WIDEST_THING = 0.5, 15.0
"""Metres."""
_SURE = 0.85
_MOST_THINGS = 16


class Sighting(NamedTuple):
    """This is the foot of an upright thing, in radians."""

    bearing: float
    depression: float
    half_width: float


class Outline:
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
                found.append(Sighting(float(bearings[face].mean()), float(feet[peak]), half_width))
        return found[:_MOST_THINGS]

    def _stands_out(self, rows: slice, face: slice, beside: int) -> bool:
        """Tell whether it is surely an obstacle up to the first row, and surely has ground on both sides."""
        band = self._drivable[rows]
        sides = band[:, max(0, face.start - beside) : face.start], band[:, face.stop : face.stop + beside]
        return bool(
            band[: len(band) // 2 + 1, face].max(axis=0).min() < 1 - _SURE and min(side.max() for side in sides) > _SURE
        )
