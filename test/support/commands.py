"""Running the installed executables as a user would."""

import csv
import subprocess
import sys
from pathlib import Path

from bnn_perception.cli.main import app

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent


def bnn(*arguments, **options):
    command = [BIN / "bnn", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, check=False, **options)


def succeed(*arguments, **options):
    run = bnn(*arguments, **options)
    assert run.returncode == 0, run.stderr
    return run


def refusal(*arguments, **options):
    """The one line that the command prints as it exits with status 2."""
    run = bnn(*arguments, **options)
    assert run.returncode == 2, run.stderr
    line, *others = run.stderr.splitlines()
    assert not others, run.stderr
    assert line.startswith("error: ")
    return line


def read_rows(folder):
    with (folder / "frames.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def here(*arguments):
    """The exit status of a command run in this process, which saves importing torch again. A refusal is raised."""
    return app([str(argument) for argument in arguments], standalone_mode=False) or 0
