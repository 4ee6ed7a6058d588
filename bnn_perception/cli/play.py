import time
from typing import Annotated

import typer

from bnn_perception.answers import answer_topic_of
from bnn_perception.cli import options
from bnn_perception.console import say, warn
from bnn_perception.errors import ConfigError, InputError

_LOOP_PAUSE = 0.1


def play(
    path: options.Input,
    topic: options.Topic = None,
    to: Annotated[
        str, typer.Option(help="Publish here, with the /compressed twin and camera_info beside it.")
    ] = "/image",
    limit: options.Limit = None,
    rate: options.Rate = None,
    pixel_range: options.PixelRange = "",
    speed: options.Speed = 1.0,
    loop: Annotated[bool, typer.Option("--loop", help="Start again at the end.")] = False,
    clock: Annotated[bool, typer.Option("--clock", help="Publish /clock, for nodes with use_sim_time.")] = False,
    wait: Annotated[float, typer.Option(min=0, help="The most seconds to wait for subscribers to be found.")] = 5.0,
    odom: Annotated[str | None, typer.Option(help="The odometry topic, for a bag with several.")] = None,
    odom_to: Annotated[str, typer.Option(help="Publish the odometry here.")] = "/odom",
    model: Annotated[
        str | None, typer.Option(help="A bundle that listens: also publish the bag's answers on its topic.")
    ] = None,
    camera_only: Annotated[bool, typer.Option("--camera-only", help="Leave out odometry and transforms.")] = False,
) -> None:
    """Publish an input's camera, calibration, odometry and static transforms, in this shell's ROS domain."""
    from bnn_perception.datasets.description import Contents, Input
    from bnn_perception.progress import track
    from bnn_perception.ros.common.context import require_ros
    from bnn_perception.sources import open_source, vehicle
    from bnn_perception.sources.source import base_topic

    listened = answer_topic_of(model) if model else None
    if model and not listened:
        raise ConfigError(f"{model} is no folder of a bundle that listens to a topic. Leave out --model.")
    with open_source(path, pixel_range) as source:
        camera = source.camera(topic, listened)
        drive, theirs = Input.of(path, Contents(topic=camera.name, rate=rate, limit=limit)), None
        if listened:
            drive.frames(source, listened)  # This refuses an input whose answers cannot be paired.
            theirs = next(
                each
                for each in source.topics
                if each.count and base_topic(each.name).strip("/") == base_topic(listened.topic).strip("/")
            )
        odometry = [] if camera_only else vehicle.topics_of_type(source, vehicle.ODOMETRY, odom)
        if len(odometry) > 1:
            warn(f"No odometry is published. Pass --odom with one of: {', '.join(each.name for each in odometry)}.")
            odometry = []
        transforms = [] if camera_only else vehicle.static_transforms(source)
        require_ros()
        from bnn_perception.ros.harness.player import open_playback

        with open_playback(
            to, odom_to if odometry else None, theirs, transforms, clock=clock, wait=wait, warn=warn
        ) as playback:
            while True:
                shown = track(drive.frames(source), path.name, drive.expected(source))
                poses = source.messages(odometry[0]) if odometry else []
                answers = source.messages(theirs) if theirs else []
                if not (published := playback.play(shown, poses, answers, speed=speed or 1.0)):
                    raise InputError(f"{path} has no usable frame on {camera.name}.")
                if not loop:
                    break
                time.sleep(_LOOP_PAUSE)
    for warning in source.warnings:
        warn(warning)
    say(f"Published {published} frames on {playback.camera.topic}.")
    if playback.odometry:
        say(f"Published {playback.odometry.count} odometry messages on {odom_to}.")
    if playback.answers and theirs:
        say(f"Published {playback.answers.count} answers on {theirs.name}.")
    if playback.transform_count:
        say(f"Published the static transforms of {playback.transform_count} frames on /tf_static.")
