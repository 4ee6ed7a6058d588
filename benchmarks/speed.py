"""Thirty-two samples against one pass, and against other libraries. `make speed` builds their environment first."""

import argparse
import copy
import dataclasses
import json
import statistics
import tempfile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

import contenders
from bnn_perception import Perception
from bnn_perception.evaluation.bench import hardware, picture, with_random_backbone
from bnn_perception.model.bundle import Bundle, load_bundle
from bnn_perception.model.stored import TrainedModel
from bnn_perception.runtime.runtimes import choose_device
from race import race

HEADLINE = (32, 1920, 1080)
SWEEP = [(samples, 1920, 1080) for samples in (1, 8, 32, 128)]
CAMERAS = [(32, 480, 360), (32, 1280, 720), (32, 3840, 2160)]
PEERS = {"naive loop": contenders.naive, "torch-uncertainty": contenders.torch_uncertainty, "baal": contenders.baal}


def ours(backbone, bundle, device, samples):
    class Given(Bundle):
        def load_backbone(self):
            return backbone

    given = Given(*(getattr(bundle, field.name) for field in dataclasses.fields(bundle)))
    backend = "torch" if isinstance(backbone, contenders.Recalled) else "auto"
    return Perception(given, device=str(device), samples=samples, backend=backend)


def on_the_heads(backbone, bundle, device, samples):
    peers = PEERS | {"torch-uncertainty, looped": contenders.torch_uncertainty_looped}
    runs = {"one pass": contenders.one_pass(backbone, bundle, device), "ours": ours(backbone, bundle, device, samples)}
    return runs | {
        f"{name}, heads": contenders.peer(wrap, backbone, bundle, device, samples, whole=False)
        for name, wrap in peers.items()
    }


def check_same_network(runs, reference, rgb):
    """A peer that computed something else would be no comparison. Their dropout masks differ from ours."""
    expected = reference(rgb).segmentation
    for name in (name for name in runs if name.endswith("heads")):
        probabilities, _, information, *_ = (tensor.numpy() for tensor in runs[name](rgb))
        gap = np.abs(probabilities - expected.probabilities).sum(axis=0).mean()
        if gap > 0.25 or not 0.5 < information.mean() / expected.mutual_information.mean() < 2:
            raise SystemExit(f"{name} does not give our results.")


def measure(bundle, device, arguments):
    backbone = bundle.load_backbone().to(device)
    int8 = Perception(bundle, precision="int8") if device.type == "cpu" and not TrainedModel(bundle).is_light else None
    for cell in [HEADLINE] if arguments.headline else SWEEP + CAMERAS:
        samples, width, height = cell
        frames = [picture(height, width, seed) for seed in range(2)]
        rounds, budget = (factor * (4 if cell == HEADLINE else 1) for factor in (arguments.rounds, arguments.budget))
        runs = on_the_heads(backbone, bundle, device, samples)
        if cell == HEADLINE:
            check_same_network(
                runs, ours(backbone, contenders.without_distance_term(bundle), device, samples), frames[0]
            )
        if int8:
            int8.samples, runs["ours, int8"] = samples, int8
        for name, wrap in PEERS.items():
            runs[f"{name}, whole"] = contenders.peer(wrap, backbone, bundle, device, samples, whole=True)
        yield f"T = {samples}, {width}x{height}", race(runs, frames, rounds, budget)
        if cell == HEADLINE:
            recalled = contenders.Recalled(backbone, frames, bundle.manifest.trunk.pixels)
            # Each has its own copy, or the turns of the two frames would be shared out among them.
            runs = {
                name: on_the_heads(copy.deepcopy(recalled), bundle, device, samples)[name]
                for name in on_the_heads(recalled, bundle, device, samples)
            }
            yield "the same, without the backbone", race(runs, frames, rounds, budget)


def table(results):
    def cell(times):
        return (
            "" if not times else f"{statistics.median(times):,.{0 if min(times) > 10 else 2}f}" + "*" * (len(times) < 3)
        )

    names = next(iter(results.values()))
    rows = [["", *results], ["---"] * (1 + len(results))]
    rows += [[name, *(cell(times.get(name)) for times in results.values())] for name in names]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def plot(results, title, path):
    figure = Figure(figsize=(9, 4.6), layout="constrained")
    axes = figure.subplots()
    counts, cells = [cell[0] for cell in SWEEP], [results["T = {}, {}x{}".format(*cell)] for cell in SWEEP]
    colours = {"one pass": "black", "ours": "C3", "naive loop": "C7", "torch-uncertainty": "C0", "baal": "C2"}
    for name in (name for name in cells[0] if "looped" not in name):
        style = {"whole": "o-", "heads": "o--", "int8": "s:"}.get(name.split(", ")[-1], "s-")
        medians = [statistics.median(times[name]) for times in cells]
        axes.loglog(counts, medians, style, color=colours[name.split(",")[0]], label=name, markersize=4)
    axes.set(xlabel="samples, T", ylabel="milliseconds for a 1080p frame", title=title)
    axes.set_xticks(counts, counts)
    axes.set_xticks([], minor=True)
    axes.yaxis.set_major_formatter("{x:,g}")
    axes.set_yticks([], minor=True)
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="road", help="a bundle with both heads, under MC dropout")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--random-weights", action="store_true", help="a random backbone: nothing is downloaded")
    parser.add_argument("--headline", action="store_true", help="only T = 32 at 1080p")
    parser.add_argument("--rounds", type=int, default=7, help="for each cell; the headline has four times as many")
    parser.add_argument("--budget", type=float, default=8, help="seconds for one contender in one cell, likewise")
    parser.add_argument("--out", type=Path, default=Path("out/speed"))
    arguments = parser.parse_args()
    device, bundle, results = choose_device(arguments.device), load_bundle(arguments.model), {}
    arguments.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        bundle = with_random_backbone(bundle, Path(scratch)) if arguments.random_weights else bundle
        for label, times in measure(bundle, device, arguments):
            print(label, flush=True)
            results[label] = times
    title = f"{arguments.model} on {hardware(device)}"
    print(f"\n{title}. Median milliseconds; * marks fewer than three runs.\n\n{table(results)}")
    (arguments.out / "speed.json").write_text(json.dumps({"title": title, "milliseconds": results}))
    if not arguments.headline:
        plot(results, title, arguments.out / "speed.png")


if __name__ == "__main__":
    main()
