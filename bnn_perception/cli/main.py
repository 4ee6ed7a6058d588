"""The entry point. Exit status: 0 done, 1 a gate or a check of `bnn doctor` failed, 2 bad input or usage."""

import signal
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from bnn_perception import __version__
from bnn_perception.cli import (
    adopt,
    bench,
    calibrate,
    demo,
    doctor,
    evaluate,
    export,
    info,
    mine,
    pack,
    play,
    replay,
    train,
)
from bnn_perception.console import say
from bnn_perception.errors import BnnError, ConfigError


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except typer.BadParameter as error:  # One line, like any other bad input.
            raise ConfigError(f"{error.format_message()} See --help.") from error


app = typer.Typer(
    cls=_Commands, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)
for command in (
    info.info,
    play.play,
    replay.replay,
    demo.demo,
    adopt.adopt,
    evaluate.evaluate,
    calibrate.calibrate,
    mine.mine,
    train.train,
    pack.pack,
    export.export,
    bench.bench,
    doctor.doctor,
):
    app.command()(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        say(__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Steering and segmentation with per-pixel uncertainty, for ROS 2."""


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that a live node and partial output go too.
    try:
        app(prog_name="bnn")
    except BnnError as error:
        say(f"error: {error}", problem=True)
        sys.exit(2)
