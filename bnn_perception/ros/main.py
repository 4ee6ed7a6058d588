"""The `perception_node` executable."""

import signal
import sys
from contextlib import ExitStack, suppress
from typing import NoReturn

from bnn_perception.errors import BnnError
from bnn_perception.ros.context import require_ros, ros_context


def main() -> int:
    """Exit status 0 after SIGINT or SIGTERM, and 2 if the node cannot start."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _interrupt)
    try:
        with suppress(KeyboardInterrupt):
            _spin()
    except BnnError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    return 0


def _spin() -> None:
    require_ros("bnn_msgs")
    from rclpy.executors import SingleThreadedExecutor

    from bnn_perception.ros.perception_node import PerceptionNode

    with ros_context(sys.argv) as context, ExitStack() as stack:
        node = PerceptionNode(context=context)
        stack.callback(node.destroy_node)
        stack.callback(node.on_cleanup)
        node.autostart()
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
