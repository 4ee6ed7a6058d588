"""The launch files, the parameter file, the DDS profile and the RViz layout."""

import re

import numpy as np
import yaml

from bnn_perception.inference.loop import State
from bnn_perception.inference.parameters import Parameters
from bnn_perception.messages.topics import Topics
from bnn_perception.model.bundle import load_bundle
from bnn_perception.ros.harness.isolation import profile_variable
from support.commands import BIN, ROOT
from support.launch import launch_commands
from support.probe import image
from support.scenes import road, save

STATUS = {"status": "bnn_msgs/msg/Status"}


def test_two_cameras_run_side_by_side_on_simulated_time(probe, tiny):
    path = ROOT / "launch/two_cameras.launch.xml"
    for command in launch_commands(path, front_model=tiny, rear_model=tiny, use_sim_time="true"):
        probe.spawn(command)
    for stamp, side in enumerate(("front", "rear")):
        node = f"/{side}/bnn_perception"
        probe.connect(STATUS, node)  # No clock is published: diagnostics must not wait for one.
        status = probe.ask(probe.camera(f"/{side}/image_raw"), image(road(), stamp), node)
        assert (status.state, status.frames_received) == (State.OK, 1)
        assert probe.node.count_publishers(f"{node}/steering") == (side == "front")


def test_rviz_starts_only_when_asked():
    path = ROOT / "launch/perception.launch.xml"
    assert [command[0].name for command in launch_commands(path)] == ["perception_node"]
    assert [command[0].name for command in launch_commands(path, rviz="true")] == ["perception_node", "rviz2"]


def test_the_parameter_file_shows_every_default():
    text = re.sub(r"(?m)^    # (\w+: )", r"    \1", (ROOT / "config/perception.yaml").read_text())
    assert yaml.safe_load(text)["/**"]["ros__parameters"] == Parameters().model_dump()


def test_the_rviz_layout_shows_topics_that_exist():
    layout = yaml.safe_load((ROOT / "config/perception.rviz").read_text())["Visualization Manager"]
    types = Topics(load_bundle("road").manifest).types()
    shown = [display for display in layout["Displays"] if "Topic" in display]
    assert len(shown) >= 4
    for display in shown:
        kind = types[display["Topic"]["Value"].removeprefix("bnn_perception/")]
        assert kind.split("/")[-1] == display["Class"].split("/")[-1]


def test_the_dds_profile_lets_large_best_effort_frames_through(probe, tiny, tmp_path):
    # The shipped profile keeps the network, which a test must not; the rest of it is used as it is.
    whitelist = "<type>UDPv4</type><interfaceWhiteList><address>127.0.0.1</address></interfaceWhiteList>"
    text = (ROOT / "config/fastdds_large_images.xml").read_text()
    assert text.count("<type>UDPv4</type>") == 1
    (tmp_path / "profile.xml").write_text(text.replace("<type>UDPv4</type>", whitelist))
    profile = {profile_variable(): tmp_path / "profile.xml"}
    probe.start(model=tiny, environment=profile)
    probe.connect(STATUS)
    for index in range(20):
        save(tmp_path / "frames" / f"{index}.bmp", np.full((1080, 1920, 3), index, np.uint8))
    camera = probe.spawn([BIN / "bnn", "play", tmp_path / "frames", "--rate", "5"], **profile)
    probe.until(lambda: camera.poll() == 0)
    probe.until(lambda: int(probe.values()["frames_received"]) >= 19)
