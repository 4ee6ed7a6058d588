"""The executables. Each exits with status 0 after SIGINT or SIGTERM, and 2 if its node cannot start."""

import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, NoReturn

from bnn_perception.errors import BnnError, RosError, one_line
from bnn_perception.ros.context import require_ros, ros_context


def main() -> int:
    """`perception_node`."""

    def start(context: Any, stack: ExitStack) -> Any:
        from bnn_perception.ros.perception_node import PerceptionNode

        stack.callback((node := PerceptionNode(context=context)).destroy_node)
        stack.callback(node.on_cleanup)
        node.autostart()
        return node

    return _run(start)


def fusion() -> int:
    """`fusion_node`."""

    def start(context: Any, stack: ExitStack) -> Any:
        require_ros("nav_msgs")
        from bnn_perception.ros.fusion_node import FusionNode

        stack.callback((node := FusionNode(context=context)).destroy_node)
        return node

    return _run(start)


def planner() -> int:
    """`planner_node`."""

    def start(context: Any, stack: ExitStack) -> Any:
        require_ros("nav_msgs")
        from bnn_perception.ros.planner_node import PlannerNode

        stack.callback((node := PlannerNode(context=context)).destroy_node)
        stack.callback(node.halt)
        return node

    return _run(start)


def _run(start: Callable[[Any, ExitStack], Any]) -> int:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _interrupt)
    try:
        with suppress(KeyboardInterrupt):
            _spin(start)
    except BnnError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    return 0


def _spin(start: Callable[[Any, ExitStack], Any]) -> None:
    require_ros("bnn_msgs")
    from rclpy.exceptions import NameValidationException
    from rclpy.executors import SingleThreadedExecutor

    with ros_context(sys.argv) as context, ExitStack() as stack:
        try:
            node = start(context, stack)
        except NameValidationException as error:
            raise RosError(f"A parameter gives a name that ROS refuses: {one_line(error)}.") from error
        executor = SingleThreadedExecutor(context=context)
        stack.callback(executor.shutdown, 0)
        executor.add_node(node)
        executor.spin()


def _interrupt(*_: object) -> NoReturn:
    """Only the first signal counts: on Ctrl-C, both the terminal and `ros2 launch` send one."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


if __name__ == "__main__":
    sys.exit(main())
