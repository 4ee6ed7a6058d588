"""Images that the camera sent, and that the middleware lost before the node saw them."""

import time
from collections import deque

_WINDOW = 5.0
_FEWEST = 3
_LEAST_SHARE = 0.05


class Losses:
    def __init__(self) -> None:
        self.total = 0
        self._samples: deque[tuple[float, int, int]] = deque()
        """The time, and how many images had been lost and received by then."""

    def recent_share(self, received: int) -> float:
        """Return the share that was lost in the last seconds of calls, or 0 if that is too little to matter."""
        now = time.monotonic()
        self._samples.append((now, self.total, received))
        while self._samples[0][0] < now - _WINDOW:
            self._samples.popleft()
        _, lost_before, received_before = self._samples[0]
        lost = self.total - lost_before
        share = lost / (lost + received - received_before) if lost >= _FEWEST else 0.0
        return share if share >= _LEAST_SHARE else 0.0
