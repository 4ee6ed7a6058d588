"""Frames to a grid of the ground round the vehicle.

A network that misjudges a thing once will misjudge it again, so looks are not independent, and their log odds must not
be added. A cell holds a running mean of them instead. Obstacles are treated differently from free ground: one clear
look is enough to mark one, and only seeing it free, or seeing it elsewhere, clears it.
"""

import itertools
import math
from typing import NamedTuple

import cv2
import numpy as np
import pydantic
from numpy.typing import NDArray
from pydantic import Field

from bnn_perception.decision.camera import Camera
from bnn_perception.decision.evidence import Evidence, Map
from bnn_perception.decision.grid import BLOCKED_FROM, FREE_UP_TO, NOVEL, UNKNOWN, Grid
from bnn_perception.decision.lens import Lens
from bnn_perception.decision.poses import Mounting, Pose
from bnn_perception.decision.projection import Directions, Projection, Views
from bnn_perception.decision.things import Outline
from bnn_perception.schema import Schema

_NEAR_TRUST, _FAR_TRUST = 0.95, 0.6
"""What a perfect look counts for, beside the camera and at `max_range`."""
OUT_OF_ORDER_NS = 2 * 10**9
"""One camera may lag another by this much. A stamp further back starts a new grid."""
_MOST_CELLS_ACROSS = 1000
_MOST_CAMERAS = 32
_MOST_CREDIT = 4
"""Free looks that a cell can save up against later looks that are unsure."""
_CLEARING_LOOKS = 3
"""A blocked cell is cleared once this many looks in a row have seen it free."""
_NOVEL_HOLD = 1.0
"""Seconds after it last looked novel before a cell can be cleared, by that camera or another."""


class Look(NamedTuple):
    """This is what one frame alone says of each cell. All but the first are maps of the cells in the window."""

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


class FusionSettings(Schema):
    resolution: float = Field(0.25, ge=0.02, le=2, description="Metres across a cell.")
    max_range: float = Field(30.0, ge=2, le=100, description="Metres from the rear axle that the grid reaches.")
    min_range: float = Field(
        0.0, ge=0, le=30, description="Metres from a camera within which a bonnet hides the ground."
    )
    memory: float = Field(3.0, gt=0, le=600, description="Seconds in which free ground loses half its certainty.")
    max_age: float = Field(0.4, gt=0, le=3600, description="Seconds behind another camera from which one is dead.")
    pitch_uncertainty: float = Field(
        0.035, ge=0, le=0.2, description="Radians of slope, dive and mounting error that the picture may not show."
    )

    @pydantic.model_validator(mode="after")
    def _bounded(self) -> "FusionSettings":
        if 2 * self.max_range / self.resolution > _MOST_CELLS_ACROSS:
            raise ValueError(f"max_range and resolution give over {_MOST_CELLS_ACROSS} cells across, the limit")
        return self


class _Layers(NamedTuple):
    """Each is a map of the grid's cells."""

    chance: Map
    """Of being blocked, in per cent, or 0 if the cell is unknown."""
    looks_needed: Map
    """How many free looks it still needs in order to be cleared."""
    credit: Map
    """How many free looks it has saved up."""
    novel_for: Map
    """0, or if it is novel, 1 plus the seconds since it last looked so."""
    owner: Map
    """The number of the thing that blocked it, or 0."""


class Fusion:
    """The grid follows the vehicle by whole cells, and keeps the odometry's axes."""

    def __init__(self, settings: FusionSettings | None = None) -> None:
        self.settings = settings = settings or FusionSettings()
        self._reach = math.ceil(settings.max_range / settings.resolution)
        self._cameras: dict[tuple[Lens, bytes], Camera] = {}
        self._views = Views(settings.resolution, settings.max_range, settings.pitch_uncertainty)
        self._numbers = itertools.cycle(range(1, 2**16))
        self.reset()

    def reset(self) -> None:
        """Forget the ground, obstacles included."""
        self.stamp_ns: int | None = None
        """The stamp of the newest frame."""
        self._corner, self._pose = np.zeros(2, int), Pose(0.0, 0.0, 0.0)
        self._layers = _Layers(*np.zeros((len(_Layers._fields), 2 * self._reach, 2 * self._reach), np.float32))
        for camera in self._cameras.values():
            camera.reset()

    def add(
        self, evidence: Evidence, lens: Lens, mounting: Mounting, *, pose: Pose, stamp_ns: int, pitch: float = 0.0
    ) -> None:
        """`pose` and `pitch` are the vehicle's at the frame's stamp. The pitch is in radians, with the nose down.

        A lens and a mounting together are one camera. Raises `InputError` if it sees no ground.
        """
        camera = self._camera(lens, mounting)
        if self.stamp_ns is not None and stamp_ns < self.stamp_ns - OUT_OF_ORDER_NS:
            self.reset()
        if self.stamp_ns is None or stamp_ns >= self.stamp_ns:
            self._advance(pose, stamp_ns)
        outline = camera.take(evidence, pose, pitch, stamp_ns)
        if not camera.fault:
            ranges = {"max_range": self.settings.max_range, "pitch_uncertainty": self.settings.pitch_uncertainty}
            look = look_at(evidence, camera, outline, self._to_vehicle(pose), 2 * self._reach, **ranges)
            self._merge(look)
            self._clear_trails(look, camera)
        self._forget_what_no_camera_vouches_for()

    def drop(self, mounting: Mounting, reason: str) -> None:
        """Say that a camera has a fault. Its ground is no longer free, until its next frame is added."""
        for (_, place), camera in self._cameras.items():
            if place == _key(mounting):
                camera.fault = reason
        self._forget_what_no_camera_vouches_for()

    @property
    def faults(self) -> list[str]:
        """Say why each camera that gives no free ground does not."""
        return [fault for camera in self._cameras.values() if (fault := self._fault_of(camera))]

    @property
    def warnings(self) -> list[str]:
        """Name the mountings that are wrong, although fusion makes up for that."""
        return [camera.warning for camera in self._cameras.values() if camera.warning]

    def occupancy(self) -> Grid:
        """0 to 99 is the chance of being blocked. Weak evidence of free ground gives a value near 50."""
        cells = np.rint(self._layers.chance).astype(np.int8)
        cells[self._layers.chance == 0] = UNKNOWN
        cells[self._layers.novel_for > 0] = NOVEL
        return self._grid(cells)

    def uncertainty(self) -> Grid:
        """0 is sure either way, and 100 is no idea. `UNKNOWN` has never been seen, or has been forgotten."""
        cells = np.rint(100 - 2 * np.abs(self._layers.chance - 50)).astype(np.int8)
        cells[self._layers.chance == 0] = UNKNOWN
        cells[self._layers.novel_for > 0] = 100
        return self._grid(cells)

    def _grid(self, cells: NDArray[np.int8]) -> Grid:
        x, y = (self._corner * self.settings.resolution).tolist()
        working = self._working()
        view, range_error = (
            self._views.of(tuple(each.projection for each in working)) if self._cameras else (None, None)
        )
        things, left = (thing for camera in working for thing in camera.movers), self._pose.matrix[:2, 1]
        movers = [np.zeros((0, 5)), *(thing.courses(left) for thing in things)]
        origin, fault = Pose(x, y, 0.0), " ".join(self.faults)
        return Grid(cells, origin, self.settings.resolution, view, range_error, np.concatenate(movers), fault)

    def _camera(self, lens: Lens, mounting: Mounting) -> Camera:
        if (key := (lens, _key(mounting))) not in self._cameras:
            projection = Projection(lens, mounting, min_range=self.settings.min_range)
            self._views.require_ground(projection)
            if len(self._cameras) == _MOST_CAMERAS:
                del self._cameras[min(self._cameras, key=lambda each: self._cameras[each].stamp_ns or 0)]
            self._cameras[key] = Camera(projection, self._numbers, pitch_uncertainty=self.settings.pitch_uncertainty)
        return self._cameras[key]

    def _fault_of(self, camera: Camera) -> str:
        is_silent = camera.stamp_ns is None or (self.stamp_ns or 0) - camera.stamp_ns >= self.settings.max_age * 1e9
        bearing = math.degrees(camera.projection.heading)
        return camera.fault or (
            f"The camera that looks {bearing:.0f} degrees left has gone silent." if is_silent else ""
        )

    def _working(self) -> list[Camera]:
        return [camera for camera in self._cameras.values() if not self._fault_of(camera)]

    def _to_vehicle(self, pose: Pose) -> NDArray[np.float64]:
        """`3 x 3`: from a cell's column, row and 1 to the vehicle's frame."""
        size = self.settings.resolution
        return np.linalg.inv(pose.matrix) @ np.column_stack([np.eye(3, 2) * size, [*(self._corner + 0.5) * size, 1]])

    def _advance(self, pose: Pose, stamp_ns: int) -> None:
        corner = np.floor(np.array(pose[:2]) / self.settings.resolution).astype(int) - self._reach
        side, shifts = 2 * self._reach, (self._corner - corner).clip(-2 * self._reach, 2 * self._reach)[::-1].tolist()
        new, old = (tuple(slice(max(0, sign * n), side + min(0, sign * n)) for n in shifts) for sign in (1, -1))
        for layer in self._layers:
            kept = layer[old].copy()
            layer[:] = 0
            layer[new] = kept
        seconds = 0 if self.stamp_ns is None else (stamp_ns - self.stamp_ns) / 1e9
        chance, novel_for = self._layers.chance, self._layers.novel_for
        # Only free ground is forgotten. It goes straight from free to unknown, since it has given no cause for doubt.
        is_free = _is_free(chance)
        faded = 50 - (50 - chance[is_free]) * 0.5 ** (seconds / self.settings.memory)
        chance[is_free] = np.where(_is_free(faded), faded, 0)
        novel_for[novel_for > 0] += seconds
        self._corner, self._pose, self.stamp_ns = corner, pose, stamp_ns

    def _merge(self, look: Look) -> None:
        chance, looks_needed, credit, novel_for, owner = (layer[look.window] for layer in self._layers)
        looks_free, was_blocked = _is_free(look.chance), looks_needed > 0
        # An unsure look is paid for with the free looks before it. The surer it is of an obstacle, the more it costs.
        credit[~_is_free(chance)] = 0
        credit += np.where(looks_free, np.float32(1), -look.cost)
        np.clip(credit, 0, _MOST_CREDIT, out=credit)
        seen = (look.chance > 0) & (looks_free | (credit == 0))
        looks_blocked = seen & (look.chance >= BLOCKED_FROM)

        looks_needed[was_blocked & looks_free] -= 1
        looks_needed[looks_blocked | (was_blocked & seen & ~looks_free)] = _CLEARING_LOOKS
        averaged = seen & (chance > 0) & ~was_blocked & ~looks_blocked
        replaced = seen & ~averaged & (looks_blocked | (looks_needed == 0))
        np.copyto(chance, (chance + look.chance) / 2, where=averaged)
        np.copyto(chance, look.chance, where=replaced)
        chance[look.is_out_of_reach & _is_free(chance)] = 0

        novel_for[looks_free & (novel_for > 1 + _NOVEL_HOLD)] = 0
        novel_for[look.is_novel] = 1

        np.copyto(owner, look.owner, where=looks_blocked & (~was_blocked | (owner > 0)))
        owner[looks_needed == 0] = 0

    def _clear_trails(self, look: Look, camera: Camera) -> None:
        """A thing whose foot is in sight is no longer on the cells that it blocked, and that are out of sight now."""
        is_hidden, owner = self._layers.owner > 0, self._layers.owner.ravel()
        is_hidden[look.window] &= look.chance == 0
        hidden = np.flatnonzero(is_hidden)
        trail = hidden[np.isin(owner[hidden], [thing.number for thing in camera.tracker.in_sight])]
        for layer in self._layers:
            layer.ravel()[trail] = 0

    def _forget_what_no_camera_vouches_for(self) -> None:
        """Ground that only a dead camera could see is not free, whichever camera saw it so."""
        if len(working := self._working()) < len(self._cameras):
            chance, to_vehicle = self._layers.chance, self._to_vehicle(self._pose)
            could, can = (
                self._views.in_sight(tuple(each.projection for each in cameras), to_vehicle, len(chance))
                for cameras in (self._cameras.values(), working)
            )
            chance[could & ~can & _is_free(chance)] = 0


def _is_free(chance: Map) -> NDArray[np.bool_]:
    return (chance > 0) & (chance < FREE_UP_TO + 0.5)


def _key(mounting: Mounting) -> bytes:
    return mounting.position.tobytes() + mounting.axes.tobytes()
