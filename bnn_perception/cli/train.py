from pathlib import Path
from typing import Annotated

import typer

from bnn_perception.cli import options
from bnn_perception.cli.console import say


def train(
    config: Annotated[Path, typer.Argument(metavar="CONFIG.yaml", help="What to fit, and on which data.")],
    out: options.NewBundle,
    data: Annotated[Path | None, typer.Option(help="Where the config's paths start. Default: its folder.")] = None,
    cache: Annotated[Path | None, typer.Option(help="Where to keep trunk features. Default: ~/.cache.")] = None,
    msg_path: options.MsgPath = None,
    device: options.Device = "auto",
) -> None:
    """Fit the heads and the novelty reference, calibrate them, and write a bundle."""
    from bnn_perception.training.config import read_config
    from bnn_perception.training.train import train_bundle

    manifest = train_bundle(read_config(config, data), out, cache=cache, msg_path=msg_path or [], device=device)
    for name, value in manifest.training.items():
        say(f"{name}: {value:.4g}")
    say(f"Bundle: {out}")
