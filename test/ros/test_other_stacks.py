"""What Nav2, Autoware and other ROS distributions expect of us, according to their own source."""

from xml.etree import ElementTree

import numpy as np
import pytest
import yaml

from bnn_perception.decision.grid import Grid, obstacle_cloud
from bnn_perception.decision.poses import Pose
from bnn_perception.ros.common.convert import to_message
from bnn_perception.ros.common.publishers import LATCHED
from support.commands import BIN, ROOT
from support.probe import STAND_INS

NAV2 = yaml.safe_load((ROOT / "config/nav2_costmap.yaml").read_text())


def test_the_tests_refuse_a_field_of_the_wrong_type_as_humble_does():
    with pytest.raises(AssertionError, match="float"):
        to_message("geometry_msgs/Vector3", {"x": 1})


def test_rosdep_installs_the_plugin_that_plays_our_recordings():
    needed = [entry.text for entry in ElementTree.parse(ROOT / "package.xml").findall("exec_depend")]
    assert "rosbag2_storage_mcap" in needed


@pytest.mark.parametrize(("altitude", "slope"), [(0, 0), (0, 0.1), (0, -0.1), (300, 0), (-40, 0)])
def test_nav2_keeps_the_obstacle_cloud_on_a_hill(altitude, slope):
    cloud = obstacle_cloud({}, Grid(np.full((2, 20), 99, np.int8), Pose(0, 0, 0), 1.0), Pose(0, 0, 0))
    x, _, z, _ = cloud["data"].view("<f4").reshape(-1, 4).T
    heights = altitude + x * np.sin(slope) + z * np.cos(slope)
    layer = NAV2["local_costmap"]["local_costmap"]["ros__parameters"]["bnn_layer"]
    for limits, default_top in ((layer, 2.0), (layer["camera"], 0.0)):
        assert limits.get("min_obstacle_height", 0.0) <= heights.min()
        assert limits.get("max_obstacle_height", default_top) >= heights.max()


def test_nav2s_bond_timeout_is_the_float_zero():
    assert repr(NAV2["lifecycle_manager_perception"]["ros__parameters"]["bond_timeout"]) == "0.0"


def test_each_stack_receives_its_command(probe):
    switches = [word for name in ("nav2", "autoware", "ackermann") for word in ("-p", f"{name}:=true")]
    probe.spawn([BIN / "planner_node", "--ros-args", *switches], **STAND_INS)
    wanted = {
        "control_cmd": ("stand_in_msgs/Control", LATCHED),
        "ackermann": ("stand_in_msgs/AckermannDriveStamped", 1),
        "cmd_vel": ("geometry_msgs/Twist", 1),  # Nav2 on Humble and Jazzy.
        "command": ("geometry_msgs/TwistStamped", 1),  # Nav2 from Kilted on.
    }
    for topic, (kind, qos) in wanted.items():
        probe.listen(f"/bnn_planner/{topic}", kind, qos)
    probe.until(lambda: all(probe.heard[f"/bnn_planner/{topic}"] for topic in wanted))
    assert probe.heard["/bnn_planner/control_cmd"][-1].longitudinal.acceleration == -4
