"""How long frames take, and so when the one in hand is nearly done or overdue."""

import statistics
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

_REMEMBERED = 5
_OVERDUE = 10
"""Times the usual, so that a model that is merely slow is not taken for one that hangs."""


class InferenceTimer:
    """One thread times its work, and any may ask about it. All times are in seconds."""

    def __init__(self) -> None:
        self.usual = 0.0
        self._recent: deque[float] = deque(maxlen=_REMEMBERED)
        self._since: float | None = None

    @contextmanager
    def timing(self) -> Iterator[None]:
        """Work that raises says nothing of the pace."""
        self._since = start = time.monotonic()
        try:
            yield
        finally:
            self._since = None
        self._recent.append(time.monotonic() - start)
        self.usual = statistics.median_low(self._recent)

    def busy_for(self) -> float:
        """Zero between frames."""
        since = self._since
        return 0.0 if since is None else time.monotonic() - since

    def ends_within(self, seconds: float) -> bool:
        """Tell whether there is a frame in hand that should be done so soon."""
        busy = self.busy_for()
        return busy > 0 and self.usual - busy < seconds

    def limit(self, timeout: float) -> float:
        return max(timeout, _OVERDUE * self.usual)
