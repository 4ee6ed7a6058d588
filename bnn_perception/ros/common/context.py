"""Starting and stopping rclpy."""

import importlib.util
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from bnn_perception.errors import RosError, one_line
from bnn_perception.ros.common.dds import use_shipped_profile


def require_ros(*packages: str) -> None:
    for package in ("rclpy", *packages):
        if importlib.util.find_spec(package) is None:
            remedy = "use the environment that `make setup` builds" if package == "rclpy" else "install it first"
            raise RosError(f"This needs ROS 2, but {package} is not installed. Source your workspace, or {remedy}.")


@contextmanager
def ros_context(arguments: Sequence[str] = (), *, domain: int | None = None) -> Iterator[Any]:
    """Open a separate context. Signals stay with Python, so that it is still valid while its users shut down."""
    import rclpy
    from rclpy.signals import SignalHandlerOptions

    use_shipped_profile()
    context = rclpy.Context()
    try:
        rclpy.init(
            args=list(arguments), context=context, domain_id=domain, signal_handler_options=SignalHandlerOptions.NO
        )
    except RuntimeError as error:
        raise RosError(f"ROS did not start: {one_line(error)}.") from error
    try:
        yield context
    finally:
        context.try_shutdown()
