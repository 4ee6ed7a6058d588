from pathlib import Path
from typing import Annotated

import typer

from bnn_perception.cli import options
from bnn_perception.console import say, warn


def train(
    config: Annotated[Path, typer.Argument(metavar="CONFIG.yaml", help="What to fit, and on which data.")],
    out: options.NewBundle,
    data: Annotated[Path | None, typer.Option(help="Where the config's paths start. Default: its folder.")] = None,
    cache: Annotated[Path | None, typer.Option(help="For features and checkpoints. Default: ~/.cache.")] = None,
    msg_path: options.MsgPath = None,
    device: options.Device = "auto",
) -> None:
    """Fit the heads and the novelty reference, calibrate them, and write a bundle. Run it again to resume."""
    from bnn_perception.posterior.hmc import CONVERGED
    from bnn_perception.training.config import read_config
    from bnn_perception.training.train import train_bundle

    settings = read_config(config, data)
    manifest = train_bundle(settings, out, cache=cache, msg_path=msg_path or [], device=device, warn=warn)
    for name, value in manifest.training.items():
        say(f"{name}: {value:.4g}")
        if name.endswith("r_hat_max") and value > CONVERGED:
            warn(f"{name} is above {CONVERGED}: the chains disagree. Raise posterior.draws or posterior.tree_depth.")
        if name.endswith("divergences") and value:
            warn(f"{name} is not 0: the draws may be biased. Raise posterior.warm_up or posterior.length_scale.")
    say(f"Curves: {out / 'curves.png'}")
    say(f"Bundle: {out}")
