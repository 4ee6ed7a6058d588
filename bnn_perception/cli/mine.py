from pathlib import Path
from typing import Annotated

import typer

from bnn_perception.cli import options
from bnn_perception.console import say, warn


def mine(
    context: typer.Context,
    paths: Annotated[list[Path], typer.Argument(metavar="INPUT...", help=options.INPUT_HELP, exists=True)],
    count: Annotated[int, typer.Option(min=1, max=2000, help="How many frames to pick.")],
    out: Annotated[Path, typer.Option(help="The folder for the frames. Run again with it to resume.")],
    topic: options.Topic = None,
    limit: options.Limit = None,
    rate: options.Rate = None,
    pixel_range: options.PixelRange = "",
    msg_path: options.MsgPath = None,
    model: options.Model = "road",
    samples: options.Samples = 32,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    backend: options.Backend = "auto",
    calibration: options.Calibration = "",
    params_file: options.ParamsFile = None,
    node: options.Node = "bnn_perception",
    ray: options.Ray = None,
    ray_cpus: options.RayCpus = 2,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace frames that were picked into --out.")] = False,
) -> None:
    """Pick the frames most worth labelling: those that the model probably gets wrong, and unlike each other."""
    from bnn_perception.cli.parameters import node_parameters, portable
    from bnn_perception.datasets.description import Contents
    from bnn_perception.evaluation.fleet import Cluster
    from bnn_perception.evaluation.mining import run
    from bnn_perception.evaluation.mining.picked import PAGE
    from bnn_perception.reports.page import render_sheet

    parameters = portable(node_parameters(context, params_file, node))
    contents = Contents(topic=topic, limit=limit, rate=rate, pixel_range=parameters.pixel_range)
    cluster = Cluster(ray, ray_cpus) if ray else None
    mined = run.mine(
        paths,
        contents,
        parameters,
        out,
        count=count,
        cluster=cluster,
        msg_path=[folder.resolve() for folder in msg_path or []],
        render=render_sheet,
        overwrite=overwrite,
    )
    for warning in mined.warnings:
        warn(warning)
    if mined.resumed:
        say(f"Resumed: {mined.resumed} frames were already done.")
    say(f"Picked {mined.picked} of {mined.frames} frames, into {out / 'images'}. Any masks are model-labelled.")
    say(f"Contact sheet: {out / PAGE}")
    if config := mined.config:
        say(f"Once they are labelled: bnn {config.command} {out / config.name} --out BUNDLE")
