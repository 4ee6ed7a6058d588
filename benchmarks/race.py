"""The latency of several bundles at 1080p, as `Perception.load` gives them. An adopted network also runs alone."""

import argparse
import statistics
import time

import torch

from bnn_perception import Perception
from bnn_perception.evaluation.bench import hardware, picture
from bnn_perception.model.adopted import AdoptedModel


def race(runs, frames, rounds, budget):
    """Milliseconds. All take turns, so that they meet the same load, until the rounds or their budget end."""
    times = {name: [] for name in runs}
    for turn in range(rounds + 1):
        for name, run in runs.items():
            if sum(times[name]) < 1000 * budget:
                start = time.perf_counter()
                run(frames[turn % len(frames)])
                times[name].append(1000 * (time.perf_counter() - start))
    # The first run warms up. It counts only if it spent the whole budget.
    return {name: taken[1:] or taken for name, taken in times.items()}


def alone(model):
    """From the same frame to the same mask or angle, with no backbone and no measures."""
    spec = model.bundle.manifest.network

    def run(rgb):
        output = next(model.network(spec.input.of(torch.from_numpy(rgb)[None])))
        return output if spec.angles else spec.mask(spec.seen_logits(output, rgb.shape[:2]), rgb.shape[:2])

    return run


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["road", "road-small", "road-fast"])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--rounds", type=int, default=50)
    arguments = parser.parse_args()
    runs = {}
    for name in arguments.models:
        perception = runs[name] = Perception.load(name, device=arguments.device)
        perception.warm_up(1080, 1920)
        if isinstance(perception.model, AdoptedModel) and perception.model.bundle.graphs:
            runs[f"{name}, the network alone"] = alone(perception.model)
    print(hardware(perception.device))
    frames = [picture(1080, 1920, seed) for seed in range(2)]
    for name, times in race(runs, frames, arguments.rounds, float("inf")).items():
        print(f"{name}: median {statistics.median(times):.1f} ms, slowest {max(times):.1f} ms")


if __name__ == "__main__":
    main()
