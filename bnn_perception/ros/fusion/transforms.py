"""Filling a tree of transforms from TF's topics."""

import importlib.util

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile

from bnn_perception.decision.poses import Transforms
from bnn_perception.ros.common.context import require_ros
from bnn_perception.ros.common.convert import message_class

_DEPTH = 100


def listen_to_tf(node: Node, transforms: Transforms, *, for_cameras: bool) -> None:
    """Cameras are taken to be fixed, but some drivers publish their transforms on /tf all the same.

    Otherwise TF only links the odometry's frame to `base_frame`, which needs none if they are the same.
    """
    topics: dict[str, QoSProfile | int] = {
        "/tf_static": QoSProfile(depth=_DEPTH, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    }
    if for_cameras:
        require_ros("tf2_msgs")
        topics["/tf"] = _DEPTH
    elif importlib.util.find_spec("tf2_msgs") is None:
        return
    for topic, qos in topics.items():
        node.create_subscription(
            message_class("tf2_msgs/TFMessage"), topic, lambda m: transforms.add(m.transforms), qos
        )
