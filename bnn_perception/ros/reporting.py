"""The diagnostic of a node with one thing to say."""

from collections.abc import Callable

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rclpy.clock import Clock, ClockType
from rclpy.node import Node


def every(node: Node, seconds: float, run: Callable[[], None]) -> None:
    """On the steady clock, so that it goes on while simulated time is paused."""
    node.create_timer(seconds, run, clock=Clock(clock_type=ClockType.STEADY_TIME))


def report_problems(node: Node, problem: Callable[[], str]) -> None:
    """Once a second: an error with that text, or OK if it is empty."""
    publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 10)

    def report() -> None:
        if text := problem():
            node.get_logger().warning(text, throttle_duration_sec=30)
        level = DiagnosticStatus.ERROR if text else DiagnosticStatus.OK
        status = DiagnosticStatus(level=level, name=node.get_fully_qualified_name(), message=text or "OK")
        message = DiagnosticArray(status=[status])
        message.header.stamp = node.get_clock().now().to_msg()
        publisher.publish(message)

    every(node, 1.0, report)
