"""The memory that commands and nodes take, each in a process of its own."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import cv2
import psutil

from bnn_perception.evaluation.bench import peak_resident_mb, picture
from bnn_perception.ros.harness.isolation import stay_on_loopback

sys.path.append(str(Path(__file__).parent.parent / "test"))
from support.launch import launch_commands
from support.probe import Probe, image
from support.scenes import scene
from support.suites import TRUTH, write_drive, write_suite

ROOT = Path(__file__).parents[1]
STATUS = {"status": "bnn_msgs/msg/Status"}


def peak_of(*arguments):
    """MB. `ru_maxrss` starts at the size of the parent, so a small Python stands between."""
    between = "import os, subprocess, sys; _, status, usage = os.wait4(subprocess.Popen(sys.argv[1:]).pid, 0); "
    between += "print(usage.ru_maxrss); sys.exit(bool(status))"
    command = [sys.executable, "-c", between, sys.executable, "-m", "bnn_perception", *map(os.fspath, arguments)]
    return int(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.split()[-1]) * 1024 / 1e6


def evaluation(folder, model):
    for frames in (150, 1500):
        drive = write_drive(folder / f"drive{frames}", frames)
        suite = write_suite(folder, {"path": drive.name, "distribution": "in", **TRUTH}, block_seconds=10)
        peak = peak_of("evaluate", suite, "--model", model or "sim", "--out", folder / f"out{frames}")
        print(f"Evaluating {frames} labelled frames: {peak:.0f} MB")


def large_frame(folder, model):
    for name, pixels in zip(("images", "labels"), scene(0.0, 0), strict=True):
        (folder / name).mkdir()
        cv2.imwrite(str(folder / name / "0.png"), cv2.resize(pixels, (7680, 4320), interpolation=cv2.INTER_NEAREST))
    suite = write_suite(folder, {"path": "images", "distribution": "in", "labels": {"folder": "labels"}})
    peak = peak_of("evaluate", suite, "--model", model or "road", "--out", folder / "out")
    print(f"Evaluating one labelled 8K frame: {peak:.0f} MB")


def cycles(folder, model):
    with Probe(folder) as probe:
        node, sizes = psutil.Process(probe.start(model=model or "sim", autostart=False).pid), []
        for _ in range(30):
            if not (probe.transition("configure") and probe.transition("cleanup")):
                sys.exit("A transition failed.")
            sizes.append(node.memory_info().rss / 1e6)
    print("MB after each cycle of configuring and cleaning up:", *(f"{size:.0f}" for size in sizes))


def cameras(folder, model):
    for count in (1, 4):
        names = [f"camera{number}" for number in range(count)]
        arguments = {"cameras": f"[{', '.join(names)}]", "model": model or "road"}
        with Probe(folder) as probe:
            process = probe.spawn(*launch_commands(ROOT / "launch/cameras.launch.xml", **arguments))
            for name in names:
                probe.connect(STATUS | {"segmentation/mask": "sensor_msgs/msg/Image"}, f"/{name}/bnn_perception")
            publishers = [probe.camera(f"/{name}/image") for name in names]
            for stamp in range(1, 21):
                for publisher in publishers:
                    publisher.publish(image(picture(480, 640, stamp), stamp))
                for name in names:
                    probe.output("status", stamp, f"/{name}/bnn_perception")
            print(f"{count} of 640x480 in one process: {peak_resident_mb(process.pid):.0f} MB")


CASES = {case.__name__.replace("_", "-"): case for case in (evaluation, large_frame, cycles, cameras)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("--model")
    arguments = parser.parse_args()
    stay_on_loopback()
    with tempfile.TemporaryDirectory() as scratch:
        CASES[arguments.case](Path(scratch), arguments.model)


if __name__ == "__main__":
    main()
