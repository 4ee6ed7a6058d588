"""However a vehicle describes itself, a patch on its path is found at the same distance, or it stops and says why."""

import math

import numpy as np
import pytest

from bnn_perception.decision.planner import Action
from bnn_perception.decision.poses import Pose
from support.boxes import along_arc
from support.ground import FOCAL, MOUNTING, ground_of_pixels, info_fields
from support.stack import OPTICAL, Stack, link

SPEED, CURVATURE, BASELINE = 5.0, 0.04, 0.54
TURN = SPEED * CURVATURE
CAMERA = link("base_link", "camera", MOUNTING[:3], MOUNTING[3:]), link("camera", "optical", angles=OPTICAL)
SECOND_EYE = {"p": info_fields()["p"] - FOCAL * BASELINE * (np.arange(12) == 3)}


def drive(links=CAMERA, *, tell=None, eye=0.0, info=(), turned=False, base_frame="base_link"):
    """`tell` gives the odometry for a true pose, and `eye` is how far the real camera is to the right."""
    stack = Stack(links, {"base_frame": base_frame}, base_frame=base_frame, path_from="odometry")
    patch = along_arc(CURVATURE, 16, 0.75)
    for step in range(5):
        pose = Pose(*along_arc(CURVATURE, SPEED * step / 10), TURN * step / 10)
        stack.odometry(step / 10, **{"pose": pose, "linear": (SPEED, 0, 0), "yaw_rate": TURN, **(tell or ignore)(pose)})
        x, y = ground_of_pixels((*(pose.matrix @ [0, -eye, 1])[:2], pose.yaw))
        drivable = np.hypot(x - patch[0], y - patch[1]) > 0.4
        stack.frame(drivable[::-1, ::-1] if turned else drivable, info=info)
        decision = stack.decide()
    return decision, stack


def ignore(_):
    return {}


def from_the_imu(pose):
    """It is 2 m ahead of the axle, and faces left."""
    place = (*(pose.matrix @ [2, 0, 1])[:2], pose.yaw + math.pi / 2)
    return {"pose": place, "linear": (2 * TURN, -SPEED, 0), "child": "imu"}


RAISED = (
    link("base_link", "base_footprint", (0, 0, -0.35)),
    link("base_link", "camera", np.subtract(MOUNTING[:3], (0, 0, 0.35)), MOUNTING[3:]),
    CAMERA[1],
)
OWN_FRAME = CAMERA[0], link("camera", "optical", (0, -BASELINE, 0), OPTICAL)
SAME = {
    "an empty twist": {"tell": lambda _: {"linear": (0, 0, 0), "yaw_rate": 0.0}},
    "no yaw rate": {"tell": lambda _: {"yaw_rate": 0.0}},
    "a yaw rate in degrees": {"tell": lambda _: {"yaw_rate": math.degrees(TURN)}},
    "a yaw rate to the right": {"tell": lambda _: {"yaw_rate": -TURN}},
    "a speed in km/h": {"tell": lambda _: {"linear": (3.6 * SPEED, 0, 0)}},
    "the odometry of an IMU": {
        "tell": from_the_imu,
        "links": (*CAMERA, link("base_link", "imu", (2, 0, 1), (0, 0, math.pi / 2))),
    },
    "the second eye": {"eye": BASELINE, "info": SECOND_EYE},
    "the second eye, in a frame of its own": {"eye": BASELINE, "info": SECOND_EYE, "links": OWN_FRAME},
    "a raised base_link": {"links": RAISED},
    "base_footprint": {"links": RAISED, "base_frame": "base_footprint"},
    "only P": {"info": {"k": np.zeros(9), "d": []}},
}
IMPOSSIBLE = {
    "stands still": {"tell": lambda _: {"pose": (0, 0, 0)}},
    "sideways": {"tell": lambda pose: {"pose": (pose.x, pose.y, pose.yaw + math.pi / 2)}},
    "jumped": {"tell": lambda pose: {"pose": (pose.x + 25 * (pose.x > 1), pose.y, pose.yaw)}},
    "link the vehicle's frames": {"tell": from_the_imu},
}
MISCALIBRATED = {
    "focal length is 4,": {"k": np.array([4, 0, 79.5, 0, 4, 59.5, 0, 0, 1])},
    "centre is at 159.5, 119.5": {"k": np.array([220, 0, 159.5, 0, 220, 119.5, 0, 0, 1])},
    "millimetres": {"p": info_fields()["p"] - FOCAL * 540 * (np.arange(12) == 3)},
}


@pytest.fixture(scope="module")
def plain():
    decision, stack = drive()
    assert decision.action == Action.SLOW
    assert decision.reason.startswith("Blocked 9.")
    grid = stack.fusion.fusion.occupancy()
    return decision, grid.centres(grid.cells >= 65).mean(axis=0)


@pytest.mark.parametrize("name", SAME)
def test_the_patch_is_found_all_the_same(plain, name):
    decision, stack = drive(**SAME[name])
    grid = stack.fusion.fusion.occupancy()
    assert decision.free_distance == pytest.approx(plain[0].free_distance, abs=0.3)
    assert decision.angle == pytest.approx(plain[0].angle, abs=1e-3)
    assert grid.centres(grid.cells >= 65).mean(axis=0) == pytest.approx(plain[1], abs=0.15)


@pytest.mark.parametrize("cause", IMPOSSIBLE)
def test_poses_that_cannot_be_right_give_a_stop_with_the_cause(cause):
    decision, _ = drive(**IMPOSSIBLE[cause])
    assert decision.action == Action.STOP
    assert cause in decision.reason


@pytest.mark.parametrize("cause", MISCALIBRATED)
def test_a_calibration_that_cannot_be_right_gives_a_stop_with_the_cause(cause):
    decision, stack = drive(info=MISCALIBRATED[cause])
    assert decision.action == Action.STOP
    assert cause in stack.fusion.problems(patience=0)


@pytest.mark.parametrize("roll", [math.pi, math.pi / 2])
def test_a_mounting_that_the_picture_contradicts_gives_a_stop_with_the_cause(roll):
    decision, _ = drive((link("base_link", "camera", MOUNTING[:3], (roll, *MOUNTING[4:])), CAMERA[1]))
    assert decision.action == Action.STOP
    assert "Check its roll" in decision.reason


def test_a_camera_that_really_is_upside_down_works(plain):
    decision, _ = drive((link("base_link", "camera", MOUNTING[:3], (math.pi, *MOUNTING[4:])), CAMERA[1]), turned=True)
    assert decision.free_distance == pytest.approx(plain[0].free_distance, abs=0.3)
