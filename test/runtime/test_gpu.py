"""torch's answers are imitated from its source, since a failed driver cannot be had in a test."""

import warnings

import pytest
import torch

from bnn_perception.runtime import cuda


@pytest.fixture
def plug_in(tmp_path, monkeypatch):
    """Give the machine a PCI device, and a driver that finds no GPU and warns of nothing."""

    def fail():
        raise RuntimeError("No CUDA GPUs are available")

    def plug_in(vendor, kind):
        (tmp_path / "0000:01:00.0").mkdir()
        (tmp_path / "0000:01:00.0/vendor").write_text(f"{vendor}\n")
        (tmp_path / "0000:01:00.0/class").write_text(f"{kind}\n")

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(cuda, "_PCI_DEVICES", tmp_path)
    monkeypatch.setattr(cuda, "_JETSON", tmp_path / "nv_tegra_release")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "init", fail)
    return plug_in


@pytest.mark.parametrize(
    ("vendor", "kind", "fault"),
    [
        ("0x10de", "0x030000", "No CUDA GPUs are available"),
        ("0x10de", "0x030200", "No CUDA GPUs are available"),
        ("0x10de", "0x060400", ""),
        ("0x8086", "0x030000", ""),
    ],
)
def test_only_an_nvidia_gpu_is_missed(plug_in, vendor, kind, fault):
    plug_in(vendor, kind)
    assert cuda.gpu_fault() == fault


def test_a_jetson_has_its_gpu_off_the_pci_bus(plug_in, tmp_path):
    (tmp_path / "nv_tegra_release").touch()
    assert cuda.gpu_fault() == "No CUDA GPUs are available"


def test_a_gpu_that_works_or_was_hidden_is_no_fault(plug_in, monkeypatch):
    plug_in("0x10de", "0x030000")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert cuda.gpu_fault() == ""
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert cuda.gpu_fault() == ""


def test_the_drivers_own_complaint_is_passed_on(plug_in, monkeypatch):
    complaint = "CUDA initialization: The NVIDIA driver on your system is too old"
    monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(warnings.warn(complaint, stacklevel=1)))
    assert cuda.gpu_fault() == complaint
