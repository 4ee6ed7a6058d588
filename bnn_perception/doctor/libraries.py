"""Checks of the Python libraries: whether each can be imported, and whether their versions agree."""

import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata

from bnn_perception.doctor.finding import Finding, Level, run_python

INSTALL = "Activate the virtual environment that the workspace was built in, and run scripts/install-deps."

NODE_IMPORTS = {
    "huggingface_hub": "from huggingface_hub import snapshot_download",
    "natsort": "import natsort",
    "numpy": "import numpy",
    "opencv-python-headless": "import cv2",
    "packaging": "import packaging.requirements",
    "pillow": "import PIL.Image",
    "pydantic": "from pydantic import field_validator",
    "ruamel.yaml": "import ruamel.yaml",
    "safetensors": "import safetensors",
    "torch": "import torch; torch.zeros(1).numpy()",
    "tqdm": "import tqdm",
    "transformers": "from transformers.models.dinov2.modeling_dinov2 import Dinov2Backbone",
}
"""A statement that loads each library. Several load their parts only when those are used."""
TOOL_IMPORTS = {
    "av": "import av",
    "jinja2": "import jinja2",
    "lz4": "import lz4.frame",
    "matplotlib": "import matplotlib.figure",
    "mcap": "import mcap.reader",
    "onnx": "import onnx",
    "onnxruntime": "import onnxruntime",
    "rosbags": "import rosbags.rosbag2",
    "typer": "import typer",
    "zstandard": "import zstandard",
}
"""These are used by the `bnn` command. The node needs `av` only for video, and the ONNX ones only for some models."""


def check_imports() -> list[Finding]:
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(check_import, NODE_IMPORTS | TOOL_IMPORTS))


def check_import(name: str) -> Finding:
    versions = _versions(name)
    described = f"{name} {versions[0]}" if versions else name
    if failure := run_python((NODE_IMPORTS | TOOL_IMPORTS)[name]).failure:
        level: Level = "error" if name in NODE_IMPORTS else "warning"
        return Finding(f"import {name}", level, f"{described} cannot be imported: {failure}.", INSTALL)
    return Finding(f"import {name}", "ok", f"{described} can be imported.")


def check_versions() -> list[Finding]:
    try:
        conflicts = [*_unmet_requirements(), *_undeclared_conflicts()]
    except ImportError:
        conflicts = ["Versions cannot be compared without the library `packaging`."]
    findings = [Finding("versions", "warning", conflict, INSTALL) for conflict in dict.fromkeys(conflicts)]
    return findings or [Finding("versions", "ok", f"The versions agree, in {sys.executable}.")]


def _unmet_requirements() -> Iterator[str]:
    """Compare what this package and its dependencies ask for with what is installed."""
    from packaging.requirements import Requirement

    waiting, visited = ["bnn_perception"], set()
    while waiting:
        if (name := waiting.pop()) in visited or not _versions(name):
            continue
        visited.add(name)
        for wanted in map(Requirement, metadata.requires(name) or []):
            if wanted.marker and not wanted.marker.evaluate({"extra": ""}):
                continue
            waiting.append(wanted.name)
            if not (versions := _versions(wanted.name)):
                yield f"{name} needs {wanted.name}, which is not installed."
            elif not wanted.specifier.contains(versions[0], prereleases=True):
                yield f"{name} needs {wanted.name}{wanted.specifier}, but {versions[0]} is installed."


def _undeclared_conflicts() -> Iterator[str]:
    """These are the conflicts that pip cannot see, because no package declares them."""
    from packaging.version import Version

    def release(name: str) -> tuple[int, ...] | None:
        return next((Version(version).release for version in _versions(name)), None)

    if len({version.split(".")[0] for version in _versions("numpy")}) > 1:
        used, *hidden = _versions("numpy")
        yield f"numpy {used} hides the system's numpy {hidden[-1]}, which ROS and apt's packages were compiled against."
    if all(any(metadata.distributions(name=name)) for name in ("onnxruntime", "onnxruntime-gpu")):
        yield "onnxruntime and onnxruntime-gpu overwrite each other's files. Uninstall both, and install one."
    torch, transformers = release("torch"), release("transformers")
    if torch and transformers and torch < (2, 6) and transformers >= (5,):
        yield f"transformers 5 needs torch 2.6 or later, but {_versions('torch')[0]} is installed."
    setuptools, packaging = release("setuptools"), release("packaging")
    if setuptools and packaging and setuptools >= (77,) and packaging < (24, 2):
        yield f"setuptools {_versions('setuptools')[0]} needs packaging 24.2 or later, or colcon's build fails."


def _versions(name: str) -> list[str]:
    """Every installed version, starting with the one that Python imports."""
    names = (name, "onnxruntime-gpu") if name == "onnxruntime" else (name,)
    return [found.version for each in names for found in metadata.distributions(name=each)]
