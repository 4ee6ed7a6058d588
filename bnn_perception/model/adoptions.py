"""The config that each network was last adopted with on this machine, so that `bnn mine` can write it again.

It names the user's footage, so it stays in the cache, and does not travel with the bundle.
"""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from bnn_perception.cache import cache_folder, digest, read_entry, write_entry
from bnn_perception.model.manifest import Description
from bnn_perception.model.onnx_network import SHARED


def remember_adoption(manifest: Description, config: dict[str, Any]) -> None:
    """`manifest` is that of the written bundle. On a read-only disk, nothing is remembered.

    The config names the user's footage, so it stays in the cache, and does not travel with the bundle.
    """
    with suppress(OSError):
        write_entry(_path(manifest), json.dumps(config).encode())


def remembered_adoption(manifest: Description) -> dict[str, Any]:
    """It is empty if the network was adopted elsewhere, or the cache was cleared."""
    return dict(json.loads(read_entry(_path(manifest)) or "{}"))


def _path(manifest: Description) -> Path:
    """The key holds through `bnn calibrate` and `bnn pack`."""
    return (
        cache_folder()
        / "adoptions"
        / digest(manifest.name, manifest.sha256.get(SHARED) or manifest.sha256["surround.safetensors"])
    )
