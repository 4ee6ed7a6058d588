"""Fusion and the planner together, in closed loop. Every test that forbids contact also demands progress."""

import itertools
import math
import os

import numpy as np
import pytest

from bnn_perception.decision.grid import Grid
from bnn_perception.decision.planner import Action, Decision, Planner
from bnn_perception.decision.poses import Pose
from support.boxes import World, along_arc, box
from support.ground import HEIGHT, WIDTH

SEEDS = range(int(os.environ.get("BNN_SCENES", "10")))
FAR_SIGHTED = (1.0, 0, 1.65, 0, -0.23, 0)
"""It sees the ground only from about 7 m, as KITTI's camera does."""
ROBOT = {"vehicle_width": 0.6, "vehicle_front": 0.4, "vehicle_rear": 0.4, "margin": 0.3, "cruise_speed": 0.3}


def random_world(seed, *, clear=False):
    random = np.random.default_rng(seed)
    angle, cruise = random.choice([0, random.uniform(-0.1, 0.1)]), random.uniform(3, 10)
    mounting = (
        *random.uniform([1, -0.3, 1.2], [2.5, 0.3, 2]),
        *random.uniform([-0.03, -0.1, -0.05], [0.03, 0.2, 0.05]),
    )
    distance, curvature = random.uniform(14, 18) + cruise**2 / 8, math.tan(angle) / 2.7
    in_the_way = box(*along_arc(curvature, distance, random.uniform(-0.9, 0.9)), *random.uniform([0.1, 0.2], [1.5, 2]))
    aside = [box(*along_arc(curvature, random.uniform(10, 40), side * random.uniform(4, 6)), 0.5) for side in (-1, 1)]
    speed, noise, bonnet = random.uniform(0, cruise), random.uniform(0, 0.01), {"min_range": random.choice([0, 5.0])}
    return World(
        aside if clear else [in_the_way, *aside], angle, speed, noise, mounting, bonnet, {"cruise_speed": cruise}
    ), distance


@pytest.mark.parametrize("seed", SEEDS)
def test_nothing_that_was_seen_in_time_is_touched(seed):
    world, distance = random_world(seed)
    world.drive(distance / world.planner.settings.cruise_speed + 6)
    assert (world.touched, world.speed) == (False, 0)
    assert world.driven > distance - 13


@pytest.mark.parametrize("seed", SEEDS)
def test_a_clear_road_is_driven(seed):
    world, _ = random_world(seed, clear=True)
    assert Action.STOP not in [order.action for order in world.drive(5).orders]
    assert world.speed > 0.8 * min(8, world.planner.settings.cruise_speed)


@pytest.mark.parametrize("seed", SEEDS)
def test_more_uncertainty_never_gives_more_speed(seed):
    random = np.random.default_rng(seed)
    boxes = [box(*random.uniform([7, -5, 0.1], [22, 5, 1])) for _ in range(seed % 4)]
    patches = np.kron(random.random((3, 15, 20)) ** 6, np.ones((HEIGHT // 15, WIDTH // 20))).astype(np.float32)
    spread, speeds = random.standard_normal(32), []
    for level in (0, 0.3, 0.6, 1):
        world = World(boxes)
        for step in range(3):
            world.pose = Pose(0.7 * step, 0.0, 0.0)
            doubt = {"mutual_information": level * 0.69 * patches[step], "novelty": level * patches[2 - step]}
            grid = world.look(**doubt, novelty_limit=0.9)
        for wide, noise in itertools.product((0, 0.01, 0.03), (0, 0.01, 0.05, 0.3)):
            samples = (spread - spread.mean()) * wide
            speeds.append(world.planner.decide(samples, np.full(32, noise**2), grid, pose=world.pose).speed)
    for axis in range(3):
        assert (np.diff(np.reshape(speeds, (4, 3, 4)), axis=axis) <= 1e-9).all()
    assert boxes or speeds[0] == 8


def test_steering_noise_cannot_steer_round_a_post():
    cells = np.zeros((240, 240), np.int8)
    cells[120, 174] = 99
    grid, home = Grid(cells, Pose(-30, -30, 0), 0.25), Pose(0, 0, 0)
    quiet, noisy = (
        Planner().decide(np.zeros(32), np.full(32, noise**2), grid, pose=home).speed for noise in (0.005, 0.2)
    )
    assert 0 < noisy <= quiet < 6.5


def test_a_low_box_under_the_bonnet_is_remembered_until_the_grid_is_cleared():
    world = World([box(16, 0, 0.5, 0.3)], speed=6, fusion_settings={"min_range": 6.0, "memory": 0.5})
    world.drive(1, lambda *_: Decision(Action.DRIVE, "", 6.0))  # It brakes late, so the box ends up out of sight.
    world.drive(8)
    assert (world.touched, world.speed, 16 - world.driven < 7.8) == (False, 0, True)
    world.boxes = []
    assert world.drive(1).speed == 0, "it left unseen"
    world.fusion.reset()
    assert world.drive(1).speed > 1


def test_it_stops_with_the_obstacle_in_sight_and_drives_on_when_that_leaves():
    world = World([box(18, 0, 0.5)], mounting=FAR_SIGHTED).drive(6)
    assert (world.touched, world.speed, world.driven > 8) == (False, 0, True)
    world.boxes = []
    assert world.drive(1).orders[-1].action == Action.DRIVE


def test_the_side_does_not_touch_a_post_inside_a_bend():
    post = box(*along_arc(math.tan(0.25) / 2.7, 10.5, 0.85), 0.3)
    blocked, clear = (World(boxes, 0.25, 3).drive(4) for boxes in ([post], []))
    assert (blocked.touched, blocked.speed, clear.driven > 12) == (False, 0, True)


@pytest.mark.parametrize("left", [0.0, 0.11, 0.38, -0.8])
def test_a_thin_pole_is_not_lost_between_cells(left):
    world = World([box(15, left, 0.05)], planner_settings={"cruise_speed": 4}).drive(6)
    assert (world.touched, world.speed, world.driven > 7) == (False, 0, True)


def test_a_bend_limits_the_speed():
    world = World(angle=0.2).drive(4)
    assert max(order.speed for order in world.orders) ** 2 * math.tan(0.2) / 2.7 == pytest.approx(3)
    assert "bend" in max(world.orders, key=lambda order: order.speed).reason


def test_a_standing_car_starts_although_it_sees_only_distant_ground():
    assert World(mounting=FAR_SIGHTED).drive(0.1).orders[0].action == Action.DRIVE
    world = World(mounting=FAR_SIGHTED, planner_settings={"max_blind_range": 6.5})
    assert "only from" in world.drive(0.1).orders[0].reason


@pytest.mark.parametrize("gap", [0.3, 1.5, 3.0])
@pytest.mark.parametrize("was_free", [False, True])
def test_a_vehicle_that_hides_the_ground_gives_a_stop(gap, was_free):
    world = World(speed=4, mounting=FAR_SIGHTED).drive(1.5 if was_free else 0)
    world.boxes = [box(world.pose.x + 3.6 + gap + 1, 0, 2, 2)]
    assert world.drive(0.1).orders[-1].action == Action.STOP


def test_a_skid_steered_robot_is_passed_its_command_until_something_is_in_the_way():
    def guard(planner, grid, pose):
        return planner.guard(0.3, 0.03, grid, pose=pose)

    grid = {"resolution": 0.05, "max_range": 4.0}
    world = World([box(2.2, 0.2, 0.2)], mounting=(0.3, 0, 0.5, 0, 0.4, 0), fusion_settings=grid, planner_settings=ROBOT)
    first, *_, last = world.drive(7, guard).orders
    assert (first.action, first.speed, first.yaw_rate) == (Action.DRIVE, 0.3, pytest.approx(0.03))
    assert (last.action, last.speed, last.yaw_rate, world.touched, world.driven > 1) == (Action.STOP, 0, 0, False, True)
