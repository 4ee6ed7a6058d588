"""Each check is shown to pass here, and to fail on the fault that it is there to catch."""

import json
import os
import re
import shutil

import pytest

from bnn_perception import Perception
from bnn_perception.doctor import libraries, ros
from bnn_perception.doctor.inference import compare_with_cpu, print_findings
from bnn_perception.errors import InstallError
from support.commands import ROOT, bnn, refusal
from support.scenes import road


@pytest.fixture
def broken(tmp_path):
    """Gives an environment in which importing the named module runs the given code."""

    def environment(**modules):
        for name, code in modules.items():
            (tmp_path / f"{name}.py").write_text(code)
        return os.environ | {"PYTHONPATH": str(tmp_path)}

    return environment


def examined(*arguments, **options):
    run = bnn("doctor", "--json", *arguments, **options)
    report = json.loads(run.stdout)
    assert run.returncode == (0 if report["node_can_run"] else 1)
    assert all(finding["remedy"] for finding in report["findings"] if finding["level"] != "ok")
    return report["node_can_run"], {finding["check"]: finding for finding in report["findings"]}


def test_this_machine_can_run_the_node(tiny):
    can_run, findings = examined("--model", tiny)
    assert can_run
    assert {findings[check]["level"] for check in ("import torch", "ROS", "bnn_msgs", "DDS", "trunk", "model")} == {
        "ok"
    }
    assert "CUDA" in findings


def test_broken_libraries_are_named_even_if_the_command_line_needs_them(broken):
    faults = {
        "typer": "import absent",
        "cv2": "import os; os.abort()",
        "torch": "raise ValueError('dtype size changed')",
    }
    can_run, findings = examined(env=broken(**faults, bnn_msgs="", rclpy="raise ImportError('no _rclpy_pybind11')"))
    assert not can_run
    assert "dtype size changed" in findings["import torch"]["message"]
    assert "SIGABRT" in findings["import opencv-python-headless"]["message"]
    levels = [findings[check]["level"] for check in ("import typer", "import numpy", "ROS", "bnn_msgs", "model")]
    assert levels == ["warning", "ok", "error", "error", "warning"]


def test_every_requirement_is_checked():
    required = re.findall(r"(?m)^[a-z][\w.-]*", (ROOT / "requirements/runtime.txt").read_text())
    assert sorted(required) == sorted(libraries.NODE_IMPORTS | libraries.TOOL_IMPORTS)


@pytest.mark.parametrize(
    ("versions", "conflict"),
    [
        ({"pillow": "9.0.1"}, "needs pillow>=10.1, but 9.0.1"),
        ({"onnxruntime_gpu": "1.23.0"}, "overwrite each other"),
        ({"numpy": "3.0.0"}, "hides the system's numpy"),
        ({"torch": "2.5.0a0+872d972e41.nv24.8", "transformers": "5.1.0"}, "needs torch 2.6"),
        ({"setuptools": "79.0.1", "packaging": "21.3"}, "needs packaging 24.2"),
    ],
)
def test_version_conflicts_are_found(tmp_path, monkeypatch, versions, conflict):
    assert conflict not in str(libraries.check_versions())
    for name, version in versions.items():
        (tmp_path / f"{name}-{version}.dist-info").mkdir()
        (tmp_path / f"{name}-{version}.dist-info/METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert any(conflict in finding.message for finding in libraries.check_versions())


def test_a_workspace_built_by_another_python_and_humbles_missing_plugin_are_found(tmp_path, monkeypatch):
    for path in (
        "lib/bnn_perception/perception_node",
        "share/ament_index/resource_index/packages/rosbag2_storage_default_plugins",
    ):
        (tmp_path / path).parent.mkdir(parents=True)
        (tmp_path / path).write_text("#!/usr/bin/python3\n")
    monkeypatch.setenv("AMENT_PREFIX_PATH", str(tmp_path))
    monkeypatch.setenv("ROS_DISTRO", "humble")
    assert [finding.level for finding in ros.check_interpreter()] == ["error"]
    mcap, sqlite = ros.check_storage_plugins()
    assert (mcap.remedy, sqlite.level) == ("Run `sudo apt install ros-humble-rosbag2-storage-mcap`.", "ok")


def test_fast_dds_needs_a_profile_with_a_large_segment(tmp_path, monkeypatch):
    for name in ("FASTDDS_DEFAULT_PROFILES_FILE", "FASTRTPS_DEFAULT_PROFILES_FILE"):
        monkeypatch.delenv(name, raising=False)
    assert "no profile" in ros.check_dds().message
    monkeypatch.setenv("FASTRTPS_DEFAULT_PROFILES_FILE", str(tmp_path / "profile.xml"))
    assert "cannot be read" in ros.check_dds().message
    shipped = (ROOT / "config/fastdds_large_images.xml").read_text()
    for size, message in ((512 << 10, "no shared-memory segment"), (1 << 50, "MiB free"), (8 << 20, "has 8 MiB")):
        (tmp_path / "profile.xml").write_text(shipped.replace("67108864", str(size)))
        assert message in ros.check_dds().message


def test_cyclone_dds_needs_the_kernels_limit_and_its_own_setting(tmp_path, monkeypatch):
    monkeypatch.setenv("RMW_IMPLEMENTATION", "rmw_cyclonedds_cpp")
    monkeypatch.setattr(ros, "_RECEIVE_BUFFER_LIMIT", limit := tmp_path / "rmem_max")
    limit.write_text("212992\n")
    assert "sysctl" in ros.check_dds().remedy
    limit.write_text("2147483647\n")
    assert "CYCLONEDDS_URI" in ros.check_dds().remedy
    (tmp_path / "cyclone.xml").write_text('<Internal><SocketReceiveBufferSize min="10MB"/></Internal>')
    monkeypatch.setenv("CYCLONEDDS_URI", f"file://{tmp_path}/cyclone.xml")
    assert ros.check_dds().level == "ok"


def test_a_missing_backbone_and_a_missing_gpu_are_errors(tiny, tiny_backbone, tmp_path, capsys):
    manifest = shutil.copytree(tiny, tmp_path / "bundle") / "bundle.json"
    manifest.write_text(manifest.read_text().replace(str(tiny_backbone), str(tmp_path / "gone")))
    for model, device, cause in ((manifest.parent, "cpu", "bnn pack"), (tiny, "cuda:99", "CUDA GPUs")):
        print_findings(str(model), device)
        last = json.loads(capsys.readouterr().out.splitlines()[-1])
        assert (last["level"], cause in last["message"]) == ("error", True)


def test_a_device_that_gives_another_result_is_an_error(tiny, perception):
    other = Perception.load(tiny, device="cpu")
    assert compare_with_cpu(other, perception, road()).level == "ok"
    other.reseed(1)
    assert compare_with_cpu(other, perception, road()).level == "error"


def test_a_failed_import_is_not_blamed_on_the_model(tiny, empty_cache, broken, probe):
    environment = broken(scipy="raise ValueError('numpy.dtype size changed')")
    node = probe.start(model=tiny, environment={"PYTHONPATH": environment["PYTHONPATH"]})
    line = refusal("bench", "--model", tiny, env=environment)
    assert node.wait(60) == 2
    for text in (line, node.log.read_text()):
        assert "scipy fails with ValueError: numpy.dtype size changed. Run `bnn doctor`" in text
        assert "backbone" not in text


def test_a_transformers_that_has_switched_torch_off_is_named(tiny, empty_cache, monkeypatch):
    monkeypatch.setattr("transformers.is_torch_available", lambda: False)
    with pytest.raises(InstallError, match="does not work with torch"):
        Perception.load(tiny)
