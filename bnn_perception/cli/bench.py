import dataclasses
import json
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from bnn_perception.cli import options
from bnn_perception.console import say, warn


def bench(
    model: options.Model = "road",
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    backend: options.Backend = "auto",
    samples: options.Samples = 32,
    width: Annotated[int, typer.Option(min=1, max=8000, help="The camera's, in pixels.")] = 1920,
    height: Annotated[int, typer.Option(min=1, max=8000, help="The camera's, in pixels.")] = 1080,
    frames: Annotated[int, typer.Option(min=1, max=10**6, help="Frames to time.")] = 100,
    random_weights: Annotated[
        bool, typer.Option("--random-weights", help="Use a random backbone of the same shape, and download nothing.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")] = False,
) -> None:
    """Measure latency, its stages and peak memory on this machine."""
    from bnn_perception import Perception
    from bnn_perception.evaluation.bench import measure, with_random_backbone
    from bnn_perception.model.bundle import load_bundle
    from bnn_perception.model.kinds import read_model

    with tempfile.TemporaryDirectory(prefix="bnn-bench-") as scratch:
        source = with_random_backbone(load_bundle(model), Path(scratch)) if random_weights else read_model(model)
        perception = Perception(source, device=device, precision=precision, backend=backend, samples=samples)
        cost = measure(perception, width=width, height=height, frames=frames)
    for fallback in cost.fallbacks:
        warn(f"{fallback}.")
    if as_json:
        say(json.dumps(dataclasses.asdict(cost) | {"random_weights": random_weights}))
        return
    say(f"{cost.model}{' with random weights' if random_weights else ''}, {cost.samples} samples, {width}x{height}")
    say(f"{cost.backend} on {cost.hardware}")
    say(f"Latency over {frames} frames: median {cost.median_ms:.1f} ms, 99th percentile {cost.p99_ms:.1f} ms")
    for stage, milliseconds in cost.stages_ms.items():
        say(f"  {stage:14}{milliseconds:8.1f} ms {milliseconds / sum(cost.stages_ms.values()):5.0%}")
    on_gpu = "" if cost.peak_gpu_mb is None else f", {cost.peak_gpu_mb:.0f} MB allocated on the GPU"
    say(f"Peak memory: {cost.peak_resident_mb:.0f} MB resident{on_gpu}")
