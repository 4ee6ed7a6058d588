from pathlib import Path
from typing import Annotated

import typer

from bnn_perception.cli import options
from bnn_perception.console import say, warn


def export(
    model: Annotated[str, typer.Argument(help="A shipped bundle's name, or a bundle's folder.")],
    out: Annotated[Path, typer.Option(help="The folder for model.onnx and model.json, which must not exist yet.")],
    width: Annotated[int, typer.Option(min=1, max=8000, help="The camera's, in pixels.")] = 640,
    height: Annotated[int, typer.Option(min=1, max=8000, help="The camera's, in pixels.")] = 480,
    samples: options.Samples = 32,
    seed: options.Seed = 0,
    calibration: options.Calibration = "",
    ignore_mask: Annotated[
        Path | None, typer.Option(help="An image that is white where pixels stay out of scores.")
    ] = None,
) -> None:
    """Write the whole predictor as one ONNX graph, to run without this package."""
    from bnn_perception.runtime import export as exporting
    from bnn_perception.runtime.perception import Perception
    from bnn_perception.sources.folder import read_mask

    ignore = read_mask(ignore_mask) if ignore_mask else None
    perception = Perception.load(
        model, device="cpu", backend="torch", samples=samples, seed=seed, calibration=calibration, ignore=ignore
    )
    if unsupported := exporting.export(perception, out, width=width, height=height):
        warn(f"TensorRT may not support these operators of the network: {', '.join(unsupported)}.")
    say(f"Wrote {out / exporting.GRAPH}, for frames of {width}x{height}. {exporting.DESCRIPTION} lists its outputs.")
