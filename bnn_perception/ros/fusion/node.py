"""`fusion_node` connects a `FusionStage` to its topics."""

import functools
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, qos_profile_sensor_data
from std_srvs.srv import Trigger

from bnn_perception.ros.common.context import require_ros
from bnn_perception.ros.common.convert import message_class
from bnn_perception.ros.common.diagnostics import Diagnostics
from bnn_perception.ros.common.parameters import declare_parameters
from bnn_perception.ros.common.publishers import Publishers
from bnn_perception.stack.fusion import CAMERA_TOPICS, LATCHED_TOPICS, FusionStage, output_types
from bnn_perception.stack.parameters import FUSION_NODE, TF, FusionParameters

_TF_DEPTH = 100


class FusionNode(Node):  # type: ignore[misc]
    def __init__(self, **options: Any) -> None:
        super().__init__(FUSION_NODE, **options)
        settings = declare_parameters(self, FusionParameters)
        publishers = Publishers(self, output_types(settings), latched=LATCHED_TOPICS)
        self._stage = stage = FusionStage(settings, publishers.publish)
        if TF in settings.mountings:
            self._listen_to_tf()
        for camera in stage.cameras:
            for topic, kind in CAMERA_TOPICS.items():
                receive = functools.partial(stage.receive, camera, topic)
                self.create_subscription(message_class(kind), f"{camera.name}/{topic}", receive, 2)
        self.create_subscription(
            message_class("nav_msgs/Odometry"), "odom", stage.receive_odometry, qos_profile_sensor_data
        )
        self.create_service(Trigger, "~/clear", self._clear)
        Diagnostics(self).watch(lambda: stage.problems(patience=settings.input_timeout))

    def _listen_to_tf(self) -> None:
        """Cameras are taken to be fixed, but some drivers publish their transforms on /tf all the same."""
        require_ros("tf2_msgs")
        latched = QoSProfile(depth=_TF_DEPTH, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        kind, transforms = message_class("tf2_msgs/TFMessage"), self._stage.transforms
        for topic, qos in (("/tf_static", latched), ("/tf", _TF_DEPTH)):
            self.create_subscription(kind, topic, lambda message: transforms.add(message.transforms), qos)

    def _clear(self, request: Any, response: Any) -> Any:
        self._stage.fusion.reset()
        self.get_logger().warning("The grid was cleared on request, obstacles included.")
        response.success = True
        return response
