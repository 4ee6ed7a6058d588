"""Free ground needs a fresh view from a working camera, whose picture moves as the vehicle does."""

import math

import cv2
import numpy as np
import pytest

from bnn_perception.decision.planner import Action
from support.ground import MOUNTING, ground_of_pixels
from support.stack import Stack

FRONT, REAR = (" ".join(map(str, [*MOUNTING[:5], yaw])) for yaw in (0, math.pi))
ROAD = np.isfinite(ground_of_pixels()[0])
GRAVEL = cv2.blur(np.random.default_rng(0).uniform(0, 255, (400, 1600)).astype(np.float32), (3, 3))
FAULTS = {
    "dies": ({"lost": ("status", "segmentation/distribution")}, "silent"),
    "loses its distribution": ({"lost": ("segmentation/distribution",)}, "silent"),
    "faults": ({"status": {"state": 1, "detail": "Blank."}}, "rear: Blank."),
    "loses its calibration": ({"info": {"k": np.zeros(9), "p": np.zeros(12)}}, "not calibrated"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_one_camera_does_not_keep_anothers_ground_fresh(name):
    stack = Stack((), {"cameras": ["front", "rear"], "mountings": [FRONT, REAR]}, path_from="command")
    (fault, cause), orders = FAULTS[name], []
    for step in range(10):
        stack.odometry(step / 10, (-step / 10, 0, 0), (-1, 0, 0))
        stack.frame(ROAD)
        stack.frame(ROAD, 1, **fault if 3 <= step < 9 else {})
        orders.append((stack.decide(-1.0), stack.decide(1.0)))
    backward, forward = zip(*orders, strict=True)
    assert [backward[step].speed for step in (2, 6, 8, 9)] == [-1, 0, 0, -1]
    assert cause in backward[6].reason
    assert {order.speed for order in forward} == {1}


def test_it_does_not_reverse_over_ground_that_it_only_remembers():
    stack = Stack((), {"mountings": [FRONT]}, path_from="command")
    for step in range(16):
        stack.odometry(step / 10, (step, 0, 0), (10, 0, 0))
        stack.frame(ROAD)
    assert stack.decide(1.0).speed == 1
    assert stack.decide(-1.0).reason.startswith("No camera sees the ground behind")


def drive(seen_from, told, *, noise=4.0, cover=None):
    """Both give the vehicle's x at each frame: for the picture, and for the odometry."""
    stack, random, orders = Stack((), {"mountings": [FRONT]}, path_from="odometry"), np.random.default_rng(1), []
    for step, (real, x) in enumerate(zip(seen_from, told, strict=True)):
        columns, rows = (np.nan_to_num(10 * each).astype(np.float32) for each in ground_of_pixels((real, 20, 0)))
        picture = cv2.remap(GRAVEL, columns, rows, cv2.INTER_LINEAR, None, cv2.BORDER_WRAP)
        if cover is not None:
            picture[len(picture) // 2 :] = cover
        stack.odometry(step / 10, (x, 0, 0), (10 * (x - told[max(0, step - 1)]), 0, 0))
        stack.frame(ROAD, picture=random.normal(picture, noise).clip(0, 255).astype(np.uint8))
        orders.append(stack.decide())
    return orders


@pytest.mark.parametrize("speed", [2, 8, 25])
def test_a_frozen_picture_stops_the_vehicle_until_it_changes_again(speed):
    told = speed / 10 * np.minimum(np.arange(14), 9)
    orders = drive([*told[:4], *[told[3]] * 9, told[-1]], told)
    assert [orders[step].action for step in (3, 13)] == [Action.DRIVE] * 2
    assert all("picture stands still" in order.reason and not order.speed for order in orders[7:13])


def test_ground_behind_a_cover_is_not_free():
    told = 0.8 * np.arange(5)
    assert "covered" in drive(told, told, cover=GRAVEL[:60, :160])[-1].reason


@pytest.mark.parametrize("speed", [3, -3])
def test_odometry_that_stands_while_the_ground_moves_gives_a_stop(speed):
    order = drive(5 + speed / 10 * np.arange(4), np.zeros(4))[-1]
    assert order.action == Action.STOP
    assert "odometry stands still" in order.reason


@pytest.mark.parametrize(("speed", "noise"), [(0, 4), (0, 40), (0.5, 4), (8, 4)])
def test_neither_a_standstill_nor_a_drive_is_a_fault(speed, noise):
    told = speed / 10 * np.arange(14)
    assert {order.action for order in drive(told, told, noise=noise)} == {Action.DRIVE}
