"""Checks that load the model and run a frame. They import torch, so `report` runs them in a child process."""

import dataclasses
import json
from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray

from bnn_perception.doctor.finding import Finding
from bnn_perception.doctor.libraries import INSTALL
from bnn_perception.errors import BnnError, InstallError, one_line
from bnn_perception.model.backbone import find_backbone
from bnn_perception.model.bundle import is_factory, load_bundle
from bnn_perception.runtime.cuda import DRIVER_REMEDY, gpu_fault
from bnn_perception.runtime.perception import Perception
from bnn_perception.uncertainty.tensors import dummy_image

_REMEDIES = {
    "onnxruntime-gpu": "Run `scripts/install-deps onnxruntime-gpu`.",
    ", Triton failed": "Install the Triton that this torch asks for, or remove Triton.",
    "cannot be traced": "`bnn adopt` makes a faster bundle of a network.",
}


def print_findings(model: str, device: str) -> None:
    """Print each finding as a line of JSON as soon as it is known, so that a later crash does not lose it."""
    for finding in _findings(model, device):
        print(json.dumps(dataclasses.asdict(finding)), flush=True)


def _findings(model: str, device: str) -> Iterator[Finding]:
    frame = dummy_image(480, 640)[0].permute(1, 2, 0).numpy()
    try:
        if not is_factory(model):  # A factory brings its own weights.
            yield _check_backbone(model)
        on_cpu = Perception.load(model, device="cpu")
        on_cpu(frame, on_cpu.model.any_answer())
    except BnnError as error:
        remedy = INSTALL if isinstance(error, InstallError) else "Mend that, or name another model with --model."
        yield Finding("model", "error", str(error), remedy)
        return
    yield Finding("model", "ok", f"{model} runs a frame on the CPU.")
    if device == "cpu":
        return
    if device == "auto" and not torch.cuda.is_available():
        cause = f" {fault}." if (fault := gpu_fault()) else ""
        message = f"torch {torch.__version__} sees no CUDA GPU, so the node would run on the CPU.{cause}"
        yield Finding("CUDA", "warning", message, DRIVER_REMEDY)
        return
    try:
        perception = Perception.load(model, device=device)
    except (BnnError, RuntimeError) as error:
        yield Finding("CUDA", "error", f"The model cannot be loaded on {device}: {one_line(error)}.", DRIVER_REMEDY)
        return
    yield compare_with_cpu(perception, Perception.load(model, device="cpu", backend="torch"), frame)  # Never 8 bits.
    for fallback in perception.fallbacks:
        remedy = next((text for cause, text in _REMEDIES.items() if cause in fallback), "Update torch.")
        yield Finding("CUDA", "warning", f"{fallback}.", f"The node runs more slowly. {remedy}")


def _check_backbone(model: str) -> Finding:
    bundle = load_bundle(model)
    name = bundle.manifest.trunk.name
    was_here = bundle.packed or find_backbone(name)
    folder = bundle.backbone_folder()
    if was_here:
        return Finding("trunk", "ok", f"{name} is in {folder}, and its checksum is right.")
    remedy = f"For a vehicle with no network, copy the folder that `bnn pack {model} --out BUNDLE` makes."
    return Finding("trunk", "warning", f"{name} was not on this machine, and has now been downloaded.", remedy)


def compare_with_cpu(perception: Perception, on_cpu: Perception, frame: NDArray[np.uint8]) -> Finding:
    try:
        perception.check_against(on_cpu, frame)
    except (BnnError, RuntimeError) as error:
        return Finding("CUDA", "error", f"A frame does not give the CPU's result: {one_line(error)}.", DRIVER_REMEDY)
    return Finding("CUDA", "ok", f"A frame gives the same result on the CPU and with {perception.backend}.")
