"""Noticing that their node repeats one answer while the picture changes."""

import cv2
import numpy as np
from numpy.typing import NDArray

from bnn_perception.answers import Answer

_SECONDS, _FRAMES = 0.5, 3
_CHANGE, _CHANGED_SHARE = 12, 0.05
"""A picture has changed if this share of its thumbnail has, by so many grey levels."""


class StuckDetector:
    """A list of no boxes, and a mask of one class, may rightly repeat. The second opinion judges those."""

    def __init__(self, *, seconds: float = _SECONDS, frames: int = _FRAMES) -> None:
        self._seconds, self._frames = seconds, frames
        self._answer: Answer | None = None
        self._picture = np.zeros(0, np.int16)
        self._since_ns = self._count = 0

    def update(self, stamp_ns: int, rgb: NDArray[np.uint8], answer: Answer) -> bool:
        step = max(1, len(rgb) // 96)
        picture = cv2.resize(rgb[::step, ::step], (32, 24), interpolation=cv2.INTER_AREA).astype(np.int16)
        if stamp_ns < self._since_ns or not _same(answer, self._answer):
            self._answer, self._picture, self._since_ns, self._count = answer, picture, stamp_ns, 1
            return False
        self._count += 1
        is_long = stamp_ns - self._since_ns >= self._seconds * 1e9 and self._count >= self._frames
        has_changed = (np.abs(picture - self._picture).max(axis=2) > _CHANGE).mean() > _CHANGED_SHARE
        return bool(is_long and has_changed and not _is_empty(answer))


def _same(one: Answer, other: Answer | None) -> bool:
    if isinstance(one, np.ndarray) or isinstance(other, np.ndarray):
        return isinstance(one, np.ndarray) and isinstance(other, np.ndarray) and np.array_equal(one, other)
    return one == other


def _is_empty(answer: Answer) -> bool:
    if isinstance(answer, np.ndarray):
        return bool((answer == answer[:1, :1]).all())
    return isinstance(answer, list | tuple) and not answer
