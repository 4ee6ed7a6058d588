from pathlib import Path
from typing import Annotated

import typer

from bnn_perception.cli import options
from bnn_perception.cli.calibrate import say_risk
from bnn_perception.console import say, warn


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
    """Make a bundle of a network that you already have, with no retraining. Its answers stay as they are."""
    from bnn_perception.training.adoption.config import read_adoption

    settings = read_adoption(config, data)
    from bnn_perception.training.adoption import adopt as adoption
    from bnn_perception.training.adoption.segmentation import SegmentationFit

    done = adoption.adopt(settings, out, cache=cache, msg_path=msg_path or [], device=device, warn=warn)
    manifest, given, output = done.manifest, done.manifest.network.input, done.manifest.network.output
    mean, std = (", ".join(f"{value:.4g}" for value in values) for values in (given.mean, given.std))
    say(
        f"Input: {given.size[0]}x{given.size[1]}, {given.order}, {given.layout}, {given.interpolation} resizing, "
        f"(pixel * {given.scale:.4g} - [{mean}]) / [{std}]."
    )
    what = f"{output.holds} for {len(manifest.drivable)} classes" if manifest.segmentation else "a steering angle"
    say(f"Output: {output.name}, read as {what}. Dropout layers that are sampled: {len(manifest.network.dropout)}.")
    if isinstance(fit := done.fit, SegmentationFit):
        say(
            f"On held-out familiar frames, the second opinion agrees with the network on {fit.agreement:.1%} of pixels."
        )
        say("The mask is the network's own." if manifest.has_own_mask else "The mask is the second opinion's.")
        if not manifest.has_own_mask:
            say(f"The network's own accuracy on the labelled pixels is {fit.network_accuracy:.1%}.")
        say_risk(fit.risk, fit.accuracy)
    else:
        say(f"On held-out frames, the second opinion differs from the network by {fit.disagreement:.4f} rad (RMS).")
        if fit.network_error is None:
            say("The interval is not calibrated. For that, give `familiar` footage its `steering` topic or log.")
        else:
            say(f"The network is {fit.network_error:.4f} rad from the driver, and the head {fit.head_error:.4f}.")
            say("The 90% interval is calibrated on the driver's angles.")
    stages = ", ".join(f"{stage} {1000 * seconds:.0f}" for stage, seconds in done.stages.items())
    say(f"A frame takes {1000 * sum(done.stages.values()):.0f} ms here: {stages}.")
    say(f"Look at {out / adoption.PREVIEW}. If the network's answers are wrong there, so is `input`.")
    say(f"Bundle: {out}")
