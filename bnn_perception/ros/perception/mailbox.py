"""A worker thread that always takes up the newest item."""

import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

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
