"""Keeping a replay's traffic on this host, and away from any vehicle that runs on it."""

import os
import random
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from bnn_perception.errors import RosError
from bnn_perception.ros.common.dds import LOOPBACK_PROFILE, PROFILE_VARIABLES, profile_variable

_PRIVATE_DOMAINS = range(60, 102)


def stay_on_loopback() -> None:
    """Set the environment of this process and its children. Call it before rclpy starts."""
    for name in (*PROFILE_VARIABLES, "ROS_STATIC_PEERS", "ROS_DISCOVERY_SERVER"):
        os.environ.pop(name, None)
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    if os.environ.get("ROS_DISTRO") == "humble":
        os.environ["ROS_LOCALHOST_ONLY"] = "1"
    os.environ[profile_variable()] = str(LOOPBACK_PROFILE)


@contextmanager
def private_domain() -> Iterator[int]:
    """Hold a ROS domain that is not this shell's, and that no other replay or test on this host holds."""
    with socket.socket(socket.AF_UNIX) as claim:
        for domain in random.sample(_PRIVATE_DOMAINS, len(_PRIVATE_DOMAINS)):
            if str(domain) == os.environ.get("ROS_DOMAIN_ID"):
                continue
            try:
                claim.bind(f"\0bnn_perception-domain-{domain}")  # The kernel frees the name when this process ends.
            except OSError:
                continue
            yield domain
            return
    raise RosError("Every private ROS domain is in use. Wait for another replay to end, or pass --domain.")
