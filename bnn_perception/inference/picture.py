"""Faults of the camera that show in its pixels: a picture that is blank or frozen, wholly or in part."""

import functools
import itertools
from collections import deque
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


FLAT_COLOUR = "The picture is one flat colour."
_FLAT_RANGE = 4
_BLACK = 32
"""The brightest level of a covered sensor, with its noise."""
_LIT = 40
_SAME_LEVEL = 1.5
_LARGE = 0.3
_LARGE_BAND = 0.4
_AHEAD = area(range(7, 10), range(4, 12))
"""Where the ground ahead is. The sky, a bonnet and black borders all leave most of it clear."""
_SKY = area(range(5))
_EDGE_WIDTH = 8
"""Samples over which JPEG smears a sharp edge."""


def is_flat(rgb: NDArray[np.uint8]) -> bool:
    rows = rgb[:: max(1, len(rgb) // 64)]
    # One column settles nearly every frame, in a hundredth of the time.
    return all(np.ptp(part[..., channel]) <= _FLAT_RANGE for part in (rows[:, 0], rows) for channel in range(3))


def blank_part(cells: Cells) -> str:
    """Say how much of the picture is covered or missing, if a large part is."""
    highest, lowest = (reduced(bound, cells.samples).astype(np.uint8) for bound in (np.maximum, np.minimum))
    black = highest.max(axis=2) <= _BLACK
    flat = ((highest - lowest).max(axis=2) <= _FLAT_RANGE) & ~black
    if share := _blank_share(cells, black, is_black=True):
        found = f"{share:.0%} of the picture is black."
    elif share := _blank_share(cells, flat, is_black=False):
        found = f"{share:.0%} of the picture is one flat colour."
    else:
        return ""
    return f"{found} Check the lens and the driver, or set ignore_mask if it is always so."


def _blank_share(cells: Cells, plain: Mask, *, is_black: bool) -> float:
    """Return the size of a region of one colour among the `plain` cells, or 0 if a scene could look like that."""
    if cells.share(plain) < _LARGE:
        return 0.0
    colours = means(cells.samples)
    colour = _commonest(colours[plain & cells.counted])
    region = plain & (np.abs(colours - colour).max(axis=2) <= _SAME_LEVEL)
    if (share := cells.share(region)) < _LARGE:
        return 0.0
    hides_the_ground = cells.share(region, of=_AHEAD) >= 1 / 3
    if not is_black:  # A sky can be white or grey down to a straight horizon.
        is_blank = hides_the_ground and cells.is_photographic(~plain) and _is_cut_off(cells, region, colour)
    elif hides_the_ground:  # A cover has any shape, but unlike the night it leaves the rest well lit.
        is_lit = cells.share(colours.max(axis=2) >= _LIT, of=~grown(region)) >= 0.65
        is_blank = is_lit or _is_cut_off(cells, region, colour)
    else:
        is_blank = cells.share(region, of=_SKY) > 0.9 and _is_cut_off(cells, region, colour)
    return share if is_blank else 0.0


def _commonest(colours: NDArray[np.float32]) -> NDArray[np.float32]:
    alike = np.all([np.abs(each[:, None] - each) <= _SAME_LEVEL for each in colours.T], axis=0)
    return np.asarray(np.median(colours[alike[alike.sum(axis=1).argmax()]], axis=0), np.float32)


def _is_cut_off(cells: Cells, region: Mask, colour: NDArray[np.floating]) -> bool:
    """Tell whether the region ends along a row or a column, as when a transfer breaks off."""
    # Compression smears colour further than brightness, but that leaves one channel nearly as it was.
    distance = np.minimum.reduce([np.abs(cells.samples[:, :, channel] - colour[channel]) for channel in range(3)])
    noise = float(np.median(reduced(np.maximum, distance).astype(np.float32)[region])) + _SAME_LEVEL
    return _has_sharp_band(distance / noise) or _has_sharp_band(distance.T / noise)


def _has_sharp_band(distance: NDArray[np.floating]) -> bool:
    """Tell whether many neighbouring rows are within 1 of the colour, and the row beyond them is clearly not."""
    is_empty, is_clear = (distance <= 1).mean(axis=1) >= 0.9, (distance > 2).mean(axis=1) >= 0.3
    for start, stop in np.flatnonzero(np.diff(is_empty, prepend=False, append=False)).reshape(-1, 2):
        beyond = is_clear[max(0, start - _EDGE_WIDTH) : stop + _EDGE_WIDTH]
        if stop - start >= _LARGE_BAND * len(distance) and beyond.any():
            return True
    return False


_REPEATS = 4
_MOST_BUFFERS = 64
_MEMORY_NS = 10 * 10**9
_REWIND_NS = 10**9
"""A stamp that goes back further is a recording that starts again. Old buffers may come with their old stamps."""
_MIDDLE = area(range(4, 9))
_TEXT_CONTRAST = 48
_MOST_TEXT = 0.25
_LEAST_PART = 0.18
_WEIGHTS = np.random.default_rng(0).integers(0, 2**63, (ROWS * SIDE, COLUMNS * SIDE * 3 // 4), np.uint64)
"""A cell's hash is the sum of its 32-bit words, each times one of these."""
_RECTANGLES = np.array(
    [
        (top, bottom, left, right)
        # Each reaches the middle, since a rendered sky or a bonnet may rightly stay the same.
        for top, bottom in itertools.product(range(10), range(6, ROWS + 1))
        for left, right in itertools.combinations(range(COLUMNS + 1), 2)
        if (bottom - top) * (right - left) >= _LEAST_PART * ROWS * COLUMNS
    ]
).T


class FreezeDetector:
    """This takes one camera's pictures in order."""

    def __init__(self) -> None:
        self._hashes: deque[tuple[int, NDArray[np.generic]]] = deque(maxlen=_MOST_BUFFERS)
        self._fresh: deque[Mask] = deque(maxlen=_REPEATS)
        """The cells that were new, in each of the last pictures that had any."""
        self._previous: Cells | None = None
        self._was_fresh = np.zeros(GRID, bool)
        self._repeats = 0
        self._text = np.zeros(GRID, bool)
        """Where the picture has changed sharply, or twice running, since the rest of it stopped."""

    def update(self, stamp_ns: int, cells: Cells) -> str:
        """Say how the picture is frozen, if it is."""
        fresh = self._fresh_cells(stamp_ns, cells)
        change = cv2.absdiff(cells.samples, (self._previous or cells).samples)
        self._previous, contrast = cells, reduced(np.maximum, change.reshape(len(change), -1)).astype(np.uint8)
        if fresh.any():
            self._fresh.append(fresh)
        self._text |= fresh & ((contrast >= _TEXT_CONTRAST) | self._was_fresh) & ~_MIDDLE
        self._was_fresh = fresh
        if not fresh.any() or self._is_only_text(cells, fresh):
            self._repeats += 1
        else:
            self._repeats, self._text = 0, np.zeros(GRID, bool)
        if self._repeats >= _REPEATS:
            if contrast[_MIDDLE].any():
                return "The camera repeats a few old pictures."
            return f"The picture has stopped changing{', but for a clock or a caption' if self._text.any() else ''}."
        if share := self._frozen_share(cells):
            return f"{share:.0%} of the picture has stopped changing. Set ignore_mask if that part is the vehicle."
        return ""

    def _fresh_cells(self, stamp_ns: int, cells: Cells) -> Mask:
        """Say which cells are in none of the recent pictures."""
        if self._hashes and stamp_ns < self._hashes[-1][0] - _REWIND_NS:
            self._hashes.clear()
        while len(self._hashes) > 1 and self._hashes[0][0] < stamp_ns - _MEMORY_NS:
            self._hashes.popleft()
        hashes = reduced(np.add, cells.samples.reshape(len(_WEIGHTS), -1).view(np.uint32) * _WEIGHTS)
        earlier = np.array([each for _, each in self._hashes], np.uint64).reshape(-1, *GRID)
        self._hashes.append((stamp_ns, hashes))
        return np.asarray((earlier != hashes).all(axis=0) & cells.counted)

    def _is_only_text(self, cells: Cells, fresh: Mask) -> bool:
        """Tell whether all that is new is small, and near the top or the bottom, where no pedestrian fits."""
        is_elsewhere = (fresh & ~grown(self._text)).any()
        return not is_elsewhere and cells.share(self._text) <= _MOST_TEXT and cells.is_photographic(~fresh)

    def _frozen_share(self, cells: Cells) -> float:
        """Return the size of a rectangle that stays the same while all around it changes in every picture, or 0."""
        if len(self._fresh) < _REPEATS:
            return 0.0
        changed, busy = np.any(list(self._fresh), axis=0), np.all(list(self._fresh), axis=0)
        if cells.share(~changed) < _LEAST_PART:
            return 0.0
        top, bottom, left, right = _RECTANGLES
        detail = np.where(_sums(changed) == 0, _sums(cells.textured & cells.counted), 0)
        best = int(detail.argmax())
        part = area(range(top[best], bottom[best]), range(left[best], right[best]))
        has_detail = detail[best] >= _LEAST_PART / 3 * ROWS * COLUMNS
        rest = ~grown(part) & cells.textured  # The part's edge may run through the cells next to it.
        around = grown(grown(part)) & rest
        if has_detail and min(cells.share(busy, of=around), cells.share(busy, of=rest & changed)) >= 0.9:
            return cells.share(part)
        return 0.0


def _sums(mask: Mask) -> NDArray[np.int32]:
    """Count the chosen cells in each of the rectangles."""
    table, (top, bottom, left, right) = cv2.integral(mask.astype(np.uint8)), _RECTANGLES
    return np.asarray(table[bottom, right] - table[top, right] - table[bottom, left] + table[top, left], np.int32)
