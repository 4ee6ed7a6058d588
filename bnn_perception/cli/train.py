from pathlib import Path
from typing import Annotated

import typer

from bnn_perception.cli import options
from bnn_perception.console import say, warn


def train(
    config: Annotated[Path, typer.Argument(metavar="CONFIG.yaml", help="What to fit, and on which data.")],
    out: options.NewBundle,
    data: options.Data = None,
    cache: options.Cache = None,
    msg_path: options.MsgPath = None,
    device: options.Device = "auto",
) -> None:
    """Fit the heads and the novelty reference, calibrate them, and write a bundle. Run it again to resume."""
    from bnn_perception.posterior.hmc import CONVERGED
    from bnn_perception.training.config import read_config
    from bnn_perception.training.start import BEFORE
    from bnn_perception.training.train import train_bundle

    settings = read_config(config, data)
    manifest = train_bundle(settings, out, cache=cache, msg_path=msg_path or [], device=device, warn=warn)
    figures = manifest.training
    if paired := [name for name in figures if BEFORE + name in figures]:
        say(f"{'':28}{'before':>10}{'after':>10}")
        for name in paired:
            say(f"{name:28}{figures[BEFORE + name]:10.4g}{figures[name]:10.4g}")
    for name, value in figures.items():
        if name.removeprefix(BEFORE) not in paired:
            say(f"{name}: {value:.4g}")
        if name.endswith("r_hat_max") and value > CONVERGED:
            warn(f"{name} is above {CONVERGED}: the chains disagree. Raise posterior.draws or posterior.tree_depth.")
        if name.endswith("divergences") and value:
            warn(f"{name} is not 0: the draws may be biased. Raise posterior.warm_up or posterior.length_scale.")
    say(f"Curves: {out / 'curves.png'}")
    say(f"Bundle: {out}")
