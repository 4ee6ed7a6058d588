"""Files that can be computed again. An entry that is not exactly what was written counts as absent.

An entry ends with a checksum of its name and contents. NumPy and `zipfile` ignore that ending, so they can read an
intact entry in place.
"""

import hashlib
import json
import os
import re
import uuid
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

_CHECKSUM_BYTES = 64


def digest(*values: object, fingerprint: Callable[[Any], object] = str) -> str:
    """Give a key that changes with any of the values. `fingerprint` stands in for those that JSON cannot hold."""
    return hashlib.sha256(json.dumps(values, default=fingerprint, sort_keys=True).encode()).hexdigest()


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "bnn_perception"


def write_entry(path: Path, contents: bytes) -> None:
    """The entry appears whole or not at all, also when several processes write it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{uuid.uuid4().hex}")
    try:
        with partial.open("wb") as file:
            file.writelines([contents, _checksum(path, contents)])
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read_entry(path: Path) -> bytes | None:
    """Return what was written, or `None` if the entry is missing, unreadable or damaged."""
    with suppress(OSError):
        stored = path.read_bytes()
        if _checksum(path, contents := stored[:-_CHECKSUM_BYTES]) == stored[-_CHECKSUM_BYTES:]:
            return contents
    return None


def is_intact(path: Path) -> bool:
    return read_entry(path) is not None


def remove_other_entries(folder: Path, suffix: str, keep: Collection[Path]) -> None:
    """Remove the entries named by a key and `suffix`, but for those to `keep`. Only an intact one is surely ours."""
    for path in set(folder.iterdir()) - set(keep):
        if re.fullmatch("[0-9a-f]{64}" + re.escape(suffix), path.name) and is_intact(path):
            path.unlink()


def _checksum(path: Path, contents: bytes) -> bytes:
    digest = hashlib.sha256(os.fsencode(path.name))
    digest.update(contents)
    return digest.hexdigest().encode()


def checksum(files: Iterable[Path]) -> str:
    """SHA-256 of their contents, one after another."""
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    return digest.hexdigest()
