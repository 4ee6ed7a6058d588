"""Starting and stopping rclpy, with the DDS settings without which a sender loses most raw camera frames."""

import importlib.util
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import distributions
from itertools import islice
from pathlib import Path
from typing import Any

from bnn_perception.errors import RosError, one_line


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


PROFILE_VARIABLES = ("FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE")
LARGE_IMAGES_PROFILE = Path(__file__).with_name("large_images.xml")
LOOPBACK_PROFILE = Path(__file__).with_name("loopback.xml")
SHARED_MEMORY = Path("/dev/shm")
PROFILE_REMEDY = (
    "For the camera's driver, set FASTRTPS_DEFAULT_PROFILES_FILE (from Kilted on, FASTDDS_DEFAULT_PROFILES_FILE) "
    "to share/bnn_perception/config/fastdds_large_images.xml."
)
_OWN_SETTINGS = (*PROFILE_VARIABLES, "FASTDDS_BUILTIN_TRANSPORTS", "ROS2_EASY_MODE")
"""The shipped profile would override the transports that any of these chooses."""
_OWN_FILES = ("DEFAULT_FASTRTPS_PROFILES.xml", "DEFAULT_FASTDDS_PROFILES.xml")
"""Fast DDS reads these from the working folder."""
_ROOM = 256 << 20
"""Bytes of shared memory for a camera and three nodes. A Docker container has 64 MiB by default."""


def middleware() -> str:
    return os.environ.get("RMW_IMPLEMENTATION") or "rmw_fastrtps_cpp"


def profile_variable() -> str:
    """Kilted, whose rclpy is version 9, renamed it and warns about the old name."""
    renamed = any(int(found.version.split(".")[0]) >= 9 for found in islice(distributions(name="rclpy"), 1))
    return PROFILE_VARIABLES[renamed]


def selected_profile() -> str:
    """Return the Fast DDS profile that the environment selects, if any."""
    return next(filter(None, map(os.environ.get, reversed(PROFILE_VARIABLES))), "")


def use_shipped_profile() -> None:
    """Give this process room for large messages, unless the user has set Fast DDS up. Call it before rclpy starts."""
    if any(map(os.environ.get, _OWN_SETTINGS)) or any(map(os.path.exists, _OWN_FILES)) or not _has_room():
        return
    # ROS adds its own transports to a profile's, so one with the network in it would undo ROS_LOCALHOST_ONLY.
    is_local = os.environ.get("ROS_LOCALHOST_ONLY") == "1"
    os.environ[profile_variable()] = str(LOOPBACK_PROFILE if is_local else LARGE_IMAGES_PROFILE)


def loss_remedy() -> str:
    settings = PROFILE_REMEDY if "fastrtps" in middleware() else "Enlarge the middleware's buffers."
    return f"{settings} `bnn doctor` checks that. Over a network, use a compressed transport."


def _has_room() -> bool:
    return SHARED_MEMORY.is_dir() and shutil.disk_usage(SHARED_MEMORY).free >= _ROOM
