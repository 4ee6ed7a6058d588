"""A number over time, such as the steering angle, looked up by a frame's stamp."""

import math
from array import array
from collections.abc import Sequence
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from bnn_perception.datasets.definitions import types_for
from bnn_perception.errors import FrameError, InputError
from bnn_perception.sources.bag import Bag, deserialize
from bnn_perception.sources.source import Frame


class Signal:
    def __init__(self, times_ns: Sequence[int], values: Sequence[float], *, stamped: bool = True) -> None:
        """The times are on the clock of the frames' stamps or, if not `stamped`, of the recorder."""
        order = np.argsort(times_ns, kind="stable")
        self._times, self._values = np.asarray(times_ns, np.int64)[order], np.asarray(values, float)[order]
        self._stamped = stamped

    def at(self, frame: Frame, *, tolerance: float, delay: float = 0.0) -> float | None:
        """Return the value nearest to `delay` seconds after the frame, if it is finite and within `tolerance`."""
        wanted = (frame.stamp_ns if self._stamped else frame.time_ns) + round(delay * 1e9)
        first = max(0, int(np.searchsorted(self._times, wanted)) - 1)
        gaps = np.abs(self._times[first : first + 2] - wanted)
        value = float(self._values[first + gaps.argmin()])
        return value if gaps.min() <= round(tolerance * 1e9) and math.isfinite(value) else None


def read_signal(bag: Bag, topic: str, field: str, *, msg_path: Sequence[Path] = ()) -> Signal:
    """`field` is a dotted path, such as `twist.angular.z` or `position.0`.

    Messages are timed by `header.stamp` or `stamp`. If they have neither, or their stamps mostly repeat, they are
    timed by when they were recorded.
    """
    stamps, times, values, types = array("q"), array("q"), array("d"), None
    for record in bag.records({topic.lstrip("/"), "/" + topic.lstrip("/")}):
        types = types or types_for(record.channel, bag, msg_path)
        try:
            message = deserialize(record, types)
        except FrameError as error:
            raise InputError(f"{topic} in {bag.path} is damaged, or does not fit its definition. {error}") from error
        stamp = getattr(getattr(message, "header", message), "stamp", None)
        stamps.append(getattr(stamp, "sec", 0) * 10**9 + getattr(stamp, "nanosec", 0))
        times.append(record.time_ns)
        values.append(_field_value(message, field))
    if not values:
        raise InputError(f"{bag.path} has no messages on {topic}. `bnn info` lists its topics.")
    if any(stamps) and 2 * len(np.unique(stamps)) > len(stamps):
        return Signal(stamps, values)
    if any(stamps):
        bag.warnings.append(f"The stamps of {topic} in {bag.path} repeat, so it is matched by the time of recording.")
    return Signal(times, values, stamped=False)


def front_wheels(angle: float, origin: object, remedy: str) -> float:
    """Refuses what can only be another unit."""
    if not abs(angle) < math.pi / 2:
        raise InputError(f"The log of {origin} turns the front wheels by {angle:.3g} rad. {remedy}")
    return angle


def _field_value(message: Any, field: str) -> float:
    value = message
    try:
        for part in field.replace("[", ".").replace("]", "").split("."):
            value = value[int(part)] if part.isdecimal() else getattr(value, part)
    except (AttributeError, IndexError, TypeError):
        value = None
    if not isinstance(value, Real):
        fields = ", ".join(name for name in vars(message) if name.islower() and not name.startswith("_"))
        raise InputError(f"{message.__msgtype__} has no number at {field!r}. Correct `field`; it has {fields}.")
    return float(value)
