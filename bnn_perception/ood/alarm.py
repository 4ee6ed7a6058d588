"""From flagged frames to an alarm."""

RAISE_AFTER = 0.3
CLEAR_AFTER = 1.0


class Alarm:
    """The alarm rises on a run of mostly flagged frames, and clears on an unbroken run of unflagged ones.

    A frame's flag holds until the next stamp. The alarm rises at a flagged frame once flagged time leads unflagged time
    by `raise_after` seconds, counted from wherever the lead is longest (a CUSUM; Page, 1954). So at any frame rate it
    rises if more than half of the time is flagged. It clears after `clear_after` seconds without a flag.

    A stamp that does not advance (the first, a looping bag, a camera with no clock) leaves no time to debounce
    over, so the history is forgotten and the alarm is that frame's flag.
    """

    def __init__(self, *, raise_after: float = RAISE_AFTER, clear_after: float = CLEAR_AFTER) -> None:
        self._raise_after_ns, self._clear_after_ns = round(raise_after * 1e9), round(clear_after * 1e9)
        self._raised = self._was_flagged = False
        self._last_ns: int | None = None
        self._lead_ns = self._unflagged_ns = 0

    def update(self, stamp_ns: int, flagged: bool) -> bool:
        elapsed_ns = 0 if self._last_ns is None else stamp_ns - self._last_ns
        if elapsed_ns <= 0:
            self._raised, self._lead_ns, self._unflagged_ns = flagged, 0, 0
        elif self._was_flagged:
            # One flagged frame before a gap in the stream counts for no more than is needed to rise.
            self._lead_ns, self._unflagged_ns = self._lead_ns + min(elapsed_ns, self._raise_after_ns), 0
        else:
            self._lead_ns, self._unflagged_ns = max(self._lead_ns - elapsed_ns, 0), self._unflagged_ns + elapsed_ns
        self._last_ns, self._was_flagged = stamp_ns, flagged
        if flagged and self._lead_ns >= self._raise_after_ns:
            self._raised = True
        elif self._raised and not flagged and self._unflagged_ns >= self._clear_after_ns:
            self._raised, self._lead_ns = False, 0
        return self._raised
