"""Frames to a grid of the ground round the vehicle.

A network that misjudges a thing once will misjudge it again, so looks are not independent, and their log odds must not
be added. A cell holds their weighted mean, and is only as sure as the best of them.
"""

import functools
import math
from typing import Any

import cv2
import numpy as np
import pydantic
from numpy.typing import NDArray
from pydantic import Field

from bnn_perception.decision.evidence import Evidence, Map
from bnn_perception.decision.grid import NOVEL, UNKNOWN, Grid
from bnn_perception.decision.lens import Lens
from bnn_perception.decision.poses import Mounting, Pose
from bnn_perception.schema import Schema

_MOST_CELLS_ACROSS = 1000
_NEAR_TRUST, _FAR_TRUST = 0.95, 0.6
"""What a perfect look counts for, beside the camera and at `max_range`."""
_KNOWN_FROM = 0.2
_NOVEL_HOLD = 1.0
"""Seconds after it last looked novel before a cell can be cleared, by that camera or another."""
_OUT_OF_ORDER = 2.0
"""Seconds by which one camera may lag another. A stamp further back starts a new grid."""


class FusionSettings(Schema):
    resolution: float = Field(0.25, ge=0.02, le=2, description="Metres across a cell.")
    max_range: float = Field(30.0, ge=2, le=100, description="Metres from the rear axle that the grid reaches.")
    min_range: float = Field(
        0.0, ge=0, le=30, description="Metres from a camera within which a bonnet hides the ground."
    )
    memory: float = Field(3.0, gt=0, le=600, description="Seconds in which a look loses half its weight.")

    @pydantic.model_validator(mode="after")
    def _bounded(self) -> "FusionSettings":
        if 2 * self.max_range / self.resolution > _MOST_CELLS_ACROSS:
            raise ValueError(f"max_range and resolution give over {_MOST_CELLS_ACROSS} cells across, the limit")
        return self


class Fusion:
    """The grid follows the vehicle by whole cells, and keeps the odometry's axes."""

    def __init__(self, settings: FusionSettings | None = None) -> None:
        self.settings = settings or FusionSettings()
        self._reach = math.ceil(self.settings.max_range / self.settings.resolution)
        self._view = functools.lru_cache(maxsize=16)(self._find_view)
        self.reset()

    def reset(self) -> None:
        self.stamp_ns: int | None = None
        """Of the newest frame."""
        self._corner = np.zeros(2, int)
        self._layers = np.zeros((3, 2 * self._reach, 2 * self._reach), np.float32)
        """Each cell's weight, its chance of being drivable, and its novelty: 1 when seen, and then fading."""

    def add(self, evidence: Evidence, lens: Lens, mounting: Mounting, *, pose: Pose, stamp_ns: int) -> None:
        """`pose` is the vehicle's at the frame's stamp. Keep one `Mounting` for each camera: its view is cached."""
        if self.stamp_ns is not None and stamp_ns < self.stamp_ns - _OUT_OF_ORDER * 1e9:
            self.reset()
        if self.stamp_ns is None or stamp_ns >= self.stamp_ns:
            self._advance(pose, stamp_ns)
        seen, new_drivable, new_weight, novel_now = self._look(evidence, self._view(lens, mounting), pose)
        weight, drivable, novel = self._layers
        drivable += (new_drivable - drivable) * new_weight / np.maximum(weight + new_weight, 1e-6)
        np.maximum(weight, new_weight, out=weight)
        novel[seen & (novel < self._fading(_NOVEL_HOLD)) & (new_weight >= _KNOWN_FROM)] = 0
        novel[novel_now], weight[novel_now] = 1, 0

    def occupancy(self) -> Grid:
        """0 to 99 is the chance of being blocked, drawn towards 50 as far as the evidence is weak."""
        weight, drivable, novel = self._layers
        cells = np.rint(50 + 50 * weight * (1 - 2 * drivable)).astype(np.int8)
        cells[weight < _KNOWN_FROM] = UNKNOWN
        cells[novel > 0] = NOVEL
        return self._grid(cells)

    def uncertainty(self) -> Grid:
        """0 is sure either way, and 100 is no idea. `UNKNOWN` is out of sight and out of mind."""
        weight, drivable, novel = self._layers
        cells = np.rint(100 - 100 * weight * np.abs(1 - 2 * drivable)).astype(np.int8)
        cells[weight == 0] = UNKNOWN
        cells[novel > 0] = 100
        return self._grid(cells)

    def _grid(self, cells: NDArray[np.int8]) -> Grid:
        x, y = (self._corner * self.settings.resolution).tolist()
        return Grid(cells, Pose(x, y, 0.0), self.settings.resolution)

    def _fading(self, seconds: float) -> float:
        return float(0.5 ** (seconds / self.settings.memory))

    def _advance(self, pose: Pose, stamp_ns: int) -> None:
        corner = np.floor(np.array(pose[:2]) / self.settings.resolution).astype(int) - self._reach
        shift = np.column_stack([np.eye(2), (self._corner - corner).clip(-2 * self._reach, 2 * self._reach)])
        fading = self._fading((stamp_ns - self.stamp_ns) / 1e9) if self.stamp_ns is not None else 0
        for layer in self._layers:
            layer[:] = cv2.warpAffine(layer, shift, layer.shape, flags=cv2.INTER_NEAREST)
        fades = self._layers[::2]
        fades *= fading
        fades[fades < 0.01] = 0
        self._corner, self.stamp_ns = corner, stamp_ns

    def _find_view(self, lens: Lens, mounting: Mounting) -> Map:
        """`rows x columns x 4`, round the vehicle: place in the image, trust, and 1; or all zero if out of sight."""
        along = np.arange(-self._reach, self._reach + 1) * self.settings.resolution
        ground = np.stack([*np.meshgrid(along, along), np.zeros((len(along),) * 2)], axis=-1).reshape(-1, 3)
        places = lens.project((ground - mounting.position) @ mounting.axes)
        distance = np.hypot(*ground.T[:2]) / self.settings.max_range
        view = np.column_stack([places, _NEAR_TRUST + (_FAR_TRUST - _NEAR_TRUST) * distance**2, np.ones(len(ground))])
        hidden = np.hypot(*(ground - mounting.position).T[:2]) < self.settings.min_range
        view[np.isnan(places[:, 0]) | hidden | (distance > 1)] = 0
        return view.reshape(len(along), len(along), 4).astype(np.float32)

    def _look(self, evidence: Evidence, view: Map, pose: Pose) -> tuple[NDArray[Any], ...]:
        """For each cell: whether it is in sight, its chance of being drivable, the weight, and whether it is novel."""
        size = self.settings.resolution
        to_vehicle = np.linalg.inv(pose.matrix) @ np.column_stack(
            [np.eye(3, 2) * size, [*(self._corner + 0.5) * size, 1]]
        )
        to_view = to_vehicle[:2] / size + [0, 0, self._reach]
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        across, down, trust, sight = cv2.split(cv2.warpAffine(view, to_view, self._layers.shape[1:], flags=flags))
        seen, (height, width) = sight > 0.999, evidence.drivable.shape
        maps = cv2.merge([evidence.drivable, evidence.trust, evidence.strangeness])
        found = cv2.remap(maps, across * width - 0.5, down * height - 0.5, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
        drivable, pixel_trust, strangeness = cv2.split(found)
        return seen, drivable, seen * trust * pixel_trust, seen & (strangeness >= 1)
