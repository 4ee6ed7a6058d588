"""The two ways to install: pip, with no ROS, and colcon."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest

import bnn_perception
from bnn_perception.inference.stream import State
from support.bags import drive, read_recording, write_bag
from support.commands import BIN, ROOT
from support.probe import image
from support.scenes import road


@pytest.fixture
def checkout(tmp_path):
    ignore = shutil.ignore_patterns(".*", "out", "build", "*.egg-info", "__pycache__")
    return shutil.copytree(ROOT, tmp_path / "src/bnn_perception", symlinks=True, ignore=ignore)


def test_the_wheel_replays_and_records_without_ros(checkout, tiny, tmp_path):
    subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", checkout, "-w", tmp_path], check=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    assert (tmp_path / "site/bnn_perception/bundles/road/bundle.json").exists()
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['rclpy', 'bnn_msgs', 'sensor_msgs', 'std_msgs']));"
        "from bnn_perception.cli import main; assert '/site/' in main.__file__; main.main()"
    )
    command = [sys.executable, "-c", script, "replay", write_bag(tmp_path / "bag", drive(2)), "--model", tiny]
    subprocess.run([*command, "--out", tmp_path / "out", "--record"], cwd=tmp_path / "site", check=True)
    assert len(read_recording(tmp_path / "out/recording")["/bnn_perception/steering"]) == 2
    live = subprocess.run([*command, "--out", "o", "--live"], cwd=tmp_path / "site", capture_output=True, text=True)
    assert (live.returncode, live.stderr.startswith("error: This needs ROS 2")) == (2, True)


def test_colcon_builds_a_node_that_runs_from_the_install_tree(checkout, tiny, probe, tmp_path):
    prefix = {"AMENT_PREFIX_PATH": sys.prefix, "CMAKE_PREFIX_PATH": sys.prefix, "PATH": f"{BIN}:{os.environ['PATH']}"}
    build = [sys.executable, "-m", "colcon", "build", "--base-paths", "src", "src/bnn_perception/interfaces"]
    build += ["--cmake-args", "-DBUILD_TESTING=OFF"]
    run = subprocess.run(build, cwd=tmp_path, env=os.environ | prefix, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert (tmp_path / "install/bnn_msgs/share/bnn_msgs/msg/Status.msg").exists()
    install = tmp_path / "install/bnn_perception"
    shipped = {path.name for path in (install / "share/bnn_perception").glob("*/*")}
    assert {"perception.launch.xml", "perception.yaml", "perception.rviz", "fastdds_large_images.xml"} <= shipped
    assert list(install.glob("lib/*/site-packages/bnn_perception/messages/definitions/Status.msg"))

    start = f". {tmp_path}/install/local_setup.sh && exec {install}/lib/bnn_perception/perception_node"
    probe.spawn(["bash", "-c", f"cd {tmp_path} && {start} --ros-args -p model:={tiny}"])
    probe.connect({"status": "bnn_msgs/msg/Status"})
    assert probe.ask(probe.camera(), image(road(), 1)).state == State.OK


def test_the_versions_agree():
    for path in ("package.xml", "interfaces/bnn_msgs/package.xml"):
        assert f"<version>{bnn_perception.__version__}</version>" in (ROOT / path).read_text()
