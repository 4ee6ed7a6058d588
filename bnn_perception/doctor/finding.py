"""The result of one check, and running one in a child process, which a broken library or driver may crash."""

import signal
import subprocess
import sys
from dataclasses import dataclass
from typing import Literal

Level = Literal["ok", "warning", "error"]


@dataclass(frozen=True)
class Finding:
    check: str
    level: Level
    """`error` means that the node could not run."""
    message: str
    remedy: str = ""


_TIMEOUT = 900


@dataclass(frozen=True)
class Outcome:
    output: str
    failure: str
    """The last line of its error, or nothing if it succeeded."""


def run_python(code: str, *arguments: str) -> Outcome:
    command = [sys.executable, "-c", code, *arguments]
    try:
        child = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=_TIMEOUT)
    except subprocess.TimeoutExpired:
        return Outcome("", f"it did not finish within {_TIMEOUT} s")
    if child.returncode < 0:
        return Outcome(child.stdout, f"it crashed with {signal.Signals(-child.returncode).name}")
    if child.returncode:
        lines = child.stderr.strip().splitlines() or [f"exit status {child.returncode}"]
        return Outcome(child.stdout, next((line for line in reversed(lines) if "Error" in line), lines[-1]).rstrip("."))
    return Outcome(child.stdout, "")
