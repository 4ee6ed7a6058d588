"""What fusion keeps of one camera from frame to frame: whether it works, its tilt, and the things that it follows."""

import math
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from bnn_perception.decision.evidence import Evidence, Map
from bnn_perception.decision.poses import Pose
from bnn_perception.decision.projection import Directions, Projection
from bnn_perception.decision.things import Outline, Thing, Tracker

FROZEN = "The picture stands still while the odometry moves. The camera may be frozen or covered."
ADRIFT = "The ground moves in the picture while the odometry stands still."
_LENGTH, _WIDTH, _CELLS_IN_HEIGHT = 64, 48, 12
"""The patch, in cells of which so many make the camera's height."""
_LEAST_TRAVEL, _MOST_TRAVEL = 4, 24
"""Cells. A longer move is compared as if it were this long."""
_LEAST_GAP_NS, _HOLD_NS = 15 * 10**7, 10**9
_FROZEN_BELOW, _THAWED_FROM, _MOVED_BELOW = 0.28, 0.42, 0.65
"""As shares of the change that is expected, and of that with no shift."""
_LEAST_TEXTURE, _LEAST_CELLS = 0.03, 300
_VERDICTS = 2
"""So many in a row make a fault."""
_MOST_DIVE, _SETTLING = 0.05, 3.0
"""Radians, and the seconds after which the odometry's pitch is taken as that of the road."""
_LONGEST_RISE = 200.0
"""Metres. A tilt that lasts for longer is no slope ahead, since the vehicle would have reached that."""
_UPSIDE_DOWN = (
    "The road is where the mounting puts the sky. Check its roll and pitch, and whether the driver turns the picture."
)


class _View(NamedTuple):
    stamp_ns: int
    pose: Pose
    texture: Map
    """It is NaN where there is no road."""


class Stillness:
    """This checks that the ground in the picture moves as the odometry says that the vehicle does.

    A patch of the nearest road is seen from above. Moving its last view by the odometry shows how much it should have
    changed. So ground that looks the same all along, such as a plain floor, gives no verdict either way.
    """

    def __init__(self, projection: Projection) -> None:
        self._size = size = projection.height / _CELLS_IN_HEIGHT
        steepest = projection.depressions[projection.panorama.seen.any(axis=1)].max(initial=0.1)
        x, y = projection.ground(Directions(np.zeros(1, np.float32), np.array([steepest])))
        middle = np.append(x, y) + size / 2 * np.array([_LENGTH, _WIDTH]) * _unit(projection.heading)
        self._corner = middle - size / 2 * np.array([_LENGTH, _WIDTH])
        x, y = (self._corner[:, None, None] + size * np.mgrid[:_WIDTH, :_LENGTH][::-1]).astype(np.float32)
        self._places = projection.places(projection.directions(x, y))
        self._views: deque[_View] = deque(maxlen=60)
        self._frozen: tuple[_View, float] | None = None
        self._still = self._adrift = 0
        self._adrift_until = -1

    def check(self, evidence: Evidence, pose: Pose, stamp_ns: int) -> str:
        """Give the fault, or nothing."""
        if evidence.texture is None:
            return ""
        inner = cv2.erode((evidence.drivable > 0.5).astype(np.float32), np.ones((7, 7), np.uint8))
        is_road = self._places.seen & (self._places.sample(np.asarray(inner, np.float32)) > 0.99)
        view = _View(stamp_ns, pose, np.where(is_road, self._places.sample(evidence.texture), np.float32(np.nan)))
        if self._frozen:  # The vehicle now stands, so only a change in the picture can show that the camera is back.
            if _change(self._frozen[0].texture, view.texture) < _THAWED_FROM * self._frozen[1]:
                return FROZEN
            self._frozen, self._still = None, 0
        self._check_for_standing(view)
        self._check_for_moving(view)
        self._views.append(view)
        return FROZEN if self._frozen else ADRIFT if stamp_ns <= self._adrift_until else ""

    def _check_for_standing(self, view: _View) -> None:
        earlier = (each for each in reversed(self._views) if view.stamp_ns - each.stamp_ns >= _LEAST_GAP_NS)
        if not (before := next((each for each in earlier if self._travel(each, view) >= _LEAST_TRAVEL), None)):
            return
        share = min(1, _MOST_TRAVEL / self._travel(before, view))
        x, y, _ = share * np.linalg.solve(before.pose.matrix, [*view.pose[:2], 1])
        step = Pose(x, y, share * math.remainder(view.pose.yaw - before.pose.yaw, math.tau)).matrix
        to_vehicle = np.column_stack([self._size * np.eye(3, 2), [*self._corner, 1]])
        warp, flags = (np.linalg.inv(to_vehicle) @ step @ to_vehicle)[:2], cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
        moved = cv2.warpAffine(before.texture, warp, (_LENGTH, _WIDTH), flags=flags, borderValue=(math.nan,))
        expected = _change(before.texture, np.asarray(moved, np.float32))
        stands = expected > _LEAST_TEXTURE and _change(before.texture, view.texture) < _FROZEN_BELOW * expected
        self._still = self._still + 1 if stands else 0
        if self._still >= _VERDICTS:
            self._frozen = view, expected

    def _check_for_moving(self, view: _View) -> None:
        """Noise and rain change a picture too, so it moves only if a shift along the vehicle explains the change."""
        before = next(
            (each for each in reversed(self._views) if view.stamp_ns - each.stamp_ns >= _LEAST_GAP_NS // 2), None
        )
        moves, change = False, _change(before.texture, view.texture, typical=True) if before else 0
        if before and self._travel(before, view) < 0.1 and change > _LEAST_TEXTURE:
            pairs = (before.texture, view.texture), (view.texture, before.texture)
            shifted = (_change(a[:, n:], b[:, :-n], typical=True) for n in range(1, _MOST_TRAVEL) for a, b in pairs)
            moves = any(each < _MOVED_BELOW * change for each in shifted)
        self._adrift = self._adrift + 1 if moves else 0
        if self._adrift >= _VERDICTS:
            self._adrift_until = view.stamp_ns + _HOLD_NS

    def _travel(self, before: _View, now: _View) -> float:
        return math.dist(before.pose[:2], now.pose[:2]) / self._size


def _unit(angle: float) -> NDArray[np.float64]:
    return np.array([math.cos(angle), math.sin(angle)])


def _change(first: Map, second: Map, *, typical: bool = False) -> float:
    """Give the mean difference where both show road, or the median. It is NaN if there is too little of that."""
    differences = np.abs(first - second)
    if len(differences := differences[~np.isnan(differences)]) < _LEAST_CELLS:
        return math.nan
    return float(
        np.partition(differences, len(differences) // 2)[len(differences) // 2] if typical else differences.mean()
    )


class Camera:
    def __init__(self, projection: Projection, numbers: Iterator[int], *, pitch_uncertainty: float) -> None:
        """`numbers` name the things that it finds."""
        self.projection, self._numbers, self._uncertainty = projection, numbers, pitch_uncertainty
        self.reset()

    def reset(self) -> None:
        self.tracker, self._stillness = Tracker(self.projection, self._numbers), Stillness(self.projection)
        self.stamp_ns: int | None = None
        self.fault = ""
        """Why its last frame gives no free ground, or nothing."""
        self.tilt = 0.0
        """Radians that it looks further down on the ground than its mounting says, as far as is known."""
        self._road_pitch: float | None = None
        self._level_at: Pose | None = None
        self.warning = ""
        self.movers: list[Thing] = []

    def take(self, evidence: Evidence, pose: Pose, pitch: float, stamp_ns: int) -> Outline:
        seconds, self.stamp_ns = (0 if self.stamp_ns is None else max(0, stamp_ns - self.stamp_ns) / 1e9), stamp_ns
        outline = Outline(evidence.drivable, self.projection)
        least = outline.least_tilt()
        self.tilt = max(0.0, least, self._dive(pitch, seconds) * math.cos(self.projection.heading))
        self.fault = _UPSIDE_DOWN if self._is_upside_down(evidence) else self._stillness.check(evidence, pose, stamp_ns)
        self._check_mounting(least, pose)
        # What comes towards us is fastest at the far end of its range.
        tilt = max(least + outline.pixel * 3 / 4, self.tilt - self._uncertainty)
        sightings = [] if self.fault else outline.sightings(tilt)
        self.tracker.add(sightings, pose, seconds=seconds, tilt=tilt, pixel=outline.pixel)
        self.movers = self.tracker.movers(least)
        return outline

    def _dive(self, pitch: float, seconds: float) -> float:
        settled = pitch if self._road_pitch is None else self._road_pitch
        self._road_pitch = pitch + (settled - pitch) * math.exp(-seconds / _SETTLING)
        return float(np.clip(pitch - self._road_pitch, -_MOST_DIVE, _MOST_DIVE))

    def _check_mounting(self, least_tilt: float, pose: Pose) -> None:
        if self._level_at is None or least_tilt < self._uncertainty / 2:
            self._level_at, self.warning = pose, ""
        elif math.dist(pose[:2], self._level_at[:2]) > _LONGEST_RISE:
            self.warning = (
                f"The road is always seen above the horizon. Add about {least_tilt:.3f} to the mounting's pitch."
            )

    def _is_upside_down(self, evidence: Evidence) -> bool:
        """Tell whether the sky looks about as drivable as the nearest ground, unless everything does."""
        depression = self.projection.of_pixels(*evidence.drivable.shape).depression
        drivable = evidence.drivable.ravel() >= 0.5
        sky, near = (
            drivable[depression < min(-0.05, float(np.nanmin(depression)) * 2 / 3)],
            drivable[depression > np.nanmax(depression) * 2 / 3],
        )
        return bool(len(sky) and sky.mean() > 0.25 and near.mean() < min(0.7, sky.mean() + 0.25))
