"""Where a camera is mounted, by a parameter or by TF."""

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile

from bnn_perception.decision.poses import Mounting, Transforms
from bnn_perception.errors import ConfigError
from bnn_perception.ros.common.context import require_ros
from bnn_perception.ros.common.convert import message_class

TF = "tf"
_DEPTH = 100


def parse_mounting(text: str) -> Mounting:
    try:
        values = [float(word) for word in text.replace(", ", " ").split()]
    except ValueError:
        values = []
    try:
        return Mounting.of_angles(values)
    except ConfigError as error:
        raise ConfigError(f'Parameter mountings: {text!r}. {error} Or give "{TF}".') from error


def listen_to_tf(node: Node) -> Transforms:
    """Cameras are taken to be fixed, but some drivers publish their transforms on /tf all the same."""
    require_ros("tf2_msgs")
    transforms = Transforms()
    latched = QoSProfile(depth=_DEPTH, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    for topic, qos in (("/tf_static", latched), ("/tf", _DEPTH)):
        node.create_subscription(
            message_class("tf2_msgs/TFMessage"), topic, lambda message: transforms.add(message.transforms), qos
        )
    return transforms
