"""A car drives at a wall under each consumer's own rule, as that project's source has it, with lagging brakes."""

from collections import deque
from types import SimpleNamespace

import numpy as np
import pytest

from bnn_perception.decision.grid import Grid
from bnn_perception.decision.parameters import PlannerParameters
from bnn_perception.decision.planner import PlannerSettings
from bnn_perception.decision.planner_stage import Order, PlannerStage
from bnn_perception.decision.poses import Pose
from bnn_perception.messages.standard import header

STEP, LAG, OWN = 0.05, 3, PlannerSettings()


def drive(topic, accelerate, *, speed, wall, seconds=7):
    """`accelerate` is the consumer, from our message and the speed. It gives the speeds, and the gap that is left."""
    stage = PlannerStage(PlannerParameters(nav2_speed_limit=True, autoware=True, autoware_velocity_limit=True))
    cells = np.broadcast_to(np.where(np.arange(400) * 0.25 >= wall + OWN.vehicle_front, 99, 0), (16, 400))
    grid, x, pedal, speeds = Grid(cells.astype(np.int8), Pose(0, -2, 0), 0.25), 0.0, deque([0.0] * LAG), []
    for _ in range(round(seconds / STEP)):
        decision = stage.planner.follow(speed, 0.0, grid, pose=Pose(x, 0, 0))
        pedal.append(accelerate(dict(stage.messages(Order(decision, 0, speed), 0))[topic](), speed))
        speed = max(0.0, speed + STEP * float(np.clip(pedal.popleft(), -OWN.deceleration, 2)))
        x += STEP * speed
        speeds.append(speed)
    return speeds, wall - x


def nav2_maximum(message, own):
    """MPPI and Regulated Pure Pursuit both put the limit in place of their own maximum, with no clamp."""
    limit = message["speed_limit"]
    return own if not limit else own * limit / 100 if message["percentage"] else limit


@pytest.mark.parametrize(("own", "wall"), [(0.5, 3), (3.0, 9), (8.0, 25), (10.0, 25)])
def test_nav2_is_never_sped_up_and_stops(own, wall):
    maxima = []

    def controller(message, speed):
        maxima.append(nav2_maximum(message, own))
        return (maxima[-1] - speed) / (2 * LAG * STEP)

    speeds, gap = drive("speed_limit", controller, speed=min(own, OWN.cruise_speed), wall=wall)
    assert max(maxima) <= own
    assert speeds[-1] < 0.1
    assert 0.5 < gap < 3.1


@pytest.mark.parametrize(("zone", "percentage", "most"), [(25.0, True, 2.0), (1.5, False, 1.5), (0.0, False, 8.0)])
def test_a_speed_zone_on_the_same_topic_is_kept(zone, percentage, most):
    stage = PlannerStage(PlannerParameters(nav2_speed_limit=True))
    free = stage.planner.follow(0, 0, Grid(np.zeros((60, 60), np.int8), Pose(-30, -30, 0), 1.0), pose=Pose(0, 0, 0))

    def hear(fields):
        stamp = SimpleNamespace(stamp=SimpleNamespace(**fields["header"]["stamp"]))
        return stage.hear_speed_limit(SimpleNamespace(**fields | {"header": stamp}))

    def send(decision):
        fields = dict(stage.messages(Order(decision), 5))["speed_limit"]()
        assert not hear(fields), "our own limit is no zone"
        return nav2_maximum(fields, 8.0)

    assert hear({"header": header(4, "map"), "percentage": percentage, "speed_limit": zone})
    assert 0 < send(stage.planner.stop("A fault.")) < 0.001
    assert send(free) == most


def test_a_vehicle_that_follows_autowares_acceleration_alone_stops_with_the_margin():
    speeds, gap = drive("control_cmd", lambda control, _: control["longitudinal"]["acceleration"], speed=8.0, wall=25)
    assert speeds[20] == 8
    assert speeds[-1] == 0
    assert OWN.margin <= gap < OWN.margin + 1


def test_autoware_is_told_how_hard_to_brake_for_our_limit():
    def smoother(limit, speed):
        """The selector hands on its normal constraints, of 1 m/s^2, unless a sender gives its own."""
        hardest = limit["constraints"]["min_acceleration"] if limit["use_constraints"] else -1.0
        return max(hardest, (limit["max_velocity"] - speed) / (LAG * STEP))

    speeds, gap = drive("velocity_limit", smoother, speed=8.0, wall=25)
    assert speeds[-1] < 0.01
    assert OWN.margin - 0.5 < gap < OWN.margin + 1
