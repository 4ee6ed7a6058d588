"""The real MetaDrive, through the bridge."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from bnn_perception import Perception
from bnn_perception.sources import open_source
from sim.bag import write_drive
from sim.picture import to_pixels
from sim.protocol import CLASSES, OBSTACLES, PERIOD, Command, Shift, Start
from sim.record import drive
from support.bags import read_recording

OBSTACLE, LINE = CLASSES.index("obstacle"), CLASSES.index("line")


def test_a_seed_repeats_whatever_ran_between(simulator):
    plan = [(Shift("highway"), 0.5), (Shift("obstacle"), 0.3), (Shift("dirt"), 0.3)]
    first, other, again = (list(drive(simulator, seed, plan, off_centre=True)) for seed in (2001, 2002, 2001))
    np.testing.assert_allclose([seen.pose for seen in first], [seen.pose for seen in again], rtol=0, atol=1e-5)
    assert first[0].pose != pytest.approx(other[0].pose, abs=0.1)
    for before, after, elsewhere in zip(first, again, other, strict=True):
        assert np.abs(before.rgb - after.rgb.astype(int)).mean() < 0.05
        assert np.abs(before.rgb - elsewhere.rgb.astype(int)).mean() > 1


def test_two_drives_from_one_start_see_the_same_frames_until_they_differ(simulator):
    def frames(angles):
        simulator.reset(Start(2001))
        return [simulator.step(Command(angle, 8)).rgb for angle in angles]

    straight, turning = frames([0] * 6), frames([0] * 3 + [0.1] * 3)
    assert [np.array_equal(*pair) for pair in zip(straight, turning, strict=True)] == [True] * 3 + [False] * 3


def test_a_braked_car_stands_still_and_can_drive_on(simulator):
    simulator.reset(Start(2001))
    *_, before, after = (simulator.step(Command(0, 0)) for _ in range(15))
    assert (after.pose, after.speed, after.time) == (before.pose, 0, pytest.approx(15 * PERIOD))
    assert [simulator.step(Command(0, 8)).speed for _ in range(10)][-1] > 1


def test_the_expert_recovers_from_off_centre(simulator):
    seen = simulator.reset(Start(2003, offset=1.2, heading=0.1))
    assert (seen.offset, seen.steering_label < -0.05) == (pytest.approx(1.1, abs=0.15), True)
    for _ in range(40):
        seen = simulator.step(Command(seen.steering_label, 8))
    assert (abs(seen.offset) < 0.2, seen.off_road, seen.speed) == (True, False, pytest.approx(8, abs=0.2))


def test_a_positive_angle_turns_left_and_off_the_road(simulator):
    seen = [simulator.reset(Start(2004)), *(simulator.step(Command(0.15, 8)) for _ in range(25))]
    assert min(step.yaw_rate for step in seen[3:]) > 0.2
    assert (seen[0].off_road, seen[-1].off_road, seen[-1].offset > 0) == (False, True, True)


def test_night_and_fog_change_the_picture_but_not_the_labels(simulator):
    day = simulator.reset(Start(2005))
    night, mist, fog = (simulator.shift(shift) for shift in (Shift("night"), Shift("fog", 0.3), Shift("fog")))
    assert night.rgb.mean() < day.rgb.mean() / 2
    assert fog.rgb.std() < mist.rgb.std() < day.rgb.std()
    for seen in (night, fog):
        np.testing.assert_array_equal(seen.labels, day.labels)
        assert seen.steering_label == day.steering_label
    assert LINE in day.labels
    dusty = simulator.shift(Shift("dirt", 0.3))
    assert (np.array_equal(dusty.labels, day.labels), np.array_equal(dusty.rgb, day.rgb)) == (True, False)
    assert LINE not in simulator.shift(Shift("dirt")).labels
    np.testing.assert_array_equal(simulator.shift(Shift("highway")).rgb, day.rgb)


@pytest.mark.parametrize("obstacle", OBSTACLES)
@pytest.mark.parametrize("blocking", [False, True])
def test_an_obstacle_is_labelled_and_only_a_blocking_one_is_hit(simulator, obstacle, blocking):
    assert OBSTACLE not in simulator.reset(Start(2006)).labels
    seen = simulator.shift(Shift("obstacle", obstacle=obstacle, distance=14, blocking=blocking))
    assert OBSTACLE in seen.labels
    for _ in range(20):
        seen = simulator.step(Command(seen.steering_label, 8))
    assert seen.crashed == blocking


def test_a_recorded_drive_is_an_ordinary_and_consistent_bag(simulator, tmp_path):
    seen = list(drive(simulator, 2007, [(Shift("highway"), 0.1), (Shift("dirt"), 2.5)], off_centre=False))
    write_drive(tmp_path / "drive", seen)
    with open_source(tmp_path / "drive") as source:
        frames = list(source.frames(source.camera()))
    assert np.abs(frames[0].decode().astype(int) - seen[0].rgb).mean() < 4
    bag = read_recording(tmp_path / "drive")
    assert [message.position[0] for message in bag["/steering_label"]] == [step.steering_label for step in seen]
    places = np.array([(m.pose.pose.position.x, m.pose.pose.position.y) for m in bag["/odom"]])
    speeds = [message.twist.twist.linear.x for message in bag["/odom"][1:]]
    # Bullet reports a pose one sub-step late, which shortens the first step from a standing start.
    np.testing.assert_allclose(np.linalg.norm(np.diff(places[1:], axis=0), axis=1) / PERIOD, speeds[1:], atol=0.15)

    # Through the bag's own transforms and calibration, where the car went lies along the middle of the track.
    points = np.pad(places[12:], ((0, 0), (0, 1)))
    frames_of = []
    for link in bag["/tf"][1].transforms:
        turn, shift = link.transform.rotation, link.transform.translation
        points = Rotation.from_quat([turn.x, turn.y, turn.z, turn.w]).inv().apply(points - [shift.x, shift.y, shift.z])
        frames_of.append(points)
    pixels = points @ frames[1].camera_info.k.reshape(3, 3).T
    pixels = pixels[:, :2] / pixels[:, 2:]
    np.testing.assert_allclose(to_pixels(frames_of[0][:, :2]), pixels, atol=1e-6)
    for column, row in pixels:
        track = np.flatnonzero(seen[1].labels[round(row)] == CLASSES.index("road"))
        assert abs(track.mean() - column) < 0.12 * len(track)


def test_the_sim_bundle_keeps_its_lane_on_an_unseen_map(simulator):
    perception = Perception.load("sim")
    seen, offsets = simulator.reset(Start(2008, offset=0.9)), []
    for _ in range(80):
        seen = simulator.step(Command(perception(seen.rgb).steering.mean, 8))
        offsets.append(abs(seen.offset))
    assert max(offsets[30:]) < 0.5
