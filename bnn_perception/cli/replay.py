from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bnn_perception.answers import answer_topic_of
from bnn_perception.cli import options
from bnn_perception.console import say, warn
from bnn_perception.errors import ConfigError

if TYPE_CHECKING:
    from bnn_perception.inference.parameters import Parameters
    from bnn_perception.replay.engine import Engine


def replay(
    context: typer.Context,
    paths: Annotated[list[Path], typer.Argument(metavar="INPUT...", help=options.INPUT_HELP)],
    out: Annotated[Path, typer.Option(help="The folder for frames.csv, objects.csv, summary.json and report.html.")],
    topic: options.Topic = None,
    limit: options.Limit = None,
    rate: options.Rate = None,
    pixel_range: options.PixelRange = "",
    model: options.Model = "road",
    answer_topic: Annotated[
        str, typer.Option(help="For a bundle that listens, their node's topic. Default: the bundle's.")
    ] = "",
    samples: options.Samples = 32,
    seed: options.Seed = 0,
    resample: Annotated[bool, typer.Option("--resample", help="Draw new networks for each frame.")] = False,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    backend: options.Backend = "auto",
    calibration: options.Calibration = "",
    alarm_on: options.AlarmOn = "either",
    params_file: options.ParamsFile = None,
    node: options.Node = "bnn_perception",
    record: Annotated[bool, typer.Option("--record", help="Also write the node's topics to a bag.")] = False,
    live: Annotated[bool, typer.Option("--live", help="Go through the real node, over DDS on loopback.")] = False,
    speed: options.Speed = None,
    domain: options.Domain = None,
    stack: Annotated[
        bool, typer.Option("--stack", help="Also run fusion and planning, and write decisions.csv.")
    ] = False,
    mounting: Annotated[
        str | None, typer.Option(help="With --stack: 'x y z roll pitch yaw'. Default: from TF.")
    ] = None,
    rectified: Annotated[bool, typer.Option("--rectified", help="With --stack: the images are rectified.")] = False,
    path_from: Annotated[str | None, typer.Option(help="With --stack: steering, command or odometry.")] = None,
    on_alarm: Annotated[str | None, typer.Option(help="With --stack: slow, stop or ignore.")] = None,
    odom: Annotated[str | None, typer.Option(help="With --stack: the odometry topic, for a bag with several.")] = None,
    command: Annotated[
        str | None, typer.Option(help="With --stack: the command topic, for a bag with several.")
    ] = None,
    lidar: Annotated[
        str | None, typer.Option(help="With --stack: score the grid against this point cloud topic.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier replay in --out.")] = False,
) -> None:
    """Run the network over recorded drives, and write a table, a summary and a report.

    With --live, each frame waits for the last one's result, unless --speed sets the camera's pace.
    """
    from bnn_perception.cli.parameters import node_parameters, stack_parameters

    if not live and (speed is not None or domain is not None):
        raise ConfigError("--speed and --domain apply to the live node. Add --live.")
    stack_options = None
    if stack:
        from bnn_perception.replay.stack import StackOptions

        stack_options = StackOptions(*stack_parameters(context, params_file, node), odom, command, lidar)
    elif any((mounting, rectified, path_from, on_alarm, odom, command, lidar)):
        raise ConfigError("That option applies to fusion and planning. Add --stack.")
    parameters = stack_options.perception if stack_options else node_parameters(context, params_file, node)
    run_replay(
        paths,
        out,
        parameters,
        topic,
        live=live,
        speed=speed,
        domain=domain,
        rate=rate,
        limit=limit,
        record=record,
        overwrite=overwrite,
        stack=stack_options,
    )


def run_replay(
    paths: list[Path],
    out: Path,
    parameters: "Parameters",
    topic: str | None,
    *,
    rate: float | None,
    limit: int | None,
    live: bool,
    speed: float | None,
    domain: int | None,
    **run_options: Any,
) -> None:
    from bnn_perception.datasets.description import Contents, Input

    def make_engine() -> "Engine":
        if live:
            from bnn_perception.ros.common.context import require_ros

            require_ros("bnn_msgs")
            from bnn_perception.ros.harness.live import LiveEngine

            return LiveEngine(parameters, speed=speed, domain=domain)
        from bnn_perception.replay.engine import OfflineEngine
        from bnn_perception.runtime.loop import FrameLoop

        return OfflineEngine(FrameLoop.load(parameters), parameters)

    contents = Contents(topic=topic, rate=rate, limit=limit, pixel_range=parameters.pixel_range)
    with ExitStack() as stack:
        inputs = [(each, stack.enter_context(each.open())) for each in (Input.of(path, contents) for path in paths)]
        if (answers := answer_topic_of(parameters.model)) and parameters.answer_topic:
            answers = answers.model_copy(update={"topic": parameters.answer_topic})
        for _, source in inputs:
            source.camera(topic, answers)  # A wrong topic is refused before torch is loaded.
        from bnn_perception.replay.run import replay as run
        from bnn_perception.reports.page import render_report

        run_options |= {"parameters": parameters, "answers": answers, "settings": {"live": live, "speed": speed}}
        summary = run(inputs, make_engine, out, render_report=render_report, **run_options)
    for fallback in summary["fallbacks"]:
        warn(f"{fallback}.")
    for drive in summary["inputs"]:
        _describe(drive)
        if drive["stack"]:
            _describe_stack(drive["stack"])
    if run_options["record"]:
        say(f"Recording: {out / 'recording'}")
    say(f"Report: {out / 'report.html'}")


def _describe(drive: dict[str, Any]) -> None:
    from bnn_perception.replay import wording

    for warning in drive["warnings"]:
        warn(warning)
    for cause, count in drive["rejections"].items():
        warn(f"{drive['input']}: rejected {count} of its frames. {cause}")
    for state, count in drive["states"].items():
        if state != "ok":
            warn(f"{drive['input']}: {count} of its frames were {state}. {drive['state_details'][state]}")
    dropped = f", {drive['frames_dropped']} dropped" if drive["frames_dropped"] else ""
    say(f"{drive['input']}: {drive['frames']} frames{dropped}. {wording.flags(drive)}")
    if drive["flagged_by"]:
        spans = [
            f"{alarm['start']:.1f} s ({wording.by(alarm['raised_by'])}, until {alarm['end']:.1f} s)"
            for alarm in drive["alarms"]
        ]
        more = f" and {len(spans) - 5} more times" if len(spans) > 5 else ""
        say(f"The alarm rose at {', '.join(spans[:5])}{more}." if spans else "The alarm stayed quiet.")
    if drive["objects"]:
        say(wording.objects(drive["objects"]))
    for sentence in wording.withheld_bounds(drive["frames_without_bound"], drive["frames"]):
        say(sentence)


def _describe_stack(stack: dict[str, Any]) -> None:
    say(f"Decisions: {', '.join(f'{count} {action}' for action, count in stack['actions'].items())}.")
    for reason, count in stack["faults"].items():
        warn(f"{count} of the stops were for a fault. {reason}")
    if stack["lidar"] and (share := stack["lidar"]["within_20_m"]["obstacle_cells_called_free"]) is not None:
        say(f"Of the lidar's obstacle cells within 20 m, {share:.2%} were called free.")
