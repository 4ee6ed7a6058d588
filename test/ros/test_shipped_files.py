"""The launch files, the parameter file, the DDS profile and the RViz layout."""

import re

import numpy as np
import yaml

from bnn_perception.inference.parameters import Parameters
from bnn_perception.inference.prediction import State
from bnn_perception.model.bundle import load_bundle
from bnn_perception.ros.common.context import LOOPBACK_PROFILE, profile_variable
from bnn_perception.runtime.topics import Topics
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


def test_the_loopback_profile_is_the_shipped_one_without_the_network():
    """So the test below, which must stay on this host, speaks for both."""

    def settings(path):
        text = re.sub(r"(?s)<!--.*?-->|<interfaceWhiteList>.*</interfaceWhiteList>", "", path.read_text())
        return re.sub(r'\s|profile_name="\w+"|>(network|loopback)<', "", text)

    assert settings(LOOPBACK_PROFILE) == settings(ROOT / "config/fastdds_large_images.xml")


def test_large_frames_get_through_by_default_and_their_loss_is_reported(probe, tiny, tmp_path):
    no_profile = {profile_variable(): "", "ROS_LOCALHOST_ONLY": "1"}
    (command,) = launch_commands(ROOT / "launch/perception.launch.xml", model=tiny)
    probe.spawn(command, **no_profile)
    probe.connect(STATUS)
    for index in range(20):
        save(tmp_path / "frames" / f"{index}.bmp", np.full((1080, 1920, 3), index, np.uint8))
    camera = probe.spawn([BIN / "bnn", "play", tmp_path / "frames", "--rate", "5"], **no_profile)
    probe.until(lambda: camera.poll() == 0)
    probe.until(lambda: int(probe.values()["frames_received"]) >= 19)
    assert probe.values()["dds_profile"] == str(LOOPBACK_PROFILE)
    assert "are lost" not in probe.diagnostic().message

    # This is the default size of a segment, which a camera's driver has unless it is given the profile.
    small = LOOPBACK_PROFILE.read_text().replace("67108864", "524288").replace("8388608", "65500")
    (tmp_path / "small.xml").write_text(small)
    probe.spawn([BIN / "bnn", "play", tmp_path / "frames", "--loop"], **{profile_variable(): tmp_path / "small.xml"})
    assert "fastdds_large_images.xml" in probe.diagnosed("of the images on /image are lost").message
    assert int(probe.values()["frames_lost"]) >= 3
