"""A number over time, such as the steering angle, looked up by a frame's stamp."""

import math
from array import array
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from bnn_perception.errors import FrameError, InputError
from bnn_perception.sources.answers import answer_stamp, field_value
from bnn_perception.sources.bag import Bag
from bnn_perception.sources.source import Frame

_TENTH = 10**8
_HARMLESS_REPEATS = 2


class Signal:
    """It is known on the clock of the stamps, on that of the recorder, or on both."""

    def __init__(self, values: Sequence[float], stamps_ns: Sequence[int] | None, times_ns: Sequence[int]) -> None:
        self._by_stamp = None if stamps_ns is None else _in_order(stamps_ns, values)
        self._by_time = _in_order(times_ns, values)

    def at(self, frame: Frame, *, tolerance: float, delay: float = 0.0, is_stamp_sound: bool = True) -> float | None:
        """Return the value nearest to `delay` seconds after the frame, if it is finite and within `tolerance`."""
        by_stamp = self._by_stamp if is_stamp_sound else None
        times, values = by_stamp or self._by_time
        wanted = (frame.stamp_ns if by_stamp else frame.time_ns) + round(delay * 1e9)
        if abs(wanted) >= 2**62:
            return None
        first = max(0, int(np.searchsorted(times, wanted)) - 1)
        gaps = np.abs(times[first : first + 2] - wanted)
        value = float(values[first + gaps.argmin()])
        return value if gaps.min() <= round(tolerance * 1e9) and math.isfinite(value) else None


def _in_order(times_ns: Sequence[int], values: Sequence[float]) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    order = np.argsort(times_ns, kind="stable")
    return np.asarray(times_ns, np.int64)[order], np.asarray(values, float)[order]


def unsound_stamps(stamped: Iterable[tuple[int, int]]) -> Counter[int]:
    """Count the stamps that cannot tell when a message was made: zero, repeated, or cut to whole seconds.

    Each pair is a stamp and the time of its recording.
    """
    counts, lags = Counter[int](), set()
    for stamp, time in stamped:
        counts[stamp] += 1
        lags.add((time - stamp) // _TENTH)
    if len(lags) > 2 and all(stamp % 10**9 == 0 for stamp in counts):
        return counts
    return Counter({stamp: count for stamp, count in counts.items() if count > 1 or not stamp})


def read_signal(bag: Bag, topic: str, field: str) -> Signal:
    """`field` is a dotted path, such as `twist.angular.z` or `position.0`.

    Messages are timed by `header.stamp` or `stamp`. If they have neither, or their stamps are stuck or coarse, they are
    timed by when they were recorded.
    """
    stamps, times, values = array("q"), array("q"), array("d")
    for record in bag.records({topic.lstrip("/"), "/" + topic.lstrip("/")}):
        try:
            message = bag.message(record)
        except FrameError as error:
            raise InputError(f"{topic} in {bag.path} is damaged, or does not fit its definition. {error}") from error
        stamps.append(answer_stamp(message))
        times.append(record.time_ns)
        values.append(field_value(message, field))
    if not values:
        raise InputError(f"{bag.path} has no messages on {topic}. `bnn info` lists its topics.")
    unsound = unsound_stamps(zip(stamps, times, strict=True))
    if 2 * unsound.total() < len(stamps) and max(unsound.values(), default=0) <= _HARMLESS_REPEATS:
        return Signal(values, stamps, times)
    if any(stamps):
        bag.warn(
            f"The stamps of {topic} in {bag.path} repeat or are coarse, so it is matched by the time of recording."
        )
    return Signal(values, None, times)


def front_wheels(angle: float, origin: object, remedy: str) -> float:
    """Refuses what can only be another unit."""
    if not abs(angle) < math.pi / 2:
        raise InputError(f"The log of {origin} turns the front wheels by {angle:.3g} rad. {remedy}")
    return angle
