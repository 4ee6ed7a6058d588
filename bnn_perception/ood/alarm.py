"""From a frame's score to a p-value, and from flagged frames to an alarm."""

import numpy as np
from numpy.typing import NDArray

RAISE_AFTER = 0.3
CLEAR_AFTER = 1.0


def p_value(score: float, calibration: NDArray[np.float32]) -> float:
    """Return the conformal p-value: (1 + calibration scores at least as high) / (n + 1)."""
    return (1 + int(np.count_nonzero(calibration >= np.float32(score)))) / (len(calibration) + 1)


class Alarm:
    """The alarm follows the flag, by stamp, once the flag has held for `raise_after` or `clear_after` seconds.

    A stamp that does not advance (the first, a looping bag, a camera with no clock) leaves no time to debounce
    over, so the history is forgotten and the alarm is that frame's flag.
    """

    def __init__(self, *, raise_after: float = RAISE_AFTER, clear_after: float = CLEAR_AFTER) -> None:
        self._delay_ns = {True: round(raise_after * 1e9), False: round(clear_after * 1e9)}
        self._raised = False
        self._last_ns: int | None = None
        self._disagreeing_since_ns: int | None = None

    def update(self, stamp_ns: int, flagged: bool) -> bool:
        if self._last_ns is None or stamp_ns <= self._last_ns:
            self._raised = flagged
        self._last_ns = stamp_ns
        if flagged != self._raised:
            if self._disagreeing_since_ns is None:
                self._disagreeing_since_ns = stamp_ns
            if stamp_ns - self._disagreeing_since_ns >= self._delay_ns[flagged]:
                self._raised = flagged
        if flagged == self._raised:
            self._disagreeing_since_ns = None
        return self._raised
