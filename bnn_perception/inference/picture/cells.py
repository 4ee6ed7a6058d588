"""A picture as a coarse grid of cells, on which its checks cost the same at any size."""

import functools
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

GRID = ROWS, COLUMNS = 13, 16
"""With an odd number of rows, the middle one lies in neither half of the picture."""
SIDE = 16
"""Samples along each side of a cell."""
_TEXTURED = 0.2
"""The share of samples that differ from the one to their left. An edge between two flat colours has far fewer."""
_PHOTOGRAPHIC = 0.25

Mask = NDArray[np.bool_]
"""`ROWS x COLUMNS`."""


@dataclass(frozen=True)
class Cells:
    samples: NDArray[np.uint8]
    """`208 x 256 x 3` of the picture's own pixels. They are not averaged, which would hide the sensor's noise."""
    counted: Mask
    """The cells that are not under the ignore mask."""

    @classmethod
    def of(cls, rgb: NDArray[np.uint8], counted: Mask) -> "Cells":
        samples = cv2.resize(rgb, (COLUMNS * SIDE, ROWS * SIDE), interpolation=cv2.INTER_NEAREST)
        return cls(np.asarray(samples, np.uint8), counted)

    @functools.cached_property
    def textured(self) -> Mask:
        """Say which cells have the fine detail of a photograph, as a border or a blown-out sky does not."""
        green = self.samples[:, :, 1]
        return means(green != np.roll(green, 1, axis=1)) > _TEXTURED

    def is_photographic(self, area: Mask) -> bool:
        """Tell a camera's picture from one drawn in flat colours, which may rightly be flat or stay the same."""
        return self.share(self.textured, of=area) >= _PHOTOGRAPHIC

    def share(self, chosen: Mask, of: Mask | bool = True) -> float:
        """Return the share of the counted cells of an area that are chosen, or 0 if it has none."""
        area = self.counted & of
        return int(np.count_nonzero(chosen & area)) / max(1, int(np.count_nonzero(area)))


def area(rows: range, columns: range = range(COLUMNS)) -> Mask:
    mask = np.zeros(GRID, bool)
    mask[rows.start : rows.stop, columns.start : columns.stop] = True
    return mask


def grown(mask: Mask) -> Mask:
    return np.asarray(cv2.dilate(mask.astype(np.uint8), np.ones((3, 3), np.uint8)), bool)


def reduced(operation: np.ufunc, values: NDArray[np.generic]) -> NDArray[np.generic]:
    """Reduce `208 x width x ...` values to one for each cell and channel. Taking the rows first is the fast way."""
    strips = operation.reduce(values.reshape(ROWS, SIDE, -1), axis=1)
    return np.asarray(operation.reduce(strips.reshape(*GRID, -1, *values.shape[2:]), axis=2))


def means(values: NDArray[np.generic]) -> NDArray[np.float32]:
    return np.asarray(cv2.resize(values.astype(np.float32), (COLUMNS, ROWS), interpolation=cv2.INTER_AREA), np.float32)
