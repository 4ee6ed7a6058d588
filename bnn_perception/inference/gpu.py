"""Telling a machine with no GPU from one whose GPU torch cannot use. `device: auto` takes the CPU on both."""

import os
import warnings
from pathlib import Path

import torch

from bnn_perception.errors import one_line

DRIVER_REMEDY = "Check the driver with `nvidia-smi`, and install a CUDA build of torch (on a Jetson, NVIDIA's wheel)."
_PCI_DEVICES = Path("/sys/bus/pci/devices")
_JETSON = Path("/etc/nv_tegra_release")
_NVIDIA, _DISPLAY_CLASS = "0x10de", "0x03"


def gpu_fault() -> str:
    """Say why torch cannot use this machine's GPU. It is empty if it can, if there is none, or if it is hidden."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return ""
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        if torch.cuda.is_available():
            return ""
    if heard:
        return one_line(Warning(heard[0].message))
    # torch warns only the first caller, and not at all of a driver that is not loaded or a GPU that has dropped out.
    if _has_gpu():
        try:
            torch.cuda.init()
        except (RuntimeError, AssertionError) as error:
            return one_line(error)
    return ""


def _has_gpu() -> bool:
    return _JETSON.exists() or any(
        vendor.read_text().strip() == _NVIDIA and vendor.with_name("class").read_text().startswith(_DISPLAY_CLASS)
        for vendor in _PCI_DEVICES.glob("*/vendor")
    )
