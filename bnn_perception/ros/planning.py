"""`fusion_node` and `planner_node` connect their stages to topics. The planner publishes at a fixed rate."""

import functools
import importlib.util
import time
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy, qos_profile_sensor_data
from std_srvs.srv import Trigger

from bnn_perception.decision import commands, fusion_stage, planner_stage
from bnn_perception.decision.fusion_stage import CAMERA_TOPICS, LATCHED_TOPICS, FusionStage
from bnn_perception.decision.parameters import FUSION_NODE, PLANNER_NODE, TF, FusionParameters, PlannerParameters
from bnn_perception.decision.planner_stage import Order, PlannerStage
from bnn_perception.decision.poses import Transforms
from bnn_perception.messages.standard import header
from bnn_perception.ros.common.context import require_ros
from bnn_perception.ros.common.convert import message_class
from bnn_perception.ros.common.parameters import declare_parameters
from bnn_perception.ros.common.publishers import LATCHED, Diagnostics, Publishers, every

_TF_DEPTH = 100
_MARKER_RATE = 5.0
_LAST_COMMANDS, _LAST_PERIOD = 10, 0.05
_INPUT_QOS = dict.fromkeys(LATCHED_TOPICS, LATCHED) | {
    "odom": qos_profile_sensor_data,
    "command": QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT),
}


def listen_to_tf(node: Node, transforms: Transforms, *, for_cameras: bool) -> None:
    """Cameras are taken to be fixed, but some drivers publish their transforms on /tf all the same.

    Otherwise TF only links the odometry's frame to `base_frame`, which needs none if they are the same.
    """
    topics: dict[str, QoSProfile | int] = {
        "/tf_static": QoSProfile(depth=_TF_DEPTH, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    }
    if for_cameras:
        require_ros("tf2_msgs")
        topics["/tf"] = _TF_DEPTH
    elif importlib.util.find_spec("tf2_msgs") is None:
        return
    for topic, qos in topics.items():
        node.create_subscription(
            message_class("tf2_msgs/TFMessage"), topic, lambda m: transforms.add(m.transforms), qos
        )


class FusionNode(Node):  # type: ignore[misc]
    def __init__(self, **options: Any) -> None:
        super().__init__(FUSION_NODE, **options)
        settings = declare_parameters(self, FusionParameters)
        publishers = Publishers(self, fusion_stage.output_types(settings), latched=LATCHED_TOPICS)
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


class PlannerNode(Node):  # type: ignore[misc]
    def __init__(self, **options: Any) -> None:
        super().__init__(PLANNER_NODE, **options)
        self._settings = settings = declare_parameters(self, PlannerParameters)
        self._stage, types = PlannerStage(settings), planner_stage.output_types(settings)
        require_ros(*(kind.split("/")[0] for kind in types.values()))
        # Autoware subscribes to its limit as transient local, and until early 2026 did so to its command.
        self._outputs = Publishers(self, types, latched=["control_cmd", "velocity_limit"])
        # A viewer that falls behind must not hold up a command.
        self._markers = Publishers(self, {"fan": "visualization_msgs/msg/MarkerArray"}, qos_profile_sensor_data)
        for name, each in self._stage.inputs.items():
            self.create_subscription(message_class(each.kind), each.topic, each.receive, _INPUT_QOS.get(name, 1))
            each.topic = self.resolve_topic_name(each.topic)
        listen_to_tf(self, self._stage.transforms, for_cameras=False)
        if "speed_limit" in types:
            self.create_subscription(message_class(types["speed_limit"]), "~/speed_limit", self._hear_speed_limit, 10)
        self._order = Order(self._stage.planner.stop("Starting."))
        self._answered: Order | None = None
        every(self, 1 / settings.rate, lambda: self._publish(self._stage.decide()))
        every(self, 1 / _MARKER_RATE, self._draw)
        Diagnostics(self).watch(lambda: self._order.decision.reason if self._order.is_fault else "")

    def halt(self) -> None:
        """Send zero commands, for a consumer that would hold the last. DDS can lose one sent as its publisher goes."""
        for _ in range(_LAST_COMMANDS):
            self._publish(Order(self._stage.planner.stop("The planner has ended.")))
            time.sleep(_LAST_PERIOD)

    def _hear_speed_limit(self, message: Any) -> None:
        """Nav2 obeys the last message, so one from a speed zone is answered at once with the lower of the two."""
        if self._stage.hear_speed_limit(message) and self._answered is not self._order:
            self._answered = self._order  # Once for each order, or two planners would answer each other without end.
            self._publish(self._order)

    def _publish(self, order: Order) -> None:
        self._order = order
        self._outputs.publish(self._stage.messages(order, self.get_clock().now().nanoseconds))

    def _draw(self) -> None:
        latest = header(0, self._settings.base_frame)  # A viewer takes the newest transform for a zero stamp.
        self._markers.publish([("fan", lambda: commands.fan_markers(latest, self._order.decision))])
