"""What the node's threads hand each other: the newest item, an image that is decoded once, and how long frames take."""

import statistics
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from bnn_perception.answers import Answer

T = TypeVar("T")


class Mailbox(Generic[T]):
    """This holds one item for `handle`, which runs on its own thread and must not raise."""

    def __init__(self, name: str, handle: Callable[[T], None], *, rest: Callable[[], float] = lambda: 0) -> None:
        """`rest` gives the least time, in seconds, from the start of one item to the start of the next."""
        self._handle = handle
        self._rest = rest
        self._changed = threading.Condition()
        self._item: T | None = None
        self._open = True
        self._thread = threading.Thread(target=self._work, name=name, daemon=True)
        self._thread.start()

    def put(self, item: T) -> bool:
        """Returns whether an older item was dropped for it."""
        with self._changed:
            dropped, self._item = self._item is not None, item
            self._changed.notify()
        return dropped

    def close(self, *, timeout: float | None = None) -> bool:
        """Wait for the item in hand, or for `timeout` seconds. Returns whether a waiting one was dropped."""
        with self._changed:
            self._open = False
            self._changed.notify()
        self._thread.join(timeout)
        return self._item is not None

    def _work(self) -> None:
        due = 0.0
        while True:
            with self._changed:
                self._changed.wait_for(lambda: not self._open, timeout=due - time.monotonic())
                self._changed.wait_for(lambda: self._item is not None or not self._open)
                if not self._open or self._item is None:
                    return
                item, self._item = self._item, None
            due = time.monotonic() + self._rest()
            self._handle(item)


class ReceivedImage:
    """It is decoded once, by whichever thread asks first."""

    def __init__(self, header: tuple[int, str], decode: Callable[[], NDArray[np.uint8]]) -> None:
        (self.stamp_ns, self.frame_id), self._decode = header, decode
        self.time = time.monotonic()
        self.answer: Callable[[], Answer] | None = None
        self._decoding = threading.Lock()
        self._rgb: NDArray[np.uint8] | None = None

    def decode(self) -> NDArray[np.uint8]:
        with self._decoding:
            if self._rgb is None:
                self._rgb = self._decode()
            return self._rgb

    def decode_ahead(self) -> None:
        with suppress(Exception):  # `decode` raises it again in the frame's turn, where it is reported.
            self.decode()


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
