"""Where one camera's pixels lie on flat ground, and the reverse."""

import functools
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from bnn_perception.decision.evidence import Map
from bnn_perception.decision.lens import Lens
from bnn_perception.decision.poses import Mounting
from bnn_perception.errors import InputError


class Sampled(NamedTuple):
    """Each is a map of the grid's cells."""

    seen: NDArray[np.bool_]
    distance: Map
    """From the rear axle, as a share of the greatest range."""
    values: list[Map]


class Projection:
    """All lengths are metres in the vehicle's frame. The camera is fixed, so this is worked out once."""

    def __init__(self, lens: Lens, mounting: Mounting, *, resolution: float, reach: int, ranges: tuple[float, float]):
        """`reach` is in cells. `ranges` are the least from the camera and the greatest from the rear axle."""
        self._lens, self._mounting, self._ranges = lens, mounting, ranges
        self._resolution, self._reach = resolution, reach
        along = np.arange(-reach, reach + 1) * resolution
        ground = np.stack([*np.meshgrid(along, along), np.zeros((len(along),) * 2)], axis=-1).reshape(-1, 3)
        places = lens.project((ground - mounting.position) @ mounting.axes)
        table = np.column_stack([places, np.hypot(*ground.T[:2]) / ranges[1], np.ones(len(ground))])
        table[np.isnan(places[:, 0]) | ~self._in_range(ground[:, :2])] = 0
        self._table = table.reshape(len(along), len(along), 4).astype(np.float32)
        self.in_sight = self._table[:, :, 3] > 0
        """For each point of a lattice round the rear axle, whether the camera sees it."""
        if not self.in_sight.any():
            raise InputError(
                f"The camera sees no ground from {ranges[0]:g} to {ranges[1]:g} m. Check its mounting: angles are "
                "radians, a positive pitch is down, and a TF frame must be the optical one."
            )
        self.ground_of_pixels = functools.lru_cache(maxsize=2)(self._ground_of_pixels)

    def sample(self, maps: list[Map], cells_to_vehicle: NDArray[np.float64], shape: tuple[int, ...]) -> Sampled:
        """Look up the maps at the centre of each cell. `cells_to_vehicle` is `2 x 3`, from a column, a row and 1."""
        to_table = cells_to_vehicle / self._resolution + [0, 0, self._reach]
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        across, down, distance, sight = cv2.split(cv2.warpAffine(self._table, to_table, shape, flags=flags))
        height, width = maps[0].shape
        columns, rows = across * width - 0.5, down * height - 0.5
        found = [cv2.remap(each, columns, rows, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE) for each in maps]
        return Sampled(
            sight > 0.999, np.asarray(distance, np.float32), [np.asarray(each, np.float32) for each in found]
        )

    def _ground_of_pixels(self, height: int, width: int) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """Give the flat indices of a map's pixels that show ground within range, and that ground as `N x 2`."""
        shares = np.stack(np.meshgrid((np.arange(width) + 0.5) / width, (np.arange(height) + 0.5) / height), axis=-1)
        rays = self._lens.rays(shares.reshape(-1, 2)) @ self._mounting.axes.T
        downward = np.flatnonzero(rays[:, 2] < 0)
        position = self._mounting.position
        ground = position[:2] - rays[downward, :2] * position[2] / rays[downward, 2:]
        return downward[self._in_range(ground)], ground[self._in_range(ground)]

    def _in_range(self, ground: NDArray[np.float64]) -> NDArray[np.bool_]:
        from_camera = np.hypot(*(ground - self._mounting.position[:2]).T)
        return (from_camera >= self._ranges[0]) & (np.hypot(*ground.T) <= self._ranges[1])
