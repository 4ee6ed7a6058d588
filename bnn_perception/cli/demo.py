from pathlib import Path
from typing import Annotated

import typer

from bnn_perception.cli import options
from bnn_perception.cli.replay import run_replay
from bnn_perception.console import say

DEMO_DRIVE = Path(__file__).parent.parent / "drives" / "highway_then_dirt"
MONITORED_DRIVE = DEMO_DRIVE.with_name("their_network")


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
    from bnn_perception.inference.parameters import Parameters
    from bnn_perception.parameter_files import validated

    def play(drive: Path, name: str, folder: Path) -> None:
        parameters = validated(Parameters, {"model": name, "device": device})
        run_replay(
            [drive],
            folder,
            parameters,
            topic,
            rate=rate,
            limit=limit,
            live=True,
            speed=speed,
            domain=domain,
            record=True,
            overwrite=True,
        )

    if path is None:
        say("Playing a simulated drive: highway, an unknown obstacle from 7 s, then a dirt track from 10 s.")
    play(path or DEMO_DRIVE, model or ("road" if path else "sim"), out)
    if path is None and model is None:
        say("Monitoring another node's masks: highway, an unknown obstacle from 3 s, then dusk from 6 s.")
        play(MONITORED_DRIVE, "sim-monitor", out / "monitor")
