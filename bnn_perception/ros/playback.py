"""`bnn play`: an input as a free-running camera."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from rclpy.exceptions import InvalidTopicNameException
from rclpy.node import Node
from rclpy.validate_topic_name import validate_topic_name

from bnn_perception.errors import ConfigError, FrameError
from bnn_perception.ros.context import ros_context
from bnn_perception.ros.player import Player, paced
from bnn_perception.sources import Frame

_SETTLE = 0.5


@contextmanager
def open_player(topic: str, *, clock: bool, wait: float) -> Iterator[Player]:
    """A camera on `topic`, once it has a subscriber or `wait` seconds have passed."""
    try:
        validate_topic_name(topic)
    except InvalidTopicNameException as error:
        raise ConfigError(
            f"{topic!r} is not a ROS topic name. Use letters, digits, underscores and slashes."
        ) from error
    with ros_context() as context:
        node = Node("bnn_play", context=context)
        try:
            player = Player(node, topic, clock=clock)
            end = time.monotonic() + wait
            while not player.has_viewer() and time.monotonic() < end:
                time.sleep(0.05)
            time.sleep(_SETTLE)  # The subscriber learns of the match a little later, and would miss the first frame.
            yield player
            player.flush()
        finally:
            node.destroy_node()


def play_frames(player: Player, frames: Iterable[Frame], *, speed: float, warn: Callable[[str], None]) -> int:
    """Returns how many were published."""
    published = 0
    for frame in paced(frames, speed):
        try:
            player.publish(frame)
            published += 1
        except FrameError as error:
            warn(f"Skipped a frame. {error}")
    return published
