"""`make test-installs`: the README's commands on imitations of vehicles. It takes too long for CI to run it."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from bnn_perception.inference.prediction import State
from installs.systems import SYSTEMS, build_system, conda_environment, run
from support.bags import drive, write_bag
from support.commands import ROOT, read_rows
from support.foreign import ByColour, save_onnx
from support.probe import image
from support.scenes import road
from support.video import write_video

VERSIONS = """
import importlib.metadata as metadata, json
print(json.dumps({each.name.lower(): metadata.version(each.name) for each in metadata.distributions()}))
"""


@pytest.fixture
def home(tmp_path):
    """A home folder with the checkout in its workspace. It is several gigabytes by the end, so it is removed."""
    ignore = shutil.ignore_patterns(".*", "out", "build", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT, tmp_path / "home/ws/src/bnn_perception", symlinks=True, ignore=ignore)
    yield tmp_path / "home"
    if not os.environ.get("BNN_KEEP_INSTALLS"):
        shutil.rmtree(tmp_path / "home")


def environment(home, programs):
    """None of this environment's ROS, but its downloads are used again."""
    cache = Path.home() / ".cache"
    ours = ("LD_LIBRARY_PATH", "PYTHONPATH", "_ROS_WHEELS_BOOTSTRAP_COMPLETE", "VIRTUAL_ENV")
    kept = {name: value for name, value in os.environ.items() if name not in ours}
    return {"XDG_CACHE_HOME": str(cache)} | kept | {"HOME": str(home), "PATH": f"{programs}:/usr/bin:/bin"}


def readme_commands():
    return re.findall(r"## In a vehicle.*?```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[0]


@pytest.mark.parametrize("name", SYSTEMS)
def test_the_readme_installs_a_node_and_a_replay(name, home, probe, tmp_path):
    build_system(SYSTEMS[name], home / "system")
    variables = environment(home, home / "system/usr/bin")

    def shell(script):
        return ["bash", "-ec", f"source ~/system/ros/setup.bash\n{script}"]

    def versions(python):
        return json.loads(subprocess.check_output([python, "-c", VERSIONS], env=variables, cwd=home))

    before = versions(home / "system/usr/bin/python")
    run(*shell(readme_commands()), env=variables)
    after = versions(home / "bnn-venv/bin/python")
    assert versions(home / "system/usr/bin/python") == before
    assert after["numpy"] == {"1.21.5": "1.21.6"}.get(
        before["numpy"], before["numpy"]
    )  # ONNX Runtime needs this patch.
    assert after["torch"] == before.get("torch", after["torch"])

    # A later shell sources the workspace and does not activate the environment.
    installed = "source ~/ws/install/setup.bash; exec ~/ws/install/bnn_perception/lib/bnn_perception"
    bag = write_bag(tmp_path / "bag", drive(3))
    run(*shell(f"{installed}/bnn replay {bag} --out {tmp_path}/out --record"), env=variables)
    assert [row["state"] for row in read_rows(tmp_path / "out")] == ["ok"] * 3
    run(
        home / "bnn-venv/bin/python",
        "-Werror::UserWarning",
        "-c",
        "import scipy.special, matplotlib.pyplot",
        env=variables,
    )
    probe.environment = variables | {"ROS_DOMAIN_ID": str(probe.domain)}
    probe.spawn(shell(f"{installed}/perception_node"))
    probe.connect({"status": "bnn_msgs/msg/Status"})
    assert probe.ask(probe.camera(), image(road(), 1)).state == State.OK


def test_the_lower_bounds_are_enough(home, tiny_data, tmp_path):
    bounds = dict(re.findall(r"(?m)^([\w.-]+)>=([\d.]+)", (ROOT / "requirements/runtime.txt").read_text()))
    python = conda_environment(home / "oldest", "3.10", f"{bounds.pop('torch')}.0")
    variables, pinned = environment(home, python.parent), [f"{name}=={bound}" for name, bound in bounds.items()]
    run(python, "-m", "pip", "install", "--quiet", *pinned, home / "ws/src/bnn_perception", env=variables)

    (folder, config), bag = tiny_data, write_bag(tmp_path / "bag", drive(3))
    (folder / "oldest.yaml").write_text(yaml.safe_dump(config))
    network = save_onnx(tmp_path / "network.onnx", ByColour())
    adoption = {"name": "theirs", "network": network, "familiar": [str(folder / "train")], "trunk": "road-fast"}
    (tmp_path / "adopt.yaml").write_text(yaml.safe_dump(adoption))
    labelled = {"path": str(folder / "val"), "distribution": "in", "labels": {"folder": str(folder / "val_labels")}}
    (tmp_path / "suite.yaml").write_text(yaml.safe_dump({"name": "labelled", "inputs": [labelled]}))
    video = write_video(tmp_path / "video.mkv")
    for command in (
        ["adopt", "adopt.yaml", "--out", "adopted", "--cache", "cache"],
        ["export", "adopted", "--out", "exported"],
        ["mine", video, "--model", "road-fast", "--count", "2", "--out", "mined"],
        ["replay", bag, "--out", "replay", "--record"],
        ["train", folder / "oldest.yaml", "--out", "trained", "--cache", "cache"],
        ["evaluate", "--in", bag, "--shifts", "--model", "trained", "--out", "evaluation"],
        ["evaluate", "suite.yaml", "--model", "trained", "--out", "scored"],
        ["export", "trained", "--out", "transformer"],
    ):
        run(python.with_name("bnn"), *command, env=variables, cwd=tmp_path)
    assert len(read_rows(tmp_path / "replay")) == len(read_rows(tmp_path / "evaluation")) == 3
    assert len(read_rows(tmp_path / "scored")) == 20
