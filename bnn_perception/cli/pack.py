from typing import Annotated

import typer

from bnn_perception.cli import options
from bnn_perception.console import say


def pack(
    model: Annotated[str, typer.Argument(help="A shipped bundle's name, or a bundle's folder.")],
    out: options.NewBundle,
) -> None:
    """Copy a bundle with its backbone inside, for a vehicle with no network."""
    from bnn_perception.model.bundle import pack_bundle

    pack_bundle(model, out)
    say(f"Packed into {out}. Copy that folder to the vehicle and pass it as model:=FOLDER.")
