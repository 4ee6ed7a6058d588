"""Where a camera is mounted, by a parameter or by TF."""

from typing import Any

from rclpy.node import Node
from rclpy.time import Time

from bnn_perception.decision.poses import Mounting
from bnn_perception.errors import ConfigError, InputError, one_line
from bnn_perception.ros.context import require_ros

TF = "tf"


def parse_mounting(text: str) -> Mounting:
    try:
        values = [float(word) for word in text.replace(", ", " ").split()]
    except ValueError:
        values = []
    try:
        return Mounting.of_angles(values)
    except ConfigError as error:
        raise ConfigError(f'Parameter mountings: {text!r}. {error} Or give "{TF}".') from error


class Transforms:
    """Cameras are taken to be fixed, so each is looked up once."""

    def __init__(self, node: Node, base_frame: str) -> None:
        require_ros("tf2_ros")
        import tf2_ros

        self._base_frame, self._failure = base_frame, tf2_ros.TransformException
        self._buffer: Any = tf2_ros.Buffer()
        self._listener = tf2_ros.TransformListener(self._buffer, node)

    def mounting(self, optical_frame: str) -> Mounting:
        try:
            found = self._buffer.lookup_transform(self._base_frame, optical_frame, Time())
        except self._failure as error:
            raise InputError(f"TF has no {optical_frame} in {self._base_frame}: {one_line(error)}.") from error
        return Mounting.of_transform(found.transform)
