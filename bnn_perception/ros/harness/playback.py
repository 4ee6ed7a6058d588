"""`bnn play`: a recording as a free-running vehicle, with its camera, odometry, transforms and answers."""

import importlib.util
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from rclpy.duration import Duration
from rclpy.exceptions import InvalidTopicNameException
from rclpy.node import Node
from rclpy.validate_topic_name import validate_topic_name

from bnn_perception.answers import ANSWER_TIMEOUT
from bnn_perception.errors import ConfigError, FrameError
from bnn_perception.messages.standard import odometry_transform, recorded
from bnn_perception.ros.common.context import ros_context
from bnn_perception.ros.common.convert import message_class, to_message
from bnn_perception.ros.common.publishers import LATCHED
from bnn_perception.ros.harness.player import Player, Repeater, paced
from bnn_perception.sources import Frame, Topic
from bnn_perception.sources.vehicle import ODOMETRY, TF_MESSAGE

_SETTLE = 0.5
_DEPTH = 100
Timed = Iterable[tuple[int, Any]]
"""Messages, each with its time of recording."""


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
        self.camera, self._warn = camera, warn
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

    def has_subscribers(self) -> bool:
        return self.camera.has_viewer() and (not self.answers or self.answers.publisher.get_subscription_count() > 0)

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

    def flush(self) -> None:
        """Give reliable subscribers a moment to get the last messages before the publishers go."""
        self.camera.flush()
        for publisher in filter(None, (self._tf, *(each.publisher for each in (self.odometry, self.answers) if each))):
            publisher.wait_for_all_acked(Duration(seconds=2))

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
    """Yield once the camera and any answers have a subscriber, or `wait` seconds have passed."""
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
            end = time.monotonic() + wait
            while not playback.has_subscribers() and time.monotonic() < end:
                time.sleep(0.05)
            time.sleep(_SETTLE)  # The subscriber learns of the match a little later, and would miss the first frame.
            yield playback
            playback.flush()
        finally:
            node.destroy_node()
