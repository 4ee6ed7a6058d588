"""Checksums of files."""

import hashlib
from collections.abc import Iterable
from pathlib import Path


def checksum(files: Iterable[Path]) -> str:
    """SHA-256 of their contents, one after another."""
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    return digest.hexdigest()
