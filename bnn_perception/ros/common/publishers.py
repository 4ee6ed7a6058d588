"""A node's publishers, its diagnostics (REP 107), and timers that go on while simulated time is paused."""

from collections.abc import Callable, Collection, Iterable, Mapping

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.clock import Clock, ClockType
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile

from bnn_perception.errors import one_line
from bnn_perception.messages.standard import Fields, Message
from bnn_perception.ros.common.convert import message_class, to_message

_DEPTH = 5
LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
"""A publisher with this QoS serves both volatile and transient-local subscribers."""


class Publishers:
    """These are publishers below the node's name, reliable by default.

    A message is built only if its topic has a subscriber.
    """

    def __init__(
        self, node: Node, types: dict[str, str], qos: QoSProfile | int = _DEPTH, *, latched: Collection[str] = ()
    ) -> None:
        """A `latched` topic is always published, so that a late subscriber is never handed an outdated message."""
        self._latched = latched
        self.failures = 0
        self._node = node
        self._types = types
        self._publishers = {
            topic: node.create_publisher(message_class(kind), f"~/{topic}", LATCHED if topic in latched else qos)
            for topic, kind in types.items()
        }

    def latch(self, topic: str, kind: str, fields: Fields) -> None:
        """Publish once, for every subscriber that comes later too."""
        self._publishers[topic] = self._node.create_publisher(message_class(kind), f"~/{topic}", LATCHED)
        self._publishers[topic].publish(to_message(kind, fields))

    def subscribed(self) -> list[str]:
        return [topic for topic, publisher in self._publishers.items() if publisher.get_subscription_count()]

    def publish(self, messages: Iterable[Message]) -> None:
        for topic, build in messages:
            try:
                if topic in self._latched or self._publishers[topic].get_subscription_count():
                    self._publishers[topic].publish(to_message(self._types[topic], build()))
            except Exception as error:  # The middleware fails now and then on a large message. The rest still go.
                self.failures += 1
                self._node.get_logger().error(f"Cannot publish {topic}: {one_line(error)}", throttle_duration_sec=5)

    def destroy(self) -> None:
        for publisher in self._publishers.values():
            self._node.destroy_publisher(publisher)


def every(node: Node, seconds: float, run: Callable[[], None]) -> None:
    node.create_timer(seconds, run, clock=Clock(clock_type=ClockType.STEADY_TIME))


class Diagnostics:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 10)

    def publish(
        self, level: bytes, text: str, *, name: str = "", hardware_id: str = "", values: Mapping[str, object] = {}
    ) -> None:
        status = DiagnosticStatus(
            level=level,
            name=name or self._node.get_fully_qualified_name(),
            message=text or "OK",
            hardware_id=hardware_id,
            values=[KeyValue(key=key, value=str(value)) for key, value in values.items()],
        )
        message = DiagnosticArray(status=[status])
        message.header.stamp = self._node.get_clock().now().to_msg()
        self._publisher.publish(message)

    def watch(self, problem: Callable[[], str]) -> None:
        """Once a second, publish an error with that text, or OK if it is empty."""

        def report() -> None:
            if text := problem():
                self._node.get_logger().warning(text, throttle_duration_sec=30)
            self.publish(DiagnosticStatus.ERROR if text else DiagnosticStatus.OK, text)

        every(self._node, 1.0, report)
