"""The diagnostics publisher of every node (REP 107), and timers that go on while simulated time is paused."""

from collections.abc import Callable, Mapping

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.clock import Clock, ClockType
from rclpy.node import Node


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
