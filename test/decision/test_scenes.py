"""Slopes, a wrong pitch, delay and things that move. benchmarks/scenes.py drives a thousand of these."""

import math
from dataclasses import replace

import numpy as np
import pytest

from bnn_perception.decision.evidence import Evidence
from bnn_perception.decision.fusion import Fusion
from bnn_perception.decision.grid import BLOCKED_FROM, NOVEL, Grid
from bnn_perception.decision.planner import Planner
from bnn_perception.decision.poses import Mounting, Pose
from sim.boxes import CAR, HARMLESS_KINDS, HAZARDS, LENS, MOUNTING, PERSON, Box, Scene, drive, random_scene


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("kind", HAZARDS)
def test_a_hazard_is_not_hit(kind, seed):
    outcome = drive(scene := random_scene(kind, seed))
    assert (outcome.contact or 0) <= 0.5
    assert outcome.metres > scene.speed


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", HARMLESS_KINDS)
def test_nothing_harmless_stops_the_car(kind, seed):
    outcome = drive(scene := random_scene(kind, seed))
    assert outcome.contact is None
    assert not outcome.stopped
    assert outcome.speeds[-1] >= 0.99 * min(8, scene.speed)


def test_the_vast_uncertainty_of_a_speck_on_the_horizon_does_not_reach_the_car():
    assert not drive(replace(random_scene("bystander", 1066), seconds=1)).stopped


def test_a_person_who_crosses_before_a_rise_is_not_taken_to_walk_away():
    assert drive(replace(random_scene("crossing person", 2044), seconds=6.5)).contact is None


@pytest.mark.parametrize(
    "seed", [10472, 4187, 3924], ids=["car-sized", "drawn as narrow as a person", "hiding the rise"]
)
def test_a_car_that_comes_down_a_rise_is_not_taken_to_stand(seed):
    assert drive(random_scene("oncoming car", seed)).contact == 0


def test_a_fast_car_that_hides_the_roads_far_end_is_seen_to_come_nearer():
    assert drive(random_scene("oncoming car", 168)).contact == 0


def test_the_worst_slope_mounting_and_dive_together():
    worst = {"pitch_error": math.radians(2), "dive": math.radians(2), "rise_from": 12.0, "grade": 0.06}
    outcome = drive(Scene(Box(25, 0, CAR), seconds=6, **worst))
    assert outcome.contact is None
    assert outcome.metres > 16


def watch(scene, frames):
    fusion = Fusion()
    for step in range(frames):
        road, pose = scene.picture(step / 10, scene.speed * step / 10, 0)[0], Pose(scene.speed * step / 10, 0, 0)
        evidence = Evidence.of(road[None].astype(np.float32), [True])
        fusion.add(evidence, LENS, Mounting.of_angles(MOUNTING), pose=pose, stamp_ns=step * 10**8)
    return fusion.occupancy(), pose


def test_a_walkers_speed_is_found_within_its_uncertainty_and_a_bystander_is_no_mover():
    movers = watch(Scene(Box(20, -4, PERSON, (0, 1.5)), speed=5), 15)[0].movers
    assert movers[0, [0, 1, 3]] == pytest.approx([20, -1.9, 1.5], abs=0.5)
    assert (movers[:, 2:4].min(axis=0) < (0, 1.5)).all()
    assert (movers[:, 2:4].max(axis=0) > (0, 1.5)).all()
    assert not len(watch(Scene(Box(20, -4, PERSON), speed=5), 15)[0].movers)


def test_a_car_that_drives_ahead_in_the_next_lane_leaves_no_trail():
    grid, pose = watch(Scene(Box(9, 3.3, (1.0, 1.0, 1.5), (8, 0))), 25)
    assert grid.centres(grid.cells >= BLOCKED_FROM)[:, 0].min() > pose.x + 6


def test_an_obstacle_counts_from_the_near_end_of_its_range():
    grid, pose = watch(Scene(Box(16.8, 0, CAR), speed=0), 1)
    decision = Planner().decide([0.0], [0.0], grid, pose=pose)
    assert decision.free_distance == pytest.approx(1.5 / (1.5 / 15 + 0.035) - 1.8, abs=0.7)
    assert "and perhaps only" in decision.reason


def test_the_corridors_risk_is_that_of_its_worst_cell_on_the_share_of_arcs_that_meet_it():
    def risk(speed, value, angles=(0.0,)):
        cells = np.zeros((240, 240), np.int8)
        cells[118:122, 172:176] = value
        return Planner().corridor_risk(speed, angles, Grid(cells, Pose(-30, -30, 0), 0.25), pose=Pose(0, 0, 0))

    assert [risk(8, value) for value in (10, 40, NOVEL)] == pytest.approx([0, 0.4, 1])
    assert risk(3, NOVEL) == 0
    assert risk(8, NOVEL, [0.0] * 20 + [0.2] * 12) == pytest.approx(0.6)
