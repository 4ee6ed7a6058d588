"""Running a real node as a child process, with its traffic on this host and away from any vehicle that runs on it."""

import ctypes
import functools
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from bnn_perception.errors import RosError
from bnn_perception.ros.common.context import LOOPBACK_PROFILE, PROFILE_VARIABLES, profile_variable

_PRIVATE_DOMAINS = range(60, 102)
_PR_SET_PDEATHSIG = 1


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


class NodeProcess:
    def __init__(self, process: "subprocess.Popen[bytes]", log: Path) -> None:
        self._process = process
        self._log = log

    def check(self) -> None:
        """If the node has ended, raise with its last words."""
        if (status := self._process.poll()) is not None:
            lines = self._log.read_text(encoding="utf-8", errors="replace").strip().splitlines() or [""]
            if lines[-1].startswith("error: "):
                raise RosError(lines[-1].removeprefix("error: "))
            raise RosError(f"perception_node ended with status {status}. {lines[-1]}")


@contextmanager
def node_process(parameters: Mapping[str, object], environment: Mapping[str, str]) -> Iterator[NodeProcess]:
    with tempfile.TemporaryDirectory(prefix="bnn-node-") as scratch:
        file, log = Path(scratch, "parameters.yaml"), Path(scratch, "node.log")
        # ROS reads an unquoted `2024` or `no` as a number or a flag, even where a folder's name is meant.
        values = {key: DoubleQuotedScalarString(v) if isinstance(v, str) else v for key, v in parameters.items()}
        YAML().dump({"/**": {"ros__parameters": values}}, file)
        command = [sys.executable, "-m", "bnn_perception.ros.main", "--ros-args", "--params-file", str(file)]
        # Even if this process is killed outright, the node must not run on.
        follow = functools.partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, int(signal.SIGTERM))
        with log.open("wb") as output:
            process = subprocess.Popen(
                command, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output, preexec_fn=follow
            )
        try:
            yield NodeProcess(process, log)
        finally:
            process.terminate()
            try:
                process.wait(15)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
