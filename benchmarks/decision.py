"""CPU time for fusion and planning on one core, from a frame's maps to a decision, on the demo drive."""

import argparse
import time
from pathlib import Path

import cv2
import numpy as np
import torch

import bnn_perception
from bnn_perception import Perception
from bnn_perception.decision.evidence import Evidence
from bnn_perception.decision.fusion import Fusion
from bnn_perception.decision.lens import Lens
from bnn_perception.decision.planner import Planner
from bnn_perception.decision.poses import Mounting, Pose
from bnn_perception.sources import open_source


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="road")
    perception = Perception.load(parser.parse_args().model)
    with open_source(Path(bnn_perception.__file__).parent / "drives/highway_then_dirt") as source:
        frames = list(source.frames(source.camera()))[::18]
    pictures = [frame.decode() for frame in frames]
    predictions = [perception(picture) for picture in pictures]
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    drivable = perception.manifest.drivable
    fusion, planner, mounting = Fusion(), Planner(), Mounting.of_angles([1.8, 0, 1.5, 0, 0.105, 0])
    times = []
    for step in range(500):
        p, pose = predictions[step % len(predictions)], Pose(0.8 * step, 0.1 * step, 0.01 * step)
        start = time.thread_time()
        evidence = Evidence.of(
            p.segmentation.probabilities,
            drivable,
            mutual_information=p.segmentation.mutual_information,
            novelty=p.novelty,
            novelty_limit=perception.manifest.novelty.limit,
            picture=pictures[step % len(pictures)],
        )
        fusion.add(evidence, Lens.of(frames[0].camera_info), mounting, pose=pose, stamp_ns=step * 10**8)
        grid, _ = fusion.occupancy(), fusion.uncertainty()
        fused = time.thread_time()
        planner.decide(p.steering.samples, p.steering.sample_variances, grid, pose=pose)
        planner.corridor_risk(8.0, p.steering.samples, grid, pose=pose)
        times.append((fused - start, time.thread_time() - fused, time.thread_time() - start))
    for name, taken in zip(("fusion", "planning", "both"), 1000 * np.array(times).T, strict=True):
        print(f"{name}: median {np.median(taken):.1f} ms, 99th percentile {np.quantile(taken, 0.99):.1f} ms")


if __name__ == "__main__":
    main()
