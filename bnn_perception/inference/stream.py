"""One camera's frames in order: the state that the node and the replay both keep between them."""

import enum
import time
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bnn_perception.errors import FrameError
from bnn_perception.inference.perception import Perception
from bnn_perception.inference.prediction import Prediction
from bnn_perception.uncertainty.alarm import Alarm

_BLANK_RANGE = 4
_FROZEN_REPEATS = 4


class State(enum.IntEnum):
    """The constants of `bnn_msgs/Status`."""

    OK = 0
    BLANK = 1
    FROZEN = 2
    REJECTED = 3
    FAILED = 4
    NO_INPUT = 5
    STALLED = 6
    NO_MODEL = 7

    @property
    def answers_a_frame(self) -> bool:
        return self <= State.FAILED

    @classmethod
    def of(cls, error: Exception) -> "State":
        """The state of a frame that raised `error`."""
        return cls.REJECTED if isinstance(error, FrameError) else cls.FAILED


@dataclass(frozen=True)
class Result:
    stamp_ns: int
    frame_id: str
    rgb: NDArray[np.uint8]
    prediction: Prediction
    alarm: bool
    state: State
    samples: int
    inference_time: float
    """Seconds."""
    change: str = ""
    """How the camera's clock or mode broke with the frame before, if it did."""


class Stream:
    def __init__(self, perception: Perception, *, alarm: Alarm | None = None, resample: bool = False) -> None:
        self.perception = perception
        self._alarm = alarm or Alarm()
        self._resample = resample
        self._seed = perception.seed
        self._previous: NDArray[np.uint8] = np.zeros(0, np.uint8)
        self._repeats = 0
        self._last: tuple[int, tuple[int, ...]] | None = None

    def process(self, rgb: NDArray[np.uint8], *, stamp_ns: int, frame_id: str) -> Result:
        start = time.perf_counter()
        if self._resample:
            # By stamp, not by count, so that a replay draws the same networks although the vehicle dropped frames.
            self.perception.reseed(self._seed + abs(stamp_ns))
        prediction = self.perception(rgb)
        elapsed = time.perf_counter() - start
        alarm = self._alarm.update(stamp_ns, prediction.ood.flagged)
        state, change = self._state(rgb), self._change(stamp_ns, rgb.shape[:2])
        return Result(stamp_ns, frame_id, rgb, prediction, alarm, state, self.perception.samples, elapsed, change)

    def _change(self, stamp_ns: int, size: tuple[int, ...]) -> str:
        (last_ns, last_size), self._last = self._last or (stamp_ns - 1, size), (stamp_ns, size)
        changes = []
        if size != last_size:
            changes.append(f"The size changed from {last_size[1]}x{last_size[0]} to {size[1]}x{size[0]}.")
        if stamp_ns < last_ns:
            changes.append(f"The stamp went back by {(last_ns - stamp_ns) / 1e9:.3g} s.")
        if stamp_ns == last_ns:
            changes.append("The stamp has not advanced.")
        return " ".join(changes)

    def _state(self, rgb: NDArray[np.uint8]) -> State:
        rows = _some_rows(rgb).copy()
        self._repeats = self._repeats + 1 if np.array_equal(rows, self._previous) else 0
        self._previous = rows
        if is_blank(rgb):
            return State.BLANK
        return State.FROZEN if self._repeats >= _FROZEN_REPEATS else State.OK


def is_blank(rgb: NDArray[np.uint8]) -> bool:
    rows = _some_rows(rgb)
    # One column settles nearly every frame, in a hundredth of the time.
    return all(np.ptp(part[..., channel]) <= _BLANK_RANGE for part in (rows[:, 0], rows) for channel in range(3))


def _some_rows(rgb: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return rgb[:: max(1, len(rgb) // 64)]
