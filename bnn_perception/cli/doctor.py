from typing import Annotated

import typer

from bnn_perception.cli import options
from bnn_perception.doctor.report import print_report


def doctor(
    model: options.Model = "road",
    device: Annotated[
        str, typer.Option(help="auto, cpu, cuda or cuda:N. With cuda, having no GPU is an error.")
    ] = "auto",
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")] = False,
) -> None:
    """Check this machine's libraries, ROS, DDS, backbone and GPU. The exit status is 1 if the node could not run."""
    raise typer.Exit(print_report(model=model, device=device, as_json=as_json))
