"""The real `perception_node`, as a child process."""

import ctypes
import functools
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from bnn_perception.errors import RosError

_PR_SET_PDEATHSIG = 1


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
