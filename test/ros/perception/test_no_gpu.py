"""A node in this process, on a machine whose GPU's driver has failed."""

import warnings

import pytest
import torch
from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.parameter import Parameter

from bnn_perception.ros.perception.node import PerceptionNode


@pytest.mark.parametrize("device", ["auto", "cpu"])
def test_the_diagnostics_name_the_cause_unless_the_cpu_was_chosen(probe, tiny, monkeypatch, device):
    complaints = ["CUDA initialization: CUDA unknown error"]

    def is_available():
        while complaints:
            warnings.warn(complaints.pop(), stacklevel=1)
        return False

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", is_available)
    settings = {"model": str(tiny), "device": device, "input_timeout": 60.0}
    overrides = [Parameter(name, value=value) for name, value in settings.items()]
    node = PerceptionNode(context=probe.node.context, parameter_overrides=overrides)
    probe.callback(node.destroy_node)
    probe.callback(node.on_cleanup)
    node.autostart()
    probe.executor.add_node(node)
    diagnostic = probe.until(probe.diagnostic)
    assert diagnostic.level == (DiagnosticStatus.WARN if device == "auto" else DiagnosticStatus.OK)
    assert ("CUDA unknown error. Check the driver" in diagnostic.message) == (device == "auto")
