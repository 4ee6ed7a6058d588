"""A camera's message, from reaching the node until it is decoded."""

import threading
import time
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bnn_perception.sources.images import decode_message


class ReceivedImage:
    """It is decoded once, by whichever thread asks first."""

    def __init__(self, message: Any) -> None:
        self.message = message
        self.time = time.monotonic()
        self._decoding = threading.Lock()
        self._rgb: NDArray[np.uint8] | None = None

    def decode(self) -> NDArray[np.uint8]:
        with self._decoding:
            if self._rgb is None:
                self._rgb = decode_message(self.message)
            return self._rgb

    def decode_ahead(self) -> None:
        with suppress(Exception):  # `decode` raises it again in the frame's turn, where it is reported.
            self.decode()
