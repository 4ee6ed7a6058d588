"""`planner_node` connects a `PlannerStage` to its topics, and publishes its order at a fixed rate."""

import time
from typing import Any

from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy, qos_profile_sensor_data

from bnn_perception.messages import commands
from bnn_perception.messages.standard import header
from bnn_perception.ros.common.context import require_ros
from bnn_perception.ros.common.convert import message_class
from bnn_perception.ros.common.diagnostics import Diagnostics, every
from bnn_perception.ros.common.parameters import declare_parameters
from bnn_perception.ros.common.publishers import LATCHED, Publishers
from bnn_perception.ros.fusion.transforms import listen_to_tf
from bnn_perception.stack.fusion import LATCHED_TOPICS
from bnn_perception.stack.parameters import PLANNER_NODE, PlannerParameters
from bnn_perception.stack.planner import Order, PlannerStage, output_types

_MARKER_RATE = 5.0
_LAST_COMMANDS, _LAST_PERIOD = 10, 0.05
_INPUT_QOS = dict.fromkeys(LATCHED_TOPICS, LATCHED) | {
    "odom": qos_profile_sensor_data,
    "command": QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT),
}


class PlannerNode(Node):  # type: ignore[misc]
    def __init__(self, **options: Any) -> None:
        super().__init__(PLANNER_NODE, **options)
        self._settings = settings = declare_parameters(self, PlannerParameters)
        self._stage, types = PlannerStage(settings), output_types(settings)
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
