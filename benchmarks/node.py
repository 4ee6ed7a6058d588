"""What the node adds to inference at 1080p, from the camera's publish call to the last of three subscribers."""

import argparse
import collections
import time

import numpy as np
import psutil
import torch

from bnn_perception.evaluation.bench import hardware, peak_resident_mb, picture
from bnn_perception.sources.source import IMAGE, stamp_ns
from rig import STATUS, TINY, Rig, image

TOPICS = {"segmentation/mask": IMAGE, "uncertainty/mutual_information": IMAGE, "steering": "bnn_msgs/msg/Steering"}


def run(model, frames, period):
    """With no `period`, each frame waits for the last one's results."""
    heard, statuses = collections.defaultdict(list), {}
    cameras = [image(picture(1080, 1920, seed)) for seed in range(2)]
    with Rig(model=model, cpu_threads=int(model == TINY), warm_up_width=1920, warm_up_height=1080) as rig:
        rig.subscribe("status", STATUS, lambda status: statuses.update({stamp_ns(status.header): status}))
        for topic, kind in TOPICS.items():
            rig.subscribe(topic, kind, lambda message: heard[stamp_ns(message.header)].append(time.monotonic_ns()))
        rig.connect()
        start = time.monotonic()
        for index in range(frames):
            rig.publish(camera := cameras[index % 2])
            if period:
                rig.spin(start + (index + 1) * period - time.monotonic())
            else:
                rig.spin(30, lambda camera=camera: len(heard[stamp_ns(camera.header)]) == len(TOPICS))
        rate = frames / (time.monotonic() - start)
        rig.spin(1)
        memory = peak_resident_mb(psutil.Process().children()[0].pid)
    whole = {stamp: times for stamp, times in heard.items() if len(times) == len(TOPICS) and stamp in statuses}
    inference = 1000 * np.array([statuses[stamp].inference_time for stamp in whole])
    added = np.array([(max(times) - stamp) / 1e6 for stamp, times in whole.items()]) - inference
    print(f"{model} at {rate:.1f} Hz: {frames - len(whole)} of {frames} frames lost; peak {memory:.0f} MB resident")
    print(f"  inference {np.median(inference):.1f} ms; the node adds {np.median(added):.1f} ms", end="")
    print(f", and {np.percentile(added, 99):.1f} ms at the 99th percentile")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="road")
    parser.add_argument("--frames", type=int, default=100)
    parser.add_argument("--seconds", type=int, default=60, help="at 30 Hz, with the stand-in")
    arguments = parser.parse_args()
    print(hardware(torch.device("cpu")))
    run(arguments.model, arguments.frames, None)
    run(TINY, 30 * arguments.seconds, 1 / 30)


if __name__ == "__main__":
    main()
