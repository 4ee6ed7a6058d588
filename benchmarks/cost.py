"""The figures in docs/performance.md: what sampling costs on a CPU, and the live node's memory."""

import argparse
import statistics
import time

import numpy as np
import psutil
import torch
from torch.nn import functional

from bnn_perception import Perception
from bnn_perception.network.bundle import load_bundle
from bnn_perception.network.trunk import resize
from bnn_perception.ros.live import LiveEngine
from bnn_perception.sources import Frame

CAMERAS = [(480, 640), (1080, 1920)]


def picture(height, width):
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)


def deterministic_pass(model):
    """The same trunk and heads with dropout off, to labels and an angle: no measures and no novelty."""
    bundle = load_bundle(model)
    trunk = bundle.load_trunk()

    @torch.no_grad()
    def run(rgb):
        size = trunk.input_size(*rgb.shape[:2], bundle.manifest.trunk.pixels)
        image = resize(torch.from_numpy(rgb)[None].permute(0, 3, 1, 2), size)
        features = trunk(image)
        labels = bundle.segmentation(features, image).max(dim=1, keepdim=True).indices.to(torch.uint8)
        return functional.interpolate(labels, rgb.shape[:2]), bundle.steering(bundle.steering.pool(features))

    return run


def compare(model, repeats):
    contenders = [deterministic_pass(model), Perception.load(model, device="cpu", samples=32)]
    for height, width in CAMERAS:
        rgb, times = picture(height, width), ([], [])
        for _ in range(repeats + 2):
            for run, taken in zip(contenders, times, strict=True):  # Interleaved, so that both meet the same load.
                start = time.perf_counter()
                run(rgb)
                taken.append(1000 * (time.perf_counter() - start))
        plain, sampled = (statistics.median(taken[2:]) for taken in times)
        print(f"{width}x{height}: one pass {plain:.0f} ms, T = 32 {sampled:.0f} ms, ratio {sampled / plain:.2f}")


def node_memory(model, repeats):
    rgb, peak = picture(*CAMERAS[-1]), 0
    frames = (Frame(index, index, lambda: rgb) for index in range(repeats))
    for _ in LiveEngine({"model": model, "device": "cpu"}, speed=None, domain=None).run(frames, record=False):
        (node,) = psutil.Process().children()
        with open(f"/proc/{node.pid}/status") as status:
            peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    print(
        f"perception_node at 1920x1080, with all that --record subscribes to: peak {peak * 1024 / 1e6:.0f} MB resident"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="road")
    parser.add_argument("--repeats", type=int, default=20)
    arguments = parser.parse_args()
    print(f"{arguments.model}, torch {torch.__version__}, {torch.get_num_threads()} threads")
    compare(arguments.model, arguments.repeats)
    node_memory(arguments.model, arguments.repeats)


if __name__ == "__main__":
    main()
