"""The product's end of the bridge. MetaDrive runs in its own environment and process, in lockstep with the caller."""

import multiprocessing
import subprocess
import tempfile
from pathlib import Path

from bnn_perception.errors import BnnError
from sim.protocol import Command, Observation, Shift, Start

ROOT = Path(__file__).resolve().parent.parent
PYTHON = ROOT / ".venv-sim/bin/python"


class Simulator:
    """Use it as a context manager. Simulated time passes only in `step`."""

    def __init__(self) -> None:
        if not PYTHON.exists():
            raise BnnError("The simulator is not installed. Run `make sim`.")
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._connection, theirs = multiprocessing.Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [PYTHON, "-m", "sim.server", str(theirs.fileno())],
                cwd=ROOT,
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
            )

    def __enter__(self) -> "Simulator":
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()
        self._process.kill()
        self._process.wait()
        self._log.close()

    def reset(self, start: Start) -> Observation:
        """Begin on a marked highway by day. The same start and commands give the same drive, up to float32 rounding."""
        return self._ask(start)

    def shift(self, shift: Shift) -> Observation:
        """The same moment, seen under a new condition."""
        return self._ask(shift)

    def step(self, command: Command) -> Observation:
        return self._ask(command)

    def _ask(self, request: Start | Shift | Command) -> Observation:
        try:
            self._connection.send(request)
            observation: Observation = self._connection.recv()
        except (EOFError, OSError) as error:
            self._process.wait()
            self._log.seek(0)
            last_words = "\n".join(self._log.read().decode(errors="replace").splitlines()[-12:])
            raise BnnError(f"The simulator stopped. It needs Mesa's EGL (docs/simulator.md).\n{last_words}") from error
        return observation
