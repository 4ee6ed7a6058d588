from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from bnn_perception.cli import options
from bnn_perception.console import say, warn


def _rate(value: float) -> float:
    if not 1e-4 <= value <= 0.5:
        raise typer.BadParameter("must be a share from 0.0001 to 0.5, such as 0.05 for 5%.")
    return value


def calibrate(
    context: typer.Context,
    paths: Annotated[list[Path], typer.Argument(metavar="INPUT...", help="Ordinary drives of one camera, unlabelled.")],
    out: options.NewBundle,
    model: options.Model = "road",
    false_alarm_rate: Annotated[
        float, typer.Option(callback=_rate, help="The share of ordinary frames to flag.")
    ] = 0.05,
    frames: Annotated[int, typer.Option(min=1, max=20000, help="About the most frames to use, evenly spaced.")] = 600,
    ignore_mask: Annotated[Path | None, typer.Option(help="The ignore_mask that the node will run with.")] = None,
    topic: options.Topic = None,
    limit: options.Limit = None,
    rate: options.Rate = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    params_file: options.ParamsFile = None,
    node: options.Node = "bnn_perception",
) -> None:
    """Fit the alarm to your own camera: what counts as familiar changes, and what the heads have learned does not."""
    from bnn_perception.cli.parameters import node_parameters
    from bnn_perception.sources import open_source

    parameters = node_parameters(context, params_file, node)
    with ExitStack() as stack:
        sources = [stack.enter_context(open_source(path)) for path in paths]
        cameras = [source.camera(topic) for source in sources]
        from bnn_perception.training.calibrate import Footage, calibrate_model

        footage = [Footage(source, camera, rate, limit) for source, camera in zip(sources, cameras, strict=True)]
        calibration = calibrate_model(parameters, footage, out, false_alarm_rate=false_alarm_rate, frames=frames)
    for warning in calibration.warnings:
        warn(warning)
    say(f"Calibrated for a false-alarm rate of {100 * false_alarm_rate:g}%, on {calibration.description}.")
    say(f"{calibration.kind}: {out}")
