"""Frames to a grid of the ground round the vehicle.

A network that misjudges a thing once will misjudge it again, so looks are not independent, and their log odds must not
be added. A cell holds a running mean of them instead. Obstacles are treated differently from free ground: uncertainty
never weakens one, one look is enough to mark it, and only seeing it free clears it.
"""

import functools
import math

import cv2
import numpy as np
import pydantic
from numpy.typing import NDArray
from pydantic import Field

from bnn_perception.decision.evidence import Evidence, Map
from bnn_perception.decision.grid import BLOCKED_FROM, FREE_UP_TO, NOVEL, UNKNOWN, Grid
from bnn_perception.decision.lens import Lens
from bnn_perception.decision.poses import Mounting, Pose
from bnn_perception.decision.projection import Projection
from bnn_perception.schema import Schema

OUT_OF_ORDER_NS = 2 * 10**9
"""One camera may lag another by this much. A stamp further back starts a new grid."""
_MOST_CELLS_ACROSS = 1000
_NEAR_TRUST, _FAR_TRUST = 0.95, 0.6
"""What a perfect look counts for, beside the camera and at `max_range`."""
_CLEARING_LOOKS = 3
"""A blocked cell is cleared once this many looks in a row have seen it free."""
_NOVEL_HOLD = 1.0
"""Seconds after it last looked novel before a cell can be cleared, by that camera or another."""


class FusionSettings(Schema):
    resolution: float = Field(0.25, ge=0.02, le=2, description="Metres across a cell.")
    max_range: float = Field(30.0, ge=2, le=100, description="Metres from the rear axle that the grid reaches.")
    min_range: float = Field(
        0.0, ge=0, le=30, description="Metres from a camera within which a bonnet hides the ground."
    )
    memory: float = Field(3.0, gt=0, le=600, description="Seconds in which free ground loses half its certainty.")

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
        self._projection = functools.lru_cache(maxsize=16)(self._new_projection)
        self._view: Grid | None = None
        self.reset()

    def reset(self) -> None:
        """Forget the ground, obstacles included."""
        self.stamp_ns: int | None = None
        """The stamp of the newest frame."""
        self._corner = np.zeros(2, int)
        self._layers = np.zeros((3, 2 * self._reach, 2 * self._reach), np.float32)
        """For each cell: its chance of being blocked in per cent, or 0 if it is unknown; how many free looks it still
        needs in order to be cleared; and 0, or if it is novel, 1 plus the seconds since it last looked so."""

    def add(self, evidence: Evidence, lens: Lens, mounting: Mounting, *, pose: Pose, stamp_ns: int) -> None:
        """`pose` is the vehicle's at the frame's stamp. Keep one `Mounting` for each camera: its view is cached.

        Raises `InputError` if the camera sees no ground.
        """
        projection = self._projection(lens, mounting)
        if self.stamp_ns is not None and stamp_ns < self.stamp_ns - OUT_OF_ORDER_NS:
            self.reset()
        if self.stamp_ns is None or stamp_ns >= self.stamp_ns:
            self._advance(pose, stamp_ns)
        look, looks_novel = self._look(evidence, projection, pose)
        chance, looks_needed, novel_for = self._layers
        seen, looks_blocked = look > 0, look >= BLOCKED_FROM
        looks_free = seen & (look < FREE_UP_TO + 0.5)

        was_blocked = looks_needed > 0
        looks_needed[was_blocked & looks_free] -= 1
        looks_needed[looks_blocked | (was_blocked & seen & ~looks_free)] = _CLEARING_LOOKS
        averaged = seen & (chance > 0) & ~was_blocked & ~looks_blocked
        replaced = seen & ~averaged & (looks_blocked | (looks_needed == 0))
        np.copyto(chance, (chance + look) / 2, where=averaged)
        np.copyto(chance, look, where=replaced)

        novel_for[looks_free & (novel_for > 1 + _NOVEL_HOLD)] = 0
        novel_for[looks_novel] = 1

    def occupancy(self) -> Grid:
        """0 to 99 is the chance of being blocked. Weak evidence of free ground gives a value near 50."""
        chance, _, novel_for = self._layers
        cells = np.rint(chance).astype(np.int8)
        cells[chance == 0] = UNKNOWN
        cells[novel_for > 0] = NOVEL
        return self._grid(cells)

    def uncertainty(self) -> Grid:
        """0 is sure either way, and 100 is no idea. `UNKNOWN` has never been seen, or has been forgotten."""
        chance, _, novel_for = self._layers
        cells = np.rint(100 - 2 * np.abs(chance - 50)).astype(np.int8)
        cells[chance == 0] = UNKNOWN
        cells[novel_for > 0] = 100
        return self._grid(cells)

    def _grid(self, cells: NDArray[np.int8]) -> Grid:
        x, y = (self._corner * self.settings.resolution).tolist()
        return Grid(cells, Pose(x, y, 0.0), self.settings.resolution, self._view)

    def _new_projection(self, lens: Lens, mounting: Mounting) -> Projection:
        size, ranges = self.settings.resolution, (self.settings.min_range, self.settings.max_range)
        projection = Projection(lens, mounting, resolution=size, reach=self._reach, ranges=ranges)
        in_sight = projection.in_sight if self._view is None else projection.in_sight | (self._view.cells == 0)
        corner = -(self._reach + 0.5) * size
        self._view = Grid(np.where(in_sight, 0, UNKNOWN).astype(np.int8), Pose(corner, corner, 0.0), size)
        return projection

    def _advance(self, pose: Pose, stamp_ns: int) -> None:
        corner = np.floor(np.array(pose[:2]) / self.settings.resolution).astype(int) - self._reach
        shift = np.column_stack([np.eye(2), (self._corner - corner).clip(-2 * self._reach, 2 * self._reach)])
        for layer in self._layers:
            layer[:] = cv2.warpAffine(layer, shift, layer.shape, flags=cv2.INTER_NEAREST)
        seconds = 0 if self.stamp_ns is None else (stamp_ns - self.stamp_ns) / 1e9
        chance, _, novel_for = self._layers
        # Only free ground is forgotten. It goes straight from free to unknown, since it has given no cause for doubt.
        is_free = (chance > 0) & (chance < FREE_UP_TO + 0.5)
        faded = 50 - (50 - chance[is_free]) * 0.5 ** (seconds / self.settings.memory)
        chance[is_free] = np.where(faded < FREE_UP_TO + 0.5, faded, 0)
        novel_for[novel_for > 0] += seconds
        self._corner, self.stamp_ns = corner, stamp_ns

    def _look(self, evidence: Evidence, projection: Projection, pose: Pose) -> tuple[Map, NDArray[np.bool_]]:
        """Give each cell's chance of being blocked by this frame alone, or 0 out of sight, and whether it is novel."""
        size, shape = self.settings.resolution, self._layers.shape[1:]
        cells_to_ground = np.column_stack([np.eye(3, 2) * size, [*(self._corner + 0.5) * size, 1]])
        cells_to_vehicle = np.linalg.inv(pose.matrix) @ cells_to_ground
        maps = [np.asarray(each, np.float32) for each in (evidence.drivable, evidence.trust, evidence.strangeness)]
        seen, distance, (drivable, trust, strangeness) = projection.sample(maps, cells_to_vehicle[:2], shape)
        look = np.where(seen, _chance_blocked(drivable, trust, distance), np.float32(0))
        is_novel = seen & (strangeness >= 1)

        # A thin thing can fall between the centres of cells, so every pixel of an obstacle also marks its own cell.
        pixels, ground = projection.ground_of_pixels(*evidence.drivable.shape)
        drivable, trust, strangeness = (each.ravel()[pixels] for each in maps)
        marked = np.flatnonzero((drivable < 0.5) | (strangeness >= 1))
        to_cells = np.linalg.inv(cells_to_vehicle)
        column, row = np.rint(ground[marked] @ to_cells[:2, :2].T + to_cells[:2, 2]).astype(int).T
        inside = (row >= 0) & (row < shape[0]) & (column >= 0) & (column < shape[1])
        marked, cells = marked[inside], (row * shape[1] + column)[inside]
        distance = (np.hypot(*ground[marked].T) / self.settings.max_range).astype(np.float32)
        np.maximum.at(look.ravel(), cells, _chance_blocked(drivable[marked], trust[marked], distance))
        is_novel.ravel()[cells[strangeness[marked] >= 1]] = True
        return look, is_novel


def _chance_blocked(drivable: Map, trust: Map, distance: Map) -> Map:
    """The result is in per cent. Distrust draws free ground towards 50, but an obstacle stays blocked."""
    lean = (_NEAR_TRUST + (_FAR_TRUST - _NEAR_TRUST) * distance**2) * (1 - 2 * drivable)
    return np.where(lean > 0, np.maximum(50 + 50 * lean, BLOCKED_FROM), 50 + 50 * lean * trust).astype(np.float32)
