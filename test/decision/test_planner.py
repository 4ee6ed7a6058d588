import numpy as np
import pytest

from bnn_perception.decision.grid import NOVEL, UNKNOWN, Grid
from bnn_perception.decision.planner import Action, Planner, PlannerSettings, chernoff_bound
from bnn_perception.decision.poses import Pose

OWN = PlannerSettings()
X, Y = np.meshgrid(*2 * [np.arange(-30, 30, 0.25) + 0.125])
STRAIGHT, QUIET = np.zeros(32), np.full(32, 1e-6)


def decide(cells=0, samples=STRAIGHT, variances=QUIET, *, pose=(0, 0, 0), alarm=False, **settings):
    grid = Grid(np.broadcast_to(cells, X.shape).astype(np.int8), Pose(-30, -30, 0), 0.25)
    return Planner(PlannerSettings(**settings)).decide(samples, variances, grid, pose=Pose(*pose), alarm=alarm)


def test_a_free_road_is_driven_at_the_mean_angle():
    decision = decide(samples=np.linspace(0.04, 0.06, 32))
    assert (decision.action, decision.speed, decision.confidence) == (Action.DRIVE, OWN.cruise_speed, 1)
    assert decision.angle == pytest.approx(0.05)
    assert (decision.paths[:, -1, 1] > 1).all()


@pytest.mark.parametrize(("value", "name"), [(90, "Blocked"), (NOVEL, "novel"), (UNKNOWN, "Unknown"), (45, "Unknown")])
def test_it_keeps_a_speed_from_which_it_can_stop(value, name):
    far, near, close = (decide(np.where(gap + OWN.vehicle_front < X, value, 0)) for gap in (20, 8, 2.5))
    assert [far.action, near.action, close.action, close.speed] == [Action.DRIVE, Action.SLOW, Action.STOP, 0]
    braking = near.speed * OWN.reaction_time + near.speed**2 / (2 * OWN.deceleration)
    assert braking + OWN.margin == pytest.approx(8, abs=0.25)
    assert name in near.reason


def test_a_long_stopping_distance_steps_over_no_cell():
    for wall in (10.125, 10.375, 10.625):
        decision = decide(np.where(wall == X, NOVEL, 0), cruise_speed=40, deceleration=0.5)
        assert decision.free_distance == pytest.approx(wall - OWN.vehicle_front, abs=0.25)


def test_the_grid_is_read_from_the_vehicles_pose_across_its_width():
    post = np.where((abs(X - 5.8) < 0.13) & (abs(Y - 5) < 0.13), NOVEL, 0)
    assert decide(post, pose=(5, 0, np.pi / 2)).action == Action.STOP
    assert decide(post, pose=(4.5, 0, np.pi / 2)).action == Action.DRIVE


def test_only_unknown_ground_is_passed_where_the_camera_cannot_see():
    assert decide(np.where(X < 5.5, UNKNOWN, 0)).action == Action.DRIVE
    assert decide(np.where(X < 5.5, NOVEL, 0)).action == Action.STOP
    assert decide(UNKNOWN).action == Action.STOP


def test_noise_and_disagreement_both_widen_the_fan():
    lane = np.where(abs(Y) > 1.75, 95, 0)
    assert decide(lane).action == Action.DRIVE
    noisy, split = decide(lane, variances=np.full(32, 0.04**2)), decide(lane, np.repeat([-0.029, 0.029], 16))
    assert [(d.action, d.confidence, d.reason[:7]) for d in (noisy, split)] == [(Action.SLOW, 1, "Blocked")] * 2


@pytest.mark.parametrize(("agree", "action"), [(24, Action.DRIVE), (16, Action.SLOW), (8, Action.STOP)])
def test_confidence_is_the_share_of_samples_near_the_angle(agree, action):
    decision = decide(samples=np.concatenate([np.zeros(agree), np.tile([-0.1, 0.1], (32 - agree) // 2)]))
    assert (decision.action, decision.confidence) == (action, agree / 32)
    assert decision.confidence_bound == pytest.approx(0.24, abs=0.001)


def test_the_chernoff_bound_needs_738_samples_for_five_per_cent():
    assert chernoff_bound(738) < 0.05 < chernoff_bound(737)


def test_the_alarm_slows_or_stops():
    assert (decide(alarm=True).action, decide(alarm=True).speed) == (Action.SLOW, OWN.slow_speed)
    assert decide(alarm=True, on_alarm="stop").action == Action.STOP


@pytest.mark.parametrize(
    ("samples", "variances"), [([], []), ([np.nan], [0]), ([0], [np.inf]), ([0], [-1]), ([0, 0], [0])]
)
def test_unusable_steering_is_a_stop(samples, variances):
    decision = decide(0, samples, variances)
    assert (decision.action, decision.speed, decision.angle) == (Action.STOP, 0, 0)


def test_the_alarm_can_be_ignored():
    assert decide(alarm=True, on_alarm="ignore").action == Action.DRIVE


@pytest.mark.parametrize("value", [30, 60])
def test_one_doubtful_cell_slows_and_says_so_but_a_patch_stops(value):
    one, patch = (decide(np.where(np.hypot(X - 5.125, Y - 0.125) < reach, value, 0)) for reach in (0.1, 0.6))
    assert (one.action, one.speed, one.reason[:15]) == (Action.SLOW, OWN.slow_speed, "A doubtful spot")
    assert (patch.action, "doubtful ground" in patch.reason) == (Action.STOP, True)


def grid_of(cells=0):
    return Grid(np.broadcast_to(cells, X.shape).astype(np.int8), Pose(-30, -30, 0), 0.25)


def test_a_stop_for_a_fault_holds_the_steering():
    planner, home = Planner(), Pose(0, 0, 0)
    planner.decide([0.2], [0], grid_of(), pose=home)
    assert planner.decide([np.nan], [0], grid_of(), pose=home).angle == planner.stop("A fault.").angle == 0.2


def test_a_vehicle_outside_the_grid_stops():
    assert decide(pose=(100, 0, 0)).action == Action.STOP


def test_a_command_keeps_its_path_and_only_ever_loses_speed():
    def guard(speed, yaw_rate, cells=0):
        order = Planner().guard(speed, yaw_rate, grid_of(cells), pose=Pose(0, 0, 0))
        return order.action, order.speed, order.yaw_rate

    assert guard(2, 0.1) == (Action.DRIVE, 2, 0.1)
    assert guard(16, 0.2) == (Action.SLOW, 8, 0.1)
    assert guard(0, 0)[1:] == (0, 0)
    assert guard(2, 0.1, np.where(X > 5, 90, 0)) == (Action.STOP, 0, 0)
    assert guard(np.nan, 0)[:2] == (Action.STOP, 0)
    # Backwards, what counts is behind, and ground that no camera has seen is never passed.
    assert guard(-1, 0.1, np.where(X > 5, 90, 0)) == (Action.DRIVE, -1, 0.1)
    assert guard(-1, 0, np.where(X < -2, 90, 0))[0] == guard(-1, 0, np.where(X < 0, UNKNOWN, 0))[0] == Action.STOP
    # On the spot, what counts is within the corners' reach.
    assert guard(0, 0.5, np.where(Y > 5, 90, 0)) == (Action.DRIVE, 0, 0.5)
    assert guard(0, 0.5, np.where(Y < -3, 90, 0)) == (Action.STOP, 0, 0)


def test_the_odometrys_arc_is_checked_and_its_noise_at_standstill_is_not_a_turn():
    def follow(speed, yaw_rate):
        return Planner().follow(speed, yaw_rate, grid_of(np.where(abs(Y) > 1.75, 95, 0)), pose=Pose(0, 0, 0))

    assert [follow(*motion).action for motion in ((5, 0), (-0.001, 0.0005), (5, 0.5))] == [Action.DRIVE] * 2 + [
        Action.STOP
    ]
    assert follow(-0.001, 0).speed == OWN.cruise_speed


def test_the_arc_that_the_wheels_can_take_is_checked():
    def guard(speed, yaw_rate, cells, **settings):
        return Planner(PlannerSettings(**settings)).guard(speed, yaw_rate, grid_of(cells), pose=Pose(0, 0, 0)).action

    wall = np.where(OWN.vehicle_front + 1.4 < X, 99, 0)
    assert guard(1, 0.5, wall) == Action.STOP
    assert guard(1, 0.5, 0) == Action.DRIVE
    robot = {"vehicle_front": 0.4, "vehicle_rear": 0.4, "vehicle_width": 0.6}
    assert guard(0.3, 0.5, np.where(X > 2, 99, 0), **robot) == Action.DRIVE, "a skid-steered robot can turn so tightly"


@pytest.mark.parametrize("speed", [0, 0.01])
def test_a_spin_is_capped(speed):
    order = Planner().guard(speed, -50, grid_of(), pose=Pose(0, 0, 0))
    assert order.action == Action.SLOW
    assert order.yaw_rate**2 * np.hypot(OWN.vehicle_front, 0.9) == pytest.approx(OWN.max_lateral_acceleration)
    assert order.speed == pytest.approx(speed * order.yaw_rate / -50)


@pytest.mark.parametrize("speed", [0.05, 0.45, 3])
def test_the_check_looks_the_way_that_the_vehicle_moves(speed):
    behind = grid_of(np.where(-OWN.vehicle_rear - 0.35 > X, 99, 0))
    actions = [Planner().follow(each, 0, behind, pose=Pose(0, 0, 0)).action for each in (-speed, speed)]
    assert actions == [Action.STOP, Action.DRIVE]
