import math

import numpy as np
import pytest
from bnn_msgs.msg import Decision as DecisionMessage

from bnn_perception.decision import commands
from bnn_perception.decision.grid import Grid, obstacle_cloud, occupancy_grid
from bnn_perception.decision.planner import Action, Decision, Planner
from bnn_perception.decision.poses import Pose
from bnn_perception.messages.standard import header
from bnn_perception.ros.common.convert import to_message
from bnn_perception.runtime.topics import Topics

HEADER = header(10**9, "base_link")
LEFT = Decision(Action.SLOW, "", speed=3.0, angle=0.1)


def test_actions_are_the_constants_of_the_message():
    assert {action.name: getattr(DecisionMessage, action.name) for action in Action} == Action.__members__


def test_each_stack_gets_the_same_turn_in_its_own_terms():
    assert commands.twist(LEFT, 2.5) == {"linear": {"x": 3}, "angular": {"z": pytest.approx(3 * math.tan(0.1) / 2.5)}}
    assert commands.ackermann(HEADER, LEFT)["drive"] == {"steering_angle": 0.1, "speed": 3}
    control = commands.autoware_control(HEADER, LEFT, speed=5, deceleration=4)
    assert control["lateral"]["steering_tire_angle"] == 0.1
    assert (control["longitudinal"]["velocity"], control["longitudinal"]["acceleration"]) == (3, -4)
    held = commands.autoware_control(HEADER, Decision(Action.STOP, ""), speed=0, deceleration=4)["longitudinal"]
    assert (held["velocity"], held["acceleration"]) == (0, -4)


def test_label_info_names_the_values_of_the_mask(perception):
    names = [entry.name for entry in perception.manifest.segmentation.classes]
    entries = Topics(perception.manifest).label_info()["class_map"]
    assert [(entry["class_id"], entry["class_name"]) for entry in entries] == list(enumerate(names))


def test_a_grid_survives_its_message_and_its_obstacles_are_seen_from_the_vehicle():
    grid = Grid(np.array([[-1, 10, 80], [100, 50, 0]], np.int8), Pose(10.0, 20.0, 0.0), 0.5)
    read = Grid.of(to_message("nav_msgs/OccupancyGrid", occupancy_grid(HEADER, grid)))
    assert (read.cells.tolist(), read.origin, read.resolution) == (grid.cells.tolist(), grid.origin, 0.5)
    cloud = to_message("sensor_msgs/PointCloud2", obstacle_cloud(HEADER, grid, Pose(10, 19, math.pi / 2)))
    points = np.frombuffer(cloud.data, "<f4").reshape(cloud.width, len(cloud.fields))
    np.testing.assert_allclose(points, [[1.25, -1.25, 0.5, 0], [1.75, -0.25, 0.5, 1]])


def test_the_fan_changes_colour_where_it_is_blocked():
    cells = np.zeros((80, 80), np.int8)
    cells[:, 40:] = 100
    decision = Planner().decide([0.0], [1e-6], Grid(cells, Pose(0, -10, 0), 0.25), pose=Pose(0, 0, 0))
    free, beyond, _, text = to_message("visualization_msgs/MarkerArray", commands.fan_markers(HEADER, decision)).markers
    assert max(point.x for point in free.points) == pytest.approx(10, abs=0.3)
    assert min(point.x for point in beyond.points) == pytest.approx(10, abs=0.3)
    # The object begins 6.4 m from the bumper, and the distance must never be overstated.
    assert (len(free.points) % 2, text.text) == (0, "SLOW: A novel object 6.3 m ahead.")
    assert 0 < text.scale.x < text.scale.z / 2  # RViz 2 takes x as the width of a space, and 0 as a very wide one.
