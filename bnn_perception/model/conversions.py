"""Conversions of a model that take seconds or minutes, kept on disk under a checksum of all that they depend on."""

import hashlib
import json
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import torch

from bnn_perception.cache import read_entry, write_entry
from bnn_perception.checksum import checksum
from bnn_perception.model.runtime import onnx_runtime


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "bnn_perception"


def conversion_key(*inputs: object, code: str = "*/*.py") -> str:
    """The key covers the files of this package that the graph is a trace of, too."""
    versions = checksum(sorted(Path(__file__).parents[1].glob(code))), torch.__version__, onnx_runtime().__version__
    return hashlib.sha256(json.dumps([versions, inputs], default=str).encode()).hexdigest()


def converted(key: str, convert: Callable[[], bytes]) -> bytes:
    """A file that is damaged is made again. On a read-only disk, the conversion is made at each start."""
    path = cache_folder() / "conversions" / key
    if (result := read_entry(path)) is None:
        result = convert()
        with suppress(OSError):
            write_entry(path, result)
    return result
