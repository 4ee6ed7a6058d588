"""The executables. Each exits with status 0 after SIGINT or SIGTERM, 2 if it cannot start, and 3 for a respawn."""

import gc
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, NoReturn

from bnn_perception.errors import BnnError, RestartError, RosError, explaining_failed_imports, one_line
from bnn_perception.ros.common.context import require_ros, ros_context

_SHUTDOWN_LIMIT = 8.0
"""Seconds. `ros2 launch` sends SIGKILL after ten."""


def main() -> int:
    """`perception_node`."""
    return _perceive(several=False)


def cameras() -> int:
    """`cameras_node`."""
    return _perceive(several=True)


def _perceive(*, several: bool) -> int:
    def start(context: Any, stack: ExitStack) -> list[Any]:
        from bnn_perception.ros.perception.cameras import camera_nodes
        from bnn_perception.ros.perception.node import PerceptionNode

        gc.freeze()  # A search for garbage among the libraries' objects would hold every thread up for several frames.
        stack.callback(gc.unfreeze)  # Otherwise Triton complains of leaks at the exit.
        made = []
        for node in camera_nodes(context) if several else [PerceptionNode(context=context)]:
            stack.callback(node.destroy_node)
            stack.callback(node.on_cleanup)
            node.autostart()
            made.append(node)
        return made

    return _run(start)


def fusion() -> int:
    """`fusion_node`."""

    def start(context: Any, stack: ExitStack) -> Any:
        require_ros("nav_msgs", "std_srvs")
        from bnn_perception.ros.planning import FusionNode

        stack.callback((node := FusionNode(context=context)).destroy_node)
        return [node]

    return _run(start)


def planner() -> int:
    """`planner_node`."""

    def start(context: Any, stack: ExitStack) -> Any:
        require_ros("nav_msgs")
        from bnn_perception.ros.planning import PlannerNode

        stack.callback((node := PlannerNode(context=context)).destroy_node)
        stack.callback(node.halt)
        return [node]

    return _run(start)


def _run(start: Callable[[Any, ExitStack], Any]) -> int:
    _on_signals(_interrupt)
    status = 0
    try:
        with suppress(KeyboardInterrupt), explaining_failed_imports():
            _spin(start)
    except BnnError as error:
        print(f"error: {error}", file=sys.stderr, flush=True)
        status = 3 if isinstance(error, RestartError) else 2
    _on_signals(signal.SIG_IGN)
    if status == 3 or any(thread.name == "inference" for thread in threading.enumerate()):
        os._exit(status)  # Python's own exit can hang or abort on a dead GPU, or on a thread that is stuck in torch.
    return status


def _spin(start: Callable[[Any, ExitStack], Any]) -> None:
    require_ros("bnn_msgs")
    from rclpy.exceptions import NameValidationException
    from rclpy.executors import SingleThreadedExecutor

    with ros_context(sys.argv) as context, ExitStack() as stack:
        try:
            nodes = start(context, stack)
        except NameValidationException as error:
            raise RosError(f"A parameter gives a name that ROS refuses: {one_line(error)}.") from error
        executor = SingleThreadedExecutor(context=context)
        stack.callback(executor.shutdown, 0)
        for node in nodes:
            executor.add_node(node)
        executor.spin()


def _on_signals(handler: Callable[..., None] | signal.Handlers) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handler)


def _interrupt(*_: object) -> NoReturn:
    """Only the first signal counts: on Ctrl-C, both the terminal and `ros2 launch` send one."""
    _on_signals(lambda *_: None)  # With SIG_IGN, Python would print an error for one that is already pending.
    # A library may swallow the exception, and a clean-up may never end.
    deadline = threading.Timer(_SHUTDOWN_LIMIT, os._exit, [0])
    deadline.daemon = True
    deadline.start()
    raise KeyboardInterrupt


if __name__ == "__main__":
    sys.exit(main())
