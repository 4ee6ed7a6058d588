from pathlib import Path
from typing import Annotated

import typer

from bnn_perception.cli import options
from bnn_perception.console import say, warn


def adopt(
    config: Annotated[
        Path, typer.Argument(metavar="CONFIG.yaml", help="The network, and drives that it is trusted on.")
    ],
    out: options.NewBundle,
    data: options.Data = None,
    cache: options.Cache = None,
    device: options.Device = "auto",
) -> None:
    """Make a bundle of a network that you already have, with no retraining. Its answers stay as they are."""
    from bnn_perception.training.adoption.config import read_adoption

    settings = read_adoption(config, data)
    from bnn_perception.training.adoption import adopt as adoption

    done = adoption.adopt(settings, out, cache=cache, device=device, warn=warn)
    manifest, given, output = done.manifest, done.manifest.network.input, done.manifest.network.output
    mean, std = (", ".join(f"{value:.4g}" for value in values) for values in (given.mean, given.std))
    say(
        f"Input: {given.size[0]}x{given.size[1]}, {given.order}, {given.layout}, {given.interpolation} resizing, "
        f"(pixel * {given.scale:.4g} - [{mean}]) / [{std}]."
    )
    what = f"{output.holds} for {len(manifest.drivable)} classes" if manifest.segmentation else "a steering angle"
    say(f"Output: {output.name}, read as {what}. Dropout layers that are sampled: {len(manifest.network.dropout)}.")
    if risk := manifest.risk:
        say(f"Fitted the expected error to {risk.calibrated_on}, at a temperature of {risk.temperature:.2f}.")
    if manifest.segmentation:
        say("The head changes the mask." if manifest.correction else "The mask is the network's own.")
    stages = ", ".join(f"{stage} {1000 * seconds:.0f}" for stage, seconds in done.stages.items())
    say(f"A frame takes {1000 * sum(done.stages.values()):.0f} ms here: {stages}.")
    say(f"Look at {out / adoption.PREVIEW}. If the network's answers are wrong there, so is `input`.")
    say(f"Bundle: {out}")
