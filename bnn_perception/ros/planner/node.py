"""`planner_node`: steering, status, grid and odometry in; a decision and a command out, at a fixed rate."""

import math
import time
from typing import Any

from pydantic import Field
from rclpy.node import Node
from rclpy.qos import qos_profile_sensor_data

from bnn_perception.decision.grid import Grid
from bnn_perception.decision.odometry import odometry_pose
from bnn_perception.decision.planner import Action, Decision, Planner, PlannerSettings
from bnn_perception.errors import InputError
from bnn_perception.messages import commands
from bnn_perception.messages.standard import Message, header
from bnn_perception.ros.common.context import require_ros
from bnn_perception.ros.common.convert import message_class
from bnn_perception.ros.common.diagnostics import Diagnostics, every
from bnn_perception.ros.common.parameters import declare_parameters
from bnn_perception.ros.common.publishers import Publishers
from bnn_perception.sources.source import stamp_ns

_OPTIONAL = {
    "nav2": ("cmd_vel", "geometry_msgs/msg/Twist"),
    "ackermann": ("ackermann", "ackermann_msgs/msg/AckermannDriveStamped"),
    "autoware": ("control_cmd", "autoware_control_msgs/msg/Control"),
}
_MARKER_RATE = 5.0
_LAST_COMMANDS, _LAST_PERIOD = 10, 0.05


class PlannerParameters(PlannerSettings):
    perception: str = Field("bnn_perception", min_length=1, description="The name of the node that steers.")
    fusion: str = Field("bnn_fusion", min_length=1, description="The name of the node that makes the grid.")
    base_frame: str = Field("base_link", min_length=1, description="On the ground, under the rear axle.")
    odom_frame: str = Field("odom", min_length=1, description="The odometry's frame, and the grid's.")
    rate: float = Field(20.0, ge=1, le=100, description="Commands a second.")
    input_timeout: float = Field(0.5, gt=0, le=60, description="Seconds after which an input is stale.")
    nav2: bool = Field(False, description="Also publish a plain Twist on ~/cmd_vel.")
    ackermann: bool = Field(False, description="Also publish AckermannDriveStamped on ~/ackermann.")
    autoware: bool = Field(False, description="Also publish Autoware's Control on ~/control_cmd.")


class _Input:
    """The newest message of a topic. One that repeats the last stamp is no news."""

    def __init__(self, node: Node, topic: str, kind: str, qos: Any = 1) -> None:
        self._topic = node.resolve_topic_name(topic)
        self.message: Any = None
        self._arrived = -math.inf
        node.create_subscription(message_class(kind), topic, self._receive, qos)

    def _receive(self, message: Any) -> None:
        if self.message is None or message.header.stamp != self.message.header.stamp:
            self._arrived = time.monotonic()
        self.message = message

    def fresh(self, timeout: float, *, beside: Any = None) -> Any:
        """It must have come within `timeout` seconds, and be stamped as near to the odometry that it is `beside`."""
        if self.message is None:
            raise InputError(f"Nothing has come on {self._topic}.")
        if time.monotonic() - self._arrived > timeout:
            raise InputError(f"{self._topic} is stale.")
        if beside is not None and abs(lag := (stamp_ns(beside.header) - stamp_ns(self.message.header)) / 1e9) > timeout:
            raise InputError(
                f"{self._topic} is stamped {abs(lag):.1f} s {'before' if lag > 0 else 'after'} the odometry."
            )
        return self.message


class PlannerNode(Node):  # type: ignore[misc]
    def __init__(self, **options: Any) -> None:
        super().__init__("bnn_planner", **options)
        self._settings = settings = declare_parameters(self, PlannerParameters)
        self._planner = Planner(settings)
        self._types = {"command": "geometry_msgs/msg/TwistStamped", "decision": "bnn_msgs/msg/Decision"}
        self._types |= dict(output for name, output in _OPTIONAL.items() if getattr(settings, name))
        require_ros(*(kind.split("/")[0] for kind in self._types.values()))
        # Until early 2026, Autoware declared its control command as transient local.
        self._outputs = Publishers(self, self._types, latched=["control_cmd"])
        # A viewer that falls behind must not hold up a command.
        self._markers = Publishers(self, {"fan": "visualization_msgs/msg/MarkerArray"}, qos_profile_sensor_data)
        self._odometry = _Input(self, "odom", "nav_msgs/Odometry", qos_profile_sensor_data)
        self._status = _Input(self, f"{settings.perception}/status", "bnn_msgs/Status")
        self._steering = _Input(self, f"{settings.perception}/steering", "bnn_msgs/Steering")
        self._grid = _Input(self, f"{settings.fusion}/grid", "nav_msgs/OccupancyGrid")
        self._decision, self._problem = Decision(Action.STOP, "Starting."), "Starting."
        every(self, 1 / settings.rate, self._tick)
        every(self, 1 / _MARKER_RATE, self._draw)
        Diagnostics(self).watch(lambda: self._problem)

    def halt(self) -> None:
        """Zero commands, for a consumer that would hold the last. DDS can lose one sent just as its publisher goes."""
        for _ in range(_LAST_COMMANDS):
            self._publish(Decision(Action.STOP, "The planner has ended."), 0, 0)
            time.sleep(_LAST_PERIOD)

    def _tick(self) -> None:
        try:
            decision, stamp, speed = self._decide()
            self._problem = ""
        except InputError as error:
            decision, stamp, speed, self._problem = Decision(Action.STOP, str(error)), 0, 0, str(error)
        self._publish(decision, stamp, speed)

    def _decide(self) -> tuple[Decision, int, float]:
        """The decision, the stamp of what it rests on, and the present speed."""
        settings = self._settings
        odometry = self._odometry.fresh(settings.input_timeout)
        pose = odometry_pose(odometry, odom_frame=settings.odom_frame, base_frame=settings.base_frame)
        if not math.isfinite(speed := odometry.twist.twist.linear.x):
            raise InputError("The odometry's speed is not finite.")
        if (status := self._status.message) is not None and status.state != status.OK:
            raise InputError(f"Perception cannot be trusted. {status.detail}")
        status = self._status.fresh(settings.input_timeout, beside=odometry)
        steering, grid = (
            source.fresh(settings.input_timeout, beside=odometry) for source in (self._steering, self._grid)
        )
        if grid.header.frame_id != settings.odom_frame:
            raise InputError(f"The grid is in {grid.header.frame_id!r}, not {settings.odom_frame!r}.")
        decision = self._planner.decide(
            steering.samples, steering.sample_variances, Grid.of(grid), pose=pose, alarm=status.alarm
        )
        return decision, min(stamp_ns(steering.header), stamp_ns(grid.header)), speed

    def _publish(self, decision: Decision, stamp: int, speed: float) -> None:
        settings, self._decision = self._settings, decision
        now, twist = (
            header(self.get_clock().now().nanoseconds, settings.base_frame),
            commands.twist(decision, settings.wheelbase),
        )
        messages: list[Message] = [
            ("command", lambda: {"header": now, "twist": twist}),
            ("cmd_vel", lambda: twist),
            ("ackermann", lambda: commands.ackermann(now, decision)),
            (
                "control_cmd",
                lambda: commands.autoware_control(now, decision, speed=speed, deceleration=settings.deceleration),
            ),
            ("decision", lambda: commands.decision_fields(header(stamp, settings.base_frame), decision)),
        ]
        self._outputs.publish(message for message in messages if message[0] in self._types)

    def _draw(self) -> None:
        latest = header(0, self._settings.base_frame)  # A viewer takes the newest transform for a zero stamp.
        self._markers.publish([("fan", lambda: commands.fan_markers(latest, self._decision))])
