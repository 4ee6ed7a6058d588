from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bnn_perception.cli import options
from bnn_perception.console import say, warn
from bnn_perception.errors import ConfigError

if TYPE_CHECKING:
    from bnn_perception.datasets.description import Labels


def _rate(value: float) -> float:
    if not 1e-4 <= value <= 0.5:
        raise typer.BadParameter("must be a share from 0.0001 to 0.5, such as 0.05 for 5%.")
    return value


def _confidence(value: float) -> float:
    if not 0.5 <= value <= 0.999:
        raise typer.BadParameter("must be a share from 0.5 to 0.999, such as 0.9 for 90%.")
    return value


def _harmful(value: float | None) -> float | None:
    if value is not None and not 0 < value < 1:
        raise typer.BadParameter("must be a share between 0 and 1, such as 0.15 for 15%.")
    return value


def calibrate(
    context: typer.Context,
    paths: Annotated[list[Path], typer.Argument(metavar="INPUT...", help="Ordinary drives of one camera.")],
    out: options.NewBundle,
    model: options.Model = "road",
    false_alarm_rate: Annotated[
        float, typer.Option(callback=_rate, help="The share of ordinary frames to flag.")
    ] = 0.05,
    harmful_error: Annotated[
        float | None,
        typer.Option(
            callback=_harmful,
            help="The highest limit that may be fitted for the expected error. By default the model's, usually 0.15.",
        ),
    ] = None,
    frames: Annotated[int, typer.Option(min=1, max=20000, help="About the most frames to use, evenly spaced.")] = 600,
    labels: Annotated[
        Path | None,
        typer.Option(
            exists=True,
            help="Labels for some of the frames: a folder of images named as they are, an export of CVAT or Label "
            "Studio, or a YAML file with the keys of a suite's `labels`. They refit the expected error.",
        ),
    ] = None,
    void: Annotated[list[int] | None, typer.Option(help="With --labels: a value to leave out, beside 255.")] = None,
    confidence: Annotated[float, typer.Option(callback=_confidence, help="With --labels: of the error bound.")] = 0.9,
    ignore_mask: Annotated[Path | None, typer.Option(help="The ignore_mask that the node will run with.")] = None,
    topic: options.Topic = None,
    limit: options.Limit = None,
    rate: options.Rate = None,
    pixel_range: options.PixelRange = "",
    msg_path: options.MsgPath = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    backend: options.Backend = "auto",
    params_file: options.ParamsFile = None,
    node: options.Node = "bnn_perception",
) -> None:
    """Fit the alarm to your own camera: what counts as familiar changes, and what the heads have learned does not."""
    from bnn_perception.cli.parameters import node_parameters
    from bnn_perception.datasets.description import Contents, Input

    parameters = node_parameters(context, params_file, node)
    if labels is None and (void or confidence != 0.9):
        raise ConfigError("--void and --confidence apply to labels. Add --labels.")
    spec, root = _labels(labels, void or []) if labels else (None, Path())
    contents = Contents(topic=topic, rate=rate, limit=limit, pixel_range=parameters.pixel_range, labels=spec)
    from bnn_perception.training.calibrate import calibrate_model

    calibration = calibrate_model(
        parameters,
        [Input(str(path), path.absolute(), root, contents) for path in paths],
        out,
        msg_path=msg_path or [],
        false_alarm_rate=false_alarm_rate,
        frames=frames,
        confidence=confidence,
        harmful_error=harmful_error,
    )
    for warning in calibration.warnings:
        warn(warning)
    for sentence in calibration.sentences:
        say(sentence)
    say(f"{calibration.kind}: {out}")


def _labels(path: Path, void: list[int]) -> tuple["Labels", Path]:
    """Also give the folder at which their relative paths start."""
    from bnn_perception.datasets.description import Labels
    from bnn_perception.datasets.truth import export_reader
    from bnn_perception.schema import read_yaml

    is_yaml = path.is_file() and not export_reader(path)
    labels, root = (read_yaml(path, Labels), path.parent) if is_yaml else (Labels(folder="."), path)
    return labels.model_copy(update={"void": [*labels.void, *void]}) if void else labels, root
