"""`fusion_node` connects a `FusionStage` to its topics."""

import functools
from typing import Any

from rclpy.node import Node
from rclpy.qos import qos_profile_sensor_data
from std_srvs.srv import Trigger

from bnn_perception.ros.common.convert import message_class
from bnn_perception.ros.common.diagnostics import Diagnostics
from bnn_perception.ros.common.parameters import declare_parameters
from bnn_perception.ros.common.publishers import Publishers
from bnn_perception.ros.fusion.transforms import listen_to_tf
from bnn_perception.stack.fusion import CAMERA_TOPICS, LATCHED_TOPICS, FusionStage, output_types
from bnn_perception.stack.parameters import FUSION_NODE, TF, FusionParameters


class FusionNode(Node):  # type: ignore[misc]
    def __init__(self, **options: Any) -> None:
        super().__init__(FUSION_NODE, **options)
        settings = declare_parameters(self, FusionParameters)
        publishers = Publishers(self, output_types(settings), latched=LATCHED_TOPICS)
        self._stage = stage = FusionStage(settings, publishers.publish)
        listen_to_tf(self, stage.transforms, for_cameras=TF in settings.mountings)
        for camera in stage.cameras:
            for topic, kind in CAMERA_TOPICS.items():
                receive = functools.partial(stage.receive, camera, topic)
                self.create_subscription(message_class(kind), f"{camera.name}/{topic}", receive, 2)
        self.create_subscription(
            message_class("nav_msgs/Odometry"), "odom", stage.receive_odometry, qos_profile_sensor_data
        )
        self.create_service(Trigger, "~/clear", self._clear)
        Diagnostics(self).watch(lambda: stage.problems(patience=settings.input_timeout))

    def _clear(self, request: Any, response: Any) -> Any:
        self._stage.fusion.reset()
        self.get_logger().warning("The grid was cleared on request, obstacles included.")
        response.success = True
        return response
