from pathlib import Path
from typing import Annotated

import typer

from bnn_perception.cli import options
from bnn_perception.cli.replay import run_replay
from bnn_perception.console import say

DEMO_DRIVE = Path(__file__).parent.parent / "drives" / "highway_then_dirt"


def demo(
    path: Annotated[
        Path | None, typer.Argument(metavar="[INPUT]", help=f"{options.INPUT_HELP} Default: a simulated drive.")
    ] = None,
    out: Annotated[Path, typer.Option(help="The folder for the results; an earlier run is replaced.")] = Path(
        "out/demo"
    ),
    topic: options.Topic = None,
    limit: options.Limit = None,
    rate: options.Rate = None,
    model: Annotated[str | None, typer.Option(help="A bundle. Default: road for an INPUT, and sim without.")] = None,
    device: options.Device = "auto",
    speed: options.Speed = None,
    domain: options.Domain = None,
) -> None:
    """Play a drive into the real node over DDS, record what it publishes, and write a report."""
    if path is None:
        say("Playing a simulated drive: highway, an unknown obstacle from 7 s, then a dirt track from 10 s.")
    from bnn_perception.inference.parameters import Parameters
    from bnn_perception.parameter_files import validated

    parameters = validated(Parameters, {"model": model or ("road" if path else "sim"), "device": device})
    run_replay(
        [path or DEMO_DRIVE],
        out,
        parameters,
        topic,
        live=True,
        speed=speed,
        domain=domain,
        rate=rate,
        limit=limit,
        record=True,
        overwrite=True,
    )
