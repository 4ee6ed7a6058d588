"""Publishing a recording as a vehicle would: its camera, and for `bnn play` its odometry, transforms and answers."""

import importlib.util
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar

from rclpy.exceptions import InvalidTopicNameException
from rclpy.node import Node
from rclpy.validate_topic_name import validate_topic_name

from bnn_perception.answers import ANSWER_TIMEOUT
from bnn_perception.errors import ConfigError, FrameError
from bnn_perception.messages import standard
from bnn_perception.messages.legend import to_jpeg
from bnn_perception.messages.standard import odometry_transform, recorded
from bnn_perception.ros.common.context import require_ros, ros_context
from bnn_perception.ros.common.convert import message_class, to_message
from bnn_perception.ros.common.publishers import LATCHED
from bnn_perception.sources import Frame, Topic
from bnn_perception.sources.images import is_compressed
from bnn_perception.sources.source import CAMERA_INFO, COMPRESSED_IMAGE, IMAGE, camera_info_topic
from bnn_perception.sources.vehicle import ODOMETRY, TF_MESSAGE

_CLOCK = "rosgraph_msgs/msg/Clock"
_CAMERA_DEPTH = 5
_MOST_CATCHING_UP = 0.05
"""Seconds. Odometry that is due while an image is being decoded must not slow the whole recording down."""
_DISCOVERY = 4.0
"""Seconds without a new subscriber, after which all are taken to be known. Running nodes are found one by one: Fast DDS
repeats a process's announcement every 3 s, and its list of topics every second."""
_SETTLE = 0.5
_LINGER = 2.0
"""Seconds. A subscriber that hears first of the publisher's end drops what is still on its way, and one that is
best-effort acknowledges nothing that could be waited for."""
_DEPTH = 100
Timed = Iterable[tuple[int, Any]]
"""Messages, each with its time of recording."""


class Player:
    """Like a driver with image_transport, it offers `image`, `image/compressed` and the sibling `camera_info`.

    A recorded message goes out untouched on the topic of its own kind. The other kind is made only if subscribed.
    """

    def __init__(self, node: Node, image: str = "image", *, clock: bool = False) -> None:
        self.topic = str(node.resolve_topic_name(image)).removesuffix("/compressed")
        topics = {IMAGE: self.topic, COMPRESSED_IMAGE: f"{self.topic}/compressed"}
        topics |= {CAMERA_INFO: camera_info_topic(self.topic)} | ({_CLOCK: "/clock"} if clock else {})
        self._publishers = {
            kind: node.create_publisher(message_class(kind), topics[kind], _CAMERA_DEPTH) for kind in topics
        }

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

    def _send(self, kind: str, fields: standard.Fields) -> None:
        self._publishers[kind].publish(to_message(kind, fields))


class Repeater:
    """This publishes the recorded messages of one topic, of any type that is installed."""

    def __init__(self, node: Node, topic: str, kind: str) -> None:
        require_ros(kind.split("/")[0])
        self.publisher, self._kind = node.create_publisher(message_class(kind), topic, _DEPTH), kind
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


class _Due(NamedTuple):
    time_ns: int
    publish: Callable[[], None]


class Playback:
    def __init__(
        self,
        node: Node,
        camera: Player,
        odometry_topic: str | None,
        answers: Topic | None,
        transforms: Sequence[Any],
        warn: Callable[[str], None],
    ) -> None:
        self.camera, self._node, self._warn = camera, node, warn
        self.odometry = Repeater(node, odometry_topic, ODOMETRY) if odometry_topic else None
        self.answers = Repeater(node, answers.name, answers.type) if answers else None
        self.transform_count = 0
        has_tf = importlib.util.find_spec("tf2_msgs") is not None
        if (odometry_topic or transforms) and not has_tf:
            warn("tf2_msgs is not installed, so no transforms are published.")
        self._tf = (
            node.create_publisher(message_class(TF_MESSAGE), "/tf", _DEPTH) if odometry_topic and has_tf else None
        )
        if transforms and has_tf:
            message = to_message(TF_MESSAGE, {"transforms": list(map(recorded, transforms))})
            node.create_publisher(message_class(TF_MESSAGE), "/tf_static", LATCHED).publish(message)
            self.transform_count = len(transforms)

    def await_subscribers(self, timeout: float) -> None:
        """Return once the camera and any answers have a subscriber and no more are being found, or after `timeout`."""
        start = last_found = time.monotonic()
        known = 0
        while (now := time.monotonic()) < start + timeout:
            if (count := sum(publisher.get_subscription_count() for publisher in self._node.publishers)) > known:
                known, last_found = count, now
            heard = self.camera.has_viewer() and (not self.answers or self.answers.publisher.get_subscription_count())
            if heard and now >= last_found + _DISCOVERY:
                break
            time.sleep(0.05)
        time.sleep(_SETTLE)  # The subscriber learns of the match a little later, and would miss the first frame.

    def play(self, frames: Iterable[Frame], odometry: Timed, answers: Timed, *, speed: float) -> int:
        """Publish all in the order of their recording, and return the number of frames published."""
        published = 0
        poses = (_Due(time_ns, partial(self._publish_odometry, time_ns, each)) for time_ns, each in odometry)
        theirs = (_Due(time_ns, partial(self.answers.publish, each)) for time_ns, each in answers if self.answers)
        # Fusion needs a pose on both sides of a frame, and an answer comes after its image.
        items = _merged(_merged(frames, poses, linger_ns=0), theirs, linger_ns=round(ANSWER_TIMEOUT * 1e9))
        for item in paced(items, speed):
            if isinstance(item, _Due):
                item.publish()
                continue
            try:
                self.camera.publish(item)
                published += 1
            except FrameError as error:
                self._warn(f"Skipped a frame. {error}")
        return published

    def _publish_odometry(self, time_ns: int, message: Any) -> None:
        assert self.odometry
        self.camera.publish_clock(time_ns)
        self.odometry.publish(message)
        if self._tf:
            self._tf.publish(to_message(TF_MESSAGE, odometry_transform(recorded(message))))


def _merged(items: Iterable[Frame | _Due], others: Iterator[_Due], *, linger_ns: int) -> Iterator[Frame | _Due]:
    """It ends with the first of the `others` that is over `linger_ns` after the last item."""
    waiting, end_ns = next(others, None), 0
    for item in items:
        while waiting and waiting.time_ns <= item.time_ns:
            yield waiting
            waiting = next(others, None)
        yield item
        end_ns = item.time_ns + linger_ns
    while waiting:
        yield waiting
        waiting = next(others, None) if waiting.time_ns <= end_ns else None


@contextmanager
def open_playback(
    image_topic: str,
    odometry_topic: str | None,
    answers: Topic | None,
    transforms: Sequence[Any],
    *,
    clock: bool,
    wait: float,
    warn: Callable[[str], None],
) -> Iterator[Playback]:
    """Yield once the subscribers are found, or `wait` seconds have passed."""
    for topic in [image_topic, *filter(None, [odometry_topic, answers.name if answers else None])]:
        try:
            validate_topic_name(topic)
        except InvalidTopicNameException as error:
            raise ConfigError(
                f"{topic!r} is not a ROS topic name. Use letters, digits, underscores and slashes."
            ) from error
    with ros_context() as context:
        node = Node("bnn_play", context=context)
        try:
            playback = Playback(node, Player(node, image_topic, clock=clock), odometry_topic, answers, transforms, warn)
            playback.await_subscribers(wait)
            yield playback
            time.sleep(_LINGER)
        finally:
            node.destroy_node()
