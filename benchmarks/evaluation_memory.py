"""The peak memory of `bnn evaluate` on a labelled bag, and on one ten times as long."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent / "test"))
from support.suites import TRUTH, write_drive, write_suite


def peak(model, frames):
    with tempfile.TemporaryDirectory() as scratch:
        drive = write_drive(Path(scratch, "drive"), frames)
        suite = write_suite(drive.parent, {"path": drive.name, "distribution": "in", **TRUTH}, block_seconds=10)
        flags = ["--model", model, "--device", "cpu", "--out", drive.parent / "out"]
        command = [sys.executable, "-m", "bnn_perception", "evaluate", suite, *flags]
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit("bnn evaluate failed.")
    return usage.ru_maxrss * 1024 / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="sim")
    parser.add_argument("--frames", type=int, default=150)
    arguments = parser.parse_args()
    short, long = (peak(arguments.model, factor * arguments.frames) for factor in (1, 10))
    print(f"{arguments.frames} frames: {short:.0f} MB. Ten times as many: {long:.0f} MB ({long / short - 1:+.1%}).")


if __name__ == "__main__":
    main()
