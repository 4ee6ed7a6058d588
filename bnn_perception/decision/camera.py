"""What fusion keeps of one camera from frame to frame: whether it works, its tilt, and the things that it follows."""

import math
from collections.abc import Iterator

import numpy as np

from bnn_perception.decision.evidence import Evidence
from bnn_perception.decision.outline import Outline
from bnn_perception.decision.poses import Pose
from bnn_perception.decision.projection import Projection
from bnn_perception.decision.stillness import Stillness
from bnn_perception.decision.things import Thing, Tracker

_MOST_DIVE, _SETTLING = 0.05, 3.0
"""Radians, and the seconds after which the odometry's pitch is taken as that of the road."""
_LONGEST_RISE = 200.0
"""Metres. A tilt that lasts for longer is no slope ahead, since the vehicle would have reached that."""
_UPSIDE_DOWN = (
    "The road is where the mounting puts the sky. Check its roll and pitch, and whether the driver turns the picture."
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
        self.movers = self.tracker.movers(before_rise=least > 0)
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
