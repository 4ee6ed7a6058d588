"""Ground truth that a bag holds beside its camera, in messages of ROS's standard, stamped types."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from bnn_perception.errors import FrameError, InputError
from bnn_perception.sources.bag import Bag, deserialize
from bnn_perception.sources.source import stamp_ns


def nearest_messages(bag: Bag, topic: str, stamps_ns: Sequence[int], *, tolerance: float) -> list[Any]:
    """For each stamp, the message on `topic` that is stamped nearest to it, or `None` beyond `tolerance` seconds."""
    try:
        messages = [deserialize(record) for record in bag.records({topic})]
        own = np.array([stamp_ns(message.header) for message in messages])
    except (FrameError, AttributeError) as error:
        raise InputError(f"{topic} in {bag.path} is damaged, or not of a standard ROS type with a header.") from error
    if not messages:
        raise InputError(f"{bag.path} has no messages on {topic}. `bnn info` lists its topics.")
    if len(set(stamps_ns)) < len(stamps_ns):
        raise InputError(f"The frames of {bag.path} repeat a stamp, so {topic} cannot be matched to them.")
    order = own.argsort()
    wanted = np.array(stamps_ns, np.int64)
    either_side = order[(np.searchsorted(own[order], wanted) + np.array([[-1], [0]])).clip(0, len(own) - 1)]
    nearest = either_side[np.abs(own[either_side] - wanted).argmin(axis=0), np.arange(len(wanted))]
    return [
        messages[i] if abs(own[i] - stamp) <= tolerance * 1e9 else None
        for i, stamp in zip(nearest, wanted, strict=True)
    ]


def field_value(message: Any, field: str) -> float:
    """The number at a dotted path, such as `twist.angular.z` or `position.0`."""
    value = message
    try:
        for part in field.split("."):
            value = value[int(part)] if part.isdecimal() else getattr(value, part)
    except (AttributeError, IndexError, TypeError):
        value = None
    if not isinstance(value, Real):
        raise InputError(f"{message.__msgtype__} has no number at {field!r}. Correct `field`.")
    return float(value)
