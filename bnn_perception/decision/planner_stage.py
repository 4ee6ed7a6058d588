"""What the planner node does: a path, the status, the grid and odometry in; a decision and commands out."""

import dataclasses
import math
import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from bnn_perception.decision import commands
from bnn_perception.decision.fusion_stage import CLOUD, GRID, LATCHED_TOPICS
from bnn_perception.decision.grid import Grid, read_movers
from bnn_perception.decision.parameters import PLANNER_NODE, PlannerParameters
from bnn_perception.decision.planner import Decision, Planner
from bnn_perception.decision.poses import Motion, Reading, Transforms, read_odometry
from bnn_perception.errors import InputError
from bnn_perception.messages.standard import Fields, Message, header
from bnn_perception.sources.source import stamp_ns

COMMAND_TYPES = {
    "twist": "geometry_msgs/msg/Twist",
    "twist_stamped": "geometry_msgs/msg/TwistStamped",
    "ackermann": "ackermann_msgs/msg/AckermannDriveStamped",
}
_REMEMBERED_LIMITS = 1000
_OPTIONAL = {
    "nav2": ("cmd_vel", COMMAND_TYPES["twist"]),
    "ackermann": ("ackermann", COMMAND_TYPES["ackermann"]),
    "autoware": ("control_cmd", "autoware_control_msgs/msg/Control"),
    "nav2_speed_limit": ("speed_limit", "nav2_msgs/msg/SpeedLimit"),
    "autoware_velocity_limit": ("velocity_limit", "autoware_internal_planning_msgs/msg/VelocityLimit"),
}


def output_types(settings: PlannerParameters) -> dict[str, str]:
    """A command that is guarded is always passed on in its own type too."""
    types = {
        "command": COMMAND_TYPES["twist_stamped"],
        "decision": "bnn_msgs/msg/Decision",
        "corridor_risk": "std_msgs/msg/Float32",
    }
    guarded = COMMAND_TYPES[settings.command_type] if settings.path_from == "command" else None
    return types | {
        topic: kind for name, (topic, kind) in _OPTIONAL.items() if getattr(settings, name) or kind == guarded
    }


class Input:
    """This holds the newest message of a topic. One that repeats the last stamp is no news."""

    def __init__(self, topic: str, kind: str, clock: Callable[[], float], *, is_stamped: bool = True) -> None:
        self.topic, self.kind = topic, kind
        self.message: Any = None
        self._clock, self._is_stamped = clock, is_stamped
        self._arrived = -math.inf

    def receive(self, message: Any) -> None:
        if self.message is None or not self._is_stamped or stamp_ns(message.header) != stamp_ns(self.message.header):
            self._arrived = self._clock()
        self.message = message

    def fresh(self, timeout: float, *, beside: Any = None) -> Any:
        """It must have come within `timeout` seconds, and be stamped as near to the odometry that it is `beside`."""
        if self.message is None:
            raise InputError(f"Nothing has come on {self.topic}.")
        if self._clock() - self._arrived > timeout:
            raise InputError(f"{self.topic} is stale.")
        if beside is not None and abs(lag := (stamp_ns(beside.header) - stamp_ns(self.message.header)) / 1e9) > timeout:
            raise InputError(
                f"{self.topic} is stamped {abs(lag):.1f} s {'before' if lag > 0 else 'after'} the odometry."
            )
        return self.message


class Order(NamedTuple):
    decision: Decision
    stamp_ns: int = 0
    """The stamp of the oldest input that it rests on, or 0 for a fault."""
    present_speed: float = 0.0
    is_fault: bool = True
    corridor_risk: float = 1.0


class PlannerStage:
    def __init__(self, settings: PlannerParameters, clock: Callable[[], float] = time.monotonic) -> None:
        self._settings, self.planner, self._types = settings, Planner(settings), output_types(settings)
        self.inputs = {
            "odom": Input("odom", "nav_msgs/msg/Odometry", clock),
            "status": Input(f"{settings.perception}/status", "bnn_msgs/msg/Status", clock),
            "grid": Input(f"{settings.fusion}/grid", GRID, clock),
            "movers": Input(f"{settings.fusion}/movers", CLOUD, clock),
            **{
                name: Input(f"{settings.fusion}/{name}", kind, clock, is_stamped=False)
                for name, kind in LATCHED_TOPICS.items()
            },
        }
        if settings.path_from == "steering":
            self.inputs["steering"] = Input(f"{settings.perception}/steering", "bnn_msgs/msg/Steering", clock)
        elif settings.path_from == "command":  # Many planners and joysticks leave the stamp of a command empty.
            self.inputs["command"] = Input("command_in", COMMAND_TYPES[settings.command_type], clock, is_stamped=False)
        self.transforms, self._motion = Transforms(), Motion()
        self._other_limit: Any = None
        self._own_limits: deque[tuple[int, float]] = deque(maxlen=_REMEMBERED_LIMITS)

    def hear_speed_limit(self, message: Any) -> bool:
        """Take a message from the topic that our `SpeedLimit` goes to. Returns whether another sent it."""
        if is_other := (stamp_ns(message.header), message.speed_limit) not in self._own_limits:
            self._other_limit = message
        return is_other

    def decide(self) -> Order:
        try:
            return self._decide()
        except InputError as error:
            return Order(self.planner.stop(f"{error} {self._fusion_fault()}".strip()))

    def messages(self, order: Order, now_ns: int) -> list[Message]:
        settings, decision = self._settings, order.decision
        now, twist = header(now_ns, settings.base_frame), commands.twist(decision, settings.wheelbase)
        braking = {"speed": order.present_speed, "deceleration": settings.deceleration}
        messages: list[Message] = [
            ("command", lambda: {"header": now, "twist": twist}),
            ("cmd_vel", lambda: twist),
            ("ackermann", lambda: commands.ackermann(now, decision)),
            ("control_cmd", lambda: commands.autoware_control(now, decision, **braking)),
            ("speed_limit", lambda: self._speed_limit(order, now_ns)),
            ("velocity_limit", lambda: commands.autoware_velocity_limit(now, decision, sender=PLANNER_NODE, **braking)),
            ("decision", lambda: commands.decision_fields(header(order.stamp_ns, settings.base_frame), decision)),
            ("corridor_risk", lambda: {"data": order.corridor_risk}),
        ]
        return [message for message in messages if message[0] in self._types]

    def _speed_limit(self, order: Order, now_ns: int) -> Fields:
        fields = commands.nav2_speed_limit(
            header(now_ns, self._settings.base_frame),
            order.decision,
            speed=order.present_speed,
            cruise_speed=self._settings.cruise_speed,
            other=self._other_limit,
        )
        self._own_limits.append((now_ns, fields["speed_limit"]))
        return fields

    def _decide(self) -> Order:
        settings, inputs, timeout = self._settings, self.inputs, self._settings.input_timeout
        odometry = inputs["odom"].fresh(timeout)
        frames = {"odom_frame": settings.odom_frame, "base_frame": settings.base_frame}
        self._motion.add(read_odometry(odometry, self.transforms, **frames))
        motion = self._motion.now()
        if (status := inputs["status"].message) is not None and status.state != status.OK:
            raise InputError(f"Perception cannot be trusted. {status.detail}")
        status = inputs["status"].fresh(timeout, beside=odometry)
        if "steering" in inputs and inputs["steering"].message is None:
            topic = inputs["steering"].topic
            raise InputError(f"Nothing has come on {topic}. If the model does not steer, set path_from.")
        stamped = [inputs[name].fresh(timeout, beside=odometry) for name in ("steering", "grid") if name in inputs]
        if stamped[-1].header.frame_id != settings.odom_frame:
            raise InputError(f"The grid is in {stamped[-1].header.frame_id!r}, not {settings.odom_frame!r}.")
        grid, any_alarm = self._grid(stamped[-1], odometry), inputs["alarm"].message
        decision = self._check_path(motion, grid, status.alarm or (any_alarm is not None and any_alarm.data))
        stamp, risk = min(stamp_ns(message.header) for message in stamped), 1.0
        if is_checked := not math.isnan(decision.free_distance):
            angles = inputs["steering"].message.samples if "steering" in inputs else [decision.angle]
            risk = self.planner.corridor_risk(motion.speed, angles, grid, pose=motion.pose)
        return Order(decision, stamp, motion.speed, is_fault=not is_checked, corridor_risk=risk)

    def _grid(self, message: Any, odometry: Any) -> Grid:
        """Join what fusion publishes. A grid from another source may come alone."""
        view, range_error = (
            None if (latched := self.inputs[name].message) is None else Grid.of(latched)
            for name in ("view", "range_error")
        )
        grid = dataclasses.replace(Grid.of(message), view=view, range_error=range_error, fault=self._fusion_fault())
        if self.inputs["movers"].message is None:
            return grid
        movers = read_movers(self.inputs["movers"].fresh(self._settings.input_timeout, beside=odometry))
        return dataclasses.replace(grid, movers=movers)

    def _fusion_fault(self) -> str:
        message = self.inputs["fault"].message
        return "" if message is None else str(message.data)

    def _check_path(self, motion: Reading, grid: Grid, alarm: bool) -> Decision:
        settings, pose = self._settings, motion.pose
        if settings.path_from == "steering":
            steering = self.inputs["steering"].message
            return self.planner.decide(steering.samples, steering.sample_variances, grid, pose=pose, alarm=alarm)
        if settings.path_from == "odometry":
            return self.planner.follow(motion.speed, motion.yaw_rate, grid, pose=pose, alarm=alarm)
        command = self.inputs["command"].fresh(settings.input_timeout)
        if settings.command_type == "ackermann":
            return self.planner.guard_angle(
                command.drive.speed, command.drive.steering_angle, grid, pose=pose, alarm=alarm
            )
        twist = command.twist if settings.command_type == "twist_stamped" else command
        if twist.linear.y:
            raise InputError("The command moves sideways, and only arcs can be checked.")
        return self.planner.guard(twist.linear.x, twist.angular.z, grid, pose=pose, alarm=alarm)
