from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bnn_perception.answers import answer_topic_of
from bnn_perception.cli import options
from bnn_perception.console import say, warn
from bnn_perception.errors import ConfigError

if TYPE_CHECKING:
    from bnn_perception.ood.risk import RiskSpec
    from bnn_perception.training.labelled import LabelChoice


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
    from bnn_perception.sources import open_source

    parameters = node_parameters(context, params_file, node)
    choice = _label_choice(labels, void, confidence)
    with ExitStack() as stack:
        sources = [stack.enter_context(open_source(path, parameters.pixel_range, msg_path or [])) for path in paths]
        cameras = [source.camera(topic, answer_topic_of(parameters.model)) for source in sources]
        from bnn_perception.training.calibrate import calibrate_model
        from bnn_perception.training.labelled import Footage

        footage = [Footage(source, camera, rate, limit) for source, camera in zip(sources, cameras, strict=True)]
        calibration = calibrate_model(
            parameters,
            footage,
            out,
            false_alarm_rate=false_alarm_rate,
            frames=frames,
            labels=choice,
            harmful_error=harmful_error,
        )
    for warning in calibration.warnings:
        warn(warning)
    say(f"Calibrated for a false-alarm rate of {100 * false_alarm_rate:g}%, on {calibration.description}.")
    if calibration.risk:
        say_risk(calibration.risk, calibration.accuracy)
    say(f"{calibration.kind}: {out}")


def say_risk(risk: "RiskSpec", accuracy: float | None) -> None:
    """`accuracy` is there if the risk has just been fitted to labels."""
    if accuracy is not None:
        say(f"The mask's accuracy on the labelled pixels is {accuracy:.1%}.")
        say(f"Fitted the expected error to {risk.calibrated_on}, at a temperature of {risk.temperature:.2f}.")
    say(f"A frame's expected error is flagged above {risk.limit:.1%}.")
    if risk.frame.bound is None:
        say("No error bound is claimed, since none was fitted to enough labels from this footage.")
    else:
        say(f"The {risk.confidence:.0%} error bound is claimed only on frames like the labelled ones that set it.")


def _label_choice(path: Path | None, void: list[int] | None, confidence: float) -> "LabelChoice | None":
    if path is None:
        if void or confidence != 0.9:
            raise ConfigError("--void and --confidence apply to labels. Add --labels.")
        return None
    from bnn_perception.datasets.description import Labels
    from bnn_perception.datasets.truth import export_reader
    from bnn_perception.schema import read_yaml
    from bnn_perception.training.labelled import LabelChoice

    is_yaml = path.is_file() and not export_reader(path)
    labels, root = (read_yaml(path, Labels), path.parent) if is_yaml else (Labels(folder="."), path)
    return LabelChoice(labels.model_copy(update={"void": [*labels.void, *void]}) if void else labels, root, confidence)
