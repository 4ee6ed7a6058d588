"""What one frame alone says about each cell of the grid."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from bnn_perception.decision.camera import Camera
from bnn_perception.decision.evidence import Evidence, Map
from bnn_perception.decision.grid import BLOCKED_FROM
from bnn_perception.decision.outline import Outline
from bnn_perception.decision.projection import Directions, Projection

_NEAR_TRUST, _FAR_TRUST = 0.95, 0.6
"""What a perfect look counts for, beside the camera and at `max_range`."""


class Look(NamedTuple):
    """All but the first are maps of the cells in the window."""

    window: tuple[slice, slice]
    """The rows and columns round the camera's view."""
    chance: Map
    """Of being blocked, in per cent, or 0 out of sight."""
    cost: Map
    """How many earlier free looks it outweighs, if it is not free: half the odds of an obstacle, and at least 1."""
    is_novel: NDArray[np.bool_]
    is_out_of_reach: NDArray[np.bool_]
    """Whether something that is drawn beyond the grid may really stand before the cell."""
    owner: Map
    """The number of the thing in the cell's direction, or 0."""


def look_at(
    evidence: Evidence,
    camera: Camera,
    outline: Outline,
    to_vehicle: NDArray[np.float64],
    side: int,
    *,
    max_range: float,
    pitch_uncertainty: float,
) -> Look:
    """`to_vehicle` is `3 x 3`, from a column, a row and 1 of a square of cells to the vehicle's frame."""
    projection, to_cells = camera.projection, np.linalg.inv(to_vehicle)[:2].astype(np.float64)
    first, last = _window(projection, to_cells, side, max_range)
    columns, rows = (np.arange(start, end, dtype=np.float32) for start, end in zip(first, last, strict=True))
    x, y = (a * columns + b * rows[:, None] + c for a, b, c in to_vehicle[:2].tolist())
    directions, distance = projection.directions(x, y, camera.tilt), np.sqrt(x**2 + y**2) / max_range
    places = projection.places(directions)
    seen = places.seen & (distance <= 1)
    maps = [np.asarray(each, np.float32) for each in (evidence.drivable, evidence.trust, evidence.strangeness)]
    drivable, trust, strangeness = map(places.sample, maps)
    # A streak of a pixel or two, such as a pole's shadow or a misread lane marking, is no sure obstacle.
    broad = np.asarray(cv2.blur(maps[0], (3, 3)), np.float32)
    chance, is_novel = seen * _chance_blocked(drivable, trust, distance), seen & (strangeness >= 1)

    # A thin thing can fall between the centres of cells, so every pixel of an obstacle also marks its own cell.
    pixels, (on_road, trusted, strange) = projection.of_pixels(*maps[0].shape), (each.ravel() for each in maps)
    marked = np.flatnonzero(((on_road < 0.5) | (strange >= 1)) & (pixels.depression > -camera.tilt))
    ground = np.stack(projection.ground(Directions(*(each[marked] for each in pixels)), camera.tilt))
    away = np.hypot(*ground) / max_range
    column, row = np.rint(to_cells[:, :2] @ ground + to_cells[:, 2:]).astype(int) - first[:, None]
    inside = (away <= 1) & (np.minimum(row, column) >= 0) & (row < len(rows)) & (column < len(columns))
    marked, cells = marked[inside], (row * len(columns) + column)[inside]
    np.maximum.at(chance.ravel(), cells, _chance_blocked(on_road[marked], trusted[marked], away[inside]))
    np.minimum.at((doubt := places.sample(broad)).ravel(), cells, broad.ravel()[marked])
    is_novel.ravel()[cells[strange[marked] >= 1]] = True
    cost = (chance > 0) * np.maximum(1, (1 - doubt) / (0.001 + 2 * doubt))

    feet = Directions(projection.bearings, outline.feet)
    is_beyond = outline.is_known & (np.hypot(*projection.ground(feet, camera.tilt)) > max_range)
    # Depressions grow towards the vehicle, so the near end of a foot's range has the greater one.
    reach = np.where(is_beyond, outline.feet + pitch_uncertainty * np.cos(projection.bearings), -np.pi)
    owners = np.zeros(len(reach), np.float32)
    for thing in reversed(camera.tracker.in_sight):
        assert thing.sighting
        owners[np.abs(projection.bearings - thing.sighting.bearing) < 2 * thing.sighting.half_width] = thing.number
    bearings = (projection.column(directions.bearing) + 0.5).astype(np.intp)
    is_out_of_reach = seen & (directions.depression < reach.take(bearings, mode="clip"))
    window = slice(first[1], last[1]), slice(first[0], last[0])
    return Look(window, chance, cost, is_novel, is_out_of_reach, owners.take(bearings, mode="clip"))


def _window(projection: Projection, to_cells: NDArray[np.float64], side: int, max_range: float) -> NDArray[np.int64]:
    """Give the first column and row of a box round all that the camera can see, and then those just past it."""
    azimuths = projection.heading + np.append(projection.bearings, 0)
    ranges = np.append(np.full(len(projection.bearings), max_range + np.hypot(projection.x, projection.y)), 0)
    cells = to_cells[:, :2] @ [projection.x + ranges * np.cos(azimuths), projection.y + ranges * np.sin(azimuths)]
    low, high = (each + to_cells[:, 2] for each in (cells.min(axis=1), cells.max(axis=1)))
    return np.array([(low - 1).clip(0, side - 1), (high + 2).clip(1, side)], np.int64)


def _chance_blocked(drivable: Map, trust: Map, distance: Map) -> Map:
    """The result is in per cent. Distrust draws free ground towards 50, but an obstacle stays blocked."""
    lean = (_NEAR_TRUST + (_FAR_TRUST - _NEAR_TRUST) * distance**2) * (1 - 2 * drivable)
    return np.where(lean > 0, np.maximum(50 + 50 * lean, BLOCKED_FROM), 50 + 50 * lean * trust).astype(np.float32)
