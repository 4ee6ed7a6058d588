"""`bnn play`: a recording as a free-running vehicle, with its camera, odometry and transforms."""

import importlib.util
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from rclpy.duration import Duration
from rclpy.exceptions import InvalidTopicNameException
from rclpy.node import Node
from rclpy.validate_topic_name import validate_topic_name

from bnn_perception.errors import ConfigError, FrameError
from bnn_perception.messages.standard import odometry_transform, recorded
from bnn_perception.ros.common.context import ros_context
from bnn_perception.ros.common.convert import message_class, to_message
from bnn_perception.ros.common.publishers import LATCHED
from bnn_perception.ros.harness.player import Player, paced
from bnn_perception.sources import Frame
from bnn_perception.sources.vehicle import ODOMETRY, TF_MESSAGE

_SETTLE = 0.5
_DEPTH = 100


class _Odometry(NamedTuple):
    time_ns: int
    message: Any


class Playback:
    def __init__(
        self,
        node: Node,
        camera: Player,
        odometry_topic: str | None,
        transforms: Sequence[Any],
        warn: Callable[[str], None],
    ) -> None:
        self.camera = camera
        self.odometry_count = 0
        self.transform_count = 0
        self._warn = warn
        self._odometry = self._tf = None
        has_tf = importlib.util.find_spec("tf2_msgs") is not None
        if (odometry_topic or transforms) and not has_tf:
            warn("tf2_msgs is not installed, so no transforms are published.")
        if odometry_topic:
            self._odometry = node.create_publisher(message_class(ODOMETRY), odometry_topic, _DEPTH)
            self._tf = node.create_publisher(message_class(TF_MESSAGE), "/tf", _DEPTH) if has_tf else None
        if transforms and has_tf:
            message = to_message(TF_MESSAGE, {"transforms": list(map(recorded, transforms))})
            node.create_publisher(message_class(TF_MESSAGE), "/tf_static", LATCHED).publish(message)
            self.transform_count = len(transforms)

    def play(self, frames: Iterable[Frame], odometry: Iterable[tuple[int, Any]], *, speed: float) -> int:
        """Publish both in the order of their recording, and return the number of frames published."""
        published = 0
        for item in paced(_merged(frames, map(_Odometry._make, odometry)), speed):
            if isinstance(item, _Odometry):
                self._publish_odometry(item)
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
        for publisher in filter(None, (self._odometry, self._tf)):
            publisher.wait_for_all_acked(Duration(seconds=2))

    def _publish_odometry(self, odometry: _Odometry) -> None:
        assert self._odometry
        fields = recorded(odometry.message)
        self.camera.publish_clock(odometry.time_ns)
        self._odometry.publish(to_message(ODOMETRY, fields))
        if self._tf:
            self._tf.publish(to_message(TF_MESSAGE, odometry_transform(fields)))
        self.odometry_count += 1


def _merged(frames: Iterable[Frame], odometry: Iterator[_Odometry]) -> Iterator[Frame | _Odometry]:
    """It ends one odometry message after the last frame, since fusion needs a pose on both sides of a frame."""
    waiting = next(odometry, None)
    for frame in frames:
        while waiting and waiting.time_ns <= frame.time_ns:
            yield waiting
            waiting = next(odometry, None)
        yield frame
    if waiting:
        yield waiting


@contextmanager
def open_playback(
    image_topic: str,
    odometry_topic: str | None,
    transforms: Sequence[Any],
    *,
    clock: bool,
    wait: float,
    warn: Callable[[str], None],
) -> Iterator[Playback]:
    """Yield once the camera has a subscriber, or `wait` seconds have passed."""
    for topic in [image_topic, *filter(None, [odometry_topic])]:
        try:
            validate_topic_name(topic)
        except InvalidTopicNameException as error:
            raise ConfigError(
                f"{topic!r} is not a ROS topic name. Use letters, digits, underscores and slashes."
            ) from error
    with ros_context() as context:
        node = Node("bnn_play", context=context)
        try:
            playback = Playback(node, Player(node, image_topic, clock=clock), odometry_topic, transforms, warn)
            end = time.monotonic() + wait
            while not playback.camera.has_viewer() and time.monotonic() < end:
                time.sleep(0.05)
            time.sleep(_SETTLE)  # The subscriber learns of the match a little later, and would miss the first frame.
            yield playback
            playback.flush()
        finally:
            node.destroy_node()
