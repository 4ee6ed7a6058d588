import time
from typing import Annotated

import typer

from bnn_perception.cli import options
from bnn_perception.cli.console import say, warn
from bnn_perception.errors import InputError

_LOOP_PAUSE = 0.1


def play(
    path: options.Input,
    topic: options.Topic = None,
    to: Annotated[
        str, typer.Option(help="Publish here, with the /compressed twin and camera_info beside it.")
    ] = "/image",
    limit: options.Limit = None,
    rate: options.Rate = None,
    speed: options.Speed = 1.0,
    loop: Annotated[bool, typer.Option("--loop", help="Start again at the end.")] = False,
    clock: Annotated[bool, typer.Option("--clock", help="Publish /clock, for nodes with use_sim_time.")] = False,
    wait: Annotated[float, typer.Option(min=0, help="Seconds to wait for a first subscriber.")] = 5.0,
) -> None:
    """Publish an input as a camera, in this shell's ROS domain."""
    from bnn_perception.progress import track
    from bnn_perception.ros.context import require_ros
    from bnn_perception.sources import open_source

    with open_source(path) as source:
        camera = source.camera(topic)
        require_ros()
        from bnn_perception.ros.playback import open_player, play_frames

        with open_player(to, clock=clock, wait=wait) as player:
            while True:
                frames = source.frames(camera, rate=rate, limit=limit)
                shown = track(frames, path.name, camera.expected(rate=rate, limit=limit))
                if not (published := play_frames(player, shown, speed=speed or 1.0, warn=warn)):
                    raise InputError(f"{path} has no usable frame on {camera.name}.")
                if not loop:
                    break
                time.sleep(_LOOP_PAUSE)
    for warning in source.warnings:
        warn(warning)
    say(f"Published {published} frames on {player.topic}.")
