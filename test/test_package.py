"""The two ways to install: pip, with no ROS, and colcon."""

import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv

import pytest

import bnn_perception
from bnn_perception.inference.prediction import State
from support.bags import drive, read_recording, write_bag
from support.commands import BIN, ROOT
from support.launch import launch_commands
from support.probe import image
from support.scenes import road


@pytest.fixture
def checkout(tmp_path):
    ignore = shutil.ignore_patterns(".*", "out", "build", "*.egg-info", "__pycache__")
    return shutil.copytree(ROOT, tmp_path / "src/bnn_perception", symlinks=True, ignore=ignore)


@pytest.fixture(scope="module")
def without_ros(tmp_path_factory):
    """A new environment that sees this one's packages, but none of ROS's and not the checkout."""
    home = tmp_path_factory.mktemp("environment")
    venv.create(home)
    (site,) = home.glob("lib/*/site-packages")
    for package in importlib.metadata.distributions(path=[sysconfig.get_path("purelib")]):
        # A ROS wheel holds an egg-info of another name, which has no RECORD.
        if package.read_text("RECORD") and not re.match(r"ros[-_]|bnn|__editable__|colcon", package.name):
            for name in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
                if not (site / name).is_symlink():
                    (site / name).symlink_to(package.locate_file(name))
    return home / "bin"


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_pip_installs_a_replay_that_needs_no_ros(checkout, without_ros, tmp_path, origin):
    def run(*command, cwd=tmp_path):
        return subprocess.run(list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True)

    environment = {name: value for name, value in os.environ.items() if not name.endswith("PATH") or name == "PATH"}
    pip = [without_ros / "python", "-m", "pip", "--quiet"]
    if origin == "wheel":
        steps = [[*pip, "wheel", "--no-deps", checkout, "--wheel-dir", tmp_path / "dist"]]
        source = ["--no-index", "--find-links", tmp_path / "dist", "bnn_perception"]
    else:
        git = ["git", "-C", checkout, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        steps, source = [[*git, "init"], [*git, "add", "."], [*git, "commit", "-m", "All"]], [f"git+file://{checkout}"]
    for step in [*steps, [*pip, "install", "--no-deps", "--force-reinstall", *source]]:
        assert (done := run(*step)).returncode == 0, done.stderr
    shutil.rmtree(checkout)
    assert "No module named 'rclpy'" in run(without_ros / "python", "-c", "import rclpy").stderr

    replay = [without_ros / "bnn", "replay", write_bag(tmp_path / "bag", drive(2)), "--model", "sim", "--out"]
    assert (done := run(*replay, "out", "--record")).returncode == 0, done.stderr
    assert len(read_recording(tmp_path / "out/recording")["/bnn_perception/steering"]) == 2
    live = run(*replay, "other", "--live")
    assert (live.returncode, live.stderr.startswith("error: This needs ROS 2")) == (2, True)


def test_colcon_builds_a_node_that_runs_from_the_install_tree(checkout, probe, tmp_path):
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

    # The node gets the installed launch file's arguments, the installed config, and an installed bundle.
    shutil.rmtree(checkout)
    share = install / "share/bnn_perception"
    ((_, *arguments),) = launch_commands(share / "launch/perception.launch.xml", share=share, model="sim")
    assert str(share / "config/perception.yaml") in arguments
    sourced = ["bash", "-c", f'cd {tmp_path} && . install/local_setup.sh && exec "$@"', "-"]
    found = [sys.executable, "-c", "import bnn_perception; print(bnn_perception.__file__)"]
    assert subprocess.check_output([*sourced, *found], text=True).startswith(str(install))
    probe.spawn([*sourced, install / "lib/bnn_perception/perception_node", *arguments])
    probe.connect({"status": "bnn_msgs/msg/Status"})
    assert probe.ask(probe.camera(), image(road(), 1)).state == State.OK


def test_the_versions_agree():
    for path in ("package.xml", "interfaces/bnn_msgs/package.xml"):
        assert f"<version>{bnn_perception.__version__}</version>" in (ROOT / path).read_text()
