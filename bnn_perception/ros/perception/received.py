"""A camera's message, from reaching the node until it is decoded."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from bnn_perception.answers import Answer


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
