"""Publishing recorded frames as a camera would."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol, TypeVar

from rclpy.duration import Duration
from rclpy.node import Node

from bnn_perception.messages import standard
from bnn_perception.render.jpeg import to_jpeg
from bnn_perception.ros.common.context import require_ros
from bnn_perception.ros.common.convert import message_class, to_message
from bnn_perception.sources import Frame
from bnn_perception.sources.images import is_compressed
from bnn_perception.sources.source import CAMERA_INFO, COMPRESSED_IMAGE, IMAGE, camera_info_topic

_CLOCK = "rosgraph_msgs/msg/Clock"
_DEPTH, _REPEATER_DEPTH = 5, 100
_MOST_CATCHING_UP = 0.05
"""Seconds. Odometry that is due while an image is being decoded must not slow the whole recording down."""


class Player:
    """Like a driver with image_transport, it offers `image`, `image/compressed` and the sibling `camera_info`.

    A recorded message goes out untouched on the topic of its own kind. The other kind is made only if subscribed.
    """

    def __init__(self, node: Node, image: str = "image", *, clock: bool = False) -> None:
        self.topic = str(node.resolve_topic_name(image)).removesuffix("/compressed")
        topics = {IMAGE: self.topic, COMPRESSED_IMAGE: f"{self.topic}/compressed"}
        topics |= {CAMERA_INFO: camera_info_topic(self.topic)} | ({_CLOCK: "/clock"} if clock else {})
        self._publishers = {kind: node.create_publisher(message_class(kind), topics[kind], _DEPTH) for kind in topics}

    def has_viewer(self) -> bool:
        return any(self._publishers[kind].get_subscription_count() for kind in (IMAGE, COMPRESSED_IMAGE))

    def publish(self, frame: Frame) -> None:
        """Raises `FrameError` if the frame had to be decoded and could not be."""
        header = standard.header(frame.stamp_ns, frame.frame_id)
        self.publish_clock(frame.time_ns)
        if frame.camera_info is not None:
            self._send(CAMERA_INFO, standard.camera_info(header, frame.camera_info))
        own_kind = None if frame.message is None else COMPRESSED_IMAGE if is_compressed(frame.message) else IMAGE
        if own_kind:
            self._send(own_kind, standard.recorded_image(header, frame.message))
        if own_kind != IMAGE and self._publishers[IMAGE].get_subscription_count():
            self._send(IMAGE, standard.image(header, frame.decode()))
        if own_kind != COMPRESSED_IMAGE and self._publishers[COMPRESSED_IMAGE].get_subscription_count():
            self._send(COMPRESSED_IMAGE, standard.jpeg(header, to_jpeg(frame.decode(), quality=95)))

    def publish_clock(self, time_ns: int) -> None:
        if _CLOCK in self._publishers:
            self._send(_CLOCK, {"clock": standard.time(time_ns)})

    def flush(self) -> None:
        """Give reliable subscribers a moment to get the last frame before the publishers go."""
        for publisher in self._publishers.values():
            publisher.wait_for_all_acked(Duration(seconds=2))

    def _send(self, kind: str, fields: standard.Fields) -> None:
        self._publishers[kind].publish(to_message(kind, fields))


class Repeater:
    """This publishes the recorded messages of one topic, of any type that is installed."""

    def __init__(self, node: Node, topic: str, kind: str) -> None:
        require_ros(kind.split("/")[0])
        self.publisher, self._kind = node.create_publisher(message_class(kind), topic, _REPEATER_DEPTH), kind
        self.count = 0

    def publish(self, message: Any) -> None:
        self.publisher.publish(to_message(self._kind, standard.recorded(message)))
        self.count += 1


class _Timed(Protocol):
    @property
    def time_ns(self) -> int: ...


_T = TypeVar("_T", bound=_Timed)


def paced(items: Iterable[_T], speed: float, wait: Callable[[float], None] = time.sleep) -> Iterator[_T]:
    """Yield each item when it is due, at `speed` times the recording's pace. `wait` is given the seconds to pass."""
    due, previous_ns = None, 0
    for item in items:
        now = time.monotonic()
        due = now if due is None else due + max(0, item.time_ns - previous_ns) / 1e9 / speed
        if now - due > _MOST_CATCHING_UP:  # After a hold-up, carry on from now rather than send a burst.
            due = now
        previous_ns = item.time_ns
        wait(max(0, due - now))
        yield item
