from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bnn_perception.cli import options
from bnn_perception.console import say, warn

if TYPE_CHECKING:
    from bnn_perception.model.adopted_manifest import AdoptedManifest


def adopt(
    config: Annotated[
        Path, typer.Argument(metavar="CONFIG.yaml", help="The network, and drives that it is trusted on.")
    ],
    out: options.NewBundle,
    data: options.Data = None,
    cache: options.Cache = None,
    msg_path: options.MsgPath = None,
    device: options.Device = "auto",
) -> None:
    """Make a bundle of your network, or of its topic, with no retraining. Its answers stay as they are."""
    from bnn_perception.training.adoption.config import read_adoption

    settings = read_adoption(config, data)
    from bnn_perception.training.adoption import adopt as adoption

    done = adoption.adopt(settings, out, cache=cache, msg_path=msg_path or [], device=device, warn=warn)
    manifest = done.manifest
    if manifest.answers:
        names = ", ".join(manifest.class_names[manifest.answers.kind == "detections" :])
        say(f"It listens to the {manifest.answers.kind} on {manifest.answers.topic}{f', of {names}' if names else ''}.")
    else:
        _say_network(manifest)
    for sentence in done.sentences:
        say(sentence)
    stages = ", ".join(f"{stage} {1000 * seconds:.0f}" for stage, seconds in done.stages.items())
    say(f"A frame takes {1000 * sum(done.stages.values()):.0f} ms here: {stages}.")
    say(f"Look at {out / adoption.PREVIEW}. If the network's answers are wrong there, so is the config.")
    say(f"Bundle: {out}")


def _say_network(manifest: "AdoptedManifest") -> None:
    given, output = manifest.network.input, manifest.network.output
    mean, std = (", ".join(f"{value:.4g}" for value in values) for values in (given.mean, given.std))
    say(
        f"Input: {given.size[0]}x{given.size[1]}, {given.order}, {given.layout}, {given.interpolation} resizing, "
        f"(pixel * {given.scale:.4g} - [{mean}]) / [{std}]."
    )
    what = f"{output.holds} for {len(manifest.classes)} classes" if manifest.classes else "a steering angle"
    say(f"Output: {output.name}, read as {what}. Dropout layers that are sampled: {len(manifest.network.dropout)}.")
