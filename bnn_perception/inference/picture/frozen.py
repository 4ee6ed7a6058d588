"""Pictures of which all, or a large part, is old.

A working sensor never gives the same noise twice, so a cell that equals an earlier one bit for bit is a copy. A video
encoder also copies cells at a standstill, but it goes on touching up others, faintly and in no fixed place.
"""

import itertools
from collections import deque

import cv2
import numpy as np
from numpy.typing import NDArray

from bnn_perception.inference.picture.cells import COLUMNS, GRID, ROWS, SIDE, Cells, Mask, area, grown, reduced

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
