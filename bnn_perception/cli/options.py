"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from bnn_perception.schema import checked_samples

INPUT_HELP = "A ROS 2 or ROS 1 bag, a video, or a folder of images."


def _positive(value: float | None) -> float | None:
    if value is not None and not 1e-3 <= value <= 1e6:
        raise typer.BadParameter("must be from 0.001 to 1000000.")
    return value


Input = Annotated[Path, typer.Argument(metavar="INPUT", help=INPUT_HELP)]
Topic = Annotated[str | None, typer.Option(help="The image topic, for a bag with several cameras.")]
Limit = Annotated[int | None, typer.Option(min=1, max=10**12, help="Stop after this many frames of an input.")]
Rate = Annotated[
    float | None,
    typer.Option(
        callback=_positive,
        help="Frames for each second of the recording: thins a bag or video, and times a folder (default 10).",
    ),
]
Speed = Annotated[float | None, typer.Option(callback=_positive, help="Publish at this multiple of the recorded pace.")]
Model = Annotated[str, typer.Option(help="A shipped bundle's name, a bundle's folder, or package.module:factory.")]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]
Precision = Annotated[str, typer.Option(help="auto, float32, float16 (on CUDA) or int8 (on a CPU).")]
Calibration = Annotated[str, typer.Option(metavar="FOLDER", help="What `bnn calibrate` wrote for this model.")]
AlarmOn = Annotated[str, typer.Option(help="What raises the alarm: novelty, expected_error or either.")]
ParamsFile = Annotated[
    list[Path] | None,
    typer.Option(help="The node's own parameter file. It may be repeated, and an option given here wins over it."),
]
Node = Annotated[str, typer.Option(help="The perception node's full name, if the parameter file is for several.")]
Samples = Annotated[int, typer.Option(callback=checked_samples, help="Networks sampled for each frame.")]
Domain = Annotated[
    int | None,
    typer.Option(min=0, max=232, help="Run the live node in this ROS domain, to watch it. Default: a private one."),
]
NewBundle = Annotated[Path, typer.Option(help="The new bundle's folder, which must not exist yet.")]
Data = Annotated[Path | None, typer.Option(help="Where the config's paths start. Default: its folder.")]
Cache = Annotated[Path | None, typer.Option(help="For features and checkpoints. Default: ~/.cache.")]
Ray = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Spread over this Ray cluster, or `local`.")]
RayCpus = Annotated[int, typer.Option(min=1, help="Cores for each Ray worker.")]
Backend = Annotated[str, typer.Option(help="auto, torch, onnx or tensorrt.")]
PixelRange = Annotated[
    str, typer.Option(metavar="LOW:HIGH", help="For 16-bit images, the values that are black and white, as in 0:4095.")
]
Seed = Annotated[int, typer.Option(min=0, max=2**63 - 1, help="Chooses the sampled networks.")]
MsgPath = Annotated[
    list[Path] | None,
    typer.Option(
        exists=True, file_okay=False, help="A folder with .msg files, for bags that do not define their types."
    ),
]
