from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bnn_perception.cli import options
from bnn_perception.cli.calibrate import say_risk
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
    from bnn_perception.training.adoption.detection import DetectionFit
    from bnn_perception.training.adoption.segmentation import SegmentationFit

    done = adoption.adopt(settings, out, cache=cache, msg_path=msg_path or [], device=device, warn=warn)
    manifest = done.manifest
    if manifest.answers:
        names = ", ".join(entry.name for entry in manifest.classes[bool(manifest.detection) :])
        say(f"It listens to the {manifest.answers.kind} on {manifest.answers.topic}{f', of {names}' if names else ''}.")
    else:
        _say_network(manifest)
    if isinstance(fit := done.fit, SegmentationFit):
        say(
            f"On held-out familiar frames, the second opinion agrees with the network on {fit.agreement:.1%} of pixels."
        )
        say("The mask is the network's own." if manifest.has_own_mask else "The mask is the second opinion's.")
        if not manifest.has_own_mask:
            say(f"The network's own accuracy on the labelled pixels is {fit.network_accuracy:.1%}.")
        say_risk(manifest.valid_risk, fit.accuracy)
    elif isinstance(fit, DetectionFit):
        say(
            f"On held-out familiar frames, the second opinion gives their boxes a probability of {fit.task.recall:.0%},"
        )
        say(f"and reports {fit.reports:.2f} missed objects a frame.")
        say(f"A frame is flagged if missed objects cover more than {fit.task.limit:.1%} of it.")
    else:
        say(f"On held-out frames, the second opinion differs from the network by {fit.disagreement:.4f} rad (RMS).")
        if fit.network_error is None:
            say("The interval is not calibrated. For that, give `familiar` footage its `steering` topic or log.")
        else:
            say(f"The network is {fit.network_error:.4f} rad from the driver, and the head {fit.head_error:.4f}.")
            say("The 90% interval is calibrated on the driver's angles.")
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
